"""Development scores, and the choice of a merge by them."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from farseek.config.loading import settings_from
from farseek.errors import FarseekError
from farseek.evaluation.results import Result
from farseek.stages import validation
from farseek.stages.merge import choose


def build_results(*outcomes):
    """A number is a score, and a string is an error."""
    return [
        Result(f"task-{index}", 0, str(index), **{"error" if isinstance(outcome, str) else "score": outcome})
        for index, outcome in enumerate(outcomes)
    ]


def compute_dev_metrics(results):
    return validation.dev_metrics(SimpleNamespace(name="grpo", settings=settings_from({})), results)


def compute_dev_scores(monkeypatch, results):
    remaining = iter(results.values())
    monkeypatch.setattr(validation, "validate", lambda *_: next(remaining))
    for name in "placed", "Samplers":
        monkeypatch.setattr(validation, name, MagicMock())
    job = MagicMock(settings=settings_from({}))
    return validation.dev_scores(job, dict.fromkeys(results, "directory"))


def test_a_failed_episode_is_reported_and_left_out_of_the_dev_metrics(caplog):
    metrics = compute_dev_metrics(build_results(0.9, "it timed out", 0.7))
    assert (metrics["dev/iou"], metrics["dev/recall"], metrics["dev/errors"]) == (pytest.approx(0.8), 1, 1)
    assert "1 of 3 dev_tasks failed" in caplog.text and "task-1: it timed out" in caplog.text


def test_a_validation_in_which_every_episode_fails_has_no_score():
    assert compute_dev_metrics(build_results("no image", "no image")) == {"dev/errors": 2}


def test_a_malformed_reply_scores_zero_and_stays_in_the_dev_metrics(caplog):
    results = build_results(0.8, 0.0)
    results[1].stop = "malformed"
    assert compute_dev_metrics(results)["dev/iou"] == 0.4 and not caplog.text


def test_a_task_that_fails_for_one_model_is_left_out_for_all(monkeypatch, caplog):
    results = {"unmerged": build_results(0.1, 0.8, 0.6, "crashed"), "merged": build_results("timed out", 0.7, 0.5, 1)}
    assert compute_dev_scores(monkeypatch, results) == {"unmerged": [0.8, 0.6], "merged": [0.7, 0.5]}
    assert "merged: 1 of 4 dev_tasks failed" in caplog.text and "task-0: timed out" in caplog.text


def test_models_are_not_compared_when_most_tasks_fail(monkeypatch):
    results = {"unmerged": build_results(0.1, 0.8, 0.6), "merged": build_results("timed out", "timed out", 0.9)}
    with pytest.raises(FarseekError, match=r"2 of 3 dev_tasks failed.*timed out"):
        compute_dev_scores(monkeypatch, results)


@pytest.mark.parametrize(
    ("merged", "expected"),
    [
        ({"a": [0.5, 0.5, 0.5], "b": [0.8, 0.7, 0.9]}, ("b", True)),
        ({"a": [0.79, 0.69, 0.79]}, ("a", False)),  # slightly lower
        ({"a": [0.1, 1.0, 1.0]}, ("a", False)),  # lower by less than the standard error
        ({"a": [0.8, 0.8, 0.7]}, ("a", False)),  # equal
        ({"a": [0.1, 0.0, 0.2], "b": [0.7, 0.6, 0.7]}, ("b", False)),
    ],
)
def test_the_best_merge_is_promoted_only_if_it_scores_higher(merged, expected):
    assert choose({"unmerged": [0.8, 0.7, 0.8], **merged}) == expected
