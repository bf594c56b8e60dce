"""Runs clang-format, clang-tidy, ruff, mypy and a check of includes on the sources, or on the files named."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
C_FAMILY = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"}
# A folder of src/ may include only itself and those before it.
LAYERS = (
    "core",
    "threads",
    "trace",
    "formats",
    "kernels",
    "weights",
    "product",
    "attention",
    "convolution",
    "backends",
    "ops",
    "linalg",
    "io",
    "c_api",
)


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def project_files() -> list[Path]:
    listing = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    return [ROOT / name for name in listing.splitlines() if (ROOT / name).exists()]


def sources_in(unit: Path) -> list[Path]:
    """CMake compiles several sources through one file that includes them."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', unit.read_text())]


def clang_tidy_passes(files: list[Path], build: Path) -> bool:
    commands = {
        Path(entry["file"]): entry for entry in json.loads((build / "compile_commands.json").read_text())
    }
    # A kernel source is compiled for each instruction set. Checking the last and widest is enough.
    unit_of = {source: unit for unit in commands for source in sources_in(unit)}
    units = {unit_of[file] for file in files if file in unit_of and file.suffix != ".cu"}
    longest_first = sorted(
        units, key=lambda unit: -sum(source.stat().st_size for source in sources_in(unit) if source.exists())
    )
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        # clang rejects g++'s options for tuning.
        database = re.sub(r" -(fsched|mstringop)[\w=-]+", "", json.dumps(list(commands.values())))
        Path(folder, "compile_commands.json").write_text(database)
        tidy = ("clang-tidy", "--quiet", "-p", folder, "--extra-arg=-Wno-unknown-warning-option")
        results = []
        for result in pool.map(lambda unit: passes(*tidy, unit), longest_first):
            results.append(result)
            if len(results) % 10 == 0:
                print(f"lint: clang-tidy has read {len(results)} of {len(units)}", flush=True)
    return all(results)


def mypy_passes(files: list[Path], build: Path) -> bool:
    """The build writes `_core.pyi`. The sources come first in the path, so that reports name them."""
    path = os.pathsep.join(str(tree / "python") for tree in (ROOT, build))
    has_stub = passes("cmake", "--build", build, "--parallel", str(os.cpu_count()), "--target", "_core_stub")
    return has_stub and passes("env", f"MYPYPATH={path}", sys.executable, "-m", "mypy", *files)


def includes_go_one_way(files: list[Path]) -> bool:
    faults = []
    for file in files:
        top, *rest = file.relative_to(ROOT).parts
        if top == "tests":
            continue
        allowed = LAYERS[: LAYERS.index(rest[0]) + 1] if top == "src" else ()
        included = re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE)
        faults += [
            f"{file}: may not include {name}/" for name in included if name in LAYERS and name not in allowed
        ]
    for fault in faults:
        print(fault)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fix", action="store_true", help="reformat instead of checking")
    parser.add_argument("files", nargs="*", type=Path)
    arguments = parser.parse_args()

    files = [file.resolve() for file in arguments.files] or project_files()
    c_family = [file for file in files if file.suffix in C_FAMILY]
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]
    ruff = (sys.executable, "-m", "ruff")

    results = []
    if arguments.fix:
        if c_family:
            results += [passes("clang-format", "-i", *c_family)]
        if python:
            results += [passes(*ruff, "format", *python), passes(*ruff, "check", "--fix", *python)]
    else:
        if c_family:
            results += [passes("clang-format", "--dry-run", "--Werror", *c_family)]
            results += [includes_go_one_way(c_family), clang_tidy_passes(c_family, arguments.build)]
        if python:
            results += [passes(*ruff, "format", "--check", *python), passes(*ruff, "check", *python)]
        if typed:
            results += [mypy_passes(typed, arguments.build)]
    print("lint: clean" if all(results) else "lint: failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
