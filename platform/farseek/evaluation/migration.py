"""Migrating results of format version 1, which recorded neither their inputs' content nor who gave the verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farseek.agents.answers import bare_answer
from farseek.assets.media import is_url
from farseek.assets.store import ID
from farseek.config.settings import Settings
from farseek.evaluation import matching_v1
from farseek.evaluation.ablations import as_asked
from farseek.evaluation.overlap import convert_asset_id
from farseek.evaluation.results import Result, add_search_failure
from farseek.evaluation.views import list_input_images
from farseek.types import Task
from farseek.utils.file_hashes import try_hash_files


def migrate_result(result: Result, task: Task, settings: Settings, unverified_inputs: Sequence[str]) -> Result | None:
    """Return the result with the fields of version 2, or None if what it stored shows that the task has changed.

    `unverified_inputs` names the evaluation's other inputs whose content version 1 did not record.
    """
    scores_boxes = settings.eval.scores == "boxes"
    if not scores_boxes:
        task = as_asked(task, settings.eval)
    if result.episode and not _has_same_text(result.episode, task, scores_boxes):
        return None
    media_matches = _compare_media(result, task)
    if False in media_matches:
        return None
    unverified = list(unverified_inputs)
    if None in media_matches or not result.episode:
        unverified.append("task")
    if scores_boxes:
        return replace(add_search_failure(result), unverified=unverified)
    if not result.episode:
        return replace(result, unverified=[*unverified, "score"])
    verdict = _recover_judge_verdict(result, task) if has_judges(settings) else None
    episode = result.episode | {"answer": _extract_answer(result.episode)}
    return replace(result, episode=episode, judge_verdict=verdict, unverified=unverified)


def has_judges(settings: Settings) -> bool:
    return bool(settings.judges or settings.judge.model)


def _has_same_text(episode: dict[str, Any], task: Task, scores_boxes: bool) -> bool:
    if scores_boxes:
        true_boxes = [mark["box"] for mark in episode["pictures"][0]["boxes"] if mark["kind"] == "truth"]
        return (episode["question"], true_boxes) == (task.description, [list(task.box)] if task.box else [])
    stored = (episode["question"], tuple(episode["options"]), tuple(episode["accepted"]))
    return stored == (task.question, task.options, task.answers)


def _compare_media(result: Result, task: Task) -> list[bool | None]:
    """For each image and clip of the task: whether it has the bytes that the episode saw, or None if unknown."""
    assets = list_input_images(result.episode) if result.episode else []
    if result.episode and len(assets) != len(task.images):
        return [False]
    if not assets and ID.fullmatch(result.cluster):  # the id of the first image or clip
        assets = [result.cluster]
    locations = [*task.images, *task.audio]
    matches: list[bool | None] = [None] * len(locations)
    for index, (asset, location) in enumerate(zip(assets, locations, strict=False)):
        digest = None if is_url(location) else try_hash_files([location])[0]
        if isinstance(digest, str):
            matches[index] = digest.startswith(convert_asset_id(asset))
    return matches


def _recover_judge_verdict(result: Result, task: Task) -> bool | None:
    """The score was the judges' exactly if the matcher of that release left the answer to them."""
    assert result.episode
    answer = result.episode["answer"]
    if answer is None or matching_v1.is_correct(answer, task) or matching_v1.names_an_option(answer, task):
        return None
    return None if result.ungraded and not result.correct else result.correct


def _extract_answer(episode: dict[str, Any]) -> str | None:
    """Version 1 kept only the last of several boxed answers, so extract the answer from the stored reply again."""
    answer: str | None = episode["answer"]
    if answer is None:
        return None
    reply = [step["text"] for step in episode["steps"] if step["name"] == "model"][-1]
    marker_index = max(reply.rfind("\\boxed{"), reply.rfind("<answer>"))
    if marker_index < 0 or reply.rstrip().endswith(answer):  # the answer was the whole reply
        return answer
    # An endpoint's reasoning is stored before the reply with only a newline between them, so earlier lines are unsafe.
    line_start = reply.rfind("\n", 0, marker_index) + 1
    return bare_answer(reply[line_start:]) or answer
