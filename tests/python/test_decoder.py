"""The example decoders on a small random model, against NumPy in f64."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import oarlock
import pytest
from helpers import ROOT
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


def reference_logits(tensors, tokens, base=500, slowing=1):
    def dense(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[f"{name}.weight"]

    def turned(x):
        pairs = (x[..., : SIZE // 2] + 1j * x[..., SIZE // 2 :]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1)

    angles = np.arange(len(tokens))[:, None] * base ** (-np.arange(0, SIZE, 2) / SIZE) / slowing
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


def changed(given, changes):
    """None removes one."""
    return {key: value for key, value in (given | (changes or {})).items() if value is not None}


def write_folder(folder, kind, settings=None, tensors=None):
    folder.mkdir()
    oarlock.save(folder / "model.safetensors", changed(random_tensors(kind), tensors))
    config = CONFIG | {"model_type": kind, "tie_word_embeddings": kind == "llama"}
    (folder / "config.json").write_text(json.dumps(changed(config, settings)))
    return folder


def write_gguf(path, kind, settings=None, tensors=None):
    writer = gguf.GGUFWriter(path, kind)
    for key, value in (settings or {}).items():
        writer.add_key_value(f"{kind}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, tensor in (tensors or {}).items():
        writer.add_tensor(name, tensor)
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


PROGRAMS = {"C++": [BUILD / "decoder"], "Python": [sys.executable, ROOT / "examples/python/decoder.py"]}


def decoder(model, *options, tokens=PROMPT, isa="avx512", program="C++"):
    command = [
        *PROGRAMS[program],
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


def write_model(source, folder, settings, tensors=None):
    return (write_gguf if source == "gguf" else write_folder)(folder / "m", "llama", settings, tensors)


LINEAR = {"rope_type": "linear", "factor": 4}
# The source, its settings, and the rotary base and slowing that they mean.
ROTARY = [
    ("gguf", {"rope.scale_linear": 4.0}, 500, 4),
    ("gguf", {"rope.scaling.factor": 4.0}, 500, 4),
    ("gguf", {"rope.scaling.factor": 4.0, "rope.scaling.type": "linear"}, 500, 4),
    ("folder", {"rope_parameters": LINEAR | {"rope_theta": 90}}, 90, 4),
    (
        "folder",
        {"rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": LINEAR | {"rope_theta": 90}},
        500,
        2,
    ),
    ("folder", {"initializer_range": float("inf"), "partial_rotary_factor": 1.0}, 500, 1),
    ("folder", {"is_decoder": False, "do_sample": True, "top_p": 0.9, "pruned_heads": {}}, 500, 1),
    ("folder", {"attn_implementation": "sdpa", "_flash_attn_2_enabled": True}, 500, 1),
]


@pytest.mark.parametrize(("source", "settings", "base", "slowing"), ROTARY)
def test_both_decoders_read_rotary_settings(source, settings, base, slowing, tmp_path):
    model = write_model(source, tmp_path, settings)
    report = json.loads(decoder(model, "--logits", tmp_path / "logits").stdout)
    expected = reference_logits(random_tensors("llama"), PROMPT + report["tokens"][:-1], base, slowing)[-6:]
    assert_allclose(np.fromfile(tmp_path / "logits", np.float32).reshape(6, -1), expected, atol=1e-4)
    assert json.loads(decoder(model, program="Python").stdout).items() <= report.items()


LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1.5, "high_freq_factor": 5}


def llama3_slowing(context):
    """By wavelength, as Llama 3.1 defines it. Also gives each pair's band."""
    factor, low, high = (LLAMA3[key] for key in ("factor", "low_freq_factor", "high_freq_factor"))
    slowing, bands = [], []
    for wavelength in 2 * np.pi * 500 ** (np.arange(0, SIZE, 2) / SIZE):
        if wavelength < context / high:
            band, slowed_by = "short", 1
        elif wavelength > context / low:
            band, slowed_by = "long", factor
        else:
            smooth = (context / wavelength - low) / (high - low)
            band, slowed_by = "middle", 1 / ((1 - smooth) / factor + smooth)
        slowing.append(slowed_by)
        bands.append(band)
    return np.array(slowing), np.array(bands)


@pytest.mark.parametrize(
    ("settings", "context"),
    [
        ({"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 110}}, 110),
        ({"rope_parameters": LLAMA3 | {"original_max_position_embeddings": 56}}, 56),
        ({"rope_scaling": LLAMA3}, CONFIG["max_position_embeddings"]),
    ],
)
def test_both_decoders_scale_each_band_as_llama3_does(settings, context, tmp_path):
    model = write_model("folder", tmp_path, settings)
    report = json.loads(decoder(model, "--logits", tmp_path / "logits").stdout)
    logits = np.fromfile(tmp_path / "logits", np.float32).reshape(6, -1)

    def error_with(slowing):
        expected = reference_logits(random_tensors("llama"), PROMPT + report["tokens"][:-1], slowing=slowing)
        return np.abs(logits - expected[-6:]).max()

    slowing, bands = llama3_slowing(context)
    assert error_with(slowing) < 1e-4
    assert json.loads(decoder(model, program="Python").stdout).items() <= report.items()
    # The model is sensitive enough to show any band that was treated as another.
    factor = LLAMA3["factor"]
    for band, wrong in ("short", factor), ("middle", 1), ("middle", factor), ("long", 1):
        assert error_with(np.where(bands == band, wrong, slowing)) > 1e-2, band


VECTOR = np.ones(WIDTH, np.float32)
# The source, changes to its settings and to its tensors, and what the refusal names.
NOT_IMPLEMENTED = [
    ("folder", {"model_type": "gpt2"}, {}, "'gpt2', but only llama and qwen2"),
    ("folder", {"tie_word_embeddings": False}, {}, "lacks the tensor lm_head.weight"),
    ("folder", {"tie_word_embeddings": None}, {}, "lacks the tensor lm_head.weight"),
    ("folder", {"rope_scaling": {"factor": 4}}, {}, "rope_scaling.factor = 4"),
    ("folder", {"rope_scaling": {"rope_type": "yarn", "factor": 4}}, {}, "'yarn'"),
    ("folder", {"rope_parameters": LINEAR | {"mscale": 2}}, {}, "rope_parameters.mscale"),
    ("folder", {"rope_theta": float("inf")}, {}, "rope_theta"),
    ("folder", {"partial_rotary_factor": 0.5}, {}, "partial_rotary_factor"),
    ("folder", {"hidden_act": "gelu"}, {}, "hidden_act"),
    ("folder", {"sliding_window": 8}, {}, "sliding_window"),
    ("folder", {"layer_types": ["full_attention", "sliding_attention"]}, {}, "sliding_attention"),
    ("folder", {"residual_multiplier": 0.2}, {}, "residual_multiplier"),
    ("folder", {"attention_bias": True}, {}, "k_proj.bias"),
    ("folder", {"num_hidden_layers": 1}, {}, "model.layers.1."),
    ("folder", {}, {"model.layers.0.self_attn.o_proj.bias": VECTOR}, "o_proj.bias"),
    ("folder", {}, {"model.layers.0.self_attn.q_norm.weight": VECTOR}, "q_norm"),
    (
        "folder",
        {},
        {"model.layers.1.mlp.up_proj.weight": None},
        "lacks the tensor model.layers.1.mlp.up_proj",
    ),
    ("gguf", {"expert_count": 8}, {}, "llama.expert_count = 8"),
    ("gguf", {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}, {}, "rope.scaling.factor"),
    ("gguf", {"attention.causal": False}, {}, "attention.causal"),
    ("gguf", {}, {"blk.0.ffn_gate_inp.weight": VECTOR}, "ffn_gate_inp"),
    ("gguf", {}, {"rope_freqs.weight": VECTOR}, "rope_freqs"),
]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(("source", "settings", "tensors", "words"), NOT_IMPLEMENTED)
def test_both_decoders_refuse_what_they_do_not_use(program, source, settings, tensors, words, tmp_path):
    run = decoder(write_model(source, tmp_path, settings, tensors), program=program)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert words in run.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_numbers_are_decimal_and_in_range(program, tmp_path):
    model = write_folder(tmp_path / "m", "llama")
    ten, padded = (
        json.loads(decoder(model, tokens=[word], program=program).stdout) for word in ("10", "010")
    )
    assert ten["logits_digest"] == padded["logits_digest"]
    for words, tokens in (
        ("not a whole number", ["0x10"]),
        ("id 50 at position 1", [1, 50]),
        ("150 positions", PROMPT * 2),
    ):
        run = decoder(model, tokens=tokens, program=program)
        assert run.returncode > 0
        assert words in run.stderr


def test_logits_that_cannot_be_written_are_an_error(tmp_path):
    model = write_folder(tmp_path / "m", "llama")
    (model / "tokenizer.json").write_text("{}")
    own = [(path, "belongs to the model") for path in model.iterdir()]
    for path, words in ("/dev/full", "cannot write"), *own:
        run = decoder(model, "--logits", path)
        assert (run.returncode, run.stdout) == (1, "")
        assert words in run.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_default_cache_holds_large_values(program, tmp_path):
    name = "model.layers.0.self_attn.v_proj.weight"
    model = write_folder(tmp_path / "m", "llama", tensors={name: random_tensors("llama")[name] * 1e6})
    by_default, in_f32 = (
        json.loads(decoder(model, "--arithmetic", "int8", *options, program=program).stdout)
        for options in ([], ["--cache", "f32"])
    )
    assert by_default["logits_digest"] == in_f32["logits_digest"]
