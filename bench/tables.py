"""Lays the recorded results out as the manual's tables."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import records

DECODER_HEADER = [
    "File",
    "Prompts",
    "Threads",
    "Prompt, tokens/s",
    "Decoding, tokens/s",
    "Peak memory, MB",
    "Error",
]


class Line(NamedTuple):
    """Some cases of a suite: those of the groups named, or all."""

    title: str
    suite: str
    groups: tuple[str, ...] = ()

    def ratios(self, setting: records.Setting) -> list[float]:
        rows = setting.read(self.suite)
        return [
            float(row["ratio"])
            for row in rows
            if row["ratio"] and (not self.groups or row["group"] in self.groups)
        ]


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(header: list[str], rows: Iterable[list[str]], text_columns: int) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(header) - text_columns)
    return "\n".join((line(header), rule, *map(line, rows)))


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


def rounded(figure: str) -> str:
    return f"{float(figure):,.0f}" if float(figure) >= 100 else figure


def decoder_cells(groups: dict[str, records.Row]) -> list[str]:
    def cell(row: records.Row) -> str:
        theirs = f"{rounded(row['best'])} ({rounded(row['default'])})"
        return f"{rounded(row['ours'])} / {theirs} = **{row['ratio']}**"

    prompt = groups["prompt"]
    return [*map(cell, groups.values()), f"{prompt['our error']} / {prompt['their error']}"]


def decoders(machine: str) -> str:
    runs = runs_of("decoders", machine)
    return markdown(DECODER_HEADER, ([*run, *decoder_cells(groups)] for run, groups in runs.items()), 2)


def pytorch(machine: str) -> str:
    def cell(row: records.Row | None) -> str:
        if not row:
            return "–"
        return rounded(row["ms"]) + f" / {row['error']}" * (row["group"] != "Eager")

    runs = runs_of("pytorch", machine)
    ways = list(dict.fromkeys(way for groups in runs.values() for way in groups))
    rows = ([*run, *(cell(groups.get(way)) for way in ways)] for run, groups in runs.items())
    return markdown(["Model", "Input", "Threads", *ways], rows, 2)
