"""Dense layers, single products and batches. Shapes are m×n×k."""

from dataclasses import replace

from harness import Case, Suite

ROWS = (1, 4, 16, 64, 256)
WEIGHTS = ((128, 128), (1024, 256), (1536, 384), (2048, 512), (3072, 768), (768, 3072), (4096, 4096))
LAYERS = [(m, n, k) for n, k in WEIGHTS for m in ROWS]
TYPES = ("f32", "f64")
COLD_FOOTPRINT = 270 << 20


def product(
    operation: str, m: int, n: int, k: int, dtype: str = "f32", count: int = 1, form: str = ""
) -> Case:
    size = 8 if dtype == "f64" else 4
    transposes = "".join(
        f" t{operand}=1" for operand, letter in zip("ab", form, strict=False) if letter == "T"
    )
    return Case(
        label=" ".join(filter(None, (dtype, f"{count} of" if count > 1 else "", f"{m}×{n}×{k}", form))),
        request=f"{operation} type={dtype} m={m} n={n} k={k} count={count}{transposes}",
        tolerance=1e-14 if dtype == "f64" else 2e-6,
        flops=count * m * n * k * size // 2,
        bytes=count * (m * k + k * n + m * n) * size,
    )


def cold(case: Case) -> Case:
    return replace(
        case,
        request=f"{case.request} cold=1",
        peer_request=case.peer_request and f"{case.peer_request} cold=1",
        footprint=COLD_FOOTPRINT,
    )


def cold_then_hot(cases: list[Case]) -> list[Case]:
    """A model's weights are cold, so those lead."""
    return [
        replace(case, label=f"{case.label} {state}", group=f"{case.group} {state}".strip())
        for state, group in (("cold", [cold(case) for case in cases]), ("hot", cases))
        for case in group
    ]


def against_ourselves(case: Case, label: str, extra: str = "", peer_request: str = "") -> Case:
    return replace(
        case,
        label=f"{label} {case.label}",
        request=f"{case.request} {extra}",
        peer_request=peer_request or case.request,
    )


def prepared(order: int, dtype: str = "f32") -> Case:
    case = product("gemm", order, order, order, dtype)
    return replace(case, label=f"prepared {case.label}", request=f"{case.request} prepared=1")


def gemms(shapes: list[tuple[int, int, int]]) -> list[Case]:
    forms = ("NN", "NT", "TN", "TT")
    return [
        product("gemm", *shape, dtype, form=form) for dtype in TYPES for shape in shapes for form in forms
    ]


def batches(dtype: str) -> list[Case]:
    cubes = ((3, 2000), (4, 2000), (8, 1000), (16, 500), (23, 200), (32, 200))
    return [
        *(product("batch", order, order, order, dtype, count) for order, count in cubes),
        product("batch", 128, 128, 64, dtype, 12, "NT"),
        product("batch", 128, 64, 128, dtype, 12),
        product("batch", 1, 512, 64, dtype, 96, "NT"),
    ]


def ragged(dtype: str) -> list[Case]:
    # The lengths are those of product_data.cpp.
    lengths = [(index * 77 % 200 + 1, index * 53 % 200 + 1) for index in range(64)]

    def case(shape: str, members: list[tuple[int, int, int]], request: str) -> Case:
        parts = [product("gemm", *member, dtype) for member in members]
        return Case(
            label=f"{dtype} 64 of {shape}",
            request=f"ragged type={dtype} count=64 m=200 {request}",
            tolerance=parts[0].tolerance,
            flops=sum(part.flops for part in parts),
            bytes=sum(part.bytes for part in parts),
        )

    return [
        *(case(f"1–200×{n}×{n}", [(m, n, n) for m, _ in lengths], f"n={n} k={n}") for n in (16, 64, 256)),
        case("1–200×1–200×64 NT", [(m, n, 64) for m, n in lengths], "n=200 k=64 scores=1"),
    ]


def layer_costs() -> list[Case]:
    """Each against our own plain `linear`, or for packing against memcpy."""
    cases = [against_ourselves(product("packed", 64, 3072, 768), "bias and GELU", "activation=gelu")]
    for n, k in WEIGHTS[1::2] + WEIGHTS[-1:]:
        for form in ("NT", "NN"):
            packing = replace(product("pack", 1, n, k, form=form), flops=0, bytes=0)
            cases.append(against_ourselves(packing, "pack", peer_request=packing.request + " copy=1"))
    return cases


PACKED = [product("packed", *shape) for shape in LAYERS]
ODD_LAYERS = [
    (m, n, k) for n, k in ((131, 257), (1009, 521), (50257, 128), (97, 8191)) for m in (1, 7, 37, 211)
]
ODD_GEMMS = [(n, n, n) for n in (13, 61, 509)] + [
    (4096, 64, 64),
    (7, 4099, 1021),
    (8191, 5, 257),
    (512, 512, 4096),
]
EDGE_BATCHES = [(12, 12, 12), (20, 28, 9)]

SUITES = {
    "packed": Suite(cold_then_hot(PACKED)),
    "cold": Suite([cold(case) for case in PACKED]),
    "gemm": Suite(
        gemms(
            [(n, n, n) for n in (32, 100, 256, 1024, 2048)]
            + [(1, 3072, 768), (16, 3072, 768), (128, 3072, 768), (2048, 16, 512), (64, 64, 8192)]
        )
    ),
    "batch": Suite([case for dtype in TYPES for case in batches(dtype)]),
    "edges": Suite(
        [
            *(replace(product("packed", m, 200, 96), group="layers") for m in (1, 2, 3, 4, 5, 7, 13, 25, 50)),
            *(replace(product("batch", *shape, count=500), group="batches") for shape in EDGE_BATCHES),
        ]
    ),
    "prepared": Suite(
        [prepared(order, dtype) for dtype in TYPES for order in (4, 6, 8, 13, 16, 23, 32)], peers=("libxsmm",)
    ),
    "ragged": Suite([case for dtype in TYPES for case in ragged(dtype)]),
    "odd": Suite([product("packed", *shape) for shape in ODD_LAYERS] + gemms(ODD_GEMMS)),
    "layer": Suite(layer_costs(), peers=("oarlock",)),
    "backward": Suite(
        [
            replace(product("backward", m, k, n), label=forward.label, peer_request=forward.request)
            for (m, n, k), forward in zip(LAYERS, PACKED, strict=True)
        ],
        peers=("oarlock",),
    ),
}
