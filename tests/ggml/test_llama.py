"""Whole models with random weights, which llama.cpp's own test makes and its own tool quantizes."""

import re

import pytest
from llama_tools import (
    BATCHINGS,
    BUILD,
    ON_OARLOCK,
    STOCK,
    batchings_that_differ,
    logits,
    logits_and_log,
    relative_error,
    run,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def make(name, kind="Q4_K_M"):
        path = folder / f"{name}-{kind}.gguf"
        if not path.exists():
            run("test-llama-archs", "-a", name.rsplit("-", 1)[0], "-s", 1, "-o", folder, env=STOCK)
            run("llama-quantize", folder / f"{name}.gguf", path, kind, env=STOCK)
        return path

    return make


# Gemma 3 has a sliding window, and Qwen2-VL has several positions for each token.
@pytest.mark.parametrize("name", ["llama-dense", "llama-moe", "gemma3-dense", "qwen2vl-dense"])
def test_logits_have_the_same_bits_in_any_batch(model, name):
    # There llama.cpp itself drops a key that is still in the window.
    differing = ["others in one cache, and split batches"] if name == "gemma3-dense" else []
    assert batchings_that_differ(model(name), "--length", 300) == differing


@pytest.mark.parametrize("name", ["gemma2-dense", "gpt-oss-moe", "bloom-dense"])
@pytest.mark.parametrize("flash", [[], ["--no-flash"]], ids=["flash", "spelt out"])
def test_soft_caps_sinks_and_alibi_run_on_oarlock(model, name, flash):
    path = model(name, "BF16")
    values, log = logits_and_log(path, "--length", 200, *flash)
    assert "its own rounding" not in log
    assert relative_error(values, logits(path, "--length", 200, *flash, env=STOCK)) < 0.02
    names = ["token by token", "others in one cache", "avx2"]
    assert batchings_that_differ(path, "--length", 200, *flash, names=names) == []


def test_a_quantized_cache_gives_the_same_bits_in_any_batch(model):
    names = [name for name in BATCHINGS if "flash" not in name]
    assert batchings_that_differ(model("llama-dense"), "--cache", 8, names=names) == []


@pytest.mark.parametrize("kind", ["Q4_K_M", "IQ4_XS", "Q8_0", "BF16", "TQ2_0"])
def test_logits_are_close_to_those_of_llama_cpp_alone(model, kind):
    path = model("llama-dense", kind)
    assert relative_error(logits(path), logits(path, env=STOCK)) < 0.03


@pytest.mark.parametrize(
    ("name", "kind", "left"),
    [
        ("llama-dense", "Q4_K_M", "nothing"),
        ("llama-moe", "Q4_K_M", "ARGSORT, CLAMP, REPEAT (exact)"),
        ("llama-dense", "TQ2_0", "MUL_MAT on tq2_0 (its own rounding)"),
    ],
)
def test_one_line_says_what_runs_where(model, name, kind, left):
    _, log = logits_and_log(model(name, kind), "--chunk", 30)
    (line,) = re.findall("Oarlock.*", log)
    assert "FLASH_ATTN_EXT" in line
    assert line.endswith(f"Left to ggml: {left}")


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"OTHER_VERSION": "1.0.1"}, "this is ggml 1.0.1"),
        ({"OTHER_COMMIT": "0123abc"}, "(0123abc)"),
        ({"OTHER_OP_INSERTED_AT": "40"}, "gives the number of"),
        ({"OARLOCK_ISA": "avx1024"}, "OARLOCK_ISA"),
    ],
)
def test_a_llama_cpp_that_does_not_match_is_told_once_and_carries_on(model, difference, words):
    env = ON_OARLOCK | difference | {"LD_PRELOAD": str(BUILD / "libother_ggml.so")}
    values, log = logits_and_log(model("llama-dense"), env=env)
    (line,) = re.findall("(?i).*oarlock.*", log)
    assert line.startswith("Oarlock is not used")
    assert words in line
    assert values.tobytes() == logits(model("llama-dense"), env=STOCK).tobytes()


def test_our_own_commit_is_accepted_as_git_shortens_it(model):
    env = ON_OARLOCK | {"OTHER_COMMIT": "f5e6915-dirty", "LD_PRELOAD": str(BUILD / "libother_ggml.so")}
    assert logits(model("llama-dense"), env=env).tobytes() == logits(model("llama-dense")).tobytes()


@pytest.mark.parametrize(("layers", "words"), [(0, "it runs no layers"), (2, "Left to ggml: nothing")])
def test_layers_may_stay_with_ggml(model, layers, words):
    values, log = logits_and_log(model("llama-dense"), "--layers", layers)
    (line,) = re.findall("Oarlock.*", log)
    assert words in line
    assert relative_error(values, logits(model("llama-dense"), env=STOCK)) < 0.03


@pytest.mark.parametrize(
    "option", ["-sm row", "-sm tensor", "-nkvo 1", "-ncmoe 1", "-lm mmap", "-fa off -ctk q8_0"]
)
def test_llama_cpps_other_placements_run(model, option):
    work = "-p", 40, "-n", 4, "-r", 1
    assert "tg4" in run("llama-bench", "-m", model("llama-moe", "BF16"), *work, *option.split()).stdout


def test_a_real_gpu_keeps_its_work(model):
    _, log = logits_and_log(model("llama-dense"), "--pretend-gpu", "--verbose")
    assert re.findall(r"using device (\w+)", log) == ["PretendGPU"]
    assert re.findall("Oarlock.*", log) == [
        "Oarlock is not used: llama.cpp has PretendGPU, and keeps using it"
    ]


def test_a_cache_that_memory_cannot_hold_is_an_error_of_llama_cpp(model, tmp_path):
    options = model("llama-dense"), tmp_path / "logits", "--context", 2**25, "--cache", 0, "--unified"
    done = run(
        "/usr/bin/prlimit", f"--as={16 << 30}", BUILD / "tests/bin/llama_logits", *options, succeeds=False
    )
    assert done.returncode == 1
    assert "Oarlock: out of memory" in done.stderr
    assert "cannot make a context" in done.stderr
