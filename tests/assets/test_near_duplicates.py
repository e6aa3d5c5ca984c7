import os
import random
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

from farseek.assets import near_duplicates
from farseek.assets.near_duplicates import find_copies, identify_files, inspect_images
from farseek.errors import InputError
from farseek.utils import file_hashes
from farseek.utils.subprocesses import map_in_subprocesses


def draw_chart(seed):
    """A bar chart whose banner, axes and colours are the same for every seed, and whose bars vary only slightly."""
    rng = random.Random(seed)
    image = Image.new("RGB", (640, 480), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 640, 70), "#102a54")
    draw.text((20, 20), "Exports by region", "white", ImageFont.load_default(28))
    draw.line([(50, 90), (50, 440), (620, 440)], "black", 2)
    for left in range(70, 600, 90):
        draw.rectangle((left, rng.randint(170, 230), left + 60, 440), "#2876dd")
    return image


def group_names(paths):
    files = identify_files(map(str, paths))
    name_by_asset = {file.asset: Path(path).name for path, file in files.items()}
    return sorted(sorted(name_by_asset[asset] for asset in group) for group in find_copies(files.values()))


def test_copies_are_grouped_and_charts_in_one_house_style_are_not(tmp_path):
    for seed in range(30):
        draw_chart(seed).save(tmp_path / f"{seed}.png")
    draw_chart(0).save(tmp_path / "0.tif")
    draw_chart(1).save(tmp_path / "1.jpg", quality=30)
    draw_chart(2).resize((256, 192), Image.Resampling.LANCZOS).save(tmp_path / "2.jpg")
    draw_chart(3).resize((224, 224)).save(tmp_path / "3.webp")
    draw_chart(4).resize((1600, 1200), Image.Resampling.NEAREST).save(tmp_path / "4.gif")
    expected = [["0.png", "0.tif"], ["1.jpg", "1.png"], ["2.jpg", "2.png"], ["3.png", "3.webp"], ["4.gif", "4.png"]]
    assert group_names(tmp_path.iterdir()) == expected


def test_more_copies_than_the_neighbour_count_form_one_group(tmp_path):
    for name, image in ("large", draw_chart(0)), ("small", draw_chart(0).resize((200, 150))):
        for number in range(near_duplicates.NEIGHBOUR_COUNT + 2):
            image.save(tmp_path / f"{name}{number}.jpg", comment=str(number))
    assert [len(group) for group in group_names(tmp_path.iterdir())] == [2 * near_duplicates.NEIGHBOUR_COUNT + 4]


def test_a_second_start_reads_no_image(tmp_path, monkeypatch):
    for seed in range(100, 104):
        draw_chart(seed).save(tmp_path / f"{seed}.png")
    draw_chart(100).save(tmp_path / "100.jpg")
    expected = group_names(tmp_path.iterdir())

    def refuse_reading(_function, arguments):
        assert not arguments
        return []

    monkeypatch.setattr(near_duplicates, "map_in_subprocesses", refuse_reading)
    monkeypatch.setattr(file_hashes, "_read_digest", lambda state: pytest.fail(f"{state.path} was read"))
    assert group_names(tmp_path.iterdir()) == expected == [["100.jpg", "100.png"]]


def test_a_broken_file_is_reported_by_name(tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    (error,) = inspect_images(identify_files([str(tmp_path / "broken.png")]).values()).values()
    assert isinstance(error, InputError) and "broken.png is not an image" in str(error)


def test_a_call_that_kills_its_process_costs_only_its_own_result():
    assert list(map_in_subprocesses(lambda n: os._exit(1) if n == 2 else n, [1, 2, 3])) == [1, None, 3]


@pytest.mark.parametrize("pattern", ["chartqa/png/*", "funsd/images/*"])
def test_real_charts_and_forms_of_one_style_are_all_distinct(data, pattern):
    paths = list(data.glob(pattern))
    assert len(paths) > 30 and group_names(paths) == []
