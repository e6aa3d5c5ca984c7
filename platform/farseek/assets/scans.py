"""Huge TIFF and JPEG 2000 files, read by region and at the level of detail that is wanted, in bounded memory."""

import functools
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from farseek.assets.decoding import as_rgb, opened, spare_bits, upright_size
from farseek.assets.geometry import rescale, scale_to_area, snap, whole
from farseek.errors import InputError
from farseek.types import Box, Size

PIXELS = 64_000_000  # a smaller file is decoded whole, once
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\0\0\0\x0c", b"\xff\x4f\xff\x51")
PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I;16", "I;16B")
# Of the libvips that pip installs. It has no JPEG 2000, and reads a TIFF in any other compression as black.
VIPS_COMPRESSIONS = (
    "raw",
    "tiff_ccitt",
    "group3",
    "group4",
    "tiff_lzw",
    "jpeg",
    "packbits",
    "tiff_adobe_deflate",
    "tiff_deflate",
)
GDAL_CACHE_BYTES = 128 * 2**20


class Level(NamedTuple):
    size: Size
    options: dict[str, int]  # what libvips opens it with


@dataclass(frozen=True)
class Scan:
    path: Path
    name: str
    size: Size  # upright
    has_alpha: bool
    driver: str | None  # GDAL's, for what libvips cannot read

    def check(self) -> None:
        """A file that is cut short fails at its last pixels, without all the others being held."""
        self._samples(Box(max(self.size.width - 8, 0), max(self.size.height - 8, 0), *self.size), Size(1, 1))

    def read(self, box: Box, size: Size) -> Image.Image:
        samples = self._samples(box, size)
        if samples.dtype != np.uint8:
            samples = (samples >> self._spare_bits).clip(0, 255).astype(np.uint8)
        return as_rgb(Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples))

    @functools.cached_property
    def _spare_bits(self) -> int:
        """Decided on the whole picture, so that all its regions are equally bright."""
        return spare_bits(self._samples(whole(self.size), scale_to_area(self.size, 1, 2**18)))

    def _samples(self, box: Box, size: Size) -> np.ndarray:
        """As [height, width, bands]: grey or RGB, and any alpha."""
        import pyvips

        try:
            samples = self._with_gdal(box, size) if self.driver else self._with_vips(box, size)
        except (pyvips.Error, OSError) as error:
            cause = " ".join(str(error.__cause__ or error).split())[:200]
            raise InputError(f"{self.name} cannot be read: {cause}") from error
        return samples[..., : (3 if samples.shape[2] > 2 else 1) + self.has_alpha]

    def _with_vips(self, box: Box, size: Size) -> np.ndarray:
        wanted = self.size.width * max(size.width / box.width, size.height / box.height)
        level = next((level for level in reversed(self._levels) if level.size.width >= wanted), self._levels[0])
        region = snap(rescale(box, self.size, level.size), level.size)
        assert region
        image = self._tiff(**level.options).crop(region.x1, region.y1, region.width, region.height)
        if image.interpretation == "cmyk":
            image = image.colourspace("srgb")
        if (image.width, image.height) != size:
            image = image.resize(size.width / image.width, vscale=size.height / image.height, kernel="cubic")
        return np.asarray(image.numpy()).reshape(size.height, size.width, -1)

    def _tiff(self, **options: int) -> Any:
        import pyvips

        pyvips.cache_set_max(0)  # it would hand back a file that has been streamed to its end
        image = pyvips.Image.tiffload(str(self.path), fail_on="truncated", **options)
        fields = image.get_fields()
        turned = "orientation" in fields and image.get("orientation") != 1
        if "tile-width" not in fields and not turned:  # strips are streamed, or libvips would unpack them all
            return pyvips.Image.tiffload(str(self.path), fail_on="truncated", access="sequential", **options)
        return image.autorot()

    @functools.cached_property
    def _levels(self) -> list[Level]:
        """The picture and its reductions, largest first. A pyramid keeps them as sub-images or as further pages."""
        first, levels = self._tiff(), [Level(self.size, {})]
        subimages = first.get("n-subifds") if "n-subifds" in first.get_fields() else 0
        others = [{"subifd": n} for n in range(subimages)] or [{"page": n} for n in range(1, first.get_n_pages())]
        for options in others[:16]:
            image = self._tiff(**options)
            own, factor = Size(image.width, image.height), max(round(self.size.width / image.width), 1)
            reduces = all(abs(side / factor - small) < 2 for side, small in zip(self.size, own, strict=True))
            if reduces and image.bands == first.bands and own.width < 0.75 * levels[-1].size.width:
                levels.append(Level(own, options))
        return levels

    def _with_gdal(self, box: Box, size: Size) -> np.ndarray:
        import rasterio
        from rasterio.enums import Resampling

        with (
            warnings.catch_warnings(action="ignore"),  # that the picture is not a georeferenced map
            rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"),
            rasterio.open(self.path, driver=self.driver) as file,
        ):
            window, shape = ((box.y1, box.y2), (box.x1, box.x2)), (file.count, size.height, size.width)
            bands = file.read(window=window, out_shape=shape, resampling=Resampling.cubic)
            bits = min(int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)), 8)
        return np.moveaxis(bands * (255 // (2**bits - 1)), 0, 2)


def open_scan(path: Path, name: str) -> Scan | None:
    """None for a file that is to be decoded whole: a small one, or a rare kind that would come out in wrong colours."""
    with path.open("rb") as file:
        start = file.read(4096)
    if not start.startswith(SIGNATURES) or (size := upright_size(path, name)).area <= PIXELS:
        return None
    with opened(path, name) as image:
        scan = functools.partial(Scan, path, name, size, image.mode.endswith("A"))
        if image.format != "TIFF":
            is_ycc = re.search(b"colr\x01..\0\0\0\x12", start, re.DOTALL)
            return scan("JP2OpenJPEG") if image.mode in PLAIN_MODES and not is_ycc else None
        tags = image.getexif()
        if image.info.get("compression") in VIPS_COMPRESSIONS and tags.get(Tag.PlanarConfiguration, 1) == 1:
            return scan(None) if image.mode in (*PLAIN_MODES, "1", "P", "CMYK") else None
        upright_and_positive = tags.get(Tag.Orientation, 1) == 1 and tags.get(Tag.PhotometricInterpretation)
        return scan("GTiff") if image.mode in PLAIN_MODES and upright_and_positive else None
