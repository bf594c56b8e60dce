"""Which of PyTorch's operators give an element the same bits whatever else is in the batch."""

import torch

from oarlock.torch._compiler.program import Call, Program

# They move, choose or compare values, round them once, or treat a vector's tail as they do the rest.
STEADY = {
    *(
        "_to_copy",
        "abs",
        "add",
        "amax",
        "amin",
        "arange",
        "argmax",
        "cat",
        "ceil",
        "clamp",
        "clamp_max",
        "clamp_min",
    ),
    *(
        "clone",
        "constant_pad_nd",
        "copy",
        "cos",
        "cumsum",
        "div",
        "embedding",
        "empty",
        "empty_like",
        "eye",
        "fill",
    ),
    *(
        "flip",
        "floor",
        "full",
        "full_like",
        "gather",
        "hardtanh",
        "im2col",
        "index",
        "index_copy",
        "index_put",
    ),
    *(
        "index_select",
        "leaky_relu",
        "linspace",
        "masked_fill",
        "masked_scatter",
        "max",
        "maximum",
        "min",
        "minimum",
    ),
    *("mul", "neg", "new_empty", "new_full", "new_ones", "new_zeros", "ones", "ones_like", "pixel_shuffle"),
    *(
        "pixel_unshuffle",
        "reflection_pad1d",
        "reflection_pad2d",
        "repeat",
        "replication_pad1d",
        "replication_pad2d",
    ),
    *(
        "roll",
        "round",
        "rsub",
        "scalar_tensor",
        "scatter",
        "sign",
        "sin",
        "sort",
        "stack",
        "sub",
        "topk",
        "tril",
        "triu",
    ),
    *("upsample_nearest1d", "upsample_nearest2d", "where", "zero", "zeros", "zeros_like"),
    *(
        "max_pool2d_with_indices",
        "adaptive_max_pool2d",
        "_adaptive_avg_pool2d",
        "view",
        "view_as_complex",
        "view_as_real",
    ),
}


def loose_calls(program: Program) -> set[str]:
    """What a program leaves to PyTorch that may round by the batch or the threads."""
    found = set()
    for call in program.operations:
        if isinstance(call, Call) and isinstance(call.function, torch._ops.OpOverload):
            name = call.function._schema.name
            gives_floats = any(
                each.dtype.is_floating_point or each.dtype.is_complex for each in call.writes()
            )
            is_steady = name.removeprefix("aten::").removesuffix("_") in STEADY
            is_complex = any(each.dtype.is_complex for each in call.reads()) and "view" not in name
            if gives_floats and not name.startswith("oarlock::") and (is_complex or not is_steady):
                found.add(f"PyTorch runs {name}")
    return found
