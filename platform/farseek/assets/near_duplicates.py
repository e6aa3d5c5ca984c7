"""Finding the images that are re-encoded or resized copies of each other.

Distinct charts in one house style can have closer thumbnails than a chart and its copy, so no perceptual hash decides
alone. Thumbnails propose a few neighbours for each image, and a comparison of the two files' pixels confirms them.
Thumbnails and verdicts are cached by content, so unchanged images are never read again.
"""

import base64
import logging
from collections.abc import Container, Iterable, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from farseek.assets.store import id_of_sha256
from farseek.assets.thumbnails import CACHE_VERSION, ImageFile, compare_files, compute_thumbnail
from farseek.errors import InputError
from farseek.progress import Pace
from farseek.types import Size
from farseek.utils.file_cache import FileCache, FileState
from farseek.utils.file_hashes import find_hashed_files, try_hash_files
from farseek.utils.subprocesses import map_in_subprocesses

if TYPE_CHECKING:
    from scipy.cluster.hierarchy import DisjointSet

FEATURE_COUNT = 16  # principal components in the k-d tree
PCA_SAMPLE_SIZE = 4000
MEAN_WEIGHT = 0.3  # JPEG shifts a flat background by a few levels, which must not outweigh the detail
NEIGHBOUR_COUNT = 16  # from the tree, for each image
SEARCH_EPSILON = 2  # the tree may return neighbours up to 1 + this times farther than the true ones
COMPARISON_COUNT = 3  # of those neighbours, the closest that are compared pixel by pixel
# Thumbnails that differ by more, in levels of 255, are not of copies.
MAX_THUMBNAIL_DIFFERENCE = 36
MAX_THUMBNAIL_RMS = 8
BATCH_SIZE = 1024  # images whose thumbnails are converted to floats at once

log = logging.getLogger(__name__)


class ImageInfo(NamedTuple):
    file: ImageFile
    size: Size  # upright
    thumbnail: bytes


def identify_files(paths: Iterable[str]) -> dict[str, ImageFile | InputError]:
    """Return each path's asset id, or the reason why it cannot be read."""
    unique_paths = list(dict.fromkeys(paths))
    return {
        path: ImageFile(str(Path(path).absolute()), id_of_sha256(digest)) if isinstance(digest, str) else digest
        for path, digest in zip(unique_paths, try_hash_files(unique_paths), strict=True)
    }


def find_image_files(assets: Set[str]) -> list[ImageFile]:
    """Return a file for each of `assets` that is still at a path where it was hashed, with this FARSEEK_HOME."""
    if not assets:
        return []
    files = identify_files(find_hashed_files(lambda digest: id_of_sha256(digest) in assets)).values()
    return list({file.asset: file for file in files if isinstance(file, ImageFile) and file.asset in assets}.values())


def inspect_images(files: Iterable[ImageFile]) -> dict[str, ImageInfo | InputError]:
    """Return the size and thumbnail of each distinct asset, or the reason why it cannot be decoded."""
    results: dict[str, ImageInfo | InputError] = {}
    uncached = []
    with FileCache(f"thumbnail-{CACHE_VERSION}") as cache:
        for file in {file.asset: file for file in files}.values():
            if entry := cache.get(_get_cache_key(file)):
                results[file.asset] = ImageInfo(file, Size(*entry["size"]), base64.b64decode(entry["thumbnail"]))
            else:
                uncached.append(file)
        pace = Pace()
        for file, result in zip(uncached, map_in_subprocesses(compute_thumbnail, uncached), strict=True):
            if isinstance(result, tuple):
                size, thumbnail = result
                results[file.asset] = ImageInfo(file, size, thumbnail)
                cache.put(_get_cache_key(file), {"size": size, "thumbnail": base64.b64encode(thumbnail).decode()})
            else:
                results[file.asset] = result or InputError(f"{file.path} crashed its decoder, or exhausted its memory")
            if len(uncached) > BATCH_SIZE and pace.is_due():
                log.info("Looking for near-duplicates: %d images are decoded", len(results))
    return results


def find_copies(files: Iterable[ImageFile], query_assets: Container[str] | None = None) -> list[list[str]]:
    """Return each set of two or more assets that are copies of one image. An undecodable file is a copy of none.

    With `query_assets`, only the copies of those assets are looked for.
    """
    from scipy.cluster.hierarchy import DisjointSet

    images = [info for info in inspect_images(files).values() if isinstance(info, ImageInfo)]
    if len(images) < 2:
        return []
    images = sorted(images, key=lambda image: (-image.size.area, image.file.asset))
    thumbnails = np.array([np.frombuffer(image.thumbnail, np.uint8) for image in images])
    features = _project_thumbnails(thumbnails)
    groups = DisjointSet(range(len(images)))
    queries = representatives = np.arange(len(images))
    if query_assets is not None:
        queries = np.flatnonzero([image.file.asset in query_assets for image in images])
    # An image's own copies can fill its list of neighbours, so each group that grew is looked up again, as one image.
    while len(queries) and len(representatives) > 1:
        candidates = _find_candidates(thumbnails, features, queries, representatives)
        merged_indexes = _merge_confirmed(images, queries, candidates, groups)
        largest = {groups[index]: index for index in reversed(range(len(images)))}
        representatives = np.array(sorted(largest.values()))
        queries = np.array(sorted({largest[groups[index]] for index in merged_indexes}))
    return [sorted(images[index].file.asset for index in group) for group in groups.subsets() if len(group) > 1]


def _weigh_pixels(thumbnails: np.ndarray) -> np.ndarray:
    pixels = thumbnails.astype(np.float32)
    return pixels - (1 - MEAN_WEIGHT) * pixels.mean(axis=-1, keepdims=True)


def _project_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Principal components describe what varies among these images, and so ignore a shared house style."""
    from scipy.linalg import svd

    sample = _weigh_pixels(thumbnails[:: len(thumbnails) // PCA_SAMPLE_SIZE + 1])
    axes = svd(sample - sample.mean(axis=0), full_matrices=False)[2][:FEATURE_COUNT].T
    starts = range(0, len(thumbnails), BATCH_SIZE)
    return np.concatenate([_weigh_pixels(thumbnails[start : start + BATCH_SIZE]) @ axes for start in starts])


def _find_candidates(
    thumbnails: np.ndarray, features: np.ndarray, queries: np.ndarray, searched: np.ndarray
) -> np.ndarray:
    """Return [len(queries), <= COMPARISON_COUNT] indexes from `searched`, closest first, padded with -1."""
    from scipy.spatial import KDTree

    tree = KDTree(features[searched])
    neighbour_count = min(NEIGHBOUR_COUNT, len(searched))
    batches = []
    for start in range(0, len(queries), BATCH_SIZE):
        batch = queries[start : start + BATCH_SIZE]
        neighbours = searched[tree.query(features[batch], neighbour_count, eps=SEARCH_EPSILON, workers=-1)[1]]
        differences = thumbnails[neighbours].astype(np.float32) - thumbnails[batch, None]
        is_close = np.abs(differences).max(axis=-1) <= MAX_THUMBNAIL_DIFFERENCE
        is_close &= np.square(differences).mean(axis=-1) <= MAX_THUMBNAIL_RMS**2
        is_close &= neighbours != batch[:, None]
        distances = np.where(is_close, np.linalg.norm(_weigh_pixels(differences), axis=-1), np.inf)
        closest = distances.argsort(axis=-1, kind="stable")[:, :COMPARISON_COUNT]
        batches.append(np.take_along_axis(np.where(is_close, neighbours, -1), closest, axis=-1))
    return np.concatenate(batches)


def _merge_confirmed(
    images: Sequence[ImageInfo], queries: np.ndarray, candidates: np.ndarray, groups: DisjointSet
) -> list[int]:
    """Merge each query with its candidates that are copies of it. Return an index in each group that grew."""
    merged_indexes = []
    for column in candidates.T:  # closest first, which makes most of the later comparisons unnecessary
        proposed = zip(queries.tolist(), column.tolist(), strict=True)
        pairs = sorted({(min(pair), max(pair)) for pair in proposed if pair[1] >= 0 and not groups.connected(*pair)})
        verdicts = _compare_pairs([(images[first].file, images[second].file) for first, second in pairs])
        for pair, is_copy in zip(pairs, verdicts, strict=True):
            if is_copy:
                groups.merge(*pair)
                merged_indexes.append(pair[0])
    return merged_indexes


def _compare_pairs(pairs: Sequence[tuple[ImageFile, ImageFile]]) -> list[bool]:
    """A pair that cannot be compared counts as copies, since its thumbnails agree, and is compared again next time."""
    with FileCache(f"is-copy-{CACHE_VERSION}") as cache:
        verdicts = {pair: cache.get(_get_cache_key(*pair)) for pair in pairs}
        uncached = [pair for pair, verdict in verdicts.items() if verdict is None]
        pace = Pace()
        for index, verdict in enumerate(map_in_subprocesses(compare_files, uncached)):
            verdicts[uncached[index]] = verdict
            if verdict is not None:
                cache.put(_get_cache_key(*uncached[index]), verdict)
            if len(uncached) > BATCH_SIZE and pace.is_due():
                log.info("Looking for near-duplicates: %d of %d similar pairs are compared", index, len(uncached))
    return [verdicts[pair] is not False for pair in pairs]


def _get_cache_key(*files: ImageFile) -> FileState:
    """Asset ids name content, so the entry depends on no path or file status."""
    return FileState(" ".join(file.asset for file in files), size=0, mtime_ns=0, ctime_ns=0, inode=0)
