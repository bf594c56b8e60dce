"""Soft caps, sinks and sliding caches against transformers' own models, and attention under `convert`."""

import copy
import pickle

import oarlock
import pytest
import torch
import transformers as hf
from families import SIZES, SPECIAL, build, error
from oarlock.torch import convert, load, save

LAYERS = {
    "layer_types": ["sliding_attention", "full_attention"],
    "num_hidden_layers": 2,
    "sliding_window": 40,
}
TEXT = {"vocab_size": 99, "num_key_value_heads": 2, "head_dim": 16, **SIZES, **SPECIAL, **LAYERS}
TOKENS = torch.randint(3, 99, (1, 300), generator=torch.Generator().manual_seed(0))


def gemma2():
    config = hf.Gemma2Config(
        **TEXT, attn_logit_softcapping=2.0, query_pre_attn_scalar=4, initializer_range=0.2
    )
    return hf.Gemma2ForCausalLM(config)


def gpt_oss():
    model = hf.GptOssForCausalLM(hf.GptOssConfig(**TEXT, num_local_experts=2, num_experts_per_tok=2))
    for layer in model.model.layers:
        layer.self_attn.sinks.normal_(2)
    return model


def on_caches(arithmetic, ignored=None):
    """Attention for transformers that feeds its tokens to a cache, as a prompt in chunks and then steps."""

    def attend(_module, q, k, v, _mask, scaling, sliding_window=None, **given):
        options = {"softcap": given.get("softcap"), "sinks": given.get("s_aux"), "arithmetic": arithmetic}
        options = {
            name: each.detach() if torch.is_tensor(each) else each
            for name, each in options.items()
            if name != ignored
        }
        cache = oarlock.KeyValueCache(2, 16, 140 if sliding_window else 300, window=sliding_window)
        results = []
        for q_part, k_part, v_part in zip(
            *(each.split([100, 100, 90] + [1] * 10, 2) for each in (q, k, v)), strict=True
        ):
            cache.append(k_part, v_part)
            results.append(
                torch.from_numpy(oarlock.attention(q_part, cache, causal=True, scale=scaling, **options))
            )
        return torch.cat(results, 2).transpose(1, 2), None

    return attend


@pytest.mark.parametrize(("make", "option"), [(gemma2, "softcap"), (gpt_oss, "sinks")])
@torch.no_grad()
def test_options_give_the_logits_of_eager_attention(make, option):
    torch.manual_seed(0)
    model = make().eval()
    model.set_attn_implementation("eager")
    expected = model(TOKENS).logits

    def error_with(attend):
        hf.AttentionInterface.register("on_caches", attend)
        model.config._attn_implementation_internal = "on_caches"
        return error(model(TOKENS).logits, expected)

    assert error_with(on_caches("full")) < 1e-5
    assert error_with(on_caches("int16")) < 1e-3
    assert error_with(on_caches("full", ignored=option)) > 1e-2


@pytest.mark.parametrize(
    ("arithmetic", "expected"), [("full", "full"), ("bf16", "full"), ("int16", "int16"), ("int8", "int16")]
)
@torch.no_grad()
def test_convert_picks_the_arithmetic_and_copies_keep_it(arithmetic, expected, tmp_path):
    model = convert(build("llama"), arithmetic=arithmetic)
    q, k, v = torch.randn(3, 1, 4, 20, 16)
    wanted = torch.from_numpy(oarlock.attention(q, k, v, causal=True, arithmetic=expected)).transpose(1, 2)
    save(model, tmp_path / "model")
    for each in (
        model,
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        load(build("llama"), tmp_path / "model"),
    ):
        attend = hf.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"]
        assert torch.equal(attend(each.model.layers[0].self_attn, q, k, v, None)[0], wanted)


@torch.no_grad()
def test_a_kept_layer_attends_exactly_after_saving_too(tmp_path):
    model = convert(build("llama"), arithmetic="int16", keep="layers.0")
    save(model, tmp_path / "model")
    q, k, v = torch.randn(3, 1, 4, 20, 16)
    attend = hf.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"]
    for each in (model, load(build("llama"), tmp_path / "model")):
        for layer, arithmetic in zip(each.model.layers, ["full", "int16"], strict=True):
            wanted = torch.from_numpy(oarlock.attention(q, k, v, causal=True, arithmetic=arithmetic))
            assert torch.equal(attend(layer.self_attn, q, k, v, None)[0], wanted.transpose(1, 2))
