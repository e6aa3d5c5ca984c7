"""Page extraction against trafilatura alone, scored on Readability's test pages.

python bench/extraction.py FOLDER, where each subfolder has source.html.gz and expected.html.gz.
"""

import gzip
import re
import statistics
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import lxml.html
import trafilatura

from farseek.sources.pages.reading import read_page
from farseek.sources.source import Media, Paragraph
from farseek.sources.words import spaced

URL = "http://fakehost/test/page.html"  # what the expected pages' addresses start from


def words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", spaced(text).lower()))


def overlap(text: str, article: str) -> tuple[float, float]:
    """The share of the article's words that were kept, and the share of the kept words that are not its."""
    kept, wanted = words(text), words(article)
    shared = (kept & wanted).total()
    return shared / wanted.total(), 1 - shared / kept.total() if kept else 0.0


def names(image: lxml.html.HtmlElement) -> set[str]:
    """Every file name by which a picture is offered."""
    values = [value for key, value in image.items() if key != "alt"]
    return {name(address) for value in values for address in value.split() if "/" in address}


def name(address: str) -> str:
    return address[:200] if address.startswith("data:") else urlsplit(address.rstrip(",")).path.rpartition("/")[2]


def is_content(image: lxml.html.HtmlElement) -> bool:
    """Readability also keeps icons, avatars and placeholders, and Pillow cannot show an SVG."""
    sides, src = (
        re.findall(r"\b(\d+)(?:px)?(?: |$)", f"{image.get('width')} {image.get('height')}"),
        image.get("src", ""),
    )
    placeholder = src.startswith("data:") and len(src) < 300 and len(names(image)) == 1
    drawn = src.startswith("data:image/svg") or ("svg" in src and not src.endswith(".png") and "base64" not in src)
    return (
        min(map(int, sides), default=48) >= 48 and bool(names(image)) and not (placeholder or drawn or "avatar" in src)
    )


def score(case: Path) -> dict[str, float]:
    source = gzip.decompress((case / "source.html.gz").read_bytes())
    expected = lxml.html.fromstring(gzip.decompress((case / "expected.html.gz").read_bytes()).decode())
    article, page = " ".join(expected.itertext()), read_page(source, "text/html", URL)
    ours = overlap(" ".join(block.text for block in page.blocks if isinstance(block, Paragraph)), article)
    theirs = overlap(trafilatura.extract(source) or "", article)
    pictures = {frozenset(names(image)) for image in expected.iter("img") if is_content(image)}
    found = {name(block.url) for block in page.blocks if isinstance(block, Media) and block.kind == "image"}
    with_images = trafilatura.extract(source, include_images=True, url=URL) or ""
    return {
        "kept": ours[0],
        "kept by trafilatura": theirs[0],
        "boilerplate": ours[1],
        "boilerplate in trafilatura": theirs[1],
        "pictures": len(pictures),
        "pictures found": sum(bool(offered & found) for offered in pictures),
        "pictures found by trafilatura": sum(any(n and n in with_images for n in offered) for offered in pictures),
        "other pictures": len(found - set().union(*pictures)),
    }


if __name__ == "__main__":
    scores = {case.name: score(case) for case in sorted(Path(sys.argv[1]).iterdir()) if case.is_dir()}
    for case, own in scores.items():
        print(f"{case:32}", *(f"{value:6.3g}" for value in own.values()), file=sys.stderr)
    for key in next(iter(scores.values())):
        values = [own[key] for own in scores.values()]
        print(f"{key}: {sum(values)}" if "pictures" in key else f"{key}: {statistics.fmean(values):.2%}")
