"""The linear-algebra layer of a machine-learning runtime.

    weight = oarlock.pack(matrix, storage="int8")
    y = oarlock.linear(x, weight, bias=b, activation="gelu")
    values, vectors = oarlock.linalg.eigh(covariances)

Operands are NumPy arrays, DLPack producers or lists, with any strides. Results are new NumPy arrays, or go to
`out`. Operands on a CUDA device give a `DeviceArray`.
"""

from oarlock import _core, linalg
from oarlock._arrays import transfer
from oarlock._attention import KeyValueCache, attention, ragged_append, ragged_attention
from oarlock._convolution import average_pool, convolution, convolution_transposed, max_pool, pack_convolution
from oarlock._core import DeviceArray
from oarlock._experts import gated_experts, indexed_linear
from oarlock._layers import ClampedGate, gated_linear, linear, linear_transposed, multi_linear
from oarlock._models import Model, load, pack_model, save
from oarlock._products import gemm, grouped_gemm, matmul
from oarlock._ragged import ragged_combine, ragged_linear, ragged_matmul, ragged_scores
from oarlock._rows import argmax, layer_norm, log_softmax, max, rms_norm, rope, softmax, sum, top_k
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
    log,
    mul,
    pow,
    reciprocal,
    scale,
    sqrt,
    square,
    sub,
)
from oarlock._weights import Kernel, PackedWeight, Quantized, pack, pack_quantized

__version__ = _core.version()

__all__ = [
    "Backend",
    "ClampedGate",
    "DeviceArray",
    "Kernel",
    "KeyValueCache",
    "Model",
    "PackedWeight",
    "Quantized",
    "SelectedRows",
    "activate",
    "add",
    "argmax",
    "asum",
    "attention",
    "average_pool",
    "axpy",
    "backends",
    "convolution",
    "convolution_transposed",
    "copy",
    "div",
    "dot",
    "erf",
    "exp",
    "fill",
    "gated_experts",
    "gated_linear",
    "gather_rows",
    "gemm",
    "grouped_gemm",
    "iamax",
    "indexed_linear",
    "layer_norm",
    "library_dir",
    "linalg",
    "linear",
    "linear_transposed",
    "load",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "mul",
    "multi_linear",
    "num_threads",
    "pack",
    "pack_convolution",
    "pack_model",
    "pack_quantized",
    "pow",
    "ragged_append",
    "ragged_attention",
    "ragged_combine",
    "ragged_linear",
    "ragged_matmul",
    "ragged_scores",
    "reciprocal",
    "rms_norm",
    "rope",
    "save",
    "scale",
    "set_num_threads",
    "softmax",
    "sqrt",
    "square",
    "sub",
    "sum",
    "top_k",
    "transfer",
    "use",
]

# Pickles and messages then use the public names.
for _public in (Backend, ClampedGate, DeviceArray, KeyValueCache, Model, PackedWeight, SelectedRows, pack):
    _public.__module__ = __name__
