"""Threads, signals, child processes and back ends."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import oarlock
import pytest
import threadpoolctl
from helpers import run_script
from numpy.testing import assert_array_equal


def work(weight, gradient):
    ones = np.ones((256, 256), np.float32)
    return oarlock.linear(ones, weight), oarlock.linalg.inv(2 * np.eye(200)), gradient.merge()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_multiprocessing(method):
    arguments = oarlock.pack(np.ones((256, 256)), "bf16"), oarlock.SelectedRows(3, [1, 1], [[1], [2]])
    with oarlock.use(threads=2):
        work(*arguments)
        with multiprocessing.get_context(method).Pool(2) as pool:
            results = pool.starmap_async(work, [arguments] * 2).get(timeout=120)
        results.append(work(*arguments))
    for product, inverse, merged in results:
        assert (product == 256).all()
        assert_array_equal(inverse, np.eye(200) / 2)
        assert merged.values.tolist() == [[3]]


def test_threadpoolctl():
    def ours():
        (entry,) = (entry for entry in threadpoolctl.threadpool_info() if entry["internal_api"] == "oarlock")
        return entry

    oarlock.set_num_threads(5)
    assert (ours()["num_threads"], ours()["version"]) == (5, oarlock.__version__)
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert oarlock.num_threads() == 1
    assert oarlock.num_threads() == 5
    oarlock.set_num_threads(0)


def test_no_thread_starts_before_it_is_needed_or_under_a_limit():
    script = """
        import os, numpy as np, threadpoolctl, oarlock
        a = np.ones((512, 512), np.float32)
        print(len(os.listdir("/proc/self/task")), "scipy_openblas32" in open("/proc/self/maps").read())
        for limit in 1, None:
            with threadpoolctl.threadpool_limits(limit):
                oarlock.matmul(a, a)
            print(len(os.listdir("/proc/self/task")))
    """
    assert run_script(script, OPENBLAS_NUM_THREADS=1, OARLOCK_NUM_THREADS=2).split() == [
        "1",
        "False",
        "1",
        "2",
    ]


@pytest.mark.parametrize("cpus", [sorted(os.sched_getaffinity(0)), [max(os.sched_getaffinity(0))]])
def test_openmp_binding_takes_no_cpu_away_and_taskset_does(cpus):
    script = f"""
        import ctypes, os
        os.sched_setaffinity(0, {cpus})
        ctypes.CDLL("libgomp.so.1")
        import numpy as np, oarlock
        print(oarlock.num_threads())
        with oarlock.use(threads=2):
            oarlock.matmul(np.ones((512, 512)), np.ones((512, 512)))
        (worker,) = set(map(int, os.listdir("/proc/self/task"))) - {{os.getpid()}}
        while os.sched_getaffinity(worker) != set({cpus}):  # It sets its own as it starts.
            os.sched_yield()
    """
    bound = run_script(script, OMP_PROC_BIND="true", OPENBLAS_NUM_THREADS=1)
    assert bound == run_script(script, OPENBLAS_NUM_THREADS=1)


def test_a_call_that_is_cut_into_pieces_has_the_same_bits_on_any_threads(random):
    x, w = random.standard_normal((3505, 2048), np.float32), random.standard_normal((2048, 2048), np.float32)
    weight = oarlock.pack(w)
    for call in (lambda: oarlock.linear_transposed(x, weight), lambda: oarlock.matmul(x[:, None], w)):
        with oarlock.use(threads=1):
            expected = call()
        with oarlock.use(threads=3):
            assert_array_equal(call(), expected)


def test_use_nests_and_holds_for_one_thread():
    default = oarlock.num_threads()
    with oarlock.use(threads=default + 1), ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyError), oarlock.use(threads=1):
            raise KeyError
        with oarlock.use(isa="portable"):
            assert oarlock.num_threads() == default + 1
        assert pool.submit(oarlock.num_threads).result() == default
    assert oarlock.num_threads() == default


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"backend": "nothing"}, RuntimeError),
        ({"lapack": "/no/such.so"}, RuntimeError),
        ({"threads": -1}, ValueError),
        ({"isa": "sse"}, ValueError),
    ],
)
def test_use_refuses_at_once(options, error):
    with pytest.raises(error, match=str(*options.values())), oarlock.use(**options):
        pytest.fail("the block ran")


def test_the_back_end_is_the_packages_openblas(tmp_path):
    script = """
        import numpy as np, oarlock
        with oarlock.use(backend="openblas"):
            assert (oarlock.matmul(np.ones((64, 64)), np.ones((64, 64))) == 64).all()
        print(oarlock.backends()[0].path)
    """
    assert "scipy_openblas32" in run_script(script, OARLOCK_TRACE=tmp_path / "trace")
    assert '"backend":"openblas"' in (tmp_path / "trace").read_text()


def test_mkl_loads_in_a_fresh_process():
    library = f"{os.environ.get('OARLOCK_PEERS')}/lib/libmkl_rt.so"
    if not os.access(library, os.R_OK):
        pytest.skip("MKL is installed by ./dev test --full")
    script = """
        import pickle, numpy as np, oarlock, pytest
        ones = np.ones((64, 64))
        weight = oarlock.pack(ones, vendor_format=True)
        print((oarlock.matmul(ones, ones) == 64).all(), (oarlock.linear(ones, weight) == 64).all())
        pytest.raises(TypeError, pickle.dumps, weight)
    """
    assert run_script(script, OARLOCK_BACKEND=library).split() == ["True", "True"]


def test_a_bad_setting_is_an_exception():
    script = """
        import oarlock
        try:
            oarlock.exp([1.0])
        except ValueError as error:
            print(error)
    """
    assert "OARLOCK_NUM_THREADS" in run_script(script, OARLOCK_NUM_THREADS="many")


def test_the_default_thread_count():
    def threads(**variables):
        blank = {"OARLOCK_NUM_THREADS": "", "OMP_NUM_THREADS": ""}
        return int(run_script("import oarlock; print(oarlock.num_threads())", **blank | variables))

    lists = Path("/sys/devices/system/cpu").glob("cpu*/topology/thread_siblings_list")
    cores = len({path.read_text() for path in lists}) or os.cpu_count()
    assert threads(OMP_NUM_THREADS="nonsense") == threads() <= cores
    assert threads(OMP_NUM_THREADS=1) == threads(OMP_NUM_THREADS="1,4") == 1
    assert threads(OMP_NUM_THREADS=1000) <= len(os.sched_getaffinity(0))
    assert threads(OMP_NUM_THREADS=1, OARLOCK_NUM_THREADS=3) == 3


def test_a_child_that_is_forked_amid_traced_first_calls_does_not_hang():
    script = """
        import os, signal, threading, numpy as np, oarlock
        a, done = np.ones((128, 128), np.float32), threading.Event()
        def call():
            return oarlock.matmul(a, a)[0, 0] == 128 and oarlock.linalg.svdvals(a)[0] > 127
        def repeat():
            while not done.is_set():
                call()
        threading.Thread(target=repeat).start()
        statuses = []
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(0 if call() else 1)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        print(set(statuses))
    """
    assert run_script(script, OARLOCK_TRACE=1, OARLOCK_NUM_THREADS=3) == "{0}\n"


def endless(shape):
    return np.broadcast_to(np.float32(1), shape)


LONG_CALLS = {
    "svdvals": lambda: oarlock.linalg.svdvals(
        np.broadcast_to(np.random.default_rng(1).random((32, 32)), (5 * 10**6, 32, 32))
    ),
    "eigvals": lambda: oarlock.linalg.eigvals(
        np.broadcast_to(np.random.default_rng(1).random((100, 100)), (10**5, 100, 100))
    ),
    "matmul": lambda: oarlock.matmul(endless((10**5, 16, 10**5)), endless((10**5, 10**5, 16))),
    "linear": lambda: oarlock.linear(endless((10**7, 10**5)), oarlock.pack(endless((16, 10**5)))),
    "one matrix": lambda: oarlock.matmul(endless((1000, 10**9)), endless((10**9, 1000))),
    "bytes": lambda: oarlock.gemm(
        *(np.broadcast_to(np.int8(0), shape) for shape in ((999, 10**9), (10**9, 999)))
    ),
    "grouped_gemm": lambda: oarlock.grouped_gemm([(endless((50, 10**8)), endless((10**8, 50)))] * 1000),
    "multi_linear": lambda: oarlock.multi_linear(
        endless((10**7, 10**5)), [oarlock.pack(endless((16, 10**5)))] * 2
    ),
    "ragged_linear": lambda: oarlock.ragged_linear(
        endless((10**7, 10**5)), [0, 10**7], [oarlock.pack(endless((16, 10**5)))]
    ),
    "attention": lambda: oarlock.attention(endless((1000, 64)), endless((10**10, 64)), endless((10**10, 64))),
    "ragged_attention": lambda: oarlock.ragged_attention(
        endless((1000, 1, 64)), [0, 1000], endless((10**10, 1, 64)), endless((10**10, 1, 64)), [0, 10**10]
    ),
    "sum": lambda: oarlock.sum(endless((10**7, 10**6))),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(name, threads):
    """Each would take minutes. The timer's thread can run only if the GIL is released."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt), oarlock.use(threads=threads):
        LONG_CALLS[name]()
    signal.signal(signal.SIGINT, previous)
    assert time.process_time() - start < 10 * threads


def test_threads_share_a_weight(random):
    weight, x = oarlock.pack(random.standard_normal((200, 200))), random.standard_normal((64, 9, 200))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows: oarlock.linear(rows, weight), x))
    assert_array_equal(results, oarlock.linear(x, weight))


def test_calls_keep_no_references():
    x, out, weight = np.eye(2), np.eye(2), oarlock.pack(np.eye(2))

    def counts():
        for _ in range(100):
            oarlock.linear(x, weight, x[0], out=out)
            oarlock.linalg.eigh(x, out=(None, out))
            oarlock.SelectedRows(2, [0, 1], x).add_to(out)
            pytest.raises(ValueError, oarlock.matmul, x, x, out=out[0])
        gc.collect()
        return [sys.getrefcount(item) for item in (x, out, weight, x.dtype)]

    assert counts() == counts()


def test_a_new_layout_of_scipy_openblas_is_named(tmp_path):
    (tmp_path / "scipy_openblas32").mkdir()
    (tmp_path / "scipy_openblas32/__init__.py").touch()
    script = f"""
        import sys, warnings
        sys.path.insert(0, {str(tmp_path)!r})
        with warnings.catch_warnings(record=True) as caught:
            import oarlock
        print(oarlock.linalg.det([[2.0]]), *(warning.message for warning in caught))
    """
    output = run_script(script)
    assert output.startswith("2.0 This release of scipy-openblas32 has no ")
    assert "OARLOCK_LAPACK" in output
