"""Narrow weights against our own f32, and against the peers that have them."""

from dataclasses import replace

from harness import Case, Suite

from suites.products import LAYERS, against_ourselves, cold, product

# The bits of a weight, and the error that rounding to them leaves.
STORAGES = {"bf16": (16, 2e-3), "f16": (16, 3e-4), "int8": (8, 4e-3), "int4": (5, 7e-2)}
# How many multiply-adds an instruction does in each lane, on a CPU that has one for the type.
DOT_PRODUCTS = {"bf16": 2, "int8": 4}


def stored(storage: str, m: int, n: int, k: int) -> Case:
    bits, tolerance = STORAGES[storage]
    case = against_ourselves(product("packed", m, n, k), storage, f"storage={storage}")
    return replace(
        case, label=f"{storage} {m}×{n}×{k}", tolerance=tolerance, bytes=n * k * bits // 8 + 4 * m * (n + k)
    )


def in_rotation(case: Case) -> Case:
    return replace(cold(case), label=f"{case.label} cold", peer_request=f"{case.peer_request} cold=1")


def dot_products(dtype: str, m: int, n: int, k: int) -> Case:
    case = product("packed", m, n, k, dtype)
    return replace(
        case,
        tolerance=0 if dtype == "int8" else case.tolerance,
        flops=case.flops // DOT_PRODUCTS[dtype],
        bytes=(m + n) * k * 4 // DOT_PRODUCTS[dtype] + 4 * m * n,
    )


SUITES = {
    "narrow": Suite(
        [stored(storage, *shape) for storage in STORAGES for shape in LAYERS]
        + [in_rotation(stored(storage, 1, 4096, 4096)) for storage in STORAGES],
        peers=("oarlock",),
    ),
    "narrow-bf16": Suite([dot_products("bf16", *shape) for shape in LAYERS], peers=("onednn",)),
    "narrow-int8": Suite([dot_products("int8", *shape) for shape in LAYERS], peers=("onednn",)),
    "narrow-int4": Suite(
        [replace(stored("int4", *shape), peer_request="") for shape in LAYERS], peers=("onnxruntime",)
    ),
}
