"""Content hashes of models and libraries. Neither depends on a directory's location."""

import functools
import hashlib
import json
import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from farseek import settling, storage
from farseek.config.settings import Settings, listed
from farseek.errors import InputError
from farseek.models.hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS, MERGE, find_base_model, is_model_file, model_folder
from farseek.utils.file_cache import FileCache
from farseek.utils.file_hashes import hash_files
from farseek.utils.hashing import stable_key

SHA256 = re.compile(r"[0-9a-f]{64}")
CATALOG_QUERIES = (
    "SELECT location, digest, target FROM documents WHERE error IS NULL ORDER BY 1, 2, 3",
    "SELECT location, asset FROM media ORDER BY 1, 2",
    # Entries that an interrupted `farseek index` has not yet made searchable.
    "SELECT count(*) FROM entries LEFT JOIN progress USING (index_) WHERE number > coalesce(through, 0)",
)


def hash_model(name: str) -> str:
    """Return a digest of the model's weights, adapters, config, tokenizer, processor and farseek.json.

    A directory, its registered copy and the hub repository that it came from have the same digest. A model on S3 is
    identified by its objects' ETags instead. Weights on the hub or on S3 are not downloaded.
    """
    model = settling.resolve_model(name)
    if storage.is_remote(model):
        etags = storage.list_etags(model)
        digests = {file: etags[file] for file in _select_model_files(etags)}
    elif Path(model).is_dir():
        digests = _hash_model_directory(Path(model))
    else:
        digests = _hash_hub_model(model)
    if not digests:
        raise InputError(f"{name} is not a model: it has no config.json")
    has_full_weights = any(file.endswith(".safetensors") and file != ADAPTER_WEIGHTS for file in digests)
    if ADAPTER_CONFIG in digests and not has_full_weights:
        base_model = find_base_model(model_folder(model, weights=False))
        return stable_key([digests, base_model and hash_model(base_model)])
    return stable_key(digests)


def hash_library(directory: str | Path) -> str:
    """Return a digest of the library's documents and index settings. Indexing unchanged files again keeps it."""
    from farseek.sources.library.engines import built_with

    library = Path(directory).expanduser().absolute()
    index_settings = built_with(library).model_dump(mode="json", exclude_defaults=True)
    try:
        with FileCache("library") as cache:
            documents = cache.get_or_compute(library / "catalog.db", _hash_catalog)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"the catalog of library {directory} cannot be read: {error}") from error
    return stable_key([index_settings, documents])


def hash_sources(settings: Settings) -> dict[str, str]:
    """Return a digest of each stored source that the search tools read, by settings key."""
    digests = {}
    if settings.library:
        digests["library"] = stable_key([hash_library(library) for library in listed(settings.library)])
    if settings.web.replay:
        recording = Path(settings.web.replay).expanduser()
        digests["web.replay"] = stable_key(hash_files(recording / name for name in sorted(storage.listing(recording))))
    return digests


def _hash_catalog(path: Path) -> str:
    from farseek.sources.library.catalog import Catalog

    digest = hashlib.sha256()
    with closing(Catalog(path.parent).db) as connection:
        for query in CATALOG_QUERIES:
            for row in connection.execute(query):
                digest.update(json.dumps(row).encode())
    return digest.hexdigest()


def _select_model_files(names: Iterable[str]) -> list[str]:
    """The merge report is left out: it holds paths, and does not affect loading."""
    return [name for name in names if is_model_file(name) and name != MERGE]


def _list_directory(directory: Path) -> list[str]:
    paths = [*directory.glob("*"), *directory.glob("*/*")]
    return [str(path.relative_to(directory)) for path in paths if path.is_file()]


def _hash_model_directory(directory: Path) -> dict[str, str]:
    files = _select_model_files(_list_directory(directory))
    return dict(zip(files, hash_files(directory / file for file in files), strict=True))


@functools.cache  # as in `model_folder`, a process keeps the revision that it first saw
def _hash_hub_model(name: str) -> dict[str, str]:
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    snapshot = model_folder(name, weights=False)
    try:
        listed_files = [file.path for file in get_cached_repo_tree(name, revision=snapshot.name)]
    except CachedRepoTreeNotFoundError:  # offline, with a cache from an older client
        listed_files = _list_directory(snapshot)
    try:
        return {file: _hash_hub_file(name, snapshot, file) for file in _select_model_files(listed_files)}
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"the hub did not give the checksums of model {name}: {cause}") from error


def _hash_hub_file(name: str, snapshot: Path, file: str) -> str:
    """The hub's ETag of a large file is its SHA-256, and the local cache names the file by that ETag."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.utils import disable_progress_bars

    if file.endswith(".safetensors"):
        if (snapshot / file).exists():
            etag = (snapshot / file).resolve().name
        else:
            url = hf_hub_url(name, file, revision=snapshot.name)
            etag = get_hf_file_metadata(url).etag or ""
        if SHA256.fullmatch(etag):
            return etag
    with disable_progress_bars():
        return hash_files([hf_hub_download(name, file, revision=snapshot.name)])[0]
