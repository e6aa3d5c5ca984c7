import base64
import gzip
import io
import re

import pytest
import trafilatura
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from farseek.errors import InputError, TooLarge
from farseek.sources.pages.reading import read_page
from farseek.sources.passages import pieces
from farseek.sources.source import Link, Media, Paragraph
from farseek.sources.words import best_first
from searching import FILLER, article, drawing, figure

URL = "https://example.org/news/today.html"


def read(markup):
    return read_page(markup.encode(), "text/html", URL)


def outline(page):
    return [
        block.text.split()[0] if isinstance(block, Paragraph) else (block.url, block.caption) for block in page.blocks
    ]


def test_pictures_stand_where_they_stood_and_furniture_is_gone():
    lazy = '<img src="data:image/gif;base64,R0lG" data-src="//cdn.example.org/b.jpg" alt="Lazy">'
    sized = '<img src="https://example.org/s.jpg" srcset="/s.jpg 300w, /large,1.jpg 900w">'
    junk = '<img src="t.gif" width="1" height="1"><div class="ad"><img src="ad.png"></div><img src="file:///x.png">'
    linked = f'<p>Third, <a href="../b.html#top">the mayor</a> spoke. {FILLER * 2}</p>'
    page = read(
        article(
            "Today",
            f"First {FILLER * 3}",
            figure("a.png", "The wall"),
            f"Second {FILLER * 2}",
            lazy,
            junk,
            linked,
            sized,
        )
    )
    assert page.title == "Today" and outline(page) == [
        "First",
        ("https://example.org/news/a.png", "The wall"),
        "Second",
        ("https://cdn.example.org/b.jpg", "Lazy"),
        "Third,",
        ("https://example.org/large,1.jpg", ""),
    ]
    assert page.blocks[4].links == (Link("the mayor", "https://example.org/b.html"),)


def test_a_page_of_pictures_alone_keeps_them():
    assert outline(read('<img src="a.png" alt="A"><video><source src="/v.mp4"></video>')) == [
        ("https://example.org/news/a.png", "A"),
        ("https://example.org/v.mp4", ""),
    ]


def test_markdown_keeps_its_structure():
    text = "# Birds\n\nSee ![a wren](w.png) here.\n\n- one\n- two\n\n"
    text += "| a | b |\n|---|---|\n| 1 |  |\n\n```\nif x:\n  y\n```\n"
    page = read_page(text.encode(), "text/markdown", "file:///notes/b.md")
    assert page.title == "Birds" and Media("image", "file:///notes/w.png", "a wren") in page.blocks
    texts = [block.text for block in page.blocks if isinstance(block, Paragraph)]
    assert texts == ["# Birds", "See here.", "- one", "- two", "| a | b |", "| 1 | |", "if x:\n  y"]


@pytest.mark.parametrize(
    ("content", "content_type", "text"),
    [
        ("<p>Größe</p>".encode("latin-1"), "text/html; charset=ISO-8859-1", "Größe"),
        ('<meta charset="shift_jis"><p>東京の地図</p>'.encode("shift_jis"), "text/html", "東京の地図"),
        ('<meta charset="iso-8859-1"><p>“5 €”</p>'.encode("cp1252"), "text/html", "“5 €”"),
        ("La gare à Besançon".encode("cp1252"), "text/plain", "La gare à Besançon"),
        ("浅草寺は東京で最も古いお寺です。".encode("shift_jis"), "text/plain", "浅草寺は東京で最も古いお寺です。"),
        ("Größe\r\n".encode("utf-16"), "text/plain", "Größe"),
        ("Größe".encode("utf-8-sig"), "text/plain", "Größe"),
        (
            "Das Café öffnet früh, und schließt spät.".encode("cp1252"),
            "text/plain",
            "Das Café öffnet früh, und schließt spät.",
        ),
    ],
)
def test_encodings(content, content_type, text):
    assert read_page(content, content_type, URL).blocks == (Paragraph(text),)


def test_a_scanned_pdf_gives_its_sheets_as_pictures():
    sheets = [Image.open(io.BytesIO(drawing(seed))) for seed in (0, 1)]
    sheets[0].save(content := io.BytesIO(), "PDF", save_all=True, append_images=sheets[1:], title="Scans")
    page = read_page(content.getvalue(), "application/octet-stream", URL)
    assert page.title == "Scans" and [block.caption for block in page.blocks] == ["Page 1.", "Page 2."]
    assert Image.open(io.BytesIO(base64.b64decode(page.blocks[0].url.partition(",")[2]))).size == (800, 600)


@pytest.mark.parametrize(
    ("content", "content_type", "error"),
    [
        (b"%PDF-1.4 cut", "", InputError),
        (b"PK", "application/zip", InputError),
        (b"<p>" * 300_000, "text/html", TooLarge),
    ],
    ids=["pdf", "zip", "elements"],
)
def test_what_cannot_be_read_is_named(content, content_type, error):
    with pytest.raises(error, match=URL):
        read_page(content, content_type, URL)


TAGS = ["<p>", "</p>", "<table><tr><td>", "<pre>", "<img src='a.png'>", "<a href='http://['>", "<svg>", "<li>", "<h2>"]


@given(
    st.lists(st.sampled_from([*TAGS, FILLER, "<img srcset=' ,'>", "<base href=x>"]) | st.text(max_size=5), max_size=20)
)
def test_any_markup_gives_a_page_whose_addresses_are_on_the_web(parts):
    assert all(block.url.startswith("https://") for block in read("".join(parts)).blocks if isinstance(block, Media))


@given(st.text("ab .\n。", max_size=300), st.integers(2, 50))
def test_pieces_fit_and_lose_nothing(text, limit):
    found = list(pieces(text, limit))
    assert all(0 < len(piece) <= limit for piece in found) and "".join("".join(found).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("東京タワー", 0),
        ("长城", 1),
        ("猫", 1),
        ("CAFE singers", 2),
        ('"singer" AND (x:', 2),
        ("ｶﾞｲﾄﾞ", 0),
        ("เมืองหลวง", 4),
    ],
)
def test_words_match_across_scripts_forms_and_accents(query, first):
    assert (
        best_first(
            [
                "東京タワーのガイドです",
                "万里长城上有一只猫",
                "A singer in the café",
                "京都と城",
                "กรุงเทพเป็นเมืองหลวงของไทย",
            ],
            query,
        )[0]
        == first
    )


def test_real_pages_keep_every_word_that_trafilatura_keeps(data):
    for case in sorted((data / "web_pages/readability").glob("*/source.html.gz")):
        source = gzip.decompress(case.read_bytes())
        ours = " ".join(b.text for b in read_page(source, "text/html", URL).blocks if isinstance(b, Paragraph))
        ours, theirs = (set(re.findall(r"\w+", text)) for text in (ours, trafilatura.extract(source)))
        assert len(ours ^ theirs) <= 0.02 * len(theirs), case.parent.name


def test_a_run_of_figures_and_a_gallery_of_links_after_the_text_are_kept():
    figures = [figure(f"{n}.png", FILLER * 2) for n in range(6)]
    links = [f'<a href="v{n}.html"><img src="t{n}.png"></a>' for n in range(3)]
    assert sum(isinstance(block, Media) for block in read(article("A", FILLER * 6, *figures, *links)).blocks) == 9


def test_tags_in_markdown_prose_are_words():
    text = "---\ntags: [a]\n---\nUse a <script> tag, or Vec<Foo>.\n\n<title>\n\nAfter ![[my cat.png|200]] <b>it</b>."
    blocks = read_page(text.encode(), "text/markdown", "file:///b.md").blocks
    assert [getattr(block, "text", None) or block.url for block in blocks] == [
        "tags: [a]",
        "Use a <script> tag, or Vec<Foo>.",
        "<title>",
        "After it.",
        "file:///my%20cat.png",
    ]


@pytest.mark.parametrize("turn", [0, 90])
def test_a_pdf_gives_its_text_in_order_and_a_drawn_figure_as_a_picture(turn):
    lines = "BT /F 12 Tf 20 150 Td (The tide rose.) Tj 0 -20 Td (Figure 1: Sea level) Tj ET 20 20 m 180 90 l S"
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    content = (
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        f"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Rotate {turn}/Contents 4 0 R{font}>>endobj\n"
        f"4 0 obj<</Length {len(lines)}>>stream\n{lines}\nendstream endobj\ntrailer<</Root 1 0 R>>"
    )
    text, picture = read_page(content.encode(), "application/pdf", URL).blocks
    assert (text.text, picture.caption) == (
        "(Page 1) The tide rose. Figure 1: Sea level",
        "Page 1. Figure 1: Sea level",
    )
