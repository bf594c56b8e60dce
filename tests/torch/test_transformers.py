"""Models whose code branches on the attention's name, or does without dense layers."""

import copy

import architectures
import peft
import pytest
import torch
import transformers as hf
from families import PADDING, SIZES, SPECIAL, TOKENS, build, error, inputs_of
from oarlock.torch import _operators, convert, report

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


def test_the_report_names_what_is_left_and_gives_the_share_that_is_packed():
    model = convert(hf.JetMoeForCausalLM(hf.JetMoeConfig(**TEXT, kv_channels=16)))
    outcomes = report(model)
    stacks = {
        name.rpartition(".")[0]: each.numel() for name, each in model.named_parameters() if each.dim() == 3
    }
    assert all(outcomes[name].startswith("left: ") for name in stacks)
    matrices = sum(each.numel() for each in model.parameters() if each.dim() > 1)
    assert 0 < outcomes.packed_share == pytest.approx(1 - sum(stacks.values()) / matrices)
    assert outcomes.same_bits is False
    assert f"{outcomes.packed_share:.1%} of the weights" in str(outcomes)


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


@pytest.mark.parametrize("name", ["falcon", "gemma2", "gemma3_text", "gpt_oss"])
def test_only_routers_and_tables_are_left(name):
    outcomes = report(convert(architectures.build(name)[0]))
    assert all("router" in key or "embed" in key for key, each in outcomes.items() if each.startswith("left"))


@pytest.mark.parametrize("name", ["gemma2", "gpt_oss"])
@torch.no_grad()
def test_attention_with_caps_and_sinks_is_ours_unless_its_weights_are_wanted(name, monkeypatch):
    plain, ours = architectures.build(name)[0], convert(architectures.build(name)[0])
    calls = []
    run = _operators.run_attention
    monkeypatch.setattr(_operators, "run_attention", lambda *operands: calls.append(1) or run(*operands))
    inputs = {"input_ids": TOKENS, "attention_mask": PADDING}
    expected = plain(**inputs, output_attentions=True)
    torch.testing.assert_close(ours(**inputs, output_attentions=True).attentions, expected.attentions)
    assert not calls
    torch.testing.assert_close(ours(**inputs).logits, expected.logits)
    assert len(calls) == 2


@pytest.mark.parametrize("family", ["llama", "vit"])
@torch.no_grad()
def test_a_model_in_bf16_gets_the_accuracy_of_int16(family):
    model, inputs = build(family).bfloat16(), inputs_of(family, torch.bfloat16)
    expected = copy.deepcopy(model).float()(**inputs).logits
    assert error(convert(model, arithmetic="int16")(**inputs).logits, expected) < 5e-4


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@torch.no_grad()
def test_resized_embeddings_are_packed_again(family):
    results = []
    for model in build(family), convert(build(family)):
        torch.manual_seed(1)
        model.resize_token_embeddings(120, mean_resizing=False)
        results.append(model(TOKENS + 20).logits)
    torch.testing.assert_close(*results)
    assert report(model)["lm_head"] == "packed as f32, with full arithmetic"


@pytest.mark.parametrize(("options", "bound"), [({}, 1e-5), ({"arithmetic": "int16"}, 1e-3)])
@pytest.mark.parametrize("safe_merge", [True, False])
@torch.no_grad()
def test_merged_lora_is_packed_again(options, bound, safe_merge):
    results = []
    for model in build("llama"), convert(build("llama"), **options):
        torch.manual_seed(1)
        adapted = peft.get_peft_model(
            model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        )
        results += [adapted(TOKENS).logits, adapted.merge_and_unload(safe_merge=safe_merge)(TOKENS).logits]
    assert all(error(each, results[0]) < bound for each in results)
    assert report(model).packed_share == 1


@torch.no_grad()
def test_a_weight_that_the_model_keeps_reading_is_unpacked_once(monkeypatch):
    layers = [convert(torch.nn.Linear(8, 8)) for _ in range(9)]
    for round_ in range(5):
        if round_ == 3:
            monkeypatch.setattr(_operators, "gather_rows", lambda *_: pytest.fail("it was unpacked"))
        for layer in layers:
            assert layer(torch.ones(8)).isfinite().all() & layer.weight.sum().isfinite()
    assert "unpacked for good" in report(layers[0])[""]
