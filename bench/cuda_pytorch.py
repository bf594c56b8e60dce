"""Times PyTorch on the small products and the merges of cuda.cpp, by the same method."""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

torch: Any = __import__("torch")
CALLS = 50


def microseconds_for(work: Callable[[], object]) -> float:
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / CALLS


def report(label: str, work: Callable[[], object]) -> None:
    print(f"| {label} | {statistics.median(microseconds_for(work) for _ in range(7)):.1f} |")


def main() -> None:
    torch.set_default_device("cuda")
    print(f"\n| case | PyTorch {torch.__version__}, µs |\n|---|--:|")
    for name, dtype in ("f32", torch.float32), ("bf16", torch.bfloat16):
        for m, n, k in (16, 16, 16), (128, 128, 128), (16, 3072, 768):
            a, b, c = (torch.randn(shape, dtype=dtype) for shape in ((m, k), (n, k), (m, n)))
            report(f"gemm {name} {m}x{n}x{k}", partial(torch.mm, a, b.T, out=c))

    count = height = 10**6
    ids = (torch.rand(1, count, dtype=torch.float64) * math.log(height)).exp().long() * 2654435761 % height
    for width in 16, 128:
        gradient = torch.sparse_coo_tensor(ids, torch.randn(count, width), (height, width))
        report(f"merge 10^6 ids, width {width}", gradient.coalesce)


if __name__ == "__main__":
    main()
