"""Greedy text generation with GPT-2, from a packed file in which the tied embedding is stored once.

With --compare, reports speed and memory for each storage beside NumPy; with --text, perplexity too.
"""

import argparse
import json
import re
import resource
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import oarlock
from model_settings import KNOWN, Settings, check_tensors
from tokenizers import Tokenizer
from transformer_parts import Array, in_own_process, model_folder, numpy_layer_norm, numpy_softmax

STORAGES = ("f32", "bf16", "f16", "int8", "int4")
EMBEDDING = "wte.weight"


def even_out_embedding(tensors: dict[str, Any]) -> None:
    """Rewrites the model so that it computes the same, but rounding the embedding does less harm.

    A few features of the last layer are a hundred times the rest, and so are the errors that they multiply.
    Without this, int8 raises the perplexity by 2% and int4 ruins it.
    """
    # What all rows share moves every logit alike, so only the input needs it.
    shared = tensors[EMBEDDING].mean(0)
    tensors["wpe.weight"] = tensors["wpe.weight"] + shared
    gains = abs(tensors["ln_f.weight"])
    scales = tensors["wte.scales"] = np.maximum(gains / np.median(gains), 1)
    tensors[EMBEDDING] = (tensors[EMBEDDING] - shared) * scales
    for name in "ln_f.weight", "ln_f.bias":
        tensors[name] = tensors[name] / scales


def check_model(folder: Path) -> None:
    model = oarlock.load(folder / "model.safetensors")
    settings = Settings(model)
    if settings.architecture != "gpt2":
        raise ValueError(f"the architecture is {settings.architecture!r}, but only gpt2 is known")
    blocks, *_ = map(settings.size, ("n_layer", "n_head", "n_positions", "n_embd"))
    settings.positive("layer_norm_epsilon")
    settings.refuse_the_rest()
    parts = "ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"
    layers = ["ln_f", *(f"h.{block}.{part}" for block in range(min(blocks, len(model))) for part in parts)]
    used = [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]
    check_tensors(map(short_name, model), [EMBEDDING, "wpe.weight", *used])


def short_name(name: str) -> str:
    return name.removeprefix("transformer.")


def pack(folder: Path, storage: Any, path: Path) -> Path:
    tensors = load_tensors(folder / "model.safetensors")
    even_out_embedding(tensors)
    tensors[EMBEDDING] = oarlock.pack(tensors[EMBEDDING], storage)
    for name in tensors:
        if re.search(r"\.c_\w+\.weight$", name):
            tensors[name] = oarlock.pack(tensors[name].T, storage)  # GPT-2 stores [inputs, outputs].
    oarlock.save(path, tensors)
    return path


def load_tensors(path: Path) -> dict[str, Any]:
    """All but the checkpoint's attention masks."""
    model, masks = oarlock.load(path), tuple(KNOWN["harmless_tensors"])
    return {short_name(name): model[name] for name in model if not name.endswith(masks)}


class Gpt2:
    def __init__(self, folder: Path, weights: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.tensors = load_tensors(weights)
        layers, heads, self.context = (self.config[key] for key in ("n_layer", "n_head", "n_positions"))
        self.cache_shape = layers, heads, self.config["n_embd"] // heads
        self.caches = [oarlock.KeyValueCache(*self.cache_shape[1:], self.context) for _ in range(layers)]

    def embed(self, tokens: list[int]) -> Array:
        return oarlock.div(oarlock.gather_rows(self.tensors[EMBEDDING], tokens), self.tensors["wte.scales"])

    def logits(self, x: Array) -> Array:
        return oarlock.linear(x, self.tensors[EMBEDDING])

    def dense(self, x: Array, name: str, activation: Literal["gelu_tanh"] | None = None) -> Array:
        return oarlock.linear(x, self.tensors[name + ".weight"], self.tensors[name + ".bias"], activation)

    def attend(self, layer: int, qkv: Array, start: int) -> Array:
        """`qkv` is [3, heads, tokens, head_size]."""
        cache = self.caches[layer]
        cache.truncate(start)
        cache.append(qkv[1], qkv[2])
        return oarlock.attention(qkv[0], cache, causal=True)

    def normalise(self, x: Array, weight: Array, bias: Array, epsilon: float) -> Array:
        return oarlock.layer_norm(x, weight, bias, epsilon)

    def norm(self, x: Array, name: str) -> Array:
        weight, bias = self.tensors[name + ".weight"], self.tensors[name + ".bias"]
        return self.normalise(x, weight, bias, self.config["layer_norm_epsilon"])

    def forward(self, tokens: list[int], start: int) -> Array:
        """The last layer for tokens that follow the first `start` of the cache."""
        count, end = len(tokens), start + len(tokens)
        x = self.embed(tokens) + self.tensors["wpe.weight"][start:end]
        for number in range(len(self.caches)):
            layer = f"h.{number}."
            qkv = self.dense(self.norm(x, layer + "ln_1"), layer + "attn.c_attn")
            qkv = qkv.reshape(count, 3, self.config["n_head"], -1).transpose(1, 2, 0, 3)
            mixed = self.attend(number, qkv, start).swapaxes(0, 1).reshape(x.shape)
            x += self.dense(mixed, layer + "attn.c_proj")
            hidden = self.dense(self.norm(x, layer + "ln_2"), layer + "mlp.c_fc", "gelu_tanh")
            x += self.dense(hidden, layer + "mlp.c_proj")
        return self.norm(x, "ln_f")

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """Goes on until the context is full."""
        tokens, start = prompt, 0
        while start + len(tokens) <= self.context:
            x = self.forward(tokens, start)
            start += len(tokens)
            tokens = [int(self.logits(x[-1]).argmax())]
            yield tokens[0]

    def perplexity(self, tokens: list[int], step: int = 128) -> float:
        """Over windows of the whole context that do not overlap."""
        losses = []
        for first in range(0, len(tokens) - 1, step):
            targets = tokens[first + 1 : first + 1 + step]
            logits = self.logits(self.forward(tokens[first : first + len(targets)], first % self.context))
            losses.append(-oarlock.log_softmax(logits)[range(len(targets)), targets])
        return float(np.exp(np.concatenate(losses).mean(dtype=float)))


class NumpyGpt2(Gpt2):
    """The same model on NumPy alone, from the original file."""

    def __init__(self, folder: Path, weights: Path) -> None:
        super().__init__(folder, weights)
        layers, heads, head_size = self.cache_shape
        self.past = np.empty((layers, 2, heads, self.context, head_size), np.float32)
        # Copies get huge pages, and this order is the faster for one row.
        for name, tensor in self.tensors.items():
            self.tensors[name] = tensor.copy("F" if name.startswith("h.") else "C")

    def embed(self, tokens: list[int]) -> Array:
        rows: Array = self.tensors[EMBEDDING][tokens]
        return rows

    def logits(self, x: Array) -> Array:
        logits: Array = x @ self.tensors[EMBEDDING].T
        return logits

    def dense(self, x: Array, name: str, activation: Literal["gelu_tanh"] | None = None) -> Array:
        y: Array = x @ self.tensors[name + ".weight"] + self.tensors[name + ".bias"]
        return y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y * y * y))) if activation else y

    def attend(self, layer: int, qkv: Array, start: int) -> Array:
        count, past = qkv.shape[2], self.past[layer, :, :, : start + qkv.shape[2]]
        past[:, :, start:] = qkv[1:]
        scores = qkv[0] * qkv.shape[-1] ** -0.5 @ past[0].mT
        scores += np.triu(np.full((count, start + count), -np.inf, np.float32), start + 1)
        mixed: Array = numpy_softmax(scores) @ past[1]
        return mixed

    def normalise(self, x: Array, weight: Array, bias: Array, epsilon: float) -> Array:
        return numpy_layer_norm(x, weight, bias, epsilon)


def open_model(folder: Path, weights: Path) -> Gpt2:
    return (NumpyGpt2 if weights.parent == folder else Gpt2)(folder, weights)


def evaluate(
    folder: Path, weights: Path, prompt: list[int], text: list[int]
) -> tuple[list[int], float, float]:
    """The first 64 tokens, the megabytes then resident, and the perplexity of the text."""
    model = open_model(folder, weights)
    tokens = list(islice(model.generate(prompt), 64))
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6
    return tokens, megabytes, model.perplexity(text) if text else np.nan


def speeds_in_turns(models: list[Gpt2], prompt: list[int]) -> Array:
    """Tokens a second, [turn, model]. The turns are short because a shared machine's bandwidth drifts."""
    streams = [model.generate(prompt) for model in models]
    speeds = np.empty((32, len(models)))
    for turn, number in np.ndindex(speeds.shape):
        times = [time.perf_counter() for _ in islice(streams[number], 8)]
        speeds[turn, number] = 1 / np.median(np.diff(times))
        if isinstance(models[number], NumpyGpt2):
            time.sleep(0.15)  # OpenBLAS's threads spin for about 0.1 s.
    return speeds


def compare(folder: Path, scratch: Path, prompt: list[int], text: list[int]) -> None:
    files = {"NumPy": folder / "model.safetensors"} | {
        name: pack(folder, name, scratch / name) for name in STORAGES
    }
    results = [in_own_process(evaluate, folder, file, prompt, text) for file in files.values()]
    turns = speeds_in_turns([open_model(folder, file) for file in files.values()], prompt)

    columns = "Tokens a second | Against NumPy | File, MB | Memory, MB | Perplexity | NumPy's tokens"
    print(f"\n| Threads: {oarlock.num_threads()} | {columns} |\n|---|--:|--:|--:|--:|--:|--:|")
    for (label, file), speeds, (tokens, memory, perplexity) in zip(
        files.items(), turns.T, results, strict=True
    ):
        agreeing = np.cumprod(np.equal(tokens, results[0][0])).sum()
        print(
            f"| {label} | {np.median(speeds):.0f} | {np.median(speeds / turns[:, 0]):.2f}",
            f"| {file.stat().st_size / 1e6:.0f} | {memory:.0f} | {perplexity:.3f} | {agreeing} of 64 |",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The boat left the harbour at dawn, and")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--storage", choices=STORAGES, default="int8")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--text", type=Path, help="prose, on whose first 5,120 tokens perplexity is taken")
    arguments = parser.parse_args()

    folder = model_folder(arguments.model)
    check_model(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt or "<|endoftext|>").ids
    with tempfile.TemporaryDirectory() as scratch:
        model = Gpt2(folder, pack(folder, arguments.storage, Path(scratch, "gpt2.safetensors")))
        print(arguments.prompt + tokenizer.decode(list(islice(model.generate(prompt), arguments.tokens))))
        if arguments.compare or arguments.text:
            prose = " ".join(arguments.text.read_text().split()) if arguments.text else ""
            text = tokenizer.encode(prose).ids[:5121]
            compare(folder, Path(scratch), prompt, text)


if __name__ == "__main__":
    main()
