"""The record of a model's training images, and which evaluated tasks show one of them."""

import base64
import logging
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from farseek.assets.media import is_url
from farseek.assets.near_duplicates import find_copies, identify_files
from farseek.assets.store import ID
from farseek.assets.thumbnails import ImageFile
from farseek.files import read_record, write_record
from farseek.models.hub import HABITS
from farseek.types import Task
from farseek.utils.file_hashes import find_hashed_files, try_hash_files
from farseek.utils.hashing import stable_key

FILE = "training_images.json"
VERSION = 1
KEY_LENGTH = 16  # hex digits of SHA-256, all of which an asset id also holds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingImages:
    keys: frozenset[str] = frozenset()
    is_complete: bool = True  # False if a training stage of the model recorded no images


def read_training_images(model_directory: Path) -> TrainingImages | None:
    """Return None for a model that farseek did not train."""
    path = model_directory / FILE
    if path.exists():
        record = read_record(path, VERSION)
        return TrainingImages(frozenset(record["sha256_prefixes"]), record["is_complete"])
    return TrainingImages(is_complete=False) if (model_directory / HABITS).exists() else None


def record_training_images(model_directory: Path, tasks: Sequence[Task]) -> None:
    """Add the images of `tasks` to the record that was copied from the base model. Call it before `write_habits`."""
    inherited = read_training_images(model_directory) or TrainingImages()
    keys = inherited.keys.union(*_compute_image_keys(tasks))
    record = {"is_complete": inherited.is_complete, "sha256_prefixes": sorted(keys)}
    write_record(model_directory / FILE, VERSION, record)


def find_overlapping_tasks(tasks: Sequence[Task], records: Iterable[TrainingImages]) -> set[str]:
    """Return the ids of the tasks that show an image in any of `records`, or a re-encoded or resized copy of one."""
    training_keys = set[str]().union(*(record.keys for record in records))
    task_keys = _compute_image_keys(tasks)
    other_keys = set[str]().union(*task_keys) - training_keys
    if training_keys and other_keys:
        training_keys |= _find_copied_keys(training_keys, other_keys)
    return {task.id for task, keys in zip(tasks, task_keys, strict=True) if not keys.isdisjoint(training_keys)}


def _find_copied_keys(training_keys: Set[str], other_keys: Set[str]) -> set[str]:
    """Return those of `other_keys` whose image is a near-duplicate of a training image.

    A model may be published, so its record holds no path or pixels. The files are found in the cache of digests.
    """
    keys = training_keys | other_keys
    paths = find_hashed_files(lambda digest: digest[:KEY_LENGTH] in keys)
    readable = [file for file in identify_files(paths).values() if isinstance(file, ImageFile)]
    files = {convert_asset_id(file.asset): file for file in readable}
    missing_count = len(training_keys - files.keys())
    if missing_count:
        log.warning(
            "%d of the model's %d training images are not on this machine, so only exact copies of those are detected",
            missing_count,
            len(training_keys),
        )
    if missing_count == len(training_keys):
        return set()
    query_assets = {files[key].asset for key in other_keys if key in files}
    groups = [set(map(convert_asset_id, assets)) for assets in find_copies(files.values(), query_assets)]
    return {key for group in groups if not group.isdisjoint(training_keys) for key in group - training_keys}


def _compute_image_keys(tasks: Sequence[Task]) -> list[set[str]]:
    """For each task, the keys of its images, and of the images that a pipeline composed or cut them from."""
    locations = {image for task in tasks for image in task.images}
    keys = {url: stable_key(url)[:KEY_LENGTH] for url in locations if is_url(url)}
    paths = list(locations - keys.keys())
    for path, digest in zip(paths, try_hash_files(paths), strict=True):
        if isinstance(digest, str):  # no model saw an unreadable file
            keys[path] = digest[:KEY_LENGTH]
    return [{keys[image] for image in task.images if image in keys} | _get_source_keys(task) for task in tasks]


def _get_source_keys(task: Task) -> set[str]:
    provenance = task.about
    panels = provenance.get("pictures")
    sources = [provenance.get("tile_of"), *(panels if isinstance(panels, list) else ())]
    return {convert_asset_id(source) for source in sources if isinstance(source, str) and ID.fullmatch(source)}


def convert_asset_id(asset: str) -> str:
    """Return the first KEY_LENGTH hex digits of the SHA-256 that `asset` abbreviates in base 32."""
    return base64.b32decode(asset.partition("_")[2].upper() + "===").hex()
