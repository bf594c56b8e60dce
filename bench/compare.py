"""Compares Oarlock with the fastest peer on each case of a suite."""

import argparse
import dataclasses
import importlib
import json
import math
import pkgutil
import re
import statistics
from contextlib import ExitStack, closing
from pathlib import Path

from chart import draw
from harness import Contender, Result, Suite, commands, environment_for, measure


def all_suites() -> dict[str, Suite]:
    """Each module in suites/ has a dictionary SUITES."""
    suites: dict[str, Suite] = {}
    for module in pkgutil.iter_modules([str(Path(__file__).parent / "suites")]):
        suites |= importlib.import_module(f"suites.{module.name}").SUITES
    return suites


def time_text(seconds: float) -> str:
    for unit, scale in ("ms", 1e3), ("µs", 1e6):
        if seconds * scale >= 1:
            return (
                f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"
            )
    return f"{seconds * 1e9:.3g} ns"


def row(cells: list[str]) -> str:
    return f"| {cells[0]:<30} | " + " | ".join(f"{cell:>9}" for cell in cells[1:]) + " |"


def result_row(result: Result, peers: tuple[str, ...]) -> str:
    times = [
        time_text(result.peers[name]) + ("!" if name in result.wrong else "") if name in result.peers else ""
        for name in peers
    ]
    ratio = "" if math.isnan(result.ratio) else f"{result.ratio:.2f}"
    share = "" if math.isnan(result.limit) else f"{result.limit / result.ours:.0%}"
    return row([result.case.label, time_text(result.ours), *times, ratio, share])


def run_suite(name: str, suite: Suite, arguments: argparse.Namespace) -> list[Result]:
    environment = environment_for(arguments.threads, arguments.avx2)
    programs = commands(arguments.build, arguments.peers)
    with ExitStack() as stack:

        def start(contender: str) -> Contender:
            return stack.enter_context(closing(Contender(programs[contender], environment)))

        ours = start(arguments.ours)
        peers = {peer: start(peer) for peer in suite.peers}
        limits = {limit: start(limit) for limit in ("peak", "read")}
        print(f"\n## {name}, threads: {arguments.threads}\n")
        for contender in (limits["peak"], ours, *peers.values()):
            print("-", contender.ask("about"))
        header = ["case", arguments.ours, *suite.peers, "ratio", "of limit"]
        print("", row(header), row(["---"] + ["--:"] * (len(header) - 1)), sep="\n")

        results = []
        for case in suite.cases:
            if re.search(arguments.only, case.label):
                results.append(measure(case, ours, peers, limits, arguments.rounds))
                print(result_row(results[-1], suite.peers), flush=True)

    if ratios := [result.ratio for result in results if not math.isnan(result.ratio)]:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}.")
    if any(result.wrong for result in results):
        print("! marks a peer whose result was wrong. Its time still counts.")
    return results


def main() -> None:
    suites = all_suites()
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=suites, help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose label matches")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    parser.add_argument("--ours", choices=("oarlock", "dropin"), default="oarlock", help="the API to time")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results too")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the first suite's ratios too")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    names = [arguments.suite] if arguments.suite else list(suites)
    results = {name: run_suite(name, suites[name], arguments) for name in names}
    if arguments.json:
        arguments.json.write_text(json.dumps(results, default=dataclasses.asdict, indent=1))
    if arguments.chart:
        title = f"The {names[0]} suite, threads: {arguments.threads}"
        draw(results[names[0]], title, arguments.chart)


if __name__ == "__main__":
    main()
