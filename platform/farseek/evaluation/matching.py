"""Whether an answer is an accepted one, decided without a model. In doubt, it is not."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from farseek.agents.answers import bare_answer, is_retraction
from farseek.evaluation.conclusions import (
    REFUSAL,
    Conclusion,
    extract_quantity,
    find_conclusions,
    is_prose,
    remove_quotes,
)
from farseek.evaluation.latex import convert_latex
from farseek.evaluation.normalization import tokenize_answer
from farseek.types import Task

LETTERED = re.compile(
    r"(?:option |choice )?[(\[]?(?P<letter>[a-z])"
    r"(?P<separator>[)\]]? is (?:correct|right|the (?:\w+ )?answer)\.?$|[)\].:]+| - |,? |$)(?P<label>.*)",
    re.IGNORECASE,
)
ENDORSED_LETTER = re.compile(
    r"\b([A-Z])\)? (?:is|seems|would be) (?:also |the )?(?:correct|right|better|best|answer|possible|plausible)\b"
    r"|\b(?:so|but|and) it (?:is|must be) \(?([A-Z])\b"
)
MARKUP_CHARS = 200  # a reading may exceed a multiple of the longest accepted answer by this much


def is_correct(answer: str | None, task: Task) -> bool:
    """Whether `answer` names an accepted option or, without options, equals an accepted answer."""
    if answer is None or not answer.strip():
        return False
    if task.options:
        accepted_options = {_find_option(text, task) for text in task.answers} - {None}
        return _find_option(answer, task) in accepted_options
    question = task.question or ""
    accepted = {tokenize_answer(remove_quotes(text), question) for text in task.answers}
    readings = [conclusion.answer for conclusion in _list_conclusions(answer, task.answers)]
    quantities = [quantity for quantity in map(extract_quantity, readings) if quantity]
    return answer in task.answers or any(tokenize_answer(text, question) in accepted for text in readings + quantities)


def names_an_option(answer: str, task: Task) -> bool:
    return bool(task.options) and _find_option(answer, task) is not None


def _list_conclusions(reply: str, expected: Sequence[str]) -> list[Conclusion]:
    """Readings that are too long to match are left out: normalisation is not linear in their length."""
    max_length = MARKUP_CHARS + 4 * max(map(len, expected), default=0)
    conclusions = find_conclusions(bare_answer(reply) or "")
    return [
        Conclusion(remove_quotes(text), explanation) for text, explanation in conclusions if 0 < len(text) <= max_length
    ]


def _find_option(reply: str, task: Task) -> str | None:
    """The one option that a reply names: by its letter, by its text, or by both if they agree."""
    conclusions = _list_conclusions(reply, task.options)
    readings = [(_read_option(conclusion, task), conclusion.explanation) for conclusion in conclusions]
    if readings and readings[0][0] is not None and not readings[0][1]:  # an option's text can hold an explanation
        return readings[0][0]
    named = {option for option, _ in readings if option is not None}
    lettered_options = dict(zip(LETTERS, task.options, strict=False))
    explanation = max((text for option, text in readings if option is not None), key=len, default="")
    endorsed = {lettered_options.get("".join(letters)) for letters in ENDORSED_LETTER.findall(explanation)} - {None}
    return named.pop() if len(named) == 1 and endorsed <= named else None


def _read_option(conclusion: Conclusion, task: Task) -> str | None:
    plain = unicodedata.normalize("NFKC", convert_latex(conclusion.answer)).strip().rstrip("。")
    lettered = LETTERED.fullmatch(plain)
    lettered_options = dict(zip(LETTERS, task.options, strict=False))
    option = lettered_options.get(lettered["letter"].upper()) if lettered else None
    if lettered and option is not None and _agrees_with_option(lettered, conclusion.explanation, option, task):
        return option
    matches = _match_options(conclusion.answer, task)
    return matches[0] if len(matches) == 1 else None


def _agrees_with_option(lettered: re.Match[str], explanation: str, option: str, task: Task) -> bool:
    """Whether the text after an option's letter is nothing, that option's text, or an explanation."""
    label = lettered["label"].strip(" .")
    next_sentence = label or explanation[:MARKUP_CHARS].partition("\n")[0]
    readings = [next_sentence.removeprefix("(").removesuffix(")"), next_sentence]
    if next_sentence.startswith("It "):  # "B. It is silk" names the option silk
        readings += [conclusion.answer for conclusion in find_conclusions(next_sentence)]
    matches = [match for reading in readings for match in _match_options(reading, task)]
    if matches:
        return option in matches
    if not label:
        return True
    if not lettered["separator"].strip(", "):  # "A" may be an article
        return False
    mentions_other = any(other != option and other.casefold() in label.casefold() for other in task.options)
    is_doubtful = mentions_other or re.search(r"\b[B-HJ-Z]\b", label) or REFUSAL.search(label) or is_retraction(label)
    return label[0].isupper() and is_prose(label) and not is_doubtful


def _match_options(text: str, task: Task) -> list[str]:
    if text in task.options:  # options may differ only in case or punctuation
        return [text]
    question = task.question or ""
    tokens = tokenize_answer(text, question)
    return [option for option in dict.fromkeys(task.options) if tokenize_answer(option, question) == tokens]
