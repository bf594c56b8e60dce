"""Runs cases on contenders, each in a process of its own, taking turns. worker.hpp has the protocol."""

import math
import os
import signal
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from machine import CoreProbe, Ticks

THREAD_VARIABLES = ("OARLOCK_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
HOLD_TO_AVX2 = {
    "OARLOCK_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "LIBXSMM_TARGET": "hsw",
    "ATEN_CPU_CAPABILITY": "avx2",
}
# Whatever a contender allocates then comes from one heap on huge pages, which it keeps between cases.
HUGE_PAGES = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.arena_max=1"
    f":glibc.malloc.trim_threshold={1 << 40}"
}
OURSELVES = ("oarlock", "python", "transformer")
# How many times over a measurement is tried while the host disturbs it.
PATIENCE = 3


@dataclass(frozen=True)
class Case:
    label: str
    request: str
    # A larger error is reported, and if it is ours it ends the run.
    tolerance: float
    # In f32 operations: an f64 one counts as two. With `bytes`, this sets the machine's limit.
    flops: int = 0
    bytes: int = 0
    # The working set that the bytes come from, if it is larger.
    footprint: int = 0
    # What a peer among `OURSELVES` is asked, if it differs: for ratios between two of our own calls.
    peer_request: str = ""
    # The suite's peers that take part, if not all do.
    peers: tuple[str, ...] = ()
    # The contender that stands for Oarlock, if it is not the run's: "python" faces NumPy and PyTorch.
    ours: str = ""
    # Each group gets a mean of its own.
    group: str = ""


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    peers: tuple[str, ...] = ("onednn", "mkl", "openblas", "libxsmm")
    rounds: int = 7
    turn_seconds: float = 0.01
    # Too many cases to read: only the worst are listed.
    lists_worst_only: bool = False


@dataclass
class Result:
    case: Case
    ours: float = math.nan
    peers: dict[str, float] = field(default_factory=dict)
    wrong: dict[str, float] = field(default_factory=dict)
    limit: float = math.nan
    cores_were_shared: bool = False

    @property
    def ratio(self) -> float:
        return min(self.peers.values(), default=math.nan) / self.ours


class Contender:
    """Stopped between its turns, so that no spinning thread of its own slows the next contender."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        # Lone threads all get one CPU: on a shared host, another can be much slower for seconds on end.
        cpus = os.sched_getaffinity(0)
        if environment["OMP_NUM_THREADS"] == "1":
            cpus = {max(cpus)}
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        )

    def ask(self, line: str) -> str:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(line, file=self.process.stdin, flush=True)
        answer: str = self.process.stdout.readline()
        if not answer:
            raise RuntimeError(f"{self.process.args!r} ended during: {line}")
        self.process.send_signal(signal.SIGSTOP)
        return answer.strip()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def commands(build: Path, peers: Path, avx2: bool) -> dict[str, list[str]]:
    def program(name: str, *arguments: Path | str) -> list[str]:
        return [str(part) for part in (build / "bench" / f"bench_{name}", *arguments)]

    def script(name: str, *arguments: str) -> list[str]:
        return [sys.executable, str(Path(__file__).parent / "contenders" / f"{name}.py"), *arguments]

    ggml = ["env", f"LD_LIBRARY_PATH={peers.parent}/ggml/{'avx2' if avx2 else 'native'}/bin"]
    return {
        "oarlock": program("oarlock"),
        "onednn": program("onednn"),
        "mkl": program("vendor", peers / "lib/libmkl_rt.so"),
        "openblas": program("vendor", peers / "lib/libopenblas.so.0"),
        "libxsmm": program("libxsmm"),
        **{f"ggml {kind}": ggml + program("ggml", kind) for kind in ("q4_0", "q4_K", "q8_0")},
        "ggml": ggml + program("ggml"),
        "oarlock gguf": program("oarlock_gguf"),
        "ort": script("onnx_runtime"),
        "python": ["env", f"PYTHONPATH={build}/python", *script("arrays", "oarlock")],
        "numpy": script("arrays", "numpy"),
        "torch": script("arrays", "torch"),
        "scipy": script("arrays", "scipy"),
        "transformer": ["env", f"PYTHONPATH={build}/python", *script("transformer", "oarlock")],
        "torch.nn": script("transformer", "torch"),
        "dropin": program("vendor", build / "liboarlock_blas.so"),
        **dict.fromkeys(("peak", "read", "probe"), program("limits")),
    }


def environment_for(threads: int, avx2: bool) -> dict[str, str]:
    # Where they are set, these two hold OpenBLAS to older kernels.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    environment |= HUGE_PAGES | dict.fromkeys(THREAD_VARIABLES, str(threads))
    return environment | (HOLD_TO_AVX2 if avx2 else {})


Samples = dict[str, list[float]]


def take_turns(
    timers: dict[str, Callable[[], float]], probe: CoreProbe, rounds: int, spares_slow_peers: bool = True
) -> tuple[Samples, bool]:
    """Times that were all taken in one state of the cores, and whether the cores were shared in it."""
    by_state: dict[bool, Samples] = {False: defaultdict(list), True: defaultdict(list)}

    def turns_wanted(name: str, samples: Samples) -> int:
        # More turns would not change the place of a peer that is far behind.
        best = {peer: min(times) for peer, times in samples.items() if times and peer != "ours"}
        is_behind = spares_slow_peers and name in best and best[name] > 1.5 * min(best.values())
        return (min(rounds, 2) if is_behind else rounds) - len(samples[name])

    is_shared = probe.cores_are_shared()
    for _ in range(PATIENCE * rounds):
        for name, timer in timers.items():
            if turns_wanted(name, by_state[False]) > 0:
                was_shared, seconds, is_shared = is_shared, timer(), probe.cores_are_shared()
                if is_shared == was_shared:
                    by_state[is_shared][name].append(seconds)
    for state, samples in by_state.items():
        if all(len(samples[name]) >= min(rounds, 2) for name in timers):
            return samples, state
    return {name: [timer() for _ in range(rounds)] for name, timer in timers.items()}, True


def limit_of(case: Case, contender: Callable[[str], Contender]) -> float:
    """The seconds that the case takes at the FMA peak, or at the read bandwidth if that is more."""
    requests = {}
    if case.flops:
        requests["peak"] = f"peak flops={case.flops}"
    if case.bytes:
        requests["read"] = f"read bytes={case.bytes} footprint={case.footprint or case.bytes}"
    limits = []
    for name, request in requests.items():
        contender(name).ask(request)
        limits.append(min(float(contender(name).ask("time")) for _ in range(2)))
    return max(limits, default=math.nan)


def measure(
    case: Case, suite: Suite, ours: Contender, contender: Callable[[str], Contender], probe: CoreProbe
) -> Result:
    result = Result(case)
    entrants = {"ours": ours} | {name: contender(name) for name in case.peers or suite.peers}
    timers: dict[str, Callable[[], float]] = {}

    def timer(entrant: Contender) -> Callable[[], float]:
        return lambda: float(entrant.ask(f"time seconds={suite.turn_seconds}"))

    for name, entrant in entrants.items():
        answer = entrant.ask(case.peer_request if name in OURSELVES and case.peer_request else case.request)
        if answer != "unsupported":
            timers[name] = timer(entrant)
            if not float(answer) <= case.tolerance:
                result.wrong[name] = float(answer)
    if "ours" in result.wrong or "ours" not in timers:
        sys.exit(f"{case.label}: our result is wrong or missing: {result.wrong.get('ours')}")

    for _ in range(PATIENCE):
        start = Ticks.now()
        samples, result.cores_were_shared = take_turns(timers, probe, suite.rounds)
        if not (Ticks.now() - start).are_spoiled:
            break
    result.peers = {name: statistics.median(samples[name]) for name in timers}
    result.ours = result.peers.pop("ours")
    result.limit = limit_of(case, contender)
    return result
