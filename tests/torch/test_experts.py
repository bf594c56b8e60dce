"""`gated_experts` on the tensors of transformers' own blocks, as a file holds them."""

import json

import oarlock
import torch
import transformers
from numpy.testing import assert_allclose
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssMLP


@torch.no_grad()
def test_gpt_oss_from_its_mxfp4_checkpoint(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_local_experts": 8, "num_experts_per_tok": 3}
    block = GptOssMLP(transformers.GptOssConfig(**sizes)).eval()
    tensors = {name: parameter.normal_() for name, parameter in block.named_parameters()}
    for name in "experts.gate_up_proj", "experts.down_proj":
        experts, inputs, outputs = (parameter := tensors.pop(name)).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(123, 127, blocks.shape[:-1], dtype=torch.uint8)
        parameter.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    save_file(tensors, tmp_path / "model.safetensors")
    settings = {"quantization_config": transformers.Mxfp4Config().to_dict()}
    (tmp_path / "config.json").write_text(json.dumps(settings))

    model, x = oarlock.load(tmp_path, import_quantized=True), torch.randn(2, 11, 64)
    router = oarlock.pack(model["router.weight"])
    logits, indices = oarlock.top_k(oarlock.linear(x, router, model["router.bias"]), 3)
    y = oarlock.gated_experts(
        x,
        model.stack("experts.gate_up_proj"),
        None,
        model.stack("experts.down_proj"),
        indices,
        oarlock.softmax(logits),
        gate_bias=model["experts.gate_up_proj_bias"],
        down_bias=model["experts.down_proj_bias"],
        clamp=oarlock.ClampedGate(),
        up_layout="interleaved",
    )
    assert_allclose(y, block(x)[0], atol=2e-3)
