"""`farseek compare`."""

import json
import uuid
from pathlib import Path

from farseek.evaluation.results import Results
from farseek.evaluation.summary import compare
from farseek.tracking import Run


def compare_and_report(first: Path, second: Path, as_json: bool) -> None:
    found = compare(Results(first), Results(second))
    low, high = found["interval"] or (None, None)
    with Run("compare", uuid.uuid4().hex).active() as run:
        run.log_settings({"a": str(first.absolute()), "b": str(second.absolute()), "measure": found["measure"]})
        figures = {key: found[key] for key in ("a", "b", "difference", "tasks")} | {"low": low, "high": high}
        figures |= {key: len(found[key]) for key in ("gained", "lost")}
        run.log_metrics({name: value for name, value in figures.items() if value is not None})
    if as_json:
        print(json.dumps(found))
        return
    print(f"{found['measure']} on {found['tasks']:,} tasks\n  {found['a']:.3f}  {first}\n  {found['b']:.3f}  {second}")
    interval = "too few independent tasks for an interval" if low is None else f"95% interval {low:+.3f} to {high:+.3f}"
    print(f" {found['difference']:+.3f}  {interval}")
    if found["not_found"]:
        print(
            "Absent regions are scored apart: {:.0%} were called absent in the first, and {:.0%} in the second.".format(
                *found["not_found"]
            )
        )
    if any(found["errors"]):
        print("Errors count as misses: {} in the first, and {} in the second.".format(*found["errors"]))
    if any(found["failed_searches"]):
        counts = "{} in the first, and {} in the second".format(*found["failed_searches"])
        print(f"Searches without a valid answer: {counts}.")
    if any(found["training_overlap"]):
        shares = "{:.0%} in the first, and {:.0%} in the second".format(*found["training_overlap"])
        print(f"Tasks that show one of the model's training images: {shares}.")
    if any(found["unverified"]):
        counts = "{} in the first, and {} in the second".format(*found["unverified"])
        print(f"Unverified results of an earlier release: {counts}. Rerunning `farseek eval` checks and rescores them.")
    if found["unpaired"]:
        print(f"{found['unpaired']:,} tasks are in only one of them, and are left out.")
    for key, meaning in ("gained", "Right only in the second"), ("lost", "Right only in the first"):
        print(f"{meaning} ({len(found[key]):,}): {', '.join(found[key])}")
