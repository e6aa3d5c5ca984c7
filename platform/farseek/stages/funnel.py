"""What a pipeline tells of its work: the rows that each filter dropped, its token use, and a sheet of samples."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from farseek.assets.store import open_store
from farseek.errors import InputError
from farseek.evaluation.pictures import contact_sheet, spread
from farseek.files import atomically, write_record
from farseek.stages.job import Job
from farseek.synthesis.calls import Calls
from farseek.synthesis.pipeline import Drop
from farseek.synthesis.samples import as_finding
from farseek.tasks.splits import Split
from farseek.types import Task

VERSION = 2  # version 1 has no `unverified`


def report(
    job: Job, tasks: Mapping[Split, Sequence[Task]], drops: Sequence[Drop], unverified_keys: Sequence[str]
) -> list[str]:
    """Writes and logs it all, and returns the lines of a summary."""
    kept, usage = {side: len(own) for side, own in tasks.items()}, Calls(job.folder).usage()
    dropped = dict(Counter(drop.filter for drop in drops).most_common())
    rows = sum(kept.values()) + len(drops)
    funnel = {"rows": rows, "dropped": dropped, "kept": kept, "usage": usage, "unverified": unverified_keys}
    write_record(job.folder / "funnel.json", VERSION, funnel)
    with atomically(job.folder / "dropped.jsonl") as draft:
        draft.write_text("".join(json.dumps(drop._asdict()) + "\n" for drop in drops))
    metrics = {"rows": rows, **{f"kept/{side}": count for side, count in kept.items()}}
    metrics |= {f"dropped/{name}": count for name, count in dropped.items()}
    for model, counts in usage.items():
        # A hosted model is named by its path, which differs between machines.
        label = "local" if Path(model).is_absolute() else model
        metrics |= {f"{counted}/{label}": count for counted, count in counts.items()}
    job.record(metrics)

    lines = [f"{job.name}: {rows:,} rows"]
    for name, count in dropped.items():
        example = next(drop for drop in drops if drop.filter == name)
        lines.append(f"  -{count:<6,} {name}, as in {example.source.rpartition('/')[2]}: {example.why}"[:240])
    lines.append(
        f"  {sum(kept.values()):<7,} kept ({', '.join(f'{n:,} {side}' for side, n in kept.items())}) in {job.folder}"
    )
    lines += [
        f"  {model}: {own['calls']:,} calls, {own['prompt_tokens']:,} tokens in and {own['reply_tokens']:,} out"
        for model, own in usage.items()
    ]
    if unverified_keys:
        lines.append(
            f"  {len(unverified_keys):,} items are kept as farseek 0.1.0 made them; their inputs cannot be verified. "
            f"To make them again, delete {job.folder / 'done'}; stored replies are reused."
        )
    # Each category comes up before any comes twice.
    every = sorted((task for own in tasks.values() for task in own), key=lambda task: task.category or "")
    firsts = {task.category: task for task in reversed(every)}
    findings = []
    for task in list(dict.fromkeys([*spread(list(firsts.values())), *spread(every)[::-1]]))[: len(spread(every))]:
        with suppress(InputError, TypeError, AttributeError):  # a link has died, or the provenance is a user's own
            findings.append(as_finding(open_store(), task))
    if findings:
        contact_sheet(open_store(), findings).save(job.folder / "samples.png")
        lines.append(f"  Samples: {job.folder / 'samples.png'}")
    for name in "funnel.json", "dropped.jsonl", "samples.png":
        job.run.log_file(job.folder / name)
    return lines
