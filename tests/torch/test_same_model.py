"""A converted model is still the model: its own code runs, and it looks and changes as the original does."""

import copy
import os
import pickle
import weakref
from contextlib import suppress

import numpy as np
import oarlock
import pytest
import torch
from families import build, error, logits, mlp
from oarlock.torch import convert, load, report, save
from torch import nn
from torch.testing import assert_close

X = torch.linspace(-2, 2, 120).reshape(3, 40)


def unaligned(tensor, offset):
    memory = bytearray(tensor.nbytes + offset)
    moved = torch.frombuffer(memory, dtype=tensor.dtype, offset=offset).view(tensor.shape)
    return moved.copy_(tensor)


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama", "t5"])
@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 2), (torch.bfloat16, 1), (torch.float64, 4)])
def test_parameters_at_any_address(family, dtype, offset):
    model = build(family).to(dtype)
    for parameter in model.parameters():
        parameter.data = unaligned(parameter.data, offset)
    expected = logits(convert(build(family).to(dtype)), family, dtype)
    assert torch.equal(logits(convert(model), family, dtype), expected)


@torch.no_grad()
def test_inputs_at_any_address():
    assert_close(convert(mlp())(unaligned(X, 1)), mlp()(X))


@torch.no_grad()
def run_in_child(model, results):
    results.put(model(torch.ones(1024)).tolist())
    model.weight[0] = 0


@pytest.mark.parametrize("storage", [None, "int8"])
@torch.no_grad()
def test_sharing_with_a_spawned_process(storage):
    model, context = convert(nn.Linear(1024, 1024), storage), torch.multiprocessing.get_context("spawn")
    expected, results, state = model(torch.ones(1024)), context.SimpleQueue(), model.state_dict()
    child = context.Process(target=run_in_child, args=(model, results))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert results.get() == expected.tolist()
    expected[0] = model.bias[0]  # The memory is shared, as that of any parameter would be.
    model.weight[1], expected[1] = 0, model.bias[1]
    assert torch.equal(model(torch.ones(1024)), expected)
    assert not state["weight"][:2].any()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.activation, self.second = nn.Linear(40, 16), nn.ReLU(), nn.Linear(16, 4)

    def forward(self, x):
        if torch.is_tensor(x):
            x = x / 255
        self.last = self.activation(self.first(x))
        return self.second(self.last)


@torch.no_grad()
def test_all_of_forward_runs():
    plain = Block().eval()
    model = convert(copy.deepcopy(plain))
    assert_close(model(X), plain(X))
    assert_close(model.last, plain.last)


@torch.no_grad()
def test_a_layer_appended_later_runs():
    assert_close(convert(mlp()).append(nn.Sigmoid())(X), mlp()(X).sigmoid())


WRITES = {
    "data": lambda weight: weight.data.__setitem__(1, 0),
    "index": lambda weight: weight.__setitem__(1, 0),
    "row": lambda weight: weight[1].zero_(),
    "detached": lambda weight: weight.detach()[1].mul_(0),
    "transposed": lambda weight: weight.T[:, 1].fill_(0),
    "flat": lambda weight: weight.view(-1)[40:80].zero_(),
    "out": lambda weight: torch.zeros(40, out=weight[1]),
    "chunk": lambda weight: weight.chunk(4)[1].zero_(),
    "unsafe chunk": lambda weight: weight.unsafe_chunk(4)[1].zero_(),
    "NumPy": lambda weight: weight.detach().numpy()[1].fill(0),
    "DLPack": lambda weight: torch.from_dlpack(weight.data)[1].zero_(),
    "storage": lambda weight: weight.data.untyped_storage()[160:320].fill_(0),
    "apply": lambda weight: weight.data[1].apply_(lambda _: 0),
    "our out": lambda weight: oarlock.copy(np.zeros(40, np.float32), out=weight.data[1]),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("storage", [None, "bf16", "int16", "int8", "int4"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writes_through_views_take_effect(write, storage, mode):
    layer = convert(nn.Linear(40, 4, bias=False), storage)
    with mode():
        expected = layer(X).index_fill(1, torch.tensor(1), 0)
        WRITES[write](layer.weight)
        assert not layer(X)[:, 1].any()
        assert_close(layer(X), expected, atol=1e-3, rtol=0)


@torch.no_grad()
def test_writes_through_a_state_dict_take_effect():
    layer = convert(nn.Linear(40, 4, bias=False))
    layer.state_dict()["weight"].zero_()
    assert not layer(X).any()


@torch.no_grad()
def test_an_array_follows_the_weight_and_is_then_freed():
    model, plain = convert(mlp()), mlp()
    arrays = [each[0].weight.detach().numpy() for each in (model, plain)]
    for row in range(3):
        np.testing.assert_array_equal(*arrays)
        for array in arrays:
            array[row] = 1
        assert_close(model(X), plain(X))
    memory = weakref.ref(model[0].weight.data.untyped_storage())
    del arrays, array
    model(X)
    assert memory() is None or torch.__version__ < "2.8"


def test_native_code_gets_no_null_pointer():
    weight = convert(nn.Linear(40, 4)).requires_grad_(False).weight
    with suppress(RuntimeError):
        assert torch.equal(torch.from_dlpack(torch.utils.dlpack.to_dlpack(weight)), weight)


def receive(rank, folder, done):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    layer = convert(nn.Linear(32, 32, bias=False)).requires_grad_(False)
    layer.weight.fill_(rank + 1)
    torch.distributed.all_reduce(layer.weight.data)
    assert layer(torch.ones(32)).tolist() == [96] * 32
    # Gloo's worker aborts the process if it lets go of a tensor while Python shuts down, so skip that.
    done.wait()
    os._exit(0)


def test_writes_by_torch_distributed_take_effect(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    done = torch.multiprocessing.get_context("spawn").Barrier(2)
    torch.multiprocessing.spawn(receive, (tmp_path, done), 2)


def test_optimizers_and_hooks_outlast_convert_and_casts():
    def trained(change):
        model = mlp()
        optimizer, held = torch.optim.SGD(model.parameters(), 0.1), weakref.ref(model[0].weight)
        model[0].weight.register_hook(lambda gradient: 3 * gradient)
        model[3].weight.register_post_accumulate_grad_hook(lambda weight: setattr(weight, "grad", None))
        change(model).double()(X.double()).square().sum().backward()
        optimizer.step()
        assert held() is model[0].weight
        return model(X.double())

    assert_close(trained(convert), trained(lambda model: model))


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
def test_it_has_the_same_parameters(family):
    def description(model):
        return [(name, each.shape, each.dtype, each.requires_grad) for name, each in model.named_parameters()]

    plain, model = build(family), convert(build(family), "int8")
    assert description(model) == description(plain)
    assert list(model.state_dict()) == list(plain.state_dict())
    assert all(
        isinstance(ours, type(its)) for ours, its in zip(model.modules(), plain.modules(), strict=True)
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_autocast(mode):
    with mode(), torch.autocast("cpu"):
        assert_close(convert(mlp())(X), mlp()(X), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("shape", [(0, 40), (2, 0, 40), (40,)])
@torch.no_grad()
def test_inputs_of_any_rank_or_no_rows(shape):
    assert_close(convert(mlp())(torch.ones(shape)), mlp()(torch.ones(shape)))


@torch.no_grad()
def test_converting_again():
    twice = convert(convert(mlp()), "int8", "int8")
    assert report(twice)["0"] == "packed as int8, with int8 arithmetic"
    assert torch.equal(twice(X), convert(mlp(), "int8", "int8")(X))
    with pytest.raises(ValueError, match="'0' is already rounded to int8"):
        convert(twice)


@pytest.mark.parametrize("scale", [1e-5, 1e-12, 1e8])
@torch.no_grad()
def test_int8_is_as_accurate_on_weights_of_any_size(scale):
    torch.manual_seed(0)
    layer, x = nn.Linear(512, 64, bias=False), torch.randn(16, 512)
    layer.weight.normal_(0, scale)
    expected = layer(x)
    assert error(convert(layer, "int8")(x), expected) < 0.006
    usual = convert(nn.Linear(512, 64, bias=False), "int8")
    usual.weight.copy_(layer.weight)
    assert error(usual(x), expected) < 0.007


@pytest.mark.parametrize(("saved", "target"), [(False, True), (True, False), (True, True)])
def test_loading_never_turns_dropout_on(saved, target, tmp_path):
    save(convert(mlp().append(nn.Dropout())).train(saved), tmp_path / "model")
    loaded = load(mlp().append(nn.Dropout()).train(target), tmp_path / "model")
    assert {module.training for module in loaded.modules()} == {saved and target}


@torch.no_grad()
def test_a_loaded_model_is_safe_from_its_file(tmp_path):
    path = tmp_path / "model"
    save(convert(mlp()), path)
    loaded, content = load(mlp(), path), path.read_bytes()
    path.write_bytes(content[:-200] + bytes(byte ^ 1 for byte in content[-200:]))
    assert_close(loaded(X), mlp()(X))
    with pytest.raises(ValueError, match="checksum"):
        load(mlp(), path)


@pytest.mark.parametrize("storage", [None, "int16"])
def test_training_follows_the_original(storage):
    def trained(model):
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(5):
            optimizer.zero_grad()
            model(X).square().mean().backward()
            optimizer.step()
        with torch.no_grad():
            return pickle.loads(pickle.dumps(model))(X)

    assert_close(trained(convert(mlp(), storage)), trained(mlp()), atol=2e-3, rtol=0)


def test_save_pretrained(tmp_path):
    model = convert(build("llama"))
    model.save_pretrained(tmp_path)
    assert_close(logits(type(model).from_pretrained(tmp_path), "llama"), logits(build("llama"), "llama"))
