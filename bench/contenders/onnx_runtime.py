"""ONNX Runtime's MatMulNBits, in groups of 32 with f32 arithmetic. worker.hpp has the protocol."""

import os
import statistics
import sys
import time

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

GROUP = 32
Floats = NDArray[np.float32]


class Run:
    """A call of a one-node graph that reads x and writes y in place."""

    def __init__(self, node: NodeProto, constants: list[TensorProto], x: Floats, y: Floats) -> None:
        graph = helper.make_graph(
            [node],
            "layer",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, y.shape)],
            constants,
        )
        operators = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=operators, ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self.operands = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in (x, y)]
        self.binding = self.session.io_binding()
        self.binding.bind_ortvalue_input("x", self.operands[0])
        self.binding.bind_ortvalue_output("y", self.operands[1])

    def __call__(self) -> None:
        self.session.run_with_iobinding(self.binding)


def layer(m: int, n: int, k: int) -> tuple[Run, float]:
    """The call, and its error."""
    random = np.random.default_rng(1)
    x = random.standard_normal((m, k), np.float32)
    y = np.empty((m, n), np.float32)
    codes = random.integers(0, 16, (n, k // GROUP, GROUP), np.uint8)
    scales = random.random((n, k // GROUP, 1), np.float32)
    node = helper.make_node(
        "MatMulNBits",
        ["x", "codes", "scales"],
        ["y"],
        domain="com.microsoft",
        K=k,
        N=n,
        bits=4,
        block_size=GROUP,
        accuracy_level=1,
    )
    constants = [
        numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, "codes"),
        numpy_helper.from_array(scales[..., 0], "scales"),
    ]
    run = Run(node, constants, x, y)
    run()
    weight = ((codes - np.float32(8)) * scales).reshape(n, k)
    error = np.abs(y[-1] - weight @ x[-1]) / (np.abs(weight) @ np.abs(x[-1]))
    return run, float(error.max())


def seconds_for(run: Run) -> float:
    run()
    samples: list[float] = []
    deadline = time.perf_counter() + 0.01
    while (start := time.perf_counter()) < deadline or not samples:
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    one, other = np.ones((2, 1), np.float32)
    run = nothing = Run(helper.make_node("Neg", ["x"], ["y"]), [], one, other)
    for line in sys.stdin:
        command, *words = line.split()
        if command == "about":
            print("ONNX Runtime", onnxruntime.__version__, flush=True)
        elif command == "time":
            # What Python and the session cost is not held against the kernel.
            print(seconds_for(run) - seconds_for(nothing), flush=True)
        else:
            fields = dict(word.split("=") for word in words)
            run, error = layer(int(fields["m"]), int(fields["n"]), int(fields["k"]))
            print(error, flush=True)


if __name__ == "__main__":
    main()
