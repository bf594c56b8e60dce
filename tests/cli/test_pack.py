"""`oarlock pack` and `oarlock inspect`, checked with readers that are not the library's."""

import json
import os
import pty
import re
import resource
import subprocess

import numpy as np
import pytest
from command import OARLOCK, VERSION_1_FILE, refusal, succeeds
from numpy_reader import read_weights, split
from safetensors import safe_open
from safetensors.numpy import save_file

WEIGHTS = {"a.weight", "b.weight", "half", "brain"}


def test_the_documented_format_reads_the_version_1_file():
    o, i = np.indices((19, 21))
    weights = read_weights(VERSION_1_FILE)
    assert len(weights) == 9
    for name, values in weights.items():
        group = i // 8 * (name.startswith("int") and name != "int8")
        integers = ((5 * o + 3 * i + o * i) % 15 - 7) * (17 if name.startswith("int8") else 1)
        zero_points = ((o + 2 * group) % 5 - 2) * name.endswith("points")
        np.testing.assert_array_equal(values, (integers - zero_points) * 0.5 ** ((o + group) % 3), name)


@pytest.mark.parametrize(
    ("storage", "bound"),
    [
        ("as_given", 0),
        ("exact", 0),
        ("f64", 0),
        ("f32", 0),
        ("bf16", 2**-8),
        ("f16", 2**-11),
        ("int8", 0.01),
        ("int4", 0.12),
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

    header, data = split(out)
    assert (out.stat().st_size - len(data)) % 64 == 0
    assert all(header[name]["data_offsets"][0] % 64 == 0 for name in WEIGHTS)
    with safe_open(out, "numpy") as file:
        assert file.metadata()["format"] == "pt"
        for name in tensors.keys() - WEIGHTS:
            np.testing.assert_array_equal(file.get_tensor(name), tensors[name], strict=True)
    assert "Verified" in succeeds("inspect", out, "--verify")


def test_patterns_keep_and_transpose(model, tensors, out):
    succeeds("pack", "--keep", "h*", "--keep", "brain", "--transpose", "[b].*", model, "-o", out)
    weights = read_weights(out)
    assert weights.keys() == {"a.weight", "b.weight"}
    np.testing.assert_array_equal(weights["a.weight"], tensors["a.weight"])
    np.testing.assert_array_equal(weights["b.weight"], tensors["b.weight"].T)
    assert re.search(r"b.weight +\[70, 37\] +packed f32 +11.8 kB", succeeds("inspect", out))
    assert "'weight' matches no" in refusal("pack", model, "-o", out, "--transpose", "weight")
    assert "'nothing*' matches no" in refusal("pack", model, "-o", out, "--keep", "nothing*")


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
    assert "storage is 'int3'" in refusal("pack", model, "-o", out, "--storage", "int3")
    assert "being packed" in refusal("pack", model, "-o", model)
    tensors["b.weight"][36, 69] = np.inf
    save_file(tensors, model)
    assert re.search('"b.weight".* not finite', refusal("pack", model, "-o", out, "--storage", "int8"))
    assert out.read_text() == "old"
    assert set(out.parent.iterdir()) == {out, model.parent}


def test_packing_takes_under_twice_the_largest_tensor(model, out):
    largest = np.ones((4096, 2048), np.float32)
    save_file({"a": largest, "b": largest, "c": largest, "plain": largest.ravel()}, model)
    for storage in ("f64", "int4"):
        # A child's own count would include the memory of this process, from before it starts the command.
        measured = ["/usr/bin/time", "-f", "%M", OARLOCK, "pack", model, "-o", out, "--storage", storage]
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
    save_file({"two\nlines\033[2J": np.ones(1)}, model)
    assert r"two\x0alines\x1b[2J" in succeeds("inspect", model)
