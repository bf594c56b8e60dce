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


def integer_layer(bits=4, group=32, inputs=96):
    """Values and zero points [inputs or groups, outputs], scales, and the weight [outputs, inputs]."""
    values, zeros = (random.integers(0, 2**bits, (rows, 48)) for rows in (inputs, -(-inputs // group)))
    scales = random.random(zeros.shape).astype(np.float16)
    weight = (values - zeros.repeat(group, 0)[:inputs]).astype(np.float32) * scales.repeat(group, 0)[:inputs]
    return values, zeros, scales, weight.T


def gptq(bits=4, group=32, shortfall=1, inputs=96):
    values, zeros, scales, weight = integer_layer(bits, group, inputs)
    tensors = {
        "fc.qweight": words(values.T, bits).T.copy(),
        "fc.qzeros": words(zeros, bits) - words(np.full_like(zeros, shortfall), bits),
        "fc.scales": scales,
        "fc.g_idx": np.arange(inputs, dtype=np.int32) // group,
    }
    return tensors, weight


def configure(model, file="config.json", **settings):
    model.with_name(file).write_text(
        json.dumps({"quantization_config": settings} if file == "config.json" else settings)
    )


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
    configure(model, quant_method="fp8", weight_block_size=[128, 128])
    spread = np.atleast_2d(scales).repeat(block[0], 0).repeat(block[1], 1)[:130, :300]
    weight = values.astype(np.float32) * spread
    assert_array_equal(imported(model, out), weight)
    assert np.abs(imported(model, out, "--storage", "int8") - weight).max() < 0.02


@pytest.mark.parametrize(("bits", "group"), [(4, 32), (4, 96), (8, 16), (2, 32)])
def test_gptq(model, out, bits, group):
    tensors, weight = gptq(bits, group)
    configure(model, "quantize_config.json", bits=bits)
    save_file(tensors, model)
    assert_array_equal(imported(model, out), weight)
    del tensors["fc.g_idx"]
    save_file(tensors, model)
    assert_array_equal(imported(model, out), weight)


def test_the_first_gptq_format_borrows_across_a_word(model, out):
    zeros = np.array([[5, 0, 9, 0, 0, 15, 1, 0]])
    qzeros = np.array([[0x01F00905 - 0x11111111]], np.int32)
    save_file(
        {
            "fc.qweight": np.zeros((1, 8), np.int32),
            "fc.qzeros": qzeros,
            "fc.scales": np.ones((1, 8), np.float16),
        },
        model,
    )
    configure(model, quant_method="gptq")
    assert_array_equal(imported(model, out), -zeros.repeat(8, 0).T)


SECOND = {"checkpoint_format": "gptq_v2"}
AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "data_type": "int", "iters": 200}
FORMATS = [
    (0, {"config.json": SECOND}),
    (0, {"quant_config.json": SECOND}),
    (0, {"quantize_config.json": {"format": "gptq_v2"}}),
    (0, {"quantize_config.json": {"bits": 4, "damp_percent": float("inf")}, "config.json": SECOND}),
    (0, {"config.json": AUTO_ROUND | {"packing_format": "auto_round"}}),
    (1, {"config.json": AUTO_ROUND | {"packing_format": "auto_round:auto_gptq"}}),
    (1, {"config.json": AUTO_ROUND | {"packing_format": "auto_round:gptq"}}),
    (1, {"config.json": {"quant_method": "gptq", "bits": 8, "dynamic": {"+:fc": {"bits": 4}}}}),
]


@pytest.mark.parametrize(("shortfall", "files"), FORMATS)
def test_the_configuration_gives_the_format_and_goes_with_the_file(model, out, tmp_path, shortfall, files):
    tensors, weight = gptq(shortfall=shortfall)
    save_file(tensors, model)
    for file, settings in files.items():
        configure(model, file, **settings)
    assert_array_equal(imported(model, out), weight)
    kept = tmp_path / "kept.safetensors"
    succeeds("pack", model, "-o", kept, "--keep", "fc.qweight")
    assert_array_equal(imported(kept, out), weight)
    configure(kept, next(iter(files)), checkpoint_format="gptq_v2" if shortfall else "gptq")
    assert_array_equal(imported(kept, out), weight)


def nested(path, settings):
    tree = {"quantization_config": settings}
    for key in reversed(path.split(".")):
        tree = {key: tree}
    return tree


@pytest.mark.parametrize("path", ["text_config", "llm_config", "decoder", "thinker_config.text_config"])
def test_every_nested_configuration_is_read_and_must_agree(model, out, path):
    tensors, weight = gptq(shortfall=0)
    save_file(tensors, model)
    config, second = model.with_name("config.json"), nested(path, SECOND)
    for top in {}, {"quantization_config": {"quant_method": "gptq"}}:
        config.write_text(json.dumps(second | top))
        assert_array_equal(imported(model, out), weight)
    for other, words in (
        ({"quantization_config": {"checkpoint_format": "gptq"}}, "inconsistent"),
        (nested("vision_config", {"quant_method": "gptq"}), "inconsistent"),
        (nested("vision_config", {"quant_method": "novel"}), "novel"),
    ):
        config.write_text(json.dumps(second | other))
        assert words in refusal("pack", model, "-o", out)


def test_gptq_with_no_configuration_must_show_its_format(model, out):
    tensors = gptq()[0]
    save_file(tensors, model)
    assert "no configuration says" in refusal("pack", model, "-o", out)
    symmetric = {"fc.qzeros": words(np.full((3, 48), 7), 4), "fc.qweight": 0 * tensors["fc.qweight"]}
    save_file(tensors | symmetric, model)
    assert_array_equal(imported(model, out), -8 * tensors["fc.scales"].repeat(32, 0).T)


@pytest.mark.parametrize(
    ("shape", "scales", "words"),
    [((128, 64), (64,), "which side"), ((64, 64), (64,), "which side"), ((192, 192), (2, 2), "needs one")],
)
def test_fp8_scales_that_fit_two_ways_are_refused(model, out, shape, scales, words):
    write(model, {"fc.weight": np.ones(shape, E4M3), "fc.weight_scale": np.ones(scales, np.float32)})
    configure(model, quant_method="fp8")
    assert words in refusal("pack", model, "-o", out)


def test_a_short_last_group_needs_its_group_size(model, out):
    tensors, weight = gptq(group=128, inputs=192)
    del tensors["fc.g_idx"]
    save_file(tensors, model)
    configure(model, quant_method="gptq")
    assert "needs one group_size" in refusal("pack", model, "-o", out)
    configure(model, quant_method="gptq", group_size=128)
    assert_array_equal(imported(model, out), weight)
    configure(model, quant_method="gptq", group_size=128, desc_act=True)
    assert "desc_act" in refusal("pack", model, "-o", out)


def test_fp8_with_inverse_scales_is_divided(model, out):
    values, scales = random.standard_normal((20, 32)).astype(E4M3), 1 + random.random(20, np.float32)
    write(model, {"fc.weight": values, "fc.weight_scale_inv": scales})
    configure(model, quant_method="fp8", weight_scale_method="row", weight_scale_semantics="inverse")
    assert_array_equal(imported(model, out), values.astype(np.float32) / scales[:, None])


@pytest.mark.parametrize(
    ("shape", "spread"),
    [
        ((3, 2, 3), (3, 2, 3)),
        ((3,), (3, 1, 1)),
        ((), (1, 1, 1)),
        ((3, 20), (3, 20, 1)),
        ((3, 1, 40), (3, 1, 40)),
    ],
)
def test_each_fp8_expert_becomes_a_weight(model, out, shape, spread):
    values, scales = (
        random.standard_normal((3, 20, 40)).astype(E4M3),
        np.asarray(random.random(shape, np.float32)),
    )
    write(model, {"experts.up": values, "experts.up_scale_inv": scales})
    configure(model, quant_method="fp8", weight_block_size=[16, 16])
    scales = scales.reshape(spread)
    if spread == (3, 2, 3):
        scales = scales.repeat(16, 1).repeat(16, 2)[:, :20, :40]
    succeeds("pack", model, "-o", out)
    weights = read_weights(out)
    assert_array_equal([weights.pop(f"experts.up.{n}") for n in range(3)], values.astype(np.float32) * scales)
    assert not weights


REFUSED_SETTINGS = [
    ({"quant_method": "paroquant", "krot": 8}, 'quant_method "paroquant"'),
    ({"quant_method": "awq"}, "says AWQ"),
    ({"quant_method": "gptq", "rotation": "hadamard"}, '"rotation"'),
    ({"checkpoint_format": "marlin"}, '"marlin"'),
    ({"is_marlin_format": True}, "is_marlin_format"),
    ({"pack_dtype": "int16"}, "pack_dtype"),
    ({"bits": 8}, "8 bits"),
    ({"quant_method": "gptq", "meta": SECOND}, "only its meta"),
    ({"group_size": 64}, "group_size is 64"),
    ({"dynamic": {"+:fc": {"adapter": {"rank": 8}}}}, '"adapter"'),
    ({"format": "gptq", "checkpoint_format": "gptq_v2"}, "inconsistent"),
    ({"dynamic": {"+:fc": SECOND}}, "their own checkpoint_format"),
    (AUTO_ROUND, "packing_format"),
    (AUTO_ROUND | {"packing_format": "auto_round", "data_type": "mx_fp"}, "mx_fp"),
]


@pytest.mark.parametrize(("settings", "words"), REFUSED_SETTINGS)
def test_a_setting_that_is_unknown_or_untrue_is_refused_by_name(model, out, settings, words):
    save_file(gptq()[0], model)
    configure(model, **settings)
    assert words in refusal("pack", model, "-o", out)


def test_an_unknown_method_is_refused_though_no_tensor_gives_it_away(model, out):
    configure(model, quant_method="bitnet")
    assert "bitnet" in refusal("pack", model, "-o", out)


def test_fp8_whose_scales_cannot_be_placed_is_refused(model, out):
    values, scales = np.ones((64, 64), E4M3), np.ones((2, 2), np.float32)
    configure(model, quant_method="fp8", weight_block_size=[16, 16])
    for name, words in ("weight_scale_inv", "weight_block_size is 16"), ("gain", "no scales"):
        write(model, {"fc.weight": values, f"fc.{name}": scales})
        assert words in refusal("pack", model, "-o", out, "--storage", "bf16")


def test_awq(model, out):
    values, zeros, scales, weight = integer_layer()
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    save_file(
        {"fc.qweight": words(values, 4, order), "fc.qzeros": words(zeros, 4, order), "fc.scales": scales},
        model,
    )
    configure(model, "quant_config.json", zero_point=True, q_group_size=32, w_bit=4, version="GEMM")
    assert "I32 of AWQ" in succeeds("inspect", model)
    assert_array_equal(imported(model, out, "--storage", "int4"), weight)
    assert_array_equal(imported(model, out), weight)


def mxfp4(*shape):
    """Blocks and scales, and their values by ml_dtypes."""
    codes = random.integers(0, 16, shape, np.uint8)
    scales = random.integers(100, 140, (*shape[:-1], shape[-1] // 32), np.uint8)
    values = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    values *= scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float32).repeat(32, -1)
    return (codes[..., ::2] | codes[..., 1::2] << 4).reshape(*scales.shape, 16), scales, values


@pytest.mark.parametrize("stem", ["down_proj_", "down_proj."])
def test_each_mxfp4_expert_becomes_a_weight_of_the_same_size(model, out, stem):
    blocks, scales, values = mxfp4(3, 1040, 2048)
    save_file({stem + "blocks": blocks, stem + "scales": scales}, model)
    configure(model, quant_method="mxfp4", modules_to_not_convert=["lm_head"])
    succeeds("pack", model, "-o", out)
    weights = read_weights(out)
    assert_array_equal([weights.pop(f"down_proj.{expert}") for expert in range(3)], values)
    assert not weights
    assert len(split(out)[1]) == blocks.nbytes + scales.nbytes


def test_mxfp4_in_compressed_tensors_needs_its_configuration(model, out):
    blocks, scales, values = mxfp4(21, 96)
    save_file({"fc.weight_packed": blocks.reshape(21, -1), "fc.weight_scale": scales}, model)
    assert "mxfp4-pack-quantized" in refusal("pack", model, "-o", out)
    for group in 16, 32:
        layers = {"weights": {"num_bits": 4, "type": "float", "strategy": "group", "group_size": group}}
        settings = {"format": "mxfp4-pack-quantized", "config_groups": {"group_0": layers}}
        configure(model, quant_method="compressed-tensors", **settings)
        if group == 16:
            assert "32 inputs" in refusal("pack", model, "-o", out)
    assert_array_equal(imported(model, out), values)


BYTES, WORDS, SCALES = np.ones((8, 8), np.uint8), np.ones((8, 8), np.int32), np.ones((8, 2), np.float32)
OTHERS = {
    "desc_act": gptq()[0] | {"fc.g_idx": np.arange(96, dtype=np.int32) % 3},
    "fc.theta": gptq()[0] | {"fc.theta": SCALES.ravel()},
    "gptq_v2": gptq()[0] | {"fc.qzeros": words(np.full((3, 48), 8), 4)},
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
