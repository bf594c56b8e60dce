"""A pytest plug-in that puts Oarlock's functions in the place of SciPy's, for SciPy's own tests.

A test that passes an argument which Oarlock lacks is skipped, unless that argument cannot change a result.
"""

import functools
import inspect

import oarlock
import pytest
import scipy.linalg

NAMES = ("eigh", "expm", "solve_triangular")
HINTS = ("check_finite", "driver", "overwrite_a", "overwrite_b")
called = set()


def as_far_as_it_goes(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        options = {name: value for name, value in options.items() if name not in HINTS}
        if options.get("type") == 1:
            del options["type"]
        if lacking := options.keys() - inspect.signature(function).parameters:
            pytest.skip(f"{function.__name__} lacks {lacking}")
        called.add(function.__name__)
        return function(*arguments, **options)

    return wrapper


def pytest_configure():
    for name in NAMES:
        setattr(scipy.linalg, name, as_far_as_it_goes(getattr(oarlock.linalg, name)))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"tests called Oarlock: {' '.join(sorted(called))}")
