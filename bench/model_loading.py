"""Times loading a packed file beside reading and packing the checkpoint, and measures packing's memory.

A GGUF file is timed beside a copy of its bytes.
"""

import argparse
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import oarlock
from huggingface_hub import hf_hub_download

BUILD = Path(oarlock.__file__).parent.parent.parent


def read_and_pack(path: Path, storage: Any) -> list[oarlock.PackedWeight]:
    return [oarlock.pack(tensor, storage) for tensor in oarlock.load(path).values() if tensor.ndim == 2]


def load(path: Path) -> list[oarlock.PackedWeight]:
    return [item for item in oarlock.load(path).values() if isinstance(item, oarlock.PackedWeight)]


def use(weights: list[oarlock.PackedWeight]) -> None:
    for weight in weights:
        oarlock.linear(np.ones(weight.shape[1], np.float32), weight)


def milliseconds(work: Callable[[], object]) -> float:
    """Freeing the result is not counted."""
    kept: list[object] = []
    return 1e3 * statistics.median(timeit.repeat(lambda: kept.append(work()), kept.clear, number=1, repeat=5))


def peak_megabytes(*arguments: str | Path) -> float:
    report = subprocess.run(
        ["time", "--format=%M", BUILD / "oarlock", *arguments], check=True, capture_output=True
    )
    return int(report.stderr) * 1024 / 1e6


def report(source: Path, packed: Path, storage: str) -> None:
    memory = peak_megabytes("pack", source, "-o", packed, "--storage", storage)
    packing, loading = (
        milliseconds(lambda: read_and_pack(source, storage)),
        milliseconds(lambda: load(packed)),
    )
    first_use = milliseconds(lambda: use(load(packed)))
    ratio = packing / loading
    print(f"| {storage} | {packing:.0f} | {loading:.1f} | {ratio:.0f} | {first_use:.0f} | {memory:.0f} |")


def report_gguf(source: Path, packed: Path) -> None:
    data = np.fromfile(source, np.uint8)
    target = data.copy()
    contenders = (lambda: load(source), lambda: np.copyto(target, data), data.copy)
    turns = [[milliseconds(work) for work in contenders] for _ in range(5)]
    opening, copying, copying_anew = map(statistics.median, zip(*turns, strict=True))
    memory = peak_megabytes("pack", source, "-o", packed)
    largest = max(weight.nbytes for weight in load(source))
    print(f"Opening {data.size / 1e6:.0f} MB and taking each weight: {opening:.1f} ms.")
    print(f"memcpy: {copying:.1f} ms, or {copying_anew:.1f} ms into new memory.")
    print(f"oarlock pack: {memory:.0f} MB, for a largest weight of {largest / 1e6:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", type=Path, help="a safetensors or GGUF file; default: openai-community/gpt2"
    )
    source = parser.parse_args().model or Path(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    subprocess.run(
        ["cmake", "--build", BUILD, "--target", "oarlock_cli"], check=True, stdout=subprocess.DEVNULL
    )

    if source.suffix == ".gguf":
        with tempfile.TemporaryDirectory() as folder:
            return report_gguf(source, Path(folder, "packed.safetensors"))

    largest = max(tensor.nbytes for tensor in oarlock.load(source).values())
    print(f"The file has {source.stat().st_size / 1e6:.0f} MB, and its largest tensor {largest / 1e6:.0f}.\n")
    print("| Storage | Read and pack, ms | Load, ms | Ratio | Load and use once, ms | oarlock pack, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for storage in "f32", "bf16", "int8", "int4":
            report(source, Path(folder, "packed.safetensors"), storage)


if __name__ == "__main__":
    main()
