import json
import re
import shlex
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

from farseek.cli.reference import commands
from farseek.config.loading import RECIPES, load_recipe, load_settings, settings_from
from farseek.config.reference import reference
from farseek.errors import InputError

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_recipe_loads_by_name(path):
    assert "eval" in [stage.kind for stage in load_recipe(path.stem).stages[1:]]


def test_the_papers_recipe_has_the_papers_settings():
    grpo = next(stage.settings for stage in load_recipe("insight-o3").stages if stage.kind == "grpo")
    assert (grpo.batch, grpo.group, grpo.steps, grpo.lr, grpo.kl, grpo.clip) == (24, 8, 150, 1e-6, 0.01, 0.2)


def test_the_deep_search_recipes_have_their_papers_settings():
    lmm, omni = ({s.name: s.settings for s in load_recipe(name).stages} for name in ("lmm-searcher", "omni-deepsearch"))
    assert (lmm["sft"].epochs, lmm["sft"].batch, lmm["sft"].lr, lmm["merge"].text_weights) == (3, 64, 1e-5, [0.2])
    assert lmm["trajectories"].trajectories.max_turns == lmm["trajectories"].reasoner.keep == 40
    assert (lmm["eval"].reasoner.max_turns, lmm["eval"].reasoner.keep) == (100, 5)
    assert (omni["audio"].audio.text_hops, omni["audio"].audio.image_hops, omni["eval"].reasoner.hears) == (5, 3, True)


@pytest.mark.parametrize(("name", "gpus"), [("own-images", 8), ("insight-o3", 8), ("lmm-searcher", 16)])
def test_each_stage_of_a_full_recipe_fits_its_machines(name, gpus):
    from farseek.cluster.placement import gpus_needed
    from farseek.settling import reasoner_is_local

    for stage in load_recipe(name).stages:
        own, hosted = stage.settings, reasoner_is_local(stage.settings)
        counts = {
            "sft": {"learner": own.learners, "sampler": bool(own.validate_every)},
            "grpo": {"learner": own.learners, "sampler": own.samplers, "reasoner": hosted},
        }.get(stage.kind, {"sampler": own.samplers})
        assert gpus_needed(counts, own.sampling.gpus, False) <= gpus, stage.name
        if name == "own-images":  # no picture leaves the machine
            assert hosted and not (own.judge.model or own.writer.model or own.solvers or own.web.is_enabled)


def test_the_cluster_and_serve_files_pass_rays_own_schemas():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler" / "ray-schema.json").read_text())
    jsonschema.validate(yaml.safe_load((ROOT / "cluster.yaml").read_text()), schema)
    served = ServeDeploySchema.model_validate(yaml.safe_load((ROOT / "serve" / "config.yaml").read_text()))
    assert served.http_options.host == "127.0.0.1" and settings_from(served.applications[0].args).model


def test_the_settings_page_is_current():
    assert (ROOT / "docs" / "settings.md").read_text() == reference(), "run `make format`"
    assert (ROOT / "docs" / "commands.md").read_text() == commands(), "run `make format`"


def test_which_value_wins(tmp_path):
    (path := tmp_path / "r.yaml").write_text(
        "\ufeffseed: 1\r\nbatch: 1\r\ngroup: 2\r\nsteps: 1\r\nsampling: {context: 99}\r\n"
        "stages:\r\n  sft:\r\n  again: {kind: sft, batch: 2, group: 3, steps: 2, lr: 1e-4, sampling: {gpus: 2}}\r\n"
    )
    first, again = (s.settings for s in load_recipe(str(path), ["stages.again.steps=4", "group=5", "steps=3"]).stages)
    assert (first.seed, first.batch, first.group, first.steps) == (1, 1, 5, 3)
    assert (again.seed, again.batch, again.group, again.steps, again.lr) == (1, 2, 5, 4, 1e-4)
    assert (again.sampling.context, again.sampling.gpus) == (99, 2)


def test_text_is_taken_as_typed_and_the_rest_as_yaml():
    prompt = "{description}: where? a=b ${HOME} #1"
    settings = load_settings(
        [f"searcher.user_prompt={prompt}", "searcher.system_prompt=", "out=007", "tasks=[a.csv,b.csv]", "lr=3e-5",
         "dtype=bf16", "sampling.vllm.enforce_eager=true", "text_weights=[0.1,0.3]", "model=null"]
    )  # fmt: skip
    assert (settings.searcher.user_prompt, settings.searcher.system_prompt, settings.out) == (prompt, "", "007")
    assert (settings.tasks, settings.lr, settings.dtype, settings.model) == (["a.csv", "b.csv"], 3e-5, "bfloat16", None)
    assert (settings.sampling.vllm, settings.text_weights) == ({"enforce_eager": True}, [0.1, 0.3])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("lerners=2", "unknown setting lerners; did you mean learners?"),
        ("sampling.top_p=0.8", "unknown setting sampling.top_p"),
        ("sampling.temperature=0", "sampling.temperature: Input should be greater than 0"),
        ("group=1", "setting group"),
        ("lr=nan", "setting lr"),
        ("steps=[1", "setting steps"),
        ("lora=8", "setting lora"),
        ("searcher.user_prompt=Find it", "must contain {description}"),
        ("reasoner.base_url=https://me:secret@host/v1", "reasoner.base_url"),
        ("reasoner.api_key_env=sk-secret", "reasoner.api_key_env"),
        ("reasoner.api_key=sk-secret", "did you mean reasoner.api_key_env"),
        ("sampling.vllm.hf_token=secret", "HF_TOKEN"),
        ("steps", "expected key=value"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_repeated(override, message):
    with pytest.raises(InputError) as raised:
        load_settings([override])
    assert message in str(raised.value) and "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stages: [sft]", "`stages` must map"),
        ("stages:\n  warm:", "stage warm: set `kind`"),
        ("stages:\n  sft: {stepz: 1}", "stage sft: unknown setting stepz"),
        ("stages:\n  ../x: {kind: sft}", "a plain name"),
        ("stages:\n\tsft:", "not valid YAML"),
        ("lr: 1\nlr: 2", "duplicate key"),
        ("- a", "must map settings"),
        ("a: " + "[" * 5000, "not valid YAML"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_recipe_names_its_file(tmp_path, text, message):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError) as raised:
        load_recipe(str(path))
    assert message in str(raised.value) and "mine.yaml" in str(raised.value)


def test_the_documented_commands_and_ablations_are_valid_settings():
    page = (ROOT / "docs/evaluation.md").read_text()
    commands = [shlex.split(text.replace("\\\n", "")) for text in re.findall(r"```sh\n(farseek eval [^#]*?)```", page)]
    assert [command[2] for command in commands] == ["o3-bench", "mm-browsecomp", "omni-deepsearch"]
    assert [len(load_settings(command[3:]).judges) for command in commands] == [0, 0, 3]
    for setting in re.findall(r"`([\w.]+=[^`]+)`", page):
        load_settings([setting])
    assert load_settings(["tools.only=[]"]).tools.only == []


def test_recipes_commands_and_the_code_know_the_same_pipelines():
    from farseek.cli import main
    from farseek.config import data
    from farseek.synthesis import pipelines

    assert list(data.PIPELINES) == list(main.PIPELINES) == list(pipelines.PIPELINES)
