"""ONNX Runtime's MatMulNBits, in groups of 32, at accuracy level 4: activations are quantized to int8."""

import functools
import itertools
import os
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from protocol import Fields, Trial, seconds_per_call, serve

GROUP = 32
COLD_BYTES = 270 << 20
# Cold weights go through in graphs of about this size, beside which the cost of a call is slight.
GRAPH_BYTES = 8 << 20
Floats = NDArray[np.float32]


def serialized(nodes: list[NodeProto], constants: list[TensorProto], inputs: int) -> bytes:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ("rows", inputs))
    ys = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
    operators = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "layers", [x], ys, constants)
    return bytes(helper.make_model(graph, opset_imports=operators, ir_version=10).SerializeToString())


def session_of(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    return onnxruntime.InferenceSession(model, options)


class Run:
    """A call of a graph that reads x and writes each of its outputs to y, in place."""

    def __init__(self, session: onnxruntime.InferenceSession, x: Floats, y: Floats) -> None:
        self.session = session
        self.operands = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (x, y)]
        self.binding = session.io_binding()
        self.binding.bind_ortvalue_input("x", self.operands[0])
        for output in session.get_outputs():
            self.binding.bind_ortvalue_output(output.name, self.operands[1])

    def __call__(self) -> None:
        self.session.run_with_iobinding(self.binding)


@functools.lru_cache(maxsize=1)
def layers(bits: int, n: int, k: int, is_cold: bool) -> tuple[list[onnxruntime.InferenceSession], Floats]:
    """Sessions that hold copies of one weight, which differ in the first output, and that weight."""
    random = np.random.default_rng(1)
    codes = random.integers(0, 1 << bits, (n, k // GROUP, GROUP), np.uint8)
    scales = random.random((n, k // GROUP), np.float32)
    stored = codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes
    size = stored.nbytes + scales.nbytes
    copies = range(max(GRAPH_BYTES // size, 1) if is_cold else 1)
    attributes: dict[str, Any] = {"K": k, "N": n, "bits": bits, "block_size": GROUP, "accuracy_level": 4}
    nodes = [
        helper.make_node(
            "MatMulNBits", ["x", f"codes{i}", f"scales{i}"], [f"y{i}"], domain="com.microsoft", **attributes
        )
        for i in copies
    ]
    constants = []
    for i in copies:
        # A session keeps only one of several equal weights, which would then be hot.
        stored[0, 0, 0], scales[0, 0] = i % 256, i + 1
        constants += [
            numpy_helper.from_array(stored, f"codes{i}"),
            numpy_helper.from_array(scales, f"scales{i}"),
        ]
    model = serialized(nodes, constants, k)
    graphs = COLD_BYTES // (size * len(copies)) + 1 if is_cold else 1
    weight = (codes - np.float32(1 << bits - 1)) * scales[..., None]
    return [session_of(model) for _ in range(graphs)], weight.reshape(n, k)


def packed(fields: Fields) -> Trial | None:
    bits = {"int4": 4, "int8": 8}.get(fields.get("storage", ""))
    m, n, k = (int(fields[name]) for name in "mnk")
    if bits is None or k % GROUP != 0:
        return None
    sessions, weight = layers(bits, n, k, "cold" in fields)
    x = np.random.default_rng(2).uniform(-1, 1, (m, k)).astype(np.float32)
    y = np.empty((m, n), np.float32)
    runs = itertools.cycle([Run(session, x, y) for session in sessions])
    for _ in sessions:  # A session's first run allocates.
        next(runs)()
    error = np.abs(y[-1] - weight @ x[-1]) / (np.abs(weight) @ np.abs(x[-1]))

    one, other = np.ones((2, 1, 1), np.float32)
    trivial = session_of(serialized([helper.make_node("Neg", ["x"], ["y"])], [], 1))
    idle_runs = itertools.repeat(Run(trivial, one, other))
    copies = len(sessions[0].get_outputs())

    def seconds(turn: float) -> float:
        # What Python and the session cost is not held against the kernel.
        overhead = seconds_per_call(lambda: next(idle_runs)(), turn / 10)
        return (seconds_per_call(lambda: next(runs)(), turn) - overhead) / copies

    return Trial(float(error[1:].max()), seconds)


if __name__ == "__main__":
    onnxruntime.set_global_thread_pool_sizes(int(os.environ["OMP_NUM_THREADS"]), 1)
    serve(f"ONNX Runtime {onnxruntime.__version__}, accuracy level 4", {"packed": packed})
