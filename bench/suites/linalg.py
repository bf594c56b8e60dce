"""Decompositions: batches of small and middling matrices, and single large ones."""

from dataclasses import replace

from harness import Case, Suite

OPERATIONS = ("inv", "solve", "cholesky", "cholesky_solve", "eigh", "svd")
SYSTEMS = ("lu", "cholesky", "solve", "inv")
Shape = tuple[int, ...]


def suite(sizes: list[tuple[int, int]], operations: tuple[str, ...] = OPERATIONS) -> Suite:
    cases = [
        Case(
            label=f"{operation} {dtype} {count} of {order}",
            request=f"{operation} type={dtype} n={order} count={count}",
            tolerance=30 * order * epsilon,
            group=operation,
        )
        for operation in operations
        for dtype, epsilon in (("f32", 2**-23), ("f64", 2**-52))
        for order, count in sizes
    ]
    return Suite(cases, peers=("mkl", "openblas"))


def decomposition(
    operation: str, dtype: str, a: Shape, b: Shape = (), peers: tuple[str, ...] = ("numpy", "torch")
) -> Case:
    """In Python. contenders/decompositions.py lists the operations."""
    shapes = {name: "×".join(map(str, shape)) for name, shape in (("a", a), ("b", b)) if shape}
    operands = " ".join(f"{name}={shape}" for name, shape in shapes.items()).replace("×", ",")
    return Case(
        label=f"{operation} {dtype} {shapes['a']}",
        request=f"{operation} type={dtype} {operands}",
        tolerance=1e-3 if dtype in ("f32", "c64") else 1e-10,
        peers=peers,
        ours="python",
    )


def lane_cases() -> list[Case]:
    cases = []
    for n, count in (3, 1000), (4, 1000), (8, 400), (16, 160):
        square, tall = (count, n, n), (count, 100, n)
        for dtype in ("c64", "c128"):
            cases.append(decomposition("solve", dtype, square, (count, n, 1)))
            cases += [
                decomposition(name, dtype, square) for name in ("inv", "det", "cholesky", "qr", "eigh", "svd")
            ]
        for dtype in ("f32", "f64"):
            cases += [
                decomposition("lstsq", dtype, (count, 2 * n, n), (count, 2 * n, 1)),
                *(decomposition(name, dtype, tall) for name in ("qr", "svdvals")),
                decomposition("eig", dtype, square),
                decomposition("generalized_eigh", dtype, square, square, ("numpy",)),
                decomposition("expm", dtype, square, (), ("torch", "scipy")),
            ]
    return [replace(case, group=case.label.split()[0]) for case in cases]


SUITES = {
    "linalg": suite(
        [(3, 2000), (4, 2000), (8, 2000), (16, 1000), (32, 1000), (48, 400), (256, 1), (1024, 1)]
    ),
    # A lone matrix costs as much as a group of lanes, which is what keeps the crossover at order 48.
    "linalg-lone": suite([(4, 1), (16, 1), (32, 1), (48, 1)]),
    "linalg-odd": suite(
        [(2, 2000), (5, 2000), (7, 2000), (11, 1000), (13, 1000), (23, 500), (53, 100), (70, 50)]
    ),
    "linalg-blocks": suite([(order, 1) for order in (49, 64, 100, 150, 256, 500, 1000)], SYSTEMS),
    "linalg-large": replace(suite([(2000, 1), (4000, 1)], SYSTEMS), rounds=3),
    "linalg-lanes": Suite(lane_cases(), peers=("numpy", "torch", "scipy"), rounds=3),
}
