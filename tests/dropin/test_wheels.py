"""SciPy's wheel and threadpoolctl, which know nothing of the drop-in."""

import os
import sys

import pytest
from support import BLAS, run, traced_operations


def test_scipy_reaches_the_drop_in(tmp_path):
    script = """
import numpy as np, scipy.linalg.blas as blas
for gemm in blas.sgemm, blas.dgemm:
    assert (gemm(2, np.ones((70, 60)), np.ones((60, 50))) == 120).all()
assert (blas.dgemv(1, np.ones((70, 60)), np.ones(60)) == 60).all()
"""
    run(sys.executable, "-c", script, LD_PRELOAD=BLAS, OARLOCK_TRACE=tmp_path / "trace")
    assert {"gemm", "gemv"} <= traced_operations(tmp_path / "trace")


def workers_after(limits, first="", **variables):
    script = f"""
{first}
import numpy as np, pathlib, threadpoolctl
for limit in {limits}:
    with threadpoolctl.threadpool_limits(limit):
        assert (np.ones((512, 512)) @ np.ones((512, 512)) == 512).all()
    print(len(list(pathlib.Path("/proc/self/task").iterdir())))
"""
    counts = run(sys.executable, "-c", script, LD_PRELOAD=BLAS, OARLOCK_NUM_THREADS=3, **variables).stdout
    return [int(count) for count in counts.split()]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) == 1, reason="the host's BLAS has no lower count to take")
def test_threadpoolctl_limits_the_drop_in():
    limited, free = workers_after((1, None), OPENBLAS_NUM_THREADS=2)
    assert free == limited + 2


def test_our_variable_still_outranks_that_of_the_hosts_blas():
    assert workers_after((None,), OPENBLAS_NUM_THREADS=1) == [3]


def test_a_main_thread_that_openmp_has_pinned_is_no_limit():
    assert workers_after((None,), "import ctypes; ctypes.CDLL('libgomp.so.1')", OMP_PROC_BIND="true") == [3]
