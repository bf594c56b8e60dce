"""Builds the examples outside the checkout, in each way that a user can get the library."""

import os
import shutil

import pytest
from shell import ROOT, VERSION_1_FILE, run


@pytest.fixture(scope="module", params=["shared", "static"])
def kind(request):
    return f"-DBUILD_SHARED_LIBS={'ON' if request.param == 'shared' else 'OFF'}"


@pytest.fixture(scope="module")
def prefix(kind, repository, tmp_path_factory):
    """An installation that has been moved, and whose build is gone."""
    folder = tmp_path_factory.mktemp("installation")
    build = repository / "build/release"
    run(
        "cmake",
        "--preset",
        "release",
        kind,
        "-DCMAKE_INSTALL_LIBDIR=lib",
        os.environ["CMAKE_ARGS"],
        cwd=repository,
    )
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", folder / "first")
    shutil.rmtree(build)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def project(tmp_path):
    for file in (
        "tests/install/consumer/CMakeLists.txt",
        "examples/embedding_table.cpp",
        "examples/packed_layer.c",
    ):
        shutil.copy(ROOT / file, tmp_path)
    return tmp_path


def check_examples(folder, **variables):
    assert "step 100" in run(folder / "embedding_table", **variables)
    assert run(folder / "packed_layer", VERSION_1_FILE, "int4", "bias", **variables).startswith("0 27 0 ")


def build_and_check(project, *options):
    run("cmake", "-S", project, "-B", project / "build", *options)
    run("cmake", "--build", project / "build")
    check_examples(project / "build")


def test_find_package(kind, prefix, project):
    assert (prefix / "lib/liboarlock.so").exists() == kind.endswith("ON")
    build_and_check(project, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_pkg_config(prefix, project):
    flags = run(
        "pkg-config", "--cflags", "--libs", "oarlock", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    ).split()
    run("c++", "-std=c++20", "embedding_table.cpp", "-o", "embedding_table", *flags, cwd=project)
    run("cc", "-std=c99", "packed_layer.c", "-o", "packed_layer", *flags, cwd=project)
    check_examples(project, LD_LIBRARY_PATH=prefix / "lib")


def test_the_installed_command(prefix):
    assert "Verified" in run(prefix / "bin/oarlock", "inspect", "--verify", VERSION_1_FILE)
    assert str(prefix / "lib/liboarlock_blas.so") in run(
        prefix / "bin/oarlock", "run", "--", "cat", "/proc/self/maps"
    )


def test_fetch_content(kind, repository, project):
    build_and_check(project, kind, f"-DOARLOCK_URL={repository.as_uri()}")
