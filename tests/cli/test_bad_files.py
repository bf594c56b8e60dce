"""Each bad file gives one line that names it and the cause."""

import io
import json
import pickle
import zipfile

import pytest
from command import VERSION_1_FILE, VERSION_2_FILE, refusal, succeeds
from numpy_reader import split

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90868376\n"


def file_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def tensor(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes


def zipped():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


def version_1_with(version=1, **changes):
    header, data = split(VERSION_1_FILE)
    tensors = json.loads(header["__metadata__"]["oarlock"])["tensors"]
    tensors["int4"] |= changes
    header["__metadata__"]["oarlock"] = json.dumps({"version": version, "tensors": tensors})
    return file_of(header, data)


BAD_FILES = [
    (b"", "empty"),
    (b"abc", "cut off"),
    (VERSION_1_FILE.read_bytes()[:100], "cut off"),
    (VERSION_1_FILE.read_bytes()[:-1], "cut off"),
    (VERSION_1_FILE.read_bytes() + b"\n", "1 bytes follow"),
    (LFS_POINTER, "Git LFS pointer"),
    (zipped(), "pickle checkpoint"),
    *((pickle.dumps({"weight": [1.0]}, protocol), "pickle checkpoint") for protocol in (2, 3, 4, 5)),
    (b"GGUF\3\0\0\0\0\0\0\0", "cut off"),
    (b"tjgg\3\0\0\0\0\0\0\0", "before GGUF"),
    (b"<!DOCTYPE html><html>", "web page"),
    (b"some words in a text file", "not a safetensors file"),
    ((2**29 + 1).to_bytes(8, "little") + b"{}", "past the limit of 536870912"),
    (b"\xff" * 8 + b"{}", "past the limit"),
    (file_of(b"{"), "not valid JSON"),
    (file_of(b'{"\xff": 1}'), "UTF-8"),
    (file_of(b'{"a": 1e999}'), "out of range"),
    (file_of(b"[" * 100000 + b"]" * 100000), "not a JSON object"),
    (file_of(b'{"a":' + b"[" * 2**21), "more than 2097152 opening brackets"),
    (file_of({"a\nb": 1}), r'"a\nb" is malformed'),
    (file_of({"__metadata__": {"a": 1}}), "not a string"),
    (file_of({"a": tensor(dtype="F33")}, bytes(8)), 'unknown type "F33"'),
    (file_of({"a": tensor(shape=[-2])}, bytes(8)), "whole numbers"),
    (file_of({"a": tensor(shape=[2.0])}, bytes(8)), "whole numbers"),
    (file_of({"a": tensor(shape=[2**62, 2**62])}, bytes(8)), "overflows"),
    (file_of({"a": tensor(shape=[3])}, bytes(8)), "span 8 bytes, but its shape and type take 12"),
    (file_of({"a": tensor(data_offsets=[8, 0])}, bytes(8)), "inconsistent"),
    (file_of({"a": tensor(data_offsets=[0])}, bytes(8)), "2 numbers"),
    (file_of({"a": tensor(data_offsets=[2**63 - 9, 2**63 - 1])}, bytes(8)), "cut off"),
    (file_of({"a": tensor(), "b": tensor()}, bytes(8)), "overlaps"),
    (file_of({"a": tensor(data_offsets=[4, 12])}, bytes(12)), "belong to no tensor"),
    (version_1_with(version=4), "needs a newer Oarlock"),
    (VERSION_2_FILE.read_bytes().replace(b'"int6', b'"int5'), "version 2 has no int5"),
    (version_1_with(storage="int6"), "version 1 has no int6"),
    (VERSION_2_FILE.read_bytes().replace(b'"two_level', b'"ten_level'), "unknown scale_type"),
    (version_1_with(storage="exact"), "unknown storage"),
    (version_1_with(shape=[33, 21]), "its layout takes"),
    (version_1_with(shape=[2**60, 2**60]), "overflows"),
    (version_1_with(group_size=7), "multiple of 8"),
    (version_1_with(xxh3="x" * 16), "hexadecimal"),
]


@pytest.mark.parametrize(("contents", "words"), BAD_FILES, ids=[words for _, words in BAD_FILES])
def test_a_bad_file(model, out, contents, words):
    model.write_bytes(contents)
    for command in (["inspect"], ["bench"], ["pack", "-o", out]):
        line = refusal(*command, model)
        assert line.startswith(f"oarlock: {model}: ")
        assert words in line
    assert not out.exists()


def test_odd_but_sound_files_are_read(model, out):
    # A header of 640 bytes begins as a pickle does.
    model.write_bytes(file_of(json.dumps({"a": tensor()}).encode().ljust(640), bytes(8)))
    assert "1 plain" in succeeds("inspect", model)
    model.write_bytes(version_1_with())
    assert "Verified" in succeeds("inspect", model, "--verify")
    strange = {
        "fp8": tensor(dtype="F8_E4M3", shape=[2, 4]),
        "deep": tensor(shape=[1] * 9, data_offsets=[8, 12]),
    }
    model.write_bytes(file_of({"__metadata__": None} | strange, b"12345678abcd"))
    succeeds("pack", model, "-o", out)
    assert split(out)[1] == b"abcd12345678"


def test_damage_is_found_by_verify_and_is_not_packed_again(model, out):
    contents = bytearray(VERSION_1_FILE.read_bytes())
    contents[-1] ^= 1
    model.write_bytes(contents)
    succeeds("inspect", model)
    assert 'tensor "bias" is damaged' in refusal("inspect", model, "--verify")
    assert 'tensor "bias" is damaged' in refusal("pack", model, "-o", out)


def test_a_missing_file_and_folders_without_a_model(model):
    model.unlink()
    assert "No such file" in refusal("bench", model)
    assert "holds no safetensors file" in refusal("bench", model.parent)
    model.with_name("pytorch_model.bin").write_bytes(zipped())
    assert "pickle checkpoint" in refusal("bench", model.parent)
    model.with_name("model-00001-of-00002.safetensors").write_bytes(file_of({}))
    assert "not its index" in refusal("bench", model.parent)


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ({"weight_map": {"ids": "gone.safetensors"}}, "gone.safetensors: cannot open"),
        ({"weight_map": {"other": "model.safetensors"}}, "which lacks it"),
        ({"weight_map": {"ids": "../model.safetensors"}}, "not a file in the index's folder"),
        ({"weight_map": {"ids": 1}}, "not a string"),
        ({"hidden_size": 384}, "no weight_map"),
    ],
)
def test_a_bad_index(model, index, words):
    path = model.with_name("index.json")
    path.write_text(json.dumps(index))
    assert words in refusal("inspect", path)
