"""torch.compile(model, backend="oarlock")"""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from compiling import compiled, plans, steps_in
from families import PADDING, TOKENS, build, error, mlp
from oarlock.torch import convert, report
from torch import nn
from torch.nn import functional
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


class Around(nn.Module):
    """A function of a dense layer, a convolution and an input."""

    def __init__(self, function):
        super().__init__()
        self.function, self.dense, self.convolution = function, nn.Linear(8, 8), nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x):
        return self.function(self, x)


def twins(model):
    return model.eval(), compiled(convert(copy.deepcopy(model)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 1, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(32) for _ in range(2))
        for each in *self.norms.parameters(), *(norm.running_var for norm in self.norms):
            each.data.uniform_(0.5, 2)

    def forward(self, x):
        x = functional.max_pool2d(x, 2)
        y = self.norms[1](self.second(self.norms[0](self.first(x)).relu_()))
        y += x
        return y.relu_().mean((2, 3))


def test_the_entry_point_needs_no_import_and_no_compiler(tmp_path):
    torch.save(convert(mlp()), tmp_path / "model")
    script = f"""
import os, sys, torch
os.environ.update(PATH="", CXX="/nowhere")
assert "oarlock" in torch.compiler.list_backends() and "oarlock" not in sys.modules
model = torch.load({str(tmp_path / "model")!r}, weights_only=False)
with torch.no_grad():
    x = torch.ones(3, 40)
    torch.testing.assert_close(torch.compile(model, backend="oarlock")(x), model(x))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_model_with_nothing_converted_is_refused():
    model = mlp()
    for subject in model, lambda x: model(x) + 1:
        with pytest.raises(Exception, match=r"oarlock\.torch\.convert"):
            compiled(subject)(torch.ones(3, 40))


def test_a_decoders_layers_are_fused_into_one_stretch():
    with plans() as graphs:
        compiled(convert(build("llama")))(TOKENS, PADDING, use_cache=False)
    steps = graphs[0][-1]
    assert [steps.count(kind) for kind in ("multi_linear", "attention", "gated_linear", "norm")] == [
        2,
        2,
        2,
        5,
    ]
    assert "activate" not in steps


def test_batch_norms_activations_and_residuals_are_folded_and_follow_later_changes():
    (plain, ours), x = twins(Block()), torch.randn(2, 32, 9, 8)
    with plans() as graphs:
        assert_close(ours(x), plain(x))
        for model in plain, ours:
            model.norms[0].running_mean.data += 1
            model.norms[1].weight.data.numpy()[:] *= 2
            model.first.weight.data[3] = 0
        assert_close(ours(x), plain(x))
    ((stretch,),) = graphs
    assert "activate" not in stretch
    assert "copy" not in stretch
    assert stretch[-2:] == ["convolution", "global_pool"]


def test_new_batch_sizes_and_lengths_do_not_compile_again():
    plain, ours = twins(build("bert"))
    with plans() as graphs:
        for batch, length in (1, 16), (3, 3), (2, 21), (1, 5), (3, 1):
            ids, mask = (torch.tensor(each[:batch, :length].tolist()) for each in (TOKENS, PADDING))
            assert_close(ours(ids, mask).logits, plain(ids, mask).logits)
    assert len(graphs) == 1


@pytest.mark.parametrize("dynamic", [True, False])
def test_dynamic_may_be_given_and_pytorchs_settings_are_restored(dynamic):
    plain = mlp()
    ours = compiled(convert(mlp()), dynamic=dynamic, fullgraph=True)
    settings = [torch._dynamo.config, torch.fx.experimental._config]
    before = [each.get_config_copy() for each in settings]
    with plans() as graphs:
        for x in torch.randn(3, 40), torch.randn(5, 40):
            assert_close(ours(x), plain(x))
    assert len(graphs) == 2 - dynamic
    assert [each.get_config_copy() for each in settings] == before


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate(cache):
    plain, ours = build("llama"), convert(build("llama"))
    ours.compile(backend="oarlock")
    options = {"max_new_tokens": 9, "do_sample": False, "cache_implementation": cache}
    with plans() as graphs:
        for length in 21, 13:
            prompt = {
                "input_ids": TOKENS[:, -length:].clone(),
                "attention_mask": PADDING.flip(1)[:, -length:].clone(),
            }
            assert torch.equal(ours.generate(**prompt, **options), plain.generate(**prompt, **options))
    assert len(graphs) <= 2 + (cache == "static")
    assert all("attention" in steps_in(graph) for graph in graphs)


def test_a_sequence_keeps_its_bits_under_padding_and_in_decoding():
    model = compiled(convert(build("llama"), arithmetic="int16"))
    together = model(TOKENS, PADDING).logits
    start = model(TOKENS[1:2, :8].clone())
    assert torch.equal(start.logits[0], together[1, :8])
    assert torch.equal(
        model(TOKENS[1:2, 8:9].clone(), past_key_values=start.past_key_values).logits[0, 0], together[1, 8]
    )


def test_threads_share_a_model_and_no_result_is_overwritten():
    model = compiled(convert(mlp()))
    inputs = [torch.randn(rows, 40) for rows in range(200, 2, -3)]
    expected = [model(x).clone() for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(model), inputs))
    assert all(map(torch.equal, results, expected))


def _with_a_break(self, x):
    y = self.dense(x)
    if y.sum() > -1e9:
        y = y.cumprod(-1)
    torch._dynamo.graph_break()
    return self.convolution(y.erfc()).view(len(x), -1)


def _writes_to_its_input(self, x):
    before = self.dense(x)
    x.mul_(2)
    return before + x, self.dense(x), x


def _writes_through_what_pytorch_would_share(self, x):
    y = self.convolution(x)
    y.view(len(x), -1)[:, ::3] += 1
    return y


def _writes_to_what_pytorch_would_copy(self, x):
    y = self.convolution(x)
    return y.permute(0, 2, 3, 1).contiguous().relu_() + y.permute(0, 2, 3, 1)


def _fills_a_tensor_by_parts(self, x):
    y = torch.zeros(len(x), 8, 8, 16)
    y[..., :8] = self.dense(x)
    seen = y * 2
    y[..., 4:12] -= self.convolution(x)
    y[:, 1:] = y[:, :-1].clone()
    return y.unsqueeze_(0), seen


def _changes_a_layers_input_before_its_sum(self, x):
    x = x + 1
    y = self.dense(x)
    x[:, 0] = x[:, 1] * 5
    return y.relu() + self.dense(x)


PROGRAMS = {
    "graph breaks": _with_a_break,
    "input written": _writes_to_its_input,
    "shared view written": _writes_through_what_pytorch_would_share,
    "copy written": _writes_to_what_pytorch_would_copy,
    "filled by parts": _fills_a_tensor_by_parts,
    "input changed": _changes_a_layers_input_before_its_sum,
    "views returned": lambda self, x: (y := self.convolution(x), y[:, 1:3], y.mT),
    "as_strided": lambda self, x: self.convolution(x).as_strided((3, 5), (7, 2), 1),
    "squeeze": lambda self, x: self.dense(x).mean((1, 2)).squeeze(),
    "sizes by value": lambda self, x: self.dense(x)[x > 0],
    "literals": lambda self, x: self.dense(x) * torch.tensor([1.0, 2, 3, 4, 5, 6, 7, 8]) / len(x)
    + 1e-3 * x.numel(),
    "complex": lambda self, x: torch.view_as_real(
        torch.view_as_complex(self.dense(x).unflatten(-1, (4, 2))) * 1j
    ),
    "bits": lambda self, x: self.dense(x).abs().view(torch.int32) >> 31,
    "weights read": lambda self, x: x @ self.dense.weight
    + self.dense.weight.sum(0) * self.convolution.weight[0, :, 0, 0],
    "integers and f64": lambda self, x: (self.dense(x).double().exp() + torch.arange(8)).float() * (x > 0),
    "norms": lambda self, x: functional.group_norm(self.convolution(x), 2, x[0, 0, 0], x[0, 0, 1])
    + functional.instance_norm(x)
    + functional.layer_norm(x, (8, 8))
    + functional.rms_norm(x, (8,))
    + functional.normalize(x, dim=2),
    "sums": lambda self, x: (y := self.dense(x)).sum((0, 2))
    + y.var(1).mean(0)
    + y.std()
    + y.log_softmax(1).mean(),
    "elements": lambda self, x: torch.addcmul(
        2 - (y := self.dense(x)), y.square().add(1).rsqrt(), -y, value=3
    ).sub(x, alpha=2)
    + functional.hardsigmoid(y * 9) * functional.glu(y.repeat(1, 1, 1, 2)) / (y.abs() + 1) ** 1.5,
    "pools": lambda self, x: functional.avg_pool2d(y := self.convolution(x), 3, 2, 1, True, False)[
        ..., :3, :3
    ]
    + functional.max_pool2d(y, 2, 2, dilation=2),
    "products": lambda self, x: torch.einsum("bhij,bhkj->bhik", y := self.dense(x), x)
    + y @ x[0, 0]
    + (y @ x[0, 0, 0])[..., None],
    "rounding": lambda self, x: (x - x.half().float()) * 1000 + self.dense(x),
    "degenerate": lambda self, x: (
        self.dense(x).var(1, correction=30),
        torch.cat([x[:0], x[:0]]) + 1,
        (x - torch.inf) ** 0.5 > 0,
    ),
    "top_k": lambda self, x: self.dense(x).topk(3),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_computes_what_pytorch_would_in_the_same_layout(name):
    plain, ours = twins(Around(PROGRAMS[name]))
    with plans() as graphs:
        for batch in 3, 1, 2:
            x = torch.randn(batch, 8, 8, 8)
            given, expected = (ours(mine := x.clone()), mine), (plain(x), x)
            assert_close(given, expected, rtol=1e-4, atol=1e-4, check_stride=batch > 1)
    assert any(map(steps_in, graphs))


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(
    "shapes",
    [
        [((2, 5, 8), (2, 5, 1))],
        [((2, 5, 8), (1, 5, 8))],
        [((1, 5, 8), (1, 5, 8)), ((2, 5, 8), (1, 5, 8)), ((1, 1, 8), (3, 4, 8)), ((2, 5, 8), (8,))],
        [((3, 5, 8), (3, 5, 8)), ((3, 5, 8), (1, 1, 1)), ((0, 5, 8), (1, 5, 8))],
    ],
    ids=str,
)
def test_an_input_may_broadcast(shapes, dynamic):
    plain = Around(lambda self, pair: self.dense(pair[0]) * pair[1] + torch.ones(4, 1, 1, 1).cumsum(0))
    ours = compiled(convert(copy.deepcopy(plain)), dynamic=dynamic)
    for pair in shapes:
        inputs = [torch.randn(shape) for shape in pair]
        assert_close(ours(inputs), plain(inputs))


def test_a_graph_may_break_between_a_decoders_layers():
    plain, ours = twins(build("llama"))
    ours.model.layers[0].register_forward_hook(lambda *_: torch._dynamo.graph_break())
    for rows in 1, 3:
        inputs = {"input_ids": TOKENS[:rows].clone(), "position_ids": torch.arange(21)[None]}
        assert_close(ours(**inputs).logits, plain(**inputs).logits)


def test_a_graph_may_write_to_a_view_of_a_packed_weight():
    plain, ours = twins(Around(lambda self, x: x @ self.dense.weight.view(8, 8).mul_(2) + self.dense(x)))
    x = torch.randn(3, 8)
    for _ in range(2):
        assert_close(ours(x), plain(x))


def test_a_size_with_a_floor_of_one():
    plain, ours = twins(Around(lambda self, x: (self.dense(x[:, : max(1, x.shape[1] // 4)]) + 1).tanh()))
    for length in 12, 3:
        x = torch.randn(2, length, 8)
        assert_close(ours(x), plain(x))


def test_importing_the_package_leaves_dynamo_out():
    script = "import sys, oarlock.torch; assert 'torch._dynamo' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_seed_gives_the_same_random_numbers():
    x, results = torch.randn(2, 8, 8, 8), []
    for model in twins(
        Around(lambda self, x: functional.dropout(y := self.convolution(x)) + torch.randn_like(y))
    ):
        torch.manual_seed(1)
        results.append(model(x))
    assert_close(*results)


def test_results_that_share_memory_still_do():
    whole, part, _ = twins(Around(PROGRAMS["views returned"]))[1](torch.randn(2, 8, 8, 8))
    whole.zero_()
    assert not part.any()


@pytest.mark.parametrize("shape", [(2, 4, 5, 16), (4, 5, 16)])
@pytest.mark.parametrize("keys", [5, 9])
def test_direct_calls_of_attention(shape, keys):
    def attend(self, operands):
        q, k, mask = operands
        sdpa = functional.scaled_dot_product_attention
        return self.dense(sdpa(q, k, k[..., :8], is_causal=True) + sdpa(q, k, k[..., 8:], mask, scale=0.3))

    plain, ours = twins(Around(attend))
    operands = torch.randn(shape), torch.randn(*shape[:-2], keys, 16), torch.randn(5, keys) > -0.5
    with plans() as graphs:
        assert_close(ours(operands), plain(operands))
    assert steps_in(graphs[0]).count("attention") == 2


def test_a_resampled_parameter_is_remembered_until_it_changes():
    model = Around(
        lambda self, x: self.dense(x + functional.interpolate(self.positions, x.shape[2:], mode="bicubic"))
    )
    model.positions = nn.Parameter(torch.randn(1, 8, 3, 3))
    plain, ours = twins(model)
    with plans() as graphs:
        for height in 5, 5, 6, 6:
            x = torch.randn(2, 8, height, 8)
            assert_close(ours(x), plain(x))
            for each in plain, ours:
                each.positions.data.numpy()[0, 0] += height - 5
    assert graphs[0][0] == "remembered"


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_a_model_in_bf16_keeps_its_type_and_is_no_less_accurate(family):
    plain = build(family).bfloat16()
    expected = copy.deepcopy(plain).float()(TOKENS).logits
    given = twins(plain)[1](TOKENS).logits
    assert given.dtype == torch.bfloat16
    assert error(given, expected) < error(plain(TOKENS).logits, expected)


def test_it_follows_a_later_conversion_a_cast_and_new_memory():
    plain, model, x = mlp(), convert(mlp()), torch.randn(3, 40)
    ours = compiled(model)
    assert_close(ours(x), plain(x))
    odd = torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).copy_(plain[2].bias)
    for values in odd, plain[2].bias.repeat_interleave(2)[::2]:
        model[2].bias.data = values
        assert_close(ours(x), plain(x))
    convert(model, arithmetic="int8")
    assert 1e-4 < error(ours(x), plain(x)) < 3e-2
    model.half()
    assert error(ours(x.half()), plain(x)) < 3e-2


def test_bad_values_get_an_error():
    model = compiled(convert(build("llama")))
    with pytest.raises(IndexError, match="99"):
        model(torch.full((1, 3), 99))


@pytest.mark.parametrize("reason", ["gradients", "autocast"])
def test_a_graph_that_it_cannot_plan_runs_as_it_is(reason):
    model, x = convert(mlp()), torch.randn(3, 40)
    with torch.enable_grad() if reason == "gradients" else torch.autocast("cpu"):
        given, expected = compiled(model)(x), model(x)
    assert_close(given, expected)
    assert given.requires_grad == expected.requires_grad
    assert reason in report(model).causes[0]


def test_training_updates_a_batch_norm():
    (plain, ours), x = twins(Block()), torch.randn(2, 32, 8, 8)
    assert_close(ours.train()(x), plain.train()(x), rtol=1e-4, atol=1e-4)
    assert_close(ours.norms[1].running_mean, plain.norms[1].running_mean)


def test_the_report_says_whether_the_same_bits_hold():
    for last, verdict in (nn.SiLU(), True), (nn.Mish(), False):
        model = compiled(convert(mlp().append(last)))
        assert report(model).same_bits is None
        model(torch.ones(3, 40))
        assert report(model).same_bits is verdict
    assert "aten::mish" in str(report(model))
