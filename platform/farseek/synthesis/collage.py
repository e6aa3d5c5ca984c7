"""`data collage`: each task's picture, hidden among others on a large canvas."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from farseek.assets.decoding import as_jpeg
from farseek.assets.geometry import coverage, snap, whole
from farseek.assets.media import add_media, is_url
from farseek.assets.near_duplicates import ImageInfo, identify_files, inspect_images
from farseek.assets.store import Store
from farseek.assets.thumbnails import ImageFile
from farseek.errors import InputError
from farseek.files import atomically
from farseek.synthesis import migration
from farseek.synthesis.filters import all_solve, refuse_solved
from farseek.synthesis.packing import FRAME, HEADING, Deck, Layout, pack
from farseek.synthesis.pipeline import Dropped, Item, Made, Pipeline, compute
from farseek.synthesis.sources import tasks_in
from farseek.tasks.identity import hash_tasks
from farseek.tasks.splits import SPLITS, Split, Splitter, group_sources, list_parent_images
from farseek.types import Size, Task, View
from farseek.utils.hashing import stable_key

DOWNLOAD_THREADS = 4
MIN_SPLIT_SIZE = 2  # a target and a filler


@dataclass(frozen=True)
class Order:
    task: Task
    layout: Layout  # no part of the key: a finished collage stays when images are added
    files: tuple[ImageFile, ...]  # of its tiles


class Collage(Pipeline[Order]):
    reads = "tasks"
    roles = ("solvers", "judge")

    def plan(self, splitter: Splitter, unusable: Made) -> list[Item[Order]]:
        settings, all_tasks = self.settings.collage, tasks_in(self.settings.tasks)
        if settings.min_pixels > settings.max_pixels:
            raise InputError("collage.min_pixels is above collage.max_pixels")
        inspected = self._inspect_images(image for task in all_tasks for image in task.images)
        images = {image.file.asset: image for image in inspected.values() if isinstance(image, ImageInfo)}
        self.available_dependencies = set(images)
        copies = splitter.find_copies([image.file for image in images.values()])
        tile_links = [
            [image.file.asset, parent]
            for task in all_tasks
            for parent in list_parent_images(task)
            if isinstance(image := inspected[task.images[0]], ImageInfo)
        ]
        splits = splitter.assign(group_sources(images, [*copies, *tile_links]), MIN_SPLIT_SIZE)
        decks = self._create_decks(images, splits, copies)
        tasks = self.apply_limit(all_tasks, hash_tasks, migration.format_task)
        items = []
        for task, digest in zip(tasks, hash_tasks(tasks), strict=True):
            with unusable.row(f"task {task.id}"):
                target = self._get_target(task, inspected)
                split = splits[target.asset]
                if split not in decks:
                    raise InputError("a collage needs at least two different images")
                for copy in range(settings.copies):
                    layout = pack(target, task.box, decks[split], settings, self.rng(digest, copy))
                    files = tuple(images[tile.picture.asset].file for tile in layout.tiles)
                    item = self.create_item(
                        f"task {task.id}",
                        split,
                        Order(task, layout, files),
                        content=["collage", digest, target.asset, copy],
                        names=[task.id, task.images],
                        release_text=migration.format_collage_order(task, target.asset, copy),
                    )
                    items.append(replace(item, dependencies=tuple(sorted({file.asset for file in files}))))
        return items

    def may_call_models(self, item: Item[Order]) -> bool:
        task, settings = item.order.task, self.settings.collage
        return bool(task.question and task.answers and (settings.tries or settings.check_source))

    def check_release_result(self, item: Item[Order], made: Made) -> bool:
        return all(self.available_dependencies.issuperset(task.about["pictures"]) for task in made.tasks)

    async def make(self, item: Item[Order], made: Made) -> None:
        source, layout, settings = item.order.task, item.order.layout, self.settings.collage
        asks = bool(source.question and source.answers)
        if asks and settings.check_source and not await all_solve(self.shop, source):
            raise Dropped("unsolved at the source", "a solver got it wrong on the original picture")
        path = self.shop.folder / "images" / f"{item.key}-{stable_key(layout)[:6]}.jpg"
        await compute(self._save, item.order, path)
        task = on_collage(source, layout, path)
        try:
            await refuse_solved(self.shop, "solved unaided", task, self.shop.solvers, settings.tries * asks)
        except Exception:
            path.unlink()
            raise
        tile = layout.tiles[layout.target]
        pictures = [own.picture.asset for own in layout.tiles]
        made.keep(task, task=source.id, image=source.images[0], tile=tile.inside, pictures=pictures)
        others = [number for number in range(len(layout.tiles)) if number != layout.target]
        for number in self.rng(item.key).sample(others, min(settings.panels, len(others))):
            made.keep(on_collage(Task("", category="panel"), layout._replace(target=number), path), pictures=pictures)

    def _inspect_images(self, locations: Iterable[str]) -> dict[str, ImageInfo | InputError]:
        unique_locations = dict.fromkeys(locations)
        urls = [location for location in unique_locations if is_url(location)]
        files = identify_files(location for location in unique_locations if not is_url(location))
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as pool:
            files |= dict(zip(urls, pool.map(self._download_image, urls), strict=True))
        images = inspect_images(file for file in files.values() if isinstance(file, ImageFile))
        return {
            location: images[file.asset] if isinstance(file, ImageFile) else file for location, file in files.items()
        }

    def _download_image(self, url: str) -> ImageFile | InputError:
        try:
            asset = add_media(self.store, url)
        except InputError as error:
            return error
        return ImageFile(str(self.store.path(asset)), asset)

    def _create_decks(
        self, images: Mapping[str, ImageInfo], splits: Mapping[str, Split], copies: Sequence[Sequence[str]]
    ) -> dict[Split, Deck]:
        """Fillers come from the target's own split, so no image is seen in training and again in a test."""
        views = [View(asset, images[asset].size) for asset in sorted(images)]
        pools = {split: [view for view in views if splits[view.asset] == split] for split in SPLITS}
        decks = {split: Deck(pool, self.rng(split), copies) for split, pool in pools.items() if pool}
        return {split: deck for split, deck in decks.items() if deck.group_count >= MIN_SPLIT_SIZE}

    def _get_target(self, task: Task, inspected: Mapping[str, ImageInfo | InputError]) -> View:
        if len(task.images) != 1 or task.audio:
            raise InputError("a collage takes tasks with one image and no audio")
        image = inspected[task.images[0]]
        if isinstance(image, InputError):
            raise image
        target = View(image.file.asset, image.size)
        if task.box and coverage(whole(target.size), task.box) < 0.95:
            raise InputError(f"the box {list(task.box)} reaches outside the image")
        if task.box and (share := task.box.area / target.size.area) > self.settings.collage.max_box_share:
            raise Dropped("target too large", f"its box covers {share:.0%} of the image")
        return target

    def _save(self, order: Order, path: Path) -> None:
        if path.exists():
            return
        for file in set(order.files):
            if not self.store.has(file.asset):
                self.store.add_file(file.path)
        with atomically(path) as draft:
            draft.write_bytes(as_jpeg(draw(self.store, order.layout), 92))


def on_collage(source: Task, layout: Layout, path: Path) -> Task:
    """Where the source marks no region, the region is its whole picture."""
    tile, label = layout.tiles[layout.target], f"Image {layout.target + 1}"
    if source.box or source.description:
        box = source.box and snap(tile.place(source.box), layout.size)
        description = source.description and f"{source.description}, in {label}"
    else:
        box, description = tile.inside, f"the picture labelled {label}"
    question = source.question and f"In {label}: {source.question}"
    return replace(source, images=(str(path),), question=question, description=description, box=box, trajectory=None)


def draw(store: Store, layout: Layout) -> Image.Image:
    canvas = Image.new("RGB", layout.size, "#202020")
    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(HEADING - 6)
    for number, tile in enumerate(layout.tiles):
        inside = tile.inside
        picture = store.pixels(View(tile.picture.asset, Size(int(inside.width), int(inside.height))))
        canvas.paste(picture, (int(inside.x1), int(inside.y1)))
        pen.text((inside.x1 + FRAME, tile.panel.y1 + HEADING / 2), f"Image {number + 1}", "white", font, "lm")
    return canvas
