"""Narrow weights and integer arithmetic against our own f32, and against the peers that have them."""

import math
from dataclasses import replace

from harness import Case, Suite

from suites.products import LAYERS, against_ourselves, cold, cold_then_hot, product

# The bits of a weight, and the most that rounding to them moves a sum, relative to a typical sum's size.
STORAGES = {
    "bf16": (16, 0.02),
    "f16": (16, 3e-3),
    "int16": (16, 4e-3),
    "int8": (8, 0.06),
    "int6": (7, 0.15),
    "int4": (5, 0.6),
}
# How many multiply-adds an instruction does in each lane, on a CPU that has one for the type.
DOT_PRODUCTS = {"bf16": 2, "int16": 2, "int8": 4}
QUANTIZED_PEERS = {"int4": ("ggml q4_0", "ggml q4_K", "ort"), "int8": ("ggml q8_0", "ort")}


def stored(storage: str, m: int, n: int, k: int, group: int | None = None) -> Case:
    bits, error = STORAGES[storage]
    if group is None:
        group = -1 if storage == "int8" else 0  # One scale an output, or the storage's default.
    return replace(
        against_ourselves(product("packed", m, n, k), storage, f"storage={storage} group={group}"),
        label=f"{storage} {m}×{n}×{k}",
        tolerance=error / math.sqrt(k),
        bytes=n * k * bits // 8 + 4 * m * (n + k),
        group=storage,
    )


def integer(storage: str, m: int, n: int, k: int) -> Case:
    arithmetic, group = ("int16", 0) if storage == "int16" else ("int8", 32)
    case = stored(storage, m, n, k, group)
    return replace(
        case,
        request=f"{case.request} arithmetic={arithmetic}",
        flops=case.flops // DOT_PRODUCTS[arithmetic],
        peers=QUANTIZED_PEERS.get(storage, ("oarlock",)),
    )


def with_gelu(case: Case) -> Case:
    return replace(
        case,
        label=f"{case.label} gelu",
        request=f"{case.request} activation=gelu",
        peer_request=f"{case.peer_request} activation=gelu",
        group="gelu",
    )


def dot_products(dtype: str, m: int, n: int, k: int) -> Case:
    case = product("packed", m, n, k, dtype)
    return replace(
        case,
        tolerance=0 if dtype == "int8" else case.tolerance,
        flops=case.flops // DOT_PRODUCTS[dtype],
        bytes=(m + n) * k * 4 // DOT_PRODUCTS[dtype] + 4 * m * n,
    )


FLOAT_ARITHMETIC = ("bf16", "f16", "int8", "int4")
# The first weight is narrower than one of Q4_K's blocks.
WIDE_LAYERS = [(m, n, k) for m, n, k in LAYERS if k > 128]
# Those of small encoders, where quantizing the rows and the activation weigh most.
ENCODER_LAYERS = [
    cold(integer("int16", m, n, k))
    for n, k in ((384, 384), (384, 1536), (1536, 384), (3072, 768))
    for m in (64, 256)
]

SUITES = {
    "int16": Suite(ENCODER_LAYERS + [with_gelu(case) for case in ENCODER_LAYERS], peers=("oarlock",)),
    "narrow": Suite(
        [
            replace(cold(case), label=f"{case.label} cold", group="cold")
            for case in (stored(storage, 1, 4096, 4096) for storage in FLOAT_ARITHMETIC)
        ]
        + [stored(storage, *shape) for storage in FLOAT_ARITHMETIC for shape in LAYERS],
        peers=("oarlock",),
    ),
    "narrow-bf16": Suite([dot_products("bf16", *shape) for shape in LAYERS], peers=("onednn",)),
    "narrow-int8": Suite([dot_products("int8", *shape) for shape in LAYERS], peers=("onednn",)),
    "narrow-int4": Suite(
        cold_then_hot([stored("int4", *shape) for shape in WIDE_LAYERS]), peers=QUANTIZED_PEERS["int4"]
    ),
    "integer": Suite(
        cold_then_hot(
            [integer(storage, *shape) for storage in ("int4", "int8", "int16") for shape in WIDE_LAYERS]
        ),
        peers=("ggml q4_0", "ggml q4_K", "ggml q8_0", "ort", "oarlock"),
    ),
}
