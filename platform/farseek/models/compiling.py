"""When and how farseek calls `torch.compile`: only for a GPU, and for trees of any size."""

import functools
from collections.abc import Callable
from typing import Any

import torch

Function = Callable[..., Any]

DEVICES = {"cuda"}  # on a CPU, compiling needs a C++ compiler, and matrix products take most of the time
# Of one function, by shape, precision and which inputs need a gradient. Past torch's own 8, it runs uncompiled.
MAX_VARIANTS = 64


@functools.cache
def compiled(function: Function, dynamic: bool) -> Function:
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, MAX_VARIANTS)
    return torch.compile(function, dynamic=dynamic)


def fused(*token_axes: int) -> Callable[[Function], Function]:
    """Only these axes, of the leading arguments, vary. The kernels are faster for knowing the other sizes."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            if arguments[0].device.type not in DEVICES:
                return function(*arguments)
            for tensor, axis in zip(arguments, token_axes, strict=False):
                torch._dynamo.maybe_mark_dynamic(tensor, axis)
            return compiled(function, dynamic=False)(*arguments)

        return call

    return decorate
