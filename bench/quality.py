"""What each storage and arithmetic gains and costs: the table of docs/storage.md."""

import argparse
import re
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import oarlock
from decoder import Llama
from sentence_embeddings import Encoder, tokenize
from transformer_parts import Array, model_folder

TOKENS = 512
# The storage, its group size, and the arithmetic.
CHOICES: list[tuple[Any, int, Any]] = [
    ("f32", 0, "full"),
    ("f16", 0, "full"),
    ("bf16", 0, "full"),
    ("bf16", 0, "bf16"),
    ("int16", 0, "full"),
    ("int16", 0, "int16"),
    ("int8", 32, "full"),
    ("int8", 32, "int8"),
    ("int8", -1, "int8"),
    ("int6", 32, "int8"),
    ("int4", 32, "full"),
    ("int4", 32, "int8"),
]


def packed(matrix: Array, storage: Any, group: int) -> oarlock.PackedWeight:
    return oarlock.pack(matrix, storage, group_size=group, scale_type="f16" if group > 0 else "f32")


def verses() -> list[str]:
    """From the Acts of the Apostles, in the King James Version of 1611."""
    return re.sub(
        r"(?m)^\S+ ", "", subprocess.check_output(["bible", "-f", "Acts27:1-28:31"], text=True)
    ).splitlines()


def divergence(reference: Array, logits: Array) -> float:
    """The mean over tokens of the Kullback–Leibler divergence from the reference."""
    expected, given = (oarlock.log_softmax(each.astype(np.float64)) for each in (reference, logits))
    return float(oarlock.sum(oarlock.exp(expected) * (expected - given)).mean())


def layer_seconds(storage: Any, group: int, arithmetic: Any) -> list[float]:
    """For 1 row and for 256, by 3072×768 weights that come from memory."""
    matrix = np.random.default_rng(1).standard_normal((3072, 768), np.float32)
    first = packed(matrix, storage, group)
    weights = [first.copy() for _ in range((150 << 20) // first.nbytes)]

    def seconds(x: Array, count: int) -> float:
        def run() -> None:
            for weight in weights[:count]:
                oarlock.linear(x, weight, arithmetic=arithmetic)

        return statistics.median(timeit.repeat(run, number=1, repeat=7)) / count

    return [seconds(matrix[:1], len(weights)), seconds(matrix[:256], 4)]


def embeddings(folder: Path, storage: Any, group: int, arithmetic: Any) -> Array:
    class Narrow(Encoder):
        def prepare(self, weight: Array) -> Any:
            return packed(weight, storage, group)

        def dense(self, x: Array, name: str, activation: Any = None) -> Array:
            weight, bias = self.tensors[name + ".weight"], self.tensors[name + ".bias"]
            return oarlock.linear(x, weight, bias, activation, arithmetic=arithmetic)

    return Narrow(folder)(tokenize(folder, verses()[:16]))


def choices_table(smollm: Path, tokens: list[int]) -> None:
    minilm, model = model_folder("sentence-transformers/all-MiniLM-L6-v2"), Llama(smollm, TOKENS)
    originals = {
        name: item for name, item in model.tensors.items() if name.startswith("blk") and len(item.shape) == 2
    }
    print("| Storage | Arithmetic | Bits a weight | 1 row | 256 rows | MiniLM, error | SmolLM2, KL |")
    print("|---|---|--:|--:|--:|--:|--:|")
    reference = None
    for storage, group, arithmetic in CHOICES:
        weights = {name: packed(weight.to_dense(), storage, group) for name, weight in originals.items()}
        bits = (
            8
            * sum(each.nbytes for each in weights.values())
            / sum(np.prod(each.shape) for each in weights.values())
        )
        model.tensors |= weights
        for cache in model.caches:
            cache.truncate(0)
        model.arithmetic = arithmetic
        last_layer = model.read(tokens)
        model.arithmetic = "full"  # The tied embedding stays exact.
        logits, vectors = model.logits(last_layer), embeddings(minilm, storage, group, arithmetic)
        reference = reference or (logits, vectors)
        in_f32 = layer_seconds(*CHOICES[0])
        speeds = np.divide(in_f32, in_f32 if storage == "f32" else layer_seconds(storage, group, arithmetic))
        error = np.linalg.norm(vectors - reference[1]) / np.linalg.norm(reference[1])
        name = f"`{storage}`" + (
            f" in groups of {group}" if group > 0 else ", one scale an output" * (storage == "int8")
        )
        loss = divergence(reference[0], logits)
        figures = f"{bits:.3g} | {speeds[0]:.1f} | {speeds[1]:.1f} | {error:.2g} | {loss:.2g}"
        print(f"| {name} | `{arithmetic}` | {figures} |", flush=True)


def gguf_table(smollm: Path, tokens: list[int], build: Path) -> None:
    print("\n| KL from the dequantized file | Oarlock, int8 | llama.cpp |\n|---|--:|--:|")
    for kind in "Q4_0", "Q8_0", "Q4_K_M":
        path = Path(f"{smollm}-{kind}.gguf")
        exact, ours = (
            model.logits(model.read(tokens)) for model in (Llama(path, TOKENS), Llama(path, TOKENS, "int8"))
        )
        theirs = []
        for flags in (), ("--no-flash",):
            with tempfile.NamedTemporaryFile() as file:
                command: list[str | Path] = [
                    build / "bench/bench_llama",
                    path,
                    "--tokens",
                    ",".join(map(str, tokens)),
                    *flags,
                ]
                subprocess.run(
                    [*command, "--all-logits", "--logits", file.name], check=True, stdout=subprocess.DEVNULL
                )
                theirs.append(divergence(exact, np.fromfile(file.name, np.float32).reshape(exact.shape)))
        print(f"| {kind} | {divergence(exact, ours):.2g} | {min(theirs):.2g} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench quality", description=__doc__)
    parser.add_argument("--only", choices=("storages", "gguf"))
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    oarlock.set_num_threads(1)
    smollm = arguments.peers.with_name("models") / "SmolLM2-135M-Instruct"
    tokens = tokenize(smollm, [" ".join(verses())])[0][:TOKENS]
    if arguments.only != "gguf":
        choices_table(smollm, tokens)
    if arguments.only != "storages":
        gguf_table(smollm, tokens, arguments.build)


if __name__ == "__main__":
    main()
