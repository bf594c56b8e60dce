"""GGUF files, against the `gguf` package."""

import json
import pickle
import struct

import gguf
import numpy as np
import oarlock
import pytest
from gguf_files import write_gguf
from numpy.testing import assert_allclose, assert_array_equal

Type = gguf.GGMLQuantizationType
# What each type becomes, and the bits that a weight then takes.
TYPES = {
    "F32": ("f32", 32),
    "F16": ("f16", 16),
    "BF16": ("bf16", 16),
    "Q4_0": ("int4", 4.5),
    "Q4_1": ("int4", 5),
    "Q5_0": ("int5", 5.5),
    "Q5_1": ("int5", 6),
    "Q8_0": ("int8", 8.5),
    "Q2_K": ("int2", 2.625),
    "Q3_K": ("int3", 3.5625),
    "Q4_K": ("int4", 4.625),
    "Q5_K": ("int5", 5.625),
    "Q6_K": ("int6", 6.5625),
    "IQ4_NL": ("iq4", 4.5),
    "IQ4_XS": ("iq4", 4.3125),
    "MXFP4": ("fp4", 4.25),
}


def random_tensor(random, name, *shape):
    """Its bytes. The package cannot quantize to every type, so these are random blocks of a modest size."""
    kind = Type[name]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    if elements == 1:
        return gguf.quantize(random.standard_normal(shape, np.float32), kind).view(np.uint8), kind
    blocks = random.integers(0, 256, (4000, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(1)
    chosen = random.choice(blocks[(largest > 1e-3) & (largest < 100)], np.prod(shape) // elements)
    return chosen.reshape(*shape[:-1], -1), kind


def assert_holds(item, tensor):
    values = item.to_dense() if isinstance(item, oarlock.PackedWeight) else item
    assert_array_equal(values.astype(np.float32), gguf.dequantize(*tensor), strict=True)


@pytest.mark.parametrize("name", TYPES)
def test_each_type_holds_the_files_values(name, random, tmp_path):
    shapes = {"odd": (37, 768), "whole": (32, 512), "vector": (512,), "deep": (2, 1, 3, 256)}
    tensors = {key: random_tensor(random, name, *shape) for key, shape in shapes.items()}
    source = write_gguf(tmp_path / "model.gguf", tensors)
    oarlock.pack_model(source, tmp_path / "packed", {})
    for model in oarlock.load(source), oarlock.load(tmp_path / "packed", verify=True):
        for key, tensor in tensors.items():
            assert isinstance(model[key], oarlock.PackedWeight) == (len(shapes[key]) == 2)
            assert_holds(model[key], tensor)
        assert (model["whole"].storage, model["whole"].nbytes * 8 / (32 * 512)) == TYPES[name]
        assert model["whole"].nbytes <= 1.06 * tensors["whole"][0].nbytes
    assert_holds(pickle.loads(pickle.dumps(model["odd"])), tensors["odd"])


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("arithmetic", ["full", "int8"])
def test_each_type_multiplies_and_gathers(name, arithmetic, random, tmp_path):
    tensor = random_tensor(random, name, 37, 768)
    weight, values = (
        oarlock.load(write_gguf(tmp_path / "model.gguf", {"w": tensor}))["w"],
        gguf.dequantize(*tensor),
    )
    assert_array_equal(oarlock.gather_rows(weight, [36, 0, 17]), values[[36, 0, 17]])
    if weight.group_size or arithmetic == "full":
        # With 127 in each group, whole numbers are the same in either arithmetic.
        x = random.integers(-127, 128, (9, 768)).astype(np.float32)
        x[:, ::16] = 127
        for rows in x, x[:1]:
            bound = 1e-6 * (np.abs(rows) @ np.abs(values).T).max()
            actual = oarlock.linear(rows, weight, arithmetic=arithmetic)
            assert_allclose(actual, rows.astype(np.float64) @ values.T, rtol=0, atol=bound)


@pytest.mark.parametrize("name", ["F16", "Q6_K"])
def test_a_matrix_of_several_slabs(name, random, tmp_path):
    tensor = random_tensor(random, name, 2601, 2048)
    assert_holds(oarlock.load(write_gguf(tmp_path / "model.gguf", {"w": tensor}))["w"], tensor)


def test_a_stack_of_experts_is_a_weight_for_each(random, tmp_path):
    tensors = {
        "ffn_up_exps.weight": random_tensor(random, "Q4_K", 3, 20, 256),
        "ffn_down_exps.weight": random_tensor(random, "F16", 2, 5, 7),
        "conv.weight": random_tensor(random, "F32", 2, 5, 7),
    }
    model = oarlock.load(write_gguf(tmp_path / "model.gguf", tensors))
    assert len(model) == 6
    assert_holds(model["conv.weight"], tensors.pop("conv.weight"))
    for name, (data, kind) in tensors.items():
        for expert, matrix in enumerate(data):
            assert_holds(model[f"{name}.{expert}"], (matrix, kind))
        for weight, matrix in zip(model.stack(name), data, strict=True):
            assert_holds(weight, (matrix, kind))
    with pytest.raises(TypeError, match="is one tensor"):
        model.stack("conv.weight")
    with pytest.raises(KeyError):
        model.stack("ffn_gate_exps.weight")


def test_mxfp4_holds_its_smallest_and_largest_scales(tmp_path):
    blocks = np.full((256, 17), 0x91, np.uint8)  # 0.5 and -0.5
    blocks[:, 0] = np.arange(256)
    weight = oarlock.load(write_gguf(tmp_path / "model.gguf", {"w": (blocks, Type.MXFP4)}))["w"]
    assert_holds(weight, (blocks, Type.MXFP4))
    assert_array_equal(weight.to_quantized().scales[:, 0], 2.0 ** np.arange(-128, 128))


@pytest.mark.parametrize("name", ["IQ4_NL", "MXFP4", "Q5_0"])
def test_a_files_weight_is_packed_again_with_no_loss(name, random, tmp_path):
    tensor = random_tensor(random, name, 19, 64)
    weight = oarlock.load(write_gguf(tmp_path / "model.gguf", {"w": tensor}))["w"].copy()
    values, scales, _, _ = weight.to_quantized()
    assert_holds(oarlock.pack_quantized(values, scales, storage=weight.storage), tensor)
    weight.repack(weight.to_dense())
    assert_holds(weight, tensor)


@pytest.mark.parametrize(
    "kind", [kind for kind in Type if kind.name[:3] in ("IQ1", "IQ2", "IQ3", "TQ1", "TQ2")]
)
def test_a_type_that_stays_with_ggml_is_refused_by_name(kind, tmp_path):
    blocks = np.zeros((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with pytest.raises(NotImplementedError, match=f"has the type {kind.name},"):
        oarlock.load(write_gguf(tmp_path / "model.gguf", {"w": (blocks, kind)}))


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.float64])
def test_integers_and_f64_are_plain_tensors(dtype, tmp_path):
    tensors = {"row": np.arange(5), "matrix": np.arange(6).reshape(2, 3), "ids_exps": np.ones((2, 3, 4))}
    source = write_gguf(
        tmp_path / "m.gguf", {name: (data.astype(dtype), None) for name, data in tensors.items()}
    )
    oarlock.pack_model(source, tmp_path / "packed", {})
    for model in oarlock.load(source), oarlock.load(tmp_path / "packed"):
        for name, data in tensors.items():
            assert_array_equal(model[name], data.astype(dtype), strict=True)


def test_a_folder_gives_its_one_model(random, tmp_path):
    write_gguf(
        tmp_path / "m.gguf",
        {name: random_tensor(random, "Q8_0", 3, 32) for name in "ab"},
        split_max_tensors=1,
    )
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_suffix(".GGUF"))
    write_gguf(tmp_path / "mmproj-f16.gguf", {})
    oarlock.save(tmp_path / "moments.safetensors", {"a": np.eye(32)})
    assert list(oarlock.load(tmp_path)) == ["a", "b"]
    oarlock.save(tmp_path / "other.safetensors", {"a": np.eye(32)})
    with pytest.raises(ValueError, match="name the file that you mean"):
        oarlock.load(tmp_path)


def test_metadata_is_text_and_survives_packing(tmp_path):
    tokens = ['"', "\\", "\n\0", "é😀", "</s>"]

    def describe(writer):
        writer.add_custom_alignment(64)
        writer.add_uint64("large", 2**64 - 1)
        writer.add_int8("small", -128)
        writer.add_float32("epsilon", 1e-5)
        writer.add_bool("flag", True)
        writer.add_string("template", '{"a":\n1}')
        writer.add_array("tokens", [*tokens, b"\xff\xed\xa0\x80".decode("latin1")])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_array("scores", [0.5, -np.inf])

    source = write_gguf(tmp_path / "model.gguf", {}, describe)
    source.write_bytes(source.read_bytes().replace("ÿí\xa0\x80".encode(), b"a\xffb\xed\xa0\x80c\xc3"))
    oarlock.pack_model(source, tmp_path / "packed", {})
    metadata = oarlock.load(source).metadata
    assert oarlock.load(tmp_path / "packed").metadata == metadata
    assert (metadata.pop("general.architecture"), metadata.pop("template")) == ("test", '{"a":\n1}')
    assert {key: json.loads(value) for key, value in metadata.items()} == {
        "general.alignment": 64,
        "large": 2**64 - 1,
        "small": -128,
        "epsilon": 1e-5,
        "flag": True,
        "tokens": [*tokens, "a\ufffdb\ufffd\ufffd\ufffdc\ufffd"],
        "nested": [[1, 2], [3]],
        "scores": [0.5, -np.inf],
    }


def test_a_split_model_opens_from_any_part_or_its_folder(random, tmp_path):
    tensors = {name: random_tensor(random, "Q8_0", 3, 32) for name in "abcde"}
    write_gguf(tmp_path / "model.gguf", tensors, split_max_tensors=2)
    first, second, third = sorted(tmp_path.iterdir())
    for path in first, third, tmp_path:
        model = oarlock.load(path)
        assert model.metadata == {"general.architecture": "test"}
        for name, tensor in tensors.items():
            assert_holds(model[name], tensor)
    second.rename(tmp_path / "other.gguf")
    with pytest.raises(OSError, match=second.name):
        oarlock.load(first)
    with pytest.raises(ValueError, match="part 2 of 3"):
        oarlock.load(tmp_path / "other.gguf")
    second.write_bytes(third.read_bytes())
    with pytest.raises(ValueError, match="says that it is part 3"):
        oarlock.load(first)


def string(text):
    return struct.pack("<Q", len(text)) + text


def described(name=b"w", shape=(32, 2), kind=Type.Q8_0, offset=0):
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def file_of(*tensors, keys=(), version=3, counts=None):
    start = b"GGUF" + struct.pack("<IQQ", version, *(counts or (len(tensors), len(keys))))
    header = start + b"".join((*keys, *tensors))
    return header + bytes(-len(header) % 32 + 68)


def number(key, value):
    return string(key) + struct.pack("<II", 4, value)


BAD_FILES = [
    (file_of(version=3 << 24), "big-endian"),
    (file_of(version=1), "version is 1"),
    (file_of(version=4), "version is 4"),
    (file_of(counts=(2**60, 0)), "tensors, past the limit"),
    (file_of(counts=(0, 2**60)), "keys, past the limit"),
    (file_of(keys=[struct.pack("<Q", 2**63)]), "ends within a metadata key"),
    (file_of(keys=[string(b"k") + struct.pack("<IIQ", 9, 0, 2**62)]), 'ends within the value of "k"'),
    (
        file_of(keys=[string(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 99]),
        "nested past the limit",
    ),
    (file_of(keys=[string(b"k") + struct.pack("<I", 13)]), "unknown type 13"),
    (file_of(keys=[number(b"k", 1)] * 2), '"k" twice'),
    (file_of(keys=[number(b"general.alignment", 0)]), "power of two"),
    (file_of(keys=[number(b"split.tensors.count", 5)]), "the parts hold 0"),
    (file_of(described(b"\xff")), "not UTF-8"),
    (file_of(described(b"n" * 1025)), "past the limit of 1024"),
    (file_of(described(b"a\nb", kind=Type.IQ2_XXS)), r'"a\\nb" has the type IQ2_XXS'),
    (file_of(described(kind=999)), '"w" has the unknown type 999'),
    (file_of(described(shape=(32, 1, 1, 1, 1))), "5 axes"),
    (file_of(described(shape=(2**32, 2**32))), "overflows"),
    (file_of(described(shape=(48, 1))), "blocks of 32"),
    (file_of(described(shape=(32, 3))), "cut off"),
    (file_of(described(offset=2**64 - 32)), "cut off"),
    (file_of(described(shape=(32, 1), offset=1)), "not aligned"),
    (file_of(described(), described(b"v")), "overlaps"),
    (file_of(described(shape=(0,)), described(shape=(0,))), "twice"),
]


@pytest.mark.parametrize(("contents", "words"), BAD_FILES, ids=[words for _, words in BAD_FILES])
def test_a_bad_file_is_refused_by_name(contents, words, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(contents)
    with pytest.raises((ValueError, NotImplementedError), match=f"bad.gguf: .*{words}"):
        oarlock.load(tmp_path / "bad.gguf")


def test_version_2_is_read_and_every_cut_is_refused(tmp_path):
    path, whole = tmp_path / "model.gguf", file_of(described(), keys=[number(b"k", 1)], version=2)
    path.write_bytes(whole)
    assert oarlock.load(path, map=False)["w"].shape == (2, 32)
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut off"):
            oarlock.load(path, map=False)
