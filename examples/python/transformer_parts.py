"""What the transformer examples share."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Result = TypeVar("Result")


def model_folder(
    name: str, files: tuple[str, ...] = ("config.json", "model.safetensors", "tokenizer.json")
) -> Path:
    """A local folder, or a model's name on the Hugging Face Hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download  # A local model does not need it.

    return Path(snapshot_download(name, allow_patterns=list(files)))


def numpy_layer_norm(x: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    width = x.shape[-1]
    y: Array = x - np.add.reduce(x, -1, keepdims=True) / width
    y *= ((np.vecdot(y, y) / width + epsilon) ** -0.5)[..., None]
    y *= weight
    y += bias
    return y


def numpy_softmax(scores: Array) -> Array:
    """Along the last axis, in place."""
    scores -= np.maximum.reduce(scores, -1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= np.add.reduce(scores, -1, keepdims=True)
    return scores


def in_own_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Keeps one library's memory and spinning threads out of another's figures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
