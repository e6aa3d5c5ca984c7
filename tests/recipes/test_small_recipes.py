"""Each small recipe from data to score, with tiny models. A stand-in endpoint plays the strong one."""

import json
import re

import pytest

import processes
import tiny_text
from episodes import picture
from farseek.tasks.reading import read_tasks
from making import signs
from processes import succeed
from standins import chat_endpoint, completion
from writer import writer

PLACES = ["Harbour", "Market", "Chapel", "Orchard", "Bridge", "Tavern", "Meadow", "Cellar", "Lantern", "Granary"]
RANDOM_REWARD = ["reward=random"]  # a tiny model earns no reward, and GRPO fails without a gradient


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    for n, place in enumerate(PLACES):
        (folder / f"{n}.png").write_bytes(signs([(place, (30 * n, 40)), (f"Pier {n}", (200, 250))], (480, 320))[0])
    return folder


@pytest.fixture(scope="module")
def models(checkpoint, tmp_path_factory):
    text = tiny_text.build("smolvlm", tmp_path_factory.mktemp("text"))
    return [f"model={checkpoint('smolvlm', max_position_embeddings=8192)}", f"text_model={text}", *RANDOM_REWARD]


def run(recipe, out, model, *given):
    with chat_endpoint(model) as (url, _):
        reasoner = ["reasoner.model=strong", f"reasoner.base_url={url}"] if model else []
        printed = succeed(["farseek", "run", recipe, f"out={out}", *reasoner, *given]).stdout
    return re.findall(r"^  (\S+)(?: +[\d.]+%?)+$", printed.partition("On test tasks")[2], re.MULTILINE), printed


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_own_images_go_to_a_served_searcher_that_runs_a_batch(maps, models, tmp_path):
    scored, _ = run(
        "own-images-small", out := tmp_path / "out", None, f"images={maps}", *models, "searcher.max_pixels=65536"
    )
    assert scored == ["start", "sft", "grpo", "served"]
    assert all("/images/" in task.images[0] for task in read_tasks(f"{out}/regions"))  # tiles
    assert metrics(out / "sft")[-1]["loss"] < metrics(out / "sft")[0]["loss"]
    tasks = f"{out}/regions/test.parquet"
    batch = processes.run(["farseek", "locate", f"tasks={tasks}", "model=models:/own-images-small@champion"])
    rows = [json.loads(line) for line in batch.stdout.splitlines()]
    assert [row["id"] for row in rows] == [task.id for task in read_tasks(tasks)], batch.stderr[-4000:]
    # A tiny model does not learn the reply format in 20 steps, and that must not read as "not found".
    assert batch.returncode == 1 and all("no valid answer" in row["error"] for row in rows)


def test_insight_o3_trains_on_collages_and_regions_in_both_streams(maps, models, tmp_path):
    for n in range(20):
        (tmp_path / f"{n}.png").write_bytes(picture(n))
    rows = ({"image": f"{n}.png", "question": "Which?", "answer": "12"} for n in range(20))
    (tasks := tmp_path / "qa.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def solve(_question, body):
        if "tools" in body:
            moves = [completion(calls=[("zoom_in", {"region": "the chart"})]), "12", completion("helpful")]
            return moves[sum(message["role"] == "assistant" for message in body["messages"])]

    given = [f"tasks={tasks}", f"images={maps}", *models]
    scored, _ = run("insight-o3-small", out := tmp_path / "out", writer(solve), *given)
    assert scored == ["start", "sft", "grpo", "merge"]
    assert all(step["sequences/in_loop"] and step["sequences/out_of_loop"] for step in metrics(out / "grpo"))


def test_lmm_searcher_goes_from_a_library_to_a_merged_reasoner(world, models, tmp_path):
    def solve(_question, body):
        if "tools" in body:
            calls = [
                ("image_search", {"query": "mill"}),
                ("fetch_image", {"image": "".join(re.findall(r"img_\w+", str(body))[:1])}),
            ]
            turn = sum(message["role"] == "assistant" for message in body["messages"])
            return completion("Looking.", [calls[turn]]) if turn < 2 else "ochre"

    given = [f"library={world.library}", *models, "sampling.context=8192"]
    scored, printed = run("lmm-searcher-small", out := tmp_path / "out", writer(solve), *given)
    assert scored == ["start", "sft", "grpo", "merge"] and "accuracy" in printed
    assert len(read_tasks(f"{out}/trajectories")) == len(read_tasks(f"{out}/multihop")) == 10


def test_omni_deepsearch_scores_a_reasoner_on_the_tasks_that_it_made(world, tmp_path):
    def solve(question, body):
        if question.startswith("(audio"):
            heard = body["messages"][-1]["role"] == "tool"
            return "ochre" if heard else completion(calls=[("listen", {"audio": question.split()[1][:-1]})])

    scored, printed = run(
        "omni-deepsearch-small",
        tmp_path / "out",
        writer(solve),
        f"library={world.library}",
        f"audio.clips={world.clips}",
    )
    assert scored == ["strong"] and "28.6%" in printed  # the two picture questions, of seven
