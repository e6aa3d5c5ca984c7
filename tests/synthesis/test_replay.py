import os
from types import SimpleNamespace

from farseek.models.sampler import Sampling
from farseek.synthesis.pipeline import Item, compute
from farseek.synthesis.replay import replay_items


def test_a_replay_survives_an_item_that_kills_its_process_and_stops_at_the_first_new_call(tmp_path):
    def build_pipeline(meter):
        sampler = meter(SimpleNamespace(lens=None), "model")

        async def make(item, made):
            if item.order == "crashes":
                await compute(os._exit, 1)
            if item.order == "calls":
                await sampler.sample([], Sampling(0))
            made.drop("verdict", item.order)

        return SimpleNamespace(make=make)

    items = [Item(name, "train", name, key=name) for name in ("first", "crashes", "third", "calls", "last")]
    results = replay_items(build_pipeline, items, tmp_path, tmp_path / "done")
    assert [made.drops[0].filter for made in results] == ["verdict", "fault", "verdict"]
    assert {path.stem for path in tmp_path.glob("done/*.json")} == {"first", "third"}
