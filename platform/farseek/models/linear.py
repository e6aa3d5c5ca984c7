"""Linear layers by the fastest kernel that PyTorch has for this CPU and this shape."""

from typing import Any

import torch
from torch import Tensor, nn

# PyTorch gives float32 to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
_CPU = torch.cpu.get_capabilities()
BY_ONEDNN = "AMD" in _CPU["cpu_name"] and _CPU.get("avx512_f") and torch.backends.mkldnn.is_available()
FEW_ROWS = range(8, 33)  # MKL multiplies these about 1.5 times faster with the weight on the left
MIN_WEIGHTS = 2**16  # with fewer, either detour costs more than it saves


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), needed = context.saved_tensors, context.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _product(gradient, weight.T) if needed[0] else None,
            _product(rows.T, inputs.reshape(len(rows), -1).T) if needed[1] else None,
            rows.sum(0) if needed[2] else None,
        )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= MIN_WEIGHTS:
        rows = inputs.numel() // weight.shape[1]
        if BY_ONEDNN and rows and inputs.dim() > 1 and weight.is_contiguous():
            return (_Differentiable.apply if torch.is_grad_enabled() else _product)(inputs, weight, bias)
        if rows in FEW_ROWS:
            output = (weight @ inputs.reshape(rows, -1).T).T.contiguous().view(*inputs.shape[:-1], -1)
            return output if bias is None else output + bias
    return nn.functional.linear(inputs, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def with_fast_linear[Model: nn.Module](model: Model) -> Model:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
    return model
