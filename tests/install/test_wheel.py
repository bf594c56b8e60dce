"""The one wheel, with no compiler at hand, beside the oldest and the newest of all that it depends on."""

import json
import re
import zipfile

import pytest
from shell import BUILD, ROOT, run

# Each bound in pyproject.toml, from "dependencies" on.
BOUNDS = dict(
    re.findall(r'"([\w-]+)>=([\d.]+)"', (ROOT / "pyproject.toml").read_text().split("dependencies")[1])
)
PYTHON, TORCH = (
    re.search(rf'{name}>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    for name in ('requires-python = "', "torch")
)
# What conda-forge installs, and then pip. That PyTorch is small, and calls MKL dynamically.
AGES = {
    "oldest": (
        [f"python={PYTHON}", f"pytorch={TORCH}=cpu_mkl*"],
        [f"{name}=={at}.*" for name, at in BOUNDS.items()],
    ),
    "newest": (["python", "pytorch=*=cpu_mkl*"], ["--upgrade", *BOUNDS]),
}
TESTS = ("docs", "layers", "products", "linalg", "weights", "vectors", "attention")
TEST_PACKAGES = ("pytest", "hypothesis", "safetensors", "transformers", "psutil")
PYTEST = ("-m", "pytest", "-q", "-p", "no:cacheprovider")


@pytest.fixture(scope="module", params=AGES)
def programs(request, distributions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda") / request.param
    conda, pip = AGES[request.param]
    run(
        "micromamba",
        "create",
        "--yes",
        "--quiet",
        "--prefix",
        folder,
        "--channel",
        "conda-forge",
        "pip",
        *conda,
    )
    packages = (*pip, distributions["wheel"], *TEST_PACKAGES)
    run(folder / "bin/python", "-m", "pip", "install", "--only-binary=:all:", *packages, PATH=folder / "bin")
    return folder / "bin"


def test_the_manual_and_the_operations_run(programs, tmp_path):
    files = [ROOT / f"tests/python/test_{name}.py" for name in TESTS]
    plugin = BUILD / "tests/backends/cuda/libsimulated_device.so"
    report = run(
        programs / "python", *PYTEST, *files, cwd=tmp_path, PATH=programs, OARLOCK_CUDA_PLUGIN=plugin
    )
    assert "skipped" not in report


def test_converted_models_work(programs, tmp_path):
    # Old releases of PyTorch cannot compile today's transformers, converted or not.
    selection = ("--ignore", ROOT / "tests/torch/test_checkpoints.py", "-k", "not test_compile_and_export")
    run(programs / "python", *PYTEST, ROOT / "tests/torch", *selection, cwd=tmp_path, PATH=programs)


def test_pytorch_reaches_the_drop_in(programs, tmp_path):
    program = """
import torch
a, b = torch.randint(-3, 4, (2, 4, 50, 50))
for dtype in torch.float32, torch.float64:
    assert (a[0].to(dtype) @ b[0].to(dtype) == a[0] @ b[0]).all()
    assert (a[0].to(dtype) @ b[0, 0].to(dtype) == a[0] @ b[0, 0]).all()
    assert (a.to(dtype) @ b.to(dtype) == a @ b).all()
"""
    trace = tmp_path / "trace.jsonl"
    run(programs / "oarlock", "run", "--", programs / "python", "-c", program, OARLOCK_TRACE=trace)
    assert {"gemm", "gemv"} <= {json.loads(line)["op"] for line in trace.read_text().splitlines()}


def test_the_wheel_is_manylinux_on_the_stable_abi(distributions):
    assert "-cp310-abi3-manylinux" in distributions["wheel"].name


def test_the_wheel_needs_only_the_c_and_cpp_runtimes(distributions, tmp_path):
    zipfile.ZipFile(distributions["wheel"]).extractall(tmp_path)
    binaries = [*tmp_path.rglob("*.so"), tmp_path / "oarlock/bin/oarlock"]
    dynamic = run("readelf", "--dynamic", *binaries)
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?(.*?)\.so", dynamic))
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "oarlock",
        "c",
        "m",
        "dl",
        "pthread",
        "stdc++",
        "gcc_s",
    }
    assert "oarlock" in needed
