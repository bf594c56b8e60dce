"""Converts published models, which it downloads, and runs them through the libraries that users run."""

import numpy as np
import oarlock.torch
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

SENTENCES = ["The oars dip together.", "Rain.", "A long boat with eight rowers slid under the last bridge."]


def dense_layers(model):
    return [layer for layer in model.modules() if type(layer) is torch.nn.Linear]


@pytest.mark.parametrize(
    ("storage", "arithmetic", "bound"), [("f32", "full", 1e-5), ("int16", "int16", 3e-3)]
)
def test_sentence_transformers(storage, arithmetic, bound):
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    expected = model.encode(SENTENCES)
    model = oarlock.torch.convert(model, storage=storage, arithmetic=arithmetic)
    assert not dense_layers(model)
    assert np.linalg.norm(model.encode(SENTENCES) - expected) < bound * np.linalg.norm(expected)


def test_a_pipeline_writes_the_same_text():
    writer = transformers.pipeline("text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    writer.tokenizer.padding_side = "left"

    def write():
        return writer(SENTENCES, max_new_tokens=12, do_sample=False, batch_size=len(SENTENCES))

    expected = write()
    writer.model = oarlock.torch.convert(writer.model)
    assert not dense_layers(writer.model)
    assert write() == expected
