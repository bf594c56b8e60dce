"""Products in Python, beside NumPy and PyTorch. contenders/arrays.py says how an operand is written."""

import math
import random

from harness import Case, Suite

TOLERANCES = {"f32": 4e-6, "f64": 1e-14, "c64": 4e-6, "c128": 1e-14, "bf16": 2e-2, "f16": 2e-3, "i8": 0}
Shape = tuple[int, ...]


def array_product(
    a: Shape, b: Shape, dtype: str = "f32", layouts: str = "CC", operation: str = "matmul"
) -> Case:
    texts = ["×".join(map(str, shape)) for shape in (a, b)]
    work = max(math.prod(a) * (b[-1] if len(b) > 1 else 1), math.prod(b) * (a[-2] if len(a) > 1 else 1))
    # NumPy has only plain loops for the narrow types, which lead on nothing but tiny products.
    is_numpy_hopeless = dtype == "bf16" or (dtype in ("f16", "i8") and work > 100_000)
    return Case(
        label=f"{operation} {dtype} {texts[0]} by {texts[1]} {layouts}",
        request=f"{operation} type={dtype} a={texts[0]} b={texts[1]} layouts={layouts}".replace("×", ","),
        tolerance=TOLERANCES[dtype],
        peers=("torch",) if is_numpy_hopeless else ("numpy", "torch"),
        ours="python",
    )


def random_product(generator: random.Random) -> Case:
    """Sizes are even on a log scale, so that thin, tiny and tall shapes are as common as square ones."""

    def size(most: int) -> int:
        return int(math.exp(generator.uniform(0, math.log(most + 1))))

    dtype = generator.choices(list(TOLERANCES), weights=(45, 25, 4, 4, 9, 8, 5))[0]
    # PyTorch's exact int8 product takes two matrices.
    kinds = ("matrices", "matrix by vector", "vector by matrix", "batch", "one a", "one b")
    kind = "matrices" if dtype == "i8" else generator.choices(kinds, weights=(45, 8, 8, 25, 7, 7))[0]
    is_batch = kind in kinds[3:]
    while True:
        m, n, k = (size(256 if is_batch else 16384) for _ in range(3))
        m, n = (1 if kind == "vector by matrix" else m), (1 if kind == "matrix by vector" else n)
        count = size(4000) + 1 if is_batch else 1
        most_work = 1e7 if dtype in ("f16", "bf16", "i8") else 5e7
        if count * m * n * k <= most_work and count * max(m * k, k * n, m * n) <= 1e6:
            break
    a, b = {
        "matrices": ((m, k), (k, n)),
        "matrix by vector": ((m, k), (k,)),
        "vector by matrix": ((k,), (k, n)),
        "batch": ((count, m, k), (count, k, n)),
        "one a": ((m, k), (count, k, n)),
        "one b": ((count, m, k), (k, n)),
    }[kind]
    return array_product(a, b, dtype, "".join(generator.choices("CTPS", weights=(50, 30, 12, 8), k=2)))


def sweep() -> list[Case]:
    generator = random.Random(1)
    return [random_product(generator) for _ in range(1000)]


SUITES = {
    "sweep": Suite(sweep(), peers=("numpy", "torch"), rounds=3, turn_seconds=0.002, lists_worst_only=True)
}
