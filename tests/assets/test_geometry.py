import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from farseek.assets.geometry import GRID, as_box, coverage, iou, overlap, rescale, scale_to_area, snap, widen
from farseek.types import Box, Size

AXIS = np.arange(-8, 48)
sizes = st.builds(Size, st.integers(1, 40), st.integers(1, 40))
any_boxes = st.builds(Box, *[st.integers(-8, 48)] * 4)  # also inverted and empty ones


@st.composite
def boxes(draw, width=40, height=40):
    x1, y1 = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    return Box(x1, y1, draw(st.integers(x1 + 1, width)), draw(st.integers(y1 + 1, height)))


def mask(box):
    return np.outer((box.y1 <= AXIS) & (box.y2 > AXIS), (box.x1 <= AXIS) & (box.x2 > AXIS))


@settings(max_examples=200)
@given(boxes() | any_boxes, boxes())
def test_overlaps_equal_pixel_counts(box, target):
    shared = (mask(box) & mask(target)).sum()
    assert overlap(box, target) == shared
    assert iou(box, target) == iou(target, box) == pytest.approx(shared / (mask(box) | mask(target)).sum())
    assert coverage(box, target) == pytest.approx(shared / mask(target).sum())


def test_empty_boxes_share_nothing():
    assert iou(Box(0, 0, 0, 0), Box(0, 0, 0, 0)) == 0
    assert coverage(Box(0, 0, 9, 9), Box(3, 3, 3, 3)) == 0


@settings(max_examples=200)
@given(boxes() | any_boxes, st.builds(Size, st.integers(1, 12), st.integers(1, 12)))
def test_snap_gives_the_pixels_that_a_box_touches(quarters, size):
    rows, columns = np.nonzero(mask(quarters) & mask(Box(0, 0, 4 * size.width, 4 * size.height)))
    xs, ys = AXIS[columns] // 4, AXIS[rows] // 4
    expected = Box(xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) if len(xs) else None
    assert snap(Box(*(x / 4 for x in quarters)), size) == expected


@given(boxes(8, 8), st.integers(1, 5), st.integers(1, 5))
def test_rescale_follows_the_pixels(box, across, down):
    stretched = mask(box)[8:16, 8:16].repeat(down, 0).repeat(across, 1)
    moved = mask(rescale(box, Size(8, 8), Size(8 * across, 8 * down)))
    assert np.array_equal(moved[8 : 8 + 8 * down, 8 : 8 + 8 * across], stretched)


@given(boxes(4883, 4139))
@example(Box(7, 13, 4000, 4100))
def test_a_box_survives_a_round_trip_through_the_grid(box):
    size = Size(4883, 4139)
    assert snap(rescale(rescale(box, size, GRID), GRID, size), size) == box


@given(st.data(), sizes, sizes)
def test_widen_is_the_most_central_box_that_fits(data, least, size):
    box = data.draw(boxes(*size))
    wide = widen(box, least, size)
    assert not (mask(box) & ~mask(wide)).any()
    for axis in (0, 1):
        length = min(max(box[axis + 2] - box[axis], least[axis]), size[axis])
        off_centre = [abs(2 * at + length - box[axis] - box[axis + 2]) for at in range(size[axis] - length + 1)]
        assert wide[axis + 2] - wide[axis] == length
        assert wide[axis] >= 0
        assert off_centre[wide[axis]] == min(off_centre)


sides = st.integers(1, 300) | st.integers(1, 40_000)


@settings(max_examples=400)
@given(
    st.builds(Size, sides, sides),
    st.sampled_from([(0, 262_144), (56**2, 3_211_264), (112**2, 1280**2), (256**2, 512**2)]),
    st.sampled_from([1, 28, 32]),
)
def test_scale_to_area_keeps_the_bounds_and_the_shape(size, bounds, multiple):
    least, most = bounds
    scaled = scale_to_area(size, least, most, multiple)
    assert least <= scaled.area <= most
    assert scaled.width % multiple == scaled.height % multiple == 0
    assert max(scaled) <= 200 * min(scaled)
    aspect = min(max(size.width / size.height, 0.01), 100)
    assert (scaled.width - multiple) / (scaled.height + multiple) <= aspect
    assert (scaled.height - multiple) / (scaled.width + multiple) <= 1 / aspect


def test_scale_to_area_leaves_a_fitting_size_alone():
    assert scale_to_area(Size(640, 480), 0, 640 * 480) == Size(640, 480)
    assert scale_to_area(Size(640, 480), 0, 10**6, 28) == Size(644, 476)


def test_as_box_takes_only_four_ordinary_numbers():
    assert as_box([1, 2.5, 3, 4]) == Box(1, 2.5, 3, 4)
    odd = [[1, 2, 3, x] for x in (True, "4", None, float("nan"), float("inf"), 10**400)]
    for value in (None, "1234", [1, 2, 3], dict.fromkeys(range(4)), *odd):
        assert as_box(value) is None
