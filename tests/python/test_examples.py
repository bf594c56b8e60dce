"""Runs the examples on the real models, which it downloads."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
import oarlock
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


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0", "Q4_K_M"])
def test_smollm_as_llama_cpp_quantizes_it(kind):
    path = smollm(f"-{kind}.gguf")
    model, reader = oarlock.load(path), gguf.GGUFReader(path)
    assert len(model) == len(reader.tensors) == 272
    for tensor in reader.tensors:
        item = model[tensor.name]
        values = item.to_dense() if len(item.shape) == 2 else item
        assert np.array_equal(values, gguf.dequantize(tensor.data, tensor.tensor_type)), tensor.name
    assert (
        json.loads(model.metadata["tokenizer.ggml.tokens"])
        == reader.fields["tokenizer.ggml.tokens"].contents()
    )


def smollm(suffix=""):
    return Path(os.environ["OARLOCK_PEERS"]).with_name("models") / f"SmolLM2-135M-Instruct{suffix}"


def run_decoder(model, prompt, *options):
    """In C++, once its twin in Python has given the same logits."""
    arguments = [model, "--tokens", ",".join(map(str, prompt)), "--generate", "24", "--json", *options]
    twin = json.loads(run_example("decoder.py", *arguments, "--chunk", "5"))
    with tempfile.NamedTemporaryFile() as logits:
        program = Path(os.environ["OARLOCK_BUILD_DIR"], "decoder")
        report = json.loads(subprocess.check_output([program, *arguments, "--logits", logits.name]))
        assert twin.items() <= report.items()
        return report["tokens"], np.fromfile(logits.name, np.float32).reshape(24, -1)


def test_the_decoder_agrees_with_transformers():
    import torch
    import transformers

    prompt = transformers.AutoTokenizer.from_pretrained(smollm()).encode(
        "The boat left the harbour at dawn, and " * 15
    )
    tokens, logits = run_decoder(smollm(), prompt)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm(), dtype=torch.float32)
    expected = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -24:].detach().numpy()
    print("The largest difference:", abs(logits - expected).max())
    assert abs(logits - expected).max() < 1e-3
    assert tokens == expected.argmax(-1).tolist()
    assert run_decoder(smollm("-BF16.gguf"), prompt)[0] == tokens
    assert run_decoder(smollm("-Q4_K_M.gguf"), prompt, "--arithmetic", "int8")[0] == tokens


def test_the_decoder_chats():
    assert "Paris" in run_example(
        "decoder.py", smollm(), "What is the capital of France?", "--arithmetic", "int8"
    )


def test_a_packed_gguf_model_chats_as_its_source_does(tmp_path):
    source, question = smollm("-Q8_0.gguf"), ("What is the capital of France?", "--generate", "7")
    oarlock.pack_model(source, tmp_path / "packed.safetensors", {})
    for model in source, tmp_path / "packed.safetensors":
        assert run_example("decoder.py", model, *question) == "The capital of France is Paris.\n"


def test_each_end_token_stops_a_chat(tmp_path):
    for file in smollm().glob("[cmt]*.*"):
        (tmp_path / file.name).symlink_to(file)
    vocabulary = json.loads((tmp_path / "tokenizer.json").read_text())["model"]["vocab"]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, vocabulary["Ġis"]]}))
    assert run_example("decoder.py", tmp_path, "What is the capital of France?") == "The capital of France\n"


def test_gpt2_refuses_what_it_does_not_use(tmp_path):
    oarlock.save(tmp_path / "model.safetensors", {"lm_head.weight": np.ones((2, 2))})
    config = {"model_type": "gpt2", "layer_norm_epsilon": 1e-5}
    config |= dict.fromkeys(["n_layer", "n_head", "n_positions", "n_embd"], 1)
    for settings, words in ({"activation_function": "relu"}, "activation_function"), ({}, "lm_head.weight"):
        (tmp_path / "config.json").write_text(json.dumps(config | settings))
        with pytest.raises(AssertionError, match=f"{words}.* is not implemented"):
            run_example("text_generation.py", "--model", tmp_path)


def test_dask():
    assert "in 7 blocks have the same bits" in run_example("dask_blocks.py")
