"""Writes a sample of every stored format to tests/stored/VERSION.zip: python tests/stored/write.py [VERSION]

Run it when a format changes. Never rewrite the file of a release: test_stored.py opens them all.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from farseek.agents.habits import write_habits
from farseek.assets.store import Store
from farseek.config.loading import settings_from
from farseek.tasks.reading import read_tasks
from farseek.tasks.writing import write_tasks
from farseek.types import Box

# isort: split
import making
from processes import run, succeed
from runs import reasoner
from searching import LOCAL, Tools, article, drawing, figure, write_warc
from standins import chat_endpoint, completion, failure, playing, web_server
from stored.samples import TRAIN, get_new_archive_path, small_model
from writer import writer

PICTURE = drawing(0, size=(96, 64))
PAGE = article("Harbour", "The harbour wall was built by Ada Quill in 1823.", figure("/wall.png", "The wall"))


def write_assets():
    store = Store(Path("assets"))
    store.bind(link := store.link("https://example.org/wall.png"), original := store.add(PICTURE))
    return {"link": link, "crop": store.crop(original, Box(10, 20, 50, 60))}


def write_recording():
    def site(request):
        return (200, PICTURE, {"Content-Type": "image/png"}) if request.path == "/wall.png" else (200, PAGE)

    with web_server(site) as (url, _):
        tools = Tools({**LOCAL, "web.record": "recording"}, by_user=True)
        assert not (tools("scrape_website", url=url).error or tools("fetch_image", image=f"{url}/wall.png").error)
    return {"site": url}


def write_library_and_trajectory():
    write_warc(Path("site.warc"), [("", "200 OK", {}, PAGE.encode()), ("wall.png", "200 OK", {}, PICTURE)])
    succeed(["farseek", "index", "site.warc", "--out", "library", "index.ocr=false"])
    with chat_endpoint(playing(("text_search", {"query": "wall"}), "\\boxed{Ada Quill}")) as (url, _):
        endpoint = ["reasoner.model=m", f"reasoner.base_url={url}"]
        succeed(["farseek", "ask", "Who built it?", "library=library", "out=asked", *endpoint])


def write_runs():
    Path("wall.png").write_bytes(PICTURE)
    task = {"id": "007", "image": "wall.png", "question": "Which line?", "answer": "12"}
    Path("tasks.jsonl").write_text(json.dumps(task | {"description": "the key", "box": [10, 20, 50, 60]}))
    write_tasks(read_tasks("tasks.jsonl"), Path("tasks.parquet"))
    write_habits(small_model(Path("model")), settings_from({"searcher.max_turns": 3}))
    shutil.move("model/farseek.json", "farseek.json")
    stepped = Path("run/metrics.jsonl").exists
    with chat_endpoint(lambda body: failure(401, "no") if stepped() else reasoner(body)) as (url, _):
        assert run(["farseek", "train", "grpo", *TRAIN, f"reasoner.base_url={url}"]).returncode == 1
    with chat_endpoint(lambda _: completion("\\boxed{12}")) as (url, _):
        succeed(["farseek", "eval", "tasks.jsonl", "reasoner.model=m", f"reasoner.base_url={url}", "out=scored"])
    assert making.make("trajectories", Path("made").absolute(), writer(lambda *_: "12"), tasks="tasks.jsonl").requests


if __name__ == "__main__":
    archive = get_new_archive_path(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        os.chdir(folder)
        os.environ.update(FARSEEK_HOME=home, RAY_ADDRESS="local")
        Path("about.json").write_text(json.dumps(write_assets() | write_recording()))
        write_library_and_trajectory()
        write_runs()
        shutil.rmtree("run/samples")  # the model stays, since the run's record holds its digest
        shutil.make_archive(str(archive), "zip")
