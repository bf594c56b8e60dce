"""Runs llama.cpp's programs, on Oarlock or without it."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

BUILD = Path(os.environ["OARLOCK_BUILD_DIR"])
BIN = Path(os.environ["OARLOCK_LLAMA_BIN"])
CACHE = BIN.parents[2]
BACKEND = BUILD / "liboarlock_ggml.so"
ON_OARLOCK = {"GGML_BACKEND_PATH": str(BACKEND)}
STOCK = {}


def run(program, *arguments, env=ON_OARLOCK, succeeds=True):
    command = [BIN / program, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, errors="replace")
    assert (done.returncode == 0) == succeeds, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def logits_and_log(model, *options, env=ON_OARLOCK):
    with tempfile.NamedTemporaryFile() as file:
        log = run(BUILD / "tests/bin/llama_logits", model, file.name, *options, env=env).stderr
        return np.fromfile(file.name, np.float32), log


def logits(model, *options, env=ON_OARLOCK):
    values, log = logits_and_log(model, *options, env=env)
    assert ("Left to ggml" in log) == ("GGML_BACKEND_PATH" in env), log
    assert np.isfinite(values).all()
    return values


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@contextmanager
def listening(program, *arguments, log, env=ON_OARLOCK):
    """Starts a server on loopback, and gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    command = [BIN / program, "--host", "127.0.0.1", "--port", str(port), *map(str, arguments)]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=os.environ | env, stdout=file, stderr=file) as server,
    ):
        try:
            while True:
                assert server.poll() is None, log.read_text()
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


# Ways to meet the same tokens, each as options of llama_logits and an environment.
BATCHINGS = {
    "one thread": (["--threads", 1], {}),
    "more threads than cores": (["--threads", 5, "--chunk", 60], {}),
    "small ubatch": (["--ubatch", 13], {}),
    "token by token": (["--chunk", 1], {}),
    "others": (["--others", 3, "--chunk", 40], {}),
    "others in one cache": (["--others", 4, "--chunk", 40, "--unified"], {}),
    "others in one cache, and split batches": (
        ["--others", 4, "--chunk", 40, "--unified", "--ubatch", 50],
        {},
    ),
    "others with our prefix": (["--others", 2, "--chunk", 20, "--unified", "--shares-prefix"], {}),
    "no flash attention": (["--no-flash", "--others", 2, "--chunk", 40, "--unified"], {}),
    "avx2": (["--chunk", 100], {"OARLOCK_ISA": "avx2"}),
    "portable": (["--chunk", 100], {"OARLOCK_ISA": "portable"}),
}


def batchings_that_differ(model, *common, names=BATCHINGS):
    alone = logits(model, *common)
    return [
        name
        for name in names
        if logits(model, *common, *BATCHINGS[name][0], env=ON_OARLOCK | BATCHINGS[name][1]).tobytes()
        != alone.tobytes()
    ]
