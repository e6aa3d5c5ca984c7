"""Everything about a recipe that can be found wrong before a model loads."""

from pathlib import Path

from farseek import settling, wiring
from farseek.assets.store import open_store
from farseek.config.loading import EARLIER, Recipe, Stage
from farseek.config.settings import TASK_KEYS, Settings, listed
from farseek.errors import InputError
from farseek.evaluation.ablations import fitting
from farseek.learning.merge import check_pair
from farseek.plugins import imported
from farseek.stages.grpo import streams
from farseek.stages.job import NEEDED
from farseek.stages.task_files import TaskFiles
from farseek.synthesis.pipelines import PIPELINES
from farseek.synthesis.sources import tasks_in
from farseek.tools.kit import Kit
from farseek.tools.seen import Seen


def check_recipe(recipe: Recipe, files: TaskFiles) -> None:
    for index, stage in enumerate(recipe.stages):
        earlier = recipe.stages[:index]
        try:
            _check_plugins(stage.settings)
            makers = [EARLIER + before.name for before in earlier if before.kind in ("data", *PIPELINES)]
            for source in (source for key in TASK_KEYS for source in listed(getattr(stage.settings, key))):
                if source.startswith(EARLIER) and source not in makers:
                    raise InputError(f"{source} names no earlier stage that makes tasks")
            after_data = bool(makers)
            if stage.kind in PIPELINES:
                _check_pipeline(stage, after_data)
                continue
            _check_models(stage, earlier, recipe.stages[0].settings.model)
            _check_tasks(stage, after_data, files)
        except InputError as error:
            raise InputError(f"stage {stage.name}: {error}" if len(recipe.stages) > 1 else str(error)) from error


def _check_plugins(settings: Settings) -> None:
    Kit(settings.tools).every_tool(Seen(open_store()))
    for name in settings.families.values():
        imported(name)
    if ":" in settings.reward:
        imported(settings.reward)


def _check_pipeline(stage: Stage, after_data: bool) -> None:
    settings, kind = stage.settings, PIPELINES[stage.kind]
    other = {"regions": settings.regions.coco, "trajectories": settings.trajectories.mix}.get(stage.kind)
    if not (getattr(settings, kind.reads) or other or (kind.reads == "tasks" and after_data)):
        wanted = {"tasks": "a task file", "images": "a folder of images", "library": "what `farseek index` built"}
        raise InputError(f"set {kind.reads} to {wanted[kind.reads]}")
    for source in [*listed(settings.tasks), *settings.trajectories.mix] if kind.reads == "tasks" else ():
        if not source.startswith(EARLIER):
            tasks_in(source)
    for path in [settings.images, settings.regions.coco] if kind.reads == "images" else [settings.audio.clips]:
        if path and not Path(path).expanduser().exists():
            raise InputError(f"{path}: no such file or folder")
    if kind.needs and not (settings.reasoner.model or (kind.needs == "writer" and settings.writer.model)):
        raise InputError(f"{stage.kind} needs a strong model: set reasoner.model, and reasoner.base_url for a server")
    if not all(solver.model for solver in settings.solvers):
        raise InputError("each of `solvers` needs a `model`")
    if len({(solver.model, solver.effort) for solver in settings.solvers}) < len(settings.solvers):
        raise InputError("two of `solvers` have the same `model` and `effort`, and would share their recorded replies")
    if settling.reasoner_is_local(settings) and not (model := settings.reasoner.model or "").startswith(EARLIER):
        settling.check_model(model, settings)
    wiring.build_pipeline(kind, settings, Path())  # its keys are set, and its libraries open


def _check_models(stage: Stage, earlier: list[Stage], first: str | None) -> None:
    settings = stage.settings
    makers = [before.name for before in earlier if before.kind in ("sft", "grpo", "merge")]

    def checked(name: str) -> str | None:
        if not name.startswith(EARLIER):
            return settling.check_model(name, settings)
        if name.removeprefix(EARLIER) not in makers:
            raise InputError(f"{name} names no earlier stage that makes a model")
        return settling.resolve_model(first) if first else None

    if stage.kind == "data":
        return
    if stage.kind == "eval" and not makers:
        return _check_eval(settings)
    if not settings.model:
        raise InputError("set model to a hub name, a folder or a models:/ URI")
    if settings.searcher.base_url:
        raise InputError("a recipe works on a model's own weights, so searcher.base_url cannot be set")
    model = checked(settings.model)
    if stage.kind == "merge":
        if not settings.text_model:
            raise InputError("set text_model")
        if model:
            check_pair(model, settings.text_model)
    if settings.agent == "reasoner":
        if stage.kind == "serve":
            raise InputError("the serve stage hosts a searcher, and this model is a reasoner")
        wiring.build_judges(settings)
    elif stage.kind == "grpo" and settings.in_loop_share != 0 and (settings.reasoner.model or settings.in_loop_share):
        wiring.check_endpoints(settings)
        if settling.reasoner_is_local(settings):
            checked(settings.reasoner.model or "")


def _check_eval(settings: Settings) -> None:
    if settings.searcher.base_url:
        wiring.build_searcher(settings)
    elif settings.model:
        settling.check_model(settings.model, settings)
    if settings.reasoner.model:
        wiring.check_endpoints(settings)
        if settling.reasoner_is_local(settings):
            settling.check_model(settings.reasoner.model, settings)


def _check_tasks(stage: Stage, after_data: bool, files: TaskFiles) -> None:
    settings = stage.settings
    if stage.kind == "data" and settings.tasks:
        files.regions(settings, "tasks")
    if (key := NEEDED.get(stage.kind)) and not after_data:  # otherwise they are yet to be made
        settings = files.with_agent(settings, key)
        if stage.kind == "grpo":
            streams(settings, files)
        elif stage.kind == "sft" and settings.agent == "reasoner":
            files.taught(settings)
        elif stage.kind == "eval":
            settings = files.with_scoring(settings, key)
            if settings.eval.scores == "answers" and not (
                settings.reasoner.model or (settings.agent == "reasoner" and settings.model)
            ):
                raise InputError("to score answers, set reasoner.model, and reasoner.base_url for a server")
            if settings.agent == "reasoner" and settings.reasoner.base_url and not settings.reasoner.model:
                raise InputError("reasoner.base_url needs reasoner.model; `model` names weights to run here")
            fitting(files.scored(settings, key), settings.eval)
        else:
            files.scored(settings, key)
    for key in ("dev_tasks", "test_tasks"):
        if getattr(settings, key) and files.read(settings, key):
            files.scored(files.with_scoring(files.with_agent(settings, key), key), key)
    if settings.agent == "reasoner" or settings.eval.scores == "answers":
        wiring.build_kit(settings)
