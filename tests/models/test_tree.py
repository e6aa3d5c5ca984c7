import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.flex_attention import create_block_mask

from farseek.models.attention import block_mask, block_sparse, blockwise, in_whole_blocks, sees
from farseek.models.tree import Text, fold
from farseek.types import Size, Span, View

PLACEHOLDER = 9
VIEWS = [View("img_a", Size(2, 1)), View("img_b", Size(2, 1)), View("img_a", Size(1, 2))]


def spelled(items):
    """A text, and what each of its tokens really is."""
    ids, spans, meanings = [], [], []
    for item in items:
        if isinstance(item, View):
            spans.append(Span(item, len(ids), len(ids) + 2))
        ids += [PLACEHOLDER] * 2 if isinstance(item, View) else [item]
        meanings += [item] * (len(ids) - len(meanings))
    return Text(ids, spans), tuple(meanings)


@given(st.lists(st.lists(st.sampled_from([0, 1, 256, *VIEWS]), min_size=1, max_size=6), min_size=1, max_size=8))
def test_each_distinct_prefix_is_one_node_that_sees_exactly_its_ancestors(sequences):
    texts, meanings = zip(*map(spelled, sequences), strict=True)
    tree = fold(texts)
    assert len(tree.ids) == len({meaning[: n + 1] for meaning in meanings for n in range(len(meaning))})
    nodes = torch.arange(len(tree.ids))
    for text, path in zip(texts, tree.paths, strict=True):
        assert tree.ids[path].tolist() == text.ids
        assert {Span(view, path[start], path[end - 1] + 1) for view, start, end in text.spans} <= set(tree.spans)
        for depth, node in enumerate(path):
            assert nodes[sees(torch.as_tensor(tree.ends), node, nodes)].tolist() == path[: depth + 1].tolist()
    assert sum(span.end - span.start for span in tree.spans) == (tree.ids == PLACEHOLDER).sum()


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(1, 400)), min_size=1, max_size=5))
def test_the_block_mask_equals_one_made_from_every_pair_of_nodes(branches):
    texts = [Text([0] * shared + [number + 1] * own, []) for number, (shared, own) in enumerate(branches)]
    ends = torch.as_tensor(in_whole_blocks(fold(texts).ends))
    expected = create_block_mask(lambda _b, _h, q, k: sees(ends, q, k), None, None, len(ends), len(ends), "cpu")
    torch.testing.assert_close(block_mask(ends).as_tuple()[:-1], expected.as_tuple()[:-1])


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("kernel", [block_sparse, lambda ends: blockwise(ends, torch.arange(len(ends)), torch.float32)])
def test_both_kernels_equal_causal_attention_along_each_path(kernel):
    rng = np.random.default_rng(0)
    trunk = rng.integers(0, 99, 150).tolist()
    tree = fold([Text(trunk[:cut] + rng.integers(0, 99, 140).tolist(), []) for cut in (150, 150, 150, 40, 0)])
    torch.manual_seed(0)
    ends = torch.as_tensor(in_whole_blocks(tree.ends))
    q, k, v = (torch.randn(1, heads, len(ends), 16) for heads in (4, 2, 2))
    output = kernel(ends)(0, q, k, v, 0.25)
    for path in tree.paths:
        keys, values = (x[:, :, path].repeat_interleave(2, dim=1) for x in (k, v))
        scores = q[:, :, path] @ keys.mT * 0.25 + torch.full((len(path),) * 2, -torch.inf).triu(1)
        torch.testing.assert_close(output[:, :, path], scores.softmax(-1) @ values)
