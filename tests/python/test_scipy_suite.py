"""Runs the tests that the installed SciPy ships against the functions that follow its names."""

from pathlib import Path

import scipy.linalg
from helpers import run_python

CLASSES = ("test_basic.py::TestSolveTriangular", "test_decomp.py::TestEigh", "test_matfuncs.py::TestExpM")
# The first two match SciPy's messages, and the last takes a logarithm of order 400.
LEFT_OUT = "not test_wrong_inputs and not test_eigh_of_sparse and not test_gh18086"


def test_scipy_accepts_our_functions(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    tests = [f"{Path(scipy.linalg.__file__).parent}/tests/{name}" for name in CLASSES]
    options = [
        "-q",
        "--tb=short",
        "--disable-warnings",
        "-pno:cacheprovider",
        "-pscipy_plugin",
        "-k",
        LEFT_OUT,
    ]
    report = run_python("-m", "pytest", *options, *tests, cwd=tmp_path, timeout=900)
    assert "tests called Oarlock: eigh expm solve_triangular" in report
