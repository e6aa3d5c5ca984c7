"""The stages that make tasks: each plans a pipeline, runs what is left of it, and writes the splits."""

import functools
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from farseek import settling, storage, wiring
from farseek.assets.media import is_url
from farseek.assets.near_duplicates import identify_files
from farseek.assets.thumbnails import ImageFile
from farseek.cluster.factory import run_items
from farseek.cluster.placement import placed
from farseek.cluster.samplers import Samplers
from farseek.cluster.session import connected
from farseek.config import fingerprint
from farseek.config.settings import TASK_KEYS, Settings, listed
from farseek.errors import FarseekError
from farseek.progress import Pace
from farseek.stages.funnel import report
from farseek.stages.identity import hash_library, hash_model, hash_sources
from farseek.stages.job import Job, Outcome
from farseek.stages.migration import load_release_settings
from farseek.synthesis.calls import Calls
from farseek.synthesis.migration import get_release_done_name
from farseek.synthesis.pipeline import CALL_CAP, MODEL_FAILED, Drop, Item, Made, Pipeline
from farseek.synthesis.pipelines import PIPELINES
from farseek.synthesis.replay import UnloadedSampler, replay_items
from farseek.synthesis.running import FAILED, RUNNING, get_record_path, load_result, migrate_result, plan_items
from farseek.tasks.split_files import resolve_split_file
from farseek.tasks.splits import SPLITS, SPLITS_FILE, Split, load_known_splits, switch_holdout
from farseek.tasks.writing import write_tasks
from farseek.types import Task
from farseek.utils.hashing import stable_key

FILES: dict[Split, str] = {"train": "tasks.parquet", "dev": "dev.parquet", "test": "test.parquet"}
IMAGE_PIPELINES = ("collage", "regions", "questions")
FAILURES_IN_A_ROW = 50  # items; an endpoint is then down, and no one reply is to blame

log = logging.getLogger(__name__)


def run(name: str, job: Job) -> Outcome:
    settings = job.settings
    pipeline = wiring.build_pipeline(PIPELINES[name], settings, job.folder)
    unusable = Made(name)
    shared_inputs = _hash_shared_inputs(pipeline, job.folder)
    switch_holdout(job.folder, settings.holdout)
    known_splits = _read_given_splits(name, job) | _load_known_splits(job)
    items = [
        replace(item, fingerprint=stable_key([item.fingerprint, shared_inputs]))
        for item in plan_items(pipeline, known_splits, unusable)
    ]
    done = job.folder / "done" / _get_done_name(name, settings)
    results = _load_results(pipeline, items, done)
    log.info("%s: %d items, of which %d are already done", name, len(items), len(results))
    results |= _replay_or_probe(name, pipeline, [item for item in items if item.key not in results], done)
    new_results, outage = _run_remaining(name, job, [item for item in items if item.key not in results], done)
    results |= new_results
    tasks = {}
    for split in SPLITS:
        made = [results[item.key] for item in items if item.side == split]
        pipeline.finish(made)
        tasks[split] = [task for own in made for task in own.tasks]
    drops = [*unusable.drops, *(drop for item in items for drop in results[item.key].drops)]
    unverified_keys = [item.key for item in items if not results[item.key].is_verified]
    outcome = Outcome(_write(job.folder, tasks), notes=report(job, tasks, drops, unverified_keys))
    if capped := sum(drop.filter == CALL_CAP for drop in drops):
        outcome.unfinished = (
            f"{capped:,} rows met max_calls={settings.max_calls:,}; raise it, and the same command goes on"
        )
    if outage or not outcome.settings:
        raise FarseekError("\n".join([outage or outcome.unfinished or "no task was made", *outcome.notes]))
    return outcome


def _load_known_splits(job: Job) -> dict[str, Split]:
    """From an earlier run into this folder, and from the pipelines that made the tasks that this stage is given."""
    given = [_get_directory(source) for key in TASK_KEYS for source in listed(getattr(job.settings, key))]
    return {source: split for folder in (*given, job.folder) for source, split in load_known_splits(folder).items()}


def _get_directory(source: str) -> Path:
    path = Path(source).expanduser()
    return path if path.is_dir() else path.parent


def _read_given_splits(name: str, job: Job) -> dict[str, Split]:
    """Return the split of each image of the given tasks that no pipeline made, such as a `data` stage's."""
    if name not in IMAGE_PIPELINES:
        return {}
    splits: dict[str, Split] = {}
    for split, key in zip(SPLITS, TASK_KEYS, strict=True):
        if key == PIPELINES[name].reads:  # those are what it splits
            continue
        sources = [resolve_split_file(source, key) for source in listed(getattr(job.settings, key))]
        unsplit_sources = [source for source in sources if not (_get_directory(source) / SPLITS_FILE).exists()]
        tasks = job.files.read_sources(unsplit_sources, job.settings.check_media)
        files = identify_files(image for task in tasks for image in task.images if not is_url(image))
        splits |= {file.asset: split for file in files.values() if isinstance(file, ImageFile)}
    return splits


def _hash_shared_inputs(pipeline: Pipeline[Any], output_directory: Path) -> list[str]:
    """Hash the libraries and local models. If one changes, all items run again, and pay only for changed requests."""
    settings = pipeline.settings
    digests = list(hash_sources(settings).values()) if pipeline.searches else []
    if pipeline.searches and settings.audio.news and settings.audio.news != "web":
        digests.append(hash_library(settings.audio.news))
    if pipeline.reads == "images" and Path(settings.regions.detector).is_dir():
        digests.append(hash_model(settings.regions.detector))
    if settings.reasoner.model and settling.reasoner_is_local(settings):
        digests.append(hash_model(settings.reasoner.model))
        Calls(output_directory).set_local_model(settings.reasoner.model, digests[-1])
    return digests


def _get_done_name(name: str, settings: Settings) -> str:
    """Defaults are omitted, so that a setting added in a later version renames nothing."""
    defaults = fingerprint.get_defaults()
    selected = fingerprint.select_settings(name, settings)
    if settling.reasoner_is_local(settings):
        del selected["reasoner.model"]  # a path; its content is in the items' fingerprints
    else:
        del selected["reasoner.prompt_version"]  # an endpoint renders its own prompt
    return stable_key({key: value for key, value in selected.items() if value != defaults.get(key)})[:12]


def _write(out: Path, tasks: Mapping[Split, Sequence[Task]]) -> dict[str, str]:
    """The files, by the settings that name them."""
    written = {}
    for (side, own), key in zip(tasks.items(), TASK_KEYS, strict=True):
        path = out / FILES[side]
        if own:
            write_tasks(own, path)
            written[key] = str(path)
        elif any(tasks.values()):
            storage.unlink(path)
    return written


def _load_results(pipeline: Pipeline[Any], items: Sequence[Item[Any]], done: Path) -> dict[str, Made]:
    release_done = done.with_name(get_release_done_name(pipeline.settings, load_release_settings()["defaults"]))
    results = {}
    for item in items:
        made = load_result(pipeline, item, done)
        if not made and pipeline.uses_release_keys and not get_record_path(done, item.key).exists():
            made = migrate_result(pipeline, item, release_done, done)
        if made:
            results[item.key] = made
    return results


def _replay_or_probe(name: str, pipeline: Pipeline[Any], left: Sequence[Item[Any]], done: Path) -> dict[str, Made]:
    """Return the results that stored replies give, and probe the endpoints if any item needs a new call."""
    settings, output_directory = pipeline.settings, pipeline.shop.folder
    calling = [item for item in left if pipeline.may_call_models(item)]
    if not (calling and wiring.list_remote_models(settings, pipeline.roles)):
        return {}
    call_count = Calls(output_directory).count()
    if call_count >= settings.max_calls:
        return {}
    results = {}
    if call_count:
        log.info("%s: running up to %d items on stored replies, until one needs a new call", name, len(calling))
        shutil.rmtree(done / RUNNING, ignore_errors=True)
        # An item that has never finished is the most likely to need a call, which ends the replay.
        calling.sort(key=lambda item: get_record_path(done, item.key).exists())
        build = functools.partial(_build_for_replay, name, settings, output_directory)
        results = {made.key: made for made in replay_items(build, calling, output_directory, done)}
    if len(results) < len(calling):
        wiring.probe_endpoints(settings, pipeline.roles)
    return results


def _build_for_replay(name: str, settings: Settings, output_directory: Path, meter: wiring.Meter) -> Pipeline[Any]:
    local = None
    if settings.reasoner.model and settling.reasoner_is_local(settings):
        from farseek.models.family import open_family

        family = open_family(settings.reasoner.model, settings.families)
        local = UnloadedSampler(family.lens(settings.reasoner.max_pixels))
    return wiring.build_pipeline(PIPELINES[name], settings, output_directory, meter, local)


def _run_remaining(name: str, job: Job, left: Sequence[Item[Any]], done: Path) -> tuple[dict[str, Made], str]:
    """A result for each item; and if an endpoint was down, so that some were not tried, a message."""
    results: dict[str, Made] = {}
    outage = ""
    # Those that failed before come last, and are no sign of an outage: an endpoint may always refuse them.
    fresh = {item.key for item in left if not (done / FAILED / item.key).exists()}
    failures, pace = 0, Pace()
    for made in _running(name, job, sorted(left, key=lambda item: item.key not in fresh), done) if left else ():
        results[made.key] = made
        why = next((drop.why for drop in made.drops if drop.filter == MODEL_FAILED), None)
        failures = failures + (made.key in fresh) if why and not made.tasks else 0
        if failures == FAILURES_IN_A_ROW:
            outage = f"{failures} items in a row failed, the last as: {why}. The same command resumes."
            break
        if pace.is_due():
            log.info("%s %d/%d", name, len(results), len(left))
    untried = {i.key: Made(i.source, drops=[Drop(i.source, "not tried", "an endpoint was down")]) for i in left}
    return untried | results, outage


def _running(name: str, job: Job, items: Sequence[Item[Any]], done: Path) -> Iterator[Made]:
    shutil.rmtree(done / RUNNING, ignore_errors=True)  # a run that was killed is no item's fault
    hosted = job.settings.samplers * settling.reasoner_is_local(job.settings)
    with connected(), placed(job.settings, {"reasoner": hosted}) as placement:
        model = job.settings.reasoner.model or ""
        local = Samplers(placement, "reasoner", mended=False).open(model).ready() if hosted else None
        yield from run_items(placement, name, items, job.folder, done, local)
