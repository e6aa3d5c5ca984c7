"""HTML to a page. Trafilatura chooses the text; pictures and links are then set where they stood in it."""

import bisect
import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import lxml.html
from lxml import etree

from farseek.errors import TooLarge
from farseek.sources.pages.embeds import absolute, embedded, leads_away
from farseek.sources.source import Link, Media, Page, Paragraph

with warnings.catch_warnings(action="ignore"):  # about SOCKS, for a downloader that is never used here
    import trafilatura

MAX_ELEMENTS = 200_000
ANCHOR = 40  # characters by which a paragraph is found again
SEARCHED = 30_000  # characters ahead, for the next paragraph
NEAR = 400  # characters of dropped text, such as a caption, between a picture and the article
UNSEEN = {"script", "style", "head", "template", "noscript", "svg"}
BLOCKS = {
    *("p", "div", "section", "article", "blockquote", "quote", "pre", "figure", "figcaption", "br", "lb", "hr"),
    *("ul", "ol", "dl", "list", "li", "dt", "dd", "item", "table", "tr", "row", "head"),
    *("h1", "h2", "h3", "h4", "h5", "h6"),
}


class Layout(NamedTuple):
    """A document's text without its white space, and where in that its pictures and links stand."""

    text: str
    media: list[tuple[int, Media, bool]]  # and whether it links to another page
    links: list[tuple[int, Link]]


def read_html(source: str, url: str, whole: bool = False) -> Page:
    """With `whole`, the document is known to have no boilerplate."""
    # Old and hand-written pages close these early, and the parser would drop what follows.
    source = re.sub(r"(?i)</(?:body|html)\s*>", "", source)
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    root = etree.fromstring(source.encode(errors="replace") or b" ", parser)
    if any("depth" in error.message for error in parser.error_log):  # it has dropped all that follows
        raise TooLarge(f"{url} is nested too deeply")
    if root is None:
        return Page(url, "", ())
    if sum(1 for _ in root.iter()) > MAX_ELEMENTS:
        raise TooLarge(f"{url} has more than the limit of {MAX_ELEMENTS:,} elements")
    title = " ".join((root.findtext("head/title") or root.xpath("string((//h1)[1])")).split())
    base = absolute(url, root.xpath("string(//base/@href)")) or url
    layout = _layout(root, base, whole)
    texts = [] if whole else _article(root, url)
    if whole := not texts:
        etree.strip_elements(root, *UNSEEN, with_tail=False)
        texts = list(_paragraphs(root))
    return Page(url, title, tuple(_assemble(texts, layout, whole)))


def _article(root: Any, url: str) -> list[str]:
    try:
        document: Any = trafilatura.bare_extraction(root)
    except RecursionError:
        raise TooLarge(f"{url} is nested too deeply") from None
    return [*_paragraphs(document.body), *_paragraphs(document.commentsbody)] if document else []


def _paragraphs(root: Any) -> Iterator[str]:
    """Of HTML, or of trafilatura's own markup."""
    pending, mark, cells, code = list[str](), "", 0, 0
    for event, element in etree.iterwalk(root, ("start", "end")):
        tag, opening = element.tag, event == "start"
        verbatim = tag == "pre" or (tag == "code" and "\n" in "".join(element.itertext()).strip())
        if (tag in BLOCKS or verbatim or element is root) and not cells and (not code or verbatim):
            text = "".join(pending).strip("\n") if code else " ".join("".join(pending).split())
            if text.strip(" |\n"):
                yield mark + text
                mark = ""
            pending, mark = [], (_mark(element) or mark) if opening else ""
        elif tag in BLOCKS:
            pending.append("\n")
        code += (1 if opening else -1) * verbatim
        if tag in ("td", "th", "cell") and _is_data(element):
            cells += 1 if opening else -1
            pending.append(" |" if not opening else " " if "".join(pending[-2:]).strip() else "| ")
        pending.append((element.text if opening else element.tail) or "")


def _is_data(cell: Any) -> bool:
    """A cell that holds many paragraphs is there for layout."""
    return len(cell.findall("p")) < 3


def _mark(element: Any) -> str:
    if element.tag in ("li", "item"):
        return "- "
    level = re.fullmatch(r"h([1-6])", element.get("rend", "h2") if element.tag == "head" else element.tag)
    return "#" * int(level[1]) + " " if level else ""


def _squeezed(text: str | None) -> str:
    return re.sub(r"\W", "", text or "")


def _layout(root: Any, base: str, whole: bool) -> Layout:
    texts, media, links, length, unseen = [], [], [], 0, 0
    for event, element in etree.iterwalk(root, ("start", "end")):
        unseen += (1 if event == "start" else -1) * (element.tag in UNSEEN)
        if event == "start":
            if shown := embedded(element, base, whole):
                media.append((length, shown, leads_away(element)))
            if element.tag == "a" and (target := absolute(base, element.get("href", "").partition("#")[0])):
                links.append((length, Link(" ".join(element.text_content().split()), target)))
        if not unseen:
            texts.append(_squeezed(element.text if event == "start" else element.tail))
            length += len(texts[-1])
    return Layout("".join(texts), media, [(at, link) for at, link in links if link.text])


def _spans(texts: list[str], whole: str) -> list[tuple[int, int]]:
    """Where each paragraph stands in the document. One that is not found takes no room."""
    squeezed, spans, cursor = [*map(_squeezed, texts)], [], 0
    # Short lines also occur in menus, so a long paragraph says where the article starts.
    for number, text in enumerate(squeezed[:50]):
        if len(text) >= 2 * ANCHOR and (at := whole.find(text[: 2 * ANCHOR])) >= 0:
            cursor = at
            for earlier in reversed(squeezed[:number]):
                found = whole.rfind(earlier[:ANCHOR], max(cursor - SEARCHED, 0), cursor)
                cursor = found if found >= 0 else cursor
            break
    for text in squeezed:
        start = whole.find(text[:ANCHOR], cursor, cursor + (SEARCHED if len(text) >= ANCHOR else 5 * NEAR))
        if start < 0 or not text:
            spans.append((cursor, cursor))
            continue
        tail = text[-ANCHOR:]
        last = whole.find(tail, start + max(len(text) - 2 * ANCHOR, 0), start + 2 * len(text) + NEAR)
        cursor = last + len(tail) if last >= 0 else start + len(text[:ANCHOR])
        spans.append((start, max(cursor, start + len(text))))
    return spans


def _assemble(texts: list[str], layout: Layout, whole: bool) -> Iterator[Paragraph | Media]:
    spans = _spans(texts, layout.text)
    starts, anchors = [start for start, _ in spans], [at for at, _ in layout.links]
    before: list[list[Media]] = [[] for _ in range(len(texts) + 1)]
    placed, reach = set(), -2 * NEAR
    is_album = whole or sum(map(len, texts)) < NEAR
    for at, media, is_link in layout.media:
        slot = bisect.bisect_left(starts, at)
        behind = max(reach, spans[slot - 1][1]) if slot else reach
        near = at - behind <= NEAR or (slot < len(texts) and starts[slot] - at <= NEAR)
        # Beside an article, a picture that links to another page is a logo or a teaser.
        fits = near or bool(media.caption) if 0 < slot < len(texts) else near and not is_link
        if (fits or is_album) and media.url not in placed:
            placed.add(media.url)
            before[slot].append(media)
            reach = at + len(media.caption)  # trafilatura drops captions, so a run of figures is a gap in its text
    for text, (start, end), media_before in zip(texts, spans, before, strict=False):
        yield from media_before
        inside_links = layout.links[bisect.bisect_left(anchors, start) : bisect.bisect_left(anchors, end)]
        yield Paragraph(text, tuple(link for _, link in inside_links))
    yield from before[-1]
