"""Remembers what is resampled from parameters alone, such as a vision transformer's positions."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from oarlock.torch._compiler.program import Argument, Call, Program, buffers_in
from oarlock.torch._source import digest


def is_resampling(function: Any) -> bool:
    return "upsample" in function.__name__


def _remembering(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    last: Any = None, None

    def remembered(x: Tensor, *options: Any) -> Tensor:
        nonlocal last
        # Its values are read each time, since a write through `.data` or NumPy leaves no other sign.
        key = x.shape, digest(x.permute(x.dim_order()).contiguous()), options
        known = last  # Another thread may replace it meanwhile.
        if known[0] != key:
            known = last = key, function(x, *options)
        return known[1]

    return remembered


def remember_resampled_parameters(program: Program, inputs: Any) -> None:
    seen_by_pytorch = {
        *buffers_in(program.outputs),
        *(b for each in program.operations if isinstance(each, Call) for b in each.reads()),
    }
    written = [buffer for each in program.operations for buffer in each.writes()]
    for call in program.operations:
        if isinstance(call, Call) and is_resampling(call.function) and not call.options:
            given, (result,) = call.reads()[0].given, call.writes()
            is_of_a_parameter = isinstance(given, Argument) and isinstance(
                inputs[given.position], nn.Parameter
            )
            if is_of_a_parameter and result not in seen_by_pytorch and written.count(result) == 1:
                call.function = _remembering(call.function)
