import asyncio
import contextlib
import io
import re
import shutil

import pytest
import transformers
from libzim.writer import Creator, Hint, Item, StringProvider
from PIL import Image
from sentence_transformers import CrossEncoder

import tiny
from farseek.assets.store import open_store
from farseek.config.index import IndexSettings
from farseek.config.tools import ToolSettings
from farseek.errors import InputError
from farseek.sources.library import engines
from farseek.sources.library.documents import Damaged, _in_warc
from farseek.sources.library.indexing import build
from farseek.sources.library.ranking import fuse
from farseek.sources.library.source import Library
from searching import FILLER, LOCAL, Tools, article, drawing, figure, film, write_warc
from standins import web_server

PLAIN = {"text_model": None, "visual_model": None, "ocr": False, "speech": False}
WALL = article(
    "Harbour",
    FILLER * 3,
    figure("pics/the%20wall.png", "A granite breakwater"),
    f'<p><a href="old">Keeper</a> {FILLER}</p>',
)


def index(source, out, **settings):
    return build([source], out, IndexSettings(**settings), "openai/whisper-tiny", lambda *_: None)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def names(result):
    return [source.rpartition("/")[2] for source in result.sources]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """With the real models. Its files are deleted: a library stands alone."""
    files = {
        "harbour.HTML": WALL,
        "pics/the wall.png": drawing(0),
        "pics/sign.png": drawing(0, "Platform Nineteen"),
        **{f"pics/{seed}.jpg": drawing(seed, kind="JPEG") for seed in range(1, 6)},
        "cats.md": "# Pets\n\nKittens purr and chase mice.",
        "engine.txt": "The piston drives a crankshaft.",
        "東京.txt": "浅草寺は東京で最も古いお寺です。",
        "北京.txt": "故宫是明清两代的皇家宫殿。",
    }
    folder = write(tmp_path_factory.mktemp("files"), files)
    Image.open(io.BytesIO(drawing(0, "Invoice for turnips"))).save(folder / "scan.pdf")
    film(folder / "grey_dawn.mp4", 3)
    out = tmp_path_factory.mktemp("library")
    assert index(folder, out).skipped == {}
    shutil.rmtree(folder)
    return {"library": str(out)}


def test_each_kind_of_search(library):
    tools = Tools(library)
    queries = {
        "feline animal": "cats.md",
        "crankshafts": "engine.txt",
        "古い寺": "東京.txt",
        "皇家宫殿在哪里": "北京.txt",
    }
    for query, first in (queries | {"turnips": "scan.pdf"}).items():
        assert names(tools("text_search", query=query))[0] == first
    assert names(tools("image_search", query="platform nineteen"))[0] == "sign.png"
    found = tools("image_search", query="stone sea wall")
    assert names(found)[0] == "harbour.HTML"
    fetched = tools("fetch_image", image=re.search(r"img_\w+", found.text)[0])
    assert open_store().path(fetched.images[0]).read_bytes() == drawing(0)
    video = re.search(r"vid_\w+", tools("video_search", query="dawn").text)[0]
    assert len(tools("watch_video", video=video).images) == 6 and "no sound" in tools("listen", audio=video).text
    pages = [tools("text_search", query="harbour", page=page).sources for page in (1, 2)]
    assert pages[1] and not set(pages[0]) & set(pages[1])


def test_a_recompressed_crop_finds_its_source_and_a_stranger_is_only_similar(library, tmp_path):
    tools = Tools(library, by_user=True)
    for seed, first in (0, "harbour.HTML"), (3, "3.jpg"), (99, None):
        Image.open(io.BytesIO(drawing(seed))).crop((90, 70, 370, 285)).save(
            path := tmp_path / f"{seed}.jpg", quality=60
        )
        found = tools("visual_search", image=str(path))
        assert found.text.count("The same picture") == bool(first) and first in (None, names(found)[0])


def test_the_reranker_decides_among_passages_with_the_same_words(tmp_path):
    files = {
        "a.txt": "Who built the bridge? Who built the bridge? Ask us.",
        "b.txt": "The bridge was built by John Roebling in 1883.",
    }
    index(write(tmp_path / "files", files), tmp_path / "library")
    texts = {name: f"{name[0]}\n{text}\n(files/{name[0]})" for name, text in files.items()}
    model = CrossEncoder(ToolSettings().reranker)
    for query in "Who built the bridge?", "bridge builder name", "ask":
        expected = sorted(texts, key=lambda name: -model.predict([(query, texts[name])])[0])
        assert names(Tools({"library": str(tmp_path / "library")})("text_search", query=query)) == expected


def test_an_image_text_model_finds_a_picture_by_its_nearest_vector(tmp_path):
    layers = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = tiny.tokenizer(tiny.CHAT)
    words.pad_token = tiny.CHAT[0]
    config = transformers.CLIPConfig(text_config={**layers, "vocab_size": len(words)}, vision_config=layers)
    transformers.set_seed(0)
    (model := transformers.CLIPModel(config)).save_pretrained(tmp_path / "clip")
    (processor := transformers.CLIPProcessor(transformers.CLIPImageProcessor(), words)).save_pretrained(
        tmp_path / "clip"
    )
    folder = write(tmp_path / "files", {f"{seed}.png": drawing(seed) for seed in range(4)})
    index(folder, tmp_path / "library", **PLAIN, image_text_model=str(tmp_path / "clip"))
    images = [Image.open(folder / f"{seed}.png") for seed in range(4)]
    inputs = processor(text=["zebra"], images=images, padding="max_length", max_length=77, return_tensors="pt")
    expected = [f"{seed}.png" for seed in model(**inputs).logits_per_text[0].argsort(descending=True).tolist()]
    assert names(Tools({"library": str(tmp_path / "library")})("image_search", query="zebra")) == expected


def test_a_second_run_does_only_what_changed_and_lists_what_it_cannot_read(tmp_path):
    files = {"a.txt": "apples", "b.txt": "bananas", "c.txt": "cherries", "p.png": drawing(0), "x.exe": "?"}
    folder = write(
        tmp_path / "files", files | {"bad.png": "?", "bad.pdf": "?", "bad.mp4": "?", "bad.zim": "?", "bad.warc": "?\n"}
    )
    out = folder / "library"
    first = index(folder, out, **PLAIN)
    assert first.counts["read"] == 4 and first.other_types == {".exe": 1}
    assert sorted(first.skipped) == sorted(map(str, folder.glob("bad.*")))
    write(folder, {"a.txt": "apples", "b.txt": "blueberries", "d.txt": "dates", "bad.png": drawing(1)})
    for name in "c.txt", "p.png":
        (folder / name).unlink()
    second = index(folder, out)
    assert second.counts == {"read": 3, "unchanged": 1, "removed": 2} and len(second.skipped) == 4
    tools = Tools({"library": str(out)})
    assert sorted(names(tools("text_search", query="apple banana blueberry cherry date"))) == [
        "a.txt",
        "b.txt",
        "d.txt",
    ]
    assert names(tools("text_search", query="banana")) == [] and len(list(out.glob("assets/*/img_*"))) == 1
    with pytest.raises(InputError, match=r"was built with index\.ocr=False"):
        index(folder, out, ocr=True)
    with pytest.raises(InputError, match="holds other files"):
        index(folder, folder)


def test_indexing_that_is_stopped_between_its_engines_and_its_catalog_ends_the_same(tmp_path, monkeypatch):
    folder, add = write(tmp_path / "files", {"a.txt": "apples", "b.txt": "bananas"}), engines.Engines.add

    def interrupted(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engines.Engines, "add", interrupted)
        index(folder, tmp_path / "library")
    assert index(folder, tmp_path / "library").counts["read"] == 0
    own = Library(tmp_path / "library", open_store()).engines
    assert own.vectors("text").table.count_rows() == own.words("text").index.searcher().num_docs == 2


def test_nothing_outside_the_library_can_be_read(tmp_path):
    write(tmp_path, {"secret.txt": "password", "secret.png": drawing(9)})
    page = article(
        "Trap", FILLER * 3, figure("../secret.png", "Outside"), figure(tmp_path / "secret.png", "Outside"), FILLER
    )
    folder = write(tmp_path / "files", {"a.html": page, ".env": "password"})
    (folder / "link.txt").symlink_to(tmp_path / "secret.txt")
    assert list(index(folder, tmp_path / "library", **PLAIN).skipped) == [str(folder / "link.txt")]
    tools = Tools({"library": str(tmp_path / "library")})
    assert "[missing image: Outside]" in tools("scrape_website", url=str(folder / "a.html")).text
    assert names(tools("text_search", query="password")) == []
    for path in tmp_path / "secret.txt", folder / "../secret.png", folder / "link.txt", folder / ".env":
        for name in str(path), path.as_uri():
            assert tools("scrape_website", url=name).error and tools("fetch_image", image=name).error


def as_warc(path):
    replies = [
        ("harbour", "200 OK", {"Content-Type": "text/html"}, WALL.encode()),
        ("pics/the%20wall.png", "200 OK", {"Content-Type": "image/png"}, drawing(0)),
        ("old", "301 Moved", {"Location": "/keeper"}, b""),
        ("keeper", "200 OK", {"Content-Type": "text/plain; charset=latin-1"}, "Adèle".encode("latin-1")),
        ("astray", "302 Found", {"Location": "http://[broken/"}, b""),
        ("gone", "404 Not Found", {"Content-Type": "text/plain"}, b"harbour"),
    ]
    write_warc(path, replies)


def as_zim(path):
    def item(name, mimetype, content):
        values = {"path": name, "title": "", "mimetype": mimetype, "hints": {Hint.FRONT_ARTICLE: True}}
        methods = {f"get_{key}": lambda _, value=value: value for key, value in values.items()}
        return type("Own", (Item,), methods | {"get_contentprovider": lambda _: StringProvider(content)})()

    with Creator(path) as creator:
        creator.add_item(item("harbour", "text/html", WALL))
        creator.add_item(item("pics/the wall.png", "image/png", drawing(0)))
        creator.add_item(item("keeper", "text/plain", "Adèle"))
        creator.add_redirection("old", "", "keeper", {})


@pytest.mark.parametrize(("name", "pack"), [("a crawl.warc.gz", as_warc), ("a wiki.zim", as_zim)])
def test_an_archive_is_browsed_like_a_site(tmp_path, name, pack):
    pack(tmp_path / name)
    assert index(tmp_path / name, tmp_path / "library", **PLAIN).counts["read"] == 3
    tools = Tools({"library": str(tmp_path / "library")})
    (url,) = tools("text_search", query="harbour").sources
    page = tools("scrape_website", url=url).text
    assert tools("fetch_image", image=re.search(r"\[(img_\w+): A granite breakwater]", page)[1]).images
    assert "Adèle" in tools("scrape_website", url=re.search(r"Keeper: (.+)", page)[1] + "#top").text


def test_a_library_and_the_web_combine_and_one_may_fail(tmp_path, monkeypatch):
    index(write(tmp_path / "files", {"a.txt": "apples"}), tmp_path / "library", **PLAIN)
    monkeypatch.setenv("SERPER_API_KEY", "key")
    replies = [
        (200, {"organic": [{"title": "B", "link": "https://example.org/b"}]}),
        (403, {"message": "Unauthorized"}),
    ]
    with web_server(lambda _: replies.pop(0)) as (url, _):
        settings = {**LOCAL, "library": str(tmp_path / "library")}
        assert len(Tools(settings).seen.sources) == 1  # the key alone sends nothing out
        assert names(Tools(settings)("text_search", query="apples")) == ["a.txt"]
        both = Tools({**settings, "web.search": "serper", "web.search_url": url})
        assert names(both("text_search", query="apples")) == ["a.txt", "b"]
        partly = both("text_search", query="apples")
    assert names(partly) == ["a.txt"] and "Unauthorized" in partly.text and not partly.error


def test_a_hit_that_one_search_is_sure_of_beats_one_that_both_rank_second():
    sure = {0: 30.0, 1: 3.0, **dict.fromkeys(range(10, 40), 2.0)}
    unsure = {2: 0.5, 1: 0.49, 0: 0.45, **dict.fromkeys(range(40, 70), 0.3)}
    assert fuse([(0.5, sure), (0.5, unsure)])[:3] == [0, 2, 1]


def test_a_real_crawl_with_revisits(data, tmp_path):
    index(data / "web_pages/warc", tmp_path / "library", **PLAIN)
    library = Library(tmp_path / "library", open_store())
    assert asyncio.run(library.search("text", "time zone database", 1))[0].url == "http://www.iana.org/time-zones"
    assert "Example Domain" in asyncio.run(library.page("https://example.com")).title


@pytest.mark.parametrize("name", ["a.warc", "a.warc.gz"])
def test_an_archive_cut_anywhere_is_listed_and_loses_nothing_that_was_read(tmp_path, name):
    as_warc(path := tmp_path / name)
    whole = path.read_bytes()
    assert index(path, tmp_path / "library", **PLAIN).skipped == {}
    for share in 0.01, 0.03, 0.1, 0.5, 0.9, 0.985:  # far from the ends of records, whose sizes vary by a few bytes
        path.write_bytes(whole[: int(len(whole) * share)])
        report = index(path, tmp_path / "library")
        assert list(report.skipped) == [str(path)] and report.counts["removed"] == report.counts["read"] == 0, share


@pytest.mark.parametrize(("name", "slack"), [("a.warc", len("\r\n\r\n")), ("a.warc.gz", 0)])
def test_a_cut_goes_unnoticed_only_between_two_records(tmp_path, name, slack):
    write_warc(path := tmp_path / name, [(page, "200 OK", {"Content-Type": "text/plain"}, b"harbour") for page in "ab"])
    whole, unnoticed = path.read_bytes(), []
    for length in range(2, len(whole) + 1):
        path.write_bytes(whole[:length])
        with contextlib.suppress(InputError, Damaged):
            list(_in_warc(path))
            unnoticed.append(length)
    assert len(unnoticed) == 2 * (slack + 1) and unnoticed[-1] == len(whole)


def test_a_source_that_has_moved_can_be_forgotten(tmp_path):
    index(write(tmp_path / "old", {"a.txt": "apples"}), tmp_path / "library", **PLAIN)
    (tmp_path / "old").rename(tmp_path / "new")
    build([tmp_path / "new"], tmp_path / "library", IndexSettings(), "", lambda *_: None, [tmp_path / "old"])
    assert Tools({"library": str(tmp_path / "library")})("text_search", query="apple").sources == (
        f"{tmp_path}/new/a.txt",
    )


def test_files_are_found_by_their_names_and_a_saved_sites_pictures_by_any_spelling(tmp_path):
    pictures = '<img src="/p/0.png"><img src="..\\p\\1.png"><img src="../p/2.png">'
    files = {
        "Tax_return.md": "# Summary\n\nPaid.",
        "Iceland/IMG_1.png": drawing(9),
        "site/a/b.html": article("B", f"Narwhals. {FILLER * 3}", pictures),
    }
    index(
        write(tmp_path / "files", files | {f"site/p/{n}.png": drawing(n) for n in range(3)}),
        tmp_path / "library",
        **PLAIN,
    )
    tools = Tools({"library": str(tmp_path / "library")})
    assert names(tools("text_search", query="tax")) == ["Tax_return.md"]
    assert names(tools("image_search", query="iceland")) == ["IMG_1.png"]
    assert tools("image_search", query="narwhal").text.count("[img_") == 3
