"""bf16 and f16 are kept only where they are seen or asked for. Between our own steps all is f32."""

import torch

from oarlock.torch._compiler.program import Call, Program, Step, new_window
from oarlock.torch._operators import HALVES

ELEMENTWISE = {"activate", "add", "div", "erf", "exp", "log", "mul", "pow", "sqrt", "sub"}
IN_F32_ALONE = {*ELEMENTWISE, "gather", "top_k"}


def compute_halves_in_f32(program: Program) -> None:
    shared = program.shared_buffers()
    for each in program.operations:
        for buffer in each.writes():
            if buffer.dtype in HALVES and buffer not in shared and not buffer.must_round:
                buffer.dtype = torch.float32

    operations: list[Step | Call] = []
    for each in program.operations:
        after = []
        if isinstance(each, Step) and each.kind in IN_F32_ALONE:
            for position, window in enumerate(each.inputs):
                if window.buffer.dtype in HALVES:
                    each.inputs[position] = new_window(window.shape)
                    operations.append(Step("copy", [window], [each.inputs[position]]))
            if (window := each.outputs[0]).buffer.dtype in HALVES:
                each.outputs[0] = new_window(window.shape)
                after.append(Step("copy", [each.outputs[0]], [window]))
        operations += [each, *after]
    program.operations = operations
