"""Every column, row and option of a task file is used, listed as ignored, or refused."""

import base64
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from episodes import picture
from farseek.errors import InputError
from farseek.tasks.reading import read_tasks

QUESTION = {"question": "Which?", "answer": "B"}
REGION = {"image": "a.png", "description": "the pier"}
FIRST_IMAGE, SECOND_IMAGE = (base64.b64encode(picture(seed)).decode() for seed in range(2))


@pytest.fixture(autouse=True)
def capture_notices(caplog, monkeypatch):
    """The command line stops the package's log records from reaching the root logger."""
    monkeypatch.setattr(logging.getLogger("farseek"), "propagate", True)


def read_file(directory, name, text, encoding="utf-8"):
    (directory / name).write_text(text, encoding)
    return read_tasks(str(directory / name))


def read_rows(directory, *rows):
    return read_file(directory, "tasks.jsonl", "\n".join(map(json.dumps, rows)))


def read_tsv(directory, *rows):
    return read_file(directory, "tasks.tsv", "\n".join("\t".join(map(str, row)) for row in rows))


def read_images(task):
    return [Path(image).read_bytes() for image in task.images]


@pytest.mark.parametrize("column", ["image_path", "img", "picture", "Filename", "Image URL"])
def test_common_image_columns_are_read(folder, column):
    (task,) = read_file(folder, "t.csv", f"question,{column}\nWhat?,a.png")
    assert task.images == (f"{folder}/a.png",)


@pytest.mark.parametrize(
    "columns", ["A,B,C", "option_a,option_b,option_c", "Choice 1,Choice 2,Choice 3", "option0,option1,option2"]
)
def test_option_columns_are_read(folder, columns):
    first, second = read_file(folder, "t.csv", f"question,{columns},answer\nWhich?,red,None,7,B\nAnd?,x,y,,A")
    assert (first.options, second.options) == (("red", "None", "7"), ("x", "y"))


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("x1;y1;x2;y2", "10;20;40;50"),
        ("x0;y0;x1;y1", "10;20;40;50"),
        ("width;height;xmin;ymin;xmax;ymax", "100;60;10;20;40;50"),
        ("Left;Top;Right;Bottom", "10,0;20,00;40.0;50"),
        ("x;y;width;height", "10;20;30;30"),
        ("bbox_x;bbox_y;bbox_w;bbox_h", "10;20;30;30"),
        ("x_center;y_center;w;h", "25;35;30;30"),
    ],
)
@pytest.mark.parametrize("label_column", ["description", "class", "label"])
def test_coordinate_columns_are_read(folder, columns, cells, label_column):
    (task,) = read_file(folder, "t.csv", f"filename;{label_column};{columns}\na.png;pier;{cells}")
    assert (task.description, task.box) == ("pier", (10, 20, 40, 50))


@pytest.mark.parametrize(
    ("row", "column"),
    [
        (QUESTION | {"scan": "a.png"}, "scan"),
        (QUESTION | {"image": "a.png", "image2": "a.png"}, "image2"),
        (QUESTION | {"views": '["a.png", "b.JPG"]'}, "views"),
        (QUESTION | {"link": "https://example.org/a.jpg?size=2"}, "link"),
        (QUESTION | {"meta": {"source": "a.png"}}, "meta"),
        (QUESTION | {"payload": FIRST_IMAGE}, "payload"),
        (QUESTION | {"recording": "a.ogg"}, "recording"),
        (QUESTION | {"index": 0, "A": "x", "B": "y", "scan": "a.png"}, "scan"),
        (QUESTION | {"candidates": ["red", "blue"]}, "candidates"),
        (QUESTION | {"alternatives": "A. red\nB. blue"}, "alternatives"),
        (QUESTION | {"answer_choices": "red|blue"}, "answer_choices"),
        (QUESTION | {"A": "red", "B": "blue", "D": "black"}, "A, B, D"),
        (QUESTION | {"options": {"A": "red", "B": "blue", "D": "black"}}, "options"),
        (QUESTION | {"options": ["(A) red", "(B) light", "blue", "(C) black"]}, "options"),
        ({"image": "a.png", "class": "pier", "xmin": "", "ymin": 2, "xmax": 30, "ymax": 40}, "ymin"),
        (REGION | {"coordinates": "1, 2, 30, 40"}, "coordinates"),
        (REGION | {"regions": [[1, 2, 30, 40]]}, "regions"),
        (REGION | {"where": {"x": 1, "y": 2, "w": 3, "h": 4}}, "where"),
        (REGION | {"x": 1, "y": 2, "width": 30}, "x"),
        (REGION | {"x": "1,234", "y": 2, "w": 3, "h": 4}, "x"),
    ],
)
def test_a_column_that_would_lose_images_boxes_or_options_is_refused_by_name(folder, row, column):
    with pytest.raises(InputError, match=f"row 1, {column}: "):
        read_rows(folder, row)


@pytest.mark.parametrize("spelling", ["Pier", "pier.", "pier\0", "\N{FULLWIDTH LATIN SMALL LETTER P}ier"])
def test_spellings_of_one_class_are_counted_together(folder, spelling):
    row = {"image": "a.png", "y": 10, "w": 20, "h": 20}
    first, second = read_rows(folder, row | {"class": "pier", "x": 0}, row | {"class": spelling, "x": 50})
    assert first.description == "pier (1st from the left)"
    assert second.description.endswith("(2nd from the left)")


def test_other_columns_are_listed_once(folder, caplog):
    row = QUESTION | {"image": "a.png", "file_name": "b.png", "Notes": "x", "_mask": "m.png", "trajectory": "left"}
    read_rows(folder, row, row | {"views": "1,000,000,000", "filename": "report.pdf"})
    assert caplog.messages == [
        f"{folder}/tasks.jsonl: ignored columns: 'file_name', 'Notes', '_mask', 'views', 'filename', 'trajectory'"
    ]


def test_a_file_that_is_used_whole_has_no_notice(folder, caplog):
    read_rows(folder, QUESTION | REGION | {"box": [1, 2, 30, 40], "options": ["x", "y"], "notes": ""})
    assert not caplog.messages


def test_title_rows_and_unnamed_columns_are_listed(folder, caplog):
    read_file(folder, "t.csv", "My tasks\n,question,note,note\n0,Why?,a,b")
    assert "'(column 1)', 'note (column 3)', 'note (column 4)'" in caplog.text
    assert "precede or repeat the header: row 1" in caplog.text


def test_data_check_lists_ignored_columns_and_keeps_json_output_clean(folder):
    (folder / "t.csv").write_text("question,difficulty\nWhy?,hard")
    command = [sys.executable, "-m", "farseek", "data", "check", folder / "t.csv"]
    assert "ignored columns: 'difficulty'" in subprocess.check_output(command, text=True)
    result = subprocess.run([*command, "--json"], capture_output=True, text=True, check=True)
    assert json.loads(result.stdout)["question"] == "Why?"
    assert "ignored columns: 'difficulty'" in result.stderr


def test_a_repeated_json_key_is_refused(folder):
    with pytest.raises(InputError, match="row 1, answer: is given twice"):
        read_file(folder, "t.jsonl", '{"question": "Why?", "answer": "a", "answer": "b"}')


@pytest.mark.parametrize(
    ("options", "answer"),
    [(["-5", "7"], "5"), (["1.5", "2"], "15"), (["5%", "7%"], "5"), (["<", ">"], "="), (["C++", "Go"], "C#")],
)
def test_an_answer_that_is_no_option_is_refused(folder, options, answer):
    with pytest.raises(InputError, match="neither an option's letter nor its text"):
        read_rows(folder, {"question": "What?", "options": options, "answer": answer})


@pytest.mark.parametrize("answer", ["a", "(A)", "-5", "A. -5", "\N{MINUS SIGN}5", "1200", "B) 1,200", "north east."])
def test_an_answer_may_spell_its_option_another_way(folder, answer):
    assert read_rows(folder, {"question": "What?", "options": ["-5", "1,200", "North-East"], "answer": answer})


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_stray_quotes_do_not_join_rows(folder, delimiter):
    text = 'question|answer\n"Open quote|one\nSecond?|two\nThird is 5"|three'.replace("|", delimiter)
    with pytest.raises(InputError, match="row 2: double quotes join 3 lines"):
        read_file(folder, "t.tsv", text)


def test_a_quoted_cell_may_span_lines(folder):
    (task,) = read_file(folder, "t.csv", 'question,answer\n"Red, or\nblue?",red')
    assert task.question == "Red, or\nblue?"


def test_a_spreadsheets_unicode_text_is_read(folder):
    assert read_file(folder, "t.tsv", "question\tanswer\r\nOù?\tici", "utf-16")[0].question == "Où?"


def test_vlmevalkit_rows_keep_their_images_and_hints(folder, caplog):
    pair, forward, open_ended, backward = read_tsv(
        folder,
        ["index", "image", "hint", "question", "A", "B", "answer"],
        [10, [FIRST_IMAGE, SECOND_IMAGE], "", "Which?", "first", "second", "B"],
        [11, 12, "Look left.", "Which?", "x", "y", "A"],
        [12, SECOND_IMAGE, "", "What?", "", "", "red"],
        [13, 10, "", "How many?", "", "", "2"],
    )
    assert read_images(pair) == read_images(backward) == [picture(0), picture(1)]
    assert read_images(forward) == read_images(open_ended) == [picture(1)]
    assert (forward.id, forward.question, forward.options) == ("11", "Hint: Look left.\nWhich?", ("x", "y"))
    assert (open_ended.id, open_ended.options, open_ended.answers) == ("12", (), ("red",))
    assert not caplog.messages


def test_a_reference_to_a_missing_row_is_refused(folder):
    with pytest.raises(InputError, match="row 3, image: no such file"):
        read_tsv(folder, ["index", "image", "question"], [1, FIRST_IMAGE, "What?"], [2, 9, "And?"])


@pytest.mark.parametrize(
    "text",
    [
        "A. gold  B. black \nC. green \nD. white ",
        "A. gold \nB. black C. green \nD. white",
        "A. gold\nB. black\nC. green D. white",
        "(A) gold (B) black (C) green (D) white",
    ],
)
def test_options_are_split_at_labels_wherever_they_stand(folder, text):
    assert read_rows(folder, QUESTION | {"options": text})[0].options == ("gold", "black", "green", "white")


def test_a_letter_inside_an_option_is_no_label(folder):
    (task,) = read_rows(folder, QUESTION | {"options": "A. plan B. first\nB. vitamin C."})
    assert task.options == ("plan B. first", "vitamin C.")


@pytest.mark.parametrize("join", [list, "\n".join])
def test_a_repeated_letter_does_not_shift_later_options(folder, caplog, join):
    options = join(["(A) red", "(B) blue", "(B) green", "(C) none of these"])
    (task,) = read_rows(folder, {"question": "Which?", "options": options, "answer": "C"})
    assert task.options == ("red", "blue\n(B) green", "none of these")
    assert "joined options that share a letter: row 1" in caplog.text


def test_a_benchmarks_text_of_options_wins_over_its_letter_columns(folder):
    text = "\n".join(f"{letter}. {number}" for number, letter in enumerate("ABCDEFGHIJK"))
    row = {"index": 0, "question": "How many?", "A": "0", "B": "1 C. 2", "multi-choice options": text, "answer": "K"}
    assert read_rows(folder, row)[0].options == tuple(map(str, range(11)))


def test_a_benchmarks_options_that_cannot_be_split_are_shown_as_written(folder, caplog):
    (task,) = read_rows(folder, QUESTION | {"index": 0, "multi-choice options": "A. red\nC. blue\nB. green"})
    assert (task.question, task.options) == ("Which?\nA. red\nC. blue\nB. green", ())
    assert "cannot be split" in caplog.text


def test_a_benchmarks_repeated_ids_become_unique(folder, caplog):
    tasks = read_rows(folder, *[QUESTION | {"question_id": "q"}] * 3)
    assert [task.id for task in tasks] == ["q", "q~2", "q~3"]
    assert "repeated ids: row 2; row 3" in caplog.text


@pytest.mark.parametrize("box", [[10, 10, 10, 30], [50, 10, 120, 30]])
def test_a_bad_box_costs_a_question_only_its_region(folder, caplog, box):
    row = QUESTION | REGION | {"core_layout_coord": [0, 0, 50, 50]}
    intact, damaged = read_rows(folder, row | {"core_target_bbox": [1, 2, 30, 40]}, row | {"core_target_bbox": box})
    assert (intact.description, intact.box) == ("the pier", (1, 2, 30, 40))
    assert (damaged.question, damaged.description, damaged.box) == ("Which?", None, None)
    assert f"box is unusable: row 2 ({box}" in caplog.text


def test_many_bad_boxes_refuse_the_file(folder):
    with pytest.raises(InputError, match=r"row 1, bbox: .*not a width and height; 6 of 6 boxes"):
        read_rows(folder, *[QUESTION | REGION | {"bbox": [50, 20, 10, 10]}] * 6)


def test_written_descriptions_that_contradict_each_other_are_listed(folder, caplog):
    tasks = read_rows(folder, REGION | {"box": [1, 2, 30, 40]}, REGION | {"box": [50, 2, 90, 40]})
    assert [task.description for task in tasks] == ["the pier"] * 2
    assert "another box: row 2" in caplog.text


@pytest.mark.parametrize("columns", ["x,y,w,h", "bbox_x,bbox_y,bbox_width,bbox_height"])
def test_the_image_size_is_not_read_as_the_box_size(folder, columns):
    (task,) = read_file(folder, "t.csv", f"image,class,{columns},width,height\na.png,cat,0,0,20,10,30,25")
    assert task.box == (0, 0, 20, 10)


@pytest.mark.parametrize(
    ("row", "column"),
    [
        (REGION | {"x_start": 1, "y_start": 1, "x_end": 9, "y_end": 9}, "x_start"),
        (REGION | {"polygon": [[1, 1], [9, 1], [9, 9]]}, "polygon"),
        (REGION | {"segmentation": "[[1, 1, 9, 1, 9, 9]]"}, "segmentation"),
        (REGION | {"bbox": [2, 2, 9, 9], "bbox_format": "xywh"}, "bbox_format"),
        (QUESTION | {"answer_a": "red", "answer_b": "blue"}, "answer_a"),
        (QUESTION | {"opa": "red", "opb": "blue"}, "opa"),
        (QUESTION | {"photo": "https://example.com/photos/123"}, "photo"),
    ],
)
def test_a_column_is_refused_if_ignoring_it_would_change_the_task(folder, row, column):
    with pytest.raises(InputError, match=f"row 1, {column}: .*'_{column}' to ignore it"):
        read_rows(folder, row)


def test_a_hint_in_some_rows_does_not_make_ids_collide(folder):
    tasks = read_tsv(folder, ("index", "question", "hint"), (2, "What?", "Look up."), (5, "Where?", ""))
    assert [(task.id, task.question) for task in tasks] == [("1", "Hint: Look up.\nWhat?"), ("2", "Where?")]
