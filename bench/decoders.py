"""Times llama.cpp on Oarlock beside each of its own settings, in processes that take turns."""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import records
import tables
from harness import environment_for
from language_models import FILES, File, Shelf, whole_or_absent

NEW_TOKENS = 32
# A contender that has run for this long has averaged out the machine's noise, and gets no more turns.
ENOUGH_SECONDS = 40
SETTINGS = {
    "default": [],
    "no flash": ["--no-flash"],
    "no repack": ["--no-repack"],
    "no flash or repack": ["--no-flash", "--no-repack"],
}
FIGURES = {"prompt": "prompt_speed", "decoding": "decode_speed", "memory": "megabytes"}
Report = dict[str, float]


class Work(NamedTuple):
    sequences: int
    length: int

    def __str__(self) -> str:
        return f"{self.sequences}×{self.length}"

    @property
    def tokens(self) -> str:
        return ",".join(map(str, random.Random(1).choices(range(100, 40000), k=self.length)))


WORK = {str(work): work for work in (Work(1, 512), Work(1, 4096), Work(8, 64))}


def run(command: list[object], threads: int) -> Report:
    environment = environment_for(threads, avx2=False)
    environment.pop("GGML_BACKEND_PATH", None)
    del environment["GLIBC_TUNABLES"]  # It keeps freed memory, and these run as their users run them.
    with tempfile.NamedTemporaryFile("r") as usage:
        # A child of our own would inherit this process's peak, which making a model raises.
        timed = ["time", "--format=%M %e", "--output", usage.name, *command, "--threads", threads]
        report: Report = json.loads(subprocess.check_output(list(map(str, timed)), env=environment))
        kilobytes, seconds = map(float, usage.read().split())
    return report | {"megabytes": kilobytes / 1024, "seconds": seconds}


def exact_logits(file: File, work: Work, shelf: Shelf, llama: Path) -> Path:
    """Those after the prompt, from llama.cpp with the file's weights, its cache and its sums in f32."""
    path = shelf.folder / f"{file.model}-{file.type}-{work.length}.logits"
    if not path.exists():
        with shelf.dequantized(file) as model, whole_or_absent(path) as target:
            command = [llama, model, "--tokens", work.tokens, "--no-flash", "--f32-cache", "--logits", target]
            run(command, len(os.sched_getaffinity(0)))
    return path


def measure(file: File, work: Work, arguments: argparse.Namespace) -> dict[str, Report]:
    """Each contender's median figures, and the relative error of its logits after the prompt."""
    shelf, llama = Shelf(arguments.peers.parent), arguments.build / "bench/bench_llama"
    expected = np.fromfile(exact_logits(file, work, shelf, llama), np.float32)
    job = [shelf.path_of(file), "--tokens", work.tokens, "--generate", NEW_TOKENS + 1]
    commands = {
        name: [llama, *job, "--sequences", work.sequences, *flags] for name, flags in SETTINGS.items()
    }
    backend = f"GGML_BACKEND_PATH={arguments.build / 'liboarlock_ggml.so'}"
    commands["ours"] = ["env", backend, *commands["default"]]
    reports: dict[str, list[Report]] = defaultdict(list)
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            if sum(report["seconds"] for report in reports[name]) < ENOUGH_SECONDS:
                with tempfile.TemporaryDirectory() as folder:
                    report = run([*command, "--logits", f"{folder}/logits"], arguments.threads)
                    logits = np.fromfile(f"{folder}/logits", np.float32, count=len(expected))
                error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
                reports[name].append(report | {"error": float(error)})
    return {
        name: {key: statistics.median(each[key] for each in runs) for key in (*FIGURES.values(), "error")}
        for name, runs in reports.items()
    }


def rows_of(file: File, work: Work, reports: dict[str, Report]) -> list[records.Row]:
    def row(group: str, figure: str) -> records.Row:
        best = (min if group == "memory" else max)(SETTINGS, key=lambda name: reports[name][figure])
        ours, theirs = reports["ours"], reports[best]
        return {
            "case": f"{file}, {work}, {group}",
            "group": group,
            "ours": f"{ours[figure]:.1f}",
            "best": f"{theirs[figure]:.1f}",
            "default": f"{reports['default'][figure]:.1f}",
            "ratio": f"{ours[figure] / theirs[figure]:.2f}",
            "our error": f"{ours['error']:.0e}",
            "their error": f"{theirs['error']:.0e}",
            "setting": best,
        }

    return [row(group, figure) for group, figure in FIGURES.items()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench decoders", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--files", default="", metavar="TEXT", help="only files whose names hold this")
    parser.add_argument("--prompts", nargs="+", choices=WORK, default=list(WORK))
    records.add_flags(parser)
    arguments = parser.parse_args()

    print("Ours / llama.cpp's best setting for each figure, with its default in brackets.\n")
    print(tables.markdown(tables.DECODER_HEADER, [], 2))
    for work in map(WORK.__getitem__, arguments.prompts):
        for file in (file for file in FILES if arguments.files in str(file)):
            rows = rows_of(file, work, measure(file, work, arguments))
            cells = tables.decoder_cells({row["group"]: row for row in rows})
            print(tables.line([str(file), str(work), str(arguments.threads), *cells]), flush=True)
            if arguments.record:
                records.Setting(arguments.record, arguments.threads).write("decoders", rows)


if __name__ == "__main__":
    main()
