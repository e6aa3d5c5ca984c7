"""The choices of a multiple-choice task. A choice's position always matches the letter that its source gave it."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from string import ascii_uppercase as LETTERS

from farseek.errors import InputError
from farseek.tasks.fields import as_list, as_text, is_blank, shown

LABEL = re.compile(r"\(([A-Za-z])\)|([A-Za-z])[.):]")
_LABEL_IN_TEXT = re.compile(rf"(?<!\S)(?:{LABEL.pattern})")
# Punctuation that does not change a choice. A minus sign, a decimal point and symbols such as % and < do.
_DECORATION = re.compile(r"(?<=[^\W\d])-|-(?![\d.])|[.,](?!\d)|,(?=\d{3}\b)|(?<!\d):|!(?!=)|[\s;?'\"()\[\]*_`“”\u2019]")


def parse_options(value: object) -> tuple[str, ...]:
    """The choices in order, without their letters. Choices that share a letter are joined into one."""
    if isinstance(value, dict):
        value = _list_keyed_options(value)
    items = ["" if is_blank(item) else as_text(item) for item in as_list(value)]
    items = _split_text(items[0]) if len(items) == 1 else _remove_labels(items)
    if not all(items):
        raise InputError(f"choice {items.index('') + 1} is empty")
    if not 2 <= len(items) <= len(LETTERS):
        raise InputError(f'needs 2 to 26 choices, as a list or one a line ("A. red"), not {shown(value)}')
    return tuple(items)


def parse_stored_options(value: object) -> tuple[str, ...]:
    """As `parse_options`, for a file that farseek wrote. Its choices are already in order, whatever they start with."""
    items = [as_text(item) for item in value] if isinstance(value, list) else []
    letters = "".join(_get_letter(item) or "?" for item in items)
    is_verbatim = all(items) and 2 <= len(items) <= len(LETTERS) and not LETTERS.startswith(letters)
    return tuple(items) if is_verbatim else parse_options(value)


def has_repeated_letter(options: Sequence[str]) -> bool:
    """Whether `parse_options` joined choices."""
    pairs = zip(LETTERS, options, strict=False)
    return any(_get_letter(line) == letter for letter, option in pairs for line in option.split("\n")[1:])


def holds_options(value: object) -> bool:
    """Whether a value starts with choices lettered A and B."""
    if isinstance(value, dict):
        return {"A", "B"} <= {str(key).upper() for key in value}
    text = "\n".join(item for item in as_list(value) if isinstance(item, str)).strip()
    return _get_letter(text) == "A" and len(_find_labels(text)) > 1


def names_option(answer: str, options: Sequence[str]) -> bool:
    """Whether `answer` is a choice's letter, its text, or both."""
    whole = _normalize(answer)
    label = re.match(r"\(?([A-Za-z])(?:[.):]|\s+-\s|\s)", answer)
    for letter, option in zip(LETTERS, map(_normalize, options), strict=False):
        if whole in (letter.lower(), option):
            return True
        if label and label[1].upper() == letter and _normalize(answer[label.end() :]) == option:
            return True
    return False


def _normalize(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-")
    return _DECORATION.sub("", text) or text


def _get_letter(text: str) -> str:
    """The letter of the label that `text` starts with, or an empty string."""
    label = LABEL.match(text)
    return (label[1] or label[2]).upper() if label else ""


def _list_keyed_options(options: dict[str, object]) -> list[str]:
    filled = {key: as_text(text) for key, text in options.items() if not is_blank(text)}  # Parquet pads with nulls
    return [f"({key}) {filled[key]}" for key in sorted(filled)]


def _remove_labels(items: list[str]) -> list[str]:
    letters = list(map(_get_letter, items))
    if not all(letters) or not letters:
        is_shifted = any(letter not in ("", expected) for letter, expected in zip(letters, LETTERS, strict=False))
        if letters[:2] == ["A", "B"] and is_shifted:
            raise InputError(f"the letters must run A, B, C in {shown(items)}")
        return items
    is_in_sequence = letters[0] == "A" and all(ord(b) - ord(a) in (0, 1) for a, b in pairwise(letters))
    # With "A. thaliana" and "A. lyrata", or "E. coli" and "B. cereus", the letters are not labels.
    if not is_in_sequence or len(set(letters)) < len(letters) - 1 or len(set(letters)) < 2:
        if all(item.startswith("(") for item in items) or letters[:2] == ["A", "B"]:
            raise InputError(f"the letters must run A, B, C in {shown(items)}")
        return items
    options: dict[str, str] = {}
    for letter, item in zip(letters, items, strict=True):
        options[letter] = f"{options[letter]}\n{item}" if letter in options else LABEL.sub("", item, count=1).strip()
    return list(options.values())


def _split_text(text: str) -> list[str]:
    """Choices from one string: lettered, on one line or several, or else one a line."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    labels = _find_labels(text) if _get_letter(text) == "A" else []
    if len(labels) < 2:
        if _get_letter(text) and sum(map(bool, map(_get_letter, lines))) > 1:
            raise InputError(f"the letters must run A, B, C in {shown(text)}; or give the choices as a list")
        return lines
    ends = [label.start() for label in labels[1:]] + [len(text)]
    options = [text[label.end() : end].strip() for label, end in zip(labels, ends, strict=True)]
    for letter, option in zip(LETTERS, options, strict=False):
        if any(_get_letter(line.strip()) not in ("", letter) for line in option.split("\n")[1:]):
            raise InputError(f"the letters must run A, B, C in {shown(text)}; or give the choices as a list")
    return options if len(lines) > 1 else [option.rstrip(",;| ") for option in options]


def _find_labels(text: str) -> list[re.Match[str]]:
    """The labels A, B, C and so on, wherever they stand. One at the start of a line is preferred."""
    candidates = list(_LABEL_IN_TEXT.finditer(text))
    labels = candidates[:1]
    for letter in LETTERS[1:]:
        previous = labels[-1]
        matching = [label for label in candidates if label.start() > previous.end() and _get_letter(label[0]) == letter]
        at_line_start = [label for label in matching if text[: label.start()].rstrip(" \t").endswith("\n")]
        # Within a line, a label has the first one's style, and lies between two texts: "B. vitamin C." has none.
        inline = [
            label
            for label in matching
            if label[0].replace(label[1] or label[2], "") == labels[0][0].replace(labels[0][1] or labels[0][2], "")
            and label[0].isupper() == labels[0][0].isupper()
            and text[previous.end() : label.start()].strip()
            and text[label.end() :].partition("\n")[0].strip()
        ]
        if not (at_line_start or inline):
            break
        labels.append((at_line_start or inline)[0])
    return labels
