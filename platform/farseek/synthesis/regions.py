"""`data regions`: descriptions with their boxes, from unlabelled images or from COCO annotations."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farseek.agents.searcher import tile_side
from farseek.agents.tiles import rounds
from farseek.assets.geometry import coverage, shift, snap, widen
from farseek.errors import InputError
from farseek.files import atomically
from farseek.models.ocr import Line
from farseek.synthesis import blocks, descriptions, migration, survey
from farseek.synthesis.blocks import Region
from farseek.synthesis.coco import Annotated, read_coco
from farseek.synthesis.filters import plain
from farseek.synthesis.pipeline import Dropped, Item, Made, Pipeline, compute
from farseek.synthesis.sources import Picture, assign_images, hash_media, media_in
from farseek.tasks.splits import Splitter
from farseek.types import Box, Size, Task, View

LABEL_CONFIDENCE = 0.95
LABEL_CHARACTERS = 48  # a longer line is running text, and no label
BORROWING_TRIES = 10


@dataclass(frozen=True)
class Order:
    picture: Picture
    annotated: Annotated | None
    tiled: bool  # its labels are taught on the tiles that a coarse-to-fine search will show


class Regions(Pipeline[Order]):
    reads = "images"
    roles = ("writer",)
    release_key_covers_inputs = True

    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[Order]]:
        annotated: dict[str, Annotated] = {}
        if coco := self.settings.regions.coco:
            folder = Path(self.settings.images or Path(coco).parent).expanduser().resolve()
            paths = list(annotated := read_coco(Path(coco).expanduser(), folder))
        else:
            paths = media_in(self.settings.images or "", "image", unusable)
        items = []
        for image, split in assign_images(self.apply_limit(paths, hash_media, repr), splitter, unusable).items():
            order = Order(image, annotated.get(image.path), bool(self.settings.searcher.tiles) and split == "train")
            release_text = migration.format_regions_order(image.path, image.asset, order.annotated, order.tiled)
            content = ["regions", image.asset, order.annotated, order.tiled]
            names = [image.path, self.settings.regions.coco]
            items.append(
                self.create_item(image.path, split, order, content=content, names=names, release_text=release_text)
            )
        return items

    async def make(self, item: Item[Order], made: Made) -> None:
        order = item.order
        image = await compute(self.store.add_file, order.picture.path)
        lines = await compute(survey.lines_on, self.store, image)
        made.lines[order.picture.path] = [line.text for line in lines]
        if order.annotated:
            await self._annotated(image, order.picture.path, order.annotated, lines, made)
        else:
            found = blocks.blocks_of(await compute(survey.detections, self.store, image, self.settings.regions))
            await self._detected(image, order.picture.path, found, lines, made)
            await compute(self._labels, image, order, labels_among(lines, found), lines, made)
        if not (made.tasks or made.drops):
            raise Dropped("nothing found", "it has no region and no label")

    def finish(self, made: Sequence[Made]) -> None:
        """Give some images a description from another, whose quoted words are nowhere in their own text."""
        quoting = [task for own in made for task in own.tasks if "quote" in task.about]
        for own in made if quoting else ():
            asked, rng = set(), self.rng("absent", own.key)
            for task in [task for task in own.tasks if task.box and rng.random() < self.settings.regions.absent]:
                for lender in rng.choices(quoting, k=BORROWING_TRIES):
                    quote, pair = lender.about["quote"], (task.images, lender.description)
                    if pair not in asked and not appears(quote, own.lines[task.images[0]]):
                        asked.add(pair)
                        absent = replace(task, description=lender.description, box=None, category="not found")
                        own.keep(absent, image=own.source, borrowed_from=lender.id)
                        break

    async def _detected(
        self, image: str, path: str, found: Sequence[Region], lines: Sequence[Line], made: Made
    ) -> None:
        size = self.store.size(image)
        regions, kept = blocks.merged(found, size), []
        for region in regions:
            if name := blocks.fault(region, regions, size, bool(survey.text_in(region.box, lines))):
                made.drop(name, f"the {region.noun} at {list(region.box)}")
            else:
                kept.append(region)
        await self._describe(image, path, kept, regions, lines, made, self.settings.regions.detector)

    async def _annotated(self, image: str, path: str, given: Annotated, lines: Sequence[Line], made: Made) -> None:
        size = self.store.size(image)
        if given.size not in (None, size):
            raise InputError(f"it is {size.width}x{size.height} upright, and its annotations are for another size")
        regions = []
        for label, box in given.boxes:
            with made.row():
                if not (pixels := snap(box, size)):
                    raise Dropped("bad box", f"the {label} at {list(box)} is empty or outside the image")
                if label in given.crowds:
                    raise Dropped("ambiguous", f"the {label} is one of a crowd")
                regions.append(Region(pixels, (label,)))
        await self._describe(image, path, regions, regions, lines, made, self.settings.regions.coco)
        rng = self.rng("absent", image)
        wanted = sum(rng.random() < self.settings.regions.absent for _ in made.tasks)
        for label in rng.sample(given.absent, min(wanted, len(given.absent))):
            made.keep(Task("", images=(path,), description=f"the {label}", category="not found"), image=path)

    async def _describe(
        self, image: str, path: str, regions: Sequence[Region], every: Sequence[Region], lines: Sequence[Line],
        made: Made, boxes_by: str | None,
    ) -> None:  # fmt: skip
        size, nouns = self.store.size(image), Counter(region.noun for region in every)
        texts = {region: survey.text_in(region.box, lines) for region in every}
        described: dict[Region, tuple[str, str | None]] = {}
        if self.shop.writer:
            for region in regions:
                with made.row():
                    described[region] = await descriptions.from_model(self.shop, image, region, texts[region]), None
        else:
            described = {r: descriptions.from_text(r, texts[r], size, nouns[r.noun] == 1) for r in every}
        for region in (region for region in dict.fromkeys(regions) if region in described):
            description, quote = described[region]
            # "The table at the top" also fits "the table at the top whose text begins…".
            if sum(plain(other).startswith(plain(description)) for other, _ in described.values()) > 1:
                made.drop("ambiguous", f"{description} fits another region too")
                continue
            task = Task("", images=(path,), description=description, box=region.box, category=region.noun)
            made.keep(task, image=path, boxes_by=boxes_by, writer=self.shop.names.get("writer"), quote=quote)

    def _labels(self, image: str, order: Order, labels: Sequence[Line], lines: Sequence[Line], made: Made) -> None:
        searcher, path = self.settings.searcher, order.picture.path
        finer = rounds(self.store.size(image), tile_side(searcher), searcher.tiles) if order.tiled else []
        everything, by_tile = "\n".join(plain(line.text).replace(" ", "") for line in lines), defaultdict(list)
        for line in labels:
            if everything.count(plain(line.text).replace(" ", "")) > 1:
                made.drop("ambiguous", f'the text "{line.text}" stands in several places')
            else:
                by_tile[self._tile_for(line.box, finer[-1], image) if finer else None].append(line)
        for tile, own in by_tile.items():
            rng = self.create_rng([image, tile], [repr(image), migration.format_box(tile)])
            chosen = rng.sample(own, min(len(own), self.settings.regions.labels))
            shown = self._cut(image, tile) if tile and chosen else path
            if tile:
                made.lines[shown] = [line.text for line in lines if coverage(tile, line.box)]
            for text, box, _ in chosen:
                box = shift(box, -tile.x1, -tile.y1) if tile else box
                task = Task("", images=(shown,), description=f'the text "{text}"', box=box, category="label")
                made.keep(task, image=path, tile=tile, tile_of=tile and image, boxes_by="ocr", quote=text)

    def _tile_for(self, box: Box, tiles: Sequence[Box], image: str) -> Box:
        """One of the search's own, or for a label that all of them cut, the window of its second look."""
        centred = widen(box, Size(int(tiles[0].width), int(tiles[0].height)), self.store.size(image))
        rng = self.create_rng(box, [migration.format_box(box)])
        return rng.choice([tile for tile in tiles if coverage(tile, box) == 1] or [centred])

    def _cut(self, image: str, tile: Box) -> str:
        crop = self.store.crop(image, tile)
        with atomically(path := self.shop.folder / "images" / f"{crop[4:]}.png") as draft:
            self.store.pixels(View(crop, self.store.size(crop))).save(draft, "PNG", compress_level=2)
        return str(path)


def labels_among(lines: Sequence[Line], found: Sequence[Region]) -> list[Line]:
    """Short lines that were read for sure, other than the ends of paragraphs."""
    texts = (region.box for region in found if region.kinds[0] in ("text", "caption"))
    prose = [box for box in texts if any(len(text) > LABEL_CHARACTERS for text in survey.text_in(box, lines))]
    sure = (line for line in lines if line.confidence >= LABEL_CONFIDENCE and len(line.text) <= LABEL_CHARACTERS)
    worded = (line for line in sure if sum(character.isalpha() for character in line.text) >= 3)
    return [line for line in worded if all(coverage(box, line.box) < 0.5 for box in prose)]


def appears(quote: str, lines: Sequence[str]) -> bool:
    """Generously, since either text may be misread: half of its runs of three letters are in neighbouring lines."""

    def runs(text: str) -> set[str]:
        letters = plain(text).replace(" ", "")
        return {letters[start : start + 3] for start in range(len(letters) - 2)}

    wanted = runs(quote)
    return any(2 * len(wanted & runs(" ".join(lines[n : n + 3]))) >= len(wanted) for n in range(len(lines)))
