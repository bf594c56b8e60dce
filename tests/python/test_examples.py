"""Runs the examples on the real models, which it downloads."""

import re
import subprocess

import pytest
from helpers import ROOT, run_python


def run_example(name, *arguments):
    output = run_python(ROOT / "examples/python" / name, *arguments, timeout=3000)
    print(output)
    return output


def table_in(output):
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    return {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[1:]}


def test_sentence_embeddings():
    output = run_example("sentence_embeddings.py", "--compare")
    _, paraphrase, *unrelated = map(float, output.split()[:4])
    assert paraphrase > 0.3 > max(unrelated)
    differences = [float(row["Difference"]) for row in table_in(output).values()]
    assert len(differences) == 2
    assert max(differences) < 1e-4


def test_text_generation(tmp_path):
    # The Acts of the Apostles, in the King James Version of 1611, without its verse numbers.
    verses = subprocess.check_output(["bible", "-f", "Acts13:1-28:31"], text=True)
    (tmp_path / "acts.txt").write_text(re.sub(r"(?m)^\S+ ", "", verses))
    prompt = "Alan Turing theorized that computers would one day become"
    output = run_example("text_generation.py", prompt, "--storage=f32", "--text", tmp_path / "acts.txt")
    assert output.startswith(prompt + " the most powerful machines on the planet.")

    table = table_in(output)
    assert table["f32"]["NumPy's tokens"] == "64 of 64"
    reference = float(table["NumPy"]["Perplexity"])
    assert 10 < reference < 50
    for storage, tolerance in ("f32", 1e-4), ("f16", 0.005), ("bf16", 0.02), ("int8", 0.02), ("int4", 0.15):
        assert float(table[storage]["Perplexity"]) == pytest.approx(reference, rel=tolerance)
    # 124 million parameters. A second copy of the embedding would add 154 MB.
    assert float(table["f32"]["File, MB"]) == pytest.approx(4 * 124.4, abs=2)


def test_dask():
    assert "in 7 blocks have the same bits" in run_example("dask_blocks.py")
