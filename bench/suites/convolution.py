"""Each distinct convolution of five models, on one input, with a bias and the model's activation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from harness import Case, Suite


class Layer(NamedTuple):
    size: int
    inputs: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    activation: str = "none"
    groups: int = 1
    # By default half the kernel.
    padding: int | None = None
    axes: int = 2


def resnet_50() -> Iterator[Layer]:
    yield Layer(224, 3, 64, 7, 2, "relu")
    size, inputs = 56, 64
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        yield Layer(size, inputs, 4 * width, 1, stride)
        yield Layer(size, inputs, width, activation="relu")
        yield Layer(size, width, width, 3, stride, "relu")
        size, inputs = size // stride, 4 * width
        yield Layer(size, width, inputs)
        yield Layer(size, inputs, width, activation="relu")
        yield Layer(size, width, width, 3, 1, "relu")


def mobilenet_v3_large() -> Iterator[Layer]:
    """Without the products of its gates and its head, which have one pixel."""
    yield Layer(224, 3, 16, 3, 2, "hardswish")
    size, inputs = 112, 16
    for kernel, hidden, outputs, stride in (
        *((3, 16, 16, 1), (3, 64, 24, 2), (3, 72, 24, 1), (5, 72, 40, 2), (5, 120, 40, 1), (3, 240, 80, 2)),
        *((3, 200, 80, 1), (3, 184, 80, 1), (3, 480, 112, 1), (3, 672, 112, 1), (5, 672, 160, 2)),
        (5, 960, 160, 1),
    ):
        activation = "relu" if outputs < 80 else "hardswish"
        if hidden != inputs:
            yield Layer(size, inputs, hidden, activation=activation)
        yield Layer(size, hidden, hidden, kernel, stride, activation, groups=hidden)
        size, inputs = size // stride, outputs
        yield Layer(size, hidden, outputs)


def convnext_tiny() -> Iterator[Layer]:
    """Its products on single pixels are dense layers."""
    yield Layer(224, 3, 96, 4, 4, padding=0)
    for size, width in (56, 96), (28, 192), (14, 384), (7, 768):
        yield Layer(size, width, width, 7, groups=width)
        if size > 7:
            yield Layer(size, width, 2 * width, 2, 2, padding=0)


def whisper_tiny() -> Iterator[Layer]:
    yield Layer(3000, 80, 384, 3, 1, "gelu", axes=1)
    yield Layer(3000, 384, 384, 3, 2, "gelu", axes=1)


def wav2vec2_base() -> Iterator[Layer]:
    """On five seconds. A norm follows its first layer."""
    yield Layer(80000, 1, 512, 10, 5, padding=0, axes=1)
    size = 15999
    for kernel in 3, 3, 3, 3, 2, 2:
        yield Layer(size, 512, 512, kernel, 2, "gelu", padding=0, axes=1)
        size = (size - kernel) // 2 + 1
    yield Layer(size, 768, 768, 128, 1, "gelu", groups=16, axes=1)


def case(model: str, layer: Layer) -> Case:
    padding = layer.kernel // 2 if layer.padding is None else layer.padding
    pixels = ((layer.size + 2 * padding - layer.kernel) // layer.stride + 1) ** layer.axes
    weights = layer.outputs * layer.inputs // layer.groups * layer.kernel**layer.axes
    fields = layer._replace(padding=padding)._asdict()
    kind = ", depthwise" if layer.groups == layer.outputs else f", {layer.groups} groups" * (layer.groups > 1)
    return Case(
        label=f"{model} {layer.size}{'²' * (layer.axes == 2)}, {layer.inputs}→{layer.outputs},"
        f" kernel {layer.kernel}/{layer.stride}{kind}",
        request=" ".join(["convolution", *(f"{name}={value}" for name, value in fields.items())]),
        tolerance=2e-5,
        flops=2 * pixels * weights,
        bytes=4 * (weights + pixels * layer.outputs + layer.size**layer.axes * layer.inputs),
        group=model,
    )


def in_int16(wide: Case) -> Case:
    return replace(
        wide,
        label=f"{wide.label}, int16",
        request=f"{wide.request} arithmetic=int16",
        peer_request=wide.request,
        tolerance=4e-3,
        flops=wide.flops // 2,
        peers=("oarlock",),
        group=f"int16 {wide.group}",
    )


MODELS = {
    "ResNet-50": resnet_50,
    "MobileNetV3": mobilenet_v3_large,
    "ConvNeXt-T": convnext_tiny,
    "Whisper": whisper_tiny,
    "wav2vec2": wav2vec2_base,
}
LAYERS = [(model, layer) for model, layers in MODELS.items() for layer in dict.fromkeys(layers())]
SUITES = {
    "convolution": Suite([case(*each) for each in LAYERS], peers=("onednn",)),
    "narrow-convolution": Suite(
        [in_int16(case(model, layer)) for model, layer in LAYERS if layer.groups < layer.outputs],
        peers=("oarlock",),
    ),
}
