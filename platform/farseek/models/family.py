"""What differs between the models that farseek runs, each described over its transformers class."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor, nn

from farseek.errors import InputError
from farseek.models.adapters import resolve_model_directory
from farseek.models.attention import TREE_ATTENTION, WINDOW_ATTENTION
from farseek.models.hub import NO_CODE, model_config
from farseek.models.lens import Lens, family_name
from farseek.models.linear import with_fast_linear
from farseek.models.templates import read_thinking_prefix
from farseek.plugins import imported
from farseek.types import Size, Span


class Family(ABC):
    unit: int  # an image's sides are multiples of this
    decoder_name: str
    placeholders: tuple[str, ...]  # mean nothing without pixels behind them, so they are never sampled

    # The chat template, in pieces, so that sampled ids can be set between them unchanged.
    opening = ""
    default_system: str | None = None
    around_image = ("", "")
    before_reply = ""
    end_of_turn: str

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self.config = transformers.AutoConfig.from_pretrained(folder, **NO_CODE)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **NO_CODE)
        self.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, **NO_CODE)
        self.special = {token.content: i for i, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        self.image_id: int = self.config.image_token_id
        self.banned_ids = [self.special[token] for token in self.placeholders]
        self.stop_ids = {self.special[self.end_of_turn], *self._declared_stop_ids()}
        self.context: int = self.config.text_config.max_position_embeddings
        self.thinking_prefix = read_thinking_prefix(folder)  # empty unless the model's template opens a thought

    def lens(self, max_pixels: int) -> Lens:
        return Lens(max_pixels, self.name, self.unit)

    def banned(self, vocabulary: int) -> np.ndarray:
        """A mask over the logits."""
        return np.isin(np.arange(vocabulary), self.banned_ids)

    def load(self, dtype: torch.dtype) -> Any:
        """The transformers model, on the CPU and frozen, with its decoder attending through trees."""
        try:
            model, loading = transformers.AutoModelForImageTextToText.from_pretrained(
                self.folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **NO_CODE
            )
        except (OSError, SafetensorError) as error:
            raise InputError(f"{self.folder} needs whole weights in safetensors files: {error}") from error
        if missing := sorted(loading["missing_keys"]):  # transformers would fill them with noise
            raise InputError(f"{self.folder} lacks {len(missing)} weights, such as {missing[0]}")
        return self.adapt(model)

    def adapt(self, model: Any) -> Any:
        decoder = self.decoder(model)
        decoder.set_attn_implementation(TREE_ATTENTION)
        if hasattr(decoder, "_deepstack_process"):  # Qwen3-VL's own takes a mask
            decoder._deepstack_process = lambda hidden, places, features: hidden.index_add(1, places, features[None])
        return with_fast_linear(model).requires_grad_(False)

    def decoder(self, model: nn.Module) -> Any:
        return model.get_submodule(f"model.{self.decoder_name}")

    def tower(self, model: Any) -> nn.ModuleDict:
        """All that comes before the language model."""
        return nn.ModuleDict({name: part for name, part in model.model.named_children() if name != self.decoder_name})

    @abstractmethod
    def header(self, role: str, before_image: bool) -> str:
        """What opens a message in the history."""

    @abstractmethod
    def image_ids(self, size: Size) -> list[int]:
        """The tokens that one image placeholder expands to."""

    @abstractmethod
    def encode(self, model: Any, images: list[Image.Image], device: torch.device) -> list[Tensor]:
        """Each one's features as [levels, tokens, hidden]. Levels past the first join the early layers."""

    @abstractmethod
    def size_limits(self, lens: Lens) -> dict[str, int]:
        """The `size` under which the image processor leaves the views of `lens` as they are."""

    @abstractmethod
    def positions(self, length: int, spans: Sequence[Span]) -> np.ndarray:
        """Rotary positions as [axes, length]."""

    def _declared_stop_ids(self) -> list[int]:
        path = self.folder / "generation_config.json"
        declared = json.loads(path.read_bytes()).get("eos_token_id") if path.exists() else None
        return [declared] if isinstance(declared, int) else declared or []


class SmolVLM(Family):
    decoder_name = "text_model"
    placeholders = ("<image>", "<fake_token_around_image>")
    opening = "<|im_start|>"
    before_reply = " "
    end_of_turn = "<end_of_utterance>"

    def __init__(self, name: str, folder: Path) -> None:
        super().__init__(name, folder)
        self.unit = self.image_processor.max_image_size["longest_edge"]
        self.tile_tokens = (self.unit // self.config.vision_config.patch_size // self.config.scale_factor) ** 2

    def adapt(self, model: Any) -> Any:
        # The patches come transposed, every layer's sum would stay so, and every norm would copy it.
        model.model.vision_model.embeddings.register_forward_hook(lambda _module, _inputs, output: output.contiguous())
        return super().adapt(model)

    def header(self, role: str, before_image: bool) -> str:
        return f"{role.capitalize()}:" + ("" if before_image or role == "assistant" else " ")

    def image_ids(self, size: Size) -> list[int]:
        fence, tile = "<fake_token_around_image>", "<image>" * self.tile_tokens
        columns, rows = (range(1, side // self.unit + 1) for side in size)
        grid = "".join("".join(f"{fence}<row_{r}_col_{c}>{tile}" for c in columns) + "\n" for r in rows) + "\n"
        text = (grid if size.area > self.unit**2 else "") + f"{fence}<global-img>{tile}{fence}"
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def encode(self, model: Any, images: list[Image.Image], device: torch.device) -> list[Tensor]:
        tiled = (self.image_processor([[image]], do_resize=False, return_tensors="pt") for image in images)
        outputs = (model.model.get_image_features(tiles["pixel_values"].to(device)) for tiles in tiled)
        return [output.pooler_output[0][None] for output in outputs]

    def size_limits(self, lens: Lens) -> dict[str, int]:
        return {"longest_edge": lens.fit(Size(1, 1)).width}

    def positions(self, length: int, spans: Sequence[Span]) -> np.ndarray:
        return np.arange(length)[None]


class Qwen(Family):
    decoder_name = "language_model"
    placeholders = ("<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>")
    around_image = ("<|vision_start|>", "<|vision_end|>")
    end_of_turn = "<|im_end|>"

    def __init__(self, name: str, folder: Path) -> None:
        super().__init__(name, folder)
        self.unit = self.image_processor.patch_size * self.image_processor.merge_size
        if name == "qwen2_5_vl":
            self.default_system = "You are a helpful assistant."

    def header(self, role: str, before_image: bool) -> str:
        return f"<|im_start|>{role}\n"

    def image_ids(self, size: Size) -> list[int]:
        return [self.image_id] * (size.area // self.unit**2)

    def encode(self, model: Any, images: list[Image.Image], device: torch.device) -> list[Tensor]:
        if device.type == "cuda" and model.model.visual.dtype == torch.bfloat16:
            model.model.visual.config._attn_implementation = WINDOW_ATTENTION
        patches = self.image_processor(images, do_resize=False, return_tensors="pt", device=device).to(device)
        output = model.model.get_image_features(patches["pixel_values"], patches["image_grid_thw"])
        levels = [output.pooler_output, *getattr(output, "deepstack_features", [])]
        return [torch.stack(own) for own in zip(*levels, strict=True)]

    def size_limits(self, lens: Lens) -> dict[str, int]:
        return {"shortest_edge": self.unit**2, "longest_edge": lens.max_pixels}

    def positions(self, length: int, spans: Sequence[Span]) -> np.ndarray:
        """Time, row and column. An image advances the count by its longer side, not by its tokens."""
        positions = np.tile(np.arange(length), (3, 1))
        for view, start, end in spans:
            columns, rows = (side // self.unit for side in view.size)
            positions[:, start:end] = positions[0, start] + np.indices((1, rows, columns)).reshape(3, -1)
            positions[:, end:] -= rows * columns - max(rows, columns)
        return positions


def open_family(model: str | Path, families: Mapping[str, str] = {}) -> Family:
    """The family of a folder or hub name, with its tokeniser and image processor but no weights."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    name = family_name(config := model_config(model), str(model), families)
    own = families.get(config["model_type"])
    kind = imported(own, Family) if own else SmolVLM if name == "smolvlm" else Qwen
    directory = resolve_model_directory(model)
    try:
        return kind(name, directory)
    except (OSError, ValueError) as error:
        cause = str(error).partition(". ")[0]
        raise InputError(f"the tokeniser or processor of {model} does not load: {cause}") from error
