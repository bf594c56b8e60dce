"""Vector operations and sparse rows."""

from harness import Case, Suite

# The arrays that each operation moves: axpy reads y and writes it.
ARRAYS_MOVED = {"axpy": 3, "add": 3, "mul": 3, "dot": 2, "exp": 2}
LONGEST = 1 << 24


def vector_case(operation: str, dtype: str, n: int, offset: int = 0) -> Case:
    return Case(
        label=f"{operation} {dtype} {n}" + (" unaligned" if offset else ""),
        request=f"vector op={operation} type={dtype} n={n} offset={offset}",
        tolerance=1e-5 if dtype == "f32" else 1e-13,
        bytes=ARRAYS_MOVED[operation] * n * (4 if dtype == "f32" else 8) if n == LONGEST else 0,
    )


def vector_suite(sizes: tuple[int, ...], offset: int = 0) -> Suite:
    cases = [
        vector_case(op, dtype, n, offset) for op in ARRAYS_MOVED for dtype in ("f32", "f64") for n in sizes
    ]
    return Suite(cases, peers=("mkl", "openblas"))


SPARSE_CASES = [
    Case(
        f"{operation} {count} ids, width {width}",
        f"{operation} count={count} width={width} height={height}",
        0,
        group=operation,
    )
    for operation in ("merge", "scatter")
    for width, height in ((16, 10**7), (128, 10**6))
    for count in (10**4, 10**5, 10**6)
]

SUITES = {
    "vector": vector_suite((16, 128, 1024, 65536, LONGEST)),
    "vector-odd": vector_suite((5, 100, 1001, 50001), offset=3),
    # The baselines are plain loops over a library's axpy: see contenders/vendor_vectors.cpp.
    "sparse": Suite(SPARSE_CASES, peers=("mkl",)),
}
