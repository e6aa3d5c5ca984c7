"""`data multihop`: questions that lead through several pages to a picture, as in LMM-Searcher."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farseek.assets.near_duplicates import find_copies
from farseek.sources.source import Media
from farseek.synthesis import migration
from farseek.synthesis.atlas import Atlas
from farseek.synthesis.filters import mentions, refuse_leaks, refuse_solved
from farseek.synthesis.forms import Form, Short, Text, fill
from farseek.synthesis.graph import Edge, GraphPipeline, as_provenance
from farseek.synthesis.pipeline import Dropped, Item, Made, Workshop
from farseek.tasks.splits import Split, Splitter, group_sources
from farseek.types import Task

PICTURES = 6  # that the writer chooses from
EXCERPT, PAGE = 3000, 24_000  # characters that the writer reads, and that a solver reads in the picture's place


class Subject(Form):
    """Below are a page and the captions of its pictures. Name the one entity that the page is about, and pick the
    picture that is most clearly tied to it and has the most to see."""

    entity: Short | None
    """its usual name; null if the page is a list, or about several things"""
    picture: int | None
    """the picture's number; null if none is tied to the entity"""


class Sight(Form):
    """This picture stands on a page about `entity`. Write a question with one short, certain answer that can be seen
    in the picture, and that neither the caption nor general knowledge gives. It is no yes-or-no question and offers
    no choices. Do not name the entity or the answer in the question or the clue."""

    clue: Text
    """how someone who knew the entity would pick out this picture: "the photograph of it taken at a festival" """
    question: Text
    """about "that picture" """
    answer: Short
    """a few words"""


@dataclass(frozen=True)
class Order:
    page: str
    pictures: tuple[Media, ...]


class Multihop(GraphPipeline[Order]):
    needs = "writer"

    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[Order]]:
        return asyncio.run(self._plan(splitter, unusable))

    async def _plan(self, splitter: Splitter, unusable: Made) -> list[Item[Order]]:
        illustrated = {url for library in self.atlas.libraries for url in library.illustrated()}
        pages = self.apply_limit(sorted(illustrated & self.atlas.titles.keys()), self.atlas.hash_pages, repr)
        images_by_page = {page: await self.atlas.pictures(page) for page in pages}
        if self.uses_release_keys:  # the release stored only the pages' splits, and its images keep theirs too
            known_pages = {page: images for page, images in images_by_page.items() if page in splitter.known}
            splitter.known = _get_first_splits(known_pages, splitter.known) | splitter.known
        page_splits = self.assign_pages(pages, splitter)
        image_splits = self._assign_images(images_by_page, page_splits, splitter)
        items = []
        for page, shown in images_by_page.items():
            split = page_splits[page]
            images = [image for image in shown if image_splits[image.asset or ""] == split]
            count = min(self.settings.multihop.per_page, len(images))
            items += [self._create_item(Order(page, tuple(images[n::count][:PICTURES])), split) for n in range(count)]
            if not images:
                unusable.drop("no picture", "its pictures belong to another split", page)
        return items

    def _assign_images(
        self, images_by_page: Mapping[str, Sequence[Media]], page_splits: Mapping[str, Split], splitter: Splitter
    ) -> dict[str, Split]:
        """Pages share images. Each image, with its copies, goes to the split of the first page that shows it."""
        first_splits = _get_first_splits(images_by_page, page_splits)
        copies = find_copies(self.atlas.get_image_file(asset) for asset in first_splits) if splitter.share else []
        return splitter.assign_proposed(group_sources(first_splits, copies), first_splits)

    def _create_item(self, order: Order, split: Split) -> Item[Order]:
        images = [[image.asset, image.caption] for image in order.pictures]
        content = ["multihop", self.atlas.digests[order.page], images]
        release_text = migration.format_multihop_order(order.page, order.pictures)
        return self.create_item(order.page, split, order, content=content, names=order.page, release_text=release_text)

    async def make(self, item: Item[Order], made: Made) -> None:
        page, titles = item.order.page, self.atlas.titles
        entity, picture = await self._subject(item.order)
        sight = await look_at(self.shop, self.atlas, page, entity, picture)

        def hides(path: Sequence[Edge]) -> list[str]:
            return list(dict.fromkeys([entity, *self.graph.names([e.lead.source for e in path], path), sight.answer]))

        async def may_be_named(path: Sequence[Edge]) -> bool:
            return not any(mentions(titles[path[-1].lead.target], name) for name in hides(path))

        # The question names the far end, and leads back from there.
        path = await self.graph.walk(page, self.settings.multihop.hops, self.rng(item.key), may_end=may_be_named)
        start, hidden, forbidden = titles[path[-1].lead.target], [edge.lead.source for edge in path], hides(path)
        called = await self.graph.disguise(hidden, forbidden, start) | {path[-1].lead.target: start}
        ask = f"Find {sight.clue}. {sight.question}"
        question = await self.graph.narrate(start, path[::-1], called, ask, forbidden, start)
        task = Task("", question, answers=(sight.answer,), category=f"{len(path)} hops")
        await refuse_solved(self.shop, "answered without search", task, self.shop.solvers)
        made.keep(
            task,
            page=page,
            entity=entity,
            picture=picture.asset,
            picture_url=picture.url,
            path=as_provenance(path),
            hidden=forbidden[:-1],
            writer=self.shop.names["writer"],
        )

    async def _subject(self, order: Order) -> tuple[str, Media]:
        captions = {number: media.caption for number, media in enumerate(order.pictures, 1)}
        text = (await self.atlas.text(order.page))[:EXCERPT]
        material = {"title": self.atlas.titles[order.page], "text": text, "captions": captions}
        assets = [await self.atlas.bring(media) for media in order.pictures]
        subject = await fill(self.shop.writer, Subject, material, assets, self.store)
        if not subject.entity or subject.picture is None or subject.picture not in captions:
            raise Dropped("no subject", "the writer found no one entity with a picture tied to it")
        return subject.entity, order.pictures[subject.picture - 1]


def _get_first_splits(
    images_by_page: Mapping[str, Sequence[Media]], page_splits: Mapping[str, Split]
) -> dict[str, Split]:
    """Return, by asset id, the split of the first page that shows each image."""
    splits: dict[str, Split] = {}
    for page, images in images_by_page.items():
        for image in images:
            splits.setdefault(image.asset or "", page_splits[page])
    return splits


async def look_at(shop: Workshop, atlas: Atlas, page: str, entity: str, picture: Media) -> Sight:
    """A question that only this picture answers."""

    def check(sight: Sight) -> None:
        if sight.answer.casefold().strip(".") in ("yes", "no"):
            raise Dropped("bad reply", "it is a yes-or-no question")
        refuse_leaks(f"See {sight.clue}. {sight.question}", [entity, sight.answer])

    material = {"entity": entity, "caption": picture.caption}
    sight = await fill(shop.writer, Sight, material, [await atlas.bring(picture)], shop.store, check)
    text = (await atlas.text(page))[:PAGE]
    blind = f'{text}\n\nThe page above has a picture with the caption "{picture.caption}". {sight.question}'
    await refuse_solved(shop, "needs no picture", Task("", blind, answers=(sight.answer,)), [shop.checker])
    return sight
