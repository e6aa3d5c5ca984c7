import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from episodes import picture
from farseek import wiring
from farseek.config.loading import settings_from
from farseek.errors import ModelError
from farseek.serving.versions import Versions
from farseek.tracking import Run
from processes import wait_for
from served import data_url, farseek_serve, replicas

SMALL = {"sampling.max_new_tokens": 6, "searcher.max_pixels": 4096, "searcher.system_prompt": ""}


def register(name, folder):
    return Run(name, name).register(folder, name, {})


@pytest.mark.parametrize("side_by_side", [True, False])
def test_an_episode_ends_on_its_version_and_a_broken_one_is_not_taken(checkpoint, store, tmp_path, side_by_side):
    name, image = f"follow-{side_by_side}", store.add(picture(0))
    (tmp_path / "config.json").write_text("{}")

    async def follow():
        register(name, checkpoint("smolvlm"))
        versions = Versions(
            f"models:/{name}@champion",
            lambda model: wiring.lazy_searcher(settings_from({"model": model, **SMALL})),
            side_by_side,
        )

        async def version():
            async with versions.use() as searcher:
                return (await searcher.locate(image, "it")).model[-1]

        assert await version() == "1"
        register(name, tmp_path)
        with pytest.raises(ModelError):
            await versions.refresh()
        assert versions.current._agent
        await versions.refresh()  # and is not tried again at once
        assert await version() == "1"
        register(name, checkpoint("qwen3_vl"))
        async with versions.use() as old:
            agent, changing = await old.load(), asyncio.create_task(versions.refresh())
            await asyncio.wait([changing], timeout=1)
            assert not changing.done() and await old.load() is agent
            assert (await old.locate(image, "it")).model[-1] == "1"
        await changing
        assert await version() == "3" and old._agent is None

    asyncio.run(follow())


def test_no_request_fails_when_a_replica_is_killed_and_a_version_rolls_in(checkpoint, tmp_path):
    register("rolling", checkpoint("smolvlm"))
    values = {"model": "models:/rolling@champion", "serve.poll_seconds": 0.5, **SMALL}
    replies, done = [], threading.Event()

    def ask(url, seed):
        while not done.is_set():
            request = {"image": data_url(picture(seed)), "description": "it"}
            replies.append(httpx2.post(f"{url}/v1/locate", json=request, timeout=120))

    with farseek_serve(values, tmp_path / "log") as (url, process), ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, url, seed) for seed in range(2)]
        try:
            wait_for(lambda: len(replies) > 4)
            (replica,) = replicas(process, "searcher")
            replica.kill()
            count = len(replies)
            wait_for(lambda: len(replies) > count + 4)
            register("rolling", checkpoint("qwen3_vl"))
            wait_for(lambda: all("rolling/2" in reply.text for reply in replies[-4:]))
        finally:
            done.set()
        assert [client.result() for client in clients] == [None, None]
        family = process.children(recursive=True)
        process.terminate()
        assert not psutil.wait_procs([process, *family], 30)[1] and "SIGTERM" not in (tmp_path / "log").read_text()
    assert {reply.status_code for reply in replies} == {200}
    assert {reply.json()["model"] for reply in replies} == {"models:/rolling/1", "models:/rolling/2"}
