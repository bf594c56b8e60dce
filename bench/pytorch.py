"""Times whole models under oarlock.torch.convert beside eager PyTorch and the other ways to speed it up."""

import argparse
import copy
import io
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import oarlock.torch
import records
import torch
import transformers
from protocol import seconds_per_call

MODELS: dict[str, tuple[str, Any, list[tuple[int, ...]]]] = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, [(1, 16), (16, 64)]),
    "ViT-base": (
        "google/vit-base-patch16-224",
        transformers.AutoModelForImageClassification,
        [(1, 3, 224, 224), (4, 3, 224, 224)],
    ),
    "SmolLM2": ("HuggingFaceTB/SmolLM2-135M-Instruct", transformers.AutoModelForCausalLM, [(1, 8), (4, 64)]),
}


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        model.config.use_cache = False

    def forward(self, x: Any) -> Any:
        # A tokenizer gives a mask with the tokens.
        return (self.model(x) if x.is_floating_point() else self.model(x, torch.ones_like(x)))[0]


def onnx_runtime(model: Any, x: Any) -> Callable[[Any], Any]:
    import onnxruntime

    file = io.BytesIO()
    with torch.inference_mode(False), torch.no_grad():
        torch.onnx.export(model, (x.clone(),), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


WAYS: dict[str, Callable[[Any, Any], Any]] = {
    "exact": lambda model, _: oarlock.torch.convert(copy.deepcopy(model)),
    "int16": lambda model, _: oarlock.torch.convert(copy.deepcopy(model), "int16", "int16"),
    "int8": lambda model, _: oarlock.torch.convert(copy.deepcopy(model), "int8", "int8"),
    "torch.compile": lambda model, _: torch.compile(model, dynamic=False, options={"freezing": True}),
    "ONNX Runtime": onnx_runtime,
    "PyTorch's int8": lambda model, _: torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}),
}


def speedups(model: Any, x: Any, ways: list[str], rounds: int) -> list[records.Row]:
    """Each way's speed over eager PyTorch's, with its relative error."""
    contenders = [model, *(WAYS[way](model, x) for way in ways)]
    with torch.inference_mode():
        expected, *results = (contender(x) for contender in contenders)
        times: list[list[float]] = [[] for _ in contenders]
        for _, (number, contender) in itertools.product(range(rounds), enumerate(contenders)):
            time.sleep(0.05)  # Until the last one's threads have stopped spinning.
            times[number].append(seconds_per_call(partial(contender, x), 0.06))
    eager, *others = map(statistics.median, times)
    errors = [float((result - expected).norm() / expected.norm()) for result in results]
    return [
        {
            "group": way,
            "eager ms": f"{eager * 1e3:.1f}",
            "ratio": f"{eager / seconds:.2f}",
            "error": f"{error:.0e}",
        }
        for way, seconds, error in zip(ways, others, errors, strict=True)
    ]


def call_costs() -> str:
    plain, x = torch.nn.Linear(16, 16), torch.ones(1, 16)
    layers = plain, WAYS["exact"](plain, x)
    with torch.inference_mode():
        turns = [[seconds_per_call(partial(layer, x), 0.01) for layer in layers] for _ in range(50)]
    costs = [statistics.median(each) for each in zip(*turns, strict=True)]
    return f"A 16×16 layer: {costs[0] * 1e6:.1f} µs in PyTorch, and {costs[1] * 1e6:.1f} µs converted."


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench pytorch", description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    records.add_flag(parser)
    arguments, _ = parser.parse_known_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(1)

    print("Speed over eager PyTorch in inference mode, with the relative error.\n")
    print(
        "| Model | Input | Eager, ms |",
        " | ".join(arguments.ways),
        "|\n|---|---|--:|" + "--:|" * len(arguments.ways),
    )
    for label in arguments.models:
        name, kind, shapes = MODELS[label]
        model = FirstOutput(kind.from_pretrained(name, dtype=torch.float32)).eval()
        for shape in shapes:
            x = torch.randn(shape) if len(shape) > 2 else torch.randint(1000, 20000, shape)
            size = "×".join(map(str, shape))
            rows = speedups(model, x, arguments.ways, arguments.rounds)
            cells = (f"{row['ratio']} ({row['error']}) |" for row in rows)
            print(f"| {label} | {size} | {rows[0]['eager ms']} |", *cells, flush=True)
            if arguments.record:
                rows = [{"case": f"{label}, {size}, {row['group']}"} | row for row in rows]
                records.Setting(arguments.record, arguments.threads).write("pytorch", rows)
    print("\n" + call_costs())


if __name__ == "__main__":
    main()
