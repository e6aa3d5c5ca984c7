"""Running a recipe from the command line, and its closing summary."""

import shlex
import sys
from collections.abc import Mapping, Sequence

from farseek.config.loading import Recipe
from farseek.config.settings import listed
from farseek.serving import stage
from farseek.stages.job import Outcome
from farseek.stages.runner import run_recipe
from farseek.tasks.reading import read_tasks
from farseek.tracking import dashboard_hint

COLUMNS = {
    "iou": ("  IoU", ".3f"),
    "recall": ("IoU >= 0.5", ">10.0%"),
    "not_found": ("not found", ">9.0%"),
    "accuracy": ("accuracy", ">8.1%"),
    "errors": ("errors", ">6.0f"),
    "failed_searches": ("failed searches", ">15.0f"),
    "training_overlap": ("training images", ">15.0%"),
}


def run_and_report(recipe: Recipe) -> None:
    outcomes = run_recipe(recipe, {"serve": stage.run})
    if scores := {label: own for outcome in outcomes for label, own in outcome.scores.items()}:
        print(format_score_table(scores))
    if errors := sum(outcome.errors for outcome in outcomes):
        print(f"\n{errors:,} episodes failed and count as misses; the same command tries only those again.")
    print("", *(note for outcome in outcomes for note in [*outcome.notes, outcome.unfinished] if note), sep="\n")
    print("\nTry next:\n", *(f"  {command}" for command in _next_commands(outcomes)), sep="\n")


def format_score_table(scores: Mapping[str, Mapping[str, float]]) -> str:
    """One row for each model. A cell is blank where a model lacks that metric."""
    has_overlap = any(metrics.get("training_overlap") for metrics in scores.values())
    heading = "On tasks that include the model's training images:" if has_overlap else "On test tasks:"
    width = max(map(len, ["model", *scores]))
    columns = {key: column for key, column in COLUMNS.items() if any(key in metrics for metrics in scores.values())}
    rows = [["model".ljust(width), *(title for title, _ in columns.values())]]
    for label, metrics in scores.items():
        cells = [
            format(metrics[key], spec) if key in metrics else " " * len(title) for key, (title, spec) in columns.items()
        ]
        rows.append([label.ljust(width), *cells])
    return "\n".join(["", heading, "", *(f"  {'  '.join(row)}".rstrip() for row in rows)])


def _next_commands(outcomes: Sequence[Outcome]) -> list[str]:
    latest = {key: value for outcome in outcomes for key, value in outcome.settings.items()}
    program = sys.argv[0] if sys.argv[0].endswith("farseek") else "farseek"
    commands = []
    if (model := latest.get("model")) and latest.get("agent") == "reasoner":
        commands.append([program, "ask", "QUESTION", f"reasoner.model={model}", "library=LIBRARY"])
    elif model:
        tasks = [task for source in listed(latest.get("test_tasks"))[:1] for task in read_tasks(source, False)]
        example = next(([t.images[0], t.description] for t in tasks if t.description), ["IMAGE", "DESCRIPTION"])
        commands += [[program, "locate", *example, f"model={model}"], [program, "serve", f"model={model}"]]
    return [*map(shlex.join, commands), dashboard_hint()]
