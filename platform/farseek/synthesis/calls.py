"""The record of a pipeline's model calls, from which a later run answers the same requests for nothing."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from farseek.assets.vault import Vault
from farseek.errors import EndpointError, OutOfCalls
from farseek.files import read_record, write_record
from farseek.models.sampler import Sampler, Sampling
from farseek.synthesis.migration import get_release_call_key
from farseek.types import Message, Turn
from farseek.utils.hashing import stable_key

VERSION = 1
LOCAL_MODEL_FILE = "local_model.json"
_TURN = TypeAdapter(Turn)

Spend = Callable[[int], Awaitable[bool]]  # takes calls from the cap, or gives them back; whether there were enough


def get_call_key(model: str, messages: Sequence[Message], sampling: Sampling) -> str:
    """Hash everything that decides a reply. The names in the string literals are stored data."""
    request = {
        "model": model,
        "messages": [_describe_message(message) for message in messages],
        "max_new_tokens": sampling.max_new_tokens,
        "temperature": sampling.temperature,
        "seed": sampling.seed,
        "ignore_eos": sampling.ignore_eos,
        "tools": sampling.tools,
        "may_call": sampling.may_call,
    }
    return stable_key(request)[:32]


def _describe_message(message: Message) -> dict[str, Any]:
    return {
        "role": message.role,
        "parts": message.parts,  # strings and named tuples, which JSON writes by position
        "calls": [[call.id, call.name, call.arguments] for call in message.calls],
        "call_id": message.call_id,
        "sampled": message.sampled,
        "echo": message.echo,
    }


class Calls:
    def __init__(self, out: Path) -> None:
        self.vault = Vault(out / "calls")

    def count(self) -> int:
        return sum(1 for _ in self.vault.folder.glob("*/*.json"))

    def usage(self) -> dict[str, Counter[str]]:
        """Calls and tokens, by model."""
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for path in self.vault.folder.glob("*/*.json"):
            record = read_record(path, VERSION)
            prompt, reply = record["turn"]["usage"]
            totals[record["model"]].update(calls=1, prompt_tokens=prompt, reply_tokens=reply)
        return dict(totals)

    def set_local_model(self, name: str, digest: str) -> None:
        """Identify the hosted model `name` by `digest`, so that other weights at that path do not get its replies."""
        first_digest = self._read_local_model().get("first_digest", digest)
        record = {"name": name, "digest": digest, "first_digest": first_digest}
        write_record(self.vault.folder / LOCAL_MODEL_FILE, VERSION, record)

    def identify_model(self, name: str) -> tuple[str, bool]:
        """Return what stands for a model in keys, and whether the replies stored by 0.1.0 under `name` are its own."""
        local = self._read_local_model()
        if local and (name == local["name"] or name.startswith(f"{local['name']} ")):  # an effort may follow
            return local["digest"] + name.removeprefix(local["name"]), local["digest"] == local["first_digest"]
        return name, True

    def _read_local_model(self) -> dict[str, str]:
        path = self.vault.folder / LOCAL_MODEL_FILE
        return read_record(path, VERSION) if path.exists() else {}


class Metered:
    def __init__(self, calls: Calls, spend: Spend, sampler: Sampler, model: str) -> None:
        self.vault, self.spend, self.sampler, self.model, self.lens = calls.vault, spend, sampler, model, sampler.lens
        self._model_identity, self._owns_release_replies = calls.identify_model(model)
        self._asking: dict[str, asyncio.Future[Turn]] = {}

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn:
        key = get_call_key(self._model_identity, messages, sampling)
        if key not in self._asking:  # rows that need the same reply at the same moment share one call
            self._asking[key] = asyncio.ensure_future(self._get_reply(key, messages, sampling))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        return await asyncio.shield(self._asking[key])

    async def _get_reply(self, key: str, messages: Sequence[Message], sampling: Sampling) -> Turn:
        name = _get_record_name(key)
        path = self.vault.find(name)
        if not path and self._owns_release_replies:
            path = self.vault.find(_get_record_name(get_release_call_key(self.model, messages, sampling)))
        if not path:
            await self._call_model(name, messages, sampling)
            path = self.vault.folder / name
        # Always as it was stored, so that every later request is the same in this run and the next.
        return _TURN.validate_python(read_record(path, VERSION)["turn"])

    async def _call_model(self, record_name: str, messages: Sequence[Message], sampling: Sampling) -> None:
        if not await self.spend(1):
            raise OutOfCalls("max_calls is used up")
        try:
            turn = await self.sampler.sample(messages, sampling)
        except EndpointError:
            await self.spend(-1)
            raise
        turn = replace(turn, tokens=None, usage=turn.counted)
        record = {"version": VERSION, "model": self.model, "turn": _TURN.dump_python(turn)}
        self.vault.claim(record_name, json.dumps(record).encode())


def _get_record_name(key: str) -> str:
    return f"{key[:2]}/{key}.json"
