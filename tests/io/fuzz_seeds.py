"""Writes the fuzzer's first inputs into a folder: small files of each kind that the reader takes."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)


def write(name, header, data):
    text = json.dumps(header).encode()
    (folder / name).write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_each_entry(version):
    whole = Path(__file__).with_name(f"version{version}.safetensors").read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:start])
    descriptions = json.loads(header.pop("__metadata__")["oarlock"])["tensors"]
    for name, tensor in header.items():
        begin, end = tensor["data_offsets"]
        ours = json.dumps({"version": version, "tensors": {name: descriptions[name]}})
        alone = {"__metadata__": {"oarlock": ours}, name: tensor | {"data_offsets": [0, end - begin]}}
        write(name, alone, whole[start:][begin:end])


def write_zeros(name, **tensors):
    header, size = {}, 0
    for key, (dtype, *shape) in tensors.items():
        start, size = size, size + int(np.prod(shape)) * (1 if "8" in dtype else 4)
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, size]}
    write(name, header, bytes(size))


def write_gguf(kind):
    writer = gguf.GGUFWriter(folder / kind.name, "a")
    writer.add_array("b", [["c", "é"], [1.5]])
    writer.add_uint16("split.count", 1)
    size = gguf.GGML_QUANT_SIZES[kind][1]
    for name, shape in {"w": (2,), "_exps": (2, 1), "v": ()}.items():
        writer.add_tensor(name, np.ones((*shape, size), np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


write_each_entry(1)
write_each_entry(2)
write_each_entry(3)
write_zeros("gptq", qweight=("I32", 2, 8), qzeros=("I32", 1, 1), scales=("F32", 1, 8), g_idx=("I32", 16))
write_zeros("awq", qweight=("I32", 16, 1), qzeros=("I32", 2, 1), scales=("F32", 2, 8))
write_zeros("fp8", w=("F8_E4M3", 4, 6), w_scale=("F32", 2, 3))
write_zeros("experts", w=("F8_E4M3", 2, 4, 6), w_scale=("F32", 2, 2, 3))
write_zeros("mxfp4", w_blocks=("U8", 2, 3, 2, 16), w_scales=("U8", 2, 3, 2))
write_zeros("mxfp4 rows", weight_packed=("U8", 3, 32), weight_scale=("U8", 3, 2))
TYPES = "I32 F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4"
for name in TYPES.split():
    write_gguf(gguf.GGMLQuantizationType[name])
settings = {"quant_method": "gptq", "bits": 4, "dynamic": {"a": {"bits": 8}}, "weight_block_size": [2, 2]}
(folder / "config").write_text(json.dumps({"quantization_config": settings}))
(folder / "index").write_text(json.dumps({"metadata": {}, "weight_map": {"a": "one.safetensors"}}))
