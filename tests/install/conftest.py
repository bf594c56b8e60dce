import os
import shutil

import pytest
from shell import BUILD, ROOT, run


@pytest.fixture(scope="session", autouse=True)
def _share_the_compiler_cache(tmp_path_factory):
    """With paths made relative and the same warnings, ccache serves these builds from the checkout's own."""
    settings = (BUILD / "CMakeCache.txt").read_text()
    is_strict = "OARLOCK_WARNINGS_AS_ERRORS:BOOL=ON" in settings
    os.environ["CMAKE_ARGS"] = f"-DOARLOCK_WARNINGS_AS_ERRORS={'ON' if is_strict else 'OFF'}"
    os.environ["CMAKE_GENERATOR"] = "Ninja"
    os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = str(len(os.sched_getaffinity(0)))
    os.environ["TMPDIR"] = str(tmp_path_factory.mktemp("tmp"))
    if shutil.which("ccache"):
        os.environ["CCACHE_BASEDIR"] = str(tmp_path_factory.getbasetemp())
        os.environ["CMAKE_C_COMPILER_LAUNCHER"] = os.environ["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as it is now, committed to a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git", "init", "--initial-branch=main", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Test", cwd=copy)
    return copy


@pytest.fixture(scope="session")
def distributions(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(repository / "dev", "wheel", folder)
    return {"sdist": next(folder.glob("*.tar.gz")), "wheel": next(folder.glob("*.whl"))}
