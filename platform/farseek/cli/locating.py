"""`farseek locate`."""

import asyncio
import json
from collections import deque
from typing import Any

from farseek import wiring
from farseek.agents.lazy import LazySearcher
from farseek.assets.media import add_media
from farseek.assets.store import open_store
from farseek.config.settings import Settings, listed
from farseek.errors import EndpointError, FarseekError, InputError
from farseek.tasks.reading import read_tasks
from farseek.types import Task

IN_FLIGHT = 128


def locate(image: str, description: str, settings: Settings, as_json: bool) -> None:
    if not description.strip():
        raise InputError("the description is empty")
    search = asyncio.run(wiring.lazy_searcher(settings).locate(add_media(open_store(), image), description.strip()))
    if as_json:
        print(json.dumps(search.summary()))
    if search.failure:
        turns = search.trajectory.turns
        last_reply = f". Its last reply ends: {turns[-1].shown[-200:]!r}" if turns else ""
        raise FarseekError(search.failure + last_reply)
    if not as_json:
        print(search.summary()["box"] or "not found")


def locate_all(settings: Settings) -> None:
    """A line of JSON for each task, in order, as soon as it is known."""
    tasks = [task for source in listed(settings.tasks) for task in read_tasks(source, False) if task.description]
    if not tasks:
        raise InputError("give an image and a description, or tasks=FILE with descriptions in it")
    if failed := asyncio.run(_print_all(wiring.lazy_searcher(settings), tasks)):
        raise FarseekError(f"{failed:,} of {len(tasks):,} tasks failed; their lines have `error`")


async def _print_all(searcher: LazySearcher, tasks: list[Task]) -> int:
    async def line(task: Task) -> dict[str, Any]:
        known = {"id": task.id, "image": task.images[0], "description": task.description}
        try:
            image = await asyncio.to_thread(add_media, open_store(), task.images[0])
            return known | (await searcher.locate(image, task.description or "")).summary()
        except (InputError, EndpointError) as error:
            return known | {"error": str(error)}

    running: deque[asyncio.Task[dict[str, Any]]] = deque()
    failed = 0
    for number, task in enumerate(tasks, 1):
        running.append(asyncio.create_task(line(task)))
        while running and (len(running) >= IN_FLIGHT or number == len(tasks)):
            print(json.dumps(result := await running.popleft(), ensure_ascii=False), flush=True)
            failed += "error" in result
    return failed
