"""An episode as plain data for a page or a trace: its pictures with their boxes, and its steps."""

from collections.abc import Sequence
from typing import Any

from farseek.assets.store import Store, kind_of
from farseek.types import Box, Evidence, Inquiry, Search, Step, Task, Trajectory, View

STEP_TEXT = 4000  # characters of a call or a result

Json = dict[str, Any]


def search_view(search: Search, task: Task, store: Store) -> Json:
    marks = [*(("zoom", crop) for crop in search.crops), ("truth", task.box), ("answer", search.box)]
    return {
        "question": search.description,
        "accepted": [_said(task.box)],
        "answer": None if search.failure else _said(search.box),
        "pictures": [_picture(search.image, store, marks)],
        "steps": steps_of(search.trajectory, store),
    }


def inquiry_view(inquiry: Inquiry, task: Task, media: Sequence[str], store: Store) -> Json:
    pictures: list[Json] = []
    for image in (asset for asset in media if kind_of(asset) == "image"):
        marks = [("zoom", evidence.box) for evidence in inquiry.evidence if evidence.asset == image]
        pictures.append(_picture(image, store, [*marks, ("truth", None if pictures else task.box)]))
    return {
        "question": task.question,
        "options": task.options,
        "accepted": task.answers,
        "answer": inquiry.answer,
        "pictures": pictures,
        "steps": steps_of(inquiry.trajectory, store),
    }


def steps_of(trajectory: Trajectory, store: Store) -> list[Json]:
    """From the first reply on. A tool's step lasts from the reply before it to the request after it."""
    turns, steps = list(trajectory.turns), list[Json]()
    names: dict[str | None, str] = {}
    for message in trajectory.messages:
        if message.role == "assistant":
            turn = turns.pop(0)
            names = {call.id: call.name for call in message.calls}
            steps.append(step_view(Step("model", turn.shown, message.calls), store) | {"time": turn.time})
        elif steps:
            images = tuple(part.asset for part in message.parts if isinstance(part, View))
            time = turn.time[1], turns[0].time[0] if turns else turn.time[1]
            name = names.get(message.call_id) or ("crop" if images else "reminder")
            steps.append(step_view(Step(name, message.text, images=images), store) | {"time": time})
    return steps


def step_view(step: Step, store: Store) -> Json:
    lists = {
        "calls": [f"{call.name}({call.arguments[:STEP_TEXT]})" for call in step.calls],
        "pictures": [_picture(image, store) for image in step.images],
        "marks": [mark._asdict() for mark in step.marks],
        "sources": list(step.sources),
    }
    text = step.text if step.name == "model" else step.text[:STEP_TEXT]
    return {"name": step.name, "text": text} | {name: own for name, own in lists.items() if own}


def evidence_view(evidence: Evidence) -> Json:
    is_image = evidence.asset and kind_of(evidence.asset) == "image"
    fields = {
        "source": evidence.source,
        "page": evidence.page if evidence.page != evidence.source else None,
        "image_id" if is_image else "clip_id": evidence.asset,
        "box": evidence.box and list(evidence.box),
        "start": evidence.start,
        "end": evidence.end,
        "cited": evidence.cited,
    }
    return {name: value for name, value in fields.items() if value is not None}


def list_input_images(view: Json) -> list[str]:
    """The asset ids of the task's own images."""
    return [picture["id"] for picture in view["pictures"]]


def pictures_in(view: Json) -> list[str]:
    shown = [*view["pictures"], *(picture for step in view["steps"] for picture in step.get("pictures", ()))]
    return [picture["id"] for picture in shown]


def _picture(asset: str, store: Store, marks: Sequence[tuple[str, Box | None]] = ()) -> Json:
    return {"id": asset, "size": store.size(asset), "boxes": [{"kind": kind, "box": box} for kind, box in marks if box]}


def _said(box: Box | None) -> str:
    return str([round(x) for x in box]) if box else "not found"
