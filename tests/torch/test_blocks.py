"""Modules with several weights: attention, transformer layers, recurrent layers and experts."""

import copy
import pickle

import oarlock.torch
import pytest
import torch
import transformers as hf
from architectures import EXPERTS, build, result_of
from compiling import compiled, plans, steps_in
from families import error
from oarlock.torch import convert, report
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

PADDING = torch.arange(7) >= torch.tensor([[7], [3], [5]])


def twins(model, **options):
    for each in model.parameters():
        each.data += torch.randn_like(each) / 20
    return model.eval(), convert(copy.deepcopy(model), **options)


def is_all_packed(model):
    outcomes = report(model)
    return outcomes.packed_share == 1 and not any("unpacked" in each for each in outcomes.values())


@pytest.mark.parametrize(
    "options", [{}, {"batch_first": True, "bias": False}, {"kdim": 10, "vdim": 6}], ids=str
)
@pytest.mark.parametrize("need_weights", [True, False])
@torch.no_grad()
def test_multihead_attention(options, need_weights):
    plain, ours = twins(nn.MultiheadAttention(24, 4, **options))
    inputs = [torch.randn(3, *shape) for shape in [(5, 24), (7, plain.kdim), (7, plain.vdim)]]
    batched = inputs if plain.batch_first else [each.transpose(0, 1) for each in inputs]
    hidden = torch.ones(5, 7, dtype=torch.bool).triu(1)
    for operands, masks in [
        (batched, {}),
        (batched, {"key_padding_mask": PADDING, "average_attn_weights": False}),
        (batched, {"key_padding_mask": PADDING, "attn_mask": hidden}),
        (batched, {"attn_mask": torch.randn(12, 5, 7)}),
        (batched, {"attn_mask": hidden, "is_causal": True}),
        ([each[1] for each in inputs], {"key_padding_mask": PADDING[1], "attn_mask": hidden}),
    ]:
        assert_close(*(model(*operands, need_weights=need_weights, **masks) for model in (ours, plain)))
    assert is_all_packed(ours)
    with pytest.raises(RuntimeError, match="attn_mask"):
        ours(*batched, attn_mask=hidden[:1])


def test_attention_with_keys_of_its_own_is_left():
    assert all(
        each.startswith("left")
        for each in report(convert(nn.MultiheadAttention(8, 2, add_bias_kv=True))).values()
    )


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("norm_first", [True, False])
@torch.no_grad()
def test_transformer(norm_first):
    plain, ours = twins(nn.Transformer(24, 4, 2, 2, 40, batch_first=True, norm_first=norm_first))
    source, target = torch.randn(3, 7, 24), torch.randn(3, 5, 24)
    masks = {"tgt_mask": plain.generate_square_subsequent_mask(5), "src_key_padding_mask": PADDING}
    assert_close(ours(source, target, **masks), plain(source, target, **masks))
    assert is_all_packed(ours)
    del masks["src_key_padding_mask"]
    with plans() as graphs:
        assert_close(compiled(ours)(source, target, **masks), plain(source, target, **masks))
    assert sum(steps_in(graph).count("attention") for graph in graphs) >= 3  # Like layers share a graph.


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    "options", [{"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}], ids=str
)
@torch.no_grad()
def test_recurrent_layers(kind, options):
    plain, ours = twins(kind(10, 21, **options))
    x = torch.randn(3, 3, 10)
    ragged = pack_padded_sequence(torch.randn(7, 3, 10), [3, 7, 5], enforce_sorted=False)
    for given in x, x[0], ragged:
        expected = plain(given)
        assert_close(ours(given), expected)
        state = copy.deepcopy(expected[1])
        assert_close(ours(given, state), plain(given, expected[1]))
        assert_close(state, expected[1])
    assert is_all_packed(ours)
    axis = int(not plain.batch_first)
    assert torch.equal(ours(x)[0].select(axis, 1), ours(x.select(axis, 1))[0])
    assert_close(compiled(ours)(x), plain(x))
    assert error(convert(ours, arithmetic="int16")(x)[0], plain(x)[0]) < 1e-3
    assert error(ours.bfloat16()(x.bfloat16())[0], plain(x)[0]) < 2e-2
    with pytest.raises(RuntimeError, match="input_size"):
        ours(x[..., :9].bfloat16())


@pytest.mark.parametrize(
    "make", [lambda: nn.LSTM(24, 24), lambda: nn.GRU(24, 24), lambda: nn.TransformerEncoderLayer(24, 4, 40)]
)
def test_they_take_halves_under_int16_and_gradients_when_compiled(make):
    plain, x = make().bfloat16().eval(), torch.randn(5, 2, 24).bfloat16()
    ours = convert(copy.deepcopy(plain), arithmetic="int16")
    expected = plain.float()(x.float())[0]
    with torch.no_grad():
        assert error(ours(x)[0], expected) < 1e-3
    given = compiled(nn.Sequential(ours))(x)[0]
    assert given.requires_grad
    assert error(given, expected) < 1e-3


def experts_model(kind):
    config = hf.AutoConfig.for_model(kind, **EXPERTS, num_local_experts=5)
    return hf.AutoModelForCausalLM.from_config(config)


def _tokens():
    return (torch.randint(3, 99, (2, 9)),)


BLOCKS = {
    "attention": (lambda: nn.MultiheadAttention(24, 4), lambda: [torch.randn(5, 2, 24)] * 3),
    "lstm": (lambda: nn.LSTM(10, 16), lambda: [torch.randn(5, 2, 10)]),
    "granitemoe": (lambda: experts_model("granitemoe"), _tokens),
    "gpt_oss": (lambda: experts_model("gpt_oss"), _tokens),
}


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("options", [{}, {"storage": "int4", "arithmetic": "int8"}], ids=str)
@torch.no_grad()
def test_they_are_saved_copied_and_loaded(name, options, tmp_path):
    make, inputs = BLOCKS[name][0], BLOCKS[name][1]()
    _, ours = twins(make(), **options)
    expected = ours(*inputs)[0]
    oarlock.torch.save(ours, tmp_path / "model")
    refilled = convert(make().eval(), **options)
    refilled.load_state_dict(ours.state_dict())
    for other in (
        refilled,
        copy.deepcopy(ours),
        pickle.loads(pickle.dumps(ours)),
        oarlock.torch.load(make(), tmp_path / "model"),
    ):
        assert torch.equal(other(*inputs)[0], expected)
        assert report(other).packed_share == report(ours).packed_share


@pytest.mark.parametrize("name", BLOCKS)
def test_they_take_gradients_and_steps(name):
    inputs, results = BLOCKS[name][1](), []
    for model in twins(BLOCKS[name][0]()):
        model(*inputs)[0].square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        with torch.no_grad():
            results.append(model(*inputs)[0])
    assert_close(*results)


@pytest.mark.parametrize("name", ["granitemoe", "gpt_oss"])
@pytest.mark.parametrize(("arithmetic", "bound"), [("int16", 1e-3), ("int8", 5e-2)])
def test_experts_are_packed_and_their_routers_are_not_rounded(name, arithmetic, bound):
    model, inputs = build(name)
    expected, router = (
        result_of(model, inputs),
        next(each for key, each in model.named_parameters() if "router" in key),
    )
    before = router.clone()
    assert error(result_of(convert(model, arithmetic=arithmetic), inputs), expected) < bound
    assert torch.equal(router, before)
    assert {each for key, each in report(model).items() if key.endswith("experts")} == {
        f"packed as {arithmetic}, with {arithmetic} arithmetic"
    }
    assert report(model).packed_share > 0.98


@torch.no_grad()
def test_experts_follow_a_new_activation_and_a_write_to_one_of_them():
    plain, ours = twins(experts_model("granitemoe").bfloat16().float())
    for model in plain, ours:
        experts = model.model.layers[0].block_sparse_moe.experts
        experts.act_fn = nn.Mish()
        experts.down_proj[2] *= 1.2345
    tokens = _tokens()
    assert_close(ours(*tokens).logits, plain(*tokens).logits)
