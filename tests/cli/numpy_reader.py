"""A reader of packed files that follows docs/file-format.md, and shares no code with the library."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import xxhash

# For each storage: the outputs in a panel, and the inputs in a line.
GEOMETRY = {"f64": (8, 1), "f32": (16, 1), "bf16": (16, 2), "f16": (16, 2), "int8": (16, 4), "int4": (16, 8)}


def split(path):
    """The header and the data."""
    whole = Path(path).read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    return json.loads(whole[8:start]), whole[start:]


def decode(raw, storage, shape, group_size, zero_points):
    outputs, inputs = shape
    width, steps = GEOMETRY[storage]
    panels, lines = -(-outputs // width), -(-inputs // steps)
    size = panels * lines * 64
    if storage == "f16":
        values = np.frombuffer(raw[:size], "<f2").reshape(panels, lines, steps, width).swapaxes(2, 3)
    elif storage == "int4":
        pairs = np.frombuffer(raw[:size], np.int8)
        values = np.stack([(pairs << 4) >> 4, pairs >> 4], axis=-1)
    else:
        element = {"f64": "<f8", "f32": "<f4", "bf16": ml_dtypes.bfloat16, "int8": np.int8}[storage]
        values = np.frombuffer(raw[:size], element)

    def matrix(array, across, each=1):
        return array.reshape(panels, across, width, each).swapaxes(1, 2).reshape(panels * width, -1)[:outputs]

    values = matrix(values, lines, steps)[:, :inputs].astype(np.float64 if storage == "f64" else np.float32)
    if not storage.startswith("int"):
        assert len(raw) == size
        return values
    groups = -(-inputs // group_size) if group_size else 1
    group_of = np.arange(inputs) // (group_size or inputs)
    count = panels * groups * 16
    assert len(raw) == size + 4 * count + (-(-count // 64) * 64 if zero_points else 0)
    if zero_points:
        values -= matrix(np.frombuffer(raw, np.int8, count, size + 4 * count), groups)[:, group_of]
    return values * matrix(np.frombuffer(raw, "<f4", count, size), groups)[:, group_of]


def read_weights(path):
    """The values of each packed weight, after checking every checksum."""
    header, data = split(path)
    ours = json.loads(header["__metadata__"]["oarlock"])
    assert ours["version"] == 1
    weights = {}
    for name, description in ours["tensors"].items():
        raw = data[slice(*header[name]["data_offsets"])]
        assert xxhash.xxh3_64_hexdigest(raw) == description.pop("xxh3")
        if "storage" in description:
            weights[name] = decode(raw, **description)
    return weights
