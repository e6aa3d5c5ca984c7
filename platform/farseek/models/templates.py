"""What a model's own chat template says about its prompts, read without importing transformers."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

from farseek.models.hub import TEMPLATE_FILES, find_model_file, read_json_object

_PROBE_SYSTEM = "probe system message"
_PROBE_TOOL = {"type": "function", "function": {"name": "probe", "description": "probe", "parameters": {}}}
_TOOLS_SECTION = re.compile(rf"{_PROBE_SYSTEM}\s*(.*?)<\|im_end\|>", re.DOTALL)
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
_GENERATION_TAG = re.compile(r"{%-?\s*(?:end)?generation\s*-?%}")  # transformers' own tag, which writes nothing

log = logging.getLogger(__name__)


def read_thinking_prefix(model: str | Path) -> str:
    """Return the opening think tag with which the template starts every reply, or "" if it writes none."""
    for template in _read_templates(model)[:1]:
        prompt = _render_template(model, template, [{"role": "user", "content": "probe"}], tools=None)
        if match := _OPEN_THOUGHT.search(prompt):
            return match[0]
    return ""


def read_tools_prompt(model: str | Path) -> str | None:
    """Return the text with which a template lists tools, with `{tools}` in place of their schemas.

    Return None unless it asks for JSON calls between tool_call tags, the only form that farseek parses.
    """
    messages = [{"role": "system", "content": _PROBE_SYSTEM}, {"role": "user", "content": "probe"}]
    schema = json.dumps(_PROBE_TOOL)
    for template in _read_templates(model):
        section = _TOOLS_SECTION.search(_render_template(model, template, messages, tools=[_PROBE_TOOL]))
        if section and all(text in section[1] for text in (schema, "<tool_call>", '"arguments"')):
            return section[1].replace(schema, "{tools}")
    return None


def _read_templates(model: str | Path) -> list[str]:
    """The processor's template comes first. The tokenizer's can differ, as when only that one lists tools."""
    paths = [path for name in TEMPLATE_FILES if (path := find_model_file(model, name))]
    templates = [
        path.read_text("utf-8", "replace") if path.suffix == ".jinja" else read_json_object(path).get("chat_template")
        for path in paths
    ]
    return [template for template in templates if isinstance(template, str)]


def _render_template(
    model: str | Path, template: str, messages: Sequence[dict[str, str]], tools: list[dict[str, Any]] | None
) -> str:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = json.dumps  # Jinja's own sorts keys and escapes HTML
    try:
        compiled = environment.from_string(_GENERATION_TAG.sub("", template))
        return compiled.render(messages=messages, tools=tools, add_generation_prompt=True)
    except Exception as error:  # a template is a program, so it can raise anything
        log.warning("The chat template of %s does not render, so its family's layout is used: %s", model, error)
        return ""
