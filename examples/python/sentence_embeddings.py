"""Sentence embeddings with all-MiniLM-L6-v2, on ragged batches with no padding.

Prints how alike the sentences are. With --compare, checks the result against ONNX Runtime and times both.
"""

import argparse
import itertools
import json
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import oarlock
from tokenizers import Tokenizer
from transformer_parts import Array, in_own_process, model_folder, numpy_layer_norm, numpy_softmax

SENTENCES = [
    "A woman rows a boat across the lake.",
    "Someone is paddling over the water.",
    "The compiler rejected the program because a variable was used before it had been given a value.",
    "Syntax error.",
]
Tokens = list[list[int]]


class Encoder:
    """BERT, with the mean of the last layer as a sentence's embedding."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_text())
        self.tensors = dict(oarlock.load(folder / "model.safetensors"))
        self.layers = [f"encoder.layer.{number}." for number in range(self.config["num_hidden_layers"])]
        for layer in self.layers:
            for kind in "weight", "bias":
                parts = [
                    self.tensors[f"{layer}attention.self.{part}.{kind}"] for part in ("query", "key", "value")
                ]
                self.tensors[f"{layer}qkv.{kind}"] = np.concatenate(parts)
            for name in "qkv", "attention.output.dense", "intermediate.dense", "output.dense":
                self.tensors[f"{layer}{name}.weight"] = self.prepare(self.tensors[f"{layer}{name}.weight"])

    def prepare(self, weight: Array) -> Any:
        return oarlock.pack(weight)

    def dense(self, x: Array, name: str, activation: Literal["gelu"] | None = None) -> Array:
        return oarlock.linear(x, self.tensors[name + ".weight"], self.tensors[name + ".bias"], activation)

    def attend(self, queries: Array, keys: Array, values: Array, offsets: Array) -> Array:
        """Each operand is [tokens, heads, width]."""
        return oarlock.ragged_attention(queries, offsets, keys, values)

    def normalise(self, x: Array, weight: Array, bias: Array, residual: Array) -> Array:
        return oarlock.layer_norm(x, weight, bias, self.config["layer_norm_eps"], residual=residual)

    def norm(self, x: Array, residual: Array, name: str) -> Array:
        weight, bias = self.tensors[name + ".LayerNorm.weight"], self.tensors[name + ".LayerNorm.bias"]
        return self.normalise(x, weight, bias, residual)

    def __call__(self, sentences: Tokens) -> Array:
        offsets = np.cumsum([0, *map(len, sentences)])
        positions = np.concatenate([np.arange(len(sentence)) for sentence in sentences])
        x = oarlock.gather_rows(self.tensors["embeddings.word_embeddings.weight"], np.concatenate(sentences))
        x += self.tensors["embeddings.position_embeddings.weight"][positions]
        x = self.norm(x, self.tensors["embeddings.token_type_embeddings.weight"][0], "embeddings")
        for layer in self.layers:
            qkv = self.dense(x, layer + "qkv").reshape(len(x), 3, self.config["num_attention_heads"], -1)
            mixed = self.attend(qkv[:, 0], qkv[:, 1], qkv[:, 2], offsets).reshape(x.shape)
            x = self.norm(x, self.dense(mixed, layer + "attention.output.dense"), layer + "attention.output")
            hidden = self.dense(x, layer + "intermediate.dense", "gelu")
            x = self.norm(x, self.dense(hidden, layer + "output.dense"), layer + "output")
        return unit_rows(np.add.reduceat(x, offsets[:-1]))


class NumpyEncoder(Encoder):
    """The same code on NumPy's matmul. NumPy has no erf, so it borrows Oarlock's gelu."""

    def prepare(self, weight: Array) -> Any:
        return np.ascontiguousarray(weight.T)

    def dense(self, x: Array, name: str, activation: Literal["gelu"] | None = None) -> Array:
        y: Array = x @ self.tensors[name + ".weight"]
        y += self.tensors[name + ".bias"]
        if activation:
            # A second thread would fight OpenBLAS's for a core.
            with oarlock.use(threads=1):
                oarlock.activate(activation, y, out=y)
        return y

    def attend(self, queries: Array, keys: Array, values: Array, offsets: Array) -> Array:
        mixed = np.empty(queries.shape, np.float32)
        for first, last in itertools.pairwise(offsets.tolist()):
            q, k, v, out = (part[first:last].swapaxes(0, 1) for part in (queries, keys, values, mixed))
            np.matmul(numpy_softmax(q @ k.mT * q.shape[-1] ** -0.5), v, out=out)
        return mixed

    def normalise(self, x: Array, weight: Array, bias: Array, residual: Array) -> Array:
        return numpy_layer_norm(x + residual, weight, bias, self.config["layer_norm_eps"])


class OnnxEncoder:
    """ONNX Runtime, which pads a batch to its longest sentence."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = oarlock.num_threads()
        self.session = onnxruntime.InferenceSession(folder / "onnx/model.onnx", options)

    def __call__(self, sentences: Tokens) -> Array:
        ids = np.array(list(itertools.zip_longest(*sentences, fillvalue=-1))).T
        mask = (ids >= 0).astype(np.int64)
        inputs = {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": 0 * mask}
        return unit_rows(np.add.reduce(self.session.run(None, inputs)[0], 1, where=(ids >= 0)[..., None]))


def unit_rows(x: Array) -> Array:
    unit: Array = x / np.linalg.norm(x, axis=-1, keepdims=True)
    return unit


def measure(
    kind: Callable[[Path], Callable[[Tokens], Array]], folder: Path, batch: Tokens
) -> tuple[Array, float]:
    encode = kind(folder)
    embeddings = encode(batch)
    timer, times = timeit.Timer(lambda: encode(batch)), list[float]()
    while sum(times) < 1:
        times.append(timer.timeit(1))
    return embeddings, statistics.median(times)


def compare(folder: Path, sentences: Tokens) -> None:
    onnx_folder = model_folder("Xenova/all-MiniLM-L6-v2", ("onnx/model.onnx",))
    print(f"\n| Threads: {oarlock.num_threads()} | Oarlock, ms | NumPy, ms | ONNX Runtime, ms | Difference |")
    print("|---|--:|--:|--:|--:|")
    for batch in sentences[:1], 8 * sentences:
        ours, our_time = in_own_process(measure, Encoder, folder, batch)
        _, numpy_time = in_own_process(measure, NumpyEncoder, folder, batch)
        theirs, onnx_time = in_own_process(measure, OnnxEncoder, onnx_folder, batch)
        times = " | ".join(f"{1e3 * seconds:.2f}" for seconds in (our_time, numpy_time, onnx_time))
        label = f"Batch of {len(batch)}, {sum(map(len, batch))} tokens"
        print(f"| {label} | {times} | {abs(ours - theirs).max():.1e} |")


def tokenize(folder: Path, sentences: list[str]) -> Tokens:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    return [encoding.ids for encoding in tokenizer.encode_batch(sentences)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument(
        "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder"
    )
    parser.add_argument("--compare", action="store_true")
    arguments = parser.parse_args()

    folder = model_folder(arguments.model)
    sentences = tokenize(folder, arguments.sentences)
    embeddings = Encoder(folder)(sentences)
    for row, sentence in zip(oarlock.matmul(embeddings, embeddings.T), arguments.sentences, strict=True):
        print(*(f"{cosine:5.2f}" for cosine in row), sentence)
    if arguments.compare:
        compare(folder, sentences)


if __name__ == "__main__":
    main()
