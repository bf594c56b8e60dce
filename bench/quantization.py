"""How far each way of quantizing moves SmolLM2's predictions from those of its f32 weights.

Each file's weights are put back into the PyTorch model, so only they differ.
"""

import argparse
import pydoc_data.topics
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import oarlock
import torch
import transformers

WINDOW = 512
CALIBRATION_WINDOWS, TEST_WINDOWS = 20, 4
KEEP_EMBEDDING = ("--storage", "int4", "--keep", "*embed*")


def bible(verses: str) -> str:
    return re.sub(r"(?m)^\S+ ", "", subprocess.check_output(["bible", "-f", verses], text=True))


def windows(tokenizer: Any, text: str, count: int) -> Any:
    return torch.tensor(tokenizer(text)["input_ids"][: count * WINDOW]).reshape(count, 1, WINDOW)


def moments_of(model: Any, samples: Any) -> dict[str, Any]:
    """XᵀX for each layer of the blocks."""
    moments: dict[str, Any] = {}

    def hook_for(name: str) -> Any:
        def add(_layer: Any, arguments: Any) -> None:
            x = arguments[0][0]
            moments[name] = moments.get(name, 0) + x.T @ x

        return add

    hooks = [
        layer.register_forward_pre_hook(hook_for(f"model.{name}.weight"))
        for name, layer in model.model.named_modules()
        if isinstance(layer, torch.nn.Linear)
    ]
    for window in samples:
        model.model(window)
    for hook in hooks:
        hook.remove()
    return moments


def weights_in(path: Path, model: Any) -> dict[str, Any]:
    """By PyTorch's names. GGUF has its own, and its own order for the rows of q and k."""
    file = oarlock.load(path)
    gguf_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    weights = {}
    for name, _ in model.named_parameters():
        item = file[gguf_names.get_name(name, [".weight"]) or name] if path.suffix == ".gguf" else file[name]
        values = item.to_dense() if isinstance(item, oarlock.PackedWeight) else item.astype(np.float32)
        if path.suffix == ".gguf" and re.search("[qk]_proj", name):
            pairs = values.reshape(-1, model.config.head_dim // 2, 2, values.shape[1])
            values = pairs.swapaxes(1, 2).reshape(values.shape)
        weights[name] = torch.from_numpy(values)
    return weights


def predictions(model: Any, text: Any) -> list[Any]:
    return [model(window).logits[0].log_softmax(-1) for window in text]


def divergence(expected: list[Any], actual: list[Any]) -> float:
    return float(np.mean([(p.exp() * (p - q)).sum(-1).mean() for p, q in zip(expected, actual, strict=True)]))


def compare(source: Path, command: Path, folder: Path, only: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, model_max_length=10**6)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    texts = {
        "Acts": windows(tokenizer, bible("Acts13:1-28:31"), TEST_WINDOWS),
        "Python's reference": windows(tokenizer, pydoc_data.topics.topics["types"], TEST_WINDOWS),
    }
    expected = {name: predictions(model, text) for name, text in texts.items()}
    moments = folder / "moments.safetensors"
    if not moments.exists():
        oarlock.save(
            moments, moments_of(model, windows(tokenizer, bible("Gen1:1-25:34"), CALIBRATION_WINDOWS))
        )

    calibrated = ("--calibration", str(moments))
    ways = {
        "int4 blocks": KEEP_EMBEDDING,
        "int4 blocks, searched": (*KEEP_EMBEDDING, "--search-scales"),
        "int4 blocks, calibrated": (*KEEP_EMBEDDING, *calibrated),
        "preset": ("--preset", "int4"),
        "preset, calibrated": ("--preset", "int4", *calibrated),
        "preset, calibrated, zero points": ("--preset", "int4", "--zero-points", *calibrated),
    }
    print("| Weights | MB | Seconds to pack |", *(f"KL, {name} |" for name in texts))
    for name in filter(re.compile(only).search, (*ways, "Q4_0", "Q4_K_M", "Q8_0")):
        path, seconds = Path(f"{source}-{name}.gguf"), ""
        if name in ways:
            path, start = folder / "packed.safetensors", time.perf_counter()
            subprocess.run(
                [command, "pack", source, "-o", path, *ways[name]], stdout=subprocess.DEVNULL, check=True
            )
            seconds = f"{time.perf_counter() - start:.1f}"
        model.load_state_dict(weights_in(path, model), strict=False)
        figures = (
            f"{divergence(expected[key], predictions(model, text)):.3f} |" for key, text in texts.items()
        )
        print(f"| {name} | {path.stat().st_size / 1e6:.1f} | {seconds} |", *figures, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench quantization", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the ways whose name matches")
    parser.add_argument("--folder", type=Path, help="keep the calibration here, for the next run")
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        smollm = arguments.peers.with_name("models") / "SmolLM2-135M-Instruct"
        compare(smollm, arguments.build / "oarlock", arguments.folder or Path(folder), arguments.only)


if __name__ == "__main__":
    main()
