"""Prompt version 1 is release 0.1.0's tokens. Version 2 follows the model's own chat template.

Running this file with that release's source on the path writes the stored ids again.
"""

import asyncio
import importlib.util
import io
import json
import logging
import shutil
import tempfile
from pathlib import Path

import pytest
from PIL import Image

import tiny
from farseek import settling, wiring
from farseek.agents.habits import as_trained, write_habits
from farseek.agents.records import save_inquiry
from farseek.assets.store import open_store
from farseek.config.loading import settings_from
from farseek.config.settings import SearcherSettings
from farseek.errors import InputError
from farseek.models.family import open_family
from farseek.models.local import LocalSampler
from farseek.models.sampler import Sampling
from farseek.synthesis.demonstrations import Demonstrator
from farseek.synthesis.lessons import lesson
from farseek.types import Box, Call, Inquiry, Message, Stop, Task, Trajectory, Turn

STORED_IDS = Path(__file__).with_name("prompt_version_1_ids.json")
TOOL = {"name": "find", "description": "Finds a café", "parameters": {"type": "object"}}
THINKING = {"chat_template": tiny.THINKING_TEMPLATE, "max_position_embeddings": 32_768}
FAMILIES = ["smolvlm", "qwen2_5_vl", "qwen3_vl"]
SMALL_IMAGES = {"searcher.max_pixels": 4096, "reasoner.max_pixels": 4096}


class ScriptedEngine(LocalSampler):
    """The real prompt rendering and defaults, with given texts in place of generation."""

    load = join = receive = close = _refresh = None

    def __init__(self, model, replies):
        super().__init__(open_family(model), 4096, 32_768)
        self.replies = list(replies)
        self.samplings = []

    async def _generate(self, prompt, sampling):
        self.samplings.append(sampling)
        family = self.family
        ids = [*family.tokenizer.encode(self.replies.pop(0)), family.special[family.end_of_turn]]
        return ids, [0.0] * len(ids)


def build_teacher_trajectory(thought="Look it up."):
    call = Message("assistant", ("",), (Call("1", "find", '{"query": "café"}'),))
    answer = Message("assistant", ("\\boxed{Here}",))
    messages = [Message("system", ("Help.",)), Message("user", ("Where?",)), call]
    messages += [Message("tool", ("Here.",), call_id="1"), answer]
    return Trajectory(messages, [Turn(call, reasoning=thought), Turn(answer)], Stop.ANSWERED, (TOOL,))


def copy_as_released(model, directory):
    shutil.copytree(model, directory)
    (directory / "farseek.json").write_text(json.dumps({"version": 1, "searcher": {"max_turns": 3}}))
    return directory


def collect_token_ids(model, directory):
    """The ids of the last turn of each kind of episode that a model samples or is trained on."""
    content = io.BytesIO()
    Image.new("RGB", (300, 200), "teal").save(content, "BMP")  # uncompressed, so that its id is the same everywhere
    (directory / "a.bmp").write_bytes(content.getvalue())
    store, family = open_store(), open_family(model)
    settings = settings_from({"model": str(model), "teach_reasoner": True, **SMALL_IMAGES})
    as_searcher, as_reasoner = settling.as_hosted(settings), settling.as_policy(settings)
    image = store.add(content.getvalue())

    task = Task("1", "Which?", (str(directory / "a.bmp"),), answers=("A",), description="it", box=Box(9, 9, 99, 99))
    searcher_sft, reasoner_sft = asyncio.run(Demonstrator(family, store, as_searcher).demonstrate(task, [], 0))
    taught, _ = asyncio.run(lesson(build_teacher_trajectory(), family, store, as_reasoner))
    zoom = (
        '<think></think><tool_call>{"name": "image_zoom_in_tool", "arguments": {"bbox_2d": [1, 1, 9, 9]}}</tool_call>'
    )
    searcher = wiring.build_searcher(as_searcher, ScriptedEngine(model, [zoom, zoom, "Done"]))
    call = '<tool_call>{"name": "zoom_in", "arguments": {"region": [0, 0, 500, 500]}}</tool_call>'
    reasoner = wiring.build_reasoner(as_reasoner, ScriptedEngine(model, [call, "</think>Done"]))
    trajectories = {
        "searcher_sft": searcher_sft,
        "reasoner_sft": reasoner_sft,
        "lesson": taught,
        "searcher_rollout": asyncio.run(searcher.look(image, "it", seed=1)).trajectory,
        "reasoner_rollout": asyncio.run(reasoner.ask("Which?", [image])).trajectory,
    }
    last_turns = {name: trajectory.turns[-1].tokens for name, trajectory in trajectories.items()}
    return {name: " ".join(map(str, tokens.prompt + tokens.reply)) for name, tokens in last_turns.items()}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_model_trained_with_the_release_keeps_its_tokens_also_after_more_training(checkpoint, tmp_path, name):
    expected = json.loads(STORED_IDS.read_text())[name]
    model = copy_as_released(checkpoint(name, **THINKING), tmp_path / "model")
    assert collect_token_ids(model, tmp_path) == expected
    write_habits(model, settling.as_hosted(settings_from({"model": str(model)})))
    assert json.loads((model / "farseek.json").read_text())["prompt_version"] == 1
    assert collect_token_ids(model, tmp_path) == expected


def test_a_new_model_records_the_latest_version_and_an_unknown_one_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    write_habits(tmp_path, settings_from({}))
    path = tmp_path / "farseek.json"
    record = json.loads(path.read_text())
    assert (record["version"], record["prompt_version"]) == (2, 2)
    path.write_text(json.dumps(record | {"prompt_version": 3}))
    with pytest.raises(InputError, match="prompt version 3"):
        as_trained(SearcherSettings(), str(tmp_path))


def test_a_thinking_model_continues_the_thought_that_its_template_opens(checkpoint):
    engine = ScriptedEngine(checkpoint("qwen3_vl", **THINKING), ["Hm.\n</think>\n\nRed", "Still thinking"])
    question = Message("user", ("Which?",))
    first = asyncio.run(engine.sample([question], Sampling(0, None)))
    tokenizer = engine.family.tokenizer
    chat = [{"role": "user", "content": "Which?"}]
    expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert first.tokens.prompt == tokenizer.encode(expected) and expected.endswith("<think>\n")
    assert first.message.text == "<think>\nHm.\n</think>\n\nRed"
    second = asyncio.run(engine.sample([question, first.message, question], Sampling(50, 0.0)))
    prefix = first.tokens.prompt + first.tokens.reply
    assert second.tokens.prompt[: len(prefix)] == prefix
    assert [(own.temperature, own.max_new_tokens) for own in engine.samplings] == [(1.0, 16_384), (0.0, 50)]


def test_a_model_that_does_not_think_stays_greedy(checkpoint):
    engine = ScriptedEngine(checkpoint("qwen3_vl", chat_template=tiny.TOOLS_TEMPLATE), ["Red"])
    turn = asyncio.run(engine.sample([Message("user", ("Which?",))], Sampling(0, None)))
    assert engine.family.tokenizer.decode(turn.tokens.prompt).endswith("assistant\n")
    assert (turn.message.text, engine.samplings[0].temperature) == ("Red", None)


def test_a_thinking_models_lessons_continue_the_open_thought(checkpoint):
    model = checkpoint("qwen3_vl", **THINKING)
    family, settings = open_family(model), settling.as_policy(settings_from({"model": str(model)}))
    taught, _ = asyncio.run(lesson(build_teacher_trajectory(), family, open_store(), settings))
    first, second = (turn.tokens for turn in taught.turns)
    assert family.tokenizer.decode(first.prompt).endswith("assistant\n<think>\n")
    assert family.tokenizer.decode(first.reply) == (
        'Look it up.\n</think>\n\n<tool_call>\n{"name": "find", "arguments": {"query": "café"}}\n</tool_call><|im_end|>'
    )
    assert second.prompt[: len(first.prompt + first.reply)] == first.prompt + first.reply
    assert family.tokenizer.decode(second.reply) == "\n</think>\n\n\\boxed{Here}<|im_end|>"


def test_tools_and_calls_are_laid_out_as_by_qwens_published_template(checkpoint):
    trl = importlib.util.find_spec("trl")
    if trl is None:
        pytest.skip("TRL, which ships Qwen3-VL's chat template, is not installed")
    template = (Path(trl.origin).parent / "chat_templates/qwen3_vl.jinja").read_text()
    model = checkpoint("qwen3_vl", chat_template=template)
    family, settings = open_family(model), settings_from({"model": str(model)})
    taught, _ = asyncio.run(lesson(build_teacher_trajectory(""), family, open_store(), settling.as_policy(settings)))
    call = {"function": {"name": "find", "arguments": {"query": "café"}}}
    chat = [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": "Where?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Here."},
    ]
    tools = [{"type": "function", "function": TOOL}]
    expected = family.tokenizer.apply_chat_template(chat, tools, add_generation_prompt=True, tokenize=False)
    assert family.tokenizer.decode(taught.turns[-1].tokens.prompt) == expected
    preamble = expected.partition("Help.")[2].partition("<tools>")[0]
    assert preamble in settling.as_hosted(settings).searcher.system_prompt


def test_the_searchers_prompt_has_a_newline_after_the_image_and_the_replys_form(checkpoint, store):
    model = checkpoint("qwen2_5_vl")
    engine = ScriptedEngine(model, ["Done"])
    content = io.BytesIO()
    Image.new("RGB", (60, 60)).save(content, "PNG")
    search = asyncio.run(wiring.build_searcher(settings_from({}), engine).locate(store.add(content.getvalue()), "it"))
    prompt = engine.family.tokenizer.decode(search.trajectory.turns[0].tokens.prompt)
    assert "<|vision_end|>\nLocate it." in prompt and "<think>...</think><answer>...</answer><|im_end|>" in prompt


def test_a_template_that_leaves_the_sandbox_is_reported_and_ignored(checkpoint, caplog):
    model = checkpoint("qwen3_vl", chat_template="{{ messages.__class__.__mro__[1].__subclasses__() }}<think>")
    assert open_family(model).thinking_prefix == ""
    assert "does not render" in caplog.text


@pytest.mark.parametrize(("thought", "is_warned"), [("", True), ("Look it up.", False)])
def test_sft_warns_if_a_thinking_model_is_taught_without_thoughts(checkpoint, tmp_path, caplog, thought, is_warned):
    from farseek.stages.sft import warn_if_thoughts_are_missing

    path = tmp_path / "trajectory.json"
    save_inquiry(Inquiry("Here", [], build_teacher_trajectory(thought), []), path, open_store())
    settings = settings_from({"model": str(checkpoint("qwen3_vl", **THINKING))})
    with caplog.at_level(logging.WARNING):
        warn_if_thoughts_are_missing([Task("1", trajectory=str(path))], settings)
    assert ("have no thought" in caplog.text) == is_warned


if __name__ == "__main__":
    stored = {}
    for family_name in FAMILIES:
        with tempfile.TemporaryDirectory() as temporary:
            base = tiny.build(family_name, Path(temporary, "base"), **THINKING)
            stored[family_name] = collect_token_ids(copy_as_released(base, Path(temporary, "model")), Path(temporary))
    STORED_IDS.write_text(json.dumps(stored, indent=1) + "\n")
