"""Times loading a packed file beside reading and packing the checkpoint, and measures packing's memory.

Loading, with its checks, is set beside reading the file into new memory, and must take at most twice as long.
Files come from the page cache.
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
    model = oarlock.load(path, map=True)
    return [oarlock.pack(tensor, storage) for tensor in model.values() if tensor.ndim == 2]


def take_all(path: Path, **options: bool) -> list[Any]:
    return list(oarlock.load(path, **options).values())


def load(path: Path) -> list[oarlock.PackedWeight]:
    return [item for item in take_all(path) if isinstance(item, oarlock.PackedWeight)]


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
    return int(report.stderr.split()[-1]) * 1024 / 1e6


def report(source: Path, packed: Path, storage: str) -> None:
    memory = peak_megabytes("pack", source, "-o", packed, "--storage", storage)
    packing, loading = (
        milliseconds(lambda: read_and_pack(source, storage)),
        milliseconds(lambda: load(packed)),
    )
    first_use = milliseconds(lambda: use(load(packed)))
    ratio = packing / loading
    print(f"| {storage} | {packing:.0f} | {loading:.1f} | {ratio:.0f} | {first_use:.0f} | {memory:.0f} |")


def compare_with_reading(path: Path, has_checksums: bool) -> None:
    contenders: dict[str, Callable[[], object]] = {
        "Reading it into new memory": lambda: np.fromfile(path, np.uint8),
        "Loading it and taking each tensor": lambda: take_all(path),
        "The same, mapped": lambda: take_all(path, map=True),
    }
    if has_checksums:
        contenders["The same, with verify"] = lambda: take_all(path, verify=True)
    turns = np.array([[milliseconds(work) for work in contenders.values()] for _ in range(3)])
    print(f"| A file of {path.stat().st_size / 1e6:.0f} MB | ms | Against reading |\n|---|--:|--:|")
    for label, times in zip(contenders, turns.T, strict=True):
        print(f"| {label} | {np.median(times):.0f} | {np.median(times / turns[:, 0]):.2f} |")


def report_gguf(source: Path, packed: Path) -> None:
    compare_with_reading(source, has_checksums=False)
    memory = peak_megabytes("pack", source, "-o", packed)
    largest = max(weight.nbytes for weight in load(source))
    print(f"\noarlock pack: {memory:.0f} MB, for a largest weight of {largest / 1e6:.0f} MB.")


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

    largest = max(tensor.nbytes for tensor in take_all(source, map=True))
    print(f"The file has {source.stat().st_size / 1e6:.0f} MB, and its largest tensor {largest / 1e6:.0f}.\n")
    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "packed.safetensors")
        subprocess.run(
            [BUILD / "oarlock", "pack", source, "-o", packed], check=True, stdout=subprocess.DEVNULL
        )
        compare_with_reading(packed, has_checksums=True)
        print(
            "\n| Storage | Read and pack, ms | Load, ms | Ratio | Load and use once, ms | oarlock pack, MB |"
        )
        print("|---|--:|--:|--:|--:|--:|")
        for storage in "f32", "bf16", "int8", "int4":
            report(source, packed, storage)


if __name__ == "__main__":
    main()
