import base64
import io
import json
import shutil
import struct
import zlib

import av
import numpy as np
import pytest
import pyvips
from PIL import Image
from playwright.sync_api import sync_playwright

from farseek.assets.decoding import decode, upright_size
from farseek.errors import InputError, TooLarge

COLOURS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 255)]], np.uint8)
UPRIGHT = COLOURS.repeat(32, 0).repeat(48, 1)
# How a file with each EXIF orientation stores the upright picture.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}
KINDS = ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"]


def saved(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def exif(orientation):
    block = Image.Exif()
    block[0x112] = orientation
    return block.tobytes()


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def assert_shows(source, expected):
    picture = decode(source, "it")
    assert upright_size(source, "it") == picture.size == expected.shape[1::-1]
    assert np.abs(np.asarray(picture, int) - expected).mean() < 8


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", KINDS)
def test_every_orientation_is_shown_upright(kind, orientation):
    assert_shows(saved(STORED[orientation], kind, exif=exif(orientation)), UPRIGHT)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_grey_tiff_on_disk_is_shown_upright(tmp_path, compression, orientation):
    content = saved(STORED[orientation][..., 0], "TIFF", exif=exif(orientation), compression=compression)
    (tmp_path / "scan.tif").write_bytes(content)  # Pillow maps such a file into memory
    assert_shows(tmp_path / "scan.tif", UPRIGHT[..., [0, 0, 0]])


def test_exif_after_a_pngs_pixels_is_ignored_by_both():
    content = saved(UPRIGHT)
    assert_shows(content[:-12] + chunk(b"eXIf", exif(6)[6:]) + content[-12:], UPRIGHT)


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("block", [exif(0), exif(9), exif(6)[:16], b"Exif\0\0nonsense"])
def test_damaged_exif_leaves_the_picture_as_stored(kind, block):
    assert_shows(saved(UPRIGHT, kind, exif=block), UPRIGHT)


def test_a_turn_survives_a_damaged_tag_beside_it():
    tags = struct.pack("<HHII", 0x112, 3, 1, 6) + struct.pack("<HHI4s", 0x11A, 2, 3, b"ab")
    block = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert_shows(saved(STORED[6], "PNG", exif=block), UPRIGHT)


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (np.array([[(0, 0, 0, 0), (0, 0, 0, 128), (9, 9, 9, 255)]], np.uint8), {}, [255, 127, 9]),
        (np.array([[(0, 0), (9, 255)]], np.uint8), {}, [255, 9]),
        (np.array([[0, 9]], np.uint8), {"transparency": 0}, [255, 9]),
        (np.array([[0, 0x8000, 0xFFFF]], np.uint16), {}, [0, 128, 255]),
        (np.array([[0, 0x8000]], np.uint16), {"transparency": 0}, [255, 128]),
        (np.array([[0, 100, 255]], np.uint16), {"kind": "TIFF"}, [0, 100, 255]),
        (np.array([[0, 2048, 4095]], np.uint16), {"kind": "TIFF"}, [0, 128, 255]),
        (np.array([[0, 0.5, 1, np.nan]], np.float32), {"kind": "TIFF"}, [0, 128, 255, 0]),
    ],
)
def test_transparency_is_white_and_deep_greys_stay_visible(pixels, options, expected):
    assert np.asarray(decode(saved(pixels, **options), "it")).tolist() == [[[x] * 3 for x in expected]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [*KINDS, "GIF", "BMP"])
def test_a_truncated_file_is_named(kind):
    content = saved(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), kind)
    for length in (0, 10, 40, len(content) // 2, len(content) * 9 // 10):
        with pytest.raises(InputError, match=r"^cut\.img (is not an image|cannot be read)"):
            decode(content[:length], "cut.img")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [decode, upright_size])
@pytest.mark.parametrize("side", [32_000, 100_000])
def test_an_oversized_image_is_refused_from_its_header(read, side):
    content = saved(UPRIGHT)
    header = chunk(b"IHDR", struct.pack(">II", side, side) + content[24:29])
    with pytest.raises(TooLarge, match=r"map\.png has more than the limit of 1,000 megapixels"):
        read(content[:8] + header + content[33:], "map.png")


def test_a_profile_or_a_gamma_is_applied_and_a_damaged_profile_ignored():
    grey = np.full((8, 8, 3), 64, np.uint8)
    linear = saved(grey)[:33] + chunk(b"gAMA", struct.pack(">I", 100_000)) + saved(grey)[33:]
    assert decode(linear, "it").getpixel((0, 0)) == (136,) * 3
    assert decode(saved(grey, icc_profile=b"?"), "it").getpixel((0, 0)) == (64,) * 3
    # As a phone saves it: Display P3's numbers for this red are far from sRGB's.
    red = pyvips.Image.new_from_array(np.full((8, 8, 3), (220, 30, 30), np.uint8), interpretation="srgb")
    wide = red.icc_transform("p3", input_profile="srgb")
    assert wide(0, 0)[1] > 50
    assert decode(wide.pngsave_buffer(), "it").getpixel((0, 0)) == pytest.approx(red(0, 0), abs=3)


def test_other_files_are_named(tmp_path):
    with pytest.raises(InputError, match="gone cannot be read: No such file"):
        upright_size(tmp_path / "gone", "gone")
    with pytest.raises(InputError, match="drawing is not an image"):
        decode(saved(UPRIGHT, "EPS"), "drawing")


def test_awkward_images(data):
    folder = data / "awkward_images"
    landscape = np.asarray(decode(folder / "exif/Landscape_1.jpg", "it"))
    for entry in map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()):
        path = folder / entry["file"]
        if path.parent.name == "exif":
            assert_shows(path, landscape)
        else:
            picture = decode(path, path.name)
            assert (picture.mode, picture.size) == ("RGB", tuple(entry["size"])), path
            assert upright_size(path, path.name) == picture.size, path


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_awkward_images_look_as_in_a_browser_or_for_tiff_and_heif_as_in_ffmpeg(data):
    draw = """async url => {
        const image = Object.assign(new Image(), {src: url});
        await image.decode();
        const canvas = Object.assign(document.createElement("canvas"), {width: image.width, height: image.height});
        const pen = Object.assign(canvas.getContext("2d"), {fillStyle: "white"});
        pen.fillRect(0, 0, image.width, image.height);
        pen.drawImage(image, 0, 0);
        return canvas.toDataURL();
    }"""
    gaps = {}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for entry in map(json.loads, (data / "awkward_images/manifest.jsonl").read_text().splitlines()):
            path = data / "awkward_images" / entry["file"]
            if entry["format"] not in ("TIFF", "HEIF"):
                url = f"data:image/{entry['format'].lower()};base64,{base64.b64encode(path.read_bytes()).decode()}"
                shown = Image.open(io.BytesIO(base64.b64decode(page.evaluate(draw, url).partition(",")[2])))
            elif path.name not in ("arrow.heic", "16bit.cropped.tif"):  # tiles, and levels that fill only 9 bits
                with av.open(str(path)) as container:
                    shown = next(container.decode(container.streams.best("video"))).to_image()
            else:
                continue
            ours = decode(path, path.name)
            assert ours.size == shown.size, path
            gaps[path.name] = np.abs(np.asarray(ours, int) - np.asarray(shown.convert("RGB"))).mean().round(1)
    assert len(gaps) > 25 and not {name: gap for name, gap in gaps.items() if gap > 4}
