import asyncio

import numpy as np
import pytest
from scipy import stats

from farseek.errors import EndpointError, InputError
from farseek.evaluation.intervals import mean_interval, share_interval
from farseek.evaluation.judge import grade
from farseek.evaluation.results import Result, Results
from farseek.evaluation.summary import compare, summary_of
from farseek.types import Task
from standins import Scripted


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (7, 10), (10, 10), (1, 1), (61, 345)])
def test_independent_tasks_get_wilsons_interval(hits, count):
    wanted = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert share_interval([n < hits for n in range(count)], range(count)) == pytest.approx(tuple(wanted), abs=1e-9)


def test_repeating_each_task_does_not_narrow_an_interval():
    values = np.random.default_rng(0).random(30)
    wanted = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert mean_interval(values, range(30)) == pytest.approx(wanted)
    assert mean_interval([*values] * 5, [*range(30)] * 5) == pytest.approx(wanted)
    hits = [bool(value > 0.4) for value in values]
    assert share_interval(hits * 5, [*range(30)] * 5) == pytest.approx(share_interval(hits, range(30)))
    assert mean_interval([0.1, 0.9], "aa") is None


def test_intervals_cover_the_truth_95_times_in_100_when_tasks_share_images():
    rng, covered = np.random.default_rng(1), []
    for _ in range(400):
        hits = rng.random((40, 6)) < rng.beta(1.2, 1.8, (40, 1))
        low, high = share_interval(hits.ravel().tolist(), np.repeat(range(40), 6).tolist())
        covered.append(low < 0.4 < high)
    assert 0.92 < np.mean(covered) < 0.98


def result(task, score, **more):
    return Result(task, more.pop("trial", 0), task, score=score, **more)


def test_a_summary_keeps_errors_in_the_denominator_and_absent_regions_out_of_the_iou():
    results = [result("a", 0.8, turns=3), result("b", 0.2, turns=1), result("c", 0, error="down")]
    summary = summary_of([*results, result("d", 1, absent=True, turns=1), result("e", 0, absent=True)], "boxes")
    assert [summary[key] for key in ("total", "correct", "errors", "accuracy", "not_found")] == [5, 2, 1, 0.4, 0.5]
    assert (summary["iou"], summary["recall"]) == pytest.approx((1 / 3, 1 / 3))
    assert summary["accuracy_within_turns"] == [0.2, 0.2, 0.4]


def saved(folder, scores, digest="same"):
    results = [result(task, score, task_hash=digest) for task, score in scores.items()]
    for own in results:
        Results(folder).put(own)
    Results(folder).finish("answers", results)
    return Results(folder)


def test_a_comparison_is_paired_and_lists_what_flipped(tmp_path):
    a, b = [1, 0, 0, 1, 0, 1], [1, 1, 1, 0, 1, 1]
    first = saved(tmp_path / "a", dict(zip("uvwxyz", a, strict=True)) | {"extra": 1})
    found = compare(first, saved(tmp_path / "b", dict(zip("zyxwvu", b[::-1], strict=True))))
    assert found["interval"] == pytest.approx(tuple(np.clip(stats.ttest_rel(b, a).confidence_interval(), -1, 1)))
    assert compare(first, first)["interval"] == pytest.approx((-3 / 7, 3 / 7))
    assert (found["gained"], found["lost"], found["unpaired"]) == (["v", "w", "y"], ["x"], 1)
    with pytest.raises(InputError, match="task u is not the same"):
        compare(first, saved(tmp_path / "c", {"u": 1}, "other"))
    with pytest.raises(InputError, match="no finished evaluation"):
        compare(first, Results(tmp_path))


DOWN = EndpointError("down")


@pytest.mark.parametrize(
    ("votes", "verdict"),
    [
        (["Yes."], True),
        (["**No**"], False),
        (["incorrect"], None),
        (["yes and no"], None),
        (["yes", "no", "yes"], True),
        (["no", DOWN, "no"], False),
        (["yes", DOWN, "no"], None),
        (["yes", "no"], None),
    ],
)
def test_a_majority_of_all_judges_decides_and_anything_less_is_an_error(votes, verdict):
    graded = grade("the capital", Task("1", "Where?", answers=("Paris",)), [Scripted(lambda _, v=v: v) for v in votes])
    if verdict is None:
        with pytest.raises(EndpointError):
            asyncio.run(graded)
    else:
        assert asyncio.run(graded) is verdict


def test_no_judge_can_overrule_a_clearly_chosen_option():
    task, judge = Task("1", "Which?", options=("red", "blue"), answers=("A",)), Scripted(lambda _: "yes")
    assert not asyncio.run(grade("B", task, [judge])) and asyncio.run(grade("the crimson one", task, [judge]))
