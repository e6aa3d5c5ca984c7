"""`multihop`, `audio` and `trajectories`, over a real library."""

import datetime
import gzip
import json
import re
from pathlib import Path

import pytest

from farseek.agents.records import load_inquiry
from farseek.assets import clips
from farseek.synthesis.filters import leaks
from farseek.synthesis.pipeline import Made
from farseek.synthesis.sounds import recordings_in
from making import TITLES, about, index, make, page_of
from standins import completion, failure
from writer import writer


def assert_backed(task):
    """Against the site's own files, and not what farseek made of them."""
    for edge in about(task)["path"]:
        source = Path(edge["source"]).read_text()
        assert edge["quote"] in re.sub("(<[^>]+>)+", " ", re.sub("</?a\\b[^>]*>", "", source))
        assert f'<a href="{Path(edge["target"]).name}">{edge["words"]}</a>' in source and edge["words"] in edge["quote"]


def assert_hidden(task, pages):
    words = set(re.findall(r"\w+", task.question.lower()))
    names = [title for title in TITLES if any(page.endswith("/" + page_of(title)) for page in pages)]
    assert len(names) == len(set(pages)) and words.isdisjoint(
        name.split()[0].lower() for name in [*names, *task.answers]
    )


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Who taught RAY  CHARLES?", ["Ray Charles"]),
        ("a singer whom Charles taught", ["Charles"]),
        ("Which dogs bark?", ["Dog"]),
        ("a cafe in a dogma", ["Café"]),
        ("born in 11200, in Georgia (a state)", ["Georgia"]),
        ("北京是首都", ["北京"]),
        ('Who is it? Charles was known as "Ray".', ["Ray", "Charles"]),
        ("a song by McCartney", ["McCartney"]),
        ("It moved to New York", ["New York"]),
        ("The city of York, and a ray of light", []),
    ],
)
def test_a_name_leaks_in_any_case_number_or_part(text, found):
    names = [
        "Ray Charles",
        "Dog",
        "Café",
        "1200",
        "Georgia (U.S. state)",
        "北京",
        "Paul McCartney",
        "New York",
        "The Who",
    ]
    assert leaks(text, names, allowed="York") == found


def test_multihop_paths_are_backed_by_pages_and_hide_their_names(world, tmp_path):
    made = make("multihop", tmp_path, writer(), library=world.library, holdout=0.1)
    assert len(made.tasks) == 12 and sorted(made.sides.values()).count("train") == 10
    for task in made.tasks:
        path = about(task)["path"]
        assert [edge["source"] for edge in path] == [about(task)["page"], *(edge["target"] for edge in path[:2])]
        assert_backed(task)
        assert_hidden(task, [edge["source"] for edge in path])
        assert path[-1]["words"] in task.question and task.answers == ("ochre",)
    # A page's edges are asked for once, whichever walks cross it.
    assert sum('"sentences"' in str(body) for body in made.requests) == 12


def only_dog(fault, usual):
    return lambda material: fault if material.get("entity", material.get("title")) == "Dog" else usual(material)


@pytest.mark.parametrize(
    "name",
    ["no subject", "needs no picture", "bad reply", "gives itself away", "answered without search", "model failed"],
)
def test_each_multihop_filter_drops_its_kind_and_keeps_the_rest(world, tmp_path, name):
    from writer import FORMS

    sight, marked = FORMS["clue question answer"], {"clue": "it", "question": "Marked one?", "answer": "teal"}
    model = {
        "no subject": writer(entity_picture=only_dog({"entity": None, "picture": None}, FORMS["entity picture"])),
        "needs no picture": writer(lambda question, _: "Dog is a" in question and "ochre"),
        "bad reply": writer(clue_question_answer=only_dog(marked | {"answer": "Yes"}, sight)),
        "gives itself away": writer(
            clue_question_answer=only_dog(marked, sight),
            question=lambda own: {"question": "Which dog?"} if "Marked" in own["ask"] else FORMS["question"](own),
        ),
        "answered without search": writer(
            lambda question, _: question.startswith("Start") and "teal", clue_question_answer=only_dog(marked, sight)
        ),
        "model failed": writer(lambda question, _: "Dog is a" in question and failure(400, "refused")),
    }[name]
    made = make("multihop", tmp_path, model, library=world.library, **{"multihop.hops": 1})
    assert [(Path(drop.source).name, drop.filter) for drop in made.drops] == [("dog.html", name)]
    assert len(made.tasks) == 11


def test_a_page_with_no_long_enough_path_is_dropped(world, tmp_path):
    made = make("multihop", tmp_path, writer(), library=world.library, limit=2, **{"multihop.hops": 12})
    assert made.dropped == {"no path": 2}


def sounds(world, **more):
    return {"library": world.library, "audio.clips": world.clips, "holdout": 0, **more}


def test_an_audio_path_ends_on_a_page_of_its_own_side(world, tmp_path):
    made = make("audio", tmp_path, writer(), **sounds(world, holdout=0.3, **{"audio.settings": ["single", "image"]}))
    pages = json.loads((tmp_path / "sides.json").read_bytes())["sides"]
    assert len(set(made.sides.values())) > 1
    assert all(pages[about(task)["path"][-1]["target"]] == side for task, side in made.sides.items())


def test_audio_makes_all_four_settings_with_paths_of_the_papers_lengths(world, tmp_path, store):
    made = make("audio", tmp_path, writer(), **sounds(world))
    lengths = {task.category: len(about(task).get("path", ())) for task in made.tasks}
    assert not made.drops and lengths == {
        **{"single/BIO": 5, "single/MUSIC": 5, "image/BIO": 3, "image/MUSIC": 3},
        **{"multi/2WAY": 2 + 5, "trace/ENV": 0},
    }
    for task in made.tasks:
        assert not any(word in clip for clip in task.audio for word in ("dog", "piano", "Regatta"))
        if path := about(task).get("path"):
            assert_backed(task)
            assert_hidden(task, {edge[end] for edge in path for end in ("source", "target")})
        if task.category.startswith("multi"):
            assert {Path(edge["target"]).stem for edge in path[:2]} == {"dog", "piano"} and len(task.audio) == 2
        if task.category.startswith("single"):
            assert task.answers[0] in Path(path[-1]["target"]).read_text()
        if task.category.startswith("trace"):  # its ten seconds hold the film's one tone
            assert clips.probe(Path(task.audio[0]), "").seconds == 10
            assert clips.sound(Path(task.audio[0]), 0, 10).max() > 0.4


def searching_then(answer, when):
    def solve(question, body):
        if "tools" in body and when(question, {tool["function"]["name"] for tool in body["tools"]}):
            return (
                answer
                if body["messages"][-1]["role"] == "tool"
                else completion(calls=[("text_search", {"query": "mill"})])
            )

    return solve


@pytest.mark.parametrize(
    ("name", "model", "lost"),
    [
        (
            "answered without search",
            writer(lambda q, body: "tools" not in body and "holds dog" in q and "ochre"),
            ["image/BIO"],
        ),
        ("names the sound", writer(lambda q, _: "Name what clip" in q and "a dog"), ["image/BIO", "single/BIO"]),
        ("found without the sound", writer(searching_then("Regatta", lambda q, _: "cannot hear" in q)), ["trace/ENV"]),
        (
            "text suffices",
            writer(searching_then("grey", lambda _, tools: tools == {"text_search", "scrape_website"})),
            ["trace/ENV"],
        ),
        (
            "several answers",
            writer(answers=lambda own: {"answers": ["a", "b"][: 1 + ("film" in own["question"])]}),
            ["trace/ENV"],
        ),
        ("model failed", writer(lambda q, _: "title of the video" in q and failure(400, "no")), ["trace/ENV"]),
    ],
)
def test_each_audio_filter_drops_its_kind_and_keeps_the_rest(world, tmp_path, name, model, lost):
    made = make("audio", tmp_path, model, **sounds(world))
    every = {"single/BIO", "single/MUSIC", "image/BIO", "image/MUSIC", "multi/2WAY", "trace/ENV"}
    assert made.dropped == {name: len(lost)} and sorted(every - {task.category for task in made.tasks}) == lost


@pytest.mark.parametrize(("age", "kept"), [(20, 2), (400, 0)])
def test_a_text_path_is_tied_to_a_story_only_if_that_is_recent(world, tmp_path, age, kept):
    day = datetime.date.today() - datetime.timedelta(age)
    with gzip.open(tmp_path / "news.jsonl.gz", "wt") as file:
        for title in TITLES:
            print(json.dumps({"id": title, "title": "Prize", "text": f"On {day} a prize went to {title}."}), file=file)
    given = {"audio.news": index(tmp_path / "news.jsonl.gz", tmp_path / "news"), "audio.settings": ["single"]}
    made = make("audio", tmp_path / "out", writer(), **sounds(world, **given))
    assert len(made.tasks) == kept and made.dropped.get("no recent news", 0) == 2 - kept
    for task in made.tasks:
        later = [edge["words"] for edge in about(task)["path"][1:]]
        assert "this year's winner" in task.question and about(task)["news"]["url"].rpartition("/")[2] in later


def test_plain_text_pages_lead_to_each_other_by_title_and_a_listener_labels_a_folder(world, tmp_path):
    rows = [("Dog", "Most dogs were bred near New York City long ago."), ("York", "A town that is famous for walls.")]
    rows += [("New York City", "It is a city that was founded in 1624 by settlers.")]
    (corpus := tmp_path / "c.jsonl").write_text(
        "{broken\n" + "\n".join(json.dumps({"id": 1, "title": t, "text": x}) for t, x in rows)
    )
    given = {
        "audio.clips": str(Path(world.clips).with_name("dog.wav")),
        "audio.text_hops": 1,
        "audio.settings": ["single", "image"],
    }
    given |= {"listener.model": "ears", "listener.base_url": "URL"}
    made = make("audio", tmp_path / "out", writer(), library=index(corpus, tmp_path / "library"), **given)
    (task,) = made.tasks
    assert [edge["words"] for edge in about(task)["path"]] == ["New York City"] and task.answers == ("1624",)
    assert made.dropped == {"library lacks media": 1}
    assert any("input_audio" in str(body) for body in made.requests if body["model"] == "ears")


def test_a_table_of_sounds_reads_as_a_spreadsheet_saves_it(world, tmp_path):
    dog = Path(world.clips).with_name("dog.wav")
    (table := tmp_path / "s.csv").write_text(
        f"\ufeffMy sounds\n\nFile;Label;Kind\n{dog};dog;Animal\n;;\ngone.wav;cat;\n{dog};x;loud\n"
    )
    (found,) = recordings_in(str(table), unusable := Made(""))
    assert (found.path, found.label, found.kind) == (str(dog), "dog", "animal")
    assert [drop.source[-5:] for drop in unusable.drops] == ["row 6", "row 7"]


def test_only_correct_episodes_within_the_turn_limit_are_kept(world, tmp_path):
    rows = [
        {"question": name, "answer": "1703", "provenance": {"page": name}}
        for name in ("good", "known", "wrong", "slow", "idle")
    ]
    (tasks := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows[1:])))
    (more := tmp_path / "more.jsonl").write_text("\n".join(map(json.dumps, [rows[0], rows[1]])))

    def solve(question, body):
        if "tools" not in body:
            return question == "known" and "1703"
        if question == "slow" or (len(body["messages"]) == 2 and question != "idle"):
            return completion(calls=[("text_search", {"query": "orchard"})])
        return "1800" if question == "wrong" else "1703"

    given = {"trajectories.mix": [str(more)], "trajectories.max_turns": 3}
    made = make("trajectories", tmp_path / "out", writer(solve), tasks=str(tasks), library=world.library, **given)
    assert made.dropped == {"answered without search": 2, "wrong": 1, "no answer": 1, "duplicate": 1}
    (task,) = made.tasks
    assert about(task) == {
        "page": "good",
        "task": "1",
        "teacher": "strong",
        "turns": 2,
        "context": {"system_prompt": None, "keep": 5, "memory": "ids"},
    }
    assert "Brenna Quarry" in load_inquiry(Path(task.trajectory)).trajectory.messages[3].text
