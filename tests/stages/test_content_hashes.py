"""Tasks and models have the same digest wherever they are, and another after any edit."""

import shutil
from dataclasses import fields, replace

import pytest

from farseek import storage
from farseek.errors import InputError
from farseek.models import hub
from farseek.stages import identity
from farseek.stages.identity import hash_model
from farseek.tasks.identity import hash_tasks
from farseek.types import Box, Task
from scripted_stages import write_image, write_model

HUB_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def test_a_task_is_identified_by_its_content_and_not_by_its_id_or_paths(tmp_path):
    for name, seed in ("a", 0), ("copy", 0), ("b", 1):
        write_image(tmp_path / f"{name}.bmp", seed)
    task = Task("1", images=(f"{tmp_path}/a.bmp",), description="the key", box=Box(1, 2, 3, 4))
    same = replace(task, id="2", images=(f"{tmp_path}/copy.bmp",), box=Box(1.0, 2.0, 3.0, 4.0), provenance="/a/path")
    others = [replace(task, images=(image,)) for image in (f"{tmp_path}/b.bmp", "/absent.png", "https://a.test/1.png")]
    others += [replace(task, box=None), replace(task, description=None, question="the key")]
    original, copy, *different = hash_tasks([task, same, *others])
    assert original == copy
    assert len({original, *different}) == 1 + len(others)


@pytest.mark.parametrize("name", [field.name for field in fields(Task) if field.name not in ("id", "provenance")])
def test_every_field_of_a_task_is_hashed(name):
    value = {"box": Box(1, 2, 3, 4), "trajectory": "/absent.json"}.get(name, ("https://a.test/1",))
    empty, filled = hash_tasks([Task("1"), Task("1", **{name: value})])
    assert empty != filled


@pytest.mark.parametrize("file", ["farseek.json", "chat_template.jinja", "lora/adapter_model.safetensors"])
def test_a_model_is_identified_by_every_file_that_loading_reads(tmp_path, file):
    model = write_model(tmp_path / "model")
    (model / "lora").mkdir()
    (model / "lora/adapter_config.json").write_text("{}")
    copy = shutil.copytree(model, tmp_path / "copy")
    for unread in "README.md", "merge.json":
        (copy / unread).write_text("{}")
    assert hash_model(str(model)) == hash_model(str(copy))
    (copy / file).write_text("{}")
    assert hash_model(str(model)) != hash_model(str(copy))


def test_an_adapter_is_also_identified_by_its_base(tmp_path):
    base = write_model(tmp_path / "base")
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_config.json").write_text(f'{{"base_model_name_or_path": "{base}"}}')
    (adapter / "adapter_model.safetensors").write_text("delta")
    before = hash_model(str(adapter))
    write_model(base, b"other")
    assert hash_model(str(adapter)) != before


def test_a_model_on_s3_is_identified_without_a_download(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / "home"))
    urls = [f"{s3}/{tmp_path.name}/{name}" for name in ("model", "copy", "other")]
    for url, weights in zip(urls, (b"base", b"base", b"else"), strict=True):
        storage.push(write_model(tmp_path / "model", weights), target=storage.local_copy(url))
    model, copy, other = map(hash_model, urls)
    assert model == copy != other
    assert not list((tmp_path / "home").rglob("*.safetensors"))
    with pytest.raises(InputError, match="is not a model"):
        hash_model(f"{s3}/{tmp_path.name}/absent")


def test_a_hub_model_is_identified_without_its_weights_and_equals_its_download(tmp_path, monkeypatch):
    def hash_from_scratch():
        identity._hash_hub_model.cache_clear()
        hub._download.cache_clear()
        return hash_model(HUB_MODEL)

    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        digest = hash_from_scratch()
    assert list(tmp_path.rglob("config.json")) and not list(tmp_path.rglob("*.safetensors"))
    hub._download.cache_clear()
    directory = hub.model_folder(HUB_MODEL)
    assert hash_from_scratch() == hash_model(str(directory)) == digest
