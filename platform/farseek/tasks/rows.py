"""From rows of raw values to checked tasks."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from farseek.errors import InputError
from farseek.tasks import fields
from farseek.tasks.benchmarks import adapt_cells
from farseek.tasks.columns import Cell, MappedRow, collect_cells, map_columns
from farseek.tasks.embedded import is_embedded_image, store_embedded_image
from farseek.tasks.fields import FieldError, as_list, as_text, plain_name, shown
from farseek.tasks.formats import Rows
from farseek.tasks.instances import Unusable, describe_positions
from farseek.tasks.media import Media
from farseek.tasks.notices import Notices
from farseek.tasks.options import has_repeated_letter, names_option, parse_options, parse_stored_options
from farseek.types import Box, Task

# Bad boxes beyond both limits are no accident: the file probably uses another convention, and is refused.
MAX_BAD_BOX_COUNT = 5
MAX_BAD_BOX_SHARE = 0.1
STORED_COLUMNS = fields.ALIASES.keys() - {"secret"}  # of every row that `write_tasks` writes


@dataclass
class _Row:
    number: int
    mapped: MappedRow
    is_benchmark: bool  # published, so that the user cannot be asked to edit it
    index: str | None  # in VLMEvalKit's layout, other rows refer to this row's image by it
    is_stored: bool  # farseek wrote it


class RowConverter:
    """Converts the rows of one source. The first fault raises an InputError that names the row and the column."""

    def __init__(self, source: str, media: Media, notices: Notices, is_benchmark: bool) -> None:
        self.source = source
        self.media = media
        self.notices = notices
        self.is_benchmark = is_benchmark
        self._box_errors: list[tuple[int, FieldError]] = []

    def convert(self, raw_rows: Rows) -> list[Task]:
        rows = list(self._map_rows(raw_rows))
        _resolve_image_references(rows)
        tasks = []
        for position, row in enumerate(rows, 1):
            with self._locate_errors(row.number):
                tasks.append(self._build_task(row, default_id=str(position)))
        self._check_box_errors(box_count=sum("box" in row.mapped.cells for row in rows))
        return self._distinguish_instances(rows, self._make_ids_unique(rows, tasks))

    @contextmanager
    def _locate_errors(self, number: int) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            raise InputError(f"{self.source}, row {number}, {error}") from None
        except RecursionError:
            raise InputError(f"{self.source}, row {number}: a value is nested too deeply") from None

    def _map_rows(self, raw_rows: Rows) -> Iterator[_Row]:
        for number, raw_row in raw_rows:
            if not isinstance(raw_row, dict):
                raise InputError(f"{self.source}, row {number}: a task is an object with fields, not {shown(raw_row)}")
            with self._locate_errors(number):
                cells = collect_cells(raw_row)
                if cells:
                    yield self._map_row(number, cells, is_stored=raw_row.keys() == STORED_COLUMNS)

    def _map_row(self, number: int, cells: dict[str, Cell], is_stored: bool) -> _Row:
        adapted = adapt_cells(cells)
        mapped = map_columns(adapted.cells, is_strict=not (self.is_benchmark or adapted.has_known_columns))
        for column in adapted.ignored_columns + mapped.ignored_columns:
            self.notices.ignore_column(column)
        if "images" in mapped.cells:  # stored now, so that only one row's images are in memory at a time
            cell = mapped.cells["images"]
            mapped.cells["images"] = Cell(cell.column, _parse_cell(cell, _store_embedded_images))
        is_benchmark = self.is_benchmark or adapted.is_benchmark or "question_id" in cells
        index = str(cells["index"].value).strip() if "index" in cells else None
        return _Row(number, mapped, is_benchmark, index, is_stored)

    def _build_task(self, row: _Row, default_id: str) -> Task:
        cells = row.mapped.cells
        parsers: dict[str, Callable[[Any], Any]] = {
            "images": self.media.images,
            "audio": self.media.audio,
            "trajectory": self.media.trajectory,
            "provenance": fields.as_json,
            "checklist": lambda value: fields.as_answers(value, single=False),
            "secret": bool,
            "answers": lambda value: fields.as_answers(value, single=plain_name(cells["answers"].column) != "answers"),
            "category": lambda value: unicodedata.normalize("NFC", as_text(value)),  # scores group by it
        }
        values: dict[str, Any] = {
            name: _parse_cell(cell, parsers.get(name, as_text))
            for name, cell in cells.items()
            if name not in ("box", "options")
        }
        values.setdefault("id", default_id)
        task = Task(**values)
        if "trajectory" in cells and task.trajectory is None:
            self.notices.ignore_column(cells["trajectory"].column)
        if not (task.question or task.description):
            found = [cell.column for cell in cells.values()] + row.mapped.ignored_columns
            raise FieldError("question", f"a task needs a question or a description; found {shown(found)}")
        task = self._add_box(self._add_options(task, row), row)
        if (task.description or task.box) and len(task.images) != 1:
            needs = "description" if task.description else "box"
            raise FieldError("images", f"a {needs} needs exactly one image, not {len(task.images)}")
        return task

    def _add_options(self, task: Task, row: _Row) -> Task:
        cell = row.mapped.cells.get("options")
        if cell is None:
            return task
        try:
            options = _parse_cell(cell, parse_stored_options if row.is_stored else parse_options)
        except FieldError:
            items = as_list(cell.value)
            if not (row.is_benchmark and task.question and all(isinstance(item, str) for item in items)):
                raise
            self.notices.add("appended options that cannot be split to the question, as written", f"row {row.number}")
            return replace(task, question="\n".join([task.question, *map(str.strip, items)]))
        if has_repeated_letter(options):
            self.notices.add("joined options that share a letter", f"row {row.number}")
        if task.answers and not any(names_option(answer, options) for answer in task.answers):
            if not row.is_stored:
                problem = f"{shown(task.answers[0])} is neither an option's letter nor its text"
                raise FieldError("answers", f"{problem} (the options are read from {cell.column})")
            self.notices.add("kept rows whose answer is none of their options", f"row {row.number}")
        return replace(task, options=options)

    def _add_box(self, task: Task, row: _Row) -> Task:
        cell = row.mapped.cells.get("box")
        box = _parse_cell(cell, fields.parse_box) if cell else None
        if cell is None or box is None:
            return task
        size = self.media.size(task.images[0]) if len(task.images) == 1 else None
        problem = fields.find_box_problem(box, size)
        if problem is None:
            return replace(task, box=box)
        error = FieldError(cell.column, problem)
        if not task.question:
            raise error
        self._box_errors.append((row.number, error))
        self.notices.add("kept only the question of rows whose box is unusable", f"row {row.number} ({problem})")
        return replace(task, description=None)  # without its box, the description would mean "not found"

    def _check_box_errors(self, box_count: int) -> None:
        error_count = len(self._box_errors)
        if error_count > max(MAX_BAD_BOX_COUNT, MAX_BAD_BOX_SHARE * box_count):
            number, error = self._box_errors[0]
            raise InputError(f"{self.source}, row {number}, {error}; {error_count} of {box_count} boxes are unusable")

    def _make_ids_unique(self, rows: list[_Row], tasks: list[Task]) -> list[Task]:
        original_ids = {task.id for task in tasks}
        first_numbers: dict[str, int] = {}
        repeat_counts: Counter[str] = Counter()
        unique_tasks = []
        for row, task in zip(rows, tasks, strict=True):
            if task.id not in first_numbers:
                first_numbers[task.id] = row.number
                unique_tasks.append(task)
                continue
            repeat_counts[task.id] += 1
            new_id = f"{task.id}~{repeat_counts[task.id] + 1}"
            if not row.is_benchmark or new_id in original_ids:
                raise InputError(
                    f"{self.source}, row {row.number}, id: {shown(task.id)} is a duplicate of "
                    f"row {first_numbers[task.id]}'s id"
                )
            self.notices.add("appended a number to repeated ids", f"row {row.number}")
            unique_tasks.append(replace(task, id=new_id))
        return unique_tasks

    def _distinguish_instances(self, rows: list[_Row], tasks: list[Task]) -> list[Task]:
        """Add positions to the classes of a table of labeled boxes. Descriptions that a user wrote stay as they are."""
        instances: dict[str, tuple[tuple[str, str], Box]] = {}  # by task id
        written_boxes: defaultdict[tuple[str, str], set[Box | None]] = defaultdict(set)
        for row, task in zip(rows, tasks, strict=True):
            if not task.description:
                continue
            key = (task.images[0], fields.normalize_label(task.description))
            if task.box and row.mapped.is_instance and not task.question:
                instances[task.id] = (key, task.box)
                continue
            if written_boxes[key] - {task.box}:
                self.notices.add("kept rows that give an earlier row's description another box", f"row {row.number}")
            written_boxes[key].add(task.box)
        positions = describe_positions([key for key, _ in instances.values()], [box for _, box in instances.values()])
        suffixes = dict(zip(instances, positions, strict=True))
        distinct_tasks = []
        for row, task in zip(rows, tasks, strict=True):
            suffix = suffixes.get(task.id)
            if isinstance(suffix, Unusable):
                self.notices.add(suffix.value, f"row {row.number}")
            else:
                distinct_tasks.append(replace(task, description=f"{task.description}{suffix}") if suffix else task)
        return distinct_tasks


def _parse_cell[T](cell: Cell, parse: Callable[[Any], T]) -> T:
    try:
        return parse(cell.value)
    except InputError as error:
        raise FieldError(cell.column, error) from None


def _store_embedded_images(value: object) -> list[object]:
    return [store_embedded_image(item) if is_embedded_image(item) else item for item in as_list(value)]


def _resolve_image_references(rows: list[_Row]) -> None:
    """In VLMEvalKit's layout, an `image` that equals another row's `index` stands for that row's images."""
    images_by_index = {row.index: row.mapped.cells["images"] for row in rows if "images" in row.mapped.cells}
    for row in rows:
        cell = row.mapped.cells.get("images")
        if row.index is not None and cell and len(cell.value) == 1 and str(cell.value[0]).strip() != row.index:
            row.mapped.cells["images"] = images_by_index.get(str(cell.value[0]).strip(), cell)
