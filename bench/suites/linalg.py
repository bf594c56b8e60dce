"""Decompositions: batches of small and middling matrices, and single large ones."""

from harness import Case, Suite

OPERATIONS = ("inv", "solve", "cholesky", "cholesky_solve", "eigh", "svd")


def suite(sizes: list[tuple[int, int]]) -> Suite:
    cases = [
        Case(
            label=f"{operation} {dtype} {count} of {order}",
            request=f"{operation} type={dtype} n={order} count={count}",
            tolerance=30 * order * epsilon,
        )
        for operation in OPERATIONS
        for dtype, epsilon in (("f32", 2**-23), ("f64", 2**-52))
        for order, count in sizes
    ]
    return Suite(cases, peers=("mkl", "openblas"))


SUITES = {
    "linalg": suite(
        [(3, 2000), (4, 2000), (8, 2000), (16, 1000), (32, 1000), (48, 400), (256, 1), (1024, 1)]
    ),
    # A lone matrix costs as much as a group of lanes, which is what keeps the crossover at order 48.
    "linalg-lone": suite([(4, 1), (16, 1), (32, 1), (48, 1)]),
    "linalg-odd": suite(
        [(2, 2000), (5, 2000), (7, 2000), (11, 1000), (13, 1000), (23, 500), (53, 100), (70, 50)]
    ),
}
