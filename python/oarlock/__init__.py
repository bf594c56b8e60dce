"""The linear-algebra layer of a machine-learning runtime.

    weight = oarlock.pack(matrix, storage="int8")
    y = oarlock.linear(x, weight, bias=b, activation="gelu")
    values, vectors = oarlock.linalg.eigh(covariances)

Operands are NumPy arrays, DLPack producers or lists, with any strides. Results are new NumPy arrays, or go to
`out`. Operands on a CUDA device give a `DeviceArray`.
"""

from oarlock import _core, linalg
from oarlock._arrays import transfer
from oarlock._core import DeviceArray
from oarlock._layers import linear, linear_transposed
from oarlock._models import Model, load, pack_model, save
from oarlock._products import gemm, grouped_gemm, matmul
from oarlock._ragged import ragged_combine, ragged_linear, ragged_matmul, ragged_scores
from oarlock._settings import Backend, backends, library_dir, num_threads, set_num_threads, use
from oarlock._sparse import SelectedRows, gather_rows
from oarlock._vectors import (
    activate,
    add,
    asum,
    axpy,
    copy,
    div,
    dot,
    erf,
    exp,
    fill,
    iamax,
    mul,
    pow,
    reciprocal,
    scale,
    square,
    sub,
)
from oarlock._weights import PackedWeight, pack, pack_quantized

__version__ = _core.version()

__all__ = [
    "Backend",
    "DeviceArray",
    "Model",
    "PackedWeight",
    "SelectedRows",
    "activate",
    "add",
    "asum",
    "axpy",
    "backends",
    "copy",
    "div",
    "dot",
    "erf",
    "exp",
    "fill",
    "gather_rows",
    "gemm",
    "grouped_gemm",
    "iamax",
    "library_dir",
    "linalg",
    "linear",
    "linear_transposed",
    "load",
    "matmul",
    "mul",
    "num_threads",
    "pack",
    "pack_model",
    "pack_quantized",
    "pow",
    "ragged_combine",
    "ragged_linear",
    "ragged_matmul",
    "ragged_scores",
    "reciprocal",
    "save",
    "scale",
    "set_num_threads",
    "square",
    "sub",
    "transfer",
    "use",
]

# Pickles and messages then use the public names.
for _public in (Backend, DeviceArray, Model, PackedWeight, SelectedRows, pack):
    _public.__module__ = __name__
