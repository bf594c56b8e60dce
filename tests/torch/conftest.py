import pytest
import torch


@pytest.fixture(autouse=True)
def _fresh_pytorch():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
    torch._dynamo.reset()
