import asyncio
import pickle

import pytest

from episodes import embedded, picture
from farseek.agents.reasoner import ASK_RATING, Reasoner
from farseek.agents.searcher import Searcher
from farseek.config.loading import settings_from
from farseek.errors import EndpointError
from farseek.learning.rollouts import Prompt, Roller
from farseek.models.text_tools import TextTools, write_call
from farseek.types import Box, Task
from standins import Scripted

ANSWER = "<think></think><answer>[100, 100, 300, 300]</answer>"


@pytest.fixture
def task(tmp_path):
    (tmp_path / "map.png").write_bytes(picture(0, (1000, 1000)))
    images = (str(tmp_path / "map.png"),)
    return Task("1", "Which line?", images, answers=("12",), description="the key", box=Box(100, 100, 300, 300))


def roll(store, task, policy, reasoner=None, judge=None, **values):
    settings = settings_from({"group": 2, "searcher.max_turns": 1, **values})
    searcher = Searcher(policy, store, settings.searcher, settings.sampling)
    thinker = reasoner and Reasoner(TextTools(Scripted(reasoner)), store, settings.reasoner)
    return asyncio.run(
        Roller(settings, searcher, thinker, [judge] if judge else []).roll(Prompt(task, bool(reasoner), 3, seed=0))
    )


def two_looks(first_rating, answer, last_rating):
    def reply(messages):
        if messages[-1].text == ASK_RATING:
            return last_rating
        looks = [write_call("zoom_in", {"region": "a"}), write_call("zoom_in", {"region": "b", **first_rating})]
        return [*looks, answer][sum(message.role == "assistant" for message in messages)]

    return reply


def test_each_search_of_a_reasoner_is_a_sequence_with_its_own_rating(store, task):
    group = roll(store, task, Scripted(lambda _: ANSWER), two_looks({"previous_crop": "unhelpful"}, "12", "Helpful."))
    assert [(r.episode.description, r.reward, r.in_loop) for r in group.rollouts] == [
        ("a", 0.2, True),
        ("b", 1, True),
    ] * 2
    assert (group.counts["correct"], group.failures) == (2, [])


def test_a_wrong_answer_leaves_only_the_format_reward_unless_a_judge_accepts_it(store, task):
    reasoner = two_looks({"previous_crop": "helpful"}, "the one after 11", "helpful")
    for verdict, expected in (None, 0.2), ("No.", 0.2), ("yes", 1):
        judge = verdict and Scripted([verdict] * 2)
        assert {r.reward for r in roll(store, task, Scripted(lambda _: ANSWER), reasoner, judge).rollouts} == {expected}


def test_a_missing_rating_is_counted_and_never_becomes_a_reward(store, task):
    group = roll(store, task, Scripted(lambda _: ANSWER), two_looks({}, "12", "helpful"))
    assert [rollout.episode.description for rollout in group.rollouts] == ["b", "b"]
    assert group.counts["missing_ratings"] == 2
    unrated = roll(store, task, Scripted(lambda _: ANSWER), two_looks({}, "12", "hard to say"))
    assert (unrated.rollouts, len(unrated.failures)) == ([], 2)


@pytest.mark.parametrize(
    ("answer", "judge", "cause"),
    [(EndpointError("down"), None, "down"), ("", None, "no answer"), ("13", "incorrect, yes", "neither yes nor no")],
)
def test_a_failed_reasoner_or_judge_never_becomes_a_reward(store, task, answer, judge, cause):
    script = two_looks({"previous_crop": "helpful"}, answer, "helpful")
    reasoner = script if answer else lambda _: ""
    group = roll(store, task, Scripted(lambda _: ANSWER), reasoner, judge and Scripted(lambda _: judge))
    assert group.rollouts == [] and [cause in failure for failure in group.failures] == [True, True]


def test_an_unreadable_box_is_not_found_for_the_reasoner_and_zero_for_the_searcher(store, task):
    group = roll(store, task, Scripted(lambda _: "over there"), two_looks({}, "12", "helpful"))
    assert [rollout.reward for rollout in group.rollouts] == [0] * 4 and group.counts["correct"] == 2


@pytest.mark.parametrize(
    "reply", ["<answer>[100, 100, 300, 300]</answer>", f"Sure! {ANSWER}", '{"bbox_2d": [100, 100, 300, 300]}']
)
@pytest.mark.parametrize("reasoner", [None, two_looks({"previous_crop": "helpful"}, "12", "helpful")])
def test_a_reply_that_only_the_lenient_parser_reads_earns_no_reward(store, task, reply, reasoner):
    group = roll(store, task, Scripted(lambda _: reply), reasoner)
    assert {(rollout.reward, rollout.episode.trajectory.stop) for rollout in group.rollouts} == {(0, "malformed")}


def test_a_crop_is_required_only_where_one_is_possible(store, task):
    def rewards(task, reply, max_turns):
        return {
            r.reward for r in roll(store, task, Scripted(lambda _: reply), **{"searcher.max_turns": max_turns}).rollouts
        }

    absent = Task("2", images=task.images, description="a whale")
    assert rewards(task, ANSWER, 1) == {1} and rewards(task, ANSWER, 7) == {0}
    assert rewards(absent, "<think></think><answer>[0, 0, 0, 0]</answer>", 7) == {1}


def test_a_group_carries_no_pixels_and_its_members_differ(checkpoint, store, task):
    def stored():
        return sum(path.stat().st_size for path in store.root.rglob("img_*"))

    def group_of(size):
        return roll(store, task, embedded(checkpoint("smolvlm"), store), group=size, **{"sampling.max_new_tokens": 6})

    group_of(2)
    before, large = stored(), group_of(16)
    assert stored() == before and len(pickle.dumps(large)) < 16 * 4000
    assert len({tuple(r.episode.trajectory.turns[0].tokens.reply) for r in large.rollouts}) == 16
