"""examples/decoder on a small random model, against NumPy in f64."""

import json
import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import oarlock
import pytest
from numpy.testing import assert_allclose

BUILD = Path(os.environ["OARLOCK_BUILD_DIR"])
WIDTH, HEADS, KEY_HEADS, HIDDEN, VOCABULARY, BLOCKS = 64, 4, 2, 96, 50, 2
SIZE = WIDTH // HEADS
PROMPT = np.random.default_rng(0).integers(VOCABULARY, size=140).tolist()
CONFIG = {
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "num_hidden_layers": BLOCKS,
    "rms_norm_eps": 1e-6,
    "rope_theta": 500,
    "max_position_embeddings": 150,
}


def random_tensors(kind):
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    for block in range(BLOCKS):
        layers = {"self_attn.q": (WIDTH, WIDTH), "self_attn.o": (WIDTH, WIDTH), "mlp.down": (WIDTH, HIDDEN)}
        layers |= dict.fromkeys(["self_attn.k", "self_attn.v"], (KEY_HEADS * SIZE, WIDTH))
        layers |= dict.fromkeys(["mlp.gate", "mlp.up"], (HIDDEN, WIDTH))
        for name, shape in layers.items():
            shapes[f"model.layers.{block}.{name}_proj.weight"] = shape
            if kind == "qwen2" and name[-2:] in (".q", ".k", ".v"):
                shapes[f"model.layers.{block}.{name}_proj.bias"] = shape[:1]
        for name in "input", "post_attention":
            shapes[f"model.layers.{block}.{name}_layernorm.weight"] = (WIDTH,)
    if kind == "qwen2":
        shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    random = np.random.default_rng(1)
    return {
        name: random.standard_normal(shape, np.float32) / 8 ** (len(shape) - 1)
        for name, shape in shapes.items()
    }


def reference_logits(tensors, tokens):
    def dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[f"{name}.weight"]

    def turned(x):
        pairs = (x[..., : SIZE // 2] + 1j * x[..., SIZE // 2 :]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    angles = np.arange(len(tokens))[:, None] * 500 ** (-np.arange(0, SIZE, 2) / SIZE)
    x = tensors["model.embed_tokens.weight"][tokens].astype(float)
    for block in (f"model.layers.{number}" for number in range(BLOCKS)):
        normed = norm(x, f"{block}.input_layernorm")
        q, k, v = (
            dense(normed, f"{block}.self_attn.{name}_proj").reshape(len(x), -1, SIZE).swapaxes(0, 1)
            for name in "qkv"
        )
        weights = np.tril(np.exp(turned(q) @ turned(k).repeat(2, 0).mT / SIZE**0.5))
        mixed = weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + dense(mixed.swapaxes(0, 1).reshape(x.shape), f"{block}.self_attn.o_proj")
        gate, up = (
            dense(norm(x, f"{block}.post_attention_layernorm"), f"{block}.mlp.{name}_proj")
            for name in ("gate", "up")
        )
        x = x + dense(gate / (1 + np.exp(-gate)) * up, f"{block}.mlp.down_proj")
    return dense(norm(x, "model.norm"), "lm_head" if "lm_head.weight" in tensors else "model.embed_tokens")


def write_folder(folder, kind):
    folder.mkdir()
    oarlock.save(folder / "model.safetensors", random_tensors(kind))
    (folder / "config.json").write_text(json.dumps(CONFIG | {"model_type": kind}))
    return folder


def write_gguf(path, kind):
    writer = gguf.GGUFWriter(path, kind)
    writer.add_embedding_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_block_count(BLOCKS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(500)
    writer.add_context_length(150)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, BLOCKS)
    for name, tensor in random_tensors(kind).items():
        if kind == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor.reshape(-1, 2, SIZE // 2, WIDTH).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def decoder(model, *options, tokens=PROMPT, isa="avx512"):
    command = [
        BUILD / "decoder",
        model,
        "--tokens",
        ",".join(map(str, tokens)),
        "--generate",
        "6",
        "--json",
        *options,
    ]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OARLOCK_ISA": isa}, check=False
    )


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
@pytest.mark.parametrize("source", ["folder", "packed", "gguf"])
def test_logits_match_numpy(kind, source, tmp_path):
    model = write_gguf(tmp_path / "m.gguf", kind) if source == "gguf" else write_folder(tmp_path / "m", kind)
    if source == "packed":
        oarlock.pack_model(model, tmp_path / "packed.safetensors", {"model.embed_tokens.weight": "f32"})
        model = tmp_path / "packed.safetensors"
    tokens = json.loads(decoder(model, "--logits", tmp_path / "logits").stdout)["tokens"]
    expected = reference_logits(random_tensors(kind), PROMPT + tokens[:-1])[-6:]
    assert_allclose(np.fromfile(tmp_path / "logits", np.float32).reshape(6, -1), expected, atol=1e-4)
    assert tokens == expected.argmax(-1).tolist()


@pytest.mark.parametrize("arithmetic", ["full", "int16", "int8"])
def test_logits_are_the_same_for_any_chunks_threads_and_instruction_set(arithmetic, tmp_path):
    model = write_folder(tmp_path / "m", "qwen2")
    runs = [
        decoder(model, "--arithmetic", arithmetic, "--chunk", chunk, "--threads", threads, isa=isa)
        for chunk, threads, isa in [
            ("999", "1", "avx512"),
            ("1", "2", "avx512"),
            ("33", "3", "avx2"),
            ("7", "2", "portable"),
        ]
    ]
    assert len({json.loads(run.stdout)["logits_digest"] for run in runs}) == 1


def test_bad_input_is_refused(tmp_path):
    model = write_folder(tmp_path / "m", "llama")
    for words, run in [
        ("'gpt2', but only llama and qwen2", decoder(write_folder(tmp_path / "other", "gpt2"))),
        ("id 50 at position 1", decoder(model, tokens=[1, 50])),
        ("150 positions, but 285 are needed", decoder(model, tokens=PROMPT * 2)),
    ]:
        assert (run.returncode, run.stdout) == (1, "")
        assert words in run.stderr
