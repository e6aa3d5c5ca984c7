"""The inputs of pipelines. A broken file costs only its own rows."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from farseek.assets.media import is_url
from farseek.assets.near_duplicates import identify_files
from farseek.assets.thumbnails import ImageFile
from farseek.config.settings import listed
from farseek.errors import InputError
from farseek.sources.library.documents import files_of
from farseek.synthesis.pipeline import BAD_INPUT, Made
from farseek.tasks.reading import read_tasks
from farseek.tasks.splits import Split, Splitter, group_sources
from farseek.types import Task


class Picture(NamedTuple):
    path: str
    asset: str


def tasks_in(sources: str | list[str] | None) -> list[Task]:
    tasks = [task for source in listed(sources) for task in read_tasks(source, check_media=False)]
    if any(task.secret for task in tasks):
        raise InputError(f"{sources} is an encrypted benchmark, and a pipeline would write its plain text down")
    return tasks


def media_in(folder: str, kind: str, unusable: Made) -> list[str]:
    """The files of a kind, `image` or `audio`, in a folder and those below it."""
    if not (root := Path(folder).expanduser().resolve()).exists():
        raise InputError(f"{folder}: no such file or folder")
    paths = files_of(kind, root, lambda path, why: unusable.drop(BAD_INPUT, why, ascii(str(path))[1:-1]))
    if not (found := [str(path) for path in paths if not _is_output(path, root)]):
        raise InputError(f"{folder} holds no {kind} file")
    return found


def assign_images(paths: Iterable[str], splitter: Splitter, unusable: Made) -> dict[Picture, Split]:
    """Return the split of each distinct content, under whatever names it was saved. Near-duplicates share a split."""
    first_paths: dict[str, str] = {}
    for path, asset in identify_media(paths).items():
        if isinstance(asset, InputError):
            unusable.drop(BAD_INPUT, str(asset), path)
        elif first_paths.setdefault(asset, path) != path:
            unusable.drop("duplicate", f"it is a copy of {first_paths[asset]}", path)
    files = [ImageFile(path, asset) for asset, path in first_paths.items() if not is_url(path)]
    splits = splitter.assign(group_sources(first_paths, splitter.find_copies(files)))
    return {Picture(path, asset): splits[asset] for asset, path in first_paths.items()}


def identify_media(locations: Iterable[str]) -> dict[str, str | InputError]:
    """Return the id of each file's bytes, or the reason why it cannot be read. A URL is its own id."""
    results: dict[str, str | InputError] = {location: location for location in locations}
    for path, file in identify_files(location for location in results if not is_url(location)).items():
        results[path] = file.asset if isinstance(file, ImageFile) else file
    return results


def hash_media(locations: Sequence[str]) -> list[str]:
    """Return a content key for each location, also for one that cannot be read."""
    assets = identify_media(locations)
    return [asset if isinstance(asset := assets[location], str) else Path(location).name for location in locations]


def _is_output(path: Path, root: Path) -> bool:
    """With `images=.`, a run must not read what it or another has written."""
    return any((folder / "run.json").exists() for folder in path.parents if root in folder.parents)
