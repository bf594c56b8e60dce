"""NumPy and PaddlePaddle from PyPI, unchanged, on our libraries."""

import importlib.util
import re
import sys
from pathlib import Path

import numpy as np
from support import BUILD, MKLML, exports, run, traced_operations


def test_numpy_passes_its_own_tests(tmp_path):
    trace = tmp_path / "trace.jsonl"
    tests = Path(np.__file__).parent / "_core/tests"
    selection = "(matmul or dot or inner or matvec or vecmat) and not huge and not big_stride"
    result = run(
        BUILD / "oarlock",
        "run",
        "--",
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        selection,
        tests / "test_multiarray.py",
        tests / "test_ufunc.py",
        cwd=tmp_path,
        OARLOCK_TRACE=trace,
    )
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 200
    assert {"gemm", "gemv", "dot"} <= traced_operations(trace)


def test_every_name_that_paddle_looks_up_is_there():
    package = Path(importlib.util.find_spec("paddle").origin).parent
    header = (package / "include/paddle/phi/backends/dynload/mklml.h").read_text()
    names = set(re.findall(r"(?:__macro|_WRAP)\(([^_]\w+)\)", header))
    assert len(names) > 60
    assert names <= exports(MKLML)


def test_paddle_gets_the_results_of_its_own_library(tmp_path):
    program = Path(__file__).with_name("paddle_program.py")
    trace = tmp_path / "trace.jsonl"
    own = run(sys.executable, program, tmp_path / "own.npz")
    ours = run(
        sys.executable, program, tmp_path / "ours.npz", FLAGS_mklml_dir=MKLML.parent, OARLOCK_TRACE=trace
    )
    # Paddle falls back to its own library in silence.
    assert "paddle/libs" in own.stdout
    assert ours.stdout.split()[-1:] == [str(MKLML.resolve())]
    assert {"gemm", "matmul", "erf"} <= traced_operations(trace)

    expected, actual = np.load(tmp_path / "own.npz"), np.load(tmp_path / "ours.npz")
    assert actual["losses"][-1] < actual["losses"][0] / 2
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4, atol=1e-4, err_msg=name)
