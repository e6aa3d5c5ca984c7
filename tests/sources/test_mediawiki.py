"""The MediaWiki provider against Debian's MediaWiki, run by PHP's own server."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest

from processes import background, free_port, wait_for
from searching import FILLER, LOCAL, Tools, drawing

WIKI = Path("/usr/share/mediawiki")

pytestmark = pytest.mark.skipif(not (WIKI.is_dir() and shutil.which("php")), reason="mediawiki is not installed")


@pytest.fixture(scope="module")
def wiki(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("wiki"), free_port()
    url, environment = f"http://127.0.0.1:{port}", {**os.environ, "MW_CONFIG_FILE": f"{folder}/LocalSettings.php"}

    def maintain(script, *arguments):
        done = subprocess.run(["php", WIKI / "maintenance" / script, *arguments], env=environment, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    site = ["--dbtype=sqlite", f"--dbpath={folder}/db", f"--confpath={folder}", f"--server={url}", "--scriptpath="]
    maintain("install.php", *site, "--pass=long-enough-password", "Harbours", "Admin")
    with (folder / "LocalSettings.php").open("a") as settings:
        settings.write(
            f'$wgEnableUploads = true; $wgUploadDirectory = "{folder}/root/images"; $wgUseImageMagick = false;'
        )
    for name in "root", "in":
        (folder / name).mkdir()
    for name in "index.php", "api.php":
        (folder / "root" / name).symlink_to(WIKI / name)
    (folder / "in/Wall.png").write_bytes(drawing(0))
    maintain("importImages.php", folder / "in", "--comment=The granite breakwater at dusk")
    pages = {f"Pier {n}": f"A wooden jetty, number {n}." for n in range(12)}
    pages["Café & harbour"] = (
        f"{FILLER * 3}\n\n[[File:Wall.png|thumb|The wall]]\n\nIts keeper is [[Pier 1|Ada Finch]]. {FILLER}"
    )
    for title, text in pages.items():
        (folder / "in" / f"{title}.txt").write_text(text)
    maintain("importTextFiles.php", *(folder / "in").glob("*.txt"))
    maintain("rebuildtextindex.php")
    with background(
        [shutil.which("php"), "-S", f"127.0.0.1:{port}", "-t", folder / "root"], folder / "log", env=environment
    ):
        wait_for(lambda: httpx2.get(f"{url}/api.php?format=json&action=query").is_success, 30)
        yield {**LOCAL, "web.search": "mediawiki", "web.search_url": f"{url}/api.php", "web.contact": "me@example.org"}


def test_search_then_page_then_picture(wiki):
    tools = Tools(wiki)
    found = tools("text_search", query="keeper Finch")
    assert found.text.startswith("1. Café & harbour") and "<span" not in found.text
    page = tools("scrape_website", url=found.sources[0]).text
    assert "Its keeper is Ada Finch." in page and re.search(r"Ada Finch: http\S+Pier_1", page) and "Log in" not in page
    assert tools("fetch_image", image=re.search(r"\[(img_\w+): The wall]", page)[1]).images


def test_pictures_paging_and_nothing(wiki):
    tools = Tools(wiki)
    image = re.search(r"img_\w+", tools("image_search", query="granite breakwater").text)[0]
    assert "400x300" in tools("fetch_image", image=image).text
    pages = [tools("text_search", query="jetty", page=n).sources for n in (1, 2, 3, 4)]
    assert [*map(len, pages)] == [5, 5, 2, 0] and len(set().union(*pages)) == 12
    assert tools("video_search", query="granite").text.startswith("No results")
