"""llama.cpp's own tests of a back end."""

import re
from pathlib import Path

import pytest
from llama_tools import STOCK, batchings_that_differ, logits_and_log, run

# One pattern and not a list, since the program compiles each entry again for each case.
OURS = (
    "^ADD$|^SUB$|^MUL$|^DIV$|^SQRT?$|^LOG$|^SCALE$|^EXP$|^GELU$|^GELU_ERF$|^RELU$|^SIGMOID$|^SILU$|^TANH$|"
    "GLU|^NORM$|^RMS_NORM$|^SUM_ROWS$|^[GS]ET_ROWS$|^ROPE$|^SOFT_MAX$"
)
# Cases with a number of four digits take most of the time.
SMALL = r"^(?!.*[=,\[]\d{4})"
NO_AXIS_OF_200 = r"(?!.*(ne(_a)?=\[[^\]]*|be1=)[2-9]\d\d)"
NO_SLOW_TYPE = r"(?!.*type(_a|_dst)?=(iq[123]|tq|nv|q[12]_0))"
FEW_EXPERTS = r"(?!.*n_mats=(8|\d\d))"
SMALL_ATTENTION = r"hsk=(64|128,.*nb=3,.*softcap=10|576,.*nb=1,).*prec=f32,type_K=(b?f16|q8_0)"


def passed_cases(*options):
    output = run("test-backend-ops", "-b", "Oarlock", *options).stdout
    passed, total = map(int, re.search(r"(\d+)/(\d+) tests passed", output).groups())
    assert passed == total
    return passed


@pytest.mark.parametrize(
    ("operations", "pattern"),
    [
        (OURS, SMALL + NO_SLOW_TYPE + NO_AXIS_OF_200),
        ("MUL_MAT,MUL_MAT_ID", SMALL + NO_SLOW_TYPE + FEW_EXPERTS),
        ("FLASH_ATTN_EXT", SMALL + "(?=.*" + SMALL_ATTENTION + ")"),
    ],
    ids=["small", "products", "attention"],
)
def test_quick_operations(operations, pattern):
    assert passed_cases("-o", operations, "-p", pattern) > 100


def passed_models(*options):
    return int(re.search(r"all (\d+) test\(s\) passed", run("test-llama-archs", "-s", 1, *options).stdout)[1])


def test_quick_architectures():
    assert (
        passed_models("-a", "^(llama|granitemoe|gemma2|gpt-oss|deepseek2|mamba2|qwen35|qwen4exp|t5|bloom)$")
        > 30
    )


def test_every_architecture():
    assert passed_models() > 500


def test_every_operation():
    assert passed_cases() > 10000


def test_the_manual_counts_the_architectures_whose_bits_are_the_same(tmp_path):
    run("test-llama-archs", "-s", 1, "-o", tmp_path, env=STOCK)
    names, inexact, differing = set(), set(), set()
    takes_whole_inputs = {"dream", "llada", "llada-moe", "rnd1"}
    for model in sorted(tmp_path.iterdir()):
        name = model.stem.rsplit("-", 1)[0]
        names.add(name)
        if "its own rounding" in logits_and_log(model, "--length", 8)[1]:
            inexact.add(name)
            continue
        batchings = ["one thread"] if name in takes_whole_inputs else ["small ubatch", "others", "avx2"]
        if batchings_that_differ(model, "--length", 150, names=batchings):
            differing.add(name)
    manual = " ".join((Path(__file__).parents[2] / "docs/llama-cpp.md").read_text().split())
    assert f"{len(names - inexact)} of the {len(names)} architectures" in manual
    assert differing == {"cogvlm", "minimax-01", "minimax-m3"}  # The manual says why.
