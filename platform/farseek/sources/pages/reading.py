"""Choosing the reader for a document."""

import html
import re

from farseek.errors import InputError, TooLarge
from farseek.sources.source import Page, Paragraph

MAX_TEXT_BYTES = 16 * 2**20
HTML = ("text/html", "application/xhtml+xml")
PDF, MARKDOWN = "application/pdf", "text/markdown"
_NOT_MARKUP = re.compile(
    r"<(?!!--|/?(?:a|b|i|p|br|hr|em|strong|su[bp]|kbd|code|pre|span|div|center|details|summary|h[1-6]|[uo]l|li"
    r"|table|t[rdh]|thead|tbody|img|picture|figure|figcaption|video|audio|source|iframe)[\s/>])"
)


def read_page(content: bytes, content_type: str, url: str) -> Page:
    """`content_type` is an HTTP header's value. Relative addresses start from `url`."""
    kind = content_type.partition(";")[0].strip().lower()
    if kind == PDF or content.startswith(b"%PDF-"):
        from farseek.sources.pages.pdf import read_pdf

        return read_pdf(content, url)
    if not (kind in ("", *HTML) or kind.startswith("text/") or kind.endswith(("json", "xml"))):
        raise InputError(f"{url} is {kind[:60]}, which is not a page")
    if len(content) > MAX_TEXT_BYTES:
        raise TooLarge(f"{url} is larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB for a page")
    text = _decoded(content, content_type)
    if kind in ("", *HTML):
        from farseek.sources.pages.html import read_html

        return read_html(text, url)
    if kind == MARKDOWN:
        return read_markdown(text, url)
    return Page(url, "", tuple(Paragraph(part.strip()) for part in re.split(r"\n[ \t]*\n", text) if part.strip()))


def read_markdown(text: str, url: str, title: str = "") -> Page:
    from markdown_it import MarkdownIt

    from farseek.sources.pages.html import read_html

    markdown = MarkdownIt("commonmark").enable("table")
    for rule in "html_inline", "html_block":  # in prose, `<script>` and `Vec<T>` are words
        markdown.add_render_rule(rule, lambda _, tokens, at, *__: _NOT_MARKUP.sub("&lt;", tokens[at].content))
    text = re.sub(r"(?s)\A---\n(.*?)\n---\n", r"\1\n\n", text)  # front matter
    body = markdown.render(re.sub(r"!\[\[([^\[\]|\n]+)[^\[\]\n]*]]", r"![](<\1>)", text))  # Obsidian's pictures
    return read_html(f"<html><head><title>{html.escape(title)}</title></head><body>{body}</body></html>", url, True)


def _decoded(content: bytes, content_type: str) -> str:
    from w3lib.encoding import html_to_unicode

    try:  # a saved page is often UTF-8 under its old label
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = html_to_unicode(content_type, content)[1]
    return re.sub(r"\r\n?", "\n", text).replace("\0", "")
