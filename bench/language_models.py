"""Makes the GGUF files that whole decoders are timed on, with llama.cpp's own tools, and keeps them."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

CHECKPOINTS = {
    "Granite-1B-A400M": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "SmolLM2-360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
# llama.cpp gives MXFP4 only to experts, unless it is told to mix no types.
RECIPES = {"MXFP4": ("--pure", "MXFP4_MOE")}


class File(NamedTuple):
    model: str
    type: str

    def __str__(self) -> str:
        return f"{self.model} {self.type}"


FILES = [
    *(File("Dense-1.2B", kind) for kind in ("Q4_K_M", "IQ4_XS", "MXFP4")),
    *(File("SmolLM2-360M", kind) for kind in ("Q4_0", "Q8_0")),
    File("Granite-1B-A400M", "Q4_K_M"),
]


@contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    unfinished = path.with_suffix(".tmp")
    yield unfinished
    unfinished.rename(path)


def run_quietly(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(done.stderr)


class Shelf:
    def __init__(self, cache: Path) -> None:
        self.folder = cache / "models"
        self.source = cache / "ggml/source"
        self.quantizer = cache / "ggml/native/bin/llama-quantize"

    def path_of(self, file: File) -> Path:
        path = self.folder / f"{file.model}-{file.type}.gguf"
        if path.exists():
            return path
        print(f"Making {path.name}", file=sys.stderr)
        with whole_or_absent(path) as target:
            if file.type != "F16":
                *flags, recipe = RECIPES.get(file.type, (file.type,))
                run_quietly(self.quantizer, *flags, self.path_of(file._replace(type="F16")), target, recipe)
            elif file.model in CHECKPOINTS:
                self.convert(CHECKPOINTS[file.model], target)
            else:
                self.write_random_model(target)
        return path

    @contextmanager
    def dequantized(self, file: File) -> Iterator[Path]:
        """The file's weights in f32, which are too large to keep."""
        path = self.folder / "dequantized.gguf"
        try:
            run_quietly(self.quantizer, "--allow-requantize", self.path_of(file), path, "F32")
            yield path
        finally:
            path.unlink(missing_ok=True)

    def convert(self, checkpoint: str, target: Path) -> None:
        from huggingface_hub import snapshot_download

        folder = snapshot_download(checkpoint, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        script = self.source / "convert_hf_to_gguf.py"
        run_quietly(sys.executable, script, folder, "--outtype", "f16", "--outfile", target)

    def write_random_model(self, target: Path) -> None:
        """The shape of Llama 3.2 1B."""
        sys.path.append(str(self.source / "gguf-py"))
        import gguf

        layers, width, hidden, heads, key_heads, vocabulary = 16, 2048, 8192, 32, 8, 128256
        keys = width // heads * key_heads
        writer = gguf.GGUFWriter(target, "llama")
        writer.add_block_count(layers)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(hidden)
        writer.add_head_count(heads)
        writer.add_head_count_kv(key_heads)
        writer.add_context_length(8192)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_rope_freq_base(500000)
        writer.add_vocab_size(vocabulary)
        writer.add_tokenizer_model("none")

        layer = {"attn_norm": (width,), "attn_q": (width, width), "attn_k": (keys, width)}
        layer |= {"attn_v": (keys, width), "attn_output": (width, width), "ffn_norm": (width,)}
        layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
        shapes = {"token_embd": (vocabulary, width), "output_norm": (width,)}
        shapes |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
        random = np.random.default_rng(1)
        for name, shape in shapes.items():
            if len(shape) == 1:
                writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            else:
                values = 0.02 * random.standard_normal(shape, np.float32)
                writer.add_tensor(f"{name}.weight", values.astype(np.float16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
