"""The Python package on a real GPU, with PyTorch and CuPy. tools/gpu/run runs these tests."""

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)
