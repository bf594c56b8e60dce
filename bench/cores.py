"""Times layers, convolutions, attention and inverses on one core up to all, beside any PyTorch."""

import functools
import importlib
import importlib.util
import itertools
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import oarlock

Call = Callable[[], Any]
torch: Any = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
random = np.random.default_rng(1)
TURNS = 5
TURN_SECONDS = 0.04
# Long enough for the other library's idle threads to stop spinning.
REST_SECONDS = 0.25


@dataclass
class Case:
    label: str
    ours: Call
    # PyTorch's way to the same result, if it is installed and has one.
    peer: Call | None


def normal(*shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def in_pytorch(name: str, *arrays: Any, **options: Any) -> Call | None:
    if torch is None:
        return None
    function = functools.reduce(getattr, name.split("."), torch)
    return functools.partial(function, *map(torch.from_numpy, arrays), **options)


def layers() -> Iterator[Case]:
    """The calls go round several weights, which the caches cannot hold together, as in a model."""
    weight = normal(4096, 4096)
    copies = [weight.copy() for _ in range(4)]
    f32, int4 = [oarlock.pack(weight) for _ in copies], [oarlock.pack(weight, "int4") for _ in range(24)]

    def in_turn(calls: list[Any]) -> Call | None:
        turns = itertools.cycle(calls)
        return None if calls[0] is None else lambda: next(turns)()

    for (storage, weights), rows in itertools.product((("f32", f32), ("int4", int4)), (1, 16, 256)):
        x = normal(rows, 4096)
        ours = in_turn([functools.partial(oarlock.linear, x, packed) for packed in weights])
        peer = in_turn([in_pytorch("nn.functional.linear", x, copy) for copy in copies])
        assert ours
        yield Case(f"linear {storage}, {rows}×4096×4096", ours, peer if storage == "f32" else None)


def cases() -> Iterator[Case]:
    yield from layers()
    for kind, kernel, groups in (
        ("dense", normal(128, 128, 3, 3), 1),
        ("depthwise", normal(128, 1, 7, 7), 128),
    ):
        x, packed = (
            normal(4, 56, 56, 128).transpose(0, 3, 1, 2),
            oarlock.pack_convolution(kernel, groups=groups),
        )
        yield Case(
            f"{kind} convolution, 4×128×56×56",
            functools.partial(oarlock.convolution, x, packed, padding=1),
            in_pytorch("nn.functional.conv2d", x, kernel, padding=1, groups=groups),
        )
    q, k, v = (normal(1, 32, 512, 64) for _ in range(3))
    yield Case(
        "causal attention, 32×512×64",
        lambda: oarlock.attention(q, k, v, causal=True),
        in_pytorch("nn.functional.scaled_dot_product_attention", q, k, v, is_causal=True),
    )
    a = normal(20_000, 16, 16) + 16 * np.eye(16, dtype=np.float32)
    yield Case("inv, 20000×16×16", lambda: oarlock.linalg.inv(a), in_pytorch("linalg.inv", a))


def seconds_on(threads: int, call: Call) -> float:
    oarlock.set_num_threads(threads)
    if torch is not None:
        torch.set_num_threads(threads)
        time.sleep(REST_SECONDS)
    calls = max(1, round(TURN_SECONDS / (timeit.timeit(call, number=2) / 2)))
    return statistics.median(timeit.repeat(call, number=calls, repeat=TURNS)) / calls


def main() -> None:
    most = oarlock.num_threads()
    counts = sorted({most, *(1 << power for power in range(most.bit_length()))})
    print("| Case | Threads | Ours, ms | Of one thread's speed | PyTorch, ms | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in cases():
        if case.peer:
            np.testing.assert_allclose(case.ours(), case.peer(), atol=1e-2, err_msg=case.label)
        times = {threads: seconds_on(threads, case.ours) for threads in counts}
        for threads, ours in times.items():
            peer = seconds_on(threads, case.peer) if case.peer else None
            beside = f"{1e3 * peer:.3g} | {peer / ours:.2f}" if peer else " | "
            print(f"| {case.label} | {threads} | {1e3 * ours:.3g} | {times[1] / ours:.2f} | {beside} |")


if __name__ == "__main__":
    main()
