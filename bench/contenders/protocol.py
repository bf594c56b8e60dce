"""The side of worker.hpp's protocol that a contender in Python needs."""

import statistics
import sys
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Fields = dict[str, str]


@dataclass
class Trial:
    # The relative error of the result.
    error: float
    # Takes the length of a turn, and gives the seconds of one call.
    seconds: Callable[[float], float]


def seconds_per_call(call: Callable[[], object], turn: float) -> float:
    """As in worker.cpp: the median of samples over a turn, after a third as long to warm up."""
    clock = timeit.Timer(call)
    calls = 1
    warmed = sample = clock.timeit(calls)
    if sample > 5 * turn:
        return sample
    while warmed < turn / 3:
        calls *= 2 if sample < turn / 30 else 1
        warmed += (sample := clock.timeit(calls))
    samples = [clock.timeit(calls)]
    while sum(samples) < turn:
        samples.append(clock.timeit(calls))
    return statistics.median_low(samples) / calls


def trial_of(call: Callable[[], object], error: float) -> Trial:
    return Trial(error, lambda turn: seconds_per_call(call, turn))


def serve(about: str, operations: Mapping[str, Callable[[Fields], Trial | None]]) -> None:
    """An operation returns None for a case that the contender does not support."""
    trial = None
    for line in sys.stdin:
        command, *words = line.split()
        fields = dict(word.split("=") for word in words)
        if command == "about":
            print(about, flush=True)
        elif command == "time":
            assert trial
            print(trial.seconds(float(fields.get("seconds", 0.01))), flush=True)
        else:
            trial = None  # Its memory goes before the next is made.
            trial = operations[command](fields) if command in operations else None
            print(trial.error if trial else "unsupported", flush=True)
