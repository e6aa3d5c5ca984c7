"""Rows of CSV and TSV files. Files are streamed, since cells may hold whole images."""

import csv
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from farseek.errors import InputError
from farseek.tasks.benchmarks import ADAPTERS
from farseek.tasks.columns import describes_task
from farseek.tasks.fields import FIELDS, plain_name, shown
from farseek.tasks.notices import Notices
from farseek.tasks.text_files import open_text

TITLE_ROWS = 20  # how far down a table's header may be
MAX_COLUMN_NAME_LENGTH = 200

csv.field_size_limit(2**31 - 1)


class _Header(NamedTuple):
    delimiter: str
    number: int
    cells: list[str]


def table_rows(
    path: Path, columns: Collection[str] = (), *, notices: Notices | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, numbered as a spreadsheet shows them. Every cell stays text.

    A table of anything but tasks is known by one of `columns`.
    """
    notices = notices or Notices()
    header = _find_header(path, columns)
    names = _name_columns(header.cells)
    number = 0
    with open_text(path) as file:
        try:
            for number, cells in enumerate(_parse_cells(file, header.delimiter, strict=True), 1):
                if number > header.number and cells != header.cells:
                    _check_cells(cells, header, f"{path}, row {number}")
                    yield number, dict(zip(names, cells, strict=False))
                elif number != header.number and "".join(cells).strip():
                    notices.add("skipped rows that precede or repeat the header", f"row {number}")
        except csv.Error as error:
            raise InputError(
                f"{path}, row {number + 1}: a double quote is out of place ({error}); "
                "put a cell that starts with one in double quotes, and double the quotes inside it"
            ) from None


def describes_rows(columns: Iterable[str]) -> bool:
    """Whether rows with these columns can be tasks."""
    names = {plain_name(column) for column in columns if len(column) <= MAX_COLUMN_NAME_LENGTH}
    return describes_task(names) or any(map(names.issuperset, ADAPTERS))


def _parse_cells(lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _name_columns(cells: list[str]) -> list[str]:
    """A distinct name for each column, so that none hides another."""
    counts = Counter(cells)
    return [
        cell if cell.strip() and counts[cell] == 1 else f"{cell} (column {number})".strip()
        for number, cell in enumerate(cells, 1)
    ]


def _check_cells(cells: list[str], header: _Header, location: str) -> None:
    if any(cell.strip() for cell in cells[len(header.cells) :]):
        raise InputError(
            f"{location}: {len(cells)} cells under {len(header.cells)} headers; "
            f"put a cell that holds {header.delimiter!r} in double quotes"
        )
    multiline_cell = next((cell for cell in cells if "\n" in cell and header.delimiter in cell), None)
    if multiline_cell is None:
        return
    # Two unrelated quotes join the rows between them. Text seldom holds tabs, but two lines with commas are common.
    lines = [line for line in header.delimiter.join(cells).split("\n") if line]
    has_full_rows = all(line.count(header.delimiter) == len(header.cells) - 1 for line in lines)
    if has_full_rows and len(lines) >= (2 if header.delimiter == "\t" else 3):
        raise InputError(
            f"{location}: double quotes join {len(lines)} lines, each of which is a full row, into the cell "
            f"{shown(multiline_cell)}; put a cell that starts with a quote in double quotes, and double the quotes "
            "inside it, or use JSON Lines"
        )


def _find_header(path: Path, columns: Collection[str]) -> _Header:
    """The early row that names the most fields."""
    with open_text(path) as file:
        lines = [line[: 100 * MAX_COLUMN_NAME_LENGTH] for line in itertools.islice(file, 5 * TITLE_ROWS)]
    candidates = [
        _Header(delimiter, number, cells)
        for delimiter in ("\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|")
        for number, cells in enumerate(itertools.islice(_parse_cells(lines, delimiter, False), TITLE_ROWS), 1)
        if (any(plain_name(cell) in columns for cell in cells) if columns else describes_rows(cells))
    ]
    if not candidates:
        expected = " or a ".join(columns) or "question, a description, or a class beside a box"
        raise InputError(f"{path}: no header row names a {expected}{' column' if columns else ''}")
    known_names = {*FIELDS, *columns}
    header = max(candidates, key=lambda found: len(known_names.intersection(map(plain_name, found.cells))))
    for name, count in Counter(map(plain_name, header.cells)).items():
        if count > 1 and name in (columns or FIELDS):
            raise InputError(f"{path}, row {header.number}, {name}: two columns have this name")
    return header
