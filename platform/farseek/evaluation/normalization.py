"""Reduces a short answer to tokens, such that two spellings of one answer give the same tokens."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

from farseek.evaluation.latex import convert_latex

type Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]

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


def _write_digits(spelled: re.Match[str]) -> str:
    total = group = 0
    for word in spelled[0].split():
        if word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + VALUES.get(word, 0)
    return str(total + group)


def _apply_scale(scaled: re.Match[str]) -> str:
    return f"{(Decimal(scaled[1]) * SCALES[scaled[2]]).normalize():f}"


MONTH = "january|february|march|april|may|june|july|august|september|october|november|december"
CURRENCIES = {"$": "(?:us )?dollars?|usd", "€": "euros?|eur", "£": "gbp|pounds? sterling", "¥": "yen|jpy"}
UNIT_NAMES = {
    "%": "per ?cent",
    "°c": "(?:degrees? |° ?)?celsius|degrees? c",
    "°f": "(?:degrees? |° ?)?fahrenheit|degrees? f",
    "°": "degrees?",
    "km/h": "kilomet(?:er|re)s per hour|kph",
    "mph": "miles per hour",
    **{f"{prefix}m": f"{name}met(?:er|re)s?" for prefix, name in [("k", "kilo"), ("c", "centi"), ("m", "milli")]},
    "m": "met(?:er|re)s?",
    "mi": "miles?",
    "ft": "feet|foot",
    "kg": "kilograms?",
    "mg": "milligrams?",
    "g": "grams?",
    "ml": "millilit(?:er|re)s?",
    "l": "lit(?:er|re)s?",
    "h": "hours?|hrs?",
    "min": "minutes?|mins",
    "ms": "milliseconds?",
    "s": "seconds?|secs?",
    "kw": "kilowatts?",
    "w": "watts?",
    "v": "volts?",
    "hz": "hertz",
    **{f"{name[0]}b": f"{name}bytes?" for name in ["kilo", "mega", "giga", "tera"]},
}
UNIT = "|".join([*UNIT_NAMES, r"(?:mega|milli)\w+", "[kg](?:wh?|hz|pa|j|v)", "lbs?", "in"])
UNIT_AFTER_NUMBER = re.compile(rf" ?(?:{UNIT})(?![^\W\d])")
SYMBOL_START = r"(?:^|(?<=\d)|(?<=\d ))"

# Applied before case is folded: the case of a unit's symbol tells milli from mega, and a bit from a byte.
CASED_REWRITES: list[Rewrite] = [
    (rf"{SYMBOL_START}(?:M(?=(?:Wh?|V|A|J|N|Pa|Ω|[gms])\b)|[Mm](?=hz\b)|M(?=H[Zz]\b))", "mega"),
    (rf"{SYMBOL_START}m(?=(?:Wh?|V|A|J|N|Pa|Ω|Hz)\b)", "milli"),
    (r"(?<=\d)-(?=[A-Z]\b)", " "),  # room 12-B, but not 12-b, which may be a difference
    (r"(?<=\d) ?M\b", " mega"),
    (rf"{SYMBOL_START}([KMGT]i?)b(?=\b|ps\b)", r"\1bit"),
    (rf"{SYMBOL_START}([kmgt])b(?=ps\b)", r"\1bit"),
]
# Signs, slashes and symbols stay: -5, 1/5, 5%, A- and C++ are answers of their own.
NUMBER_REWRITES: list[Rewrite] = [
    (r"[\u2010-\u2015\u2212]", "-"),
    (r"[\u2018\u2019\u2032]", "'"),
    (r"\u2044", "/"),
    (r"[\u00d7\u00b7]|(?<=\d)(?<!\b0) ?x ?(?=\d)", "*"),
    (r"!=|<=|>=", lambda operator: {"!=": "≠", "<=": "≤", ">=": "≥"}[operator[0]]),
    (r"\bsqrt ?(?:\((\d+|\w)\))?", r"√\1"),
    (r"&", " and "),
    (r"(?<![\w'])([a-z])('+)(?![\w'])", lambda primed: primed[1] + "\u2032" * len(primed[2])),  # f'(x)
    (r"(?<!\d)['\"]", ""),  # after a digit they are feet and inches
    (r"\b(?:[a-z]\.)+[a-z]\b", lambda initials: initials[0].replace(".", "")),
    # A hyphen joins a word or a designation such as F-16. Between numbers or variables it is a minus sign.
    (r"(?<=[^\W\d]{2})-(?=\w)|(?<=\w)-(?=[^\W\d]{2})|(?<=[^\W\d]{3}) - (?=[^\W\d])", " "),
    (r"(?<=\b[a-mo-w])-(?=\d)", " "),
    (SPELLED, _write_digits),
    (r"\b(?:minus|negative) (?=\d)", "-"),
    (r"(?<=\d) point (?=\d)", "."),
    (r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)", lambda grouped: grouped[0].replace(",", "")),
    (r"(?<![\w.])\.(?=\d)", "0."),
    (rf"(?<![\d.,])(\d{{1,12}}(?:\.\d{{1,9}})?) ({'|'.join(SCALES)})\b", _apply_scale),
    *((rf"(?<=\d) ?(?:{names})\b", f" {symbol}") for symbol, names in UNIT_NAMES.items()),
    *(
        (rf"(?<![\d.])(\d[\d.]*) ?(?:(?:{names})\b|\{symbol}(?!\d))|\b(?:{names}) ?(?=\d)", rf"{symbol}\1")
        for symbol, names in CURRENCIES.items()
    ),
    (rf"\b(\d\d?)(?:st|nd|rd|th)? (?:of )?({MONTH})\b", r"\2 \1"),
    (rf"\b({MONTH}) (\d\d?)(?:st|nd|rd|th)\b", r"\1 \2"),
]
PUNCTUATION_REWRITES: list[Rewrite] = [
    (r"\b(?:version |ver\.? ?|v)(?=\d+\.\d)", ""),
    # Brackets around words are punctuation. Others group an expression, bound an interval or negate an amount.
    (r"^[(\[]([^\W\d][\w ,.]*)[)\]]|(?<=[^\W\d]{2} )[(\[]([\w ,.]*)[)\]]", r" \1\2 "),
    (r"[(\[][^()\[\]]*[)\]]", lambda bracketed: bracketed[0].replace(", ", ",")),
    (r"(?<!\d)[.,:]|[.,:](?!\d)|(?<![\d)])!|[;?_`“”«»。、¿¡]", " "),
    # "A" is an article only at the start and before a noun: not in "vitamin A", "A4", "A or B" or "A minor".
    (r"\bthe (?= *\w)|^ *an? (?!(?:and|or|minor|major|flat|sharp|level|grade|side|team|train)\b)(?=[^\W\d]{2})", ""),
]
DECIMAL = re.compile(r"(?<![\d.])\d+\.\d+(?!\.?\d)")
# 3.10 and 3.20 are common versions and section numbers. Larger minor numbers, as in 3.50, are rare.
LIKELY_VERSION = re.compile(r"[1-9]\d?\.[12]0")
ASKS_FOR_VERSION = re.compile(
    r"\b(?:version|release|firmware)\b|\b(?:which|what) (?:section|chapter|clause|figure|table|equation)\b", re.I
)
ASKS_FOR_QUANTITY = re.compile(
    r"\b(?:how \w+|value|amount|price|cost|total|sum|difference|ratio|rate|mean|average|score|length|height)\b", re.I
)
TOKEN = re.compile(r"\d+|[^\W\d]+|\S")


def tokenize_answer(text: str, question: str = "") -> tuple[str, ...]:
    """Tokens without markup, case, punctuation or articles. `question` tells a version from a decimal number."""
    plain = convert_latex(text)
    plain = re.sub("[²³¹⁰⁴-⁻]+", r"^\g<0>", plain)  # or NFKC would turn 10² into 102
    plain = re.sub("[¼-¾⅐-⅞]", r" \g<0>", plain)
    plain = " ".join(unicodedata.normalize("NFKC", plain).split())
    plain = _apply_rewrites(plain, CASED_REWRITES).casefold()
    plain = _apply_rewrites(plain, NUMBER_REWRITES)
    plain = DECIMAL.sub(lambda decimal: _normalize_decimal(decimal, question), plain)
    plain = _apply_rewrites(plain, PUNCTUATION_REWRITES)
    return tuple(TOKEN.findall(plain) or text.split())  # "?" is an answer too, and not the same as "!"


def _apply_rewrites(text: str, rewrites: list[Rewrite]) -> str:
    for pattern, replacement in rewrites:
        text = re.sub(pattern, replacement, text)
    return text


def _normalize_decimal(decimal: re.Match[str], question: str) -> str:
    """Drop the trailing zeros of a quantity. Those of a version or a section number are significant."""
    stripped = decimal[0].rstrip("0").rstrip(".")
    previous_character = decimal.string[max(decimal.start() - 2, 0) : decimal.start()].strip()[-1:]
    has_unit = bool(UNIT_AFTER_NUMBER.match(decimal.string, decimal.end()))
    if "." not in stripped or has_unit or previous_character in {*CURRENCIES, "-", "+"}:
        return stripped
    if previous_character.isalpha() or ASKS_FOR_VERSION.search(question):
        return decimal[0]
    is_ambiguous = LIKELY_VERSION.fullmatch(decimal[0]) and not ASKS_FOR_QUANTITY.search(question)
    return decimal[0] if is_ambiguous else stripped
