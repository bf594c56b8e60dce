"""`oarlock pack` on checkpoints that are already quantized, written here from each scheme's rules."""

import json

import ml_dtypes
import numpy as np
import pytest
from command import refusal, succeeds
from numpy.testing import assert_array_equal
from numpy_reader import read_weights, split
from safetensors.numpy import save_file

random = np.random.default_rng(1)
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def write(model, tensors):
    """By hand, since safetensors' writer for NumPy lacks fp8."""
    names = {E4M3: "F8_E4M3", E5M2: "F8_E5M2", ml_dtypes.float8_e4m3fnuz: "F8_E4M3FNUZ", np.float32: "F32"}
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": names[tensor.dtype.type], "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    model.write_bytes(len(text).to_bytes(8, "little") + text + data)


def words(fields, bits, order=None):
    """Packs the last axis into int32, the first field lowest."""
    grouped = fields.astype(np.uint32).reshape(len(fields), -1, 32 // bits)[..., order or slice(None)]
    return np.bitwise_or.reduce(grouped << np.arange(0, 32, bits, np.uint32), -1).view(np.int32)


def integer_layer(bits=4, group=32):
    """Values and zero points [inputs or groups, outputs], scales, and the weight [outputs, inputs]."""
    values, zeros = (random.integers(0, 2**bits, (rows, 48)) for rows in (96, 96 // group))
    scales = random.random(zeros.shape).astype(np.float16)
    weight = (values - zeros.repeat(group, 0)).astype(np.float32) * scales.repeat(group, 0)
    return values, zeros, scales, weight.T


def gptq(bits=4, group=32, shortfall=1):
    values, zeros, scales, weight = integer_layer(bits, group)
    tensors = {
        "fc.qweight": words(values.T, bits).T.copy(),
        "fc.qzeros": words((zeros - shortfall) % 2**bits, bits),
        "fc.scales": scales,
        "fc.g_idx": np.arange(96, dtype=np.int32) // group,
    }
    return tensors, weight


def imported(model, out, *options):
    succeeds("pack", model, "-o", out, *options)
    assert split(out)[0].keys() == {"__metadata__", "fc.weight"}
    return read_weights(out)["fc.weight"]


@pytest.mark.parametrize("dtype", [E4M3, E5M2, ml_dtypes.float8_e4m3fnuz])
def test_fp8_without_scales_is_widened_exactly(model, out, dtype):
    every_code = np.arange(256, dtype=np.uint8).view(dtype).reshape(8, 32)
    write(model, {"fc.weight": every_code})
    assert_array_equal(imported(model, out, "--storage", "bf16"), every_code.astype(np.float32))


@pytest.mark.parametrize(
    ("name", "shape", "block"),
    [("_scale_inv", (2, 3), (128, 128)), ("_scale", (130, 1), (1, 300)), ("_scale", (), (130, 300))],
)
def test_fp8_is_multiplied_by_its_scales(model, out, name, shape, block):
    values, scales = random.standard_normal((130, 300)).astype(E4M3), random.random(shape, np.float32)
    write(model, {"fc.weight": values, f"fc.weight{name}": np.asarray(scales)})
    spread = np.atleast_2d(scales).repeat(block[0], 0).repeat(block[1], 1)[:130, :300]
    weight = values.astype(np.float32) * spread
    assert_array_equal(imported(model, out), weight)
    assert np.abs(imported(model, out, "--storage", "int8") - weight).max() < 0.02


@pytest.mark.parametrize(("bits", "group"), [(4, 32), (4, 96), (8, 16), (2, 32)])
def test_gptq(model, out, bits, group):
    tensors, weight = gptq(bits, group)
    save_file(tensors, model)
    assert_array_equal(imported(model, out), weight)
    del tensors["fc.g_idx"]
    save_file(tensors, model)
    assert_array_equal(imported(model, out), weight)


def test_the_second_gptq_format_stores_zero_points_as_they_are(model, out):
    tensors, weight = gptq(shortfall=0)
    save_file(tensors, model)
    model.with_name("config.json").write_text('{"quantization_config": {"checkpoint_format": "gptq_v2"}}')
    assert_array_equal(imported(model, out), weight)


def test_awq(model, out):
    values, zeros, scales, weight = integer_layer()
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    save_file(
        {"fc.qweight": words(values, 4, order), "fc.qzeros": words(zeros, 4, order), "fc.scales": scales},
        model,
    )
    assert "I32 of AWQ" in succeeds("inspect", model)
    assert_array_equal(imported(model, out, "--storage", "int4"), weight)
    assert_array_equal(imported(model, out), weight)


BYTES, WORDS, SCALES = np.ones((8, 8), np.uint8), np.ones((8, 8), np.int32), np.ones((8, 2), np.float32)
OTHERS = {
    "desc_act": gptq()[0] | {"fc.g_idx": np.arange(96, dtype=np.int32) % 3},
    "3 bits": {
        "fc.qweight": np.ones((3, 32), np.int32),
        "fc.qzeros": WORDS[:1, :3].copy(),
        "fc.scales": np.ones((1, 32)),
    },
    "compressed-tensors": {"fc.weight_packed": WORDS, "fc.weight_scale": SCALES},
    "bitsandbytes": {"fc.weight": BYTES, "fc.weight.absmax": SCALES.ravel()},
    "MLX": {"fc.weight": WORDS.view(np.uint32), "fc.scales": SCALES, "fc.biases": SCALES},
    "MXFP4": {"fc_blocks": BYTES, "fc_scales": BYTES},
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_schemes_are_refused_by_name_unless_kept(model, out, name):
    save_file(OTHERS[name], model)
    assert name in refusal("pack", model, "-o", out, "--storage", "int4")
    assert not out.exists()
    succeeds("pack", model, "-o", out, "--storage", "int4", "--keep", min(OTHERS[name]))
    assert read_weights(out) == {}
