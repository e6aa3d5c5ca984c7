"""The reasoner learns from a teacher and then from its own searches; and the examples of docs/extending.md run."""

import asyncio
import json
import re
from pathlib import Path

import pytest

import tiny
from episodes import picture
from farseek import wiring
from farseek.assets.store import open_store
from farseek.config.loading import settings_from
from farseek.errors import InputError
from farseek.plugins import imported
from farseek.tools.tool import Tool
from plain import Plain
from processes import succeed
from standins import chat_endpoint, completion, playing
from writer import writer

IDLE = ("image_search", "video_search", "scrape_website", "fetch_image", "zoom_in", "watch_video", "listen")


@pytest.fixture
def mine(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) == 3 and all(example.count("\n") < 30 for example in examples)
    (tmp_path / "mine.py").write_text("\n".join(examples))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_teaching_sft_then_grpo_with_real_searches_in_ray_actors(checkpoint, world, mine, tmp_path):
    """The teacher answers one question in two ways and both are accepted, but in GRPO only one is."""
    (taught := tmp_path / "taught.jsonl").write_text(
        "\n".join(json.dumps({"question": "When?", "answer": a}) for a in "12")
    )
    (asked := tmp_path / "asked.jsonl").write_text(json.dumps({"question": "When?", "answer": "1"}))
    (recipe := tmp_path / "mine.yaml").write_text(
        f"""
        library: {world.library}
        reasoner: {{system_prompt: "", max_turns: 3}}
        tools: {{results: 1, budgets: {dict.fromkeys(IDLE, 0)}}}
        stages:
          one: {{kind: trajectories, tasks: {asked}, reasoner: {{model: "1"}}}}
          two: {{kind: trajectories, tasks: {taught}, reasoner: {{model: "2"}}}}
          sft: {{steps: 70, batch: 2, lr: 5.0e-3, decay: 0.5}}
          grpo: {{tasks: {asked}, steps: 4, batch: 1, group: 12, lr: 3.0e-4, rollout_actors: 2, reward: "mine:brief",
                 sampling: {{max_new_tokens: 80}}}}
          eval: {{test_tasks: {asked}}}
        """
    )

    def teacher(_question, body):
        if "tools" in body:
            return (
                body["model"] if len(body["messages"]) > 1 else completion(calls=[("text_search", {"query": "mill"})])
            )

    with chat_endpoint(writer(teacher)) as (url, _):
        given = [f"model={checkpoint('qwen3_vl')}", f"out={tmp_path}/out", f"reasoner.base_url={url}"]
        done = succeed(["farseek", "run", recipe, *given])
    sft, steps = (
        [*map(json.loads, (tmp_path / f"out/{s}/metrics.jsonl").read_text().splitlines())] for s in ("sft", "grpo")
    )
    assert sft[0]["tokens/computed"] < 0.5 * sft[0]["tokens/unfolded"]
    assert all(step["calls/text_search"] > 0.7 and step["logprob_gap"] < 1e-4 for step in steps)
    first, last = steps[0], steps[-1]
    assert first["reward/out_of_loop"] == pytest.approx(first["reasoner/accuracy"] - 0.01 * first["turns"])
    assert first["nonzero_advantages/out_of_loop"] and last["reasoner/accuracy"] > first["reasoner/accuracy"]
    assert "Piano is a famous mill" in (tmp_path / "out/grpo/samples/step-00001.txt").read_text()
    assert re.search(r"start +0\.0%", done.stdout) and re.search(r"grpo +100\.0%", done.stdout)

    # It is served as it was trained.
    tools = {"library": world.library, "tools.results": 1, "tools.budgets": dict.fromkeys(IDLE, 0)}
    settings = settings_from({"reasoner.model": f"{tmp_path}/out/grpo/model", **tools})
    inquiry = asyncio.run(wiring.build_reasoner(settings, kit=wiring.build_kit(settings)).ask("When?"))
    assert inquiry.answer == "1" and "piano.html" in inquiry.trajectory.messages[2].text


def test_the_documented_tool_joins_the_reasoners_own(mine):
    moves = playing(("stock", {"part": "nut"}), lambda said: ("stock", {"part": said.split()[-1][:-1]}), str)
    with chat_endpoint(moves) as (url, _):
        settings = settings_from({"reasoner.model": "m", "reasoner.base_url": url, "tools.extra": ["mine:Stock"]})
        inquiry = asyncio.run(wiring.build_reasoner(settings, kit=wiring.build_kit(settings)).ask("How many?"))
    assert inquiry.answer == "8 of hinge"
    for name, message in (
        ("mine:Nothing", "cannot be imported"),
        ("absent:Stock", "Install"),
        ("mine:brief", "subclass of Tool"),
    ):
        with pytest.raises(InputError, match=message):
            imported(name, Tool)


def test_the_documented_family_samples_what_transformers_computes(mine, tmp_path):
    folder = tiny.build("qwen2_vl", tmp_path / "model")
    given = {"model": str(folder), "searcher.max_pixels": 128 * 128, "sampling.max_new_tokens": 6}
    with pytest.raises(InputError, match="qwen2_vl model"):
        wiring.build_searcher(settings_from(given))
    searcher = wiring.build_searcher(settings_from(given | {"families.qwen2_vl": "mine:Qwen2VL"}))
    tokens = asyncio.run(searcher.look(open_store().add(picture(0)), "it", seed=1)).trajectory.turns[0].tokens
    assert tokens.spans and Plain(folder, open_store()).gap(tokens) < 1e-4
