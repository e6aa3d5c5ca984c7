"""From a layout detector's boxes to regions worth searching for, as in InSight-o3."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from farseek.assets.geometry import coverage, enclosing, iou
from farseek.models.detectors import Detection
from farseek.types import Box, Size

# The names that layout models give to each kind of block. Any other name is an object's.
KINDS = {
    "text": ("text", "list", "list item", "abstract", "content", "vertical text", "aside text", "plain text"),
    "title": ("title", "paragraph title", "doc title", "section header"),
    "caption": ("caption", "figure caption", "table caption", "figure title", "vision footnote"),
    "image": ("image", "picture"),
    "chart": ("chart", "figure"),
    "table": ("table",),
    "furniture": (
        *("header", "footer", "page header", "page footer", "header image", "footer image", "number", "footnote"),
        *("reference", "reference content", "equation", "formula", "formula number", "algorithm", "seal"),
    ),
}
KIND_OF = {label: kind for kind, labels in KINDS.items() for label in labels}
MERGED = ("text", "title", "caption", "image")
MAX_SHARE, MAX_CHART_SHARE, MIN_SHARE, MAX_ASPECT = 0.25, 0.8, 0.001, 5
MERGE_COST, TITLE_MERGE_COST = 0.10, 0.15


@dataclass(frozen=True)
class Region:
    box: Box
    kinds: tuple[str, ...]  # of the blocks that it was merged from

    @property
    def noun(self) -> str:
        if "image" in self.kinds:
            return "picture"
        if len(self.kinds) > 1 or self.kinds[0] == "text":
            return "block of text"
        return "figure" if self.kinds[0] == "chart" else self.kinds[0]


def blocks_of(found: Sequence[Detection]) -> list[Region]:
    """One for each place: a detector can give the same box under several names."""
    regions: list[Region] = []
    for label, box in found:
        if (kind := KIND_OF.get(label, label)) != "furniture" and all(iou(box, o.box) < 0.7 for o in regions):
            regions.append(Region(box, (kind,)))
    return regions


def merged(regions: Sequence[Region], size: Size) -> list[Region]:
    """Join the pair that wastes the least of its enclosing box, again and again."""
    regions = list(regions)
    while pair := min(_mergeable(regions, size), default=None):
        b, a = regions.pop(pair[2]), regions.pop(pair[1])
        regions.append(Region(enclosing(a.box, b.box), a.kinds + b.kinds))
    return regions


def fault(region: Region, regions: Sequence[Region], size: Size, has_text: bool) -> str | None:
    """The name of the filter that drops a region, if any does."""
    kind, share = region.kinds[0] if len(region.kinds) == 1 else None, region.box.area / size.area
    if share > (MAX_CHART_SHARE if kind == "chart" else MAX_SHARE):
        return "too large"
    if share < MIN_SHARE:
        return "too small"
    others = (o for o in regions if o is not region and o.kinds[0] in ("chart", "table"))
    if kind in ("chart", "table") and any(coverage(region.box, other.box) > 0.9 for other in others):
        return "encloses others"
    if kind in ("text", "title", "caption") or (kind == "image" and not has_text):
        return "lone block"
    return "too narrow" if _aspect(region.box) > MAX_ASPECT else None


def _mergeable(regions: Sequence[Region], size: Size) -> Iterator[tuple[float, int, int]]:
    joinable = [(number, region) for number, region in enumerate(regions) if region.kinds[0] in MERGED]
    for (i, a), (j, b) in itertools.combinations(joinable, 2):
        box = enclosing(a.box, b.box)
        cost = 1 - (a.box.area + b.box.area) / box.area
        limit = TITLE_MERGE_COST if {a.kinds, b.kinds} & {("title",), ("caption",)} else MERGE_COST
        if cost <= limit and box.area <= MAX_SHARE * size.area and _aspect(box) <= MAX_ASPECT:
            yield cost, i, j


def _aspect(box: Box) -> float:
    return max(box.width, box.height) / min(box.width, box.height)
