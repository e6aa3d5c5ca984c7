"""Randomly initialised models of the published Qwen shapes. Nothing is downloaded."""

from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer, models

from farseek.models.family import Family, open_family

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TEXT_KEYS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size"
VISION_KEYS = "hidden_size intermediate_size depth num_heads patch_size"
SHAPES = {
    "qwen2.5-vl-7b": ("qwen2_5_vl", (3584, 18_944, 28, 28, 4, 152_064), (1280, 3420, 32, 16, 14)),
    "qwen3-vl-2b": ("qwen3_vl", (2048, 6144, 28, 16, 8, 151_936), (1024, 4096, 24, 16, 16)),
}


def build(
    name: str, folder: Path, dtype: torch.dtype, device: torch.device, shrink: int = 1
) -> tuple[Family, hf.PreTrainedModel]:
    """`shrink` divides the depths and the vocabulary, to try the code on a CPU."""
    kind, text_sizes, vision_sizes = SHAPES[name]
    text = dict(zip(TEXT_KEYS.split(), text_sizes, strict=True))
    vision = dict(zip(VISION_KEYS.split(), vision_sizes, strict=True), out_hidden_size=text["hidden_size"])
    for config, key in (text, "num_hidden_layers"), (text, "vocab_size"), (vision, "depth"):
        config[key] = max(config[key] // shrink, 1)
    tied, rope = kind == "qwen3_vl", {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    if kind == "qwen3_vl":
        rope |= {"mrope_section": [24, 20, 20], "mrope_interleaved": True}
        vision["deepstack_visual_indexes"] = sorted({layer // shrink for layer in (5, 11, 17)})
    text |= {"rope_parameters": rope, "tie_word_embeddings": tied, "bos_token_id": None, "eos_token_id": 1}
    ids = {"vision_start_token_id": 2, "vision_end_token_id": 3, "image_token_id": 4, "video_token_id": 5}
    config = hf.AutoConfig.for_model(kind, text_config=text, vision_config=vision, tie_word_embeddings=tied, **ids)
    words = Tokenizer(models.BPE())
    words.add_special_tokens(SPECIAL)
    images = hf.Qwen2VLImageProcessor(patch_size=vision["patch_size"])
    for part in config, hf.PreTrainedTokenizerFast(tokenizer_object=words), images:
        part.save_pretrained(folder)
    with device:
        return open_family(folder), hf.AutoModelForImageTextToText.from_config(config, dtype=dtype)
