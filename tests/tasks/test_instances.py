from hypothesis import given
from hypothesis import strategies as st

from farseek.assets.geometry import iou
from farseek.tasks import instances
from farseek.types import Box

OFFSETS = st.integers(0, 12)


@given(st.lists(st.tuples(OFFSETS, OFFSETS, OFFSETS, OFFSETS), min_size=1, max_size=8))
def test_a_box_is_a_duplicate_exactly_when_it_overlaps_an_earlier_distinct_box(offsets):
    boxes = [Box(left, top, 100 + right, 100 + bottom) for left, top, right, bottom in offsets]
    distinct = []
    for box, suffix in zip(boxes, instances.describe_positions(["cat"] * len(boxes), boxes), strict=True):
        is_duplicate = any(iou(box, other) >= instances.DUPLICATE_IOU for other in distinct)
        assert (suffix is instances.Unusable.DUPLICATE) == is_duplicate
        if not is_duplicate:
            distinct.append(box)


def test_the_boxes_of_a_dense_image_are_not_compared_pairwise(monkeypatch):
    compared_pairs = []

    def record_iou(first, second):
        compared_pairs.append((first, second))
        return iou(first, second)

    monkeypatch.setattr(instances, "iou", record_iou)
    boxes = [Box(x, y, x + 15, y + 15) for x in range(0, 800, 20) for y in range(0, 800, 20)]
    assert len(set(instances.describe_positions(["car"] * len(boxes), boxes))) == len(boxes)
    assert len(compared_pairs) < 40 * len(boxes)
