"""From messages to token ids. Text stays text, and ids that were sampled are never tokenised again."""

import re
from collections.abc import Sequence

from farseek.models.family import Family
from farseek.types import LATEST_PROMPT_VERSION, Message, Span, View

_SPECIAL = re.compile(r"(<[^<>]+>)")  # the templates' own tokens all look like this


class _Writer:
    def __init__(self, family: Family) -> None:
        self.family = family
        self.ids: list[int] = []
        self.spans: list[Span] = []
        self.pending = ""  # text is tokenised a whole run at a time, as the model met it in training

    def template(self, text: str) -> None:
        for piece in _SPECIAL.split(text):
            if piece in self.family.special:
                self.tokens([self.family.special[piece]])
            else:
                self.pending += piece

    def image(self, view: View) -> None:
        before, after = self.family.around_image
        self.template(before)
        start = len(self.flush())
        self.tokens(self.family.image_ids(view.size))
        self.spans.append(Span(view, start, len(self.ids)))
        self.template(after)

    def tokens(self, ids: Sequence[int]) -> None:
        self.flush().extend(ids)

    def flush(self) -> list[int]:
        if self.pending:
            self.ids += _text_ids(self.family, self.pending)
            self.pending = ""
        return self.ids


def get_thinking_prefix(family: Family, prompt_version: int) -> str:
    """Return the start of a reply that is part of the prompt. Version 1 ignores that a model thinks."""
    return family.thinking_prefix if prompt_version > 1 else ""


def render(
    family: Family, messages: Sequence[Message], prompt_version: int = LATEST_PROMPT_VERSION
) -> tuple[list[int], list[Span]]:
    """The prompt for the next reply, and where its images lie."""
    thinking_prefix = get_thinking_prefix(family, prompt_version)
    if family.default_system and messages[0].role != "system":
        messages = [Message("system", (family.default_system,)), *messages]
    writer = _Writer(family)
    writer.template(family.opening)
    for message in messages:
        writer.template(family.header(message.role, isinstance(message.parts[0], View)))
        if message.role == "assistant":
            if message.sampled or message.text.startswith("<think>"):
                writer.template(thinking_prefix)
                writer.tokens(message.sampled or reply_ids(family, message.text, prompt_version))
            else:  # an earlier turn of a conversation, for which templates write no thought
                writer.tokens(_encode_reply(family, message.text))
        else:
            for part in message.parts:
                if isinstance(part, View):
                    writer.image(part)
                else:
                    assert isinstance(part, str), "no family here takes sound"
                    writer.pending += part
        closed = message.role == "assistant" and writer.ids[-1] == family.special[family.end_of_turn]
        writer.template("\n" if closed else family.end_of_turn + "\n")
    writer.template(family.header("assistant", False) + thinking_prefix)
    return writer.flush(), writer.spans


def reply_ids(family: Family, text: str, prompt_version: int = LATEST_PROMPT_VERSION) -> list[int]:
    """The ids of a finished reply that this model did not sample, such as a teacher's.

    For a thinking model they continue the thought that the prompt has opened.
    """
    if get_thinking_prefix(family, prompt_version):
        thought, _, rest = text.rpartition("</think>")
        thought = thought.replace("<think>", "").replace("</think>", "")
        text = f"{thought.strip()}\n</think>\n\n{rest.lstrip()}"
    return _encode_reply(family, text)


def reply_text(family: Family, ids: Sequence[int]) -> str:
    return str(family.tokenizer.decode(ids[:-1] if ids[-1] in family.stop_ids else ids)).strip()


def _encode_reply(family: Family, text: str) -> list[int]:
    return [*_text_ids(family, family.before_reply + text), family.special[family.end_of_turn]]


def _text_ids(family: Family, text: str) -> list[int]:
    # JSON can carry half a surrogate pair, which the tokeniser refuses.
    text = text.encode(errors="replace").decode()
    return list(family.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
