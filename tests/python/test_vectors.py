import math

import numpy as np
import oarlock
import pytest
from helpers import generators, laid_out
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

FLOATS = st.sampled_from([np.float32, np.float64])
BINARY = {oarlock.add: np.add, oarlock.sub: np.subtract, oarlock.mul: np.multiply, oarlock.div: np.divide}
UNARY = {
    oarlock.square: np.square,
    oarlock.reciprocal: np.reciprocal,
    oarlock.exp: np.exp,
    oarlock.erf: np.vectorize(math.erf, otypes=[float]),
    lambda x: oarlock.pow(x, 1.5): lambda x: x**1.5,
    lambda x: oarlock.scale(3, x): lambda x: 3 * x,
    lambda x: oarlock.activate("tanh", x): np.tanh,
}


def positive(random, shape, dtype):
    return np.asarray(random.uniform(0.5, 4, shape), dtype)


@given(
    st.data(), generators, mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=4), FLOATS, FLOATS
)
def test_arithmetic_has_numpys_bits(data, random, shapes, a_type, b_type):
    a, b = positive(random, shapes.input_shapes[0], a_type), positive(random, shapes.input_shapes[1], b_type)
    operands = data.draw(laid_out(a)), data.draw(laid_out(b))
    for ours, theirs in BINARY.items():
        assert_array_equal(ours(*operands), theirs(a, b), strict=True)
        assert_array_equal(ours(0.1, a), theirs(0.1, a), strict=True)


@given(st.data(), generators, array_shapes(min_dims=0, min_side=0), FLOATS)
@settings(max_examples=50)
def test_functions_and_reductions(data, random, shape, dtype):
    x = positive(random, shape, dtype)
    operand, tolerance = data.draw(laid_out(x)), 8 * np.finfo(dtype).eps
    for ours, theirs in UNARY.items():
        assert ours(operand).dtype == dtype
        assert_allclose(ours(operand), theirs(x.astype(float)), rtol=tolerance)
    assert oarlock.dot(operand, x) == pytest.approx(np.vdot(x, x), rel=1e-5)
    assert oarlock.asum(operand) == pytest.approx(x.sum(), rel=1e-5)
    assert oarlock.iamax(operand) == (x.argmax() if x.size else -1)


def test_in_place_and_overlapping():
    x = np.arange(5.0)
    assert oarlock.axpy(2, [1], x) is x
    assert oarlock.mul(x, x, out=x).tolist() == [4, 9, 16, 25, 36]
    oarlock.sub(x[1:], x[:-1], out=x[1:])
    assert x.tolist() == [4, 5, 7, 9, 11]


def test_fill_and_copy():
    assert oarlock.fill(2**63 + 1, np.empty(2, np.uint64)).tolist() == [2**63 + 1] * 2
    assert oarlock.copy([300.7, -1.9, np.nan], np.empty(3, np.int8)).tolist() == [127, -1, 0]
    assert oarlock.copy([1 + 2**-8], np.empty((2, 1), bfloat16)).tolist() == [[1], [1]]
    with pytest.raises(OverflowError):
        oarlock.fill(300, np.empty(1, np.int8))


def test_other_types():
    assert_array_equal(oarlock.add([1], [2]), np.array([3.0]), strict=True)
    assert_array_equal(oarlock.scale(0.5, np.int8([-3])), np.float32([-1.5]), strict=True)
    assert_array_equal(oarlock.square(np.array([3], bfloat16)), np.float32([9]), strict=True)
    with pytest.raises(TypeError, match="c128"):
        oarlock.exp([1j])
    with pytest.raises(ValueError, match="do not broadcast"):
        oarlock.add([1, 2], [1, 2, 3])
