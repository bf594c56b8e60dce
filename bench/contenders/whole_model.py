"""Runs a real checkpoint in the way that the argument names. Errors are against eager PyTorch in f32."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from typing import Any

import timm
import torch
import transformers
from protocol import Fields, Trial, serve, trial_of

NEW_TOKENS = 32
CALIBRATION_INPUTS = 8
Runner = Callable[[torch.Tensor], torch.Tensor]


class Forward(torch.nn.Module):  # type: ignore[misc]
    """One tensor in and one out, as exporters want."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        # A tokenizer gives a mask with the tokens.
        return (self.model(x) if x.is_floating_point() else self.model(x, torch.ones_like(x)))[0]


class Generate(Forward):
    """Gives the first new token's logits: after it, contenders may go on from different tokens."""

    def forward(self, x: torch.Tensor) -> Any:
        return self.model.generate(
            x,
            attention_mask=torch.ones_like(x),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits[0]


class Prompt(Forward):
    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x, torch.ones_like(x), logits_to_keep=1).logits


def load(checkpoint: str, part: str) -> Forward:
    if checkpoint.startswith("timm/"):
        return Forward(timm.create_model(f"hf-hub:{checkpoint}", pretrained=True))
    if part in ("generate", "prompt"):
        decoder = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
        return Generate(decoder) if part == "generate" else Prompt(decoder)
    kind = transformers.AutoModelForImageClassification if part == "classifier" else transformers.AutoModel
    model = kind.from_pretrained(checkpoint, dtype=torch.float32)
    return Forward(model.encoder if part == "encoder" else model)


def random_like(x: torch.Tensor) -> torch.Tensor:
    return torch.randn_like(x) if x.is_floating_point() else torch.randint_like(x, 1000, 20000)


def eager_bf16(model: Forward, x: torch.Tensor) -> Runner:
    model.bfloat16()
    return lambda x: model(x.bfloat16() if x.is_floating_point() else x)


def converted(model: Forward, x: torch.Tensor, **options: Any) -> Runner:
    import oarlock.torch

    return oarlock.torch.convert(model, **options)


def converted_and_compiled(model: Forward, x: torch.Tensor, **options: Any) -> Runner:
    converted(model, x, **options)
    model.model.compile(backend="oarlock")
    return model


def openvino(model: Forward, x: torch.Tensor, precision: str) -> Runner | None:
    if isinstance(model, Generate):
        return None  # Its shapes change with every token.
    os.environ["CI"] = "true"  # It turns off their telemetry.
    import nncf
    import openvino

    graph = openvino.convert_model(torch.export.export(model, (x,)), input=[list(x.shape)])
    if precision == "int8":
        samples = nncf.Dataset([random_like(x).numpy() for _ in range(CALIBRATION_INPUTS)])
        has_attention = any("attention" in name or "attn" in name for name, _ in model.named_modules())
        kind = nncf.ModelType.TRANSFORMER if has_attention else None
        graph = nncf.quantize(graph, samples, model_type=kind, subset_size=CALIBRATION_INPUTS)
    settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
    settings["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
    settings["ENABLE_HYPER_THREADING"] = True  # Or it would take fewer threads than the others.
    if precision == "f32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = openvino.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda x: torch.from_numpy(request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0])


def onnx_runtime(model: Forward, x: torch.Tensor) -> Runner | None:
    if isinstance(model, Generate):
        return None
    import onnxruntime

    file = io.BytesIO()
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])


def compiled(model: Forward, x: torch.Tensor) -> Any:
    if isinstance(model, Generate):
        return None
    return torch.compile(model, dynamic=False, options={"freezing": True})


# Each way's package, and how it prepares a model for inputs like x.
WAYS: dict[str, tuple[str, Callable[[Forward, torch.Tensor], Runner | None]]] = {
    "Eager": ("torch", lambda model, _: model),
    "Eager bf16": ("torch", eager_bf16),
    "Oarlock exact": ("", converted_and_compiled),
    "Oarlock int16": ("", partial(converted_and_compiled, arithmetic="int16")),
    "Oarlock int8": ("", partial(converted_and_compiled, arithmetic="int8")),
    "Not compiled exact": ("", converted),
    "Not compiled int16": ("", partial(converted, arithmetic="int16")),
    "Not compiled int8": ("", partial(converted, arithmetic="int8")),
    **{
        f"OpenVINO {how}": ("openvino", partial(openvino, precision=how))
        for how in ("f32", "default", "int8")
    },
    "ONNX Runtime": ("onnxruntime", onnx_runtime),
    "torch.compile": ("torch", compiled),
    "Eager int8": (
        "torch",
        lambda model, _: torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}),
    ),
}


def model_trial(way: str, fields: Fields) -> Trial | None:
    torch.compiler.reset()
    gc.collect()
    torch.manual_seed(1)
    shape = [int(length) for length in fields["shape"].split("×")]
    x = random_like(torch.empty(shape, dtype=getattr(torch, fields["input"])))
    # Libraries' progress reports must stay out of the answers.
    with redirect_stdout(io.StringIO()), torch.no_grad():
        model = load(fields["checkpoint"], fields["part"]).eval()
        expected = model(x)
        runner = WAYS[way][1](model, x)
    if runner is None:
        return None
    call = torch.inference_mode()(partial(runner, x))
    return trial_of(call, float((call().float() - expected).norm() / expected.norm()))


def main() -> None:
    way = sys.argv[1]
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    package = WAYS[way][0]
    serve(f"{package} {version(package)}" if package else "", {"model": partial(model_trial, way)})


if __name__ == "__main__":
    main()
