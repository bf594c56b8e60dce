"""Shapes that general kernels serve badly. Each case stands for a class."""

from dataclasses import replace

from harness import Case, Suite

from suites.arrays import array_product
from suites.linalg import decomposition
from suites.products import prepared, product

LIBRARIES = ("onednn", "mkl", "openblas", "libxsmm")


def products() -> list[Case]:
    in_cpp = [
        *(product("batch", order, 1, order, count=2000) for order in (3, 6)),
        product("batch", 77, 77, 64, count=24),
        product("batch", 20, 28, 9, count=500),
        prepared(13),
    ]
    plain = product("batch", 6, 6, 6, count=2000)
    transposed = product("batch", 6, 6, 6, count=2000, form="NT")
    cases = [
        *(replace(case, peers=LIBRARIES) for case in in_cpp),
        replace(transposed, peer_request=plain.request, peers=("oarlock",)),
        *(array_product((20000, 1, k), (20000, k, 1)) for k in (3, 64)),
        array_product((256, 256), (100, 256, 4)),
        array_product((20000, 16), (16, 16), "bf16"),
        array_product((2048, 2048), (2048, 1), "i8"),
        *(array_product((2048, 2048), (2048,), dtype) for dtype in ("bf16", "f16")),
        *(array_product((100000, 16), (16, 1), "f32", layouts, "linear") for layouts in ("CT", "TT")),
        *(array_product(dy, (dy[1], 1), "f32", "CC", "backward") for dy in ((100000, 16), (1000, 1024))),
        array_product((4096, 1024), (1024,), layouts="TS"),
        array_product((200000,), (200000, 3)),
        array_product((200000, 3), (3,)),
        *(array_product((1000, 1000), (1000, 1000), dtype, "TA") for dtype in ("f32", "f64")),
        *(array_product((10000, 2, 2), (10000, 2, 2), dtype) for dtype in ("c64", "c128")),
        *(array_product((order, order), (order, order)) for order in (4, 17)),
    ]
    return [replace(case, group="products") for case in cases]


def decompositions() -> list[Case]:
    by_our_pinv = decomposition("pinv_product", "f64", (1000, 20, 4), (1000, 20, 1)).request
    cases = [
        decomposition("solve", "f64", (200, 200), (200, 200, 1)),
        *(
            decomposition(name, "f64", (1000, 1000), (1000,), ("scipy",))
            for name in ("solve_triangular", "lu_solve")
        ),
        replace(
            decomposition("lstsq", "f64", (1000, 20, 4), (1000, 20, 1), ("python",)), peer_request=by_our_pinv
        ),
        *(decomposition(name, "f64", (500, rows, 3)) for name in ("qr", "svdvals") for rows in (49, 100)),
        *(decomposition("eig", dtype, (1000, 4, 4)) for dtype in ("f32", "f64")),
        decomposition("solve", "c64", (1000, 4, 4), (1000, 4, 1)),
        *(decomposition(name, "c64", (1000, 4, 4)) for name in ("det", "qr")),
        decomposition("pinv", "f64", (20000, 8)),
        *(decomposition(name, "f32", (48, 48)) for name in ("qr", "eigh", "svd")),
    ]
    return [replace(case, group="decompositions") for case in cases]


SUITES = {
    "cliffs": Suite(
        products() + decompositions(), peers=(*LIBRARIES, "oarlock", "python", "numpy", "torch", "scipy")
    )
}
