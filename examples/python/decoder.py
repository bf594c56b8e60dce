"""Greedy chat with a Llama, SmolLM2 or Qwen2 model: the twin of examples/decoder, with the same logits."""

import argparse
import json
import math
import re
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import oarlock
import xxhash
from model_settings import KNOWN, Settings, check_tensors
from model_tokenizer import end_tokens, load_tokenizer
from transformer_parts import Array, model_folder

FILES = ("*config.json", "*.safetensors", "*.safetensors.index.json", "tokenizer*", "chat_template.jinja")


def rotary_frequencies(settings: Settings, head_size: int, context: int) -> Array:
    pairs = settings.size("rotary_dim", head_size) // 2
    frequencies = oarlock.exp(-oarlock.log(settings.positive("rope_theta", 10000)) * np.arange(pairs) / pairs)
    # In GGUF a factor with no type is linear, and one of 0 is none.
    kind = settings.take("rope_type", str, "linear" if settings.is_gguf else "default")
    if kind in ("none", "default"):
        return frequencies
    if kind not in ("linear", "llama3"):
        raise ValueError(f"the rotary scaling {kind!r} is not implemented")
    factor = (settings.take("factor", float, 0) or 1) if settings.is_gguf else settings.positive("factor")
    slowed: Array = frequencies / factor
    if kind == "llama3":
        turns = settings.positive("original_max_position_embeddings", context) * frequencies / (2 * math.pi)
        low, high = settings.positive("low_freq_factor"), settings.positive("high_freq_factor")
        share = np.clip((turns - low) / (high - low), 0, 1)
        slowed = share * frequencies + (1 - share) * slowed
    return slowed


def tensors_to_use(model: oarlock.Model, settings: Settings, blocks: int) -> dict[str, str]:
    """GGUF's name for each, and the file's."""
    is_gguf, is_qwen = settings.is_gguf, settings.architecture == "qwen2"

    def spelt(name: str) -> str:
        return name if is_gguf else ".".join(KNOWN["tensors"].get(part, part) for part in name.split("."))

    names = ["token_embd.weight", "output_norm.weight"]
    if not settings.take("tie_word_embeddings", bool, is_gguf) or spelt("output.weight") in model:
        names.append("output.weight")
    if is_gguf and "rope_freqs.weight" in model:
        names.append("rope_freqs.weight")
    attention_bias = settings.take("attention_bias", bool, False) and not is_qwen
    mlp_bias = settings.take("mlp_bias", bool, False) and not is_qwen
    needs_bias = {
        **dict.fromkeys(("attn_q", "attn_k", "attn_v"), attention_bias or is_qwen),
        "attn_output": attention_bias,
        **dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), mlp_bias),
    }
    for block in (f"blk.{number}" for number in range(min(blocks, len(model)))):
        names += [f"{block}.{layer}.weight" for layer in ("attn_norm", "ffn_norm", *needs_bias)]
        biases = {f"{block}.{layer}.bias": is_needed for layer, is_needed in needs_bias.items()}
        names += [name for name, is_needed in biases.items() if is_needed or (is_gguf and name in model)]
    return {name: spelt(name) for name in names}


def suited(model: oarlock.Model, name: str, arithmetic: Any) -> Any:
    """A vector in f32, or a matrix in a storage that runs under the arithmetic."""
    storage = model.storage(name)
    if storage and (arithmetic == "full" or storage.startswith("int")):
        return model[name]
    values = model.read(name)
    if values.ndim != 2:
        return values.astype(np.float32)
    return oarlock.pack(
        values, "exact" if arithmetic == "full" else arithmetic, group_size=32 * (arithmetic == "int8")
    )


class Llama:
    def __init__(self, path: Path, capacity: int, arithmetic: Any = "full", cache: Any = "f32") -> None:
        model = oarlock.load(path, import_quantized=True)
        settings = Settings(model)
        if settings.architecture not in ("llama", "qwen2"):
            raise ValueError(
                f"the architecture is {settings.architecture!r}, but only llama and qwen2 are known"
            )
        blocks, width, heads = map(settings.size, ("num_hidden_layers", "hidden_size", "num_attention_heads"))
        key_heads = settings.size("num_key_value_heads", heads)
        self.head_size = settings.size("head_dim", width // heads)
        self.context = settings.size("max_position_embeddings")
        self.arithmetic, self.eps = arithmetic, settings.take("rms_norm_eps", float)
        self.frequencies = rotary_frequencies(settings, self.head_size, self.context)
        self.interleaved = settings.is_gguf and settings.architecture == "llama"
        names = tensors_to_use(model, settings, blocks)
        if settings.architecture == "qwen2" and not settings.is_gguf:
            for name in "sliding_window", "max_window_layers":
                settings.take(name, float, 0)  # They count only under use_sliding_window, which is refused.
        settings.refuse_the_rest()
        check_tensors(model, names.values())

        self.tensors = {name: suited(model, in_file, arithmetic) for name, in_file in names.items()}
        if self.tensors["blk.0.attn_q.weight"].shape != (heads * self.head_size, width):
            raise ValueError(f"the shape of {names['blk.0.attn_q.weight']} disagrees with the settings")
        if (divisors := self.tensors.get("rope_freqs.weight")) is not None:
            if divisors.shape != self.frequencies.shape:
                raise ValueError("rope_freqs.weight does not have one number for each rotary pair")
            self.frequencies = self.frequencies / divisors
        shape = key_heads, self.head_size, min(capacity, self.context)
        self.caches = [oarlock.KeyValueCache(*shape, cache) for _ in range(blocks)]

    def norm(self, x: Array, name: str) -> Array:
        return oarlock.rms_norm(x, self.tensors[f"{name}.weight"], self.eps)

    def layers(self, block: str, *names: str) -> tuple[list[Any], list[Any]]:
        """Their weights, and their biases or None."""
        prefixes = [f"{block}.{name}" for name in names]
        return [self.tensors[f"{each}.weight"] for each in prefixes], [
            self.tensors.get(f"{each}.bias") for each in prefixes
        ]

    def read(self, tokens: Sequence[int]) -> Array:
        """Adds tokens to the sequence, and returns their last layer."""
        end = len(self.caches[0]) + len(tokens)
        if end > self.context:
            raise ValueError(f"the model has {self.context} positions, but {end} are needed")
        positions = np.arange(end - len(tokens), end)
        x = oarlock.gather_rows(self.tensors["token_embd.weight"], tokens)
        narrow = {"arithmetic": self.arithmetic}
        for number, cache in enumerate(self.caches):
            block = f"blk.{number}"
            qkv = oarlock.multi_linear(
                self.norm(x, f"{block}.attn_norm"),
                *self.layers(block, "attn_q", "attn_k", "attn_v"),
                **narrow,
            )
            q, k, v = (each.reshape(len(x), -1, self.head_size).swapaxes(0, 1) for each in qkv)
            q, k = (
                oarlock.rope(each, positions, self.frequencies, interleaved=self.interleaved)
                for each in (q, k)
            )
            cache.append(k, v)
            mixed = oarlock.attention(q, cache, causal=True).swapaxes(0, 1).reshape(len(x), -1)
            (out, gate, up, down), biases = self.layers(
                block, "attn_output", "ffn_gate", "ffn_up", "ffn_down"
            )
            oarlock.linear(mixed, out, biases[0], beta=1, out=x, **narrow)
            normed = self.norm(x, f"{block}.ffn_norm")
            hidden = oarlock.gated_linear(normed, gate, up, gate_bias=biases[1], up_bias=biases[2], **narrow)
            oarlock.linear(hidden, down, biases[3], beta=1, out=x, **narrow)
        return x

    def logits(self, x: Array) -> Array:
        weight = self.tensors.get("output.weight", self.tensors["token_embd.weight"])
        return oarlock.linear(self.norm(x, "output_norm"), weight, arithmetic=self.arithmetic)

    def generate(self, prompt: Sequence[int], chunk: int) -> Iterator[tuple[int, Array]]:
        """Each new token, with the logits that it was picked from."""
        for first in range(0, len(prompt), chunk):
            x = self.read(prompt[first : first + chunk])
        while True:
            logits = self.logits(x[-1])
            token = int(oarlock.argmax(logits))
            yield token, logits
            x = self.read([token])


def chat(path: Path, arguments: argparse.Namespace) -> None:
    file = oarlock.load(path)
    tokenizer = load_tokenizer(file)
    ends = end_tokens(file) | {tokenizer.eos_token_id}
    text = arguments.prompt
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    prompt = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)
    model = Llama(path, len(prompt) + arguments.generate, arguments.arithmetic, arguments.cache)
    tokens, shown, start = list[int](), "", time.perf_counter()
    for token, _ in islice(model.generate(prompt, arguments.chunk), arguments.generate):
        if token in ends:
            break
        tokens.append(token)
        whole = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may span tokens.
        print(whole[len(shown) :], end="", flush=True)
        shown = whole
    print(flush=True)
    print(f"{len(tokens)} tokens in {time.perf_counter() - start:.1f} s", file=sys.stderr)


def report(path: Path, arguments: argparse.Namespace) -> None:
    prompt = arguments.tokens
    model = Llama(path, len(prompt) + arguments.generate, arguments.arithmetic, arguments.cache)
    tokens, digest = [], 0
    for token, logits in islice(model.generate(prompt, arguments.chunk), arguments.generate):
        tokens.append(token)
        digest = xxhash.xxh64_intdigest(logits.tobytes(), digest)
    print(json.dumps({"tokens": tokens, "logits_digest": f"{digest:016x}"}), flush=True)


def whole_number(word: str) -> int:
    if not re.fullmatch("-?[0-9]{1,18}", word):
        raise argparse.ArgumentTypeError(f"{word!r} is not a whole number")
    return int(word)


def count(word: str) -> int:
    if whole_number(word) < 1:
        raise argparse.ArgumentTypeError(f"{word} is not at least 1")
    return int(word)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", help="a name on the Hugging Face Hub, a folder, a GGUF file or a packed file"
    )
    parser.add_argument("prompt", nargs="?", default="What is an oarlock for?")
    parser.add_argument(
        "--tokens",
        type=lambda words: [whole_number(word) for word in words.split(",")],
        help="a prompt as in 1,2,3; prints the new tokens and their logits' digest as JSON",
    )
    parser.add_argument("--generate", type=count, default=128, help="the most tokens to add")
    parser.add_argument("--chunk", type=count, default=256, help="the prompt tokens in one pass")
    parser.add_argument("--threads", type=whole_number)
    parser.add_argument("--arithmetic", choices=("full", "int16", "int8", "bf16"), default="full")
    parser.add_argument("--cache", choices=("f32", "f16", "bf16", "int8"), default="f32")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.threads:
        oarlock.set_num_threads(arguments.threads)
    try:
        path = (
            Path(arguments.model) if Path(arguments.model).is_file() else model_folder(arguments.model, FILES)
        )
        (report if arguments.tokens else chat)(path, arguments)
    except (ValueError, IndexError, TypeError, NotImplementedError, OSError) as error:
        sys.exit(f"decoder: {error}")


if __name__ == "__main__":
    main()
