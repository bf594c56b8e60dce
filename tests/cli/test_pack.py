"""`oarlock pack` and `oarlock inspect`, checked with readers that are not the library's."""

import contextlib
import json
import os
import pty
import re
import resource
import signal
import subprocess

import gguf
import numpy as np
import pytest
from command import OARLOCK, VERSION_1_FILE, VERSION_2_FILE, VERSION_3_FILE, refusal, succeeds
from numpy_reader import LEVELS, header_checksum_matches, read_weights, split, version_of
from safetensors import safe_open
from safetensors.numpy import save_file

WEIGHTS = {"a.weight", "b.weight", "half_weight", "brain_weight"}


def test_the_documented_format_reads_the_version_1_file():
    o, i = np.indices((19, 21))
    weights = read_weights(VERSION_1_FILE)
    assert len(weights) == 9
    for name, values in weights.items():
        group = i // 8 * (name.startswith("int") and name != "int8")
        integers = ((5 * o + 3 * i + o * i) % 15 - 7) * (17 if name.startswith("int8") else 1)
        zero_points = ((o + 2 * group) % 5 - 2) * name.endswith("points")
        np.testing.assert_array_equal(values, (integers - zero_points) * 0.5 ** ((o + group) % 3), name)


def test_the_documented_format_and_the_library_read_the_version_2_file(out):
    """The file is never written again: every later release must read it so."""
    o, i = np.indices((19, 272))
    integers, scales = (5 * o + 3 * i + o * i) % 15, 0.5 ** ((o + i // 32) % 3)
    factors, offsets = 1 + (o + i // 256) % 2, (o + 2 * (i // 32)) % 5 - 2
    expected = {
        "int16": (integers - 7) * 4681 * (i == o),
        "int6_f16": (integers - 7) * 4 * scales,
        "int4_offsets": integers * scales + offsets,
        "int8_f16_zero_points": (integers * 9 - offsets) * scales,
        "int6_two_level_offsets": integers * 4 * scales * factors - offsets * factors,
    }
    succeeds("pack", VERSION_2_FILE, "-o", out, "--storage", "f32")
    for weights in read_weights(VERSION_2_FILE), read_weights(out):
        assert weights.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(weights[name], values, rtol=1e-6, err_msg=name)


def test_mxfp4_leaves_other_storages_their_own_scales(model, out):
    report = succeeds(
        "pack", model, "-o", out, "--storage", "fp4", "--storage", "b.*=int8", "--scale-type", "e8m0"
    )
    described = json.loads(split(out)[0]["__metadata__"]["oarlock"])["tensors"]
    assert [described[name]["scale_type"] for name in ("a.weight", "b.weight")] == ["e8m0", "f16"]
    assert float(re.search(r"^a.weight .* (\S+)$", report, re.M)[1]) < 0.13
    assert "are for fp4" in refusal("pack", model, "-o", out, "--storage", "int4", "--scale-type", "e8m0")


def test_the_documented_format_and_the_library_read_the_version_3_file(out):
    """Nor is this one written again."""
    o, i = np.indices((19, 272))
    codes, group = 5 * o + 3 * i + o * i, i // 16
    scales, factors, entries = 0.5 ** ((o + group) % 3), 1 + (o + i // 256) % 2, (o + 2 * group) % 16
    expected = {
        "int5_f16": (codes % 32 - 16) * scales,
        "int3_two_level": (codes % 8 - 4) * (entries - 8) * factors,
        "int2_nibbles": codes % 4 * entries * factors - (15 - entries) * factors,
        "iq4": np.array(LEVELS["iq4"])[codes % 16] * scales,
        "fp4_e8m0": np.array(LEVELS["fp4"])[codes % 16] * scales,
    }
    succeeds("pack", VERSION_3_FILE, "-o", out, "--storage", "f32")
    for weights in read_weights(VERSION_3_FILE), read_weights(out):
        assert weights.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(weights[name], values, name)


@pytest.mark.parametrize(
    ("storage", "bound"),
    [
        ("as_given", 0),
        ("exact", 0),
        ("f64", 0),
        ("f32", 0),
        ("bf16", 2**-8),
        ("f16", 2**-11),
        ("int16", 1e-4),
        ("int8", 0.01),
        ("int6", 0.03),
        ("int5", 0.06),
        ("int4", 0.12),
        ("iq4", 0.11),
        ("fp4", 0.12),
        ("int3", 0.22),
    ],
)
def test_weights_are_packed_and_the_rest_passes_through(model, tensors, out, storage, bound):
    report = succeeds("pack", model, "-o", out, "--storage", storage)
    weights = read_weights(out)
    assert weights.keys() == WEIGHTS
    for name, values in weights.items():
        given = tensors[name].astype(np.float64)
        error = np.linalg.norm(values - given) / np.linalg.norm(given)
        assert error <= bound
        assert float(re.search(rf"^{name} .* (\S+)$", report, re.M)[1]) == pytest.approx(error, rel=0.05)

    assert header_checksum_matches(out)
    versions = {"int16": 2, "int6": 2, "int5": 3, "iq4": 3, "fp4": 3, "int3": 3}
    assert version_of(out) == versions.get(storage, 1)
    header, data = split(out)
    assert (out.stat().st_size - len(data)) % 64 == 0
    assert all(header[name]["data_offsets"][0] % 64 == 0 for name in WEIGHTS)
    with safe_open(out, "numpy") as file:
        assert file.metadata()["format"] == "pt"
        for name in tensors.keys() - WEIGHTS:
            np.testing.assert_array_equal(file.get_tensor(name), tensors[name], strict=True)
    assert "Verified" in succeeds("inspect", out, "--verify")


def test_patterns_keep_and_transpose(model, tensors, out):
    succeeds("pack", "--keep", "h*", "--keep", "brain_weight", "--transpose", "[b].*", model, "-o", out)
    weights = read_weights(out)
    assert weights.keys() == {"a.weight", "b.weight"}
    np.testing.assert_array_equal(weights["a.weight"], tensors["a.weight"])
    np.testing.assert_array_equal(weights["b.weight"], tensors["b.weight"].T)
    assert re.search(r"b.weight +\[70, 37\] +packed f32 +11.8 kB", succeeds("inspect", out))
    assert "'weight' matches no" in refusal("pack", model, "-o", out, "--transpose", "weight")
    assert "'nothing*' matches no" in refusal("pack", model, "-o", out, "--keep", "nothing*")


def storages_in(path):
    return dict(re.findall(r"^(\S+) .* packed (\S+)", succeeds("inspect", path), re.M))


def test_a_storage_for_each_pattern(model, out):
    rules = ["--storage", "*.weight=int8", "--storage", "b.*=int6", "--storage", "f16", "--group-size", "16"]
    succeeds("pack", model, "-o", out, *rules)
    assert storages_in(out) == {
        "a.weight": "int8/16",
        "b.weight": "int6/16",
        "half_weight": "f16",
        "brain_weight": "f16",
    }
    assert "'c*' matches no weight" in refusal("pack", model, "-o", out, "--storage", "c*=int8")


@pytest.mark.parametrize("choice", [("--storage", "int4"), ("--storage", "int6"), ("--preset", "int4")])
def test_embeddings_get_eight_bits_and_routers_stay_exact(model, tensors, out, choice):
    matrix, table = tensors["a.weight"], np.tile(tensors["a.weight"], (3, 1))
    routers = ["moe.router.layer.weight", "mlp.gate.weight", "blk.0.ffn_gate_inp.weight"]
    tables = {"wte.weight": matrix, "lm_head.weight": matrix, "oddly_named.weight": table}
    save_file(tables | dict.fromkeys([*routers, "mlp.gate_proj.weight"], matrix), model)
    model.with_name("config.json").write_text(json.dumps({"text_config": {"vocab_size": len(table)}}))
    report = succeeds("pack", model, "-o", out, *choice, "--group-size", "32")
    assert storages_in(out) == {
        **dict.fromkeys(tables, "int8/32"),
        **dict.fromkeys(routers, "f32"),
        "mlp.gate_proj.weight": f"{choice[1]}/32",
    }
    np.testing.assert_array_equal(read_weights(out)[routers[0]], matrix)
    assert "Routers, not rounded: blk.0.ffn_gate_inp.weight and 2 more" in report


@pytest.mark.parametrize("choice", [("--storage", "int8"), ("--storage", "f16"), ("--preset", "int4")])
def test_only_what_is_known_to_be_a_weight_is_rounded(model, tensors, out, choice):
    others = ["moe.e_score_correction_bias", "experts.down_proj_bias", "mixer.A_log", "q_norm.weight"]
    others += ["self.relative_position_bias_table", "rotary.cos_cached", "novel"]
    layers = ["fc.weight", "attn.in_proj_weight", "lstm.weight_ih_l0", "dense.kernel", "experts.up.12"]
    save_file(dict.fromkeys(others + layers, tensors["a.weight"]), model)
    assert "not rounded: experts.down_proj_bias and 6 more" in succeeds("pack", model, "-o", out, *choice)
    exact = {name for name, values in read_weights(out).items() if (values == tensors["a.weight"]).all()}
    assert exact == set(others)
    succeeds("pack", model, "-o", out, *choice, "--storage", "novel=int4")
    assert storages_in(out)["novel"] == "int4/32"


def test_four_bits_in_an_embedding_can_be_asked_for_by_name(model, tensors, out):
    save_file({"wte.weight": tensors["a.weight"]}, model)
    command = [OARLOCK, "pack", model, "-o", out, "--storage", "wte.*=int4"]
    warning = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert warning.startswith("oarlock: warning: wte.weight ")
    assert storages_in(out) == {"wte.weight": "int4/32"}


def test_each_expert_of_a_stack_is_packed_and_other_stacks_are_named(model, out):
    stack = np.random.default_rng(3).standard_normal((3, 20, 64), np.float32)
    save_file({"moe.input_linear.weight": stack, "conv.weight": stack}, model)
    assert "and unchanged: conv.weight\n" in succeeds("pack", model, "-o", out, "--preset", "int4")
    assert storages_in(out) == {f"moe.input_linear.weight.{expert}": "int4/32" for expert in range(3)}
    succeeds("pack", model, "-o", out, "--storage", "f32", "--transpose", "moe.*")
    weights = read_weights(out)
    for expert, matrix in enumerate(stack):
        np.testing.assert_array_equal(weights[f"moe.input_linear.weight.{expert}"], matrix.T)
    succeeds("pack", model, "-o", out)
    assert storages_in(out) == {}


def test_numbers_are_decimal(model, out):
    succeeds("pack", model, "-o", out, "--storage", "int4", "--group-size", "040")
    assert storages_in(out)["a.weight"] == "int4/40"
    assert "not a whole number" in refusal("pack", model, "-o", out, "--group-size", "0x20")


def test_calibration_comes_from_a_file(model, tensors, out, tmp_path):
    x = np.random.default_rng(2).standard_normal((5, 70), np.float32)

    def errors(*options):
        succeeds("pack", model, "-o", out, "--storage", "int4", *options)
        return [
            np.linalg.norm((read_weights(out)[name] - tensors[name]) @ x.T)
            for name in ("a.weight", "b.weight")
        ]

    moments = tmp_path / "moments.safetensors"
    save_file({"a.weight": x.T @ x, "b": x.T @ x}, moments)
    assert np.less(errors("--calibration", moments), np.divide(errors(), 2)).all()
    for wrong, words in (
        ({}, "has no matrix"),
        ({"a.weight": x.T @ x, "b.wieght": x.T @ x}, "has the matrix 'b.wieght'"),
        ({"b.weight": x.T @ x, "b": x.T @ x}, "two matrices for 'b.weight'"),
        ({"b": x}, '"b.weight": pack: the calibration has shape'),
    ):
        save_file(wrong, moments)
        assert words in refusal("pack", model, "-o", out, "--storage", "int4", "--calibration", moments)


def test_no_input_is_written_over(model, tmp_path):
    moments, blob = tmp_path / "moments.safetensors", tmp_path / "blob"
    save_file({"a.weight": np.eye(70, dtype=np.float32)}, moments)
    names = "config.json", "tokenizer.model.v3", "source.spm", "pytorch_model.bin"
    beside = [model.with_name(name) for name in names]
    for path in *beside, blob:
        path.write_text("{}")
    model.with_name("tokenizer.json").symlink_to(blob)
    adapter = model.with_name("adapter_model.safetensors")
    save_file({"a": np.ones(1)}, adapter)
    for path in moments, model, blob, adapter, *beside:
        before = path.read_bytes()
        line = refusal("pack", model, "-o", path, "--storage", "int4", "--calibration", moments)
        assert "write to another file" in line
        assert path.read_bytes() == before


def test_an_empty_file_or_an_earlier_output_beside_the_model_is_replaced(model):
    out = model.with_name("packed")
    out.touch()
    for storage in "int8", "int4":
        succeeds("pack", model, "-o", out, "--storage", storage)
        assert storages_in(out)["a.weight"] == f"{storage}/32"


@pytest.mark.parametrize("text", ['{"limit": Infinity, "a": NaN}', json.dumps({"a": "é" * 2**20})], ids=len)
def test_configurations_are_kept_as_they_are(model, out, text):
    for name in "config.json", "generation_config.json":
        model.with_name(name).write_text(text)
    succeeds("pack", model, "-o", out)
    metadata = split(out)[0]["__metadata__"]
    assert metadata["config.json"] == metadata["generation_config.json"] == text


@pytest.mark.parametrize("contents", [b'{"a": "\xff"}', b'{"a": '])
def test_a_configuration_that_cannot_be_read_is_an_error(model, out, contents):
    model.with_name("config.json").write_bytes(contents)
    assert "config.json" in refusal("pack", model, "-o", out)


@pytest.mark.parametrize(
    ("first", "index"),
    [
        ("model.safetensors", "model.safetensors.index.json"),
        ("model.safetensors", "index.json"),
        ("x-00001-of-00002.safetensors", "model.safetensors.index.json"),
        ("model-00001-of-00002.fp16.safetensors", "model.safetensors.index.fp16.json"),
        ("a.safetensors", "index.json"),
    ],
)
def test_one_shard_is_not_taken_for_the_model(model, tensors, out, first, index):
    model.unlink()
    shard_of = {"a.weight": first, "b.weight": "rest.safetensors"}
    for name, shard in shard_of.items():
        save_file({name: tensors[name]}, model.with_name(shard))
    if "-of-" in first:
        assert "only one shard" in refusal("pack", model.with_name(first), "-o", out)
    model.with_name(index).write_text(json.dumps({"weight_map": shard_of}))
    for shard in shard_of.values():
        assert "only one shard" in refusal("pack", model.with_name(shard), "-o", out)
    succeeds("pack", model.parent, "-o", out)
    assert read_weights(out).keys() == shard_of.keys()


def write_gguf(path, tensors, kind):
    writer = gguf.GGUFWriter(path, "test")
    for name, data in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_each_command_takes_a_gguf_file(tensors, out, tmp_path):
    kind = gguf.GGMLQuantizationType.Q5_1
    blocks = gguf.quantize(tensors["a.weight"][:, :64], kind)
    source = write_gguf(tmp_path / "model.gguf", {"w": blocks}, kind)
    assert re.search(r"w +\[37, 64\] +Q5_1 .*general.architecture = test", succeeds("inspect", source), re.S)
    assert "int5/32+o" in succeeds("bench", source, "--rows", "1", "--vendors", "none")
    succeeds("pack", source, "-o", out)
    np.testing.assert_array_equal(read_weights(out)["w"], gguf.dequantize(blocks, kind))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_no_unfinished_file(model, out, number):
    # The progress line fills a terminal that nobody reads, which holds the command until the signal is sent.
    save_file({f"{n:070}": np.ones(1) for n in range(5000)}, model)
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [OARLOCK, "pack", model, "-o", out],
        stderr=theirs,
        preexec_fn=lambda: number == signal.SIGKILL or signal.signal(number, signal.SIG_DFL),
    ) as process:
        os.close(theirs)
        shown = b""
        while b"0" * 60 not in shown:
            shown += os.read(ours, 100)
        process.send_signal(number)
        with contextlib.suppress(OSError):
            while os.read(ours, 4096):
                pass
    os.close(ours)
    assert process.returncode == -number
    assert list(out.parent.iterdir()) == [model.parent]


def test_running_out_of_memory_is_said_in_words(model):
    header = json.dumps({"__metadata__": {str(n): "" for n in range(10**6)}}).encode()
    model.write_bytes(len(header).to_bytes(8, "little") + header)
    limit = (60 << 20,) * 2
    assert "out of memory" in refusal(
        "inspect", model, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, limit)
    )


def test_a_folder_shards_and_a_packed_file_give_the_same_file(model, tensors, out, tmp_path):
    def packed(source):
        succeeds("pack", source, "-o", out, "--storage", "int4", "--group-size", "16")
        return out.read_bytes()

    expected = packed(model)
    assert packed(model.parent) == expected
    succeeds("pack", model, "-o", tmp_path / "lossless")
    assert packed(tmp_path / "lossless") == expected

    model.unlink()
    shard_of = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        part = {name: tensors[name] for name in tensors if shard_of[name] == shard}
        save_file(part, model.with_name(shard), metadata={"format": "pt"})
    assert "no index" in refusal("inspect", model.parent)
    index = model.with_name("model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": shard_of}, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert packed(index) == expected
    assert packed(model.parent) == expected


def test_a_failure_leaves_the_old_file_and_no_other(model, tensors, out):
    out.write_text("old")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert "cannot write" in refusal("pack", model, "-o", out, preexec_fn=little_room)
    assert "multiple of 8" in refusal("pack", model, "-o", out, "--storage", "int8", "--group-size", "7")
    assert "storage is 'int7'" in refusal("pack", model, "-o", out, "--storage", "int7")
    assert "being packed" in refusal("pack", model, "-o", model)
    tensors["b.weight"][36, 69] = np.inf
    save_file(tensors, model)
    assert re.search('"b.weight".* not finite', refusal("pack", model, "-o", out, "--storage", "int8"))
    assert out.read_text() == "old"
    assert set(out.parent.iterdir()) == {out, model.parent}


def test_packing_takes_under_twice_the_largest_tensor(model, out):
    largest = np.ones((4096, 2048), np.float32)
    save_file({"a": largest, "b": largest, "c": largest, "plain": largest.ravel()}, model)
    blocks = np.zeros((largest.nbytes // 2176, 2176), np.uint8)
    source = write_gguf(
        model.with_suffix(".gguf"), dict.fromkeys("abc", blocks), gguf.GGMLQuantizationType.Q8_0
    )
    for path, storage in (model, "f64"), (model, "int4"), (source, "as_given"), (source, "int4"):
        # A child's own count would include the memory of this process, from before it starts the command.
        measured = ["/usr/bin/time", "-f", "%M", OARLOCK, "pack", path, "-o", out, "--storage", storage]
        kilobytes = subprocess.run(measured, capture_output=True, check=True).stderr
        assert int(kilobytes) * 1024 < 2 * largest.nbytes


@pytest.mark.parametrize("command", ["pack", "bench"])
def test_a_terminal_gets_progress(model, out, command):
    options = ["-o", out] if command == "pack" else ["--rows", "1", "--vendors", "none"]
    ours, theirs = pty.openpty()
    subprocess.run([OARLOCK, command, model, *options], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"  0% " in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_names_cannot_drive_the_terminal(model):
    save_file({"two\nlines\033[2J\x9bé": np.ones(1)}, model)
    assert r"two\x0alines\x1b[2J\x9bé" in succeeds("inspect", model)
