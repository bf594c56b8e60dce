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

ENCODERS = ("MiniLM", "DINOv2-small", "Whisper-tiny", "wav2vec2-base", "ResNet-50")
RIVALS = {
    "exact": ("OpenVINO f32", "ONNX Runtime", "torch.compile", "Eager"),
    "int16": ("OpenVINO default", "OpenVINO f32", "Eager bf16", "Not compiled int16"),
    "int8": ("OpenVINO int8", "Eager int8"),
}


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

    ways = ["Eager", "Eager bf16", *(f"Oarlock {how}" for how in ("exact", "int16", "int8"))]
    ways += [f"OpenVINO {how}" for how in ("f32", "default", "int8")]
    runs = runs_of("pytorch", machine)
    rows = ([*run, *(cell(groups.get(way)) for way in ways)] for run, groups in runs.items())
    return markdown(["Model", "Input", "Threads", *ways], rows, 2)


def encoder_runs(machine: str, threads: int) -> list[dict[str, records.Row]]:
    """The six that every rival runs, and to a sane result."""
    runs = runs_of("pytorch", machine).items()
    return [groups for (model, _, count), groups in runs if model in ENCODERS and count == str(threads)]


def rivals(machine: str) -> str:
    def cell(runs: list[dict[str, records.Row]], ours: str, rival: str) -> str:
        ratios = [float(each[rival]["ms"]) / float(each[ours]["ms"]) for each in runs if rival in each]
        return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else "–"

    rows = (
        [ours, rival, *(cell(encoder_runs(machine, threads), f"Oarlock {ours}", rival) for threads in (1, 2))]
        for ours, its_rivals in RIVALS.items()
        for rival in its_rivals
    )
    return markdown(["Compiled", "Over", "One thread", "Two threads"], rows, 2)
