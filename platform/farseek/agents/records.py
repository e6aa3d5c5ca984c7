"""A reasoner's episode as a file. Its assets are pinned, so that cleaning leaves them."""

import json
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from farseek.assets.cleaning import pin
from farseek.assets.store import Store
from farseek.files import read_record, write_record
from farseek.types import Inquiry, Message

VERSION = 1
_INQUIRY, _MESSAGES = TypeAdapter(Inquiry), TypeAdapter(list[Message])


def save_inquiry(inquiry: Inquiry, path: Path, store: Store) -> None:
    """Each turn's context is a list of positions: in `messages`, and past its end, in `shortened`."""
    trajectory = inquiry.trajectory
    every = {id(m): m for m in [*trajectory.messages, *(m for turn in trajectory.turns for m in turn.context)]}
    position = {key: number for number, key in enumerate(every)}
    bare = replace(trajectory, turns=[replace(turn, context=()) for turn in trajectory.turns])
    record = _INQUIRY.dump_python(replace(inquiry, trajectory=bare)) | {
        "shortened": _MESSAGES.dump_python(list(every.values())[len(trajectory.messages) :]),
        "contexts": [[position[id(message)] for message in turn.context] for turn in trajectory.turns],
    }
    pin(store, path, json.dumps(record))
    write_record(path, VERSION, record)


def load_inquiry(path: Path) -> Inquiry:
    record = read_record(path, VERSION)
    inquiry = _INQUIRY.validate_python(record)
    every = inquiry.trajectory.messages + _MESSAGES.validate_python(record["shortened"])
    contexts = (tuple(every[position] for position in context) for context in record["contexts"])
    turns = [replace(turn, context=context) for turn, context in zip(inquiry.trajectory.turns, contexts, strict=True)]
    return replace(inquiry, trajectory=replace(inquiry.trajectory, turns=turns))
