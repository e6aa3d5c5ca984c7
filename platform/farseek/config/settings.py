"""Every setting, with its range and meaning. A key means the same in every command."""

from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, field_validator, model_validator

from farseek.config import data
from farseek.config.endpoint import Endpoint, Helper
from farseek.config.evaluation import EvalSettings
from farseek.config.index import IndexSettings
from farseek.config.section import Count, Imported, Section, Share
from farseek.config.serving import ServeSettings
from farseek.config.tools import ToolSettings
from farseek.config.web import WebSettings
from farseek.types import LATEST_PROMPT_VERSION

TASK_KEYS = ("tasks", "dev_tasks", "test_tasks")
VLLM_OWNED = {
    *("model", "dtype", "max_model_len", "enable_prefix_caching", "logprobs_mode", "generation_config"),
    *("limit_mm_per_prompt", "mm_processor_kwargs", "worker_extension_cls", "data_parallel_size"),
}
PROMPT_KEYS = ("system_prompt", "user_prompt", "crop_prompt", "last_crop_prompt")

PromptVersion = Annotated[int, Field(ge=1, le=LATEST_PROMPT_VERSION)]


class SearcherSettings(Endpoint):
    family: Literal["qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "smolvlm"] | None = None
    """What kind of model the endpoint serves, which decides the frame of its boxes."""
    max_turns: Count = 7
    """Replies in one search: the zooms, then the answer. 1 means no zooming."""
    max_pixels: int = Field(3_211_264, ge=1024)
    """The largest area at which the searcher sees an image or crop. 262144 is one SmolVLM tile."""
    tiles: int = Field(0, ge=0)
    """Search a large image coarse to fine, with at most this many tiles in a round; 0 looks only at the whole."""
    system_prompt: str | None = None
    """Replaces the system prompt; empty for none."""
    user_prompt: str | None = None
    """Replaces the text after the image. It must contain `{description}`."""
    crop_prompt: str | None = None
    """Replaces the reminder that follows a crop."""
    last_crop_prompt: str | None = None
    """Replaces the reminder that follows the last crop allowed."""
    prompts_file: str | None = None
    """A YAML file with any of those four prompts. A prompt that is also set directly keeps that value."""
    prompt_version: PromptVersion = LATEST_PROMPT_VERSION
    """The [layout of the prompt tokens](agents.md#prompt-versions). A model trained here keeps its own."""

    @model_validator(mode="before")
    @classmethod
    def _inline_prompts_file(cls, values: Any) -> Any:
        """Replace the path by the file's prompts, so that fingerprints and other machines get the content."""
        if not isinstance(values, dict) or not isinstance(values.get("prompts_file"), str):
            return values
        given = {key: value for key, value in values.items() if key != "prompts_file"}
        return _read_prompts_file(values["prompts_file"]) | given

    @field_validator("user_prompt")
    @classmethod
    def _names_the_description(cls, prompt: str | None) -> str | None:
        if prompt is not None and "{description}" not in prompt:
            raise ValueError("it must contain {description}")
        return prompt


class ReasonerSettings(Endpoint):
    model: str | None = None
    """A name at `base_url`; else a folder, hub name or `models:/` URI to run here; else a name at OpenAI."""
    max_turns: Count = 30
    """Replies in one episode, the answer included."""
    max_pixels: int = Field(1280 * 1280, ge=1024)
    """The largest area at which the reasoner sees an image or crop."""
    max_new_tokens: Count | None = None
    """The longest reply, thinking included. Unset: up to an endpoint; 2,048 locally, 16,384 for a thinking model."""
    temperature: float | None = Field(None, ge=0)
    """Unset, an endpoint uses its own default, a local thinking model 1.0, and any other local model is greedy."""
    system_prompt: str | None = None
    """Replaces the system prompt; empty for none."""
    tools_prompt: str | None = Field(None, pattern=r"\{tools\}")
    """The text that lists `{tools}` without function calling. Unset, a local model's chat template gives it."""
    prompt_version: PromptVersion = LATEST_PROMPT_VERSION
    """The [layout of the prompt tokens](agents.md#prompt-versions). A model trained here keeps its own."""
    keep: Count = 5
    """The most tool results in the context, and so the most calls in a turn."""
    memory: Literal["ids", "summary"] = "ids"
    """What dropped results leave: their ids, captions and URLs, or also a running summary."""
    uses_searcher: bool = True
    """`zoom_in` also takes a description, for the searcher. A reasoner trained here takes only boxes."""
    hears: bool = False
    """The model takes audio itself, and needs no transcript."""
    tools_as_text: bool = False
    """For an endpoint that ignores tools without an error. One that refuses them gets text anyway."""
    max_failures: Share = 0.2
    """Training stops when a larger share of a step's reasoner episodes fail."""


class JudgeSettings(Helper):
    model: str | None = None
    """Decides answers that do not match. With no judge they are wrong."""


class SummariserSettings(Helper):
    model: str | None = None
    """Summarises long pages for the question, and writes the running summary in the reasoner's place."""


class ListenerSettings(Helper):
    model: str | None = None
    """An audio model that describes sounds other than speech, for a reasoner that does not hear."""


class WriterSettings(Helper):
    model: str | None = None
    """The vision model that writes descriptions and questions for `farseek data`; the reasoner if unset."""


class SamplingSettings(Section):
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    """`auto` is vLLM on a GPU, if it is installed, and transformers otherwise."""
    max_new_tokens: Count = 1024
    """The searcher's longest reply."""
    temperature: float = Field(1.0, gt=0)
    """For rollouts. Evaluation and serving are greedy."""
    ignore_eos: bool = False
    """Always generate `max_new_tokens`, for benchmarks."""
    context: Count = 32_768
    """The most tokens in a prompt and its reply."""
    gpus: Count = 1
    """GPUs for each vLLM sampler (tensor parallelism)."""
    vllm: dict[str, Any] = Field(default_factory=dict)
    """Further vLLM engine arguments, such as `gpu_memory_utilization`."""

    @field_validator("vllm")
    @classmethod
    def _holds_no_key(cls, options: dict[str, Any]) -> dict[str, Any]:
        if "hf_token" in options:
            raise ValueError("settings are logged, so give the hub token in HF_TOKEN instead")
        if taken := sorted(VLLM_OWNED & set(options)):
            raise ValueError(f"farseek sets {taken[0]} itself, from `model`, `dtype` and the other settings")
        return options


class Gates(Section):
    require_crop: bool = True
    """A search that never zoomed earns nothing. Ignored when `searcher.max_turns` is 1."""
    min_coverage: Share = 0.95
    """IoU counts as 0 unless the box covers more than this share of the true box."""
    iou_floor: float = Field(0.25, ge=0, lt=1)
    """IoU earns reward only above this."""
    max_repeat_iou: Share = 0.6
    """Two successive crops that overlap more than this zero the reward."""
    require_helpful: bool = True
    """An in-loop search must be rated helpful."""
    require_correct: bool = True
    """An in-loop search must lead to a correct answer."""


class LoraSettings(Section):
    rank: int = Field(0, ge=0)
    """0 trains all language weights."""
    alpha: float | None = Field(None, gt=0)
    """Twice the rank, if unset."""


class Settings(Section):
    model: str | None = None
    """The searcher, or the model in training: a hub name, a folder, or a `models:/` or `s3://` URI."""
    agent: Literal["searcher", "reasoner"] | None = None
    """Which role `model` is trained and scored in. Unset, the [tasks decide](reasoner-training.md)."""
    families: dict[str, Imported] = Field(default_factory=dict)
    """[Your own](extending.md) model families, by the `model_type` in their config."""
    tasks: str | list[str] | None = None
    """Training tasks: a file, a hub dataset, or a list of them."""
    dev_tasks: str | list[str] | None = None
    """Tasks for validation during training, and for choosing a merge."""
    test_tasks: str | list[str] | None = None
    """Tasks that the eval and serve stages score."""
    library: str | list[str] | None = None
    """What `farseek index` built, for the reasoner to search; or a list of them."""
    images: str | None = None
    """A folder of images, or one image, for `data regions`, `data questions` and `mcp`."""
    holdout: float = Field(0.05, ge=0, lt=0.5)
    """The share of source images, pages or sounds that is held out for dev, and again for test."""
    limit: Count | None = None
    """A pipeline or an evaluation works on only this many of its inputs, drawn at random."""
    max_calls: int = Field(20_000, ge=0)
    """The most model calls that a pipeline pays for, over all its runs into one `out`."""
    workers: Count | None = None
    """Processes that run a pipeline; one for each core of the cluster, up to 32, if unset."""
    concurrency: Count = 64
    """Rows or episodes that a pipeline or an evaluation has in flight, over all its processes."""
    check_media: bool = True
    """Check that each task's media opens and that its box fits."""
    out: str | None = None
    """The output folder; `runs/NAME` if unset. A run's can be [on S3](cluster.md#several-machines)."""
    seed: int = Field(0, ge=0)
    """Decides the order of tasks and every sampled token."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` uses GPUs if there are any now. Say `cuda` on a cluster that starts them on demand."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on a GPU and float32 on a CPU. `fp32` and `bf16` are read too."""

    steps: Count | None = None
    """Optimiser steps; `epochs` decides if unset."""
    epochs: float = Field(1.0, gt=0)
    """Passes over the tasks."""
    batch: Count = 24
    """Prompts per step."""
    per_image: Count | None = None
    """How many tasks of one image stay together in the order, to share its cost; 8 for SFT and 1 for GRPO if unset."""
    group: int = Field(8, ge=2)
    """Rollouts per prompt."""
    lr: float | None = Field(None, ge=0)
    """The learning rate; 1e-5 for SFT and 1e-6 for GRPO if unset, and ten times that under LoRA."""
    warmup: int = Field(0, ge=0)
    """Steps over which the learning rate rises from zero."""
    decay: Share = 0.0
    """The last share of the steps, over which the learning rate falls towards zero."""
    max_grad_norm: float = Field(1.0, ge=0)
    """Gradients are clipped to this norm; 0 turns clipping off."""
    kl: float = Field(0.01, ge=0)
    """The weight of the KL term. 0 loads no reference model."""
    clip: float = Field(0.2, gt=0)
    """The importance ratio is clipped to 1 ± this. With `max_lag`, it is capped at 2 instead."""
    in_loop_share: Share | None = None
    """The share of prompts that are questions; unset, half if there are both kinds and a reasoner."""
    in_loop_baseline: Literal["step", "group", "none"] = "step"
    """What in-loop rewards are normalised over."""
    reward: str = Field("paper", pattern=r"^(paper|random|[\w.]+:[\w.]+)$")
    """`paper`; `random`, a control for experiments and benchmarks; or [your own](extending.md)."""
    reward_timeout: float = Field(300.0, gt=0)
    """Seconds that one call of a custom `reward` may take before training stops with an error."""
    max_lag: int = Field(0, ge=0)
    """How many policy versions rollouts may lag behind the learner; 0 is lock-step."""
    teach_reasoner: bool = False
    """SFT also teaches the reasoner's role, from tasks that have both a question and a region."""
    checkpoint_every: int = Field(50, ge=0)
    """Steps between checkpoints; 0 for none."""
    validate_every: int = Field(25, ge=0)
    """Steps between scores on `dev_tasks`; 0 for none."""

    learners: Count = 1
    """DeepSpeed ranks."""
    samplers: Count = 1
    """Copies of the policy that generate rollouts."""
    rollout_actors: Count = 1
    """Processes that run episodes, each many at a time."""
    colocate: bool | None = None
    """Learners and samplers share GPUs. If unset, they do when `device` is `auto` and GPUs are too few."""
    broadcast: bool | None = None
    """Send weights by NCCL or gloo, not through Ray. If unset, on GPUs; never when they are shared."""
    zero: Literal[2, 3] = 2
    """The ZeRO stage."""
    offload: bool = False
    """Keep the optimiser's state in host memory."""
    micro_batch_tokens: Count | None = None
    """Tree nodes per forward pass; 2,048 on a CPU and 16,384 on a GPU if unset."""
    recompute: bool | None = None
    """Activation checkpointing; on for GPUs if unset."""

    text_model: str | None = None
    """The text model that the merge stage blends in."""
    text_weights: list[Share] = Field([0.2], min_length=1)
    """Shares of the text model to try. The best on `dev_tasks` is kept."""
    merge_promotion: Literal["if_better", "always"] = "if_better"
    """When the best merge replaces the unmerged model: only if its score on `dev_tasks` is higher, or always."""
    name: str = Field("farseek-searcher", pattern=r"^[\w.-]+$")
    """The name in the MLflow registry."""

    searcher: SearcherSettings = Field(default_factory=SearcherSettings)
    reasoner: ReasonerSettings = Field(default_factory=ReasonerSettings)
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    judges: list[Helper] = Field(default_factory=list)
    """Several judges, each with the keys of `judge`, whose majority decides in its place."""
    eval: EvalSettings = Field(default_factory=EvalSettings)
    sampling: SamplingSettings = Field(default_factory=SamplingSettings)
    summariser: SummariserSettings = Field(default_factory=SummariserSettings)
    listener: ListenerSettings = Field(default_factory=ListenerSettings)
    tools: ToolSettings = Field(default_factory=ToolSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    serve: ServeSettings = Field(default_factory=ServeSettings)
    index: IndexSettings = Field(default_factory=IndexSettings)
    gates: Gates = Field(default_factory=Gates)
    lora: LoraSettings = Field(default_factory=LoraSettings)
    writer: WriterSettings = Field(default_factory=WriterSettings)
    solvers: list[Helper] = Field(default_factory=list)
    """The models that a question must be too hard for, each with the keys of `writer`; the reasoner if empty."""
    posters: data.PosterSettings = Field(default_factory=data.PosterSettings)
    collage: data.CollageSettings = Field(default_factory=data.CollageSettings)
    regions: data.RegionSettings = Field(default_factory=data.RegionSettings)
    questions: data.QuestionSettings = Field(default_factory=data.QuestionSettings)
    multihop: data.MultihopSettings = Field(default_factory=data.MultihopSettings)
    audio: data.AudioSettings = Field(default_factory=data.AudioSettings)
    trajectories: data.TrajectorySettings = Field(default_factory=data.TrajectorySettings)

    @field_validator("dtype", mode="before")
    @classmethod
    def _spell_out(cls, dtype: object) -> object:
        return {"fp32": "float32", "bf16": "bfloat16"}.get(str(dtype), dtype)


def _read_prompts_file(name: str) -> dict[str, Any]:
    try:
        prompts = yaml.safe_load(Path(name).expanduser().read_bytes())
    except OSError as error:
        raise ValueError(f"prompts_file {name}: {error.strerror}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"prompts_file {name} is not valid YAML: {' '.join(str(error).split())}") from error
    if not prompts or not isinstance(prompts, dict):
        raise ValueError(f"prompts_file {name} must map any of {', '.join(PROMPT_KEYS)} to text")
    if unknown := [key for key in prompts if key not in PROMPT_KEYS]:
        raise ValueError(f"prompts_file {name} has the key {unknown[0]}; the keys are {', '.join(PROMPT_KEYS)}")
    return prompts


def listed(value: str | list[str] | None) -> list[str]:
    """A setting that takes one source or several."""
    return [value] if isinstance(value, str) else value or []
