"""Scoring a stored answer again with the current matcher, without any model call."""

from dataclasses import replace

from farseek.evaluation.matching import is_correct, names_an_option
from farseek.evaluation.results import Result
from farseek.types import Task


def needs_judge(answer: str | None, task: Task) -> bool:
    """Whether matching leaves the answer to the judges."""
    return answer is not None and not is_correct(answer, task) and not names_an_option(answer, task)


def rescore_answer(result: Result, task: Task, has_judges: bool) -> Result:
    """Apply the order of `judge.grade`, with the stored verdict in place of a call to the judges."""
    if not result.episode:
        return result
    answer = result.episode["answer"]
    if needs_judge(answer, task):
        is_accepted = bool(result.judge_verdict)
        lacks_verdict = result.judge_verdict is None
    else:
        is_accepted = is_correct(answer, task)
        lacks_verdict = bool(task.checklist) and is_accepted  # a checklist is judged only for a correct answer
    if is_accepted == result.correct:
        return result
    unverified = [name for name in result.unverified if name != "judge"]
    if has_judges and lacks_verdict and not result.ungraded:  # an ungraded result is about to be judged
        unverified.append("judge")
    return replace(result, score=float(is_accepted), thorough=result.thorough and is_accepted, unverified=unverified)
