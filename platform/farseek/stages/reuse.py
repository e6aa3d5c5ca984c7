"""Deciding whether a stage's stored work is reused, redone or refused.

A stage's entry in run.json has its `kind` and, once it has started, the `settings` and `inputs` of its fingerprint.
`warnings` are repeated in every summary of the run.
"""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from farseek.config.data import PIPELINES
from farseek.config.fingerprint import INPUT_KEYS, find_changed_keys, get_defaults, get_values, select_settings
from farseek.config.loading import Stage, dotted
from farseek.stages import migration
from farseek.stages.fingerprint import Fingerprint
from farseek.stages.migration import LEGACY
from farseek.stages.output import Output
from farseek.stages.task_files import TaskFiles

SCORING_KINDS = ("eval", "serve")  # no later stage uses what they write
TASK_MAKING_KINDS = ("data", *PIPELINES)

log = logging.getLogger(__name__)


def is_open(stage: Stage, output: Output) -> bool:
    """With nothing built on it, a pipeline or an evaluation runs at every start, for new and failed items."""
    return stage.kind in (*PIPELINES, "eval") and stage.name == output.recipe.stages[-1].name


def restore_release_values(stage: Stage, output: Output) -> Stage:
    """Keep a stage that farseek 0.1.0 started on that release's defaults and built-in recipe."""
    legacy = output.get_entry(stage.name).get(LEGACY)
    if not legacy or not (output.has_work(stage.name) or output.has_paid_calls(stage.name)):
        return stage
    needs_calls = not (legacy["was_finished"] and output.outcome(stage.name))
    pinned = migration.select_pinned_values(output.recipe.name, stage, legacy, needs_calls)
    if not pinned:
        return stage
    values = ", ".join(f"{key}={value}" for key, value in pinned.items())
    log.info("Stage %s keeps the values that farseek 0.1.0 started it with: %s", stage.name, values)
    return replace(stage, settings=migration.apply_values(stage.settings, pinned))


def accept_stage(stage: Stage, fingerprint: Fingerprint, output: Output, files: TaskFiles) -> None:
    """Record `fingerprint`, or raise InputError if the stage's stored work conflicts with it.

    A finished stage that must run again for changed inputs becomes unfinished.
    """
    stored = output.get_entry(stage.name)
    entry = {"kind": stage.kind, **asdict(fingerprint)}
    if not output.has_work(stage.name):  # this is how a failed stage gets other settings
        if LEGACY in stored and output.has_paid_calls(stage.name):
            entry[LEGACY] = stored[LEGACY]
        output.set_entry(stage.name, entry)
        return
    if stored["kind"] != stage.kind:
        raise output.build_conflict_error(f"kind of {stage.name} at {stored['kind']}, not {stage.kind}")
    if LEGACY in stored and "inputs" not in stored:
        warnings = _check_legacy_stage(stage, fingerprint, output, files)
        # An evaluation rescores its stored answers. An open one runs anyway, and its outcome keeps its retired models.
        reopen = stage.kind == "eval" and not warnings and not is_open(stage, output)
        if not (reopen or is_open(stage, output)):  # those verify or mark each of their results
            warnings.insert(0, _describe_unverified_stage(stage))
    else:
        warnings = _check_settings(stage, stored.get("settings", {}), fingerprint.settings, output)
        reopen = _check_inputs(stage, stored.get("inputs", {}), fingerprint.inputs, output)
        # The same content gives the same splits, with the new paths. Those of 0.1.0 came from another splitter.
        if LEGACY not in stored and stored.get("media_paths") != fingerprint.media_paths:
            reopen = True
    if warnings:
        entry["warnings"] = [*stored.get("warnings", []), *warnings]
    if reopen or stored | entry != stored:
        output.set_entry(stage.name, stored | entry, reopen)


def check_typed_settings(stage: Stage, output: Output) -> None:
    """Compare what can be compared of a finished stage whose fingerprint cannot be computed."""
    entry = output.get_entry(stage.name)
    selected = select_settings(stage.kind, stage.settings)
    if LEGACY in entry and "inputs" not in entry:
        stored, current = migration.get_comparable_values(entry[LEGACY], stage.settings, selected)
    else:
        stored = entry.get("settings", {})
        typed_keys = dotted(stage.settings.model_dump(exclude_unset=True))
        current = {key: selected[key] for key in typed_keys if key in selected and key in stored}
    _check_settings(stage, stored, current, output)


def _check_settings(stage: Stage, stored: Mapping[str, Any], current: Mapping[str, Any], output: Output) -> list[str]:
    """Return a warning for each retired model that is replaced. Any other difference raises InputError."""
    # Episodes or items of two models must not mix in one result. Training can continue with another helper.
    outcome = output.outcome(stage.name)
    is_closed = outcome is not None and not outcome.errors and not is_open(stage, output)
    replaceable = migration.select_retired_keys(stored) if is_closed or stage.kind in ("grpo", "merge") else set()
    warnings = []
    for key in find_changed_keys(stored, current):
        old_value = stored.get(key, get_defaults().get(key))
        if key not in replaceable:
            difference = f"{key} of {stage.name} at {_format_value(old_value)}, not {_format_value(current[key])}"
            raise output.build_conflict_error(difference, "rerun with that value")
        warnings.append(f"Stage {stage.name} has work done with {key}={old_value}, before a hosted model was retired.")
    return warnings


def _check_inputs(stage: Stage, stored: Mapping[str, str], current: Mapping[str, str], output: Output) -> bool:
    """Return whether the stage must run again. Raises InputError if it cannot."""
    changed = [key for key in {**stored, **current} if stored.get(key) != current.get(key)]
    if not changed:
        return False
    names = [other.name for other in output.recipe.stages]
    later_names = names[names.index(stage.name) + 1 :]
    is_unused = stage.kind in TASK_MAKING_KINDS and not any(output.has_work(name) for name in later_names)
    if not (is_unused or stage.kind in SCORING_KINDS):
        difference = f"other inputs: stage {stage.name} used other content as {', '.join(changed)}"
        raise output.build_conflict_error(difference, "restore that content")
    log.info("Stage %s runs again, since its %s changed", stage.name, ", ".join(changed))
    return True


def _check_legacy_stage(stage: Stage, fingerprint: Fingerprint, output: Output, files: TaskFiles) -> list[str]:
    legacy = output.get_entry(stage.name)[LEGACY]
    # A fingerprint has no key for an input or a reasoner that is no longer set.
    named_values = get_values(stage.settings, (*INPUT_KEYS, "reasoner.model"))
    unset_keys = [key for key, value in named_values.items() if not value]
    keys = [*fingerprint.settings, *fingerprint.inputs, *unset_keys]
    stored, current = migration.get_comparable_values(legacy, stage.settings, keys)
    warnings = _check_settings(stage, stored, current, output)
    if legacy["tasks_digest"] not in (None, migration.compute_tasks_digest(stage.settings, files)):
        difference = f"other inputs: the tasks of stage {stage.name} have been edited, or now read differently"
        raise output.build_conflict_error(difference, "restore them")
    return warnings


def _describe_unverified_stage(stage: Stage) -> str:
    return (
        f"Unverified: stage {stage.name} has work from farseek 0.1.0, which did not record the content of its inputs. "
        "They are assumed to be unchanged."
    )


def _format_value(value: object) -> str:
    return "unset" if value is None else repr(value) if isinstance(value, str) else str(value)
