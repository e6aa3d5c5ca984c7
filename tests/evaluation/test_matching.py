import itertools
import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farseek.agents.answers import bare_answer
from farseek.evaluation.matching import is_correct, names_an_option
from farseek.types import Task

FABRICS = ("rubber", "cotton", "cotton and wool", "A leather strap")


def asked(*answers, options=()):
    return Task("1", "What is it?", options=options, answers=answers)


@pytest.mark.parametrize("accepted", ["B", "(B)", "cotton", "B. cotton"])
def test_an_option_is_named_by_letter_text_or_both(accepted):
    replies = [
        *("B", "b", "B.", "(B)", "(B).", "[B]", "B)", "**B**", "'B'", "Option B", "\uff22"),
        *("Cotton.", "the cotton", "B. cotton", "(B) Cotton", "B: cotton", "B (cotton)", "B - cotton"),
        *("Answer: B", "**Answer:** B", "The correct answer is (B).", "The answer is option B"),
        *(r"$\boxed{\text{B}}$", "<answer>B</answer>", "A is too shiny. So the answer is B."),
        "It is not A\nFinal answer:\nB",
    ]
    task = asked(accepted, options=FABRICS)
    assert [reply for reply in replies if not is_correct(reply, task)] == []
    for other in "ACD":
        assert [reply for reply in replies if is_correct(reply, asked(other, options=FABRICS))] == []


@pytest.mark.parametrize(
    "reply",
    [
        *(None, "", " ", "E", "A or B", "A, B", "AB", "(A)(B)", "A. cotton", "A cat", "not B", "B is wrong"),
        *("cotton or rubber", "I doubt that the answer is B", "The answer is not A", "Answer:", "A. B. C."),
    ],
)
def test_a_hedge_or_a_contradiction_names_no_option(reply):
    assert not any(is_correct(reply, asked(letter, options=FABRICS)) for letter in "ABCD")


def test_options_that_resemble_letters_or_each_other():
    assert is_correct("A leather strap", asked("D", options=FABRICS))
    assert not is_correct("A leather strap", asked("A", options=FABRICS))
    assert not is_correct("cotton and wool", asked("B", options=FABRICS))
    assert is_correct("X", asked("B", options=("W", "X")))
    assert not is_correct("A", asked("B", options=("B", "A")))  # a letter is a position first
    assert is_correct("mW", asked("A", options=("mW", "MW")))
    assert not any(is_correct(reply, asked("A", options=("mW", "MW"))) for reply in ("MW", "mw"))
    assert not is_correct("nonsense", asked("other nonsense", options=FABRICS))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("White.", "white"),
        ("The Eiffel  Tower", "eiffel tower"),
        ("an apple", "Apple!"),
        ("U.S.A.", "USA"),
        ("O\u2019Brien", "o'brien"),
        ("COVID-19", "covid 19"),
        ("Cafe\u0301", "CAFÉ"),
        ("twelve", "12"),
        ("seventeen", "17"),
        ("Sixty-seven", "67"),
        ("two thousand and five", "2,005"),
        ("one million two hundred thousand", "1200000"),
        ("minus five", "\u22125"),
        ("one point five", "1.50"),
        ("100.0", "100"),
        (".5", "0.5"),
        ("50 percent", "50%"),
        ("5kg", "5 kg"),
        ("1990\u20131995", "1990 - 1995"),
        ("東京。", "東京"),
    ],
)
def test_spellings_of_one_answer_match(one, other):
    assert is_correct(one, asked("something else", other))
    assert is_correct(other, asked(one))


def test_different_answers_never_match():
    answers = [
        *("12", "112", "1 2", "1.2", "1,2", "1/2", "1:2", "1-2", "-12", "12%", "$12", "-$12", "012", "120"),
        *("5", "-5", ".5", "1.5", "15", "5'", '5"', "<5", ">5", "1e5", "1e-5", "10²", "102", "1½", "11/2"),
        *("1.2.0", "1.20.0", "A", "A-", "A+", "A*", "C", "C++", "C#", "A4", "4", "the", "an", "?", "!"),
        *("vitamin A", "vitamin", "A or B", "or B", "red", "not red", "red or blue", "reddish", "कि", "का"),
        *("Paris", "Paris, Texas", "x -5", "x 5", "one hundred", "one", "twenty twenty", "40", "no", "none"),
    ]
    matches = [(one, other) for one in answers for other in answers if is_correct(one, asked(other))]
    assert matches == [(answer, answer) for answer in answers]


def test_a_lead_in_is_dropped_from_a_short_answer():
    assert is_correct('The answer is "Route 66".', asked("route 66"))
    assert not is_correct("The answer is", asked("route 66"))
    assert not is_correct("route 66", asked())


@given(st.decimals(-(10**7), 10**7, places=2), st.sampled_from([1, -1, 10, 100]))
def test_numbers_match_exactly_when_they_are_equal(number, factor):
    number += 0  # no negative zero
    other = number * factor + 0
    task = Task("1", "What is the total?", answers=(f"{other.normalize():f}",))
    assert is_correct(f"{number:,}", task) == (number == other)


@given(st.text(min_size=1).filter(str.strip))
def test_any_text_matches_itself(text):
    assert is_correct(text, asked(text))


# Each reply is the end of a model's turn, as `bare_answer` gets it.
OPENINGS = [
    "",
    "Let me look. ",
    "<think>It might be {wrong}.</think>",
    "At first \\boxed{{{wrong}}} seemed right, but no.\n",
]
ENDINGS = ["\\boxed{{{0}}}", "The answer is \\boxed{{\\text{{{0}}}}}.", "So: $\\boxed{{{0}}}$", "**\\boxed{{ {0} }}**"]
CASES = [  # the task, then right and wrong answers
    (asked("A", options=FABRICS), ["A", "(A) rubber", "Rubber"], ["Answer: B", "A or C", "not A", "A. cotton"]),
    (asked("12"), ["12", "twelve", "12.0"], ["112", "12.5", "1.2", "12 or 13", "-12", "about 120"]),
    (asked("Paris", "City of Light"), ["paris.", "The City of Light"], ["not Paris", "Paris, Texas", "Parisian", ""]),
    (asked("3,500"), ["3500", "three thousand five hundred"], ["3.5", "35,000", "3,500%", "over 3500"]),
]


def test_hundreds_of_model_style_replies_have_no_false_accept_and_no_false_reject():
    verdicts = []
    for (task, right, wrong), opening, ending in itertools.product(CASES, OPENINGS, ENDINGS):
        for answer in right + wrong:
            other = (wrong if answer in right else right)[0]
            reply = opening.format(wrong=other) + ending.format(answer)
            verdicts.append((reply, is_correct(bare_answer(reply), task) == (answer in right)))
    assert len(verdicts) > 400 and [reply for reply, agrees in verdicts if not agrees] == []


@pytest.mark.parametrize("extract", [str, bare_answer], ids=["whole reply", "extracted answer"])
@pytest.mark.parametrize(
    ("file_name", "case_count", "min_recall"),
    [("model_replies.jsonl", 200, 0.95), ("model_replies_second.jsonl", 100, 0.85)],
)
def test_model_style_replies_have_no_false_accept_and_few_false_rejects(extract, file_name, case_count, min_recall):
    """The replies are model-written and model-labelled. Add new cases elsewhere, and leave these unchanged."""
    lines = Path(__file__).with_name(file_name).read_text("utf-8").splitlines()
    cases = [json.loads(line) for line in lines]
    accepted = [
        case
        for case in cases
        if is_correct(extract(case["reply"]), asked(*case["answers"], options=tuple(case.get("options", ()))))
    ]
    assert len(cases) == case_count and [case for case in accepted if not case["correct"]] == []
    assert len(accepted) >= min_recall * sum(case["correct"] for case in cases)


@pytest.mark.parametrize(
    ("reply", "accepted", "rejected"),
    [
        (r"-\boxed{5}", "-5", "5"),
        (r"So $x = - \boxed{5}$.", "-5", "5"),
        (r"\boxed{5} million", "5,000,000", "5"),
        (r"Revenue was $\boxed{5}\,\text{million}$.", "5 million", "5"),
        (r"\boxed{5}\%", "5%", "5"),
        (r"$\boxed{5} \times 10^3$", "5*10^3", "5"),
        (r"\frac{1}{\boxed{5}}", "1/5", "5"),
        (r"\sqrt{\boxed{5}}", "√5", "5"),
        ("Count:\n- \\boxed{5}", "5", "-5"),
        (r"Answer - \boxed{5} boats", "5", "-5"),
    ],
)
def test_a_sign_magnitude_or_operator_beside_a_box_is_part_of_the_answer(reply, accepted, rejected):
    assert is_correct(bare_answer(reply), asked(accepted))
    assert not is_correct(bare_answer(reply), asked(rejected))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *[("7 mV", "7 MV"), ("100 Mbps", "100 MBps"), ("3 M", "3 m"), ("Node 18.20", "Node 18.2"), ("6!", "6")],
        *[("(350)", "350"), ("3y", "3 - y"), ("(a+b)/c", "a+b/c"), ("[1, 4)", "(1, 4]"), ("n != 0", "n = 0")],
        *[("g'(t)", "g(t)"), ("2^{n-1}", "2^n-1"), ("A major", "major"), ("2**3", "23"), ("x-5", "x5")],
    ],
)
def test_case_zeros_and_symbols_that_carry_meaning_are_kept(one, other):
    assert not is_correct(one, asked(other)) and not is_correct(other, asked(one))


@pytest.mark.parametrize(
    ("question", "reply", "accepted", "expected"),
    [
        ("Which version is installed?", "2.50", "2.5", False),
        ("Which Python does it need?", "3.10", "3.1", False),
        ("How wide is the gap?", "3.10", "3.1", True),
        ("What does the newer version cost?", "$3.10", "$3.1", True),
    ],
)
def test_the_question_tells_a_version_from_a_quantity(question, reply, accepted, expected):
    assert is_correct(reply, Task("1", question, answers=(accepted,))) == expected


@pytest.mark.parametrize(
    "reply",
    [
        *(r"\boxed{Bern} or \boxed{Rome}", r"$\boxed{Bern}$, $\boxed{Rome}$", r"The city isn't \boxed{Rome}."),
        *(r"\boxed{Rome} is wrong.", r"\boxed{Rome} or Bern", r"\boxed{Rome}. Actually, it is Bern."),
        "<answer>Bern</answer> or <answer>Rome</answer>",
    ],
)
def test_a_denied_or_alternative_box_is_not_extracted_or_accepted(reply):
    assert bare_answer(reply) == reply and not is_correct(reply, asked("Rome"))


@pytest.mark.parametrize(
    "reply",
    [
        r"The only city that does not lie on a lake is \boxed{Rome}.",
        r"You ask whether it is Bern or Rome: \boxed{Rome}. This is not obvious from the flag.",
        r"I cannot read the whole sign: \boxed{Rome}",
        r"If the flag is Italian, the answer is \boxed{Rome}.",
        "\\boxed{Rome}\n\nThe caption says Bern, which is wrong.",
    ],
)
def test_a_negation_of_something_else_leaves_the_box_as_the_answer(reply):
    assert bare_answer(reply) == "Rome"


@pytest.mark.parametrize(
    ("reply", "accepted", "options"),
    [
        ("One answer is Bern. Another answer is Rome.", "Rome", ()),
        ("Answer: Bern\nAnswer: Rome", "Rome", ()),
        ("The answer is Rome. Maybe Bern.", "Rome", ()),
        ("The answer is 12. However, the true total is 13.", "12", ()),
        ("The answer is 5, not counting the 3 on the roof, so 8 in total.", "5", ()),
        ("The left bar is 12. The right bar is 30.", "30", ()),
        ("There are 14 million people.", "14", ()),
        ("If the scale is linear, so the total is 6.", "6", ()),
        ("I count 4 and 2, so the total is not 6.", "6", ()),
        ("Probably Rome. Bern is also possible.", "Rome", ()),
        ("It does not appear to be Rome.", "Rome", ()),
        ("About 350 or 400.", "350", ()),
        ("x = 5, y = 3", "5", ()),
        ("12 (in thousands of dollars)", "12", ()),
        ("I see no fibre that matches option B.", "B", FABRICS),
        ("No, I cannot determine that from the image.", "no", ()),
        ("No-one is visible in the image.", "no", ()),
        ("B. It is made of rubber.", "B", FABRICS),
        ("The answer is B. Actually the tag says otherwise.", "B", FABRICS),
        ("Let me check each one.\nOption A: rubber, as the sole is.\nOption B: cotton", "B", FABRICS),
    ],
)
def test_a_reply_that_mentions_an_answer_without_committing_to_it_is_incorrect(reply, accepted, options):
    assert not is_correct(reply, asked(accepted, options=options))


def test_an_explained_option_is_final_and_needs_no_judge():
    task = asked("A", options=FABRICS)
    assert names_an_option("From the tag, the answer is B. Its symbol is a plant fibre.", task)
    assert not names_an_option("The answer is B. Then again, C is also correct.", task)


@pytest.mark.parametrize(
    "unit",
    ["1", " ", "\n", "* ", "a. ", "A. ", "$", "(", "{", "\\boxed{", "answer is ", "1,", "not ", ", as", "<answer>"],
)
def test_matching_time_is_linear_in_the_length_of_a_reply(unit):
    """A quadratic pattern takes minutes on 50,000 repetitions."""
    started = time.process_time()
    for opening, task in (
        ("The answer is B. ", asked("B", options=FABRICS)),
        ("\\boxed{1} ", asked("1")),
        ("", asked("1")),
    ):
        is_correct(opening + unit * 50_000 + "x", task)
    assert time.process_time() - started < 10
