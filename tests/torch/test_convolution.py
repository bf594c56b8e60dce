"""Convolution and pooling from Python, against PyTorch in float64."""

import platform
import random

import numpy as np
import oarlock
import pytest
import torch
from torch.nn import functional

ISAS = ("portable", "neon") if platform.machine() == "aarch64" else ("portable", "avx2", "avx512")
# The relative error of each storage and arithmetic.
BOUNDS = {
    ("f32", "full"): 1e-6,
    ("bf16", "full"): 6e-3,
    ("f16", "full"): 8e-4,
    ("int16", "full"): 4e-4,
    ("int16", "int16"): 5e-4,
    ("int8", "full"): 2e-2,
    ("int8", "int8"): 3e-2,
}


def on_each_isa(call):
    """Its result, which has the same bits on each."""
    results = []
    for threads, isa in enumerate(ISAS, 1):
        with oarlock.use(isa=isa, threads=threads):
            results.append(call())
    assert len({each.tobytes() for each in results}) == 1
    return torch.from_numpy(results[0])


def image(dice, *shape):
    x = torch.randn(shape)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if dice.random() < 0.5 else x


@pytest.mark.parametrize("seed", range(200))
def test_convolutions(seed):
    dice, axes, transposed = random.Random(seed), seed % 3 + 1, seed % 4 == 0
    torch.manual_seed(seed)
    storage, arithmetic = dice.choice(list(BOUNDS))
    groups, inputs, outputs = dice.choice(
        [(1, 3, 20), (1, 64, 70), (2, 32, 24), (4, 5, 2), (24, 1, 1), (6, 1, 2)]
    )
    kernel, stride, dilation = (
        [dice.choice(each) for _ in range(axes)] for each in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2])
    )
    padding = [(dice.randrange(3), dice.randrange(3)) for _ in range(axes)]
    x = image(dice, 2, groups * inputs, *(dice.randrange(9, 9 + 30 // axes**2) for _ in range(axes)))
    weight = torch.randn(*((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *kernel)
    bias, sides = torch.randn(groups * outputs), [side for pair in padding[::-1] for side in pair]
    options = {"stride": stride, "dilation": dilation}
    if transposed:
        options["output_padding"] = [dice.randrange(each) for each in stride]
        whole = getattr(functional, f"conv_transpose{axes}d")(
            x.double(), weight.double(), bias.double(), groups=groups, **options
        )
        sums = functional.pad(whole, [-side for side in sides])
    else:
        padded = functional.pad(x.double(), sides)
        sums = getattr(functional, f"conv{axes}d")(
            padded, weight.double(), bias.double(), groups=groups, **options
        )
    residual, activation = image(dice, *sums.shape), dice.choice(["relu", "relu6", "hardswish", "gelu"])

    packed = oarlock.pack_convolution(weight, storage, groups=groups, transposed=transposed)
    convolve = oarlock.convolution_transposed if transposed else oarlock.convolution
    options |= {"padding": padding, "residual": residual, "arithmetic": arithmetic}
    y = on_each_isa(lambda: convolve(x, packed, bias, activation, **options))
    expected = getattr(functional, activation)(sums + residual)
    assert y.shape == expected.shape
    assert (y - expected).norm() < BOUNDS[storage, arithmetic] * sums.norm()
    assert np.array_equal(
        convolve(x[1:], packed, bias, activation, **options | {"residual": residual[1:]}), y[1:]
    )


@pytest.mark.parametrize("seed", range(60))
def test_pooling(seed):
    dice, axes = random.Random(seed), seed % 3 + 1
    torch.manual_seed(seed)
    kernel, stride, dilation = ([dice.randint(1, most) for _ in range(axes)] for most in (4, 3, 2))
    window = kernel, stride, [dice.randint(0, each // 2) for each in kernel]
    x = image(dice, 2, dice.choice([1, 20, 80]), *(dice.randrange(7, 14) for _ in range(axes)))
    ceil_mode, counts = dice.random() < 0.5, dice.random() < 0.5

    largest = getattr(functional, f"max_pool{axes}d")(x, *window, dilation, ceil_mode)
    assert torch.equal(
        on_each_isa(lambda: oarlock.max_pool(x, *window, dilation=dilation, ceil_mode=ceil_mode)), largest
    )
    averages = getattr(functional, f"avg_pool{axes}d")(x.double(), *window, ceil_mode, counts)
    y = on_each_isa(lambda: oarlock.average_pool(x, *window, ceil_mode=ceil_mode, counts_padding=counts))
    torch.testing.assert_close(y.double(), averages, atol=1e-6, rtol=0)
