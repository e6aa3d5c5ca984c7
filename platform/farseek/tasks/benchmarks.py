"""Public sets whose rows are not task records. Each is recognised by its fields, and rewritten as one."""

import base64
import hashlib
import itertools
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from farseek.errors import InputError
from farseek.tasks.columns import Cell
from farseek.tasks.embedded import is_embedded_image
from farseek.tasks.fields import FIELDS, FieldError, as_answers, as_list, as_text, is_blank, shown

Row = dict[str, Any]

_BASE64 = re.compile(r"[A-Za-z0-9+/]{8,}=*")


class AdaptedRow(NamedTuple):
    cells: dict[str, Cell]
    ignored_columns: list[str]  # those whose field the adapter filled from other columns
    is_benchmark: bool
    has_known_columns: bool  # the set's other columns are known not to be part of its tasks


class _RecordingRow(dict[str, Any]):
    """Records the names that an adapter reads, so that the others can be listed as ignored."""

    def __init__(self, row: Row) -> None:
        super().__init__(row)
        self.read_names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read_names.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read_names.add(name)
        return super().get(name, default)


def adapt_cells(cells: dict[str, Cell]) -> AdaptedRow:
    """A benchmark's row under the usual names. Columns that its adapter does not read stay as they are."""
    for names, adapt in ADAPTERS.items():
        if not all(name in cells for name in names):
            continue
        row = _RecordingRow({name: cell.value for name, cell in cells.items()})
        try:
            values = adapt(row)
        except InputError as error:
            raise FieldError(names[0], error) from None
        if values is None:
            continue
        adapted = {name: Cell(name, value) for name, value in values.items() if not is_blank(value)}
        filled_fields = {FIELDS[name] for name in adapted}
        unread = {name: cell for name, cell in cells.items() if name not in row.read_names}
        kept = {name: cell for name, cell in unread.items() if FIELDS.get(name) not in filled_fields}
        ignored_columns = [cell.column for name, cell in unread.items() if name not in kept]
        return AdaptedRow(kept | adapted, ignored_columns, True, adapt not in (_adapt_vlmevalkit, _targets))
    return AdaptedRow(cells, [], False, False)


def decrypted(value: object, password: str) -> Any:
    """Base64 of the text XORed with the password's SHA-256 digest, repeated. Lists go item by item."""
    if isinstance(value, list) or str(value).startswith("["):
        return [decrypted(item, password) for item in as_list(value)]
    key = itertools.cycle(hashlib.sha256(password.encode()).digest())
    try:
        return bytes(a ^ b for a, b in zip(base64.b64decode(str(value), validate=True), key, strict=False)).decode()
    except ValueError:
        raise InputError("the row does not decrypt with its benchmark's password") from None


def _secret(row: Row, password: str) -> Row:
    """Copies of these sets also go round already decrypted. Base64 holds no space, and no question lacks one."""
    plain = {name: row[name] for name in ("question", "answer", "checklist") if name in row}
    if _BASE64.fullmatch(str(row["question"])):
        plain = {name: decrypted(value, password) for name, value in plain.items()}
    return plain | {"id": row.get("id"), "canary": password}


def _browsing(row: Row) -> Row:
    """MM-BrowseComp and VisBrowse."""
    about = {"images": row.get("images") or row.get("image"), "category": row.get("category") or row.get("domain")}
    return _secret(row, as_text(row["canary"])) | about


def _mmsearch_plus(row: Row) -> Row | None:
    if not ("img_1" in row or _BASE64.fullmatch(str(row["question"]))):
        return None
    images = [row[name] for number in range(1, 6) if (name := f"img_{number}") in row]
    return _secret(row, "MMSearch-Plus") | {"images": images, "category": row.get("category")}


def _mmsearch(row: Row) -> Row:
    answers = as_answers(row["gt_answer"], single=True) + as_answers(row.get("alternative_gt_answers"), single=False)
    about = {"id": row.get("sample_id"), "image": row.get("query_image"), "category": row.get("area")}
    return {"question": row["query"], "answers": list(answers), **about}


def _omni_deepsearch(row: Row) -> Row:
    chain = as_list(row.get("golden_path"))
    if len(chain) == 1 and isinstance(chain[0], str):
        chain = re.split(r"\s*(?:-+>|→)\s*", chain[0])
    return {
        **{name: row.get(name) for name in ("question", "answer")},
        "id": row.get("sample_id"),
        "audio": row.get("audio_files") or row.get("audio_file"),
        "category": row["task_category"],
        "provenance": {"clips": [{"label": chain[0]}]} if chain and isinstance(chain[0], str) else None,
    }


def _vstar(row: Row) -> Row:
    question, *lines = str(row["text"]).splitlines()
    options = [line for line in lines if re.match(r"\([A-Z]\)", line)]
    return {"question": question, "options": options, "answer": row["label"]}


def _adapt_vlmevalkit(row: Row) -> Row | None:
    """HR-Bench, TreeBench and MME-RealWorld on the hub, and other tables in VLMEvalKit's layout."""
    has_options = "multi_choice_options" in row or ("a" in row and "b" in row)
    image_column = "bytes" if "bytes" in row else "image"
    image = dict.get(row, image_column)
    has_base64 = isinstance(image, str) and any(map(is_embedded_image, as_list(image)))
    has_layout = has_options or has_base64 or str(image).isdecimal()
    if not (has_layout or "hint" in row):
        return None  # a user's own table with pandas' `index` column
    question = as_text(row["question"])
    if "hint" in row:
        question = f"Hint: {as_text(row['hint'])}\n{question}"
    # A hint alone must not change where an id comes from: rows without one are numbered by position.
    task_id = row["index"] if has_layout and "id" not in row else row.get("id")
    return _targets(row) | {"id": task_id, "question": question, "image": row.get(image_column)}


def _keep_row(row: Row) -> Row:
    """InSight-o3's training sets use the usual names, beside columns that describe how they were made."""
    return {}


def _targets(row: Row) -> Row:
    boxes = [box for box in as_list(row.get("target_instances")) if isinstance(box, list)]
    return {"provenance": json.dumps({"regions": boxes})} if boxes else {}


def _visual_probe(row: Row) -> Row:
    question = str(row["problem"]).replace("<image>", "")
    about = {"id": row.get("doc_id"), "images": row.get("images"), "category": row.get("data_source")}
    return {"question": question, "answer": row["solution"], **about}


def _chartqa(row: Row) -> Row:
    name = str(row["imgname"])
    image = name if "/" in name else f"png/{name}"
    return {"image": image, "question": row["query"], "answer": row["label"], "category": row.get("question_kind")}


def _fvqa(row: Row) -> Row:
    match row["prompt"], row["reward_model"]:
        case [*_, {"content": str(question)}], {"ground_truth": truth, **rest} if truth is not None:
            answers = as_answers(truth, single=True) + as_answers(rest.get("candidate_answers"), single=False)
        case _:
            raise InputError(f"must be a list of messages beside a ground truth, not {shown(row['prompt'])}")
    return {
        "id": row.get("data_id"),
        "images": row.get("images"),
        "question": question.replace("<image>", ""),
        "answers": list(dict.fromkeys(answers)),
        "category": row.get("category") or row.get("data_source"),
    }


# The fields that give a set away; the first is the one that an error names.
ADAPTERS: dict[tuple[str, ...], Callable[[Row], Row | None]] = {
    ("question", "canary"): _browsing,
    ("question", "num_images"): _mmsearch_plus,
    ("query", "gt_answer"): _mmsearch,
    ("question", "task_category", "audio_file"): _omni_deepsearch,
    ("question", "task_category", "audio_files"): _omni_deepsearch,
    ("text", "label", "question_id"): _vstar,
    ("core_target_bbox", "question"): _keep_row,
    ("region_description", "question_id", "bbox"): _keep_row,
    ("question", "index"): _adapt_vlmevalkit,
    ("target_instances", "question"): _targets,
    ("problem", "solution", "images"): _visual_probe,
    ("imgname", "query", "label"): _chartqa,
    ("prompt", "reward_model"): _fvqa,
}
