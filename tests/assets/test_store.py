import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from farseek.assets import store as module
from farseek.assets.store import Store
from farseek.errors import InputError
from farseek.types import Box, Size, View

NOISE = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)


def png(pixels, orientation=1):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(pixels).save(file, "PNG", exif=exif)
    return file.getvalue()


def shown(store, asset):
    return np.asarray(store.pixels(View(asset, store.size(asset))))


@given(st.data())
def test_crops_of_crops_are_the_upright_originals_pixels(store, data):
    asset, expected = store.add(png(np.rot90(NOISE), orientation=6)), NOISE
    for _ in range(3):
        height, width, _ = expected.shape
        x1, y1 = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
        x2, y2 = data.draw(st.integers(x1 + 1, width)), data.draw(st.integers(y1 + 1, height))
        asset, expected = store.crop(asset, Box(x1, y1, x2, y2)), expected[y1:y2, x1:x2]
        assert np.array_equal(shown(store, asset), expected)


def test_ids_follow_content_and_outlive_the_process(tmp_path):
    first = Store(tmp_path)
    asset = first.add(png(NOISE))
    crop = first.crop(first.crop(asset, Box(10, 10, 50, 50)), Box(5, 0, 20, 30))
    later = Store(tmp_path)
    assert np.array_equal(shown(later, crop), NOISE[10:40, 15:30])
    assert later.origin(crop) == (asset, Box(15, 10, 30, 40))
    assert later.crop(asset, Box(15.0, 10.0, 30.0, 40.0)) == crop
    assert later.add(png(NOISE)) == asset != later.add(png(NOISE[::-1]))


def test_a_changed_file_gets_a_new_id_and_the_old_one_keeps_its_picture(store, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png(NOISE))
    old = store.add_file(path)
    path.write_bytes(png(NOISE[:30]))
    assert store.size(store.add_file(path)) == Size(90, 30)
    assert np.array_equal(shown(store, old), NOISE)


def test_drawing_on_a_picture_leaves_the_stored_one_alone(store):
    asset = store.add(png(NOISE))
    store.pixels(View(asset, Size(90, 60))).paste("red", (0, 0, 90, 60))
    assert np.array_equal(shown(store, asset), NOISE)


@pytest.mark.parametrize("budget", [100, 10**6])
def test_concurrent_readers_share_one_decoding(tmp_path, monkeypatch, budget):
    decoded, decode = [], module.decode
    monkeypatch.setattr(module, "DECODED_PIXELS", budget)
    monkeypatch.setattr(module, "decode", lambda *given: decoded.append(given) or decode(*given))
    store, content = Store(tmp_path), png(NOISE)
    with ThreadPoolExecutor(8) as pool:
        pictures = list(pool.map(lambda _: shown(store, store.add(content)), range(16)))
    assert all(np.array_equal(picture, NOISE) for picture in pictures)
    assert len(decoded) == 1


def test_bad_input_is_named_and_not_stored(tmp_path):
    store = Store(tmp_path)
    with pytest.raises(InputError, match="the upload is not an image"):
        store.add(b"<html>", "the upload")
    with pytest.raises(InputError, match=r"gone\.png"):
        store.add_file(tmp_path / "gone.png")
    with pytest.raises(InputError, match="there is no image"):
        store.size("img_" + "a" * 13)
    with pytest.raises(InputError, match="not an asset id"):
        store.size("../store.json")
    assert [path.name for path in tmp_path.iterdir()] == ["store.json"]


def test_a_newer_store_is_refused(tmp_path):
    (tmp_path / "store.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="format version 2"):
        Store(tmp_path)
