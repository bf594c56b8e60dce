"""Data at any address, as a checkpoint's tensors are, gives what aligned data does."""

import numpy as np
import oarlock
import pytest
from numpy.testing import assert_equal


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    assert not moved.flags.aligned
    return moved


class ByDLPack:
    def __init__(self, array):
        self.array = misaligned(array)

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


X = np.random.default_rng(1).standard_normal((8, 8), np.float32)
IDS, OFFSETS = np.array([3, 1, 3, 0, 7, 2, 2, 5]), np.array([0, 3, 8])


def written(call, at):
    out = at(X.copy())
    call(out)
    return getattr(out, "array", out)


def repacked(at):
    weight = oarlock.pack(np.zeros_like(X))
    weight.repack(at(X))
    return weight.to_dense()


def cached(at):
    cache = oarlock.KeyValueCache(1, 8, 8)
    cache.append(at(X), at(X))
    return oarlock.attention(at(X), cache)


CALLS = {
    "pack": lambda at: oarlock.pack(at(X), "int4", calibration=at(X.T @ X)).to_dense(),
    "pack_quantized": lambda at: oarlock.pack_quantized(
        X.astype(np.int8), at(X[:, :1]), storage="int8"
    ).to_dense(),
    "repack": repacked,
    "to_dense": lambda at: written(oarlock.pack(X.T).to_dense, at),
    "linear": lambda at: written(
        lambda y: oarlock.linear(at(X), oarlock.pack(X), at(X[0]), beta=1, out=y), at
    ),
    "halves": lambda at: oarlock.linear(at(X.astype(np.float16)), oarlock.pack(X)),
    "multi_linear": lambda at: oarlock.multi_linear(at(X), [oarlock.pack(X)], [at(X[0])]),
    "gated_linear": lambda at: oarlock.gated_linear(at(X), *[oarlock.pack(X)] * 2, up_bias=at(X[0])),
    "linear_transposed": lambda at: oarlock.linear_transposed(at(X), oarlock.pack(X)),
    "matmul": lambda at: oarlock.matmul(at(X.astype(np.complex64)), at(X.astype(np.float64))),
    "grouped_gemm": lambda at: written(lambda c: oarlock.grouped_gemm([(at(X), at(X))], beta=1, out=[c]), at),
    "ragged_linear": lambda at: oarlock.ragged_linear(at(X), at(OFFSETS), [oarlock.pack(X)] * 2, at(X[0])),
    "ragged_scores": lambda at: oarlock.ragged_scores(at(X), at(OFFSETS), at(X), at(OFFSETS)),
    "attention": lambda at: oarlock.attention(at(X), at(X), at(X), mask=at(X)),
    "cache": cached,
    "layer_norm": lambda at: oarlock.layer_norm(at(X), at(X[0]), at(X[1])),
    "softmax": lambda at: written(lambda y: oarlock.softmax(y, out=y), at),
    "rope": lambda at: oarlock.rope(at(X), at(IDS)),
    "axpy": lambda at: written(lambda y: oarlock.axpy(2, at(X), y), at),
    "dot": lambda at: oarlock.dot(at(X), at(X)),
    "gather_rows": lambda at: [oarlock.gather_rows(table, at(IDS)) for table in (at(X), oarlock.pack(X))],
    "add_to": lambda at: written(oarlock.SelectedRows(8, at(IDS), at(X)).add_to, at),
    "merge": lambda at: oarlock.SelectedRows(8, at(IDS), at(X)).merge().values,
    "solve": lambda at: written(lambda x: oarlock.linalg.solve(at(X), at(X.T), out=x), at),
}


@pytest.mark.parametrize("at", [misaligned, ByDLPack])
@pytest.mark.parametrize("name", CALLS)
def test_misaligned_operands(name, at):
    assert_equal(CALLS[name](at), CALLS[name](np.ascontiguousarray))
