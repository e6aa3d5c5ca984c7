"""The merge stage: blends in a text model at each weight, and keeps the best on the development tasks."""

import logging
import math
import shutil
import statistics
from collections.abc import Mapping, Sequence

from farseek.learning.merge import merge
from farseek.models.hub import MERGE
from farseek.stages.job import Job, Outcome
from farseek.stages.validation import dev_scores

UNMERGED = "unmerged"

log = logging.getLogger(__name__)


def run(job: Job) -> Outcome:
    settings, kept, trials = job.settings, job.folder / "model", job.folder / ".trials"
    models = {UNMERGED: settings.model or ""}
    for draft in list(trials.glob(".*")):  # what a killed run was writing
        shutil.rmtree(draft)
    for weight in settings.text_weights:
        folder = trials / f"weight-{weight:g}"
        if not folder.exists():
            log.info(merge(models[UNMERGED], settings.text_model or "", folder, weight).summary())
        models[folder.name] = str(folder)
    scores = dev_scores(job, models)
    means = {label: statistics.fmean(own) for label, own in scores.items()}
    measure = "accuracy" if settings.agent == "reasoner" else "IoU"
    job.record({f"dev_{measure.lower()}/{label}": mean for label, mean in means.items()})

    best, is_better = choose(scores)
    promoted = is_better or settings.merge_promotion == "always"
    shutil.rmtree(kept, ignore_errors=True)  # from an attempt that stopped just after this point
    (trials / best).rename(kept)
    shutil.rmtree(trials)
    job.run.log_file(kept / MERGE)
    figures = ", ".join(f"{label} {mean:.3f}" for label, mean in means.items())
    verdict = f"promoted {best}" if promoted else "no merge scores higher, so later stages use the unmerged model"
    task_count = len(job.files.scored(settings, "dev_tasks"))
    compared_count = len(scores[UNMERGED])
    notes = [f"Development {measure} on {compared_count:,} tasks: {figures}; {verdict}."]
    if compared_count < task_count:
        notes.append(f"{task_count - compared_count:,} dev_tasks failed and were left out of that comparison.")
    return Outcome({"model": str(kept) if promoted else models[UNMERGED]}, str(kept), notes=notes)


def choose(scores: Mapping[str, Sequence[float]]) -> tuple[str, bool]:
    """The best merge, and whether it scores higher than the unmerged model. A tie is no evidence for a merge."""
    totals = {label: math.fsum(task_scores) for label, task_scores in scores.items()}
    unmerged_total = totals.pop(UNMERGED)
    best = max(totals, key=lambda label: totals[label])
    return best, totals[best] > unmerged_total
