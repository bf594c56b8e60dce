"""Makes the same random changes to a model and to its converted copy. They agree, or ours raises."""

import copy
import pickle
import random

import pytest
import torch
import transformers as hf
from oarlock.torch import convert
from torch import nn
from torch.nn.utils import parametrizations, prune, vector_to_parameters

WIDTH = 16
TOKENS = torch.arange(12).reshape(2, 6)


def network():
    blocks = nn.Sequential(
        nn.Embedding(WIDTH, WIDTH),
        nn.Linear(WIDTH, WIDTH),
        nn.GELU(),
        nn.LayerNorm(WIDTH),
        hf.Conv1D(WIDTH, WIDTH),
        hf.models.llama.modeling_llama.LlamaRMSNorm(WIDTH),
        nn.Linear(WIDTH, WIDTH, bias=False),
        nn.ReLU(),
        nn.Linear(WIDTH, WIDTH),
    )
    blocks[-1].weight = blocks[0].weight
    return blocks.eval()


def noise(tensor):
    return torch.randn(tensor.shape).to(tensor.dtype) / 4


def doubled(_module, _inputs, output):
    return 2 * output


def halved(_module, inputs):
    return inputs[0] / 2 if inputs[0].is_floating_point() else None


def train(model, optimizer):
    with torch.enable_grad():
        model(TOKENS).sin().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def write_to_an_earlier_view(model, layer):
    row = layer.weight.detach()[3]
    layer.weight.mul_(0.5)
    model(TOKENS)
    row.add_(1)


def write_to_assigned_data(_model, layer):
    layer.weight.data = values = noise(layer.weight)
    values[2] = 1


def write_to_a_borrower(_model, layer):
    borrower = nn.Parameter(layer.weight.data)
    borrower[2] = 1


def load_other_values(model, assign):
    model.load_state_dict({name: noise(each) for name, each in model.state_dict().items()}, assign=assign)


def mix_in(parameters):
    vector = torch.cat([each.flatten() for each in parameters])
    vector_to_parameters(vector + noise(vector), parameters)


# Each takes the model and one of its layers that have a weight. One that returns a model replaces it.
CHANGES = {
    "scale": lambda _, layer: layer.weight.mul_(1.5),
    "zero a row": lambda _, layer: layer.weight.data.__setitem__(1, 0),
    "mask": lambda _, layer: layer.weight.masked_fill_(noise(layer.weight) > 0, 0),
    "copy": lambda _, layer: layer.weight.copy_(noise(layer.weight)),
    "add to data": lambda _, layer: setattr(layer.weight, "data", layer.weight.data.add_(0.1)),
    "initialise": lambda _, layer: nn.init.uniform_(layer.weight, -0.5, 0.5),
    "transpose": lambda _, layer: setattr(layer.weight, "data", layer.weight.data.t()),
    "new weight": lambda _, layer: setattr(layer, "weight", nn.Parameter(noise(layer.weight))),
    "new bias": lambda _, layer: setattr(
        layer, "bias", nn.Parameter(noise(layer.weight.sum(0).expand(WIDTH)))
    ),
    "no bias": lambda _, layer: setattr(layer, "bias", None),
    "tie": lambda model, layer: setattr(layer, "weight", model[0].weight),
    "eps": lambda _, layer: vars(layer).update(eps=0.5, variance_epsilon=0.25),
    "freeze": lambda _, layer: layer.weight.requires_grad_(False),
    "earlier view": write_to_an_earlier_view,
    "assigned data": write_to_assigned_data,
    "borrower": write_to_a_borrower,
    "hook": lambda _, layer: layer.register_forward_hook(doubled),
    "pre-hook": lambda _, layer: layer.register_forward_pre_hook(halved),
    "prune": lambda _, layer: prune.random_unstructured(layer, "weight", 0.3) is None,
    "prune for good": lambda _, layer: prune.remove(prune.random_unstructured(layer, "weight", 0.3), "weight")
    is None,
    "weight norm": lambda _, layer: parametrizations.weight_norm(layer) is None,
    "insert": lambda model, _: model.insert(2, nn.Tanh()),
    "delete": lambda model, _: model.__delitem__(2),
    "repeat": lambda model, _: model.append(model[1]),
    "load": lambda model, _: load_other_values(model, assign=False),
    "assign": lambda model, _: load_other_values(model, assign=True),
    "vector": lambda model, _: mix_in(list(model.parameters())),
    "SGD": lambda model, _: train(model, torch.optim.SGD(model.parameters(), 0.5, weight_decay=0.1)),
    "foreach": lambda model, _: train(model, torch.optim.SGD(model.parameters(), 0.5, foreach=True)),
    "fused": lambda model, _: train(model, torch.optim.SGD(model.parameters(), 0.5, fused=True)),
    "double": lambda model, _: model.double(),
    "through bf16": lambda model, _: model.bfloat16().float(),
    "share": lambda model, _: model.share_memory(),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
}


@torch.no_grad()
def after(change, model, seed):
    torch.manual_seed(seed)
    layer = random.Random(seed).choice([each for each in model if hasattr(each, "weight")])
    result = CHANGES[change](model, layer)
    model = result if isinstance(result, nn.Sequential) else model
    return model, model(TOKENS)


@pytest.mark.parametrize("first", CHANGES)
def test_they_agree_or_ours_raises(first):
    compared = 0
    for seed in range(12):
        chance = random.Random(f"{first} {seed}")
        torch.manual_seed(seed)
        plain = network()
        ours, history = convert(copy.deepcopy(plain)), []
        for change in [first, *chance.choices(list(CHANGES), k=5)]:
            history.append((change, step_seed := chance.randrange(1000)))
            try:
                plain, expected = after(change, plain, step_seed)
            except Exception:  # PyTorch itself does not allow this one.
                break
            try:
                ours, given = after(change, ours, step_seed)
            except RuntimeError as refusal:
                assert "packed" in str(refusal), (seed, history)
                break
            # Two trained weights that differ in their last bit can round to different bf16 values.
            bound = 0.01 if "through bf16" in dict(history) else 1e-4
            assert torch.equal(given.isnan(), expected.isnan()), (seed, history)
            assert (given - expected).nan_to_num().norm() <= bound * expected.nan_to_num().norm(), (
                seed,
                history,
            )
            compared += 1
    assert compared >= 36
