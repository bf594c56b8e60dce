"""Seventy small architectures with random weights, and inputs for them."""

from functools import partial

import timm
import torch
import torchvision
import transformers as hf
from torch import nn

WIDTHS = {"hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = WIDTHS | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 12}
TWO_SIDES = {"vocab_size": 99, "d_model": 48, "pad_token_id": 0, "decoder_start_token_id": 1} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in [("layers", 1), ("attention_heads", 4), ("ffn_dim", 72)]
}
PICTURES = WIDTHS | {"image_size": 32, "patch_size": 8}
SOUND = WIDTHS | {
    "conv_dim": (32, 32),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
EXPERTS = DECODER | {"num_experts_per_tok": 2}


def _noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(2))


def tokens(length=13):
    ids = torch.randint(3, 99, (5, length), generator=torch.Generator().manual_seed(1))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def pairs():
    return tokens() | {"decoder_input_ids": tokens(6)["input_ids"]}


def pixels(size=32, name="pixel_values"):
    return {name: _noise(5, 3, size, size)}


def samples():
    return {"input_values": _noise(5, 407)}


def spectra():
    return {"input_features": _noise(5, 8, 20), "decoder_input_ids": tokens(6)["input_ids"]}


def _hf(auto, inputs, kind, options):
    return lambda: auto.from_config(hf.AutoConfig.for_model(kind, **options)), inputs


_encoder = partial(_hf, hf.AutoModel, tokens)
_decoder = partial(_hf, hf.AutoModelForCausalLM, tokens)
_translator = partial(_hf, hf.AutoModelForSeq2SeqLM, pairs)
_vision = partial(_hf, hf.AutoModel, pixels)
_audio = partial(_hf, hf.AutoModel, samples)


def _classifier(make, size=64, **options):
    return partial(make, num_classes=10, **options), partial(pixels, size, "x")


def _timm(name, size=64, **options):
    return _classifier(partial(timm.create_model, name), size, **options)


_models = torchvision.models
TRANSFORMERS = {
    "bert": (_encoder, TEXT),
    "roberta": (_encoder, TEXT),
    "distilbert": (_encoder, {"vocab_size": 99, "dim": 48, "hidden_dim": 72, "n_layers": 2, "n_heads": 4}),
    "albert": (_encoder, TEXT | {"embedding_size": 24}),
    "electra": (_encoder, TEXT | {"embedding_size": 24}),
    "mpnet": (_encoder, TEXT),
    "deberta-v2": (_encoder, TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "modernbert": (_encoder, TEXT | {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2}),
    "gpt2": (_decoder, TEXT),
    "gpt_neox": (_decoder, TEXT | {"hidden_size": 64}),
    "gptj": (_decoder, TEXT | {"rotary_dim": 8}),
    "opt": (_decoder, TEXT | {"ffn_dim": 72, "word_embed_proj_dim": 48}),
    "bloom": (_decoder, TEXT),
    "falcon": (_decoder, TEXT),
    "llama": (_decoder, DECODER | {"tie_word_embeddings": True}),
    "mistral": (_decoder, DECODER | {"sliding_window": 5}),
    "qwen2": (_decoder, DECODER),
    "qwen3": (_decoder, DECODER),
    "phi": (_decoder, TEXT),
    "phi3": (_decoder, DECODER),
    "gemma": (_decoder, DECODER),
    "gemma2": (_decoder, DECODER | {"attn_logit_softcapping": 1.0, "sliding_window": 5}),
    "gemma3_text": (_decoder, DECODER | {"sliding_window": 5}),
    "olmo2": (_decoder, DECODER),
    "lfm2": (_decoder, DECODER | {"full_attn_idxs": [1], "block_multiple_of": 8}),
    "mamba": (_decoder, TEXT | {"state_size": 4}),
    "mixtral": (_decoder, EXPERTS | {"num_local_experts": 5}),
    "qwen3_moe": (_decoder, EXPERTS | {"num_experts": 5, "moe_intermediate_size": 24}),
    "granitemoe": (_decoder, EXPERTS | {"num_local_experts": 5}),
    "gpt_oss": (_decoder, EXPERTS | {"num_local_experts": 5, "sliding_window": 5}),
    "t5": (
        _translator,
        TWO_SIDES | {"d_kv": 12, "d_ff": 72, "num_layers": 1, "num_decoder_layers": 1, "num_heads": 4},
    ),
    "bart": (_translator, TWO_SIDES),
    "marian": (_translator, TWO_SIDES),
    "vit": (_vision, PICTURES),
    "dinov2": (_vision, PICTURES),
    "beit": (_vision, PICTURES | {"use_relative_position_bias": True}),
    "clip_vision_model": (_vision, PICTURES),
    "swin": (
        _vision,
        {"image_size": 32, "embed_dim": 24, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4},
    ),
    "segformer": (
        _vision,
        {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 40, 64], "sr_ratios": [4, 2, 1, 1]},
    ),
    "resnet": (_vision, {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 1]}),
    "wav2vec2": (_audio, SOUND),
    "hubert": (_audio, SOUND),
    "whisper": (
        partial(_hf, hf.AutoModelForSpeechSeq2Seq, spectra),
        TWO_SIDES | {"num_mel_bins": 8, "max_source_positions": 10, "bos_token_id": 1, "eos_token_id": 2},
    ),
}
ARCHITECTURES = {kind: make(kind, options) for kind, (make, options) in TRANSFORMERS.items()} | {
    "timm/vit": _timm("vit_tiny_patch16_224", img_size=64, depth=2),
    "timm/beit": _timm("beit_base_patch16_224", img_size=64, depth=2, embed_dim=48),
    "timm/eva02": _timm("eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    "timm/swin": _timm("swin_tiny_patch4_window7_224", 56, img_size=56, depths=(2, 1), num_heads=(3, 6)),
    "timm/mixer": _classifier(timm.models.MlpMixer, img_size=64, num_blocks=2, embed_dim=48),
    "timm/poolformer": _classifier(timm.models.MetaFormer, depths=(1, 1), dims=(32, 64)),
    "timm/convnext": _timm("convnext_atto", depths=(1, 1, 1, 1)),
    "timm/convnextv2": _timm("convnextv2_atto", depths=(1, 1, 1, 1)),
    "timm/resnet": _timm("resnet10t"),
    "timm/seresnext": _timm("seresnext26d_32x4d", layers=(1, 1, 1, 1)),
    "timm/efficientnet": _timm("tf_efficientnet_b0"),
    "timm/mobilenetv3": _timm("mobilenetv3_small_050"),
    "timm/mobilevit": _timm("mobilevit_xxs"),
    "timm/ghostnet": _timm("ghostnet_050"),
    "timm/nfnet": _timm("test_nfnet"),
    "torchvision/alexnet": _classifier(_models.alexnet, 96),
    "torchvision/squeezenet": _classifier(_models.squeezenet1_1),
    "torchvision/resnet": _classifier(_models.resnet18),
    "torchvision/densenet": _classifier(_models.DenseNet, block_config=(2, 2), growth_rate=12),
    "torchvision/googlenet": _classifier(_models.googlenet, aux_logits=False, init_weights=False),
    "torchvision/mobilenet": _classifier(_models.mobilenet_v2, width_mult=0.35),
    "torchvision/shufflenet": _classifier(_models.shufflenet_v2_x0_5),
    "torchvision/regnet": _classifier(_models.regnet_y_400mf),
    "torchvision/mnasnet": _classifier(_models.mnasnet0_5),
    "torchvision/convnext": _classifier(
        partial(
            _models.ConvNeXt,
            [_models.convnext.CNBlockConfig(24, 40, 1), _models.convnext.CNBlockConfig(40, None, 1)],
        )
    ),
    "torchvision/vit": _classifier(partial(_models.VisionTransformer, 64, 16, 2, 4, 48, 72)),
    "torchvision/swin": _classifier(partial(_models.SwinTransformer, [4, 4], 24, [2, 1], [2, 4], [4, 4])),
}


@torch.no_grad()
def build(name):
    """With every parameter and statistic off its first value, which is often 0 or 1 and hides faults."""
    make, inputs = ARCHITECTURES[name]
    torch.manual_seed(0)
    model = make().eval()
    for parameter in model.parameters():
        if parameter.squeeze().dim() < 2 or not parameter.any():
            parameter += torch.randn_like(parameter) / 10
    for module in model.modules():
        if isinstance(module, nn.Linear):  # Some start so small that a bias is all of their result.
            nn.init.normal_(module.weight, std=module.in_features**-0.5)
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 0.9
    if norms:
        model(**{key: torch.randn(16, *value.shape[1:]) for key, value in inputs().items()})
    return model.eval(), inputs()


@torch.inference_mode()
def result_of(model, inputs, rows=slice(None)):
    result = model(**{key: value[rows].clone() for key, value in inputs.items()})
    return result if isinstance(result, torch.Tensor) else result[0]
