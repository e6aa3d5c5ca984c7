"""The register stage: puts the current model in MLflow's registry, with its parents."""

from farseek.files import read_record
from farseek.models.adapters import resolve_model_directory
from farseek.models.hub import MERGE, MERGE_VERSION
from farseek.stages.job import Job, Outcome
from farseek.tracking import ALIAS


def run(job: Job) -> Outcome:
    folder = resolve_model_directory(job.settings.model or "")  # an adapter is registered merged
    lineage = {}
    for stage, model in job.models.items():
        lineage[f"lineage.{stage}"] = model
        if model == job.settings.model:  # a later one is a merge that was not promoted
            break
    if (folder / MERGE).exists():
        report = read_record(folder / MERGE, MERGE_VERSION)
        lineage |= {f"parent.{key}": str(report[key]) for key in ("vision", "text", "text_weight")}
    uri = job.run.register(folder, job.settings.name, lineage)
    return Outcome({"model": uri}, notes=[f"Registered as {uri}, which is now models:/{job.settings.name}@{ALIAS}."])
