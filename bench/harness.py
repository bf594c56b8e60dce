"""Runs cases on contenders, each in a process of its own, taking turns. worker.hpp has the protocol."""

import math
import os
import signal
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

THREAD_VARIABLES = ("OARLOCK_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
HOLD_TO_AVX2 = {
    "OARLOCK_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "LIBXSMM_TARGET": "hsw",
}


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
    # What the peers are asked, if it differs: for ratios between two of our own calls.
    peer_request: str = ""


@dataclass(frozen=True)
class Suite:
    cases: list[Case]
    peers: tuple[str, ...] = ("onednn", "mkl", "openblas", "libxsmm")


@dataclass
class Result:
    case: Case
    ours: float = math.nan
    peers: dict[str, float] = field(default_factory=dict)
    wrong: dict[str, float] = field(default_factory=dict)
    limit: float = math.nan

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


def commands(build: Path, peers: Path) -> dict[str, list[str]]:
    def program(name: str, *arguments: Path) -> list[str]:
        return [str(part) for part in (build / "bench" / f"bench_{name}", *arguments)]

    return {
        "oarlock": program("oarlock"),
        "onednn": program("onednn"),
        "mkl": program("vendor", peers / "lib/libmkl_rt.so"),
        "openblas": program("vendor", peers / "lib/libopenblas.so.0"),
        "libxsmm": program("libxsmm"),
        "onnxruntime": [sys.executable, str(Path(__file__).parent / "contenders/onnx_runtime.py")],
        "dropin": program("vendor", build / "liboarlock_blas.so"),
        "peak": program("limits"),
        "read": program("limits"),
    }


def environment_for(threads: int, avx2: bool) -> dict[str, str]:
    # Where they are set, these two hold OpenBLAS to older kernels.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return environment | dict.fromkeys(THREAD_VARIABLES, str(threads)) | (HOLD_TO_AVX2 if avx2 else {})


def measure(
    case: Case, ours: Contender, peers: dict[str, Contender], limits: dict[str, Contender], rounds: int
) -> Result:
    result = Result(case)
    requests = {"ours": (ours, case.request)}
    requests |= {name: (peer, case.peer_request or case.request) for name, peer in peers.items()}
    if case.flops:
        requests["peak"] = limits["peak"], f"peak flops={case.flops}"
    if case.bytes:
        requests["read"] = limits["read"], f"read bytes={case.bytes} footprint={case.footprint or case.bytes}"

    samples: dict[str, list[float]] = {}
    for name, (contender, request) in requests.items():
        answer = contender.ask(request)
        if answer == "unsupported":
            continue
        samples[name] = []
        if not float(answer) <= case.tolerance:
            result.wrong[name] = float(answer)
    if "ours" in result.wrong or "ours" not in samples:
        sys.exit(f"{case.label}: our result is wrong or missing: {result.wrong.get('ours')}")

    for turn in range(rounds):
        fastest = min((min(samples[name], default=math.inf) for name in peers if name in samples), default=0)
        for name, times in samples.items():
            # More turns would not change the place of a peer that is far behind, nor much refine a limit.
            is_settled = turn >= 2 and (name == "read" or (name in peers and min(times) > 1.5 * fastest))
            if not is_settled:
                times.append(float(requests[name][0].ask("time")))

    result.ours = statistics.median(samples["ours"])
    result.peers = {name: statistics.median(samples[name]) for name in peers if name in samples}
    result.limit = max((min(samples[name]) for name in limits if name in samples), default=math.nan)
    return result
