"""The pixel work of near-duplicate detection: thumbnails that propose pairs, and the comparison that confirms them."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from farseek.assets import scans
from farseek.assets.decoding import decode
from farseek.assets.geometry import whole
from farseek.errors import InputError
from farseek.types import Size

# A change to any of these values needs a new CACHE_VERSION.
CACHE_VERSION = 1
THUMBNAIL_SIZE = Size(16, 16)
WORKING_SIDE = 1024  # images are first reduced to this, which bounds a worker's memory
# Two images are compared at a quarter of the smaller one's sides, where the aliasing of resizing has averaged out.
COMPARISON_REDUCTION = 4
MIN_COMPARISON_SIDE = 32
MAX_COMPARISON_SIDE = 256
# Both limits lie between the values of copies (JPEG quality 30, nearest-neighbour resizing) and of distinct charts.
MAX_PIXEL_DIFFERENCE = 66  # of 255, in any channel
MAX_RELATIVE_ERROR = 0.45  # the RMS difference in luma, over the image's contrast
CONTRAST_FLOOR = 4  # so that rounding in a flat image is no difference
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


class ImageFile(NamedTuple):
    path: str  # absolute
    asset: str  # the id of its bytes


def compute_thumbnail(file: ImageFile) -> tuple[Size, bytes] | InputError:
    """Return the upright size and the RGB bytes of the thumbnail, or the reason why the file cannot be decoded."""
    try:
        size, image = _load_reduced(file)
    except InputError as error:
        return error
    return size, image.resize(THUMBNAIL_SIZE, Image.Resampling.BILINEAR).tobytes()


def compare_files(files: tuple[ImageFile, ImageFile]) -> bool | None:
    """Return whether one image is a re-encoded or resized copy of the other, or None if either cannot be read."""
    try:
        first, second = (_load_reduced(file)[1] for file in files)
    except InputError:
        return None
    size = Size(*(_get_comparison_side(min(sides)) for sides in zip(first.size, second.size, strict=True)))
    pixels = np.array([image.resize(size, Image.Resampling.BILINEAR) for image in (first, second)], np.float32)
    if np.abs(pixels[0] - pixels[1]).max() > MAX_PIXEL_DIFFERENCE:
        return False
    luma = pixels @ LUMA_WEIGHTS
    error = np.sqrt(np.square(luma[0] - luma[1]).mean())
    contrast = luma.std(axis=(1, 2)).max() + CONTRAST_FLOOR
    return bool(error <= MAX_RELATIVE_ERROR * contrast)


def _get_comparison_side(side: int) -> int:
    return min(max(side // COMPARISON_REDUCTION, MIN_COMPARISON_SIDE), MAX_COMPARISON_SIDE, side)


@functools.lru_cache(16)
def _load_reduced(file: ImageFile) -> tuple[Size, Image.Image]:
    try:
        scan = scans.open_scan(Path(file.path), file.path)
    except OSError as error:
        raise InputError(f"{file.path}: {error.strerror}") from error
    if scan:
        return scan.size, scan.read(whole(scan.size), _get_working_size(scan.size))
    image = decode(Path(file.path), file.path)
    size = Size(*image.size)
    return size, image.resize(_get_working_size(size), Image.Resampling.BICUBIC, reducing_gap=3)


def _get_working_size(size: Size) -> Size:
    return Size(min(size.width, WORKING_SIDE), min(size.height, WORKING_SIDE))
