"""Models whose code branches on the attention's name, or does without dense layers."""

import copy

import pytest
import torch
import transformers as hf
from families import SIZES, SPECIAL, TOKENS, build, error
from oarlock.torch import convert, report

TEXT = {"vocab_size": 99, "num_key_value_heads": 2, **SIZES, **SPECIAL}


def gemma4():
    shared = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "head_dim": 16, "global_head_dim": 16}
    per_layer = {"vocab_size_per_layer_input": 99, "hidden_size_per_layer_input": 8}
    layers = ["sliding_attention", "full_attention"] * 2
    return hf.Gemma4ForCausalLM(hf.Gemma4TextConfig(**TEXT | shared | per_layer, layer_types=layers))


def minimax_m3():
    sizes = {"head_dim": 16, "rotary_dim": 8, "dense_intermediate_size": 32, "shared_intermediate_size": 32}
    index = {"index_n_heads": 2, "index_head_dim": 16, "index_block_size": 4, "index_topk_blocks": 2}
    layers = ["full_attention", "minimax_m3_sparse"]
    config = hf.MiniMaxM3VLTextConfig(**TEXT | sizes | index, num_local_experts=4, layer_types=layers)
    return hf.MiniMaxM3VLForCausalLM(config)


@pytest.mark.parametrize("make", [gemma4, minimax_m3])
@torch.no_grad()
def test_models_that_branch_on_the_name(make):
    torch.manual_seed(0)
    model = make().eval()
    expected = model(TOKENS, logits_to_keep=3).logits
    assert error(convert(model)(TOKENS, logits_to_keep=3).logits, expected) < 1e-5
    assert report(model)[""] == "Oarlock's attention"


def test_generate_batch():
    def written(model):
        settings = hf.GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1, pad_token_id=0)
        batching = hf.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=64)
        results = model.generate_batch(TOKENS.tolist(), settings, batching, progress_bar=False)
        return [result.generated_tokens for result in results.values()]

    expected = written(build("llama"))
    assert [len(tokens) for tokens in expected] == [4, 4, 4]
    assert written(convert(build("llama"))) == expected


@pytest.mark.parametrize(("queries", "keys"), [(1, 3), (3, 1)])
@torch.no_grad()
def test_attention_broadcasts_a_batch_of_one(queries, keys):
    """As Granite Speech's projector asks."""
    torch.manual_seed(0)
    config = hf.BertConfig(is_decoder=True, add_cross_attention=True, **SIZES, attn_implementation="sdpa")
    plain = hf.BertModel(config).eval()
    q, k = torch.randn(queries, 4, 5, 16), torch.randn(keys, 4, 7, 16)
    modules = [each.encoder.layer[0].crossattention.self for each in (convert(copy.deepcopy(plain)), plain)]
    attend = hf.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"]
    torch.testing.assert_close(*(attend(module, q, k, k, None)[0] for module in modules))


@torch.no_grad()
def test_other_models_keep_pytorchs_attention(monkeypatch):
    convert(build("llama"))
    monkeypatch.setattr("oarlock.torch._operators.run_attention", lambda *_: pytest.fail("it ran"))
    assert build("llama")(TOKENS).logits.isfinite().all()
    with pytest.raises(pytest.fail.Exception):
        convert(build("llama"))(TOKENS)


def test_the_report_names_experts():
    model = convert(hf.GraniteMoeForCausalLM(hf.GraniteMoeConfig(**TEXT)))
    outcomes = report(model)
    stacks = {name.rpartition(".")[0] for name, each in model.named_parameters() if each.dim() == 3}
    assert stacks
    assert all(outcomes[name].startswith("left: ") for name in stacks)


def test_int4_spares_routers_and_the_output_layer():
    config = hf.JetMoeConfig(**TEXT, kv_channels=16, tie_word_embeddings=False)
    outcomes = report(convert(hf.JetMoeForCausalLM(config), "int4"))
    assert "routes tokens" in outcomes["model.layers.0.mlp.router.layer"]
    assert outcomes["lm_head"].startswith("packed as int8")
    assert outcomes["model.layers.0.self_attention.kv_proj"].startswith("packed as int4")


@torch.no_grad()
def test_the_report_names_weights_that_each_call_unpacks():
    layer = convert(torch.nn.Linear(8, 8))
    torch.nn.functional.linear(torch.ones(2, 8), layer.weight, layer.bias)  # As BEiT and Swin do.
    assert "unpacked" not in report(layer)[""]
    torch.nn.functional.linear(torch.ones(2, 8), layer.weight / 2)
    assert "unpacked on every call" in report(layer)[""]
