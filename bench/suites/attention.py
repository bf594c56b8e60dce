"""Attention, norms and softmax from Python, beside PyTorch; and narrow attention beside our own wider."""

import dataclasses

from harness import Case, Suite

from suites.products import COLD_FOOTPRINT

HEADS = 8


def prompt(size: int, tokens: int, causal: bool, group: int) -> Case:
    heads = f"heads={HEADS} key_heads={HEADS // group}"
    return Case(
        label=f"{HEADS}/{HEADS // group} heads of {size}, {tokens} tokens{', causal' * causal}",
        request=f"attention {heads} queries={tokens} keys={tokens} size={size} causal={causal:d}",
        tolerance=1e-5,
        flops=4 * HEADS * tokens * tokens * size // (2 if causal else 1),
        ours="transformer",
        group="prompts",
    )


def step(size: int, keys: int, group: int) -> Case:
    heads = f"heads={HEADS * group} key_heads={HEADS}"
    return Case(
        label=f"{HEADS * group}/{HEADS} heads of {size}, 1 on {keys} cold",
        request=f"attention {heads} queries=1 keys={keys} size={size} causal=0 cache=f32 cold=1",
        tolerance=1e-5,
        bytes=8 * HEADS * keys * size,
        footprint=COLD_FOOTPRINT,
        ours="transformer",
        group="steps",
    )


def in_int16(case: Case) -> Case:
    request = f"{case.request} arithmetic=int16"
    return dataclasses.replace(
        case,
        label=f"{case.label}, int16",
        request=request,
        peer_request=case.request,
        tolerance=1e-3,
        flops=case.flops // 2,
        group=f"int16 {case.group}",
    )


def on_cache(case: Case, storage: str) -> Case:
    wider, bytes_in_32, tolerance = {"f16": ("f32", 64, 1e-3), "int8": ("f16", 36, 1e-2)}[storage]
    return dataclasses.replace(
        case,
        label=f"{case.label}, {storage}",
        request=case.request.replace("cache=f32", f"cache={storage}"),
        peer_request=case.request.replace("cache=f32", f"cache={wider}"),
        tolerance=tolerance,
        bytes=case.bytes * bytes_in_32 // 128,
        group=storage,
    )


def along_rows(operation: str, rows: int, width: int) -> Case:
    request = f"{operation} rows={rows} width={width}"
    return Case(f"{operation} {rows}×{width}", request, 1e-5, ours="transformer", group=operation)


SIZES = (32, 64, 128)
SUITES = {
    "attention": Suite(
        [
            prompt(size, tokens, causal, group)
            for size in SIZES
            for tokens in (16, 128, 512, 2048)
            for causal in (False, True)
            for group in (1, 4)
        ]
        + [step(size, keys, group) for size in SIZES for keys in (512, 4096) for group in (1, 4)]
        + [
            along_rows(operation, *shape)
            for operation in ("rms_norm", "layer_norm", "softmax")
            for shape in ((1, 576), (16, 4096), (128, 384), (256, 768), (2048, 2048))
        ],
        peers=("torch.nn",),
    ),
    "narrow-attention": Suite(
        [
            in_int16(prompt(size, tokens, causal, group))
            for size in SIZES
            for tokens in (512, 2048)
            for causal in (False, True)
            for group in (1, 4)
        ]
        + [in_int16(step(size, 4096, group)) for size in SIZES for group in (1, 4)]
        + [
            on_cache(step(size, 4096, group), storage)
            for storage in ("f16", "int8")
            for size in SIZES
            for group in (1, 2, 4)
        ],
        peers=("transformer",),
    ),
}
