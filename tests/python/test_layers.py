"""Integer arithmetic, half activations, and layers on one input."""

import ml_dtypes
import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("storage", "group", "arithmetic", "error"),
    [
        ("int4", None, "int8", 7e-3),
        ("int6", None, "int8", 7e-3),
        ("int8", 32, "int8", 7e-3),
        ("int16", None, "int16", 4e-4),
    ],
)
def test_integer_arithmetic_is_close_and_a_weight_gives_back_its_parts(storage, group, arithmetic, error):
    x, weight = normal(9, 700), oarlock.pack(normal(50, 700), storage, group_size=group)
    values, scales, zero_points, offsets = weight.to_quantized()
    groups = np.arange(700) // weight.group_size
    assert offsets is None
    assert_array_equal((values - zero_points[:, groups]) * scales[:, groups], weight.to_dense())
    exact = x.astype(np.float64) @ weight.to_dense().T
    assert (
        0
        < np.linalg.norm(oarlock.linear(x, weight, arithmetic=arithmetic) - exact)
        < error * np.linalg.norm(exact)
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_give_f32_unless_asked(dtype):
    x, weight = normal(5, 70).astype(dtype), oarlock.pack(normal(33, 70))
    wide = oarlock.linear(x.astype(np.float32), weight)
    assert_array_equal(oarlock.linear(x, weight), wide, strict=True)
    assert_array_equal(oarlock.linear(x, weight, dtype=dtype), wide.astype(dtype), strict=True)


def test_layers_on_one_input():
    x, bias = normal(2, 3, 64), normal(20)
    gate, up = (oarlock.pack(normal(20, 64, seed=seed), "int4") for seed in range(2))
    gates, ups = oarlock.multi_linear(x, [gate, up], [None, bias], arithmetic="int8")
    assert_array_equal(ups, oarlock.linear(x, up, bias, arithmetic="int8"))
    gated = oarlock.gated_linear(x, gate, up, up_bias=bias, arithmetic="int8")
    assert_allclose(gated, gates / (1 + np.exp(-gates)) * ups, rtol=1e-5)
    with pytest.raises(ValueError, match="2 weights but 1 biases"):
        oarlock.multi_linear(x, [gate, up], [bias])
