"""Times the Python package beside the same calls in C++, and a tiny layer beside NumPy's @."""

import argparse
import os
import statistics
import subprocess
import timeit
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import oarlock
from harness import Contender, environment_for

BUILD = Path(oarlock.__file__).parent.parent.parent
Timer = Callable[[], float]


def timer(statement: str, **names: object) -> Timer:
    """As in worker.cpp: the median of samples over 10 ms, after 3 ms of warming."""
    clock = timeit.Timer(statement, globals={"oarlock": oarlock, **names})
    calls = int(3e-4 / (clock.timeit(20) / 20)) + 1
    return lambda: statistics.median(clock.repeat(45, calls)[10:]) / calls


def values(*shape: int, dtype: Any = np.float32) -> Any:
    """Aligned to a cache line, as the operands in C++ are."""
    numbers = np.random.default_rng(1).uniform(-1, 1, shape).astype(dtype)
    memory = np.empty(numbers.nbytes + 64, np.uint8)
    return oarlock.copy(
        numbers, memory[-memory.ctypes.data % 64 :][: numbers.nbytes].view(dtype).reshape(shape)
    )


def cases() -> dict[str, Timer]:
    """By the request that the C++ contender gets. Python allocates its results; C++ does not."""
    found = {}
    for m, n, k in (1, 2048, 1024), (32, 512, 512), (128, 768, 768):
        weight = oarlock.pack(values(n, k))
        found[f"packed m={m} n={n} k={k}"] = timer("oarlock.linear(x, w)", x=values(m, k), w=weight)
    for n in 192, 512:
        found[f"gemm m={n} n={n} k={n}"] = timer("oarlock.matmul(a, b)", a=values(n, n), b=values(n, n))
    for name, n, count in ("inv", 3, 15000), ("inv", 8, 1000), ("eigh", 4, 2000):
        a = values(count, n, n, dtype=np.float64)
        a[...] = a + a.mT
        found[f"{name} type=f64 n={n} count={count}"] = timer(f"oarlock.linalg.{name}(a)", a=a)
    return found


def report(label: str, turns: list[tuple[float, float]]) -> None:
    python, other = map(statistics.median, zip(*turns, strict=True))
    ratio = statistics.median(second / first for first, second in turns)
    print(f"| {label} | {1e6 * python:.2f} | {1e6 * other:.2f} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="turns for each side")
    rounds = parser.parse_args().rounds
    subprocess.run(
        ["cmake", "--build", BUILD, "--target", "bench_oarlock"], check=True, stdout=subprocess.DEVNULL
    )
    oarlock.set_num_threads(1)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    turns = defaultdict(list)
    for _ in range(rounds):
        # Where its pages fall in the caches moves a case by several percent, so each round gets new ones.
        with closing(
            Contender([str(BUILD / "bench/bench_oarlock")], environment_for(1, avx2=False))
        ) as native:
            x, matrix = values(1, 64), values(64, 64)
            layer = timer("oarlock.linear(x, w)", x=x, w=oarlock.pack(matrix.T))
            turns["1×64 by 64×64, beside NumPy's @"].append((layer(), timer("x @ w", x=x, w=matrix)()))
            for request, ours in cases().items():
                native.ask(request)
                turns[f"{request}, beside C++"] += [(ours(), float(native.ask("time"))) for _ in range(3)]

    print("| One thread | Python, µs | The other, µs | Speed ratio |\n|---|--:|--:|--:|")
    for label, times in turns.items():
        report(label, times)


if __name__ == "__main__":
    main()
