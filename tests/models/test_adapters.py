"""A model with a PEFT adapter behaves as PEFT runs it, wherever farseek loads it."""

import json
import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers

import tiny_text
from farseek import settling
from farseek.config.loading import settings_from
from farseek.errors import InputError
from farseek.learning.merge.parent import Parent
from farseek.models.family import open_family
from farseek.models.hub import for_any_machine

INPUT_IDS = torch.arange(20)[None]


def compute_logits(directory):
    model = transformers.AutoModelForImageTextToText.from_pretrained(directory)
    return model(input_ids=INPUT_IDS).logits


def save_adapter(base, directory, seed=0):
    """Save a random LoRA adapter, and return the logits that PEFT computes with it."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForImageTextToText.from_pretrained(base)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False))
    adapted.save_pretrained(directory)
    return adapted(input_ids=INPUT_IDS).logits


def update_config(adapter, **values):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.fixture
def base(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("qwen3_vl"), tmp_path / "base")


@pytest.mark.parametrize(
    ("family", "adapter", "model"),
    [
        ("qwen3_vl", "base/lora_adapter", "base"),
        ("qwen2_5_vl", "base/lora_adapter", "base/lora_adapter"),
        ("qwen3_vl_moe", "adapter", "adapter"),
        ("smolvlm", "base", "base"),
    ],
)
def test_an_adapter_is_merged_into_the_directory_that_is_loaded(checkpoint, tmp_path, family, adapter, model):
    base = shutil.copytree(checkpoint(family), tmp_path / "base")
    expected = save_adapter(base, tmp_path / adapter)
    assert not torch.allclose(expected, compute_logits(checkpoint(family)), atol=1e-2)
    directory = open_family(tmp_path / model).folder  # both samplers and the learner load this
    torch.testing.assert_close(compute_logits(directory), expected, atol=1e-4, rtol=1e-4)
    assert not list(directory.rglob("adapter_*"))

    def read_shapes(path):
        return {name: weight.shape for name, weight in safetensors.torch.load_file(path / "model.safetensors").items()}

    assert read_shapes(directory) == read_shapes(base)


def test_a_merge_parent_has_its_adapter(base):
    save_adapter(base, base / "lora_adapter")
    assert Parent.open(base).folder == open_family(base).folder != base


def test_a_text_parent_with_experts_keeps_its_other_weights(tmp_path):
    base = tiny_text.build("qwen3_vl_moe", tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    merged = transformers.AutoModelForCausalLM.from_pretrained(Parent.open(tmp_path / "adapter").folder)
    torch.testing.assert_close(merged(INPUT_IDS).logits, adapted(INPUT_IDS).logits, atol=1e-4, rtol=1e-4)


def test_the_merge_is_reused_until_the_adapter_changes(base):
    save_adapter(base, base / "lora_adapter")
    first = open_family(base).folder
    modified_time = first.stat().st_mtime_ns
    assert open_family(base).folder.stat().st_mtime_ns == modified_time
    expected = save_adapter(base, base / "lora_adapter", seed=1)
    torch.testing.assert_close(compute_logits(open_family(base).folder), expected, atol=1e-4, rtol=1e-4)


def test_an_adapter_inherits_the_stored_settings_of_its_base(base, tmp_path):
    (base / "farseek.json").write_text(json.dumps({"version": 1, "searcher": {"max_turns": 3}}))
    save_adapter(base, tmp_path / "adapter")
    searcher = settling.as_hosted(settings_from({"model": str(tmp_path / "adapter")})).searcher
    assert (searcher.max_turns, searcher.prompt_version) == (3, 1)


def test_an_adapter_that_cannot_be_applied_is_refused_by_name(base, tmp_path):
    adapter = tmp_path / "adapter"
    save_adapter(base, adapter)
    for name in "ab":
        shutil.copytree(adapter, base / name)
    with pytest.raises(InputError, match=r"several adapters \(a, b\)"):
        open_family(base)
    update_config(adapter, target_modules=["v_proj"])
    with pytest.raises(InputError, match="does not fit its base model"):
        open_family(adapter)
    update_config(adapter, target_modules=["q_proj"], r=3)
    with pytest.raises(InputError, match="does not load onto its base model"):
        open_family(adapter)
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    with pytest.raises(InputError, match=r"no adapter_model\.safetensors"):
        open_family(adapter)
    for base_model in (None, str(tmp_path / "gone")):
        update_config(adapter, base_model_name_or_path=base_model)
        with pytest.raises(InputError, match="base_model_name_or_path"):
            open_family(adapter)


def test_an_adapter_subdirectory_reaches_other_machines_through_s3(base, s3, tmp_path):
    save_adapter(base, base / "lora_adapter")
    save_adapter(base, tmp_path / "adapter")
    url = for_any_machine(str(base), f"{s3}/adapters")
    assert url.startswith(s3) and open_family(url).folder == open_family(base).folder
    with pytest.raises(InputError, match="other machines cannot read"):
        for_any_machine(str(tmp_path / "adapter"), f"{s3}/adapters")
