"""The back end of `torch.compile(model, backend="oarlock")`.

`recording` runs Dynamo's graph on fake tensors. `lowering` turns the operators that Oarlock has into steps,
and the others stay calls. `fusion` joins steps, and `emission` makes one C++ call of each stretch of them.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx, nn

from oarlock.torch._compiler.dynamic_sizes import trace_with_dynamic_sizes
from oarlock.torch._compiler.emission import emit
from oarlock.torch._compiler.fusion import fuse
from oarlock.torch._compiler.guards import drop_implied_guards, guard_parameters_on_every_call
from oarlock.torch._compiler.halves import compute_halves_in_f32
from oarlock.torch._compiler.memos import remember_resampled_parameters
from oarlock.torch._compiler.program import UnplannableError
from oarlock.torch._compiler.recording import record
from oarlock.torch._compiler.same_bits import loose_calls
from oarlock.torch._extension import Extension
from oarlock.torch._report import loose_ends
from oarlock.torch._tensors import PackedTensor

OLDEST_PYTORCH = "2.10"


def _running_modules() -> list[nn.Module]:
    """Those in whose call this graph is compiled. A graph break leaves only a part of the model in it."""
    found, frame = [], inspect.currentframe()
    while frame:
        if frame.f_code.co_name in ("_wrapped_call_impl", "_call_impl"):
            module = frame.f_locals["self"]
            found.append(getattr(module, "_orig_mod", module))
        frame = frame.f_back
    return found


def _refuse_unconverted(inputs: Sequence[Any], running: list[nn.Module]) -> None:
    is_a_model = running or any(isinstance(each, nn.Parameter) for each in inputs)
    if is_a_model and not (
        any(type(each) is PackedTensor for each in inputs)
        or any(isinstance(each, Extension) for module in running for each in module.modules())
    ):
        raise ValueError(
            'backend="oarlock" takes a converted model, but nothing in this one is converted; call'
            " oarlock.torch.convert(model) first, and see oarlock.torch.report(model)"
        )


def backend(graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    if torch.__version__ < OLDEST_PYTORCH:
        raise RuntimeError(
            f'backend="oarlock" needs PyTorch {OLDEST_PYTORCH} or later, but this is {torch.__version__}'
        )
    running = _running_modules()
    _refuse_unconverted(inputs, running)
    trace_with_dynamic_sizes(graph, inputs)
    guard_parameters_on_every_call()
    compiled: Callable[..., Any]
    try:
        program = record(graph)
    except UnplannableError as error:
        compiled, loose = graph.forward, {f"a graph runs as it is, since {error}"}
    else:
        compute_halves_in_f32(program)
        fuse(program)
        remember_resampled_parameters(program, inputs)
        drop_implied_guards(graph, inputs)
        compiled, loose = emit(program), loose_calls(program)
        if torch.is_grad_enabled():  # No result needs a gradient, but an input may ask for one.
            compiled = torch.no_grad()(compiled)
    for module in running:
        loose_ends.setdefault(module, set()).update(loose)
    return compiled
