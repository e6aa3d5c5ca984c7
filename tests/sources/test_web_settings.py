import logging

import pytest

from farseek import wiring
from farseek.config.index import IndexSettings
from farseek.config.loading import settings_from
from farseek.sources.library.indexing import build
from searching import LOCAL_WEB, Tools
from standins import web_server


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private")
    (directory / "a.txt").write_text("Confidential minutes.")
    settings = IndexSettings(text_model=None, visual_model=None, ocr=False, speech=False)
    build([directory / "a.txt"], directory / "library", settings, "unused", lambda *_: None)
    return str(directory / "library")


@pytest.mark.parametrize(
    ("web", "is_live"),
    [
        ({"upload_images": False}, False),
        ({"hosts": ["wiki.internal"]}, False),
        ({"reader": "direct", "search": None, "timeout": 5, "contact": "me@example.org"}, False),
        ({"search": "none"}, True),
        ({"reader": "jina"}, True),
        ({"record": "recording"}, True),
    ],
)
def test_beside_a_library_only_a_setting_that_asks_for_the_web_turns_it_on(
    library, web, is_live, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SERPER_API_KEY", "key")
    sources = wiring.build_sources(settings_from({"library": library, "web": web}), by_user=False)
    assert any(source.live for source in sources) == is_live


@pytest.mark.parametrize(
    ("host", "contact", "warning_count"),
    [
        ("en.wikipedia.org", None, 1),
        ("upload.wikimedia.org", None, 1),
        ("en.wikipedia.org", "me@example.org", 0),
        ("notwikipedia.org", None, 0),
    ],
)
def test_the_first_request_to_wikimedia_without_a_contact_warns(
    host, contact, warning_count, public, caplog, monkeypatch
):
    """The requests go to a stand-in proxy, and the host is not looked up."""
    monkeypatch.setattr(logging.getLogger("farseek"), "propagate", True)  # the command line turns it off
    with web_server(lambda _: (200, "Hi", {"Content-Type": "text/plain"})) as (proxy, received):
        tools = Tools({**LOCAL_WEB, "web.proxy": proxy, "web.contact": contact})
        for page in "ab":
            tools("scrape_website", url=f"http://{host}/{page}")
    assert len(received) == 2 and caplog.text.count("set web.contact") == warning_count
