"""Times examples/decoder beside llama.cpp on GGUF files of SmolLM2-135M, in processes that take turns."""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

import records
from harness import environment_for

FIGURES = {"prompt_speed": "prompt", "decode_speed": "decoding", "megabytes": "memory"}


def run(command: list[object], threads: int) -> dict[str, float]:
    environment = environment_for(threads, avx2=False)
    del environment["GLIBC_TUNABLES"]  # It keeps freed memory, and these run as their users run them.
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        report: dict[str, float] = json.load(process.stdout)
        return report | {"megabytes": os.wait4(process.pid, 0)[2].ru_maxrss / 1024}


def compare(model: Path, length: int, arguments: argparse.Namespace) -> list[records.Row]:
    tokens = ",".join(map(str, random.Random(1).choices(range(100, 40000), k=length)))
    ours = [arguments.build / "decoder", model, "--tokens", tokens, "--generate", 65, "--arithmetic", "int8"]
    theirs = [arguments.build / "bench/bench_llama", model, tokens, 65, arguments.threads]
    commands = [[*ours, "--threads", arguments.threads, "--json"]]
    commands += [[*theirs, flash, repack] for flash in (0, 1) for repack in arguments.repack]
    reports = defaultdict(list)
    for _, (number, command) in itertools.product(range(arguments.rounds), enumerate(commands)):
        reports[number].append(run(command, arguments.threads))
    rows = []
    for figure, group in FIGURES.items():
        mine, *others = (statistics.median(each[figure] for each in runs) for runs in reports.values())
        best = min(others) if figure == "megabytes" else max(others)
        figures = {"ours": f"{mine:.0f}", "llama.cpp": f"{best:.0f}", "ratio": f"{mine / best:.2f}"}
        kind = model.stem.rpartition("-")[2]
        rows.append({"case": f"{kind}, {length}, {group}", "group": group} | figures)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench decoders", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--types", nargs="+", default=["Q4_0", "Q8_0", "Q4_K_M"])
    parser.add_argument("--prompts", nargs="+", type=int, default=[256, 2048])
    parser.add_argument("--repack", nargs="+", type=int, default=[1, 0], help="llama.cpp's settings to try")
    records.add_flag(parser)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    print("Ours / llama.cpp's best setting for each figure.\n")
    print("| File | Prompt | Prompt, tokens/s | 64 more, tokens/s | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for kind, length in itertools.product(arguments.types, arguments.prompts):
        model = arguments.peers.with_name("models") / f"SmolLM2-135M-Instruct-{kind}.gguf"
        rows = compare(model, length, arguments)
        cells = (f"{row['ours']} / {row['llama.cpp']} = {row['ratio']} |" for row in rows)
        print(f"| {kind} | {length} |", *cells, flush=True)
        if arguments.record:
            records.Setting(arguments.record, arguments.threads).write("decoders", rows)


if __name__ == "__main__":
    main()
