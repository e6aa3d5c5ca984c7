"""The picture or clip that an HTML element shows, if it is content and not decoration."""

import itertools
import re
from typing import Any
from urllib.parse import urljoin, urlsplit

from farseek.sources.source import Media

ICON = 48  # pixels: a picture with a shorter side is decoration
PLACEHOLDER = 300  # characters: a shorter data URL only holds the place of a lazy picture
LAZY = ("data-src", "data-original", "data-lazy-src", "data-actualsrc", "data-hi-res-src", "data-url")
AROUND = {"nav", "aside", "footer", "form", "button", "template"}
FURNITURE = re.compile(
    r"(?:^|[\s_-])(?:ads?|advert\w*|avatar|banner|comments?|footer|icons?|logo|menu|nav(?:bar|box|igation)?|newsletter|promo\w*"
    r"|recommend\w*|related\w*|share|sidebar|social|sponsor\w*|teaser)(?:$|[\s_-])",
    re.IGNORECASE,
)
CAPTIONS = ".//figcaption | .//*[contains(@class, 'caption') or contains(@class, 'gallerytext')]"
PLAYERS = re.compile(r"https?://(?:www\.|player\.)?(?:youtube(?:-nocookie)?|vimeo|dailymotion|bilibili)\.com/")


def absolute(base: str, address: str) -> str | None:
    """None for an address that leads nowhere, or from the web to a file."""
    try:
        url = urljoin(base, address.strip().replace("\\", "/"))
        return url if address.strip() and urlsplit(url).scheme in ("http", "https", urlsplit(base).scheme) else None
    except ValueError:
        return None


def embedded(element: Any, base: str, whole: bool) -> Media | None:
    if element.tag not in ("img", "video", "audio", "iframe") or (not whole and _is_furniture(element)):
        return None
    if element.tag == "img":
        address = _picture_address(element)
        url = address if address.startswith("data:image/") else absolute(base, address)
        drawn = url and re.match(r"data:image/svg|[^?#]*(?:\.svg(?:$|[?#])|/render/svg/)", url, re.IGNORECASE)
        return Media("image", url, _caption(element)) if url and not drawn and not _is_icon(element) else None
    url = absolute(base, element.get("src") or element.get("data-src") or element.xpath("string(source/@src)"))
    if not url or (element.tag == "iframe" and not PLAYERS.match(url)):
        return None
    return Media("audio" if element.tag == "audio" else "video", url, _caption(element))


def leads_away(element: Any) -> bool:
    """Whether a picture is a link to another page, and not to a larger copy of itself."""
    targets, article = element.xpath("ancestor::a/@href"), next(element.iterancestors("article", "main"), None)
    if article is not None and {"h1", "p"} & set(_first_tags(article)) and element.getparent().getparent() is article:
        return False  # the article's own gallery
    return bool(targets) and not re.search(r"(?i)\.(?:jpe?g|png|gif|webp|avif|tiff?|svg)\b", targets[-1])


def _picture_address(image: Any) -> str:
    """The largest version on offer."""
    sets = [image.get("data-srcset"), image.get("srcset")]
    plain = [*map(image.get, LAZY), image.get("src")]
    plain = [
        address for address in plain if address and not (address.startswith("data:") and len(address) < PLACEHOLDER)
    ]
    if not plain and image.getparent().tag == "picture":
        sets += image.getparent().xpath("source/@srcset | source/@data-srcset")
    offered = next(filter(None, sets), "")[:4000]
    sized = [(int(width), address.lstrip(",")) for address, width in re.findall(r"(?<!\S)(\S+)\s+(\d{1,5})w", offered)]
    # A saved copy of a page holds only what `src` names.
    if sized and not (plain and not plain[0].startswith(("http", "//"))):
        return max(sized)[1]
    return next(iter(plain + offered.split()), "").rstrip(",")


def _is_icon(image: Any) -> bool:
    sides = (re.fullmatch(r"(\d{1,5})(?:px)?", image.get(name, "")) for name in ("width", "height"))
    return any(side and int(side[1]) < ICON for side in sides) and not any(map(image.get, LAZY))


def _is_furniture(element: Any) -> bool:
    for level, holder in enumerate(itertools.islice(itertools.chain([element], element.iterancestors()), 40)):
        if holder.tag in ("body", "main", "article"):
            return False
        if holder.tag in AROUND and (holder.tag != "form" or level < 4):  # some sites are one big form
            return True
        # Far up, a class such as "has-sidebar" describes the whole page.
        names = f"{holder.get('class', '')} {holder.get('id', '')}" if level < 5 and holder.tag != "td" else ""
        if FURNITURE.search(names) and _first_tags(holder).count("p") < 3:
            return True
    return False


def _first_tags(holder: Any) -> list[str]:
    """Counting all children for each of them would take quadratic time."""
    return [child.tag for child in itertools.islice(holder, 30)]


def _caption(element: Any) -> str:
    caption = ""
    for holder in itertools.islice(element.iterancestors(), 4):
        crowded = len(_first_tags(holder)) > 8 or len(list(itertools.islice(holder.iterfind(".//img"), 3))) > 2
        if crowded or holder.tag == "body":
            break
        if found := holder.xpath(CAPTIONS):
            shared = {image.get("src") for image in holder.iterfind(".//img") if not _is_icon(image)}
            caption = found[0].text_content() if len(shared) < 2 or holder.tag == "figure" else ""
            break
    return " ".join((caption.strip() or element.get("alt") or element.get("title") or "").split())[:1000]
