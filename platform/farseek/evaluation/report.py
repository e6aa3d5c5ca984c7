"""The report: one HTML file that needs no other, and no network."""

import base64
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from farseek.evaluation.results import Result
from farseek.evaluation.summary import list_caveats
from farseek.evaluation.views import pictures_in
from farseek.files import atomically

PAGES = Path(__file__).parents[1] / "pages"
PICTURE_BYTES = 100 * 2**20  # past this, a browser is slow to open it


def write_report(path: Path, title: str, summary: dict[str, Any], results: Sequence[Result], pictures: Path) -> None:
    shown, room = {}, PICTURE_BYTES
    for result in sorted(results, key=lambda result: result.correct):  # misses are what people open
        for asset in pictures_in(result.episode) if result.episode else ():
            if asset not in shown and room > 0 and (file := pictures / f"{asset}.jpg").exists():
                shown[asset] = f"data:image/jpeg;base64,{base64.b64encode(file.read_bytes()).decode()}"
                room -= len(shown[asset])
    rows = [_build_row(result) for result in results]
    seconds = statistics.fmean(result.seconds for result in results)
    template = jinja2.Environment(loader=jinja2.FileSystemLoader(PAGES), autoescape=True).get_template("report.html")
    page = template.render(
        title=title, summary=summary, caveats=list_caveats(summary), seconds=seconds, results=rows, pictures=shown
    )
    with atomically(path) as draft:
        draft.write_text(page, "utf-8", "replace")


def _build_row(result: Result) -> dict[str, Any]:
    verdict = "right" if result.correct else "wrong"
    if result.error or result.failure:
        verdict = "error" if result.error else "failed"
    flags = [f"unverified {name}" for name in result.unverified]
    if result.has_training_image:
        flags.append("training image")
    return {
        "id": result.id,
        "category": result.category,
        "verdict": verdict,
        "flags": flags,
        "message": result.error or result.failure,
        "episode": result.episode,
    }
