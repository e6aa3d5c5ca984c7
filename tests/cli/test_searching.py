"""`index`, `tool`, `ask` and `clean`, as a user runs them. The reasoner is scripted, and knows only what it is told."""

import json
import os
import re

import pytest
from PIL import Image

from farseek.agents.records import load_inquiry
from farseek.assets.store import ID, open_store
from processes import run, succeed
from searching import FILLER, article, drawing, figure
from standins import chat_endpoint, completion, failure, parts_of, playing

QUICK = ["index.text_model=null", "index.visual_model=null", "index.ocr=false"]
TINY = "tools.speech_model=openai/whisper-tiny"


def ask(moves, *arguments, **options):
    with chat_endpoint(playing(*moves)) as (url, received):
        done = succeed(
            ["farseek", "ask", *arguments, "--json", "reasoner.model=m", f"reasoner.base_url={url}"], **options
        )
    return json.loads(done.stdout), received


def first_id(text):
    return ID.search(text)[0]


def first_hit(text):
    return "scrape_website", {"url": text.splitlines()[1]}


def look_and_cite(caption, answer):
    """From a search's result: the page, its picture, a crop, and the answer."""
    return [
        first_hit,
        lambda page: ("fetch_image", {"image": re.search(rf"\[(img_\w+): [^]]*{caption}", page)[1]}),
        lambda text: ("zoom_in", {"image": first_id(text), "region": [0, 0, 500, 500]}),
        lambda text: rf"See {first_id(text)}. \boxed{{{answer}}}",
    ]


def test_from_a_folder_to_an_answer_that_survives_cleaning(tmp_path):
    environment = {"cwd": tmp_path, "env": {**os.environ, "FARSEEK_HOME": str(tmp_path / "home")}}
    (tmp_path / "files").mkdir()
    files = {"a.html": article("Harbour", FILLER * 3, figure("a.png", "The wall")).encode(), "bad.pdf": b"?"}
    for name, content in (files | {"a.png": drawing(0), "b.png": drawing(1, size=(4000, 2000))}).items():
        (tmp_path / "files" / name).write_bytes(content)
    done = succeed(["farseek", "index", "files", "--out", "lib", *QUICK], **environment)
    assert "3 documents read" in done.stdout and re.search(
        r"Skipped \S+bad.pdf: it cannot be read as a PDF", done.stderr
    )

    lines = (
        '{"image": "files/b.png", "region": [0, 0, 100, 100]}\n\nnot json\n{"image": "none.png", "region": [0,0,9,9]}\n'
    )
    printed = succeed(["farseek", "tool", "zoom_in"], input=lines, **environment).stdout
    crop, broken, missing = map(json.loads, printed.splitlines())
    assert (
        Image.open(crop["images"][0]["path"]).tobytes()
        == Image.open(tmp_path / "files/b.png").crop((0, 0, 400, 200)).tobytes()
    )
    assert crop["error"] is None and "JSON object" in broken["error"] and "none.png" in missing["error"]

    moves = [("text_search", {"query": "harbour"}), *look_and_cite("The wall", "granite")]
    reply, _ = ask(moves, "What is it made of?", "library=lib", "out=run", **environment)
    page, picture = (str(tmp_path / "files" / name) for name in ("a.html", "a.png"))
    assert (reply["answer"], reply["turns"]) == ("granite", 5)
    assert [(e["source"], e.get("box"), e["cited"]) for e in reply["evidence"]] == [
        (picture, [0, 0, 200, 150], True),
        (page, None, False),
        (picture, None, False),
    ]
    assert "exists" in run(["farseek", "ask", "Again?", "out=run"], **environment).stderr

    assert "Removed 0 files" in succeed(["farseek", "clean"], **environment).stdout
    assert "Removed 3 files" in succeed(["farseek", "clean", "--days", "0"], **environment).stdout
    kept = [path.name for path in (tmp_path / "home/assets").glob("*/img_*") if not path.suffix]
    assert kept == [reply["evidence"][0]["image_id"]] and len(list((tmp_path / "lib/assets").glob("*/img_*"))) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["index", "nowhere", "--out", "lib"], "nowhere: No such file"),
        (["index", "--forget", "old", "--out", "lib"], "is not a library"),
        (["tool", "text_search", "web.search_url=http://127.0.0.1:1"], "needs web.search"),
        (["tool", "grep"], "there is no tool grep"),
        (["tool", "text_search", "library=."], "is not a library"),
        (["tool", "listen", "tools.budgets.lisen=1"], "tools.budgets.lisen"),
        (["ask", "Who?", "--audio", "none.ogg", "reasoner.model=m"], "none.ogg"),
    ],
)
def test_bad_input_gets_one_message(arguments, cause, tmp_path):
    done = run(["farseek", *arguments], cwd=tmp_path, input="")
    assert done.returncode == 1 and cause in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("source", ["wikipedia_en_ray_charles_2015-06.zim", "site"])
def test_wikipedia_from_search_to_a_cited_crop(data, tmp_path, source):
    succeed(
        ["farseek", "index", data / "wikipedia_ray_charles" / source, "--out", tmp_path, *QUICK, "index.speech=false"]
    )
    moves = [("text_search", {"query": "Ray Charles Robinson born Albany"}), *look_and_cite("Nixon", "Nixon")]
    reply, received = ask(moves, "Which president is Charles meeting in the Oval Office?", f"library={tmp_path}")
    assert reply["evidence"][0]["cited"] and reply["evidence"][0]["page"].endswith("A/Ray_Charles.html")
    assert "Nixon" in reply["evidence"][0]["source"] and len(parts_of(received[-1], "image_url")) == 2


def test_speech_in_a_question_leads_to_the_moment_in_a_real_video(data, tmp_path):
    succeed(["farseek", "index", data / "video", "--out", tmp_path, *QUICK, TINY])
    moves = [
        ("listen", {"audio": None}),
        lambda heard: ("video_search", {"query": re.search(r" s] (.+)", heard)[1]}),
        lambda hits: (
            "watch_video",
            {"video": re.search(r"vid_\w+", hits)[0], "start": re.search(r"at (\S+) s", hits)[1]},
        ),
        lambda frames: rf"{first_id(frames)} \boxed{{an office}}",
    ]
    clip = data / "video/friday.mp4"
    described = json.loads(succeed(["farseek", "tool", "listen", TINY], input=json.dumps({"audio": str(clip)})).stdout)
    moves[0] = ("listen", {"audio": first_id(described["text"])})
    reply, received = ask(moves, "Where is this said?", "--audio", clip, f"library={tmp_path}", TINY)
    assert "stolen the crown jewels" in described["text"].lower()
    assert {evidence["source"] for evidence in reply["evidence"]} == {str(clip)} and parts_of(received[-1], "image_url")


def test_a_searcher_that_fails_costs_one_call_and_a_reasoner_that_fails_leaves_its_episode(tmp_path):
    (tmp_path / "a.png").write_bytes(drawing(0))
    replies = [completion(calls=[("zoom_in", {"region": "the key"})]), failure(401, "expired")]
    with chat_endpoint(lambda _: replies.pop(0)) as (url, _):
        given = ["reasoner.model=m", f"reasoner.base_url={url}", "model=.", "out=run"]
        done = run(["farseek", "ask", "What?", "--image", "a.png", *given], cwd=tmp_path)
    trajectory = load_inquiry(tmp_path / "run/trajectory.json").trajectory
    assert done.returncode == 1 and "expired" in done.stderr and "is not a model" in done.stderr
    assert trajectory.stop == "interrupted" and "try another way" in trajectory.messages[-1].text


def test_a_real_recording_leads_to_the_page_that_quotes_it(data, tmp_path):
    (tmp_path / "files").mkdir()
    texts = {"arthur": "One May, the queen rode into the woods near Westminster.", "other": FILLER}
    for name, text in texts.items():
        (tmp_path / f"files/{name}.txt").write_text(text)
    succeed(["farseek", "index", "files", "--out", "lib", *QUICK], cwd=tmp_path)
    clip = data / "audio/librosa/3436-172162-0000.ogg"
    moves = [
        ("listen", {"audio": open_store().add_clip(clip)}),
        lambda heard: ("text_search", {"query": " ".join(re.findall(r" s] (.+)", heard))}),
        first_hit,
        lambda page: rf"{page.splitlines()[1]} \boxed{{{page.splitlines()[0]}}}",
    ]
    reply, _ = ask(moves, "Which book is being read?", "--audio", clip, "library=lib", TINY, cwd=tmp_path)
    assert reply["answer"] == "arthur"
    assert [(e["source"], e["cited"]) for e in reply["evidence"]] == [
        (f"{tmp_path}/files/arthur.txt", True),
        (str(clip), False),
    ]
