"""A merge from start to finish: check, plan, write, report."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from farseek.errors import FarseekError, InputError
from farseek.files import atomically, is_vacant, refuse_url, write_record
from farseek.learning.merge.pair import check_pair
from farseek.learning.merge.parent import TIE, Parent, tie_flags
from farseek.learning.merge.plan import Plan, make_plan
from farseek.learning.merge.storage import write_json
from farseek.models.hub import MERGE, MERGE_VERSION, copy_description


@dataclass(frozen=True)
class Report:
    vision: str
    text: str
    text_weight: float
    merged_tensors: int
    kept_tensors: int  # the vision tower and its adapter
    merged_rows: int  # of the embeddings, and likewise of the head
    kept_rows: int
    tokenisers_compared: bool
    head_untied: bool  # the vision model tied its head to its embeddings, and the result does not

    def summary(self) -> str:
        lines = [
            f"Merged {self.merged_tensors} language tensors as "
            f"{1 - self.text_weight:g} * {self.vision} + {self.text_weight:g} * {self.text}.",
            f"Kept {self.kept_tensors} vision tensors unchanged.",
            f"Blended {self.merged_rows:,} vocabulary rows, and kept {self.kept_rows:,} "
            "that only the vision model has.",
        ]
        if not self.tokenisers_compared:
            lines.append("A parent has no tokeniser, so rows were matched by position.")
        if self.head_untied:
            lines.append("The output head is now separate from the embeddings, as the text model's is.")
        return "\n".join(lines)


def merge(
    vision: str | Path,
    text: str | Path,
    out: Path,
    text_weight: float = 0.2,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Write the vision model to `out`, with `text_weight` of the text model in its language weights.

    Models are folders or hub names. `progress` gets the bytes written so far and their total.
    """
    if not 0 <= text_weight <= 1:
        raise InputError(f"the text weight must be between 0 and 1, not {text_weight}")
    refuse_url(out)
    if not is_vacant(out):
        raise InputError(f"{out} already exists and is not an empty folder")
    check_pair(vision, text)
    ours, theirs = Parent.open(vision), Parent.open(text)
    plan = make_plan(ours, theirs)
    report = _report(ours, theirs, text_weight, plan)

    from farseek.learning.merge.weights import write_weights  # imports torch, which no refusal waits for

    try:
        with atomically(out.resolve()) as draft:
            draft.mkdir()
            _copy_settings(ours, plan.tied, draft)
            write_weights(plan.merged + plan.kept, text_weight, draft, progress or (lambda *_: None))
            write_record(draft / MERGE, MERGE_VERSION, asdict(report))
    except OSError as error:
        raise FarseekError(f"cannot write {out}: {error}") from error
    return report


def _copy_settings(vision: Parent, tied: bool, folder: Path) -> None:
    """Copy the config, processor, tokeniser and generation files."""
    copy_description(vision.folder, folder)
    if tie_flags(vision.config) != {tied}:
        config = {**vision.config, TIE: tied}
        if config.get("text_config"):
            config["text_config"] = {**config["text_config"], TIE: tied}
        write_json(folder / "config.json", config)


def _report(vision: Parent, text: Parent, text_weight: float, plan: Plan) -> Report:
    kept_rows = plan.text_rows.count(None)
    return Report(
        vision=vision.name,
        text=text.name,
        text_weight=text_weight,
        merged_tensors=len(plan.merged),
        kept_tensors=len(plan.kept),
        merged_rows=len(plan.text_rows) - kept_rows,
        kept_rows=kept_rows,
        tokenisers_compared=bool(vision.tokens and text.tokens),
        head_untied=vision.tied and not plan.tied,
    )
