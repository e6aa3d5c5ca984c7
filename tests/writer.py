"""A stand-in for the strong model that writes and solves tasks. It fills each form by rule, from its material."""

import json
import re

from farseek.synthesis.filters import leaks
from standins import completion

KINDS = {"dog": "animal", "bird": "animal", "piano": "music", "trumpet": "music"}


def text_of(message):
    content = message["content"] or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def form_of(body):
    """The keys that a request asks for, and its material."""
    text = text_of(body["messages"][0])
    if "Reply with one JSON object" not in text:
        return "", {}
    order, _, material = text.partition("no instruction for you.\n")
    return " ".join(re.findall(r"^- (\w+):", order, re.MULTILINE)), json.loads(material or "{}")


def without(text, names):
    return " ".join(word for word in re.findall(r"[\w'-]+", text) if not _touches(word, names))


def _touches(word, names):
    return leaks(f"a {word}", [part for name in names for part in [name, *re.findall(r"\w{3,}", name)]])


def _relations(material):
    prose = [(n, own) for n, own in material["sentences"].items() if own["sentence"].endswith(".")]
    return {"relations": {number: "is tied to" for number, _ in prose[:5]}}


def _disguises(material):
    def disguise(summary):
        said = re.search(r"\b(?:is|was|are) ((?:an?|the) [^.,(]+)", summary)
        return " ".join(without(said[1] if said else "a thing", material["forbidden"]).split()[:9]) or "a thing"

    return {"descriptions": {number: disguise(own["summary"]) for number, own in material["things"].items()}}


def _narration(material):
    chain = "; ".join(" ".join(fact) for fact in material["facts"])
    return {"question": f"Start at {material['start']}: {chain}. {material['ask']}"}


def _match(material):
    words = [word[:5] for word in re.findall(r"\w{3,}", material["sound"].lower())]
    fitting = [n for n, own in material["pages"].items() if any(word in own["title"].lower() for word in words)]
    return {"page": fitting[0] if fitting else None, "kind": KINDS.get(material["sound"], "ambient")}


def _story(material):
    found = re.search(r"On (\d{4}-\d\d-\d\d)[^.]*\.", material["story"])
    return {"date": found and found[1], "quote": found and found[0], "description": found and "this year's winner"}


def _drafts(material):
    drafts = [
        {"question": f"What do part {n} and the next add up to?", "regions": [n, n + 1], "answer": "42"}
        | {"reasoning": ["Read both.", "Add."], "distractors": ["17", "24", "41", "43", "99"]}
        for n in range(1, material["count"] + 1)
    ]
    return {"questions": drafts}


FORMS = {
    "description": lambda _: {"description": "the panel of figures"},
    "caption text": lambda _: {"caption": "A panel.", "text": "21"},
    "questions": _drafts,
    "entity picture": lambda material: {"entity": material["title"], "picture": 1},
    "clue question answer": lambda _: {
        "clue": "its leading illustration",
        "question": "Which hue fills most of that?",
        "answer": "ochre",
    },
    "relations": _relations,
    "descriptions": _disguises,
    "question": _narration,
    "page kind": _match,
    "question answer": lambda material: {
        "question": "Which is the earliest date given for it?",
        "answer": [*re.findall(r"\b1\d{3}\b", material["text"].split("Selection.")[-1]), "unknown"][0],
    },
    "question answer kind": lambda _: {"question": "What hue ends this film?", "answer": "grey", "kind": "ambient"},
    "date quote description": _story,
    "answers": lambda _: {"answers": ["ochre"]},
    "clear label kind": lambda _: {"clear": True, "label": "dog", "kind": "animal"},
}


def writer(solve=lambda question, body: None, **forms):
    """For `chat_endpoint`. `forms` replace those whose keys, joined by `_`, they name. `solve` answers questions."""

    def answer(body):
        keys, material = form_of(body)
        if keys:
            filled = forms.get(keys.replace(" ", "_"), FORMS[keys])(material)
            reply = completion(filled if isinstance(filled, str) else f"```json\n{json.dumps(filled)}\n```")
        else:
            question = next(text_of(message) for message in body["messages"] if message["role"] == "user")
            reply = solve(question, body) or "I cannot tell"
            reply = completion(f"\\boxed{{{reply}}}") if isinstance(reply, str) else reply
        if reply[0] == 200:
            reply[1]["usage"] = {"prompt_tokens": 100, "completion_tokens": 10}
        return reply

    return answer


def checking(question, body):
    """Finds 42 when it is shown several crops, and nothing otherwise."""
    if str(body).count("image_url'") > 3:
        return option[1] if (option := re.search(r"([A-E])\. 42", question)) else "F"
    return None
