"""How to reach a remote model."""

import os
import re
from typing import Literal

from farseek.config.section import Section, Url, Variable
from farseek.errors import InputError


class Endpoint(Section):
    base_url: Url | None = None
    """An OpenAI-compatible endpoint, such as `http://localhost:8000/v1`."""
    api_key_env: Variable | None = None
    """The variable that holds the key. OpenAI, Gemini and OpenRouter each have their usual one."""
    api: Literal["chat", "responses"] = "chat"
    """`chat` still uses `responses` for requests with tools at OpenAI, and wherever a model asks for it."""
    effort: str | None = None
    """How hard a reasoning model thinks, such as `low`."""


class Helper(Endpoint):
    model: str | None = None
    """A name at `base_url`, or at OpenAI."""


def key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise InputError(f"{variable} holds characters that no key has")
    return key
