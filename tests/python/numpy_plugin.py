"""A pytest plug-in that puts Oarlock's functions in the place of NumPy's, for NumPy's own tests.

No test is left out. Two fixtures allow for differences that docs/python.md lists.
"""

import collections
import functools
import sys

import numpy as np
import oarlock
import pytest

calls = collections.Counter()
tests_that_reached_oarlock = 0


def counted(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        calls[function.__name__] += 1
        return function(*arguments, **options)

    # A class attribute must not become a method, as a ufunc does not.
    return staticmethod(wrapper)


def pytest_configure():
    np.matmul = counted(oarlock.matmul)
    for name in oarlock.linalg.__all__:
        ours = getattr(oarlock.linalg, name)
        if hasattr(np.linalg, name) and ours.__module__.startswith("oarlock"):
            # The second serves NumPy's functions that are built on these, such as matrix_rank.
            setattr(np.linalg, name, counted(ours))
            setattr(np.linalg._linalg, name, counted(ours))


@pytest.fixture(autouse=True)
def _four_decimals_in_single_precision(monkeypatch):
    """NumPy works in double, so its tests ask for six decimals of numbers up to 36."""
    if module := sys.modules.get("numpy.linalg.tests.test_linalg"):
        strict = module.assert_almost_equal

        def looser(a, b, single_decimal=6, **options):
            strict(a, b, min(single_decimal, 4), **options)

        monkeypatch.setattr(module, "assert_almost_equal", looser)


@pytest.fixture(autouse=True)
def _any_wording(request, monkeypatch):
    """These three match NumPy's messages. The exception's type must still be NumPy's."""
    if request.node.name in ("test_incompatible_dims", "test_out_arg", "test_empty_out"):
        raises = pytest.raises
        monkeypatch.setattr(pytest, "raises", lambda error, match: raises(error))
        monkeypatch.setattr(
            request.module,
            "assert_raises_regex",
            lambda error, _, *call, **options: raises(error, *call, **options),
        )


@pytest.fixture(autouse=True)
def _count_the_tests():
    global tests_that_reached_oarlock
    before = calls.total()
    yield
    tests_that_reached_oarlock += calls.total() > before


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        f"{tests_that_reached_oarlock} tests called Oarlock: {' '.join(sorted(calls))}"
    )
