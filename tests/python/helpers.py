import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

ROOT = Path(__file__).parent.parent.parent


def run_python(*arguments, timeout=120, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        [sys.executable, *arguments],
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_script(source, **options):
    return run_python("-c", textwrap.dedent(source), **options)


def small_integers(random, shape, dtype=np.float32):
    """Their products and sums are exact in every type."""
    values = random.integers(-3, 4, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.integers(-3, 4, shape)
    return np.asarray(values).astype(dtype)


@st.composite
def laid_out(draw, array):
    """The same values in any order of axes, with gaps, reversed, misaligned or byte-swapped."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -3])) for _ in order]
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    oddity = draw(st.sampled_from(["none"] * 4 + ["misaligned", "swapped"]))
    dtype = array.dtype.newbyteorder() if oddity == "swapped" and array.dtype.kind != "V" else array.dtype
    memory = np.full(int(np.prod(shape)) * dtype.itemsize + 1, 255, np.uint8)
    whole = (memory[1:] if oddity == "misaligned" else memory[:-1]).view(dtype).reshape(shape)
    view = whole[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = array
    return view


generators = st.integers(0, 1000).map(np.random.default_rng)
