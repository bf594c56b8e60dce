"""Times NumPy and PaddlePaddle with and without the drop-in libraries, in processes that take turns."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from harness import Contender, environment_for

Workloads = dict[str, Callable[[], object]]


def numpy_workloads() -> Workloads:
    import numpy as np

    random = np.random.default_rng(1)

    def f32(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32) / 16

    x, up, down = f32(32, 768), f32(768, 3072), f32(3072, 768)
    queries, keys = f32(12, 128, 64), f32(12, 128, 64)
    recurrent, state = f32(512, 512), f32(512)
    points, centres = f32(20000, 64), f32(32, 64)
    poses = random.standard_normal((5000, 4, 4))
    square, data = random.standard_normal((768, 768)), random.standard_normal((4000, 300))

    def recur() -> None:
        hidden = state
        for _ in range(100):
            hidden = np.tanh(recurrent @ hidden + state)

    def randomized_svd() -> None:
        basis, _ = np.linalg.qr(data @ (data.T @ data[:, :40]))
        np.linalg.svd(basis.T @ data, full_matrices=False)

    return {
        "feed-forward, 32 rows": lambda: np.maximum(x @ up, 0) @ down,
        "attention, 12 heads": lambda: np.exp(queries @ keys.swapaxes(1, 2)) @ keys,
        "recurrence, 100 steps": recur,
        "k-means assignment": lambda: (points @ centres.T).argmax(1),
        "5,000 4x4 products, f64": lambda: poses @ poses,
        "768³ product, f64": lambda: square @ square,
        "solve and residual (mixed)": lambda: square @ np.linalg.solve(square, square) - square,
        "PCA by eigh (mixed)": lambda: data @ np.linalg.eigh(data.T @ data)[1],
        "randomized SVD (mixed)": randomized_svd,
    }


def paddle_workloads() -> Workloads:
    paddle: Any = __import__("paddle")
    nn = paddle.nn
    paddle.base.core.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))

    def training(network: Any, *shape: int) -> Callable[[], None]:
        batch = paddle.randn(shape)

        def step() -> None:
            output = network(batch)
            (output[0] if isinstance(output, tuple) else output).mean().backward()
            network.clear_gradients()

        return step

    encoder = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, activation="gelu")
    tokens = paddle.randn((2, 64, 256))
    return {
        "MLP training": training(nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10)), 64, 784),
        "GRU training": training(nn.GRU(128, 256), 16, 32, 128),
        "convolution training": training(nn.Conv2D(32, 64, 3), 8, 32, 28, 28),
        "transformer layer": paddle.no_grad()(lambda: encoder(tokens)),
    }


def seconds_for(work: Callable[[], object]) -> float:
    work()
    samples: list[float] = []
    while sum(samples) < 0.02:
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def serve(workloads: Workloads) -> None:
    for line in sys.stdin:
        name = line.strip()
        print(json.dumps(seconds_for(workloads[name]) if name else list(workloads)), flush=True)


def compare(program: str, build: Path, threads: int, rounds: int) -> None:
    worker = [sys.executable, __file__, program, "--worker"]
    environment = environment_for(threads, avx2=False)
    own = Contender(worker, environment)
    if program == "paddle":
        ours = Contender(worker, environment | {"FLAGS_mklml_dir": str(build / "paddle")})
    else:
        ours = Contender([str(build / "oarlock"), "run", "--", *worker], environment)

    print(f"| {program}, threads: {threads} | own, ms | ours, ms | ratio |\n|---|--:|--:|--:|")
    with closing(own), closing(ours):
        names, _ = (json.loads(side.ask("")) for side in (own, ours))
        for name in names:
            turns = [[1e3 * float(side.ask(name)) for side in (own, ours)] for _ in range(rounds)]
            before, after = map(statistics.median, zip(*turns, strict=True))
            ratio = statistics.median(first / second for first, second in turns)
            print(f"| {name} | {before:.3g} | {after:.3g} | {ratio:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=("numpy", "paddle"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9, help="turns for each side")
    parser.add_argument(
        "--build", type=Path, default=Path(__file__).resolve().parent.parent / "build/release"
    )
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        serve(numpy_workloads() if arguments.program == "numpy" else paddle_workloads())
    else:
        compare(arguments.program, arguments.build, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
