import pytest
import transformers as hf

import tiny
from episodes import MAX_PIXELS, view
from farseek.models.chat import render, reply_ids, reply_text
from farseek.models.family import open_family
from farseek.types import Message, View

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}"
    "{{ p.text if p.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ '' }}"
)


def dialogue(store, lens):
    return [
        Message("system", ("Be brief.",)),
        Message("user", (view(store, lens, 1, (900, 500)), "Find the red circle")),
        Message("assistant", ("<think></think>a closer look",)),
        Message("user", ("<tool_response>", view(store, lens, 2, (40, 170)), "</tool_response>\nGo on.")),
    ]


def processors_ids(processor, store, messages, template=None, **options):
    def as_part(part):
        return {"type": "image"} if isinstance(part, View) else {"type": "text", "text": part}

    chat = [{"role": message.role, "content": [as_part(part) for part in message.parts]} for message in messages]
    text = processor.apply_chat_template(chat, chat_template=template, add_generation_prompt=True)
    images = [store.pixels(part) for message in messages for part in message.parts if isinstance(part, View)]
    return list(processor(text=text, images=[images], **options)["input_ids"][0])


@pytest.mark.parametrize("tiles", [1, 2, 3])
def test_smolvlm_prompts_are_those_of_its_own_template_and_processor(store, tiles):
    family = open_family(tiny.SMOLVLM)
    lens = family.lens((512 * tiles) ** 2)
    messages = dialogue(store, lens)
    processor = hf.AutoProcessor.from_pretrained(tiny.SMOLVLM)
    assert render(family, messages)[0] == processors_ids(processor, store, messages, size=family.size_limits(lens))


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_qwen_prompts_are_chatml_as_its_processor_expands_it(checkpoint, store, name):
    family = open_family(checkpoint(name))
    messages = dialogue(store, family.lens(MAX_PIXELS))
    processor = hf.AutoProcessor.from_pretrained(checkpoint(name))
    assert render(family, messages)[0] == processors_ids(processor, store, messages, CHATML)


@pytest.mark.parametrize("name", ["smolvlm", "qwen3_vl"])
def test_special_tokens_in_a_users_text_stay_text(checkpoint, name):
    family = open_family(checkpoint(name))

    def special(text):
        ids, _ = render(family, [Message("user", (text,))])
        return [token for token in ids if token in family.special.values()]

    assert special("".join(family.special) + "\ud83d") == special("hello")


def test_sampled_ids_reach_the_next_prompt_even_with_an_unusual_word_split():
    family = open_family(tiny.SMOLVLM)
    odd = [*(family.tokenizer.encode(piece)[0] for piece in (" c", "ir", "c", "le")), *family.stop_ids]
    assert reply_text(family, odd) == "circle" and odd != reply_ids(family, "circle")
    question = Message("user", ("Which shape?",))
    first, _ = render(family, [question])
    second, _ = render(family, [question, Message("assistant", ("circle",), sampled=odd), Message("user", ("Why?",))])
    assert second[: len(first) + len(odd)] == first + odd
    assert family.tokenizer.decode(second[len(first) + len(odd) :]).startswith("\nUser: Why?")
