"""What each release stored must open whole, and what a later one stores is refused. write.py makes the samples."""

import asyncio
import importlib.metadata
import json
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from farseek.agents.habits import as_trained
from farseek.agents.records import load_inquiry
from farseek.assets.store import Store, open_store
from farseek.config.settings import SearcherSettings
from farseek.errors import InputError
from farseek.evaluation.results import Results
from farseek.sources.library.source import Library
from farseek.stages import resuming
from farseek.synthesis.calls import Calls
from farseek.tasks.reading import read_tasks
from farseek.types import Box, Size, Task, View
from scripted_stages import ScriptedStages, write_model
from searching import Tools
from standins import chat_endpoint, completion
from stored.samples import RELEASES, TRAIN, unpacked


def about():
    return json.loads(Path("about.json").read_text())


def assets():
    store = Store(Path("assets"))
    assert store.pixels(View(about()["crop"], Size(40, 40))) == Image.open("wall.png").crop((10, 20, 50, 60))
    assert store.path(store.bound(about()["link"])).read_bytes() == Path("wall.png").read_bytes()


def library():
    source = Library(Path("library"), open_store())
    for query in "Quill", "seaport masonry":  # by a word, and by meaning alone
        assert "Ada Quill in 1823" in asyncio.run(source.search("text", query, 1))[0].snippet
    (hit,) = asyncio.run(source.search_like(Image.open("wall.png"), None, 1))
    assert hit.url == "http://a.test/" and asyncio.run(source.page(hit.url)).title == "Harbour"
    assert source.engines.store.path(hit.media.asset).read_bytes() == Path("wall.png").read_bytes()


def recording():
    tools = Tools({"web.replay": "recording"}, by_user=True)
    assert "Ada Quill in 1823" in tools("scrape_website", url=about()["site"]).text
    (image,) = tools("fetch_image", image=f"{about()['site']}/wall.png").images
    assert open_store().size(image) == (96, 64)


def trajectory():
    inquiry = load_inquiry(Path("asked/trajectory.json"))
    first, _ = inquiry.trajectory.turns
    assert (inquiry.answer, first.message.calls[0].name) == ("Ada Quill", "text_search")
    assert "Ada Quill in 1823" in inquiry.trajectory.messages[-2].text


def run():
    """The same command must still be taken for the same run."""
    if not Path("model").exists():  # 0.1.0 recorded only the model's name
        write_model("model")
    recipe = ScriptedStages({"grpo": {}})
    before = json.loads(Path("run/run.json").read_text())["id"]
    with chat_endpoint(lambda _: completion("12")) as (url, _):
        with pytest.raises(KeyboardInterrupt):
            recipe.run(*TRAIN, f"reasoner.base_url={url}", interrupt_at="grpo")
        with pytest.raises(InputError, match="belongs to a run with kl of grpo"):
            recipe.run(*TRAIN, f"reasoner.base_url={url}", "kl=0.5")
    assert json.loads(Path("run/run.json").read_text())["id"] == before


def checkpoint():
    """Real learners load its tensors in test_learner.py."""
    assert resuming.restore(Path("run"), Mock(), None) == 1


def habits():
    Path("config.json").write_text("{}")
    assert as_trained(SearcherSettings(), ".").max_turns == 3


def evaluation():
    scoring, _, (result,) = Results(Path("scored")).finished()
    assert (scoring, result.id, result.score, result.episode["answer"]) == ("answers", "007", 1, "12")


def calls():
    assert Calls(Path("made")).usage()["strong"]["reply_tokens"] >= 10


def tasks():
    image, box = str(Path("wall.png").resolve()), Box(10, 20, 50, 60)
    expected = Task("007", "Which line?", (image,), answers=("12",), description="the key", box=box)
    assert read_tasks("tasks.parquet") == [expected]


VERSIONED = {
    assets: "assets/store.json",
    library: "library/library.json",
    recording: "recording/recording.json",
    trajectory: "asked/trajectory.json",
    run: "run/run.json",
    checkpoint: "run/checkpoints/*/checkpoint.json",
    habits: "farseek.json",
    evaluation: "scored/results/index.json",
    calls: "made/calls/*/*.json",
}


def test_this_release_has_samples():
    assert importlib.metadata.version("farseek") in RELEASES, "run tests/stored/write.py"


@pytest.mark.parametrize("opens", [*VERSIONED, tasks])
@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_stored_opens(release, opens, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(release, tmp_path))
    opens()


@pytest.mark.parametrize("opens", VERSIONED)
def test_a_newer_version_is_refused_and_left_as_it_is(opens, tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked(RELEASES[-1], tmp_path))
    path = next(tmp_path.glob(VERSIONED[opens]))
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match=r"has format version 99; this farseek reads up to \d+\. Upgrade"):
        opens()
    assert path.read_text() == newer
