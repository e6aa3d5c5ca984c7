from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from farseek.tasks.splits import Splitter, group_sources, select_subset
from farseek.types import Task


def create_groups(count):
    return group_sources(map(str, range(count)))


@given(st.integers(0, 200), st.integers(0, 200), st.integers(0, 9))
def test_a_source_keeps_its_split_when_others_are_added(first_count, added_count, seed):
    splitter = Splitter(0.1, seed)
    before = splitter.assign(create_groups(first_count))
    after = splitter.assign(create_groups(first_count + added_count))
    assert before.items() <= after.items()
    counts = Counter(before.values())
    assert counts["dev"] == counts["test"] == round(0.1 * first_count)
    assert added_count < 20 or Counter(after.values())["test"] == round(0.1 * (first_count + added_count))


def test_a_few_sources_all_train_and_no_split_is_left_with_one_image_for_a_collage():
    assert set(Splitter(0.05, 0).assign(create_groups(6)).values()) == {"train"}
    assert set(Splitter(0.05, 0).assign(create_groups(19), min_count=2).values()) == {"train"}
    assert Counter(Splitter(0.05, 0).assign(create_groups(20), min_count=2).values())["dev"] == 2
    assert set(Splitter(0, 0).assign(create_groups(500)).values()) == {"train"}


def test_a_new_copy_joins_its_original_and_copies_that_were_separated_earlier_are_reported(caplog):
    splitter = Splitter(0.1, 0, {"chart": "test", "map.png": "dev", "map.tif": "train"})
    splits = splitter.assign(group_sources((), [["chart", "chart copy"], ["map.png", "map.tif"]]))
    assert splits == {"chart": "test", "chart copy": "test", "map.png": "dev", "map.tif": "train"}
    assert "map.png, map.tif belong in one split, but an earlier run put them in dev and train" in caplog.text


def test_a_group_with_most_of_the_sources_is_never_held_out():
    groups = group_sources("abcd", [[f"tile {n}" for n in range(50)]])
    assert {Splitter(0.2, seed).assign(groups)["tile 0"] for seed in range(20)} == {"train"}


def test_a_subset_depends_on_content_and_not_on_the_directory_or_the_row_order(tmp_path):
    subsets = []
    for name, numbers in ("first", range(60)), ("second", reversed(range(60))):
        (tmp_path / name).mkdir()
        tasks = []
        for row, number in enumerate(numbers):
            image = tmp_path / name / f"{row}.png"
            image.write_bytes(bytes([number]))
            tasks.append(Task(str(row), "What is shown?", (str(image),), answers=(str(number),)))
        subsets.append({task.answers for task in select_subset(tasks, 10, seed=0)})
    assert subsets[0] == subsets[1] and len(subsets[0]) == 10
    assert subsets[1] < {task.answers for task in select_subset(tasks, 20, seed=0)}
    assert subsets[1] != {task.answers for task in select_subset(tasks, 10, seed=1)}
