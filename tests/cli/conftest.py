import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def tensors():
    random = np.random.default_rng(1)
    return {
        "a.weight": random.standard_normal((37, 70), np.float32),
        "b.weight": random.standard_normal((37, 70), np.float32),
        "b.bias": random.standard_normal(37, np.float32),
        "half_weight": random.standard_normal((5, 33)).astype(np.float16),
        "brain_weight": random.standard_normal((17, 9)).astype(ml_dtypes.bfloat16),
        "ids": np.arange(6).reshape(2, 3),
        "mask": np.array([True, False, True]),
        "empty": np.zeros((0, 4), np.float32),
    }


@pytest.fixture
def model(tmp_path, tensors):
    path = tmp_path / "a model é" / "model.safetensors"
    path.parent.mkdir()
    save_file(tensors, path, metadata={"format": "pt"})
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "packed.safetensors"
