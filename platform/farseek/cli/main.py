"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import errno
import io
import json
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from farseek.errors import FarseekError, InputError

app = typer.Typer(
    help="Train, evaluate and serve multimodal search agents.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data = typer.Typer(help="Make and check task files.", no_args_is_help=True)
app.add_typer(data, name="data")

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings.")]
Configured = Annotated[list[str] | None, typer.Argument(metavar="[CONFIG] [KEY=VALUE]...")]
Media = Annotated[list[str] | None, typer.Option(help="A file or URL; may be repeated.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
PIPELINES = {
    "collage": "Hide the pictures of tasks= among others, on large canvases.",
    "regions": "Find and describe the regions and labels of images=.",
    "questions": "Write six-option questions that need several regions of images=.",
    "multihop": "Write questions that lead through the pages of library= to a picture.",
    "audio": "Write questions that lead from the sounds in audio.clips= through library=.",
    "trajectories": "Have reasoner.model= answer tasks= with tools, and keep its correct episodes.",
}

log = logging.getLogger(__name__)


@app.command()
def run(recipe: Annotated[str, typer.Argument(help="A name or a path.")], overrides: Overrides = None) -> None:
    """Run a whole recipe. Run again, it resumes."""
    from farseek.config.loading import load_recipe

    loaded = load_recipe(recipe, overrides or [])
    from farseek.cli.recipes import run_and_report

    run_and_report(loaded)


@app.command()
def train(kind: Literal["sft", "grpo"], arguments: Configured = None) -> None:
    """Run one training stage. The model lands in OUT/model."""
    _run_stage(f"train-{kind}", kind, arguments)


def _pipeline(kind: str) -> Callable[..., None]:
    def make(arguments: Configured = None) -> None:
        _run_stage(f"data-{kind}", kind, arguments)

    return make


for _kind, _purpose in PIPELINES.items():
    data.command(_kind, help=f"{_purpose} Tasks land in OUT/tasks.parquet.")(_pipeline(_kind))


def _run_stage(name: str, kind: str, arguments: list[str] | None) -> None:
    from farseek.config.loading import Recipe, Stage, load_settings, output_folder

    given = list(arguments or [])
    file = given.pop(0) if given and ("=" not in given[0] or Path(given[0]).is_file()) else None
    settings = load_settings(given, file)
    from farseek.cli.recipes import run_and_report

    run_and_report(Recipe(name, output_folder(settings.out, kind), [Stage(kind, kind, settings)]))


@app.command("eval")
def evaluate(
    tasks: Annotated[str, typer.Argument(help="A task file or a benchmark's name.")], overrides: Overrides = None
) -> None:
    """Score a reasoner's answers, or with no reasoner.model, a searcher's boxes. Run again, it resumes."""
    answers = ["eval.scores=answers" for given in overrides or () if given.startswith("reasoner.model=")]
    _run_stage("eval", "eval", [f"test_tasks={tasks}", *answers, *(overrides or ())])


@app.command()
def compare(first: Path, second: Path, as_json: AsJson = False) -> None:
    """The paired difference between two evaluations' folders, and the tasks that flipped."""
    from farseek.cli.comparing import compare_and_report

    compare_and_report(first, second, as_json)


@app.command()
def merge(
    vision: str,
    text: str,
    out: Annotated[Path, typer.Option(help="A new folder.")],
    text_weight: Annotated[float, typer.Option(help="The text model's share.")] = 0.2,
) -> None:
    """Blend a text model into a vision model's language weights."""
    from rich.console import Console
    from rich.progress import Progress

    from farseek.learning import merge as merging
    from farseek.settling import resolve_model

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Merging", total=None)
        report = merging.merge(
            resolve_model(vision),
            resolve_model(text),
            out,
            text_weight,
            lambda done, total: progress.update(bar, completed=done, total=total),
        )
    print(report.summary())


@data.command()
def check(file: str, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Validate tasks, and list the columns and rows that are ignored. With --json, print each as it was read."""
    from farseek.config.loading import load_settings
    from farseek.tasks.reading import load_tasks, read_tasks
    from farseek.tasks.writing import as_record

    check_media = load_settings(overrides or []).check_media
    if as_json:
        for task in read_tasks(file, check_media):
            print(json.dumps(as_record(task), ensure_ascii=False))
        return
    tasks, notices = load_tasks(file, check_media)
    regions = [task for task in tasks if task.description]
    print(
        f"{file}: {len(tasks):,} tasks; {sum(bool(task.question) for task in tasks):,} have a question and "
        f'{len(regions):,} a description ({sum(not task.box for task in regions):,} with no box: "not found")'
    )
    for notice in notices:
        print(f"  {notice}")


@app.command()
def locate(
    arguments: Annotated[list[str], typer.Argument(metavar="IMAGE DESCRIPTION [KEY=VALUE]...")], as_json: AsJson = False
) -> None:
    """Find a described region, and print its box in the image's own pixels. With tasks=FILE, find a whole batch."""
    from farseek.cli import locating
    from farseek.config.loading import load_settings

    if "=" in arguments[0] and "://" not in arguments[0].partition("=")[0] and not Path(arguments[0]).exists():
        locating.locate_all(load_settings(arguments))
    elif len(arguments) < 2:
        raise InputError("give an image and a description, or tasks=FILE")
    else:
        locating.locate(arguments[0], arguments[1], load_settings(arguments[2:]), as_json)


@app.command()
def ask(
    question: str,
    overrides: Overrides = None,
    image: Media = None,
    audio: Media = None,
    video: Media = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question, by looking closely and by searching a library or the web."""
    from farseek.cli import asking
    from farseek.config.loading import load_settings

    asking.ask(question, image or [], [*(audio or []), *(video or [])], load_settings(overrides or []), as_json)


@app.command()
def tool(name: str, overrides: Overrides = None) -> None:
    """Run one tool: JSON arguments on each input line, a JSON result on each output line."""
    import asyncio

    from farseek.cli import asking
    from farseek.config.loading import load_settings

    asyncio.run(asking.run_tool(name, load_settings(overrides or [])))


@app.command()
def index(
    out: Annotated[Path, typer.Option(help="The library's folder.")],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="SOURCE... [KEY=VALUE]...")] = None,
    forget: Annotated[list[Path] | None, typer.Option(help="A source to take out, which need not exist.")] = None,
) -> None:
    """Build or update a library from folders, files, WARC and ZIM."""
    from farseek.cli import keeping
    from farseek.config.loading import load_settings

    overrides = [given for given in arguments or () if "=" in given and not Path(given).exists()]
    sources = [Path(given) for given in arguments or () if given not in overrides]
    if not (sources or forget):
        raise InputError("name a folder or a file to index")
    keeping.index(sources, forget or [], out, load_settings(overrides))


@app.command()
def clean(
    days: Annotated[float, typer.Option(min=0, help="Keep all that was used this recently.")] = 1,
    forget_deleted: Annotated[bool, typer.Option("--forget-deleted", help="Free what deleted files used.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say how much would go.")] = False,
) -> None:
    """Remove assets and cached pages that no saved trajectory, task file or library needs."""
    from farseek.cli import keeping

    keeping.clean(days, forget_deleted, dry_run)


@app.command()
def serve(
    overrides: Overrides = None,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    host: Annotated[str, typer.Option(help="Any but loopback needs a key, in FARSEEK_API_KEY.")] = "127.0.0.1",
) -> None:
    """Host the searcher and the reasoner on Ray Serve: an HTTP API, MCP, and a page."""
    from farseek.config.loading import load_settings
    from farseek.serving.door import check_address, key_digest

    settings = load_settings(overrides or [])
    check_address(host, key_digest(settings.serve), settings.serve)
    from farseek.cluster.session import connected
    from farseek.serving.app import serving

    with connected(), serving(settings, port, host) as url:
        log.info("Serving at %s; Ctrl-C stops it", url)
        while True:
            signal.pause()


@app.command()
def mcp(overrides: Overrides = None) -> None:
    """Offer locate, zoom and the search tools to a desktop agent, over standard input and output."""
    from farseek.config.loading import load_settings

    settings = load_settings(overrides or [])
    from farseek.serving.mcp import over_stdio

    over_stdio(settings)


@app.command()
def doctor(overrides: Overrides = None) -> None:
    """Check the installation, the devices, and the models and keys in the settings. Each endpoint gets one call."""
    from farseek.cli.doctor import examine
    from farseek.config.loading import load_settings

    examine(load_settings(overrides or []))


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # data is UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    own = logging.getLogger("farseek")
    own.handlers, own.propagate = [handler], False
    own.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C
    try:
        app(arguments, prog_name="farseek")
    except FarseekError as error:
        sys.exit(f"farseek: {error}")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES):
            raise
        where = f" at {error.filename}" if error.filename else ""
        sys.exit(f"farseek: {error.strerror}{where}. What was saved is intact; mend that and run the same command.")
