"""Greedy chat with a Llama, SmolLM2 or Qwen2 model: the twin of examples/decoder, with the same logits."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import oarlock
import xxhash
from transformer_parts import Array, model_folder

FILES = ("config.json", "*.safetensors", "*.safetensors.index.json", "tokenizer*.json", "chat_template.jinja")
# transformers' names, and GGUF's for the same things.
SETTINGS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "max_position_embeddings": "context_length",
    "rope_theta": "rope.freq_base",
    "rotary_dim": "rope.dimension_count",
    "factor": "rope.scaling.factor",
}
TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def read_config(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if kind := metadata.get("general.architecture"):
        given = {name: metadata.get(f"{kind}.{key}") for name, key in SETTINGS.items()}
        config = {name: json.loads(text) for name, text in given.items() if text}
        return config | {"model_type": kind, "rope_type": metadata.get(f"{kind}.rope.scaling.type", "none")}
    beside = (path if path.is_dir() else path.parent) / "config.json"
    config = json.loads(metadata.get("config.json") or beside.read_bytes())
    return {**config, **(config.get("rope_scaling") or {}), **(config.get("rope_parameters") or {})}


def rotary_frequencies(config: dict[str, Any], head_size: int) -> Array:
    pairs = config.get("rotary_dim", head_size) // 2
    frequencies = oarlock.exp(-oarlock.log(float(config.get("rope_theta", 10000))) * np.arange(pairs) / pairs)
    kind = config.get("rope_type", config.get("type", "none"))
    if kind in ("none", "default"):
        return frequencies
    if kind not in ("linear", "llama3"):
        raise ValueError(f"the rotary scaling {kind!r} is not known")
    slowed: Array = frequencies / config["factor"]
    if kind == "llama3":
        turns = config["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        low, high = config["low_freq_factor"], config["high_freq_factor"]
        share = np.clip((turns - low) / (high - low), 0, 1)
        slowed = share * frequencies + (1 - share) * slowed
    return slowed


def suited(item: Any, arithmetic: Any) -> Any:
    """A vector in f32, or a matrix in a storage that runs under the arithmetic."""
    if isinstance(item, oarlock.PackedWeight):
        if arithmetic == "full" or item.storage.startswith("int"):
            return item
        item = item.to_dense()
    if item.ndim != 2:
        return item.astype(np.float32)
    return oarlock.pack(
        item, "exact" if arithmetic == "full" else arithmetic, group_size=32 * (arithmetic == "int8")
    )


class Llama:
    def __init__(self, path: Path, capacity: int, arithmetic: Any = "full", cache: Any = None) -> None:
        model = oarlock.load(path, import_quantized=True)
        metadata = model.metadata
        config = read_config(path, metadata)
        if config.get("model_type") not in ("llama", "qwen2"):
            raise ValueError(
                f"the architecture is {config.get('model_type')!r}, but only llama and qwen2 are known"
            )
        if config.get("use_sliding_window") or config.get("hidden_act", "silu") != "silu":
            raise ValueError("a sliding window, or an activation other than silu, is not known")
        self.tensors = {}
        for name, item in model.items():
            for theirs, ours in TENSORS.items():
                name = name.replace(theirs, ours)
            self.tensors[name] = suited(item, arithmetic)
        heads = config["num_attention_heads"]
        self.head_size = config.get("head_dim") or config["hidden_size"] // heads
        self.arithmetic, self.eps, self.context = (
            arithmetic,
            config["rms_norm_eps"],
            config["max_position_embeddings"],
        )
        self.frequencies = rotary_frequencies(config, self.head_size) / self.tensors.get(
            "rope_freqs.weight", 1
        )
        self.interleaved = metadata.get("general.architecture") == "llama"
        shape = config.get("num_key_value_heads") or heads, self.head_size, min(capacity, self.context)
        cache = cache or ("f16" if arithmetic == "int8" else "f32")
        self.caches = [oarlock.KeyValueCache(*shape, cache) for _ in range(config["num_hidden_layers"])]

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
        positions = len(self.caches[0]) + np.arange(len(tokens))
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
    from transformers import AutoTokenizer  # It is slow to import, and tokens do not need it.

    source: dict[str, Any] = {"gguf_file": path.name} if path.suffix == ".gguf" else {}
    tokenizer: Any = AutoTokenizer.from_pretrained(path if path.is_dir() else path.parent, **source)
    text = arguments.prompt
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    prompt = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)
    model = Llama(path, len(prompt) + arguments.generate, arguments.arithmetic, arguments.cache)
    tokens, shown, start = list[int](), "", time.perf_counter()
    for token, _ in islice(model.generate(prompt, arguments.chunk), arguments.generate):
        if token == tokenizer.eos_token_id:
            break
        tokens.append(token)
        whole = tokenizer.decode(tokens).rstrip("\ufffd")  # A character may span tokens.
        print(whole[len(shown) :], end="", flush=True)
        shown = whole
    print(flush=True)
    print(f"{len(tokens)} tokens in {time.perf_counter() - start:.1f} s", file=sys.stderr)


def report(path: Path, arguments: argparse.Namespace) -> None:
    prompt = [int(token) for token in arguments.tokens.split(",")]
    model = Llama(path, len(prompt) + arguments.generate, arguments.arithmetic, arguments.cache)
    tokens, digest = [], 0
    for token, logits in islice(model.generate(prompt, arguments.chunk), arguments.generate):
        tokens.append(token)
        digest = xxhash.xxh64_intdigest(logits.tobytes(), digest)
    print(json.dumps({"tokens": tokens, "logits_digest": f"{digest:016x}"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", help="a name on the Hugging Face Hub, a folder, a GGUF file or a packed file"
    )
    parser.add_argument("prompt", nargs="?", default="What is an oarlock for?")
    parser.add_argument(
        "--tokens", help="a prompt as in 1,2,3; prints the new tokens and their logits' digest as JSON"
    )
    parser.add_argument("--generate", type=int, default=128, help="the most tokens to add")
    parser.add_argument("--chunk", type=int, default=256, help="the prompt tokens in one pass")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--arithmetic", choices=("full", "int16", "int8", "bf16"), default="full")
    parser.add_argument(
        "--cache", choices=("f32", "f16", "bf16"), help="by default f16 under int8 arithmetic, else f32"
    )
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.threads:
        oarlock.set_num_threads(arguments.threads)
    try:
        path = (
            Path(arguments.model) if Path(arguments.model).is_file() else model_folder(arguments.model, FILES)
        )
        (report if arguments.tokens else chat)(path, arguments)
    except (ValueError, IndexError, OSError) as error:
        sys.exit(f"decoder: {error}")


if __name__ == "__main__":
    main()
