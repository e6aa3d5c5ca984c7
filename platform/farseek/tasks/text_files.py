"""Opening a user's text file, with errors that name it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from farseek.errors import InputError


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open `path` as UTF-8, UTF-16 or UTF-32. A decoding error within the context becomes an InputError."""
    try:
        with path.open("rb") as binary_file:
            encoding = json.detect_encoding(binary_file.read(4))
        with path.open(encoding=encoding) as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}, line {_find_undecodable_line(path)}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def _find_undecodable_line(path: Path) -> int:
    with path.open(encoding="utf-8", errors="replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
