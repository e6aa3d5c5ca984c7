"""The assignment of inputs to the train, dev and test splits, and the subset that `limit` selects."""

import itertools
import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from farseek.assets.media import is_url
from farseek.assets.near_duplicates import find_copies, find_image_files, identify_files
from farseek.assets.thumbnails import ImageFile
from farseek.files import read_record, write_record
from farseek.tasks.identity import hash_tasks
from farseek.types import Task
from farseek.utils.hashing import stable_key

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
HELD_OUT_SPLITS = SPLITS[1:]
SPLITS_FILE = "sides.json"
VERSION = 2  # version 1 has no `holdout`
GROUPS_PER_HELD_OUT = 10  # with fewer groups than this for each one held out, `share` is not rounded up

Group = frozenset[str]  # sources that must be in one split

log = logging.getLogger(__name__)


@dataclass
class Splitter:
    """Gives `share` of the groups to each held-out split. A source in `known` never changes its split."""

    share: float
    seed: int
    known: dict[str, Split] = field(default_factory=dict)

    def find_copies(self, files: Sequence[ImageFile]) -> list[list[str]]:
        """Return the sets of assets that are copies of one of `files`, among those and the images in `known`."""
        assets = {file.asset for file in files}
        known_files = find_image_files(self.known.keys() - assets)
        return find_copies([*files, *known_files], assets)

    def assign(
        self,
        groups: Sequence[Group],
        min_count: int = 1,
        *,
        is_required: bool = False,
        held_out_splits: Sequence[Split] = HELD_OUT_SPLITS,
        content_keys: Mapping[str, str] = {},
    ) -> dict[str, Split]:
        """Return the split of each source. A held-out split gets at least `min_count` groups, or none.

        A nonzero `share` is rounded up to `min_count` if `is_required`, or if the groups can be spared.
        `content_keys` replaces, in the random order, the sources that are paths.
        """
        target_count = round(self.share * len(groups))
        if self.share and (is_required or len(groups) >= GROUPS_PER_HELD_OUT * min_count):
            target_count = max(target_count, min_count)
        assigned = {group: split for group in groups if (split := self._get_known_split(group))}
        counts = Counter(assigned.values())
        unassigned = [group for group in self._shuffle_groups(groups, content_keys) if group not in assigned]
        for split in held_out_splits:
            selected = unassigned[: max(target_count - counts[split], 0)]
            if counts[split] + len(selected) >= min_count:
                assigned |= dict.fromkeys(selected, split)
                unassigned = unassigned[len(selected) :]
        return self._record_splits({group: assigned.get(group, "train") for group in groups})

    def assign_proposed(self, groups: Sequence[Group], proposals: Mapping[str, Split]) -> dict[str, Split]:
        """Like `assign`, but a new group takes the split proposed for whichever of its sources comes first there."""
        positions = {source: position for position, source in enumerate(proposals)}
        proposed = {group: proposals[min(group, key=positions.__getitem__)] for group in groups}
        return self._record_splits({group: self._get_known_split(group) or proposed[group] for group in groups})

    def save(self, output_directory: Path) -> None:
        write_record(output_directory / SPLITS_FILE, VERSION, {"sides": self.known, "holdout": self.share})

    def _record_splits(self, assigned: Mapping[Group, Split]) -> dict[str, Split]:
        for group, split in assigned.items():
            for source in sorted(group):
                self.known.setdefault(source, split)
        return {source: self.known[source] for group in assigned for source in group}

    def _get_known_split(self, group: Group) -> Split | None:
        known_splits = {self.known[source] for source in group if source in self.known}
        if len(known_splits) > 1:
            log.warning(
                "%s belong in one split, but an earlier run put them in %s. Only a new `out` reassigns them.",
                ", ".join(sorted(group)[:4]),
                " and ".join(sorted(known_splits)),
            )
        return min(known_splits, key=SPLITS.index, default=None)

    def _shuffle_groups(self, groups: Sequence[Group], content_keys: Mapping[str, str]) -> list[Group]:
        """A group that alone would overfill a held-out split comes last."""
        sizes = [len(group) for group in groups]
        max_size = max(self.share * sum(sizes), 2 * statistics.median(sizes or [0]))

        def get_rank(group: Group) -> tuple[bool, str]:
            key = min(content_keys.get(source, source) for source in group)
            return len(group) > max_size, stable_key(["split", self.seed, key])

        return sorted(groups, key=get_rank)


def load_known_splits(output_directory: Path) -> dict[str, Split]:
    path = output_directory / SPLITS_FILE
    return dict(read_record(path, VERSION)["sides"]) if path.exists() else {}


def switch_holdout(output_directory: Path, holdout: float) -> None:
    """Put aside the splits of another `holdout`, which would leave no source to assign, and restore those of this one.

    They are kept because the items stored for that `holdout`, such as collages, were made from them.
    """
    path = output_directory / SPLITS_FILE
    stored_holdout = read_record(path, VERSION).get("holdout", holdout) if path.exists() else holdout
    if stored_holdout == holdout:
        return
    path.replace(path.with_stem(f"{path.stem}-{stored_holdout:g}"))
    archived_path = path.with_stem(f"{path.stem}-{holdout:g}")
    if archived_path.exists():
        archived_path.replace(path)


def group_sources(sources: Iterable[str], links: Iterable[Sequence[str]] = ()) -> list[Group]:
    """Partition `sources` and the members of `links`, such that each link lies within one group."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(sources)
    for link in links:
        for source in link:
            groups.add(source)
            groups.merge(link[0], source)
    return sorted(map(frozenset, groups.subsets()), key=min)


def list_parent_images(task: Task) -> list[str]:
    """Return the asset id of the image that the task's image is a tile of, if a pipeline recorded one."""
    parent = task.about.get("tile_of")
    return [parent] if isinstance(parent, str) and task.images else []


def group_tasks(tasks: Sequence[Task]) -> list[Group]:
    """Return each task's group: its images, their copies, and all that other tasks link to them.

    A task with no image has the empty group. A URL or an unreadable file is identified by its text.
    """
    task_images = [_list_images(task) for task in tasks]
    local_paths = (image for images in task_images for image in images if not is_url(image))
    files = {path: file for path, file in identify_files(local_paths).items() if isinstance(file, ImageFile)}
    task_sources = [
        [*(files[image].asset if image in files else image for image in images), *list_parent_images(task)]
        for task, images in zip(tasks, task_images, strict=True)
    ]
    groups = group_sources((), itertools.chain(task_sources, find_copies(files.values())))
    group_by_source = {source: group for group in groups for source in group}
    return [group_by_source[sources[0]] if sources else frozenset() for sources in task_sources]


def _list_images(task: Task) -> list[str]:
    """A collage also stands for the image that it was built around."""
    match task.about:
        case {"pictures": list(), "image": str(target)}:
            return [*task.images, target]
    return list(task.images)


def select_subset(tasks: Sequence[Task], limit: int | None, seed: int) -> list[Task]:
    """Return a random `limit` of the tasks, in their order. The choice depends on content, not on paths or ids."""
    if limit is None or limit >= len(tasks):
        return list(tasks)
    return select_by_key(tasks, hash_tasks(tasks), limit, seed)


def select_by_key[T](inputs: Sequence[T], keys: Sequence[str], limit: int | None, seed: int) -> list[T]:
    """Like `select_subset`, given each input's content hash. A higher `limit` keeps what a lower one selected."""
    ranked = sorted(range(len(inputs)), key=lambda index: stable_key([seed, keys[index]]))
    return [inputs[index] for index in sorted(ranked[:limit])]
