"""Reading the bare answer, or a rating, out of a reply."""

import re

RATINGS = {"helpful": True, "unhelpful": False}
_RATING = re.compile(
    r"\W*(?:boxed\W+|(?:yes|no)\W+)?(?:(?:it|the (?:last )?crop) (?:was|is)\W+)?((?:un)?helpful)\b(?! or)"
)

BOX = "\\boxed{"
CONTEXT_CHARS = 300  # read on each side of an answer
_CLAUSE_START = re.compile(r"[.!?]\s|[\n,;]|(?<!answer):|\b(?:but|so|thus|therefore|hence|instead)\b", re.IGNORECASE)
_SENTENCE_START = re.compile(r"[.!?]\s|\n")
# These deny an answer from anywhere in its clause: "I doubt that it is X".
_DOUBT = re.compile(
    r"\b(?:whether|doubt|unlikely|unclear)\b|(?:\bnot|n['\u2019]t) (?:think|believe|say|true)\b"
    r"|\b(?:wrong|incorrect|another|common|tempting) answer\b",
    re.IGNORECASE,
)
# These deny it only after the clause's last copula: in "the land that has never had a coast is X", X is asserted.
_NEGATION = re.compile(
    r"\b(?:not|never|neither|nor|cannot|either|rule[sd]? out|eliminate|exclude|reject|rather than|other than|except)\b"
    r"|n['\u2019]t\b|\b(?:or|between|at (?:least|most)|(?:more|less|fewer|greater) than)\W*$",
    re.IGNORECASE,
)
_COPULA = re.compile(r"\b(?:is|are|was|were)\b|:", re.IGNORECASE)
_CONDITION = re.compile(r"^\W*(?:if|unless|otherwise|suppose|alternatively)\b", re.IGNORECASE)
_RESOLUTION = re.compile(r"\b(?:but|so|thus|therefore|hence|instead|rather|final|finally|answer|gives)\b|=", re.I)
_RETRACTION = re.compile(
    r"\A[\s$*)\]\\,.(]{0,12}(?:or\b|(?:which )?(?:is|was|would be)(?:n['\u2019]t| not\b| wrong| incorrect)"
    r"|(?:that|this) (?:is|was) (?:wrong|incorrect|not (?:right|correct)))"
    r"|(?:[.!?,;]\s|\n|\A)[\s*]{0,4}(?:(?:but )?wait\b|no,|actually\b|correction\b|sorry\b|oops\b|scratch that"
    r"|on (?:second thought|reflection)|alternatively\b|otherwise\b|or (?:maybe|perhaps|possibly|rather)\b"
    r"|(?:maybe|perhaps|possibly) \S{1,40}(?: \S{1,40})?$)"
    r"|\b(?:could|might|may) (?:also|equally|just as well) be\b|\b(?:also|equally) (?:possible|plausible|correct)\b"
    r"|\b(?:but|however),? the (?:true|real|actual|correct|right) \w{1,20} is\b",
    re.IGNORECASE,
)

# Text beside a box that changes its value. A hyphen followed by a space is a list marker or a dash, except after "=".
_SIGN = re.compile(r"(?:(?<![\w-])[-\u2212]|(?<==) ?[-\u2212] |\b(?:minus|negative) )\$?\Z", re.IGNORECASE)
_MAGNITUDE = re.compile(
    r"(?:[ $~]|\\[),; ]|\\text\{){0,6}(\\?%|(?:per ?cent|hundred|thousand|[mb]illion|trillion)\b)", re.IGNORECASE
)
_OPERATOR_BEFORE = re.compile(r"(?:\\(?:sqrt|[dt]?frac|pm|times|cdot)|\^|\d/|\}\{) ?\{?\Z")
_OPERATOR_AFTER = re.compile(r" ?(?:\\(?:times|cdot|pi|sqrt|pm)\b|\^\{?-?\d|[+/\u00d7] ?\d)")


def bare_answer(reply: str) -> str | None:
    """The last `\\boxed{}` or `<answer>`, or else all the text. Thinking is never an answer.

    A box that the reply denies, retracts or offers as one of several is not extracted: without its context, it would
    be scored as the answer.
    """
    text = reply.rpartition("</think>")[2].partition("<think>")[0]
    if BOX in text:
        text = _extract_box(text)
    elif "<answer>" in text:
        text = _extract_answer_tag(text)
    return text.strip() or None


def is_asserted(text_before: str, text_after: str) -> bool:
    """Whether a reply commits to the answer that stands between the two texts."""
    sentence = _SENTENCE_START.split(text_before[-CONTEXT_CHARS:])[-1]
    clause = _CLAUSE_START.split(sentence)[-1]
    complement = _COPULA.split(clause)[-1]
    is_denied = _CONDITION.match(sentence) or _DOUBT.search(clause) or _NEGATION.search(complement)
    return not (is_denied or is_retraction(text_after))


def is_retraction(text_after: str) -> bool:
    """Whether the text that follows an answer withdraws it, or adds an alternative."""
    return bool(_RETRACTION.search(text_after.replace("**", "")))


def _extract_box(text: str) -> str:
    before, _, remainder = text.rpartition(BOX)
    content, after = _split_at_closing_brace(remainder)
    if BOX in before:
        previous_content, separator = _split_at_closing_brace(before.rpartition(BOX)[2])
        if _are_alternatives(previous_content, separator, content):
            return text
    # A box is the requested form of a final answer, so "If the scale is 1:100, \boxed{5}" still gives one.
    if not is_asserted(re.sub(r"\b[Ii]f\b", "", before[-CONTEXT_CHARS:]), after):
        return text
    if _OPERATOR_BEFORE.search(before[-CONTEXT_CHARS:]) or _OPERATOR_AFTER.match(after):  # the box is only an operand
        return text
    content = _attach_sign_and_magnitude(before, content, after)
    content = re.sub(r"(\\[A-Za-z]+)(?=\\(?:text|mathrm))", r"\1 ", content)  # or \circ\text{C} would become \circC
    return re.sub(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}", r"\1", content)


def _attach_sign_and_magnitude(before: str, content: str, after: str) -> str:
    """`-\\boxed{5}` is -5, and `\\boxed{5} million` is 5 million."""
    if not re.search(r"\d", content):
        return content
    sign = "-" if _SIGN.search(before[-CONTEXT_CHARS:]) else ""
    magnitude = _MAGNITUDE.match(after)
    if magnitude is None:
        return sign + content.strip()
    suffix = "%" if magnitude[1].endswith("%") else f" {magnitude[1]}"
    return sign + content.strip() + suffix


def _extract_answer_tag(text: str) -> str:
    before, _, remainder = text.rpartition("<answer>")
    content, _, after = remainder.partition("</answer>")
    previous_content, closing_tag, separator = before.rpartition("<answer>")[2].partition("</answer>")
    if closing_tag and _are_alternatives(previous_content, separator, content):
        return text
    return content if is_asserted(before, after) else text


def _are_alternatives(first: str, separator: str, second: str) -> bool:
    """Two different answers side by side, or in one sentence, with no word that settles on the second."""
    is_adjacent = not re.search(r"\w", separator)
    is_same_sentence = not _SENTENCE_START.search(separator)
    is_hedged = re.search(r"\b(?:maybe|perhaps|possibly)\W*$", separator[-CONTEXT_CHARS:], re.IGNORECASE)
    is_unsettled = (is_adjacent or is_same_sentence) and not _RESOLUTION.search(separator)
    return first.strip() != second.strip() and bool(is_unsettled or is_hedged)


def read_rating(reply: str) -> bool | None:
    """Only a reply that opens with its rating counts: "hardly helpful" must never read as "helpful"."""
    found = _RATING.match(reply.lower().replace("not helpful", "unhelpful"))
    return RATINGS[found[1]] if found else None


def _split_at_closing_brace(text: str) -> tuple[str, str]:
    """The text before and after the brace that closes one opened before `text`."""
    depth = 1
    for index, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[:index], text[index + 1 :]
    return text, ""
