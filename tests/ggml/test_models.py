"""Published models, in llama.cpp's own programs."""

import re
import sys
from pathlib import Path

import pytest
from language_models import File, Shelf
from llama_tools import BACKEND, BATCHINGS, CACHE, ON_OARLOCK, STOCK, batchings_that_differ, listening, run

SHELF = Shelf(CACHE)
SMOL, GRANITE = File("SmolLM2-360M", "Q4_0"), File("Granite-1B-A400M", "Q4_K_M")
GRANITES = [GRANITE._replace(type=kind) for kind in ("Q4_K_M", "IQ4_XS", "MXFP4")]
ROOT = Path(__file__).parents[2]


def perplexity(model, *options, chunks=2, env=ON_OARLOCK):
    common = "-f", ROOT / "LICENSE", "-c", 512, "--chunks", chunks, "-t", 2
    return run("llama-perplexity", "-m", model, *common, *options, env=env)


@pytest.mark.parametrize("file", [SMOL, GRANITE], ids=str)
def test_logits_have_the_same_bits_in_any_batch(file):
    vectorized = [name for name in BATCHINGS if name != "portable"]
    assert batchings_that_differ(SHELF.path_of(file), "--length", 300, names=vectorized) == []
    assert batchings_that_differ(SHELF.path_of(file), "--length", 6, names=["portable"]) == []


@pytest.mark.parametrize("file", [SMOL, SMOL._replace(type="Q8_0"), *GRANITES], ids=str)
def test_divergence_from_the_dequantized_model_is_no_more_than_llama_cpps(file, tmp_path):
    base = "--kl-divergence-base", tmp_path / "base"
    with SHELF.dequantized(file) as exact:
        perplexity(exact, *base, "-fa", "off", "-ctk", "f32", "-ctv", "f32", chunks=4, env=STOCK)

    def divergence(env):
        output = perplexity(SHELF.path_of(file), *base, "--kl-divergence", chunks=4, env=env).stdout
        return float(re.search(r"Mean +KLD: +(\S+)", output)[1])

    ours, theirs = divergence(ON_OARLOCK), divergence(STOCK)
    print(f"{file}: KL is {ours} on Oarlock and {theirs} without")
    assert 0 < ours <= 1.1 * theirs


def test_a_model_spans_two_rpc_workers_with_the_same_bits(tmp_path):
    model, logs = SHELF.path_of(GRANITE), [tmp_path / "first.log", tmp_path / "second.log"]
    perplexity(model, "--save-all-logits", tmp_path / "local")
    with (
        listening("ggml-rpc-server", "-t", 2, log=logs[0]) as first,
        listening("ggml-rpc-server", "-t", 1, log=logs[1]) as second,
    ):
        workers = f"127.0.0.1:{first},127.0.0.1:{second}"
        perplexity(model, "--save-all-logits", tmp_path / "remote", "--rpc", workers, env=STOCK)
    assert all("MUL_MAT_ID" in log.read_text() for log in logs)
    assert (tmp_path / "remote").read_bytes() == (tmp_path / "local").read_bytes()


def test_llama_cpp_python_takes_it_as_the_manual_says():
    example = re.search(r"```py\n(.*?)```", (ROOT / "docs/llama-cpp.md").read_text(), re.DOTALL)[1]
    example = example.replace("build/release/liboarlock_ggml.so", str(BACKEND))
    example = example.replace("model.gguf", str(SHELF.path_of(SMOL)))
    done = run(sys.executable, "-c", example, env={"PYTHONPATH": str(CACHE / "ggml/python")})
    assert "Left to ggml: nothing" in done.stderr
    assert "Paris" in done.stdout
