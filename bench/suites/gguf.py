"""Each GGUF type as a file holds it, beside ggml on the same bytes."""

import math
from dataclasses import replace

from harness import Case, Suite

from suites.products import cold, product

# The bits that a file spends on a weight, scales included.
BITS = {"q2_K": 2.625, "q3_K": 3.4375, "q4_0": 4.5, "q4_1": 5, "q4_K": 4.5, "iq4_nl": 4.5, "iq4_xs": 4.25}
BITS |= {"mxfp4": 4.25, "q5_0": 5.5, "q5_1": 6, "q5_K": 5.5, "q6_K": 6.5625, "q8_0": 8.5}
ROWS = (*range(1, 9), 16, 32, 256)
WEIGHTS = ((2048, 2048), (8192, 2048), (4096, 14336))


def layer(file_type: str, m: int, n: int, k: int) -> Case:
    case, bits = cold(product("packed", m, n, k)), BITS[file_type]
    return replace(
        case,
        label=f"{file_type} {m}×{n}×{k}",
        request=f"{case.request} file_type={file_type}",
        tolerance=(0.06 + 12 / 2 ** math.floor(bits)) / math.sqrt(k),
        flops=case.flops // 4,
        bytes=int(n * k * bits / 8) + 4 * m * (n + k),
        ours="oarlock gguf",
        group=file_type,
    )


SUITES = {
    "gguf": Suite(
        [layer(file_type, m, *weight) for file_type in BITS for weight in WEIGHTS for m in ROWS],
        peers=("ggml",),
        rounds=3,
    )
}
