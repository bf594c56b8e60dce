"""A reader of packed files that follows docs/file-format.md, and shares no code with the library."""

import io
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import xxhash

# For each storage: the outputs in a panel, and the inputs in a line.
GEOMETRY = {
    "f64": (8, 1),
    "f32": (16, 1),
    "bf16": (16, 2),
    "f16": (16, 2),
    "int16": (16, 2),
    "int8": (16, 4),
    "int6": (16, 16),
    "int5": (16, 32),
    "int4": (16, 8),
    "iq4": (16, 8),
    "fp4": (16, 8),
    "int3": (16, 32),
    "int2": (16, 16),
}
# Each quad's slices, as a word, a first bit and a number of bits.
QUADS = {
    "int6": [[(0, 0, 6)], [(1, 0, 6)], [(2, 0, 6)], [(0, 6, 2), (1, 6, 2), (2, 6, 2)]],
    "int5": [[(word, 0, 5)] for word in range(5)]
    + [[(0, 5, 3), (1, 5, 2)], [(2, 5, 3), (3, 5, 2)], [(4, 5, 3), (1, 7, 1), (3, 7, 1)]],
    "iq4": [[(0, 0, 4)], [(0, 4, 4)]],
    "fp4": [[(0, 0, 4)], [(0, 4, 4)]],
    "int3": [[(word, first, 3)] for word in range(3) for first in (0, 3)]
    + [[(0, 6, 2), (2, 6, 1)], [(1, 6, 2), (2, 7, 1)]],
    "int2": [[(0, first, 2)] for first in (0, 2, 4, 6)],
}
LEVELS = {
    "iq4": [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113],
    "fp4": [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12],
}


def split(path):
    """The header and the data."""
    whole = Path(path).read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    return json.loads(whole[8:start]), whole[start:]


def integers_of(raw, storage):
    """From bytes [lines, words, 16, 4] to integers [lines, 16, quads, 4]."""
    quads = []
    for slices in QUADS[storage]:
        code, bits = 0, 0
        for word, first, count in slices:
            code, bits = code | (raw[:, word] >> first & 2**count - 1) << bits, bits + count
        quads.append(code)
    codes = np.stack(quads, axis=2)
    return (
        np.array(LEVELS[storage])[codes]
        if storage in LEVELS
        else (codes << 8 - bits).view(np.int8) >> 8 - bits
    )


def decode(raw, storage, shape, group_size, zero_points, scale_type="f32", offsets=False):
    outputs, inputs = shape
    width, steps = GEOMETRY[storage]
    panels, lines = -(-outputs // width), -(-inputs // steps)
    stream = io.BytesIO(raw)

    def take(element, count):
        return np.frombuffer(stream.read(count * np.dtype(element).itemsize), element, count)

    def matrix(array, across, each=1):
        return array.reshape(panels, across, width, each).swapaxes(1, 2).reshape(panels * width, -1)[:outputs]

    def spread(element, span):
        """An array [P, ⌈inputs / span⌉, 16], with an entry for each weight."""
        count = -(-inputs // span)
        return matrix(take(element, panels * count * 16), count)[:, np.arange(inputs) // span].astype(
            np.float32
        )

    def table():
        if scale_type == "e8m0":
            return 2.0 ** (spread(np.uint8, group_size or inputs).astype(np.float64) - 128)
        entries = spread({"f32": "<f4", "f16": "<f2", "two_level": np.int8}[scale_type], group_size or inputs)
        return entries * spread("<f2", 256) if scale_type == "two_level" else entries

    count = panels * lines * width * steps
    if storage == "f16":
        values = take("<f2", count).reshape(panels, lines, steps, width).swapaxes(2, 3)
    elif storage == "int4":
        pairs = take(np.int8, count // 2)
        values = np.stack([(pairs << 4) >> 4, pairs >> 4], axis=-1)
    elif storage in QUADS:
        words = steps * int(storage[-1]) // 32
        values = integers_of(take(np.uint8, panels * lines * words * 64).reshape(-1, words, 16, 4), storage)
    else:
        elements = {"f64": "<f8", "f32": "<f4", "bf16": ml_dtypes.bfloat16, "int16": "<i2", "int8": np.int8}
        values = take(elements[storage], count)

    values = matrix(values, lines, steps)[:, :inputs].astype(np.float64)
    if scale_type == "two_level_nibbles":
        both = spread(np.uint8, group_size)
        values = (values + 2 ** (int(storage[3:]) - 1)) * (both % 16 * spread("<f2", 256))
        values += both // 16 * spread("<f2", 256)
    elif storage.startswith("int") or storage in LEVELS:
        scales = table()
        if zero_points:
            values -= spread(np.int8, group_size or inputs)
        values = (values + 2 ** (int(storage[3:]) - 1)) * scales + table() if offsets else values * scales
    rest = stream.read()
    assert len(raw) % 64 == 0
    assert len(rest) < 128
    assert not any(rest)
    return values if storage == "f64" else values.astype(np.float32)


def version_of(path):
    return json.loads(split(path)[0]["__metadata__"]["oarlock"])["version"]


def read_weights(path):
    """The values of each packed weight, after checking every checksum."""
    header, data = split(path)
    ours = json.loads(header["__metadata__"]["oarlock"])
    assert ours["version"] in (1, 2, 3)
    weights = {}
    for name, description in ours["tensors"].items():
        raw = data[slice(*header[name]["data_offsets"])]
        assert xxhash.xxh3_64_hexdigest(raw) == description.pop("xxh3")
        if "storage" in description:
            weights[name] = decode(raw, **description)
    return weights


def header_checksum_matches(path):
    header, _ = split(path)
    metadata = header.pop("__metadata__")
    expected = json.loads(metadata["oarlock"])["header_xxh3"]
    metadata["oarlock"] = metadata["oarlock"].replace(expected, "0" * 16, 1)
    texts = []
    for name, tensor in sorted(header.items()):
        texts += [name, tensor["dtype"], json.dumps(tensor["shape"], separators=(",", ":"))]
    texts += [text for item in sorted(metadata.items()) for text in item]
    hashed = b"".join(len(text).to_bytes(8, "little") + text for text in map(str.encode, texts))
    return xxhash.xxh3_64_hexdigest(hashed) == expected
