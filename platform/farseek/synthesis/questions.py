"""`data questions`: six-option questions that need several regions of one image, in the manner of O3-Bench."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_uppercase as LETTERS
from typing import Any

from pydantic import ValidationError

from farseek.assets.geometry import whereabouts, whole
from farseek.evaluation.judge import grade
from farseek.evaluation.matching import is_correct
from farseek.synthesis import blocks, migration, survey
from farseek.synthesis.filters import all_solve
from farseek.synthesis.forms import Form, Short, Text, fill
from farseek.synthesis.pipeline import Dropped, Item, Made, Pipeline, compute
from farseek.synthesis.sources import Picture, assign_images, hash_media, media_in
from farseek.tasks.splits import Splitter
from farseek.types import Box, Task

NONE = "None of the above"
MAX_REGIONS = 24  # the largest; each costs a call


class Transcript(Form):
    """Say what this picture, which may be part of a larger one, shows, and write down the text in it."""

    caption: Text
    """one or two sentences"""
    text: str = ""
    """the words and figures that you can read, each with what it labels"""


class Drafts(Form):
    """Below are notes on an image and on its numbered regions. Write `count` hard questions for someone who sees
    only the image. Each must combine facts from at least two regions, have one short answer that the notes prove,
    and be beyond general knowledge. Do not mention the notes or the regions' numbers."""

    questions: list[dict[str, Any]]
    """a list of objects, each with `question`; `regions`, the numbers of those it needs; `reasoning`, step by step;
    `answer`; and `distractors`, five wrong answers that stand in the image or resemble the right one"""


class Draft(Form):
    question: Text
    regions: set[int]
    reasoning: str | list[str] = ""
    answer: Short
    distractors: list[Short]


class Questions(Pipeline[Picture]):
    reads, needs = "images", "writer"
    release_key_covers_inputs = True

    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[Picture]]:
        paths = self.apply_limit(media_in(self.settings.images or "", "image", unusable), hash_media, repr)
        items = []
        for image, split in assign_images(paths, splitter, unusable).items():
            release_text = migration.format_image(image.path, image.asset)
            content = ["questions", image.asset]
            items.append(
                self.create_item(image.path, split, image, content=content, names=image.path, release_text=release_text)
            )
        return items

    async def make(self, item: Item[Picture], made: Made) -> None:
        settings, image = self.settings.questions, await compute(self.store.add_file, item.order.path)
        boxes = await compute(self._regions, image)
        if len(boxes) < settings.min_regions:
            raise Dropped("too few regions", f"it has {len(boxes)}")
        size, notes = self.store.size(image), []
        for number, box in enumerate([whole(size), *boxes]):
            seen = await fill(self.shop.writer, Transcript, {}, [self.store.crop(image, box)], self.store)
            notes.append({"number": number, "place": whereabouts(box, size), **seen.model_dump()})
        # The writer never sees the whole image, so it cannot ask what one glance would answer.
        material = {"count": settings.per_image, "image": notes[0]["caption"], "regions": notes[1:]}
        asked: set[str] = set()
        for written in (await fill(self.shop.writer, Drafts, material)).questions[: settings.per_image]:
            with made.row():
                draft = checked(written, len(boxes), asked)
                task = replace(self._with_options(draft), images=(item.order.path,))
                needed = [boxes[number - 1] for number in sorted(draft.regions)]
                await self._verify(task, image, needed)
                if self.shop.solvers and await all_solve(self.shop, task):
                    raise Dropped("too easy", "every solver answered it from the whole image")
                writer = self.shop.names["writer"]
                made.keep(task, image=item.order.path, regions=needed, reasoning=draft.reasoning, writer=writer)

    def _regions(self, image: str) -> list[Box]:
        size, wanted = self.store.size(image), self.settings.questions.min_regions
        found = blocks.blocks_of(survey.detections(self.store, image, self.settings.regions))
        boxes = sorted((r.box for r in found if r.box.area >= blocks.MIN_SHARE * size.area), key=lambda b: -b.area)
        if len(boxes) < wanted:  # a map has no blocks, so its busiest parts serve
            boxes += survey.busiest(survey.lines_on(self.store, image), size)
        return boxes[: max(MAX_REGIONS, wanted)]

    def _with_options(self, draft: Draft) -> Task:
        rng = self.rng(draft.question)
        none = rng.random() < self.settings.questions.none_share
        options = rng.sample(draft.distractors[:5] if none else [draft.answer, *draft.distractors[:4]], 5)
        letter = "F" if none else LETTERS[options.index(draft.answer)]
        return Task("", draft.question, options=(*options, NONE), answers=(letter,), category="several regions")

    async def _verify(self, task: Task, image: str, boxes: Sequence[Box]) -> None:
        """The paper has people check each item. Here the writer must find its answer again, from the true crops."""
        crops = [self.store.crop(image, box) for box in boxes]
        inquiry = await self.shop.checker.ask(task.question or "", crops, task.options)
        if not await grade(inquiry.answer, task, self.shop.judges):
            raise Dropped("unverified", "shown the regions, the writer chose another option")


def checked(written: dict[str, Any], regions: int, asked: set[str]) -> Draft:
    try:
        draft = Draft.model_validate(written)
    except ValidationError as error:
        raise Dropped("bad reply", f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
    if not draft.regions <= set(range(1, regions + 1)):
        raise Dropped("bad reply", "it names a region that is not there")
    if len(draft.regions) < 2:
        raise Dropped("one region", draft.question)
    if draft.question.casefold() in asked:
        raise Dropped("duplicate", draft.question)
    asked.add(draft.question.casefold())
    distinct = [draft.answer, NONE]
    for distractor in draft.distractors:
        if not is_correct(distractor, Task("", answers=tuple(distinct))):
            distinct.append(distractor)
    if len(distinct) < 7 or is_correct(draft.answer, Task("", answers=(NONE,))):
        raise Dropped("bad options", "it needs an answer and five different wrong ones")
    return draft.model_copy(update={"distractors": distinct[2:]})
