import itertools

import pytest
import torch

from farseek.models.linear import linear, with_fast_linear

INPUTS = {
    "rows": lambda: torch.randn(37, 257),
    "one row": lambda: torch.randn(1, 257),
    "a vector": lambda: torch.randn(257),
    "a batch": lambda: torch.randn(3, 5, 257),
    "transposed": lambda: torch.randn(3, 257, 5).transpose(1, 2),
    "strided": lambda: torch.randn(19, 514)[::2, ::2],
    "expanded": lambda: torch.randn(1, 257).expand(4, -1),
    "empty": lambda: torch.randn(0, 257),
}


@pytest.fixture(autouse=True, params=["oneDNN", "MKL"])
def kernel(request, monkeypatch):
    monkeypatch.setattr("farseek.models.linear.BY_ONEDNN", request.param == "oneDNN")


@pytest.mark.parametrize("shape", INPUTS)
def test_values_and_gradients_equal_those_in_float64_whichever_parts_learn(shape):
    torch.manual_seed(0)
    given = INPUTS[shape](), torch.randn(300, 257), torch.randn(300)
    # The gradient of a sum is one number, expanded.
    for learns, loss in itertools.product(itertools.product([True, False], repeat=3), [torch.sum, torch.norm]):
        ours = [part.detach().requires_grad_(own) for part, own in zip(given, learns, strict=True)]
        x, weight, bias = plain = [part.double().requires_grad_(own) for part, own in zip(given, learns, strict=True)]
        results = linear(*ours), x @ weight.T + bias
        for result in results if any(learns) else ():
            loss(result).backward()
        found, expected = [results[0], *(part.grad for part in ours)], [results[1], *(part.grad for part in plain)]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5, check_dtype=False)


def test_a_model_keeps_its_names_and_follows_weights_that_change_in_place():
    model, inputs = torch.nn.Sequential(torch.nn.Linear(256, 256, bias=False)), torch.randn(4, 256)
    assert list(with_fast_linear(model).state_dict()) == ["0.weight"]
    with torch.no_grad():
        model(inputs)
        model[0].weight.copy_(torch.eye(256))
        assert torch.equal(model(inputs), inputs)
