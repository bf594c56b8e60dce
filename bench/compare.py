"""Compares Oarlock with the fastest peer on each case of a suite."""

import argparse
import dataclasses
import functools
import importlib
import json
import math
import pkgutil
import re
import statistics
from contextlib import ExitStack, closing
from pathlib import Path

import records
from harness import Contender, Result, Suite, commands, environment_for, measure
from machine import CoreProbe, Ticks, huge_page_share

POOR = 0.8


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
    return f"| {cells[0]:<38} | " + " | ".join(f"{cell:>9}" for cell in cells[1:]) + " |"


def result_row(result: Result, peers: tuple[str, ...]) -> str:
    times = [
        time_text(result.peers[name]) + ("!" if name in result.wrong else "") if name in result.peers else ""
        for name in peers
    ]
    ratio = "" if math.isnan(result.ratio) else f"{'~' if result.cores_were_shared else ''}{result.ratio:.2f}"
    share = "" if math.isnan(result.limit) else f"{result.limit / result.ours:.0%}"
    return row([result.case.label, time_text(result.ours), *times, ratio, share])


def recorded(result: Result) -> records.Row:
    return {
        "case": result.case.label,
        "group": result.case.group,
        "seconds": f"{result.ours:.3g}",
        "fastest peer": min(result.peers, key=result.peers.__getitem__),
        "ratio": f"{result.ratio:.3g}",
        "of limit": "" if math.isnan(result.limit) else f"{result.limit / result.ours:.2f}",
        "shared cores": "yes" if result.cores_were_shared else "",
    }


def summarize(results: list[Result]) -> None:
    print()
    for group in dict.fromkeys(result.case.group for result in results):
        ratios = [r.ratio for r in results if r.case.group == group and not math.isnan(r.ratio)]
        if ratios:
            poor = sum(ratio < POOR for ratio in ratios)
            print(
                f"{group or 'All'}: geometric mean {statistics.geometric_mean(ratios):.2f},",
                f"lowest {min(ratios):.2f}, {poor} of {len(ratios)} under {POOR}.",
            )
    if any(result.wrong for result in results):
        print("! marks a peer whose result was wrong. Its time still counts.")
    if any(result.cores_were_shared for result in results):
        print("~ marks a case during which the threads did not have a physical core each.")


def run_suite(name: str, suite: Suite, arguments: argparse.Namespace) -> list[Result]:
    suite = dataclasses.replace(suite, rounds=arguments.rounds or suite.rounds)
    cases = [case for case in suite.cases if re.search(arguments.only, case.label)]
    peers = tuple(peer for peer in suite.peers if any(peer in (case.peers or suite.peers) for case in cases))
    environment = environment_for(arguments.threads, arguments.avx2)
    programs = commands(arguments.build, arguments.peers, arguments.avx2)
    with ExitStack() as stack:

        def start(contender: str) -> Contender:
            return stack.enter_context(closing(Contender(programs[contender], environment)))

        other = functools.cache(start)
        ours = {api: start(api) for api in dict.fromkeys(case.ours or arguments.ours for case in cases)}
        entrants = [*ours.values(), *map(other, peers)]
        print(f"\n## {name}, threads: {arguments.threads}\n")
        for contender in (other("probe"), *entrants):
            print("-", contender.ask("about"))
        header = ["case", "ours", *peers, "ratio", "of limit"]
        print("", row(header), row(["---"] + ["--:"] * (len(header) - 1)), sep="\n")

        probe = CoreProbe(other("probe").ask, arguments.threads)
        began = Ticks.now()
        results = []
        for case in cases:
            results.append(measure(case, suite, ours[case.ours or arguments.ours], other, probe))
            if not suite.lists_worst_only:
                print(result_row(results[-1], peers), flush=True)
        if suite.lists_worst_only:
            for place, result in enumerate(sorted(results, key=lambda result: result.ratio)):
                if place < 10 or result.ratio < POOR:
                    print(result_row(result, peers))

        summarize(results)
        if arguments.record:
            rows = [recorded(result) for result in results if result.peers]
            records.Setting(arguments.record, arguments.threads, arguments.avx2).write(name, rows)
        shares = (huge_page_share(entrant.process.pid) for entrant in entrants)
        pages = ", ".join(f"{who} {share:.0%}" for who, share in zip([*ours, *peers], shares, strict=True))
        print(f"The host stole {(Ticks.now() - began).stolen_share:.1%} of the time. On huge pages: {pages}.")
    return results


def main() -> None:
    suites = all_suites()
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=suites, help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases whose label matches")
    parser.add_argument("--rounds", type=int, help="turns for each contender; by default, most suites take 7")
    parser.add_argument("--avx2", action="store_true", help="hold all but ONNX Runtime to AVX2")
    parser.add_argument("--ours", choices=("oarlock", "dropin"), default="oarlock", help="the API to time")
    records.add_flags(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results too")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the first suite's ratios too")
    arguments = parser.parse_args()

    names = [arguments.suite] if arguments.suite else list(suites)
    results = {name: run_suite(name, suites[name], arguments) for name in names}
    if arguments.json:
        arguments.json.write_text(json.dumps(results, default=dataclasses.asdict, indent=1))
    if arguments.chart:
        from chart import draw_layers  # Matplotlib takes a second to load.

        group = suites[names[0]].cases[0].group
        title = ", ".join(filter(None, (f"The {names[0]} suite", group, f"threads: {arguments.threads}")))
        draw_layers(
            [result for result in results[names[0]] if result.case.group == group], title, arguments.chart
        )


if __name__ == "__main__":
    main()
