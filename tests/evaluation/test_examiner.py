import asyncio
import json

import pytest

from episodes import picture
from farseek import wiring
from farseek.config.loading import settings_from
from farseek.types import Box, Task
from searching import LOCAL
from standins import chat_endpoint, completion, failure, parts_of, playing, web_server
from writer import text_of


@pytest.fixture
def task(tmp_path):
    (tmp_path / "a.png").write_bytes(picture(0))
    about = {"clips": [{"label": "a robin"}], "regions": [[0, 0, 50, 50], [100, 100, 200, 150]]}
    return Task(
        "1", "Which?", (str(tmp_path / "a.png"),), answers=("12",), box=Box(1, 1, 9, 9), provenance=json.dumps(about)
    )


def examine(task, model, /, **values):
    with chat_endpoint(model) as (url, received):
        given = {"eval.scores": "answers", "reasoner.model": "m", "reasoner.base_url": url}
        given |= {key: url if value == "URL" else value for key, value in values.items()}
        return asyncio.run(wiring.build_examiner(settings_from(given), None).examine(task, 0)), received


def test_each_ablation_changes_what_the_reasoner_is_given(task):
    def first_request(**values):
        result, (body,) = examine(task, playing("a robin"), **values)
        return result.correct, text_of(body["messages"][1]), len(parts_of(body, "image_url")), "tools" in body

    assert first_request() == (False, "Which?", 1, True)
    assert first_request(**{"tools.only": []}) == (False, "Which?", 1, False)
    assert first_request(**{"eval.oracle": True})[2] == 3
    assert first_request(**{"eval.entity": "given"})[:2] == (False, "What is heard: a robin.\nWhich?")
    assert first_request(**{"eval.entity": "asked"})[:2] == (True, "Who or what is heard in the audio? Give its name.")


def test_a_searcher_that_fails_is_an_error_even_if_the_reasoner_guesses_right(task):
    def model(body):
        return playing(("zoom_in", {"region": "the sign"}), "12")(body) if body["model"] == "m" else failure(401, "no")

    result, _ = examine(task, model, model="s", **{"searcher.base_url": "URL", "searcher.family": "qwen3_vl"})
    assert not result.correct and "zoom_in never worked" in result.error


@pytest.mark.parametrize(("statuses", "fails"), [((403, 403), True), ((403, 200), False)])
def test_a_search_that_never_works_is_an_error_and_one_bad_query_is_not(statuses, fails):
    moves, left = playing(*(("text_search", {"query": word}) for word in "ab"), "12"), list(statuses)
    with web_server(lambda _: (left.pop(0), {"results": []})) as (url, _):
        web = {"web.search": "searxng", "web.search_url": url, **LOCAL}
        result, _ = examine(Task("1", "Which?", answers=("12",)), moves, **web)
    assert (bool(result.error), result.correct) == (fails, not fails)


@pytest.mark.parametrize(("thorough", "strict"), [("yes", True), ("no", False), ("no verdict", False)])
def test_a_checklist_is_judged_on_the_reasoning(task, thorough, strict):
    def model(body):
        return completion("I counted them. \\boxed{12}" if body["model"] == "m" else thorough)

    listed = Task("1", "Which?", answers=("12",), checklist=("Count them",))
    result, received = examine(listed, model, **{"judge.model": "j", "judge.base_url": "URL"})
    assert (result.correct, result.thorough) == (True, strict) and "I counted them" in str(received[-1])
