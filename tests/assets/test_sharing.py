"""Links, a store on S3, and cleaning."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from episodes import picture
from farseek.assets.cleaning import idle_assets, pin
from farseek.assets.store import Store
from farseek.errors import FarseekError, InputError
from farseek.types import Box, Size, View


@pytest.fixture(params=["folder", "s3", "file"])
def machine(request, tmp_path):
    """`machine(n)` is one store as machine n opens it."""
    if request.param == "folder":
        return lambda _: Store(tmp_path)
    url = f"{request.getfixturevalue('s3')}/{tmp_path.name}" if request.param == "s3" else (tmp_path / "far").as_uri()
    return lambda number: Store(tmp_path / str(number), url)


def test_another_machine_sees_the_same_pixels_and_the_first_binding_stands(machine):
    here, there = machine(0), machine(1)
    first, second = here.add(picture(0)), there.add(picture(1))
    view = View(here.crop(first, Box(10, 20, 110, 70)), Size(100, 50))
    assert there.pixels(view) == here.pixels(view)
    link = here.link("https://example.org/a.png")
    assert there.url(link) == "https://example.org/a.png" and there.bound(link) is None
    assert [here.bind(link, first), there.bind(link, second)] == [first, first]
    assert there.origin(link)[0] == first


def test_racing_first_fetches_agree(tmp_path):
    store = Store(tmp_path)
    link, assets = store.link("https://example.org/a.png"), [store.add(picture(n)) for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda asset: store.bind(link, asset), assets))) == 1


def test_cleaning_keeps_what_saved_work_uses_even_after_it_has_moved(machine, tmp_path):
    store = machine(0)
    cropped, linked, unused = (store.add(picture(n)) for n in range(3))
    crop, link = store.crop(cropped, Box(0, 0, 50, 50)), store.link("https://example.org/a.png")
    store.bind(link, linked)
    pin(store, tmp_path / "moved.json", f"looked at {crop} and {link}")
    assert idle_assets(store, time.time() - 3600, True) == []
    store.vault.remove([entry.name for entry in idle_assets(store, time.time() + 5, False)])
    assert [machine(1).size(crop), machine(1).size(link)] == [(50, 50), (300, 200)] and not machine(1).has(unused)

    store.vault.remove([entry.name for entry in idle_assets(store, time.time() + 5, True)])
    with pytest.raises(InputError, match="there is no image"):
        machine(2).size(crop)
    assert machine(2).bind(link, unused) == linked


def test_an_old_asset_that_a_run_uses_again_is_not_idle(tmp_path):
    store = Store(tmp_path)
    crop = store.crop(asset := store.add(picture(0)), Box(0, 0, 9, 9))
    for use, idle in (lambda s: s.add(picture(0)), 1), (lambda s: s.path(asset), 1), (lambda s: s.size(crop), 0):
        for path in tmp_path.glob("*/img_*"):
            os.utime(path, (0, 0))
        assert len(idle_assets(store, 1000, False)) == 2
        use(Store(tmp_path))
        assert len(idle_assets(store, 1000, False)) == idle


def test_a_missing_bucket_is_named(s3, tmp_path):
    with pytest.raises(FarseekError, match="the asset store at s3://other/x cannot be used"):
        Store(tmp_path, "s3://other/x")
