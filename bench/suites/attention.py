"""Attention, norms and softmax from Python, beside PyTorch."""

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
    )
}
