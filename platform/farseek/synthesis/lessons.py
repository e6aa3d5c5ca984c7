"""A teacher's episode, as the tokens that a student would have read and written in its place."""

import json
from collections.abc import Mapping
from dataclasses import replace

from farseek.assets.store import Store
from farseek.config.settings import Settings
from farseek.errors import InputError
from farseek.models.chat import get_thinking_prefix
from farseek.models.family import Family
from farseek.models.sampler import Sampling
from farseek.models.text_tools import TextTools, parse_json, wrap_call, write_call
from farseek.synthesis.demonstrations import Teacher
from farseek.types import LATEST_PROMPT_VERSION, Call, Message, Part, Sound, Trajectory, Turn, View


def spoken(turn: Turn, prompt_version: int = LATEST_PROMPT_VERSION, is_thinking: bool = False) -> str:
    """The thought, the words and the calls of a turn, as a local model writes them.

    A thinking model's reply always has a thought, if only an empty one.
    """
    thought = turn.thought if is_thinking else turn.reasoning.strip()
    text = (turn.message.said if is_thinking else turn.message.text).strip()
    calls = () if "<tool_call>" in turn.message.said else turn.message.calls
    reply = "\n".join(filter(None, [text, *(_written(call, prompt_version) for call in calls)]))
    return f"<think>{thought}</think>\n{reply}" if thought or is_thinking else reply


def _written(call: Call, prompt_version: int) -> str:
    if isinstance(arguments := parse_json(call.arguments), dict):
        return write_call(call.name, arguments, prompt_version)
    return wrap_call(f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}', prompt_version)


def is_worth_learning(turn: Turn, trajectory: Trajectory) -> bool:
    """A slip stays in the context, so that the recovery from it is learned, but carries no loss itself."""
    names = {tool["name"] for tool in trajectory.tools}
    valid = all(call.name in names and isinstance(parse_json(call.arguments), dict) for call in turn.message.calls)
    return valid and not turn.truncated and (bool(turn.message.calls) or turn is trajectory.turns[-1])


async def lesson(trajectory: Trajectory, family: Family, store: Store, settings: Settings) -> tuple[Trajectory, int]:
    """The turns to learn, each in the context that the teacher had for it; and how many were too long for that."""
    teacher = Teacher(family, family.lens(settings.reasoner.max_pixels), [])
    messages, room = trajectory.messages, min(settings.sampling.context, family.context)
    positions = [position for position, message in enumerate(messages) if message.role == "assistant"]
    version = settings.reasoner.prompt_version
    is_thinking = bool(get_thinking_prefix(family, version))
    texts = {
        id(messages[position]): spoken(turn, version, is_thinking)
        for position, turn in zip(positions, trajectory.turns, strict=True)
    }
    sampler = TextTools(teacher, tools_prompt=settings.reasoner.tools_prompt, prompt_version=version)

    def resized(part: Part, max_pixels: int | None) -> Part:
        if isinstance(part, Sound):
            raise InputError("its teacher heard audio, which no model here takes; collect it with reasoner.hears=false")
        return teacher.lens.view(part.asset, store.size(part.asset), max_pixels) if isinstance(part, View) else part

    def shown(message: Message, tools: Mapping[str | None, str]) -> Message:
        if message.role == "assistant":
            return Message("assistant", (texts[id(message)],))
        max_pixels = settings.tools.frame_pixels if tools.get(message.call_id) == "watch_video" else None
        return replace(message, parts=tuple(resized(part, max_pixels) for part in message.parts))

    turns, too_long = [], 0
    for position, turn in zip(positions, trajectory.turns, strict=True):
        if not is_worth_learning(turn, trajectory):
            continue
        context, called = [], dict[str | None, str]()
        for message in turn.context or messages[:position]:
            called |= {call.id: call.name for call in message.calls}  # some servers use an id again
            context.append(shown(message, called))
        teacher.replies.append(texts[id(messages[position])])
        taught = await sampler.sample(context, Sampling(0, tools=trajectory.tools))
        assert taught.tokens
        if len(taught.tokens.prompt) + len(taught.tokens.reply) <= room:
            turns.append(taught)
        else:
            too_long += 1
    return replace(trajectory, turns=turns), too_long
