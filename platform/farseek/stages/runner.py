"""Runs a recipe's stages in order, each in a child of one MLflow run, skipping those already finished."""

import functools
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from farseek import settling, wiring
from farseek.agents.habits import as_trained
from farseek.cluster.session import connected
from farseek.config.fingerprint import select_groups
from farseek.config.loading import EARLIER, Recipe, Stage
from farseek.config.settings import TASK_KEYS, Settings, listed
from farseek.errors import FarseekError, InputError
from farseek.stages import data, grpo, making, merge, register, reuse, score, sft
from farseek.stages.checks import check_recipe
from farseek.stages.fingerprint import Fingerprint, compute_fingerprint, resolve_from_tasks
from farseek.stages.job import NEEDED, START, Job, Outcome, StageFunction
from farseek.stages.output import Output, claim
from farseek.stages.run_logging import log_stage_inputs, log_stage_scores
from farseek.stages.task_files import TaskFiles
from farseek.synthesis.pipelines import PIPELINES
from farseek.tracking import Run

Handed = dict[str, tuple[Any, Any]]  # a setting -> its value in the recipe, and what a stage made of that

STAGES: dict[str, StageFunction] = {
    "data": data.run,
    **{name: functools.partial(making.run, name) for name in PIPELINES},
    "sft": sft.run,
    "grpo": grpo.run,
    "merge": merge.run,
    "eval": score.run,
    "register": register.run,
}

log = logging.getLogger(__name__)


def run_recipe(recipe: Recipe, more_stages: Mapping[str, StageFunction] = {}) -> list[Outcome]:
    files = TaskFiles()
    check_recipe(recipe, files)
    with claim(recipe) as output, ExitStack() as resources:
        runner = RecipeRunner(output, files, {**STAGES, **more_stages}, resources)
        return [runner.complete_stage(index) for index in range(len(recipe.stages))]


class RecipeRunner:
    """Holds what the stages so far have made. MLflow and Ray are first contacted when a stage has to run."""

    def __init__(
        self, output: Output, files: TaskFiles, functions: Mapping[str, StageFunction], resources: ExitStack
    ) -> None:
        self.output = output
        self.files = files
        self.functions = functions
        self.resources = resources
        self.stages = [reuse.restore_release_values(stage, output) for stage in output.recipe.stages]
        self.start_model = self.stages[0].settings.model
        self.models = {START: settling.resolve_model(self.start_model)} if self.start_model else {}
        self.handed_on: Handed = {}
        self.made_tasks: dict[str, str] = {}

    @functools.cached_property
    def parent_run(self) -> Run:
        return self.resources.enter_context(Run(self.output.recipe.name, self.output.id).active())

    def complete_stage(self, index: int) -> Outcome:
        """Run the stage unless its stored outcome still holds, and pass on what it made."""
        stage = self.stages[index]
        outcome = self._reuse_or_run(index)
        hand_on(self.handed_on, stage, outcome, self.start_model)
        if outcome.model:
            self.models[stage.name] = outcome.model
        if "tasks" in outcome.settings:
            self.made_tasks[EARLIER + stage.name] = outcome.settings["tasks"]
        warnings = self.output.get_entry(stage.name).get("warnings", [])
        return replace(outcome, notes=[*outcome.notes, *warnings])

    def _reuse_or_run(self, index: int) -> Outcome:
        stage = self.stages[index]
        heading = f"Stage {index + 1} of {len(self.stages)}: {stage.name}"
        try:
            settings = in_context(stage.settings, self.handed_on, self.models, self.made_tasks)
            settings = in_role(settings, stage.kind, self.files)
            fingerprint = compute_fingerprint(stage.kind, settings, self.files, self.models)
        except InputError as error:  # such as an intermediate model that was deleted to free the disk
            outcome = self._get_final_outcome(stage)
            if outcome is None:
                raise
            reuse.check_typed_settings(stage, self.output)
            log.info("%s is already finished", heading)
            warning = f"Unverified: stage {stage.name} is finished, but its inputs cannot be read now: {error}"
            return replace(outcome, notes=[*outcome.notes, warning])
        reuse.accept_stage(stage, fingerprint, self.output, self.files)
        if outcome := self._get_final_outcome(stage):
            log.info("%s is already finished", heading)
            return outcome
        log.info(heading)
        return self._run_stage(index, settings, fingerprint)

    def _get_final_outcome(self, stage: Stage) -> Outcome | None:
        outcome = self.output.outcome(stage.name)
        return None if outcome is None or outcome.errors or reuse.is_open(stage, self.output) else outcome

    def _run_stage(self, index: int, settings: Settings, fingerprint: Fingerprint) -> Outcome:
        stage = self.stages[index]
        is_open = reuse.is_open(stage, self.output)
        if stage.kind not in ("data", "register"):  # neither requests a GPU
            self._probe_endpoints(index)
            if not is_open:  # an open stage connects by itself, if items are left
                self.resources.enter_context(connected())
        directory = self.output.recipe.folder(stage.name)
        directory.mkdir(exist_ok=True)
        with self.parent_run.child(stage.name).active() as run:
            log_stage_inputs(run, stage.kind, settings, fingerprint)
            start_time = time.monotonic()
            outcome = self.functions[stage.kind](Job(stage.name, settings, directory, run, self.files, self.models))
            self.parent_run.log_metrics({f"seconds/{stage.name}": time.monotonic() - start_time})
            log_stage_scores(self.parent_run, stage, outcome, self.models)
            if not is_open:
                _check_enough(outcome, self.stages[index + 1 :], self.handed_on, stage.kind)
        self.output.finish(stage.name, outcome)
        return outcome

    def _probe_endpoints(self, index: int) -> None:
        """Call each endpoint that the stages from `index` on are certain to have work for."""
        tasks_are_known = True
        for stage in self.stages[index:]:
            if not self._may_be_cached(stage, is_current=stage is self.stages[index]):
                values = _select_handed_on_values(stage.settings, self.handed_on, self.made_tasks)
                settings = stage.settings.model_copy(update=values)
                if tasks_are_known:  # they may show that no reasoner is needed
                    settings = resolve_from_tasks(stage.kind, settings, self.files)
                wiring.probe_endpoints(settings, select_endpoint_roles(stage.kind, settings))
            if stage.kind in reuse.TASK_MAKING_KINDS:
                tasks_are_known = False

    def _may_be_cached(self, stage: Stage, is_current: bool) -> bool:
        """A pipeline or an evaluation that may have nothing left to do probes by itself, once it knows."""
        if self.output.outcome(stage.name) or (self.output.recipe.folder(stage.name) / "model").exists():
            return True
        has_results = self.output.has_work(stage.name) or self.output.has_paid_calls(stage.name)
        return stage.kind in (*PIPELINES, "eval") and (is_current or has_results)


def select_endpoint_roles(kind: str, settings: Settings) -> list[str]:
    """Return the roles in which a stage of `kind` may call a hosted model."""
    if kind in PIPELINES:
        return list(PIPELINES[kind].roles)
    groups = select_groups(kind, settings)
    if settings.agent == "reasoner" and settings.model:
        groups.discard("reasoner")  # `model` has that role
    return [role for role in wiring.ENDPOINT_ROLES if role in groups]


def hand_on(handed_on: Handed, stage: Stage, outcome: Outcome, first: str | None) -> None:
    """A pipeline's tasks join those of the stages before it, unless it made them from those."""
    for key, made in outcome.settings.items():
        was = first if key == "model" else getattr(stage.settings, key)
        if stage.kind in PIPELINES:
            reads = PIPELINES[stage.kind].reads == key
            earlier_was, earlier = handed_on.get(key, (None, None) if key == "tasks" else (was, was))
            if reads and was in (None, earlier_was):
                earlier = None
            was, made = was if reads and was else earlier_was, [*listed(earlier), made]
        handed_on[key] = was, made


def _check_enough(outcome: Outcome, later: Sequence[Stage], handed_on: Handed, kind: str) -> None:
    """Now, and not after the hours of training in between."""
    if outcome.unfinished:
        raise FarseekError(outcome.unfinished)
    if kind in reuse.TASK_MAKING_KINDS and not any(stage.kind in reuse.TASK_MAKING_KINDS for stage in later):
        for stage in later:
            key = NEEDED.get(stage.kind)
            if key and not (getattr(stage.settings, key) or key in outcome.settings or key in handed_on):
                advice = "give it more inputs, raise holdout, or set that key"
                raise InputError(
                    "\n".join([f"stage {stage.name} needs {key}, and none were made: {advice}", *outcome.notes])
                )


def in_role(settings: Settings, kind: str, files: TaskFiles) -> Settings:
    """Settle which agent `model` is, and give it the habits that it was trained with."""
    if kind not in NEEDED:
        return settings
    settings = files.with_agent(settings, NEEDED[kind])
    return settling.as_policy(settings) if settings.agent == "reasoner" and settings.model else settings


def in_context(
    settings: Settings, handed_on: Handed, models: dict[str, str], made_tasks: Mapping[str, str] = {}
) -> Settings:
    """A stage works on what the stages before it made, unless it names a model or tasks of its own."""

    def resolved(name: str) -> str:
        return models[name.removeprefix(EARLIER)] if name.startswith(EARLIER) else settling.resolve_model(name)

    values = _select_handed_on_values(settings, handed_on, made_tasks)
    if settings.model and "model" not in values and not settings.searcher.base_url:
        values["model"] = resolved(settings.model)
    if "model" in values and not settings.searcher.base_url:
        values["searcher"] = as_trained(settings.searcher, settling.resolve_model(values["model"]))
    if settings.reasoner.model and settling.reasoner_is_local(settings):
        model = resolved(settings.reasoner.model)
        values["reasoner"] = as_trained(settings.reasoner, model).model_copy(update={"model": model})
    return settling.with_absolute_libraries(settings.model_copy(update=values))


def _select_handed_on_values(settings: Settings, handed_on: Handed, made_tasks: Mapping[str, str]) -> dict[str, Any]:
    values = {key: made for key, (was, made) in handed_on.items() if getattr(settings, key) in (None, was)}
    for key in TASK_KEYS:
        if key not in values and any(source.startswith(EARLIER) for source in listed(getattr(settings, key))):
            values[key] = [made_tasks.get(source, source) for source in listed(getattr(settings, key))]
    return values
