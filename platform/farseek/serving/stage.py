"""The serve stage: hosts the current model on Ray Serve, and scores it through HTTP as a client would."""

import asyncio
import logging
from collections.abc import Sequence

import httpx2

from farseek import settling, storage
from farseek.assets.media import add_media
from farseek.assets.store import open_store
from farseek.config.endpoint import key_in
from farseek.config.settings import ReasonerSettings
from farseek.errors import FarseekError
from farseek.evaluation.metrics import box_score
from farseek.evaluation.results import Result
from farseek.evaluation.summary import headline, summary_of
from farseek.models.hub import for_any_machine
from farseek.serving.app import serving
from farseek.stages.job import Job, Outcome
from farseek.types import Box, Task

IN_FLIGHT = 32

log = logging.getLogger(__name__)


def run(job: Job) -> Outcome:
    tasks = job.files.regions(job.settings, "test_tasks")
    alone = job.settings.model_copy(update={"reasoner": ReasonerSettings(), "library": None})
    if storage.is_remote(alone.out):  # other machines may have no way to the registry
        model = for_any_machine(settling.resolve_model(alone.model or ""), alone.out)
        alone = alone.model_copy(update={"model": model})
    name = f"farseek-trial-{job.run.key[:8]}"
    with serving(alone, 0, name=name, route=f"/{name}") as url:
        log.info("Sending %d tasks to %s/v1/locate", len(tasks), url)
        results = asyncio.run(_query(url, key_in(alone.serve.api_key_env), tasks))
    scores = headline(summary_of(results, "boxes"))
    job.record(scores)
    return Outcome(scores={"served": scores})


async def _query(url: str, key: str, tasks: Sequence[Task]) -> list[Result]:
    store, limit = open_store(), asyncio.Semaphore(IN_FLIGHT)

    async def score(client: httpx2.AsyncClient, task: Task) -> Result:
        async with limit:
            image = await asyncio.to_thread(add_media, store, task.images[0])  # by id: a scan is too large to send
            response = await client.post(f"{url}/v1/locate", json={"image": image, "description": task.description})
        if not response.is_success:
            raise FarseekError(f"the server answered task {task.id} with {response.status_code}: {response.text}")
        reply = response.json()
        failure = reply.get("error")
        return Result(
            task.id,
            0,
            task.images[0],
            absent=not task.box,
            score=0.0 if failure else box_score(reply["box"] and Box(*reply["box"]), task.box),
            stop=reply["stop"],
            failure=failure,
            searches=1,
            failed_searches=int(failure is not None),
        )

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with httpx2.AsyncClient(timeout=None, trust_env=False, headers=headers) as client:
        return await asyncio.gather(*(score(client, task) for task in tasks))
