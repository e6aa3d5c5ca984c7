"""A model's files are data: nothing in them is unpickled or run."""

import asyncio
import contextlib
import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

from episodes import embedded, view
from farseek.errors import InputError
from farseek.models.family import open_family
from farseek.models.sampler import Sampling
from farseek.types import Message


@pytest.fixture
def model(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("qwen3_vl"), tmp_path / "model")


def test_weights_that_are_pickled_or_cut_short_are_refused(model):
    torch.save(safetensors.torch.load_file(weights := model / "model.safetensors"), model / "pytorch_model.bin")
    for damage in lambda: weights.write_bytes(weights.read_bytes()[:100_000]), weights.unlink:
        damage()
        with pytest.raises(InputError, match="needs whole weights in safetensors files"):
            open_family(model).load(torch.float32)


def test_code_that_comes_with_a_model_is_never_run(model, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    (model / "own.py").write_text(f"open({str(model / 'ran')!r}, 'w').close()")
    changes = {
        "config.json": {"auto_map": dict.fromkeys(["AutoConfig", "AutoModelForImageTextToText"], "own.Own")},
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}, "tokenizer_class": "Own"},
    }
    for name, change in changes.items():
        (model / name).write_text(json.dumps(json.loads((model / name).read_text()) | change))
        with contextlib.suppress(InputError):
            open_family(model).load(torch.float32)
        assert not (model / "ran").exists()


def test_no_kernel_from_the_hub_replaces_a_models_layers(checkpoint):
    assert not open_family(checkpoint("qwen3_vl")).load(torch.float32).use_kernels


def test_smolvlm2_gives_the_tokens_that_transformers_generates(checkpoint, store):
    directory = checkpoint("smolvlm2")
    assert json.loads((directory / "config.json").read_text())["model_type"] == "smolvlm"
    sampler = embedded(directory, store)
    image = view(store, sampler.lens, 0)
    tokens = asyncio.run(sampler.sample([Message("user", (image, "Find it"))], Sampling(5))).tokens
    pixels = sampler.family.image_processor([[store.pixels(image)]], do_resize=False, return_tensors="pt")
    model = transformers.AutoModelForImageTextToText.from_pretrained(directory)
    options = {"max_new_tokens": 5, "do_sample": False, "suppress_tokens": sampler.family.banned_ids}
    expected = model.generate(torch.tensor([tokens.prompt]), pixel_values=pixels["pixel_values"], **options)
    assert tokens.prompt + tokens.reply == expected[0].tolist()
