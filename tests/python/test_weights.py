import copy
import gc
import math
import pickle

import numpy as np
import oarlock
import pytest
import safetensors.numpy
from helpers import generators, laid_out, small_integers
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

STORAGES = ["f64", "f32", "bf16", "f16", "int8", "int4", "exact"]
SIDES = st.sampled_from([0, 1, 7, 16, 33, 70])


@given(
    st.data(),
    generators,
    array_shapes(min_dims=0, max_dims=3, min_side=0),
    SIDES,
    SIDES,
    st.sampled_from(STORAGES),
)
def test_linear_against_numpy(data, random, batch, outputs, inputs, storage):
    matrix = small_integers(random, (outputs, inputs))
    weight = oarlock.pack(data.draw(laid_out(matrix)), storage)
    dense = weight.to_dense()
    assert_allclose(dense, matrix, atol={"int8": 0.02, "int4": 0.4}.get(storage, 0))

    x, bias, y = (
        small_integers(random, shape, weight.dtype)
        for shape in ((*batch, inputs), outputs, (*batch, outputs))
    )
    out = data.draw(laid_out(y))
    oarlock.linear(
        data.draw(laid_out(x)), weight, data.draw(laid_out(bias)), "relu", alpha=2, beta=-1, out=out
    )
    assert_allclose(out, np.maximum(2 * x @ dense.T - y + bias, 0), atol=1e-3)
    assert_allclose(oarlock.linear_transposed(y, weight), y @ dense, atol=1e-3)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("gelu", lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2)))),
        ("gelu_tanh", lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
        ("silu", lambda x: x / (1 + math.exp(-x))),
        ("tanh", math.tanh),
        ("sigmoid", lambda x: 1 / (1 + math.exp(-x))),
        ("relu6", lambda x: min(max(x, 0), 6)),
        ("hardswish", lambda x: x * min(max(x + 3, 0), 6) / 6),
        (None, lambda x: x),
    ],
)
def test_activations(activation, function):
    x = [-1.5, 0.25, 2]
    result = oarlock.linear(x, oarlock.pack(np.eye(3)), activation=activation)
    assert_allclose(result, [function(value) for value in x], rtol=1e-12)


def test_a_row_keeps_its_bits(random):
    x, weight = (
        random.standard_normal((33, 700), np.float32),
        oarlock.pack(random.standard_normal((70, 700)), "f32"),
    )
    whole = oarlock.linear(x, weight, activation="gelu")
    with oarlock.use(threads=3, isa="portable"):
        assert_array_equal(oarlock.linear(x[20], weight, activation="gelu"), whole[20])


def test_inputs_are_widened_but_never_rounded():
    weight = oarlock.pack(np.eye(2, dtype=bfloat16))
    assert (weight.storage, weight.dtype, weight.shape) == ("bf16", np.float32, (2, 2))
    for x in [1.0, 2.0], np.array([1, 2]), np.array([1, 2], bfloat16), np.array([1, 2], ">f4"):
        assert_array_equal(oarlock.linear(x, weight, [0.5, 0]), np.float32([1.5, 2]), strict=True)
    with pytest.raises(TypeError, match="x is f64 but must be f32"):
        oarlock.linear(np.ones(2), weight)


def test_quantized_weights():
    values = np.arange(16, dtype=np.uint8).reshape(1, 16)
    weight = oarlock.pack_quantized(values, [[0.5, 2]], np.uint8([[1, 8]]), storage="int4", group_size=8)
    assert weight.group_size == 8
    assert_array_equal(weight.to_dense()[0], [*(np.arange(8) - 1) / 2, *(np.arange(8) * 2)])
    sums = oarlock.linear(np.uint8([250, 240]), oarlock.pack(np.int8([[120, 110]])), dtype=np.int32)
    assert_array_equal(sums, np.int32([56400]), strict=True)


def test_rounded_arithmetic():
    weight, x = oarlock.pack([[1.0]], "bf16"), [1 + 2**-10]
    assert oarlock.linear(x, weight) == x
    assert oarlock.linear(x, weight, arithmetic="bf16") == 1


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: oarlock.linear(np.ones(3), w), ValueError, "x has 3 columns but the weight expects 2"),
        (lambda w: oarlock.linear(1.0, w), ValueError, "at least 1-D"),
        (
            lambda w: oarlock.linear(np.ones(2), np.eye(2)),
            TypeError,
            "ndarray but must come from oarlock.pack",
        ),
        (lambda w: oarlock.linear(np.ones(2), w, np.ones((3, 2))), ValueError, "the bias has shape"),
        (
            lambda w: oarlock.linear(np.ones(2), w, activation="swish"),
            ValueError,
            "'swish' but must be one of",
        ),
        (lambda w: oarlock.linear(["a", "b"], w), TypeError, "<U1 are not supported"),
        (lambda w: oarlock.pack(np.ones(2)), ValueError, "must be 2-D"),
        (lambda w: oarlock.pack(None), TypeError, "object are not supported"),
        (lambda w: oarlock.pack(np.eye(2), "int7"), ValueError, "int7"),
        (lambda w: oarlock.pack(np.eye(2), np.int8), ValueError, "numpy.int8.*must be f64"),
        (lambda w: oarlock.linear(np.ones(2), w, activation=np.tanh), ValueError, "must be one of"),
        (lambda w: np.ones(2) @ w, TypeError, "multiply with oarlock.linear"),
        (lambda w: oarlock.gather_rows(w, [2]), IndexError, "id 2 at position 0"),
        (lambda w: oarlock.PackedWeight(np.eye(2)), TypeError, "oarlock.pack"),
        (lambda w: oarlock.linear(np.broadcast_to(1.0, (2**55, 2)), w), MemoryError, "allocate"),
    ],
)
def test_wrong_calls(call, error, words):
    with pytest.raises(error, match=words):
        call(oarlock.pack(np.eye(2)))


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("protocol", [2, 5])
def test_pickle(random, storage, protocol):
    weight = oarlock.pack(random.standard_normal((19, 40), np.float32), storage)
    restored = pickle.loads(pickle.dumps(weight, protocol))
    assert (restored.storage, restored.group_size, restored.writeable) == (
        weight.storage,
        weight.group_size,
        True,
    )
    assert_array_equal(restored.to_dense(), weight.to_dense())


def test_pickle_out_of_band(random):
    weight, buffers = oarlock.pack(random.standard_normal((64, 64)), "int4"), []
    stream = pickle.dumps(weight, 5, buffer_callback=buffers.append)
    assert len(stream) < weight.nbytes / 4
    misaligned = memoryview(b"\0" + bytes(buffers[0]))[1:]
    assert_array_equal(pickle.loads(stream, buffers=[misaligned]).to_dense(), weight.to_dense())


def test_repack_changes_no_copy_and_stays_exact():
    weight = oarlock.pack(np.float32([[1, 2]]), "exact")
    copies = weight.copy(), copy.deepcopy(weight)
    weight.repack(np.float32([[3, 4]]))
    assert weight.to_dense().tolist() == [[3, 4]]
    for other in copies:
        with pytest.raises(ValueError, match="exact"):
            other.repack(np.float32([[0.1, 0]]))
        assert other.to_dense().tolist() == [[1, 2]]


@pytest.mark.parametrize("mapped", [None, True, False])
def test_files(tmp_path, random, mapped):
    path = tmp_path / "modèle \udcff.safetensors"
    weight, bias = oarlock.pack(random.standard_normal((19, 40)), "int4"), np.arange(38).astype(bfloat16)[::2]
    oarlock.save(path, {"fc1": weight, 'b"ias': bias, "step": 7}, {"note": "a\nb"})
    model = oarlock.load(path, map=mapped, verify=True)
    assert (list(model), model.metadata, model["step"]) == (['b"ias', "fc1", "step"], {"note": "a\nb"}, 7)
    assert "fc2" not in model
    assert model.get(3) is None

    loaded, loaded_bias = model["fc1"], model['b"ias']
    del model
    gc.collect()
    path.unlink()
    assert_array_equal(loaded.to_dense(), weight.to_dense())
    assert_array_equal(loaded_bias, bias, strict=True)
    assert not loaded.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        loaded_bias.flags.writeable = True
    with pytest.raises(ValueError, match="clone"):
        loaded.repack(weight.to_dense())


def test_pack_model(tmp_path, random):
    tensors = {"a": small_integers(random, (5, 16)), "b": small_integers(random, (16, 5)), "c": np.arange(3)}
    safetensors.numpy.save_file(tensors, tmp_path / "source")
    errors = oarlock.pack_model(
        tmp_path / "source", tmp_path / "packed", {"a": "int8", "b": "bf16"}, transposed=["b"], group_size=8
    )
    model = oarlock.load(tmp_path / "packed")
    error = np.linalg.norm(model["a"].to_dense() - tensors["a"]) / np.linalg.norm(tensors["a"])
    assert errors == {"a": pytest.approx(error, rel=1e-3), "b": 0}
    assert model["a"].group_size == 8
    assert_array_equal(model["b"].to_dense(), tensors["b"].T)
    assert_array_equal(model["c"], tensors["c"])


def test_bad_files_and_names(tmp_path):
    path = tmp_path / "\udcff"
    with pytest.raises(FileNotFoundError):
        oarlock.load(path)
    with pytest.raises(FileNotFoundError):
        oarlock.save(path / "model", {})
    with pytest.raises(TypeError, match="3 is not"):
        oarlock.save(path, {"a": [1]}, {"step": 3})
    with pytest.raises(ValueError, match="null byte"):
        oarlock.save(tmp_path / "a\0b", {})
    with pytest.raises(NotImplementedError, match="opening brackets"):
        oarlock.save(path, {}, {"text": "[" * 2**21})
    assert not list(tmp_path.iterdir())
    path.write_text("This is not a model.")
    with pytest.raises(ValueError, match="\udcff"):
        oarlock.load(path)
