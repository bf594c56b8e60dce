"""Runs the tests that the installed NumPy ships against Oarlock's functions."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import run_python

LINALG = "cholesky det eig eigh eigvals eigvalsh inv lstsq matmul pinv qr slogdet solve svd svdvals"


@pytest.mark.parametrize(
    ("paths", "functions"),
    [
        (["linalg/tests", "matrixlib/tests/test_matrix_linalg.py"], LINALG),
        (["_core/tests/test_multiarray.py::TestMatmul"], "matmul"),
    ],
    ids=["linalg", "matmul"],
)
def test_numpy_accepts_our_functions(paths, functions, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    tests = [f"{Path(np.__file__).parent}/{path}" for path in paths]
    report = run_python(
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--disable-warnings",
        "-pno:cacheprovider",
        "-pnumpy_plugin",
        *tests,
        cwd=tmp_path,
        timeout=900,
    )
    print(report)
    assert re.search(r"tests called Oarlock: (.*)", report)[1] == functions
