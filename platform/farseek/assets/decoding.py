"""From an image file to the upright RGB picture that a viewer shows."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from pillow_heif import register_heif_opener

from farseek.errors import InputError, TooLarge
from farseek.types import Size

MAX_PIXELS = 1_000_000_000
# Raster formats only: Pillow would hand an EPS file to Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF", "JPEG2000", "ICO", "PPM")
# What each EXIF orientation needs to come upright; 5 to 8 swap the sides.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit refuses ordinary maps
warnings.simplefilter("error", Image.DecompressionBombWarning)  # up to twice the limit, it only warns
register_heif_opener()


@contextmanager
def opened(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    too_large = TooLarge(f"{name} has more than the limit of {MAX_PIXELS // 10**6:,} megapixels")
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and garbles it if it is turned.
        with (
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
            Image.open(file, formats=FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise too_large from None
    except MemoryError:
        raise TooLarge(f"{name} is too large for the memory that this process may use") from None
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image in a known format ({', '.join(FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from error


def upright_size(source: Path | bytes, name: str) -> Size:
    """The size that `decode` would give, read from the header alone."""
    with opened(source, name) as image:
        turned = _orientation(image) in (5, 6, 7, 8)
        return Size(image.height, image.width) if turned else Size(*image.size)


def decode(source: Path | bytes, name: str) -> Image.Image:
    """The first frame, upright, in 8-bit sRGB, with transparency shown on white."""
    with opened(source, name) as image:
        turn = TURNS.get(_orientation(image))
        if image.info.get("default_image"):  # an APNG's picture for viewers that cannot play it
            image.seek(1)
        image.load()
        shown = as_rgb(_in_srgb(image))
        return shown if turn is None else shown.transpose(turn)


def as_jpeg(image: Image.Image, quality: int = 95) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, subsampling=0)  # thin coloured lines survive
    return content.getvalue()


def as_png(image: Image.Image) -> bytes:
    """Not compressed. Pillow's writer takes four times as long even so, and longer than the zoom itself."""
    import pyvips

    return bytes(pyvips.Image.new_from_memory(image.tobytes(), *image.size, 3, "uchar").pngsave_buffer(compression=0))


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these by itself
        return 1
    try:
        # PNG's own method would decode the whole picture in search of a late EXIF block.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except SyntaxError, ValueError, TypeError, struct.error:  # viewers ignore damaged EXIF too
        return 1


def _in_srgb(image: Image.Image) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError, OSError):  # viewers ignore one that is damaged or does not fit
            own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if image.mode in ("RGB", "RGBA", "CMYK") and "sRGB" not in ImageCms.getProfileDescription(own):
                mode = image.mode.replace("CMYK", "RGB")
                return ImageCms.profileToProfile(image, own, ImageCms.createProfile("sRGB"), outputMode=mode) or image
    elif (gamma := 2.2 * image.info.get("gamma", 0)) and abs(gamma - 1) > 0.05 and image.mode in ("P", "RGB", "RGBA"):
        curve = [round(255 * (level / 255) ** (1 / gamma)) for level in range(256)]
        return image.convert("RGBA").point([*curve * 3, *range(256)])
    return image


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # converting would clip these to white or black
        return _as_grey(image).convert("RGB")
    if image.has_transparency_data:
        top = image if image.mode == "RGBA" else image.convert("RGBA")
        canvas = Image.new("RGB", image.size, "white")
        canvas.paste(top, mask=top)
        return canvas
    return image if image.mode == "RGB" else image.convert("RGB")


def spare_bits(levels: np.ndarray) -> int:
    """The low bits to drop for 8 to remain. Sensors fill only the low 8 to 12 of 16."""
    bits = int(levels.max()).bit_length()
    return max(bits - 8, 0) if bits <= 12 else 8


def _as_grey(image: Image.Image) -> Image.Image:
    """Deep greys in 8 bits. Floats run to 1."""
    levels = np.nan_to_num(np.asarray(image), posinf=0).clip(0, 65535)
    if image.mode == "F" and levels.max() <= 1:
        levels = (levels * 255).round()
    grey = (levels.astype(np.uint16) >> spare_bits(levels)).astype(np.uint8)
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)
