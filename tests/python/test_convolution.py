"""What Python adds to convolution. tests/torch checks the values."""

import pickle

import numpy as np
import oarlock
import pytest

X = np.arange(2 * 4 * 5 * 6, dtype=np.float32).reshape(2, 4, 5, 6)
KERNEL = np.linspace(-1, 1, 4 * 2 * 3 * 2, dtype=np.float32).reshape(4, 2, 3, 2)


def test_small_values():
    weight = oarlock.pack_convolution([[[1, 10]]])
    assert oarlock.convolution([[[1, 2, 3]]], weight, padding=[(1, 0)]).tolist() == [[[10, 21, 32]]]
    assert oarlock.max_pool([[[1, 2, 3]]], 2, ceil_mode=True).tolist() == [[[2, 3]]]
    assert oarlock.average_pool([[[1, 2, 3]]], 2, 2, 1).tolist() == [[[0.5, 2.5]]]


def test_a_result_has_channels_last_if_the_input_has():
    weight = oarlock.pack_convolution(KERNEL, groups=2)
    last = np.ascontiguousarray(X.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    for call in lambda x: oarlock.convolution(x, weight), lambda x: oarlock.max_pool(x, 2):
        assert call(X).flags.c_contiguous
        assert call(last).transpose(0, 2, 3, 1).flags.c_contiguous
        assert np.array_equal(call(last), call(X))


def test_out_may_be_the_input_and_the_residual():
    weight, x = oarlock.pack_convolution(KERNEL, groups=2), X.copy()
    expected = oarlock.convolution(X, weight, padding=[1, (0, 1)], residual=X)
    assert oarlock.convolution(x, weight, padding=[1, (0, 1)], residual=x, out=x) is x
    assert np.array_equal(x, expected)


@pytest.mark.parametrize("storage", ["f32", "bf16", "f16", "int16", "int8", "exact"])
def test_a_kernel_survives_files_and_pickles(storage, tmp_path):
    weight = oarlock.pack_convolution(KERNEL, storage, groups=2, transposed=True)
    oarlock.save(tmp_path / "file", {"up": weight})
    for again in oarlock.load(tmp_path / "file")["up"], pickle.loads(pickle.dumps(weight)), weight.copy():
        assert again.kernel == oarlock.Kernel((3, 2), 2, transposed=True)
        assert np.array_equal(
            oarlock.convolution_transposed(X, again), oarlock.convolution_transposed(X, weight)
        )
    assert oarlock.pack(KERNEL[0, 0]).kernel is None


@pytest.mark.parametrize("transposed", [False, True])
def test_a_kernel_unpacks_and_repacks_in_its_own_shape(transposed):
    whole = np.arange(KERNEL.size, dtype=np.float32).reshape(KERNEL.shape)
    weight = pickle.loads(
        pickle.dumps(oarlock.pack_convolution(whole, "exact", groups=2, transposed=transposed))
    )
    assert np.array_equal(weight.to_dense(), whole)
    weight.repack(whole[::-1])
    with pytest.raises(ValueError, match="packed as exact"):
        weight.repack(KERNEL)
    assert np.array_equal(weight.to_dense(), whole[::-1])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"stride": 0}, ValueError, "stride"),
        ({"stride": 1.5}, TypeError, "integer"),
        ({"stride": []}, ValueError, "no size"),
        ({"dilation": 2**70}, ValueError, "no size"),
        ({"dilation": 3}, ValueError, "reaches over 7"),
        ({"padding": [(1, 2, 3), 0]}, ValueError, "a pair"),
        ({"padding": "same"}, TypeError, "must be numbers"),
        ({"residual": X}, ValueError, "the residual"),
    ],
)
def test_bad_options_write_nothing(options, error, words):
    out = np.full((2, 4, 3, 5), 7, np.float32)
    with pytest.raises(error, match=words):
        oarlock.convolution(X, oarlock.pack_convolution(KERNEL, groups=2), out=out, **options)
    assert (out == 7).all()
