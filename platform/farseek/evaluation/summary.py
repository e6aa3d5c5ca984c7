"""An evaluation's figures, and the paired comparison of two."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from farseek.assets.store import ID
from farseek.errors import InputError
from farseek.evaluation.intervals import mean_interval, share_interval
from farseek.evaluation.results import Result, Results, Scoring
from farseek.evaluation.views import list_input_images

UNVERIFIED_REASONS = {
    "model": "the model's files may have changed",
    "library": "the library may have changed",
    "web.replay": "the web recording may have changed",
    "task": "the task's text or media may have changed",
    "score": "an encrypted task's answer was not kept, so it was not rescored",
    "judge": "rescoring changed a verdict, and no judge was called for it",
}


def summary_of(results: Sequence[Result], scoring: Scoring) -> dict[str, Any]:
    """It holds no times, so that the same episodes always give the same summary."""
    summary = _scores(results, scoring)
    if any(result.category for result in results):
        categories = _grouped(results, lambda result: result.category or "(none)")
        summary["categories"] = {name: _scores(categories[name], scoring) for name in sorted(categories)}
    if len(trials := _grouped(results, lambda result: result.trial)) > 1:
        summary["trials"] = [fmean(result.correct for result in trials[trial]) for trial in sorted(trials)]
    calls = sum((Counter(result.calls) for result in results), Counter[str]())
    solved = Counter(result.turns for result in results if result.correct)
    max_turns = max(result.turns for result in results)
    solved_within = list(itertools.accumulate(solved[turns] for turns in range(max_turns + 1)))
    if any(result.has_training_image is not None for result in results):
        summary["training_overlap"] = fmean(bool(result.has_training_image) for result in results)
        held_out = [result for result in results if not result.has_training_image]
        if 0 < len(held_out) < len(results):
            summary["without_training_images"] = _scores(held_out, scoring)
    return summary | {
        "unverified": sum(bool(result.unverified) for result in results),
        "unverified_inputs": dict(sorted(Counter(name for result in results for name in result.unverified).items())),
        "stops": dict(sorted(Counter(result.stop or "error" for result in results).items())),
        "turns": fmean(result.turns for result in results),
        "calls": {name: calls[name] / len(results) for name in sorted(calls)},
        "prompt_tokens": sum(result.prompt_tokens for result in results),
        "reply_tokens": sum(result.reply_tokens for result in results),
        "accuracy_within_turns": [count / len(results) for count in solved_within[1:]],
    }


def headline(summary: dict[str, Any]) -> dict[str, float]:
    """The few figures of a table, the main one first."""
    keys = ("iou", "recall", "not_found", "errors") if "iou" in summary else ("accuracy", "errors")
    figures = {key: summary[key] for key in (*keys, "failed_searches") if key in summary}
    if summary.get("training_overlap"):
        figures["training_overlap"] = summary["training_overlap"]
    return figures


def list_caveats(summary: dict[str, Any]) -> list[str]:
    """What a reader of the score must know, as sentences for the console and the report."""
    caveats = []
    if summary.get("failed_searches"):
        caveats.append(
            f"{summary['failed_searches']:,} of {summary['searches']:,} searches "
            f"({summary['failed_search_share']:.1%}) gave no valid answer: the reply was malformed, or reached a limit "
            "on tokens or turns. These are the model's failures, and are not retried."
        )
    if summary.get("training_overlap"):
        caveat = f"{summary['training_overlap']:.1%} of the tasks show one of the model's training images"
        if held_out := summary.get("without_training_images"):
            measure, score = next(iter(headline(held_out).items()))
            caveats.append(f"{caveat}. On the other tasks, {measure} is {score:.3f}.")
        else:
            caveats.append(f"{caveat}, so this is not a test score.")
    if summary.get("has_unrecorded_training"):
        caveats.append(
            "The model was trained by a release that did not record training images, so overlap with these tasks "
            "cannot be ruled out."
        )
    if summary["unverified"]:
        reasons = "; ".join(UNVERIFIED_REASONS[name] for name in summary["unverified_inputs"])
        caveats.append(
            f"{summary['unverified']:,} of {summary['total']:,} results were stored by an earlier release and are "
            f"unverified: {reasons}. To recompute them, evaluate into another `out`."
        )
    return caveats


def _scores(results: Sequence[Result], scoring: Scoring) -> dict[str, Any]:
    hits = [result.correct for result in results]
    scores = {
        "total": len(results),
        "correct": sum(hits),
        "errors": sum(result.error is not None for result in results),
        "accuracy": fmean(hits),
        "accuracy_interval": share_interval(hits, [result.cluster for result in results]),
    }
    if any(result.thorough is not None for result in results):
        scores["strict_accuracy"] = fmean(r.correct and r.thorough is not False for r in results)
    if scoring == "boxes" and (present := [result for result in results if not result.absent]):
        ious = [result.score for result in present]
        scores["iou"], scores["recall"] = fmean(ious), fmean(result.correct for result in present)
        scores["iou_interval"] = mean_interval(ious, [result.cluster for result in present])
    if absent := [result.correct for result in results if result.absent]:
        scores["not_found"] = fmean(absent)
    if searches := sum(result.searches for result in results):
        failed = sum(result.failed_searches for result in results)
        scores |= {"searches": searches, "failed_searches": failed, "failed_search_share": failed / searches}
    return scores


def compare(first: Results, second: Results) -> dict[str, Any]:
    """The second less the first, on the tasks that both have. An error counts as a miss."""
    (scoring, ours, before), (other, theirs, after) = first.finished(), second.finished()
    if scoring != other:
        raise InputError(f"{first.folder} scores {scoring}, and {second.folder} scores {other}")
    a, b = (_grouped(results, lambda result: result.id) for results in (before, after))
    if not (shared := [task for task in a if task in b]):
        raise InputError(f"{first.folder} and {second.folder} have no task in common")
    for task in shared:
        if not _is_same_task(a[task][0], b[task][0], ours[task] == theirs[task]):
            raise InputError(f"task {task} is not the same task in {first.folder} and {second.folder}")
    paired = [[result for task in shared for result in side[task]] for side in (a, b)]
    measured = [task for task in shared if not a[task][0].absent] or shared
    absent = [task for task in shared if a[task][0].absent]
    means = [[fmean(result.score for result in side[task]) for task in measured] for side in (a, b)]
    gains = [y - x for x, y in zip(*means, strict=True)]
    flips = {
        task: (fmean(r.correct for r in b[task]) > 0.5) - (fmean(r.correct for r in a[task]) > 0.5) for task in shared
    }
    return {
        "measure": "iou" if scoring == "boxes" and not a[measured[0]][0].absent else "accuracy",
        "tasks": len(measured),
        "unpaired": len(a.keys() ^ b.keys()),
        "errors": [sum(result.error is not None for result in side) for side in paired],
        "failed_searches": [sum(result.failed_searches for result in side) for side in paired],
        "unverified": [sum(bool(result.unverified) or not result.task_hash for result in side) for side in paired],
        "training_overlap": [fmean(bool(result.has_training_image) for result in side) for side in paired],
        "a": fmean(means[0]),
        "b": fmean(means[1]),
        "difference": fmean(gains),
        "interval": mean_interval(gains, [a[task][0].cluster for task in measured], signed=True),
        "not_found": [fmean(side[task][0].score for task in absent) for side in (a, b)] if absent else None,
        "gained": [task for task, flip in flips.items() if flip > 0],
        "lost": [task for task, flip in flips.items() if flip < 0],
    }


def _is_same_task(first: Result, second: Result, has_same_digest: bool) -> bool:
    if first.task_hash and second.task_hash:
        return has_same_digest
    # A version 1 digest omits the media's bytes and differs from any content hash, but the episode names its media.
    if not (first.task_hash or second.task_hash or has_same_digest):
        return False
    if first.cluster != second.cluster and ID.fullmatch(first.cluster) and ID.fullmatch(second.cluster):
        return False
    if not (first.episode and second.episode):
        return True
    if list_input_images(first.episode) != list_input_images(second.episode):
        return False
    shorter, longer = sorted((first.episode["question"], second.episode["question"]), key=len)
    is_same_question = longer.endswith(shorter)  # an ablation may add a prefix
    return has_same_digest or (is_same_question and first.episode["accepted"] == second.episode["accepted"])


def _grouped[K](results: Sequence[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups
