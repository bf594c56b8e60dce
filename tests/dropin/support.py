import ctypes
import json
import os
import subprocess
from pathlib import Path

import numpy as np

BUILD = Path(os.environ["OARLOCK_BUILD_DIR"])
BLAS = BUILD / "liboarlock_blas.so"
MKLML = BUILD / "paddle/libmklml_intel.so"
ROW, COLUMN = 101, 102
PLAIN, TRANSPOSED, CONJUGATED, PACKED = 111, 112, 113, 151
A_MATRIX, B_MATRIX = 161, 162
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
random = np.random.default_rng(1)
# With starving_malloc.c preloaded, each call must do without memory.
starve = getattr(ctypes.CDLL(None), "starve", lambda _: None)


def call(library, name, *arguments, result=None, integer=ctypes.c_int):
    """Arrays and complex numbers pass by address, and NumPy's real scalars by value."""

    def convert(value):
        if isinstance(value, np.complexfloating):
            value = np.array(value)
        if isinstance(value, np.ndarray):
            return value.ctypes.data_as(ctypes.c_void_p)
        if isinstance(value, np.floating):
            return np.ctypeslib.as_ctypes_type(value.dtype)(value)
        return integer(value) if isinstance(value, int) else value

    function = ctypes.CDLL(library)[name]
    function.restype = result
    converted = [convert(value) for value in arguments]
    starve(not name.endswith("_alloc"))
    returned = function(*converted)
    starve(False)
    return returned


def whole_numbers(letter, *shape):
    values = random.integers(-4, 5, shape)
    return (values + 1j * random.integers(-4, 5, shape) if letter in "cz" else values).astype(TYPES[letter])


def stored(matrix, layout, trans=PLAIN):
    """Returns a padded buffer that holds `matrix` after `trans`, its ld, and the matrix as a view of it."""
    is_turned = (layout == ROW) != (trans == PLAIN)
    lines = matrix.T if is_turned else matrix
    buffer = np.full((lines.shape[0], lines.shape[1] + 3), np.nan, matrix.dtype)
    inside = buffer[:, :-3]
    inside[...] = lines.conj() if trans == CONJUGATED else lines
    return buffer, buffer.shape[1], inside.T if is_turned else inside


def pointers(arrays):
    return np.array([array.ctypes.data for array in arrays], np.uintp)


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def run(*command, **options):
    variables = {name: str(options.pop(name)) for name in list(options) if name[0].isupper()}
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result


def traced_operations(path):
    with path.open() as lines:
        return {json.loads(line)["op"] for line in lines}
