"""Finds the answer that a reply commits to, apart from its markup and its explanation."""

import re
from typing import NamedTuple

from farseek.agents.answers import is_asserted, is_retraction
from farseek.evaluation.latex import convert_latex
from farseek.evaluation.normalization import SCALES, UNIT, UNIT_NAMES


class Conclusion(NamedTuple):
    answer: str
    explanation: str = ""  # the text after the answer


MAX_SENTENCE_CHARS = 1000  # a longer sentence is not analysed, which keeps the time linear in the reply's length
MIN_PROSE_WORDS = 4  # a shorter sentence beside an answer may be a second answer

LEAD_IN = re.compile(
    r"\b(?:answer|choice|(?:correct|right|best) option|^option)(?: to (?:the|this|your) question)?"
    r"(?: (?:is|(?:would|should|must) be)\b ?:?| ?:| - )"
    r"|^#* ?(?:final )?answer$|\bI(?:'d| would| will)? (?:choose|select|pick|go with)\b"
    r"|(?:, which|(?:^|(?<=\. ))this) (?:corresponds to|matches)(?= (?:option|choice) \(?[A-Z]\)?\.?\Z)",
    re.IGNORECASE | re.MULTILINE,
)
REPORTED = re.compile(r"\b(?:thought|claims?|claimed|initial(?:ly)?|at first|previous|possible|some say)\b", re.I)
CONFIDENCE = re.compile(r"^(?:(?:most |very )?(?:likely|probably)|clearly|definitely|therefore|thus|indeed),? ", re.I)
SENTENCE_END = re.compile(r"\n|(?<=[.!?。]) (?![a-z])|(?<=[.!?][\"”)]) (?![a-z])")
ABBREVIATION = re.compile(r"(?:^|[\s.(])(?:[A-Z]|St|Mt|Dr|Mrs?|Ms|Prof|Jr|Sr|Fig|Vol|Inc|Ltd|vs)\.$")
SENTENCE_OPENER = re.compile(r"(?:The|This|That|These|Its?|There|They|We|I|In|On|As|So|Both|All|Options?)\b(?!\.)")
EXPLANATION_START = re.compile(
    r",? (?:because|since|as shown|according to|based on)\b|, (?:as|which|given)\b|, not [^,]*$"
    r"| ?\u2014 ?(?=\S+ \S+ \S+ \S)| [-\u2013] (?=[a-z]+ [a-z]+ \S+ \S)| \((?!in \w+(?:and|ion)s)(?=\S+ \S+ \S+ \S)"
    r"|(?<=[a-z]) \((?=(?:about |approximately |roughly |[~≈] ?)[\d.,]+ [a-z]+\)\.?$)"  # the value in another unit
    r"| \((?:https?://|source:)| \[\d\d?\]\.?$"  # a citation
)
WRAPPED = re.compile(r"(?:\*([^*]+)\*|\"([^\"]+)\"|'([^']+)'|“([^“”]+)”|`([^`]+)`)\.?")
YES_OR_NO = re.compile(r"(yes|no)(?:[,;:!]| -| ?[\u2013\u2014]) ?(?=\S+ \S+ \S)", re.IGNORECASE)
REFUSAL = re.compile(r"\b(?:can(?:not|['\u2019]t)|unable to|impossible to) (?:be )?(?:determine|tell|say|answer)")
LIST_ITEM = re.compile(r"(?:Option )?[(\[]?[A-Z][)\].:] |[-*•] |#")
CONSEQUENCE = re.compile(r"(?:so|thus|therefore|hence)\b", re.IGNORECASE)
CONCLUDING_CLAUSE = re.compile(r", (?:so|but I (?:believe|think)(?: that)?) ")
# Words around a number that leave its value unchanged: "x = 7", "about 350", "1,280 meters long".
QUANTITY = re.compile(
    r"(?:[a-z] ?= ?|(?:about|approximately|approx\.|roughly|around|exactly) |[~≈] ?)?"
    r"(?P<value>[-\u2212$€£]?\d.*?)(?:(?<=[a-z]) (?:long|tall|high|wide|deep))?\.?",
    re.IGNORECASE,
)

# "The bridge was designed by X": the verb identifies its complement, and does not only relate the subject to it.
PARTICIPLE = (
    "designed|built|made|written|painted|founded|created|directed|composed|published|issued|signed|located|rated"
    "|priced|valued|born|opened|established|completed|recorded|taken|produced|invented|discovered"
    "|introduced|added|released"
)
PREDICATE = re.compile(
    rf" (?:(?:is|are|was|were)(?: (?:{PARTICIPLE}) (?:by|in|at|on|of)| called| named| titled| dated)?"
    r"|equals|shows|reads|says|points(?: to)?|(?:appears?|seems?) to be|weighs|costs|measures):? "
)
# In a subject, these words make the sentence something other than one plain assertion.
QUALIFIER = re.compile(
    r"\b(?:no|not|none|never|neither|nor|and|or|but|while|whereas|if|unless|whether|maybe|perhaps|possibly|may|might"
    r"|could|doubt|unlikely|wrong|incorrect|false|other|another|next|second|runner|alternative|possibility|candidate"
    r"|example|opposite|unlike|except|thought|claims?|initial(?:ly)?|previous(?:ly)?)\b|n['\u2019]t\b|\?",
    re.IGNORECASE,
)
COUNT = re.compile(
    r"there (?:is|are) (?:exactly |only )?([\d,]+|[a-z-]+) ((?:[a-z]+ )?[a-z]+)(?: (?:in|on) the [a-z]+)?\.?", re.I
)
NOT_A_COUNTED_NOUN = re.compile(
    rf"\b(?:{UNIT}|{'|'.join([*UNIT_NAMES.values(), *SCALES])}|hundred|dozen|pairs|times|more|fewer|less|or|and|plus)\b"
)


def find_conclusions(reply: str) -> list[Conclusion]:
    """The readings of the reply's final answer. There are none if it hedges, retracts or only mentions one."""
    text = _strip_emphasis(reply)
    lead_ins = list(LEAD_IN.finditer(text))
    if not lead_ins:
        return [Conclusion(text), *_read_without_lead_in(text)]
    if len(lead_ins) > 1 and _are_competing(*lead_ins[-2:]):
        return [Conclusion(text)]
    return [Conclusion(text), *_read_after_lead_in(text, lead_ins[-1])]


def extract_quantity(answer: str) -> str | None:
    """The number and unit of an answer such as "x = 7" or "about 350 m long"."""
    quantity = QUANTITY.fullmatch(convert_latex(answer).strip())
    return quantity["value"] if quantity else None


def remove_quotes(text: str) -> str:
    wrapped = WRAPPED.fullmatch(text.strip())
    return "".join(wrapped.groups("")) if wrapped else text.strip()


def split_sentences(text: str) -> list[str]:
    """A full stop after an initial or an abbreviation ends a sentence only before a word such as "The"."""
    sentences: list[list[str]] = []
    for line in text.split("\n"):
        previous = ""
        for piece in filter(None, SENTENCE_END.split(line)):
            if ABBREVIATION.search(previous[-8:]) and not SENTENCE_OPENER.match(piece):
                sentences[-1].append(piece)
            else:
                sentences.append([piece])
            previous = piece
    return [" ".join(pieces) for pieces in sentences]


def is_prose(sentence: str) -> bool:
    return len(sentence.split()) >= MIN_PROSE_WORDS and not LIST_ITEM.match(sentence)


def _strip_emphasis(reply: str) -> str:
    """Also collapses whitespace, to one space within a line and no empty lines."""
    text = re.sub(r"(?<=[0-9a-z)])\*\*(?=[0-9a-z(])", "^", reply).replace("**", "")
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(filter(None, lines))


def _are_competing(first: re.Match[str], second: re.Match[str]) -> bool:
    """Whether two lead-ins give different answers, with nothing between them that settles on the second."""
    text = first.string
    words_between = set(re.findall(r"\w+", text[first.end() : second.start()].lower())) - {"the", "my", "so"}
    words_after = set(re.findall(r"\w+", text[second.end() :].lower()))
    is_settled = len(words_between) >= MIN_PROSE_WORDS or words_between & {"final", "correct"}
    return not (is_settled or words_between <= words_after)


def _read_after_lead_in(text: str, lead_in: re.Match[str]) -> list[Conclusion]:
    """The sentence after "The answer is", "Answer:" and the like."""
    before = text[: lead_in.start()]
    remainder = text[lead_in.end() :].strip()
    sentences = split_sentences(remainder)
    clause = re.split(r"[.,;\n]|\bbut\b", before[-MAX_SENTENCE_CHARS:])[-1]
    if not sentences or not is_asserted(text[: lead_in.end()], "") or REPORTED.search(clause):
        return []
    answer = CONFIDENCE.sub("", sentences[0])
    if len(sentences) > 1 and not is_prose(sentences[1]) and not sentences[0].endswith("."):
        is_labelled = ":" in sentences[1]  # such as "Confidence: high"
        if not is_labelled:  # the first item of a list
            return [Conclusion(remainder)]
    return [Conclusion(remainder), *_read_sentence(answer, "\n".join(sentences[1:]))]


def _read_without_lead_in(text: str) -> list[Conclusion]:
    """An answer that opens or closes the reply, beside nothing but prose."""
    sentences = split_sentences(text)
    if not sentences:
        return []
    first, *rest = sentences
    *earlier, last = sentences
    explanation = "\n".join(rest)
    if rest and CONSEQUENCE.match(last):
        return _read_assertion(last, "") + _read_sentence(CONSEQUENCE.sub("", last, count=1).lstrip(" ,:"), "")
    conclusions = _read_concluding_clause(last)
    if all(map(is_prose, rest)) and not REFUSAL.search(text):
        conclusions += _read_sentence(CONFIDENCE.sub("", first), explanation)
        if not rest or first.lower().startswith("it "):
            conclusions += _read_assertion(first, explanation)
        verdict = YES_OR_NO.match(first)
        if verdict and not is_retraction(text[verdict.end(1) :]):
            conclusions.append(Conclusion(verdict[1]))
    if earlier and all(map(is_prose, earlier)) and is_asserted(earlier[-1], ""):
        conclusions += _read_sentence(last, "")
    return conclusions


def _read_concluding_clause(sentence: str) -> list[Conclusion]:
    """The assertion that ends a sentence such as "I count 4 and 2, so the total is 6"."""
    *premises, clause = CONCLUDING_CLAUSE.split(sentence)
    if not premises or REPORTED.search(premises[-1]) or not is_asserted(sentence.removesuffix(clause), ""):
        return []
    return _read_assertion(clause, "")


def _read_sentence(sentence: str, later_text: str) -> list[Conclusion]:
    """The whole sentence, and its part before an explanation such as ", because"."""
    if len(sentence) > MAX_SENTENCE_CHARS or sentence.endswith("?"):
        return []
    readings = [Conclusion(sentence, later_text)]
    for start in EXPLANATION_START.finditer(sentence):
        readings.append(Conclusion(sentence[: start.start()], f"{sentence[start.start() :]}\n{later_text}"))
    # The shortest reading has the longest explanation, so one check covers all.
    return [] if is_retraction(readings[min(1, len(readings) - 1)].explanation) else readings


def _read_assertion(sentence: str, later_text: str) -> list[Conclusion]:
    """The complement of a plain assertion, as in "The capital is Oslo" and "There are 14 platforms"."""
    if len(sentence) > MAX_SENTENCE_CHARS:
        return []
    predicate = PREDICATE.search(sentence.replace("It's ", "It is "))
    if not predicate or QUALIFIER.search(predicate.string[: predicate.start()]):
        return []
    complement = CONFIDENCE.sub("", predicate.string[predicate.end() :])
    conclusions = _read_sentence(complement, later_text)
    count = COUNT.fullmatch(sentence)
    if count and not NOT_A_COUNTED_NOUN.search(count[2].lower()):
        conclusions.append(Conclusion(count[1]))
    return conclusions
