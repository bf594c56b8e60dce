import tracemalloc

import ml_dtypes
import numpy as np
import oarlock
import pytest
from dlpack_producer import BFLOAT16, READ_ONLY, Producer


def f32(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("version", [None, (1, 0), (1, 7)])
def test_negative_strides_and_an_offset(version):
    reversed_columns = Producer(f32([1, 2, 3, 4, 5, 6]), (2, 3), (3, -1), offset=8, version=version)
    assert oarlock.matmul(reversed_columns, f32([1, 10, 100])).tolist() == [123, 456]
    assert (reversed_columns.exports, reversed_columns.deletions, reversed_columns.streams) == (1, 1, [None])


def test_a_negative_stride_as_cupy_writes_it():
    reversed_columns = Producer(f32([1, 2, 3, 4, 5, 6]), (2, 3), (3, (2**64 - 4) // 4), offset=8)
    assert oarlock.matmul(reversed_columns, f32([1, 10, 100])).tolist() == [123, 456]


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_bare_capsule_is_used_once(version):
    producer = Producer(f32([9, 9, 1, 2, 3, 4]), (2, 2), offset=8, version=version)
    capsule = producer.__dlpack__()
    assert oarlock.matmul(capsule, f32([1, 1])).tolist() == [3, 7]
    with pytest.raises(BufferError, match="used already"):
        oarlock.matmul(capsule, f32([1, 1]))
    assert producer.deletions == 1


def test_each_kind_of_call_takes_capsules():
    def capsule(values):
        return f32(values).__dlpack__()

    weight = oarlock.pack(capsule([[1, 2], [3, 4]]))
    assert oarlock.linear(capsule([1, 1]), weight, capsule([1, 2])).tolist() == [4, 9]
    assert oarlock.add(capsule([1]), capsule([2])) == 3
    assert oarlock.linalg.inv(capsule([[4]])) == 0.25


def test_bfloat16():
    producer = Producer(np.array([1.5, -2], ml_dtypes.bfloat16), (2,), dtype=BFLOAT16)
    assert oarlock.matmul(producer, f32([2, 1])) == 1


def test_out_is_written_in_place_and_returned():
    memory = np.zeros(4, np.float32)
    out = Producer(memory, (2,), (2,))
    assert oarlock.add(f32([1, 2]), 10, out=out) is out
    assert memory.tolist() == [11, 0, 12, 0]
    assert out.exports == out.deletions


def test_a_read_only_tensor_is_an_input_but_no_output():
    producer = Producer(f32([1, 2]), (2,), flags=READ_ONLY)
    assert oarlock.asum(producer) == 3
    with pytest.raises(ValueError, match="read-only"):
        oarlock.exp(f32([0, 0]), out=producer)
    assert producer.memory.tolist() == [1, 2]
    assert producer.exports == producer.deletions


def test_a_misaligned_tensor():
    memory = np.frombuffer(b"\0" + f32([1, 2]).tobytes(), np.uint8)
    assert oarlock.asum(Producer(memory, (2,), offset=1)) == 3


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"dtype": (2, 32, 4)}, TypeError),
        ({"dtype": (17, 4, 1)}, TypeError),
        ({"dtype": (2, 128, 1)}, TypeError),
        ({"device": (7, 0)}, BufferError),
        ({"memory": None}, BufferError),
        ({"shape": (1,) * 65}, BufferError),
        ({"shape": (-1,)}, ValueError),
        ({"strides": (2**62,)}, OverflowError),
    ],
)
def test_what_is_not_supported_raises(options, error):
    producer = Producer(**{"memory": np.zeros(64, np.float32), "shape": (2,)} | options)
    with pytest.raises(error):
        oarlock.asum(producer)
    assert producer.exports == producer.deletions


def test_a_later_major_version_is_refused():
    with pytest.raises(BufferError, match="known version"):
        oarlock.asum(Producer(f32([1]), (1,), version=(2, 0)))


def test_operands_are_not_copied():
    big = np.ones((1000, 2000), np.float32)
    big.flags.writeable = False
    vector, weight = np.ones(1000, np.float32), oarlock.pack(np.ones((1, 1000), np.float32))
    for operand in (big[::-1, ::-2], big.T[:1000], Producer(big, (1000, 1000), (2000, 2))):
        tracemalloc.start()
        results = oarlock.matmul(operand, vector), oarlock.linear(operand, weight)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100_000
        assert all((result == 1000).all() for result in results)


@pytest.mark.parametrize("flag", ["is_neg", "is_conj"])
def test_a_sign_that_is_only_a_flag_is_refused(flag):
    tensor = Producer(f32([2]), (1, 1))
    setattr(tensor, flag, lambda: True)
    with pytest.raises(BufferError, match=flag):
        oarlock.matmul(tensor, f32([[1]]))
    with pytest.raises(BufferError, match=flag):
        oarlock.matmul(f32([[1]]), f32([[1]]), out=tensor)
    setattr(tensor, flag, lambda: False)
    assert oarlock.matmul(tensor, f32([[1]])) == 2


def test_masked_elements_are_refused():
    masked = np.ma.array(f32([[1, 2], [3, 4]]), mask=[[0, 1], [0, 0]])
    for call in (oarlock.exp, oarlock.pack, oarlock.linalg.inv, lambda a: oarlock.matmul(a, f32([1, 1]))):
        with pytest.raises(TypeError, match="masked"):
            call(masked)
    with pytest.raises(TypeError, match="masked"):
        oarlock.exp(masked.data, out=masked)
    assert oarlock.matmul(np.ma.array(f32([1, 2])), f32([1, 1])) == 3


@pytest.mark.parametrize(
    ("dtype", "code", "values"),
    [
        (ml_dtypes.float8_e4m3fn, 10, [1.5, -448, 2**-9]),
        (ml_dtypes.float8_e5m2, 12, [1.5, -57344, 2**-16]),
    ],
)
def test_fp8_weights_pack_exactly(dtype, code, values):
    array = np.array([values], dtype)
    for weight in (array, Producer(array, (1, 3), dtype=(code, 8, 1))):
        for storage in (None, "bf16", "f32", "exact"):
            assert oarlock.pack(weight, storage).to_dense().tolist() == [values]
