"""Lays the recorded results out as the manual's tables."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import records


class Line(NamedTuple):
    """Some cases of a suite: those of the groups named, or all."""

    title: str
    suite: str
    groups: tuple[str, ...] = ()

    def ratios(self, setting: records.Setting) -> list[float]:
        rows = setting.read(self.suite)
        return [float(row["ratio"]) for row in rows if not self.groups or row["group"] in self.groups]


def markdown(header: list[str], rows: Iterable[list[str]], text_columns: int) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(header) - text_columns)
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join((first, rule, *others))


def summary(lines: list[Line]) -> str:
    def cell(ratios: list[float]) -> str:
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else "–"

    def title(setting: records.Setting) -> str:
        return setting.machine_title + ", two threads" * (setting.threads == 2) + ", AVX2" * setting.avx2

    settings = [setting for setting in records.settings() if any(line.ratios(setting) for line in lines)]
    rows = ([line.title, f"`{line.suite}`", *map(cell, map(line.ratios, settings))] for line in lines)
    return markdown(["Cases", "Suite", *map(title, settings)], rows, 2)


def runs_of(suite: str, machine: str) -> dict[tuple[str, ...], dict[str, records.Row]]:
    """Each group's result, for each model, input and number of threads."""
    runs: dict[tuple[str, ...], dict[str, records.Row]] = defaultdict(dict)
    for threads in 1, 2:
        for row in records.Setting(machine, threads).read(suite):
            runs[(*row["case"].split(", ")[:2], str(threads))][row["group"]] = row
    return runs


def decoders(machine: str) -> str:
    rows = (
        [*run, *(f"{row['ours']} / {row['llama.cpp']} = **{row['ratio']}**" for row in groups.values())]
        for run, groups in runs_of("decoders", machine).items()
    )
    return markdown(
        ["File", "Prompt", "Threads", "Prompt, tokens/s", "Decoding, tokens/s", "Peak memory, MB"], rows, 1
    )


def pytorch(machine: str) -> str:
    runs = runs_of("pytorch", machine)
    ways = list(dict.fromkeys(way for groups in runs.values() for way in groups))
    rows = [
        [*run, groups[ways[0]]["eager ms"], *(groups[way]["ratio"] if way in groups else "–" for way in ways)]
        for run, groups in runs.items()
    ]
    by_way = [[groups[way] for groups in runs.values() if way in groups] for way in ways]
    means = (statistics.geometric_mean(float(row["ratio"]) for row in each) for each in by_way)
    errors = (max((row["error"] for row in each), key=float) for each in by_way)
    rows.append(["Geometric mean", "", "", "", *(f"**{mean:.2f}**" for mean in means)])
    rows.append(["Largest relative error", "", "", "", *errors])
    return markdown(["Model", "Input", "Threads", "Eager, ms", *ways], rows, 2)
