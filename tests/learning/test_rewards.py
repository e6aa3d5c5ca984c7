import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farseek.config.settings import Gates
from farseek.learning.advantages import Rollout, advantages, normalise
from farseek.learning.rewards import in_loop_quality, out_of_loop_quality, reward
from farseek.types import Box, Search, Size, Stop, Trajectory

PAPER = Gates()
TRUTH = Box(10, 10, 30, 30)
CROP = Box(0, 0, 40, 40)


def search(crops, stop=Stop.ANSWERED):
    return Search("img", Size(100, 100), "it", TRUTH, crops, Trajectory([], [], stop))


@pytest.mark.parametrize(
    ("box", "truth", "expected"),
    [
        (TRUTH, TRUTH, 1),
        (Box(10, 10, 30, 50), TRUTH, (0.5 - 0.25) / 0.75),
        (CROP, TRUTH, 0),  # IoU is exactly the floor
        (Box(11, 10, 30, 30), TRUTH, 0),  # covers 95%, not more
        (Box(10.5, 10, 30, 30), TRUTH, (0.975 - 0.25) / 0.75),
        (Box(95, 95, 99, 99), Box(0, 0, 90, 90), 0),  # a large target earns a wrong box nothing
        (None, TRUTH, 0),
        (TRUTH, None, 0),
        (None, None, 1),
    ],
)
def test_out_of_loop_quality(box, truth, expected):
    assert out_of_loop_quality(box, truth, PAPER) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("episode", "gates", "expected"),
    [
        (search([CROP]), PAPER, 0.6),
        (search([]), PAPER, 0),
        (search([]), Gates(require_crop=False), 0.6),
        (search([CROP, Box(0, 0, 40, 45)]), PAPER, 0),
        (search([CROP, Box(0, 0, 40, 45)]), Gates(max_repeat_iou=1), 0.6),
        (search([CROP, Box(50, 50, 90, 90), CROP]), PAPER, 0.6),  # only successive crops count
        (search([Box(0, 0, 90, 90)]), PAPER, 0),  # the whole image comes before the first crop
        *((search([CROP], stop), PAPER, 0) for stop in Stop if stop is not Stop.ANSWERED),
    ],
)
def test_gates(episode, gates, expected):
    assert reward(episode, 0.5, gates) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("found", "helpful", "correct", "gates", "expected"),
    [
        (True, True, True, PAPER, 1),
        (True, True, False, PAPER, 0),
        (True, False, True, PAPER, 0),
        (True, None, True, PAPER, None),
        (False, None, True, PAPER, 0),
        (True, None, True, Gates(require_helpful=False), 1),
        (True, True, False, Gates(require_correct=False), 1),
    ],
)
def test_in_loop_quality(found, helpful, correct, gates, expected):
    assert in_loop_quality(found, helpful, correct, gates) == expected


@given(st.lists(st.floats(0, 1), min_size=2, max_size=40))
def test_normalising_equals_numpy(rewards):
    values = np.array(rewards)
    assert normalise(rewards) == pytest.approx((values - values.mean()) / (values.std(ddof=1) + 1e-6), abs=1e-8)


@pytest.mark.parametrize("baseline", ["step", "group"])
@pytest.mark.parametrize("in_loop", [False, True])
def test_equal_rewards_give_exactly_zero_and_one_outlier_stays_small(baseline, in_loop):
    def gains(rewards):
        return advantages([Rollout(None, value, in_loop, 0) for value in rewards], baseline)

    assert gains([0.35] * 8) == [0] * 8 and gains([0.35]) == [0]
    assert 2 < max(map(abs, gains([0.95] * 7 + [0]))) < 3


def test_out_of_loop_is_normalised_by_group_and_in_loop_over_the_step():
    prompts = [(False, [0, 1]), (False, [0.2, 0.2]), (True, [1, 1]), (True, [0, 0])]
    rollouts = [Rollout(None, value, loop, i) for i, (loop, values) in enumerate(prompts) for value in values]
    out_of_loop, step = [-(0.5**0.5), 0.5**0.5, 0, 0], 0.75**0.5
    assert advantages(rollouts, "step") == pytest.approx([*out_of_loop, step, step, -step, -step], abs=1e-5)
    assert advantages(rollouts, "group") == pytest.approx([*out_of_loop, 0, 0, 0, 0], abs=1e-5)
    assert advantages(rollouts, "none") == pytest.approx([*out_of_loop, 1, 1, 0, 0], abs=1e-5)
