import asyncio
import json
from dataclasses import replace

import pytest

from farseek import wiring
from farseek.agents.records import load_inquiry, save_inquiry
from farseek.assets.store import ID, open_store
from farseek.config.loading import settings_from
from farseek.models.family import open_family
from farseek.synthesis.demonstrations import Teacher
from farseek.synthesis.lessons import lesson, spoken
from standins import chat_endpoint, completion


@pytest.fixture(scope="module")
def taught(world, tmp_path_factory):
    """A teacher at an endpoint searches, looks, slips once, and answers, keeping two results."""
    given = {"library": world.library, "reasoner.keep": 2, "reasoner.uses_searcher": False, "tools.results": 1}

    def teacher(body):
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        picture = ID.findall(json.dumps(body["messages"]))[:1]
        calls = [("image_search", {"query": "mill"}), ("fetch_image", {"image": "".join(picture)}), ("nothing", {})]
        calls += [("text_search", {"query": word}) for word in ("ferry", "chapel")]
        if turn == len(calls):
            return completion("\\boxed{1701}")
        return completion(None, [calls[turn]], reasoning=f"Step {turn}.")

    with chat_endpoint(teacher) as (url, _):
        settings = settings_from(given | {"reasoner.model": "m", "reasoner.base_url": url})
        inquiry = asyncio.run(wiring.build_reasoner(settings, kit=wiring.build_kit(settings)).ask("When?"))
    save_inquiry(inquiry, path := tmp_path_factory.mktemp("taught") / "t.json", open_store())
    return load_inquiry(path).trajectory, given


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_vl"])
def test_each_turn_is_learned_in_the_context_that_the_student_would_have_had_live(taught, checkpoint, name):
    trajectory, given = taught
    family = open_family(checkpoint(name, max_position_embeddings=32_768))
    settings = settings_from(given | {"reasoner.model": "m", "reasoner.max_pixels": 128 * 128})
    learned, too_long = asyncio.run(lesson(trajectory, family, open_store(), settings))

    # The same words, said by the student in the real loop with the real tools.
    student = Teacher(family, family.lens(128 * 128), [spoken(turn) for turn in trajectory.turns])
    live = asyncio.run(wiring.build_reasoner(settings, student, wiring.build_kit(settings)).ask("When?")).trajectory
    assert [turn.tokens for turn in learned.turns] == [turn.tokens for n, turn in enumerate(live.turns) if n != 2]
    assert not too_long and any(turn.tokens.spans for turn in learned.turns)
    assert (
        "(dropped)" in family.tokenizer.decode(learned.turns[-1].tokens.prompt) and not learned.turns[-1].tokens.spans
    )
    assert family.tokenizer.decode(learned.turns[0].tokens.reply[:-1]).strip() == (
        '<think>Step 0.</think>\n<tool_call>\n{"name": "image_search", "arguments": {"query": "mill"}}\n</tool_call>'
    )

    tight = settings.sampling.model_copy(update={"context": len(learned.turns[1].tokens.prompt)})
    short, too_long = asyncio.run(
        lesson(trajectory, family, open_store(), settings.model_copy(update={"sampling": tight}))
    )
    assert (len(short.turns), too_long) == (1, 4)
    assert not asyncio.run(lesson(replace(trajectory, tools=()), family, open_store(), settings))[0].turns[:-1]
