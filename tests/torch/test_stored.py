"""What users stored with release 0.2.0 opens whole.

That release wrote the files in stored/: `convert(network(), storage, storage or "full")`, as a pickle, as a
state dictionary and with `oarlock.torch.save`, and its result on TOKENS.
"""

from pathlib import Path

import pytest
import torch
from oarlock.torch import convert, load, report
from torch import nn
from torch.testing import assert_close
from transformers import Conv1D

FOLDER = Path(__file__).with_name("stored")
TOKENS = torch.arange(10).reshape(2, 5)


def network():
    block = nn.Sequential(nn.Linear(32, 8), nn.GELU(), nn.Linear(8, 32))
    layers = [nn.Embedding(10, 32), block, nn.LayerNorm(32), Conv1D(32, 32), nn.RMSNorm(32, 1e-6)]
    model = nn.Sequential(*layers, nn.Linear(32, 10, bias=False))
    model[-1].weight = model[0].weight
    return model.eval()


@pytest.mark.parametrize("storage", [None, "int8"])
@torch.no_grad()
def test_release_0_2(storage):
    stored = torch.load(FOLDER / f"0.2-{storage or 'exact'}.pt", weights_only=False)
    restored = convert(network(), storage, storage or "full")
    restored.load_state_dict(stored["state"])
    for model in stored["model"], restored, load(network(), FOLDER / f"0.2-{storage or 'exact'}.safetensors"):
        assert_close(model(TOKENS), stored["result"])
        assert model[-1].weight is model[0].weight
        assert report(model)["1.0"].startswith(f"packed as {storage or 'f32'}")
