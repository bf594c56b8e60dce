"""Installs the Python package in new environments outside the checkout, in each way that pip can get it."""

import os
import re
import subprocess
import sys

import pytest
from shell import VERSION_1_FILE, run

PROGRAM = """
import numpy as np, oarlock
weight = oarlock.pack([[1.0, 2.0]], "bf16")
assert oarlock.linear([3, 4], weight) == 11
assert (oarlock.linalg.inv(2 * np.eye(100, dtype=complex)) == np.eye(100) / 2).all()
print(open("/proc/self/maps").read())
"""

# With the build folder and the compiler's name of the checkout's own build, ccache has the library's objects.
BUILD = {
    "SKBUILD_BUILD_DIR": "build/release",
    "CXX": os.environ.get("CXX", "c++"),
    "SKBUILD_CMAKE_ARGS": "-DOARLOCK_BUILD_CUDA=OFF",
}


@pytest.fixture(scope="module", params=["git", "sdist", "wheel"])
def environment(request, repository, distributions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    source = distributions.get(request.param, f"git+{repository.as_uri()}")
    run(folder / "bin/pip", "install", source, **BUILD)
    return folder


def test_it_runs_on_its_own_libraries(environment):
    mapped = set(
        re.findall(
            r"/\S*(?:oarlock|blas|lapack|hwy)\S*", run(environment / "bin/python", "-c", PROGRAM, cwd="/")
        )
    )
    assert any(file.endswith("scipy_openblas32/lib/libscipy_openblas.so") for file in mapped)
    assert all(file.startswith(str(environment)) for file in mapped)


def test_the_command_and_the_drop_in_libraries(environment):
    command = environment / "bin/oarlock"
    assert "Verified" in run(command, "inspect", "--verify", VERSION_1_FILE)
    folder = run(
        environment / "bin/python", "-c", "import oarlock; print(oarlock.library_dir())", cwd="/"
    ).strip()
    assert f"{folder}/liboarlock_blas.so" in run(command, "run", "--", "cat", "/proc/self/maps")
    assert f"{folder}/" in run("ldd", f"{folder}/oarlock/paddle/libmklml_intel.so")
    # On a bare machine, the search for a LAPACK ends at this name.
    run(command, "run", "--", "true", OARLOCK_BACKEND="libscipy_openblas.so")


def test_a_type_checker_sees_the_types(environment, tmp_path):
    (tmp_path / "user.py").write_text(
        "import oarlock\n"
        "weight = oarlock.pack([[1.0]], 'int8')\n"
        "reveal_type(oarlock.linalg.svd([[1.0]]).S.shape)\n"
        "oarlock.linear([1.0], weight, activation='swish')\n"
        "def rank(array: oarlock.DeviceArray) -> str: return array.ndim\n"  # Only the built stub says int.
    )
    mypy = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        environment / "bin/python",
        "user.py",
    ]
    report = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert re.findall(r"user.py:(\d): error", report) == ["4", "5"], report
    assert "tuple[" in report
