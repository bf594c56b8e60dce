"""Converts published models, which it downloads, and runs them through the libraries that users run."""

import subprocess
import sys
from functools import partial

import numpy as np
import oarlock.torch
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

SENTENCES = ["The oars dip together.", "Rain.", "A long boat with eight rowers slid under the last bridge."]


def dense_layers(model):
    return [
        layer
        for layer in model.modules()
        if type(layer) in (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d)
    ]


def inputs_for(checkpoint):
    torch.manual_seed(0)
    if "gpt2" in checkpoint:
        return transformers.AutoTokenizer.from_pretrained(checkpoint)(SENTENCES[2], return_tensors="pt")
    if "whisper" in checkpoint:
        return {
            "input_features": torch.randn(1, 80, 3000) / 2,
            "decoder_input_ids": torch.tensor([[50258, 50259]]),
        }
    return (
        {"input_values": torch.randn(1, 16000)}
        if "wav2vec2" in checkpoint
        else {"pixel_values": torch.randn(1, 3, 224, 224)}
    )


@pytest.mark.parametrize(
    ("checkpoint", "kind"),
    [
        ("openai-community/gpt2", transformers.AutoModelForCausalLM),
        ("openai/whisper-tiny", transformers.AutoModelForSpeechSeq2Seq),
        ("facebook/wav2vec2-base-960h", transformers.AutoModelForCTC),
        ("microsoft/resnet-50", transformers.AutoModelForImageClassification),
        ("timm/convnext_tiny.fb_in1k", transformers.AutoModelForImageClassification),
    ],
)
@pytest.mark.parametrize(
    ("options", "bound"), [({}, 1e-4), ({"storage": "int16", "arithmetic": "int16"}, 3e-3)]
)
@torch.no_grad()
def test_checkpoints_just_as_they_load(checkpoint, kind, options, bound):
    model, inputs = kind.from_pretrained(checkpoint), inputs_for(checkpoint)
    expected = model(**inputs).logits
    given = oarlock.torch.convert(model, **options)(**inputs).logits
    assert not dense_layers(model)
    # Each takes seconds to compile, so one arithmetic is enough.
    for logits in [given] if options else [given, torch.compile(model, backend="oarlock")(**inputs).logits]:
        assert (logits - expected).norm() < bound * expected.norm()
        assert torch.equal(logits.argmax(-1), expected.argmax(-1))


@pytest.mark.parametrize(
    ("storage", "arithmetic", "bound"), [("f32", "full", 1e-5), ("int16", "int16", 3e-3)]
)
def test_sentence_transformers(storage, arithmetic, bound):
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    expected = model.encode(SENTENCES)
    model = oarlock.torch.convert(model, storage=storage, arithmetic=arithmetic)
    assert not dense_layers(model)
    assert np.linalg.norm(model.encode(SENTENCES) - expected) < bound * np.linalg.norm(expected)


@pytest.mark.parametrize("checkpoint", ["facebook/wav2vec2-base-960h", "microsoft/resnet-50"])
@torch.no_grad()
def test_convolutional_models_keep_their_bits_in_a_batch_and_on_threads(checkpoint):
    model = oarlock.torch.convert(transformers.AutoModel.from_pretrained(checkpoint), arithmetic="int8")
    (x,) = inputs_for(checkpoint).values()
    torch.set_num_threads(1)
    alone = model(x)[0]
    torch.set_num_threads(2)
    assert torch.equal(model(torch.cat([x, x.flip(-1)]))[0][:1], alone)


def test_a_pipeline_writes_the_same_text():
    writer = transformers.pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    writer.tokenizer.padding_side = "left"

    def write():
        return writer(SENTENCES, max_new_tokens=12, do_sample=False, batch_size=len(SENTENCES))

    expected = write()
    writer.model = oarlock.torch.convert(writer.model)
    assert not dense_layers(writer.model)
    assert write() == expected


def test_the_checkpoints_memory_is_freed():
    """In a process of its own, where nothing else has mapped the file or left holes in the heap."""
    script = """
import oarlock.torch, pathlib, torch, transformers
def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096
kind = transformers.GPT2LMHeadModel
before = resident()
model = oarlock.torch.convert(kind.from_pretrained("openai-community/gpt2"), arithmetic="int8")
assert "blobs" not in pathlib.Path("/proc/self/maps").read_text()
assert resident() - before < 1.5 * model.num_parameters(), resident() - before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@torch.no_grad()
def test_a_checkpoint_in_bf16_gets_the_accuracy_of_int16():
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, "HuggingFaceTB/SmolLM2-135M-Instruct")
    model, inputs = (
        load(),
        transformers.AutoTokenizer.from_pretrained(load.args[0])(SENTENCES[2], return_tensors="pt"),
    )
    assert model.dtype == torch.bfloat16
    expected = load(dtype=torch.float32)(**inputs).logits
    assert (
        oarlock.torch.convert(model, arithmetic="int16")(**inputs).logits - expected
    ).norm() < 2e-3 * expected.norm()
