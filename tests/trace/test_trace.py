"""OARLOCK_TRACE, and the commands that go with back ends, as a user runs them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(os.environ["OARLOCK_BUILD_DIR"])
OARLOCK = BUILD / "oarlock"
PROGRAM = BUILD / "tests/bin/traced_program"


def run(*command, status=0, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == (status == 0), result.stdout + result.stderr
    return result


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "calls é.jsonl"
    run(PROGRAM, OARLOCK_TRACE=path)
    return path


def test_a_file_gets_the_programs_own_calls_that_succeed(trace):
    records = [json.loads(line) for line in trace.read_text().splitlines()]
    assert [record["op"] for record in records] == [
        "fill",
        "gemm",
        "gemm",
        "gemm",
        "pack",
        "linear",
        "axpy",
        "inv",
        "average",
        "exp",
    ]
    assert [record["backend"] for record in records[1:4]] == ["native", "native", "openblas"]
    assert records[1]["operands"][1] == {"dtype": "f32", "shape": [3, 2], "strides": [1, 3]}
    assert records[1]["alpha"] == 2
    assert all(record["ns"] > 0 for record in records)


def test_the_summary_counts_each_call_once_across_a_fork():
    summary = run(PROGRAM, OARLOCK_TRACE=1).stderr
    assert (
        len(
            re.findall(
                r"^ +2 +[\d.]+ +gemm +native +f32\[2, 3\] f32\[3, 2\] f32\[2, 2\] +\(tiny.*\)$",
                summary,
                re.MULTILINE,
            )
        )
        == 1
    )
    assert summary.count(" exp ") == 1


@pytest.mark.parametrize("setting", ["", "0"])
def test_off(setting):
    assert run(PROGRAM, OARLOCK_TRACE=setting).stderr == ""


def test_a_file_that_cannot_be_written_is_an_error(tmp_path):
    assert "OARLOCK_TRACE is" in run(PROGRAM, status=1, OARLOCK_TRACE=tmp_path / "no/such/folder").stderr


def test_replay(trace):
    # As an editor on Windows would save it.
    trace.write_text(trace.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    before = trace.read_bytes()
    report = run(OARLOCK, "bench", "--replay", trace, OARLOCK_TRACE=trace).stdout
    assert re.search(r"native +openblas", report)
    assert re.search(r"^gemm .*\[2, 3\].* 3 ", report, re.MULTILINE)
    assert re.search(r"^inv ", report, re.MULTILINE)
    assert re.search(r"Left out: .*average", report)
    assert re.search(r"Fastest: \w+", report)
    assert trace.read_bytes() == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"op":"gemm","thre', "line 2 is not a traced call"),
        ("[1]", "line 2 is not a traced call"),
        ('{"op":"dot","threads":1,"operands":[]}', "line 2: an operand is missing"),
        (
            '{"op":"asum","threads":1,"operands":[{"dtype":"f32","shape":[1000000000000],"strides":[1]}]}',
            "limit of 4 GB",
        ),
    ],
)
def test_replay_of_a_bad_file(trace, line, words):
    trace.write_text(trace.read_text().splitlines()[0] + "\n" + line)
    assert words in run(OARLOCK, "bench", "--replay", trace, status=1).stderr


def test_info_lists_the_libraries():
    assert re.search(r"openblas +0\.3\.\d+ +32-bit +/.*libopenblas", run(OARLOCK, "info").stdout)
    assert re.search(
        r"^CUDA: +(cuda:0 |there is no CUDA (plug-in|driver|device))",
        run(OARLOCK, "info").stdout,
        re.MULTILINE,
    )


def test_run_preloads_and_passes_everything_on():
    program = (
        "import ctypes, os, sys; ctypes.CDLL(None).oarlock_blas_version; "
        "print(os.environ['LD_PRELOAD'], sys.argv[1:]); sys.exit(7)"
    )
    result = run(
        OARLOCK,
        "run",
        "--",
        sys.executable,
        "-c",
        program,
        "--help",
        "a b",
        "[1,2]",
        status=7,
        LD_PRELOAD="libm.so.6",
    )
    assert result.returncode == 7
    assert result.stdout.endswith("liboarlock_blas.so:libm.so.6 ['--help', 'a b', '[1,2]']\n")
    assert run(OARLOCK, "run", "--", "/no/such/program", status=127).returncode == 127
    assert (
        "OARLOCK_BACKEND is 'nonsense'"
        in run(OARLOCK, "run", "--", "true", status=1, OARLOCK_BACKEND="nonsense").stderr
    )
