"""What a vendor's library would do to its host. Each case has a process of its own."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, resource, threading
import numpy as np
import oarlock
from oarlock import linalg

def matrix(order, dtype=complex):
    return (np.random.default_rng(1).random((order, order)) + order * np.eye(order)).astype(dtype)

def inverts(a):
    return np.allclose(np.einsum("ij,j", linalg.inv(a), a[:, 0]), np.eye(len(a))[0])

def leave_room(megabytes):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), resource.RLIM_INFINITY))

oarlock.set_num_threads(2)
"""


def output_of(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def test_real_systems_and_small_complex_ones_load_no_library():
    script = """
        def libraries():
            with open("/proc/self/maps") as maps:
                return {line.split()[-1] for line in maps if "blas" in line or "lapack" in line}
        before, a = libraries(), matrix(300, float)
        with oarlock.use(lapack="native"):
            for m in (a, a[:16, :16] + 0j):
                linalg.cholesky_solve(linalg.cholesky(m), m), linalg.det(m), linalg.expm(m / 300)
                assert inverts(m)
            linalg.lstsq(a[:100, :3], a[:100, 0]), linalg.eigh(m), linalg.svd(m), linalg.qr(m)
        print(libraries() - before)
    """
    assert output_of(script) == "set()"


def test_a_small_stack_is_enough():
    script = """
        def work(order):
            with oarlock.use(lapack="openblas"):
                print(inverts(matrix(order)), inverts(matrix(order, float)), end=" ")
            print(inverts(matrix(order, float)))
        for kilobytes, order in (256, 150), (1024, 150), (2048, 600):
            threading.stack_size(kilobytes << 10)
            thread = threading.Thread(target=work, args=[order])
            thread.start(), thread.join()
    """
    assert output_of(script).split() == ["True"] * 9


def test_a_limit_on_threads_only_slows_a_call():
    script = """
        a = matrix(200)
        if os.getuid() == 0:
            os.setuid(65534)  # The limit does not bind root.
        resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
        with oarlock.use(lapack="system"):
            print(inverts(a))
    """
    assert output_of(script) == "True"


@pytest.mark.parametrize("megabytes", [8, 30, 120, 260])
def test_a_lack_of_memory_is_an_error_that_passes(megabytes):
    script = f"""
        a = matrix(200)
        row = np.einsum("i,ij", a[0], a)
        leave_room({megabytes})
        for call in (lambda: inverts(a), lambda: np.allclose(oarlock.matmul(a, a)[0], row)):
            try:
                assert call()
            except MemoryError:
                pass
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        print(inverts(a))
    """
    assert output_of(script) == "True"


def test_a_child_can_use_lapack_although_its_parents_threads_were_inside():
    script = """
        import signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        a, done = matrix(150), threading.Event()
        def work():
            while not done.is_set():
                assert inverts(a)
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        codes = []
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(100)
                os._exit(0 if inverts(a) else 1)
            codes.append(os.wait()[1])
        done.set()
        print(codes)
    """
    assert output_of(script) == str([0] * 10)
