"""The matcher that scored results of format version 1. Frozen: it never scores an answer, and must not be fixed.

Those results do not say whether a match or a judge decided them. Replaying this matcher tells the two apart, so that
migration keeps a judge's verdict and discards a false match.
"""

import re
import unicodedata
from collections.abc import Callable
from string import ascii_uppercase as LETTERS

from farseek.types import Task

LEAD_IN = re.compile(
    r"(?:^|[.\n] ?)(?:(?:so|thus|therefore),? )?(?:the |my )?(?:final |correct |best |right )?"
    r"(?:answer|option|choice)(?: is\b:?|:)",
    re.IGNORECASE,
)
MARKUP = re.compile(
    r"(?:\\(?:boxed|text|textbf|mathrm)\{(.*)\}|\$(.*)\$|<answer>(.*)</answer>|\*(.*)\*|\"(.*)\"|'(.*)')\.?"
)
LETTERED = re.compile(r"(?:option |choice )?[(\[]?([a-z])(?:[)\].:]+| - | (?=\()|$)(.*)", re.IGNORECASE)

DIGITS = "one|two|three|four|five|six|seven|eight|nine"
SMALL = f"zero|{DIGITS}|ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
VALUES = {word: n for n, word in enumerate(SMALL.split("|"))}
VALUES |= {word: 10 * n for n, word in enumerate(TENS.split("|"), 2)}
UNDER_100 = rf"(?:(?:{TENS})(?: (?:{DIGITS}))?|{SMALL})\b"
UNDER_1000 = rf"(?:(?:{DIGITS}) hundred\b(?: (?:and )?{UNDER_100})?|{UNDER_100})"
SCALED = rf"{UNDER_1000} (?:{'|'.join(SCALES)})\b"
SPELLED = rf"\b(?:{SCALED}(?: {SCALED})*(?: (?:and )?{UNDER_1000})?|{UNDER_1000})"


def _in_digits(spelled: re.Match[str]) -> str:
    total = group = 0
    for word in spelled[0].split():
        if word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + VALUES.get(word, 0)
    return str(total + group)


# Applied in order. Signs, slashes and symbols stay: -5, 1/5, 5%, A- and C++ are answers of their own.
REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"[\u2010-\u2015\u2212]", "-"),
    (r"[\u2018\u2019]", "'"),
    (r"(?<!\d)['\"]", ""),  # after a digit they are feet and inches
    (r"\b(?:[a-z]\.)+[a-z]\b", lambda initials: initials[0].replace(".", "")),
    (r"(?<=[^\W\d])(?<!\de)-(?=\w)|(?<=\w)(?:-| - )(?=[^\W\d])", " "),  # hyphens, but not 1e-5
    (SPELLED, _in_digits),
    (r"\b(?:minus|negative) (?=\d)", "-"),
    (r"(?<=\d) point (?=\d)", "."),
    (r"(?<=\d) ?per ?cent\b", "%"),
    (r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)", lambda grouped: grouped[0].replace(",", "")),
    (r"(?<![\w.])\.(?=\d)", "0."),
    (r"(?<![\d.])\d+\.\d+(?!\.?\d)", lambda decimal: decimal[0].rstrip("0").rstrip(".")),
    (r"(?<!\d)[.,:]|[.,:](?!\d)|[;!?()\[\]{}_`“”«»。、¿¡]", " "),
    # "A" is an article only at the start and before a word: not in "vitamin A", "A4" or "A or B".
    (r"\bthe (?= *\w)|^ *an? (?!and\b|or\b)(?=[^\W\d]{2})", ""),
]
WORD = re.compile(r"\d+|[^\W\d]+|\S")


def is_correct(answer: str | None, task: Task) -> bool:
    """Whether `answer` names an accepted option or, without options, equals an accepted answer."""
    if answer is None or not answer.strip():
        return False
    if task.options:
        accepted = {_choice(text, task.options) for text in task.answers}
        return _choice(answer, task.options) in accepted - {None}
    return not {_words(answer), _words(_bare(answer))}.isdisjoint(map(_words, task.answers))


def names_an_option(answer: str, task: Task) -> bool:
    return bool(task.options) and _choice(answer, task.options) is not None


def _choice(text: str, options: tuple[str, ...]) -> str | None:
    """The one option that a text names: by its letter, by its words, or by both if they agree."""
    bare = _bare(text)
    if lettered := LETTERED.fullmatch(unicodedata.normalize("NFKC", bare).rstrip("。")):
        option = dict(zip(LETTERS, options, strict=False)).get(lettered[1].upper())
        if option and _words(lettered[2]) in ((), _words(option)):
            return option
    if bare in options:  # they may differ only in case or punctuation
        return bare
    readings = _words(text), _words(bare)
    named = {option for option in options if _words(option) in readings}
    return named.pop() if len(named) == 1 else None


def _bare(text: str) -> str:
    """The text after its last lead-in, such as "The answer is", and without its markup."""
    text = text.replace("**", "").strip()
    for _ in range(4):  # as in "Answer: $\boxed{\text{B}}$"
        text = " ".join(LEAD_IN.split(text)[-1].split())
        if marked := MARKUP.fullmatch(text):
            text = "".join(marked.groups("")).strip()
    return text


def _words(text: str) -> tuple[str, ...]:
    """A text without case, punctuation or articles, and with its numbers in plain digits."""
    text = re.sub("[²³¹⁰-⁹]+|[¼-¾⅐-⅞]", r" \g<0>", text)  # or 10² would become 102
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    for pattern, replacement in REWRITES:
        plain = re.sub(pattern, replacement, plain)
    return tuple(WORD.findall(plain) or text.split())  # "?" is an answer too, and not the same as "!"
