"""`farseek index` and `farseek clean`."""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rich.progress
from rich.console import Console

from farseek.assets.cleaning import idle_assets, idle_files
from farseek.assets.store import open_store
from farseek.assets.vault import RENEW_SECONDS, Vault
from farseek.config.settings import Settings
from farseek.errors import InputError
from farseek.files import home
from farseek.progress import Pace
from farseek.sources.library.indexing import Progress, build

log = logging.getLogger(__name__)


def index(sources: Sequence[Path], forgotten: Sequence[Path], out: Path, settings: Settings) -> None:
    with _progress() as progress:
        report = build(sources, out, settings.index, settings.tools.speech_model, progress, forgotten, settings.device)
    for location, why in report.skipped.items():
        log.warning("Skipped %s: %s", location, why)
    if report.other_types:
        log.info(
            "Not documents: %s", ", ".join(f"{count} {kind}" for kind, count in report.other_types.most_common(20))
        )
    counts = report.counts
    if sources and not counts.total():
        raise InputError(f"no document in {', '.join(map(str, sources))} could be read")
    print(
        f"{out}: {counts['read']:,} documents read, {counts['unchanged']:,} unchanged, "
        f"{counts['removed']:,} removed, {len(report.skipped):,} skipped"
    )


def clean(days: float, forget_deleted: bool, dry_run: bool) -> None:
    store, before = open_store(), time.time() - (days and days * 86_400 + 2 * RENEW_SECONDS)
    idle = [(store.vault, idle_assets(store, before, forget_deleted))]
    caches = [home() / "web", home() / "views", *([store.root] if store.vault.url else [])]
    idle += [(Vault(folder), idle_files(folder, before)) for folder in caches]
    for vault, entries in idle if not dry_run else ():
        vault.remove([entry.name for entry in entries])
    sizes = [entry.bytes for _, entries in idle for entry in entries]
    print(f"{'Would remove' if dry_run else 'Removed'} {len(sizes):,} files, {sum(sizes) / 10**6:,.1f} MB")


@contextmanager
def _progress() -> Iterator[Progress]:
    columns = [
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(),
    ]
    with rich.progress.Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bars:
        tasks, paces = {}, defaultdict[str, Pace](Pace)

        def report(phase: str, done: int, total: int | None) -> None:
            if phase not in tasks:
                tasks[phase] = bars.add_task(phase, total=total)
            bars.update(tasks[phase], completed=done)
            if bars.disable and paces[phase].is_due():
                log.info("%s: %s%s", phase, f"{done:,}", f" of {total:,}" if total else "")

        yield report
