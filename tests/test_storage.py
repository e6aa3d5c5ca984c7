"""Runs and models on S3, as two machines with a home each see them."""

import shutil
import signal
import time
from contextlib import contextmanager

import pytest
import s3fs

from farseek import storage
from farseek.assets.vault import Vault
from farseek.config.loading import Recipe, Stage, output_folder, settings_from
from farseek.errors import FarseekError, InputError
from farseek.models import hub
from farseek.stages import lease
from farseek.stages.fingerprint import Fingerprint
from farseek.stages.job import Outcome
from farseek.stages.output import claim
from farseek.stages.reuse import accept_stage
from farseek.stages.task_files import TaskFiles


@pytest.fixture
def machine(s3, tmp_path, monkeypatch):
    """`machine(n)` moves the test to that machine, and gives its copy of one folder on S3."""
    monkeypatch.setenv("FARSEEK_ASSETS", f"{s3}/assets")
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)

    def move(number):
        monkeypatch.setenv("FARSEEK_HOME", str(tmp_path / str(number)))
        hub._fetch.cache_clear()
        return output_folder(f"{s3}/{tmp_path.name}/my run [1]", "")

    return move


@contextmanager
def claimed(out, **values):
    stages = [Stage(name, "sft", settings_from(values)) for name in "ab"]
    with claim(Recipe("r", out, stages)) as output:
        accept_stage(stages[0], Fingerprint(values), output, TaskFiles())
        yield output


def fill(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    return folder


def test_another_machine_goes_on_with_finished_stages_and_paid_work_but_never_half_a_model(machine):
    with pytest.raises(KeyboardInterrupt), claimed(out := machine(0), lr=0.1) as first:
        first.finish("a", Outcome(model=str(fill(out / "a/model", config_json="{}"))))
        fill(out / "b/model", config_json="{}")
        fill(out / "b/results", one_json="paid")
        raise KeyboardInterrupt
    with claimed(out := machine(1), lr=0.1) as second:
        assert (second.id, second.outcome("a").model) == (first.id, str(out / "a/model"))
        assert (out / "a/model/config.json").exists() and not (out / "b/model").exists()
        assert (out / "b/results/one.json").read_text() == "paid"
    with pytest.raises(InputError, match=r"^s3://.* belongs to a run with lr"), claimed(machine(2), lr=0.2):
        pass


def test_a_run_that_was_deleted_from_s3_is_not_resumed_from_a_local_copy(machine):
    with claimed(out := machine(0)) as first:
        first.finish("a", Outcome(model=str(fill(out / "a/model", config_json="{}"))))
    storage.remove(machine(1))
    with claimed(machine(0)) as second:
        assert second.id != first.id and not (out / "a").exists()


def test_work_that_was_never_uploaded_is_not_taken_for_that_of_other_settings_and_is_safe_from_readers(machine):
    with claimed(out := machine(0), lr=0.1):
        model = fill(out / "a/model", config_json="{}")
    with pytest.raises(InputError, match="is not a model"):
        hub.model_folder(storage.url_of(model))
    assert (model / "config.json").exists()
    with claimed(machine(1), lr=0.2):
        pass
    with claimed(machine(0), lr=0.2):
        assert not model.exists()


def test_other_files_a_missing_bucket_and_local_assets_are_refused(machine, monkeypatch):
    storage.write((out := machine(0)) / "thesis.txt", b"mine")
    with pytest.raises(InputError, match="already holds other files"), claimed(out):
        pass
    assert list(storage.listing(out)) == ["thesis.txt"]
    with pytest.raises(FarseekError, match=r"s3://absent/run.* bucket"), claimed(output_folder("s3://absent/run", "")):
        pass
    monkeypatch.delenv("FARSEEK_ASSETS")
    with pytest.raises(InputError, match="set FARSEEK_ASSETS"), claimed(out):
        pass
    for url in "s3://bucket", "s3://bucket/../../etc", "s3:///etc/x", "s3://me:secret@bucket/a", "gs://bucket/run":
        with pytest.raises(InputError, match="s3://BUCKET/FOLDER"):
            output_folder(url, "")


def test_a_living_writer_keeps_others_out_and_a_dead_one_does_not(machine):
    with claimed(out := machine(0)), pytest.raises(InputError, match="another farseek"), claimed(out):
        pass
    storage.write(out / ".lock/000001", b"7")  # its last beat
    with claimed(out):
        assert max(storage.listing(out / ".lock")) == "000002"


def test_a_writer_that_was_taken_for_dead_stops_and_writes_nothing_more(machine, request):
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as in a command
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, before))
    with pytest.raises(KeyboardInterrupt), claimed(out := machine(0)):
        fill(out / "a", late_txt="stale")
        storage.write(out / ".lock/000001", b"0")
        for _ in range(1000):
            time.sleep(0.01)
    assert not storage.exists(out / "a/late.txt")


def test_a_local_model_reaches_other_machines_and_a_replaced_one_leaves_nothing_behind(machine, tmp_path):
    out = storage.url_of(machine(0))
    mine = fill(tmp_path / "mine", config_json="{}", model_safetensors="old", pytorch_bin="a pickle")
    url = hub.for_any_machine(str(mine), out)
    assert hub.for_any_machine("a/hub-name", out) == "a/hub-name" and hub.for_any_machine(str(mine), "o") == str(mine)
    machine(1)
    assert [path.name for path in hub.model_folder(url, weights=False).iterdir()] == ["config.json"]
    assert sorted(storage.listing(hub.model_folder(url))) == ["config.json", "model.safetensors"]
    machine(0)
    storage.remove(folder := storage.local_copy(url))
    storage.push(fill(folder, config_json="{}", shard_safetensors="new"))
    machine(1)
    assert sorted(path.name for path in hub.model_folder(url).iterdir()) == ["config.json", "shard.safetensors"]


def test_a_local_run_that_has_moved_names_its_new_folder(tmp_path):
    with claimed(out := tmp_path / "run") as output:
        output.finish("a", Outcome({"tasks": f"{out}2/tasks.csv"}, f"{out}/a/model"))
    with claimed(shutil.move(out, tmp_path / "été")) as output:
        assert output.outcome("a") == Outcome({"tasks": f"{out}2/tasks.csv"}, f"{tmp_path}/été/a/model")


def test_a_reply_that_outlasts_the_librarys_patience_is_waited_for(machine, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(s3fs.S3FileSystem, "read_timeout", 1e-6)
    monkeypatch.setattr(s3fs.S3FileSystem, "_cache", {})
    storage.write(path := machine(0) / "slow", b"whole")
    assert Vault(tmp_path / "vault", storage.url_of(path.parent)).find("slow").read_bytes() == b"whole"
