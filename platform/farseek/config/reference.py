"""Prints docs/settings.md from the settings themselves."""

import json
from typing import Literal, get_args, get_origin

from farseek.config.loading import fields

HEAD = """# Settings

Give settings in YAML, where a dot is a level of nesting, or as `key=value` after a command.
[Recipes](recipes.md) says which wins. Dotted keys, such as `lora.rank: 16`, work in YAML too.
A setting's type decides how its value is read: `out: 007` is the text 007, `steps=010` is 10, and `lr=true` is an
error. `make format` writes this page from the code.

| Key | Default | Meaning |
| --- | --- | --- |
"""


def reference() -> str:
    rows = []
    for key, field in fields().items():
        default = field.get_default(call_default_factory=True)
        kinds = [field.annotation, *get_args(field.annotation)]
        choices = [f"`{choice}`" for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
        meaning = field.description + (f" One of {', '.join(choices)}." if choices else "")
        shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        rows.append(f"| `{key}` | {shown} | {meaning} |\n")
    return HEAD + "".join(rows)


if __name__ == "__main__":
    print(reference(), end="")
