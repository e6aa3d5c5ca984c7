"""A training stage's checkpoints. One counts only when its record is there, and that is written last."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from farseek import storage
from farseek.cluster.learners import Learners
from farseek.cluster.samplers import Samplers
from farseek.files import atomically, read_record, record_bytes
from farseek.stages.job import METRICS

VERSION = 1
CHECKPOINTS, RECORD = "checkpoints", "checkpoint.json"

log = logging.getLogger(__name__)


def latest(stage: Path) -> Path | None:
    # An empty record is one that the disk had no room for.
    files = storage.listing(stage / CHECKPOINTS).items()
    whole = [name for name, stamp in files if Path(name).match(f"step-*/{RECORD}") and stamp.bytes]
    return (stage / CHECKPOINTS / max(whole)).parent if whole else None


def save(stage: Path, learners: Learners, steps: int) -> None:
    """The checkpoint before is removed only once this one is whole."""
    folder = stage / CHECKPOINTS / f"step-{steps:07}"
    if latest(stage) == folder:
        return
    storage.push(stage, lambda name: name == METRICS)
    with drafting(folder):
        learners.call("save_checkpoint", folder)
        storage.write(folder / RECORD, record_bytes(VERSION, {"steps": steps}))
    _keep_latest(stage)


@contextmanager
def drafting(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)  # it may be what filled the disk
        raise


def restore(stage: Path, learners: Learners, samplers: Samplers | None) -> int:
    """How many steps are behind us."""
    steps = 0
    if folder := latest(stage):
        steps = read_record(folder / RECORD, VERSION, storage.read)["steps"]
        log.info("Resuming after step %d", steps)
        if samplers:
            samplers.make_room()
        learners.call("load_checkpoint", folder, steps)
        if samplers:
            samplers.update(learners, steps)
    _keep_latest(stage)  # what other ranks left of a later one must not mix with ours
    _forget_metrics(stage / METRICS, after=steps)
    return steps


def _keep_latest(stage: Path) -> None:
    kept = latest(stage)
    for folder in {stage / CHECKPOINTS / name.partition("/")[0] for name in storage.listing(stage / CHECKPOINTS)}:
        if folder != kept and folder.name.startswith("step-"):
            storage.remove(folder)


def _forget_metrics(path: Path, after: int) -> None:
    if path.exists():
        lines = path.read_text().splitlines(keepends=True)
        with atomically(path) as draft:
            draft.write_text("".join(x for x in lines if x.endswith("\n") and json.loads(x)["step"] <= after))
