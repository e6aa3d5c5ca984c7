"""Reading by region gives what decoding the whole file gives."""

import numpy as np
import pytest
import pyvips
import rasterio.shutil
from PIL import Image

from farseek.assets import scans
from farseek.assets.decoding import decode
from farseek.assets.store import Store
from farseek.errors import InputError
from farseek.types import Box, Size, View

TILED = {"tile": True, "tile_width": 128, "tile_height": 128}


def vips(image, orientation=1):
    own = pyvips.Image.new_from_array(np.asarray(image), interpretation="auto").copy()
    own.set_type(pyvips.GValue.gint_type, "orientation", orientation)
    return own


def with_gdal(image, path, **options):
    image.save(plain := path.with_suffix(".png"))
    rasterio.shutil.copy(plain, path, driver="GTiff", tiled=True, **options)


WRITERS = {
    "strips.tif": lambda image, path: image.save(path, compression="tiff_lzw"),
    "tiled.tif": lambda image, path: vips(image).tiffsave(path, **TILED, bigtiff=True),
    "pages.tif": lambda image, path: vips(image).tiffsave(path, **TILED, pyramid=True, compression="deflate"),
    "subimages.tif": lambda image, path: vips(image).tiffsave(path, **TILED, pyramid=True, subifd=True),
    "turned.tif": lambda image, path: vips(image, 6).tiffsave(path, **TILED, pyramid=True),
    "turned-strips.tif": lambda image, path: vips(image, 3).tiffsave(path),
    "bilevel.tif": lambda image, path: (
        image.convert("L").point(lambda v: v > 128, "1").save(path, compression="group4")
    ),
    "deep.tif": lambda image, path: Image.fromarray(np.asarray(image.convert("L")).astype("u2") * 16).save(path),
    "clear.tif": lambda image, path: Image.merge("RGBA", [*image.split(), image.getchannel(0)]).save(path),
    "palette.tif": lambda image, path: image.quantize().save(path),
    "document.tif": lambda image, path: image.save(path, save_all=True, append_images=[Image.new("RGB", (500, 700))]),
    "zstd.tif": lambda image, path: with_gdal(image, path, compress="zstd"),
    "planes.tif": lambda image, path: with_gdal(image, path, interleave="band", compress="deflate"),
    "infrared.tif": lambda image, path: image.convert("RGBX").save(path),
    "tiled.jp2": lambda image, path: image.save(path, tile_size=(256, 256)),
    "grey.jp2": lambda image, path: image.convert("L").save(path),
    "stream.j2k": lambda image, path: image.save(path),
}


@pytest.fixture
def scanned(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "PIXELS", 1000)
    monkeypatch.setattr("farseek.assets.store.decode", None)  # nothing is decoded whole
    noise = np.random.default_rng(0).integers(0, 256, (12, 15, 3), np.uint8)
    return Store(tmp_path / "store"), Image.fromarray(noise).resize((1001, 803))


@pytest.mark.parametrize("name", WRITERS)
def test_a_region_and_an_overview_match_the_whole_decoding(scanned, tmp_path, name):
    store, image = scanned
    WRITERS[name](image, path := tmp_path / name)
    plain, asset, box = decode(path, name), store.add_file(path), Box(301, 407, 560, 600)
    assert store.size(asset) == plain.size and store.add(path.read_bytes()) == asset
    crop = store.pixels(View(store.crop(asset, box), Size(259, 193)))
    assert np.abs(np.asarray(crop, int) - np.asarray(plain.crop(box))).max() <= 1
    for view, whole in (
        (View(asset, Size(100, 80)), plain),
        (View(store.crop(asset, box), Size(512, 512)), plain.crop(box)),
    ):
        assert np.abs(np.asarray(store.pixels(view), int) - np.asarray(whole.resize(view.size))).mean() < 6


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jp2"), ("YCbCr", "jp2"), ("F", "tif"), ("LAB", "tif")])
def test_a_kind_that_would_come_out_in_wrong_colours_is_decoded_whole(scanned, tmp_path, mode, suffix):
    Image.new(mode, (99, 99)).save(path := tmp_path / f"rare.{suffix}")
    assert scans.open_scan(path, "") is None


def test_a_pyramid_is_read_at_the_level_that_is_needed(scanned, tmp_path):
    store, image = scanned
    image.save(path := tmp_path / "p.tif", save_all=True, append_images=[Image.new("RGB", (250, 200), "red")])
    asset = store.add_file(path)
    assert store.pixels(View(asset, Size(200, 160))).getcolors() == [(32_000, (255, 0, 0))]
    assert store.pixels(View(asset, Size(300, 240))).getcolors() is None


@pytest.mark.parametrize("name", ["strips.tif", "tiled.tif", "tiled.jp2"])
def test_a_scan_that_is_cut_short_is_refused_by_name(scanned, tmp_path, name):
    store, image = scanned
    WRITERS[name](image, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=name):
        store.add_file(path)
