"""What a shared host does to a timing: the time that it steals, and the cores that it merges."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Ticks:
    """Of the kernel's clock, over all CPUs: those that we wanted, and of them those that the host kept."""

    wanted: int
    stolen: int

    @staticmethod
    def now() -> "Ticks":
        user, nice, system, _, _, irq, softirq, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
        return Ticks(user + nice + system + irq + softirq + stolen, stolen)

    def __sub__(self, earlier: "Ticks") -> "Ticks":
        return Ticks(self.wanted - earlier.wanted, self.stolen - earlier.stolen)

    @property
    def stolen_share(self) -> float:
        return self.stolen / max(self.wanted, 1)

    @property
    def are_spoiled(self) -> bool:
        # In a short run, one tick is rounding.
        return self.stolen > 1 and self.stolen_share > 0.05


class CoreProbe:
    """Tells whether the threads have a core each just now: two virtual cores at times share a physical one.

    `ask` reaches the contender that measures the FMA peak.
    """

    def __init__(self, ask: Callable[[str], str], threads: int) -> None:
        self.ask, self.threads = ask, threads
        if threads > 1:
            ask("peak flops=1 threads=1")
            self.seconds_alone = min(float(ask("time")) for _ in range(5))
            ask("peak flops=1")

    def cores_are_shared(self) -> bool:
        return self.threads > 1 and self.seconds_alone / float(self.ask("time")) < 0.75 * self.threads


def huge_page_share(pid: int) -> float:
    """Of the memory that a process has allocated and touched."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
    kilobytes = {name: int(size) for name, size, _ in map(str.split, lines)}
    return kilobytes["AnonHugePages:"] / kilobytes["Anonymous:"]
