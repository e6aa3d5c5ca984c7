"""What an agent needs from whatever generates its replies."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from farseek.models.lens import Lens
from farseek.types import LATEST_PROMPT_VERSION, Message, Turn


@dataclass(frozen=True)
class Sampling:
    """How to draw one reply. There is no top-p or top-k: either would bias the importance ratio."""

    max_new_tokens: int  # 0 leaves it to an endpoint
    temperature: float | None = 0.0  # None leaves it to an endpoint, and is greedy for a local model
    seed: int = 0
    ignore_eos: bool = False
    tools: tuple[dict[str, Any], ...] = ()  # function schemas
    may_call: bool = True
    prompt_version: int = LATEST_PROMPT_VERSION  # how a local model's prompt is laid out; endpoints ignore it


class Sampler(Protocol):
    lens: Lens

    async def sample(self, messages: Sequence[Message], sampling: Sampling) -> Turn: ...


def derive_seed(*parts: int | str) -> int:
    """A seed that depends only on what it is for, and not on the order in which work happens to run.

    Only exact ints and strings are accepted: the `repr()` of any other object changes when its class is renamed.
    """
    for part in parts:
        if type(part) not in (int, str):
            raise TypeError(f"derive_seed takes ints and strings, not {type(part).__name__}; pass its stable_key")
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
