"""Prints docs/commands.md from the commands themselves."""

from collections.abc import Iterator
from typing import Any

import typer

from farseek.cli.main import app

HEAD = """# Commands

`KEY=VALUE` is any [setting](settings.md). Data goes to standard output, and progress to standard error. Bad input
gives one message and a non-zero exit. `make format` writes this page from the code.
"""


def commands() -> str:
    return HEAD + "".join(_sections(typer.main.get_command(app), "farseek"))


def _sections(command: Any, name: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for own, inner in command.commands.items():
            yield from _sections(inner, f"{name} {own}")
    else:
        context = command.context_class(command, info_name=name, terminal_width=116, max_content_width=116)
        yield f"\n## {name}\n\n```\n{command.get_help(context)}\n```\n"


if __name__ == "__main__":
    print(commands(), end="")
