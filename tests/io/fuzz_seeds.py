"""Writes the fuzzer's first inputs into a folder: each entry of the version 1 file alone, and an index."""

import json
import sys
from pathlib import Path

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
whole = Path(__file__).with_name("version1.safetensors").read_bytes()
start = 8 + int.from_bytes(whole[:8], "little")
header = json.loads(whole[8:start])
descriptions = json.loads(header.pop("__metadata__")["oarlock"])["tensors"]
for name, tensor in header.items():
    begin, end = tensor["data_offsets"]
    ours = json.dumps({"version": 1, "tensors": {name: descriptions[name]}})
    text = json.dumps({"__metadata__": {"oarlock": ours}, name: tensor | {"data_offsets": [0, end - begin]}})
    (folder / name).write_bytes(len(text).to_bytes(8, "little") + text.encode() + whole[start:][begin:end])
(folder / "whole").write_bytes(whole)
(folder / "index").write_text(json.dumps({"metadata": {}, "weight_map": {"a": "one.safetensors"}}))
