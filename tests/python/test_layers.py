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


def each_layer(x, weight, **options):
    yield oarlock.linear(x, weight, **options)
    yield oarlock.multi_linear(x, [weight], **options)[0]
    yield oarlock.ragged_linear(x, [0, len(x)], [weight], **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("storage", "group_size"), [("f32", None), ("int4", None), ("int8", None), ("int8", -1)]
)
def test_bytes_are_activations_like_any_other(dtype, storage, group_size):
    weight, x = oarlock.pack(np.full((1, 4), 0.5), storage, group_size=group_size), np.ones((1, 4), dtype)
    for result in each_layer(x, weight):
        assert (result.dtype, result.item()) == (np.float32, pytest.approx(2))
    assert oarlock.gated_linear(x, weight, weight, None).item() == pytest.approx(4)


def test_raw_sums_are_asked_for_and_never_wrap():
    x, weight = np.ones((1, 4), np.uint8), oarlock.pack(np.full((1, 4), 0.5), "int8", group_size=-1)
    for result in *each_layer(x, weight, dtype=np.int32), oarlock.linear(x, weight, out=np.int32([[0]])):
        assert (result.dtype, result.item()) == (np.int32, 508)
    with pytest.raises(ValueError, match="group_size -1"):
        oarlock.linear(np.ones(64, np.uint8), oarlock.pack(np.ones((1, 64)), "int8"), dtype=np.int32)
    with pytest.raises(TypeError, match="must be u8 or i8"):
        oarlock.linear(np.ones(4, np.float32), weight, dtype=np.int32)
    with pytest.raises(TypeError, match="int8, which cannot take int32"):
        oarlock.gemm(x, np.full((4, 1), 127, np.int8), out=np.int8([[0]]))
    a, b = np.full((1, 70000), 255, np.uint8), np.full((1, 70000), -128, np.int8)
    with pytest.raises(OverflowError, match="-2284800000"):
        oarlock.linear(a, oarlock.pack(b), dtype=np.int32)
    with pytest.raises(OverflowError, match="-2284800000"):
        oarlock.matmul(a, b.T, dtype=np.int32)
