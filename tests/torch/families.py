"""Small random models, and inputs for them."""

import torch
import transformers as hf
from torch import nn

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
WHISPER = {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 48)]
}
SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
FAMILIES = {
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(vocab_size=99, **SIZES)),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(vocab_size=99, n_embd=64, n_layer=2, n_head=4, **SPECIAL)
    ),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(vocab_size=99, num_key_value_heads=2, tie_word_embeddings=True, **SIZES, **SPECIAL)
    ),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(
            vocab_size=99, d_model=64, d_kv=16, d_ff=96, num_layers=2, num_heads=4, decoder_start_token_id=0
        )
    ),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(image_size=32, patch_size=8, **SIZES)),
    "whisper": lambda: hf.WhisperForConditionalGeneration(
        hf.WhisperConfig(
            vocab_size=99,
            d_model=32,
            num_mel_bins=8,
            max_source_positions=10,
            decoder_start_token_id=1,
            **WHISPER,
            **SPECIAL,
        )
    ),
}
TOKENS = torch.randint(3, 99, (3, 21), generator=torch.Generator().manual_seed(1))
PADDING = (torch.arange(21) < torch.tensor([[21], [9], [17]])).long()


def build(family, seed=0):
    torch.manual_seed(seed)
    model = FAMILIES[family]().eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += torch.randn_like(parameter) / 10  # Biases start at 0, and gains at 1.
    return model


def inputs_of(family, dtype=torch.float32):
    noise = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(2)).to(dtype)
    if family == "vit":
        return {"pixel_values": noise}
    if family == "whisper":
        return {"input_features": noise[:, 0, :8, :20], "decoder_input_ids": TOKENS[:, :5]}
    return {"input_ids": TOKENS, "attention_mask": PADDING} | (
        {"decoder_input_ids": TOKENS[:, :5]} if family == "t5" else {}
    )


@torch.no_grad()
def logits(model, family, dtype=torch.float32):
    return model(**inputs_of(family, dtype)).logits


def error(given, expected):
    return ((given.float() - expected).norm() / expected.norm()).item()


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(40, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8)).eval()
