"""Small models that turn text and pictures into unit vectors, or score a passage. Each loads at its first use."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from farseek.errors import InputError, ModelError
from farseek.models.hub import NO_CODE, model_folder

VISUAL_SIDE = 154  # pixels: half the work of the usual 224; keypoints check the shortlist
MULTILINGUAL_VOCABULARY = 100_000  # English models have about 30,000 tokens


def _silence_transformers() -> None:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()


def _select_device(device: str) -> str:
    """A GPU, unless the `device` setting is `cpu` or this process sees none, as in an actor that reserved none."""
    import torch

    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


def load(kind: Any, name: str, device: str = "auto") -> Any:
    from farseek.models.linear import with_fast_linear

    _silence_transformers()
    try:
        model = kind.from_pretrained(model_folder(name), use_safetensors=True, dtype="float32", **NO_CODE)
    except (OSError, ValueError, ImportError, InputError) as error:
        raise ModelError(f"model {name} cannot be loaded: {str(error).strip().splitlines()[0]}") from error
    return with_fast_linear(model).to(_select_device(device)).requires_grad_(False)


def _unit(vectors: Any) -> np.ndarray:
    return np.asarray((vectors / vectors.norm(dim=-1, keepdim=True)).cpu())


class _Encoder:
    def __init__(self, name: str, device: str = "auto") -> None:
        self.name = name
        self.device = device
        self.lock = threading.Lock()  # tokenisers are not thread-safe


class _TextModel(_Encoder):
    model: Any

    @functools.cached_property
    def multilingual(self) -> bool:
        with self.lock:
            return bool(self.model.tokenizer.vocab_size > MULTILINGUAL_VOCABULARY)

    def _open(self, kind: str) -> Any:
        import sentence_transformers

        from farseek.models.linear import with_fast_linear

        _silence_transformers()
        options = {"device": _select_device(self.device), "model_kwargs": {"use_safetensors": True}}
        try:
            return with_fast_linear(getattr(sentence_transformers, kind)(self.name, **options))
        except (OSError, ValueError) as error:
            raise ModelError(f"model {self.name} cannot be loaded: {str(error).strip().splitlines()[0]}") from error


class TextEncoder(_TextModel):
    @functools.cached_property
    def model(self) -> Any:
        model = self._open("SentenceTransformer")
        if "e5-" in self.name and not any(model.prompts.values()):  # its files do not say that it needs these
            model.prompts = {"query": "query: ", "document": "passage: "}
        return model

    def passages(self, texts: Sequence[str]) -> np.ndarray:
        with self.lock:
            return self.model.encode_document(list(texts), batch_size=16, normalize_embeddings=True)

    def query(self, text: str) -> np.ndarray:
        with self.lock:
            return self.model.encode_query(text, normalize_embeddings=True)


class Reranker(_TextModel):
    @functools.cached_property
    def model(self) -> Any:
        return self._open("CrossEncoder")

    def scores(self, query: str, texts: Sequence[str]) -> np.ndarray:
        with self.lock:
            return self.model.predict([(query, text) for text in texts], batch_size=4)


class _PictureEncoder(_Encoder):
    @functools.cached_property
    def parts(self) -> tuple[Any, Any]:
        import transformers

        model = load(transformers.AutoModel, self.name, self.device)
        return model, transformers.AutoProcessor.from_pretrained(model_folder(self.name), **NO_CODE)


class VisualEncoder(_PictureEncoder):
    """For DINOv2 and its like, which take any size."""

    def pictures(self, images: Sequence[Image.Image]) -> np.ndarray:
        # The processor's own centre crop would cut off the picture's ends.
        squares = [image.resize((VISUAL_SIDE, VISUAL_SIDE), Image.Resampling.BICUBIC) for image in images]
        with self.lock:
            model, processor = self.parts
            inputs = processor(images=squares, do_resize=False, do_center_crop=False, return_tensors="pt")
            return _unit(model(**inputs.to(model.device)).pooler_output.flatten(1))


class ImageTextEncoder(_PictureEncoder):
    def pictures(self, images: Sequence[Image.Image]) -> np.ndarray:
        with self.lock:
            model, processor = self.parts
            inputs = processor(images=list(images), return_tensors="pt").to(model.device)
            return _unit(model.get_image_features(**inputs).pooler_output)

    def query(self, text: str) -> np.ndarray:
        with self.lock:
            model, processor = self.parts
            length = model.config.text_config.max_position_embeddings  # SigLIP was trained on padded text
            inputs = processor(
                text=[text], padding="max_length", max_length=length, truncation=True, return_tensors="pt"
            )
            return _unit(model.get_text_features(**inputs.to(model.device)).pooler_output)[0]
