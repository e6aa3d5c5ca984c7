import pytest
from hypothesis import given
from hypothesis import strategies as st

from farseek.learning.batching import Row, split
from farseek.learning.schedule import TaskStream, learning_rate
from farseek.models.tree import fold
from farseek.types import Task, Tokens

IDS = st.lists(st.integers(0, 2), min_size=1, max_size=9)


@given(st.lists(st.tuples(IDS, IDS), max_size=20), st.integers(1, 4), st.integers(1, 60))
def test_every_row_is_trained_once_and_every_rank_makes_the_same_passes(turns, ranks, max_nodes):
    rows = [Row(Tokens(prompt, [], reply), weight=index) for index, (prompt, reply) in enumerate(turns)]
    shares = split(rows, ranks, max_nodes)
    assert len(shares) == ranks and len({len(share) for share in shares}) == 1 and shares[0]
    batches = [batch for share in shares for batch in share]
    assert sorted(row.weight for batch in batches for row in batch) == list(range(len(rows)))
    limit = max([max_nodes, *(len(row.text.ids) for row in rows)])
    assert all(len(fold([row.text for row in batch]).ids) <= limit for batch in batches if len(batch) > 1)


def test_two_ranks_each_get_one_whole_group():
    rows = [Row(Tokens([prompt] * 100, [], [reply] * 5), 1) for reply in range(8) for prompt in (50, 60)]
    assert [[{row.tokens.prompt[0] for row in batch} for batch in share] for share in split(rows, 2, 2048)] == [
        [{50}],
        [{60}],
    ]


@given(st.integers(1, 30), st.integers(1, 9), st.integers(1, 4))
def test_each_epoch_has_every_task_once_wherever_the_run_resumes(count, batch, run):
    tasks = [Task(str(n), images=(str(n % 4),)) for n in range(count)]
    steps = range(0, 3 * count, batch)
    resumed = [task for start in steps for task in TaskStream(tasks, 5, run).take(start, start + batch)]
    assert resumed == TaskStream(tasks, 5, run).take(0, len(resumed))
    assert all(set(resumed[epoch * count : (epoch + 1) * count]) == set(tasks) for epoch in range(3))


def test_tasks_of_one_image_stay_together_and_epochs_differ():
    stream = TaskStream([Task(str(n), images=(str(n % 10),)) for n in range(60)], 0, run=8)
    assert all(len({task.images for task in stream.take(start, start + 6)}) == 1 for start in range(0, 120, 6))
    assert stream.take(0, 60) != stream.take(60, 120)


def test_the_learning_rate_rises_holds_and_falls():
    assert [learning_rate(1, step, 3, 0, 0) for step in range(3)] == [1, 1, 1]
    rates = [learning_rate(12, step, 8, 2, 0.375) for step in range(8)]
    assert rates == pytest.approx([4, 8, 12, 12, 12, 9, 6, 3])


def test_the_turns_of_an_episode_longer_than_the_limit_still_share_one_tree():

    rows = [Row(Tokens(list(range(length)), [], [length, length + 1]), 1.0) for length in range(100, 2000, 100)]
    assert [len(batch) for batch in split(rows, 1, 500)[0]] == [len(rows)]
