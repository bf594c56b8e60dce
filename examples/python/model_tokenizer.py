"""A model's own tokenizer, and the tokens that end its answers."""

import json
import tempfile
from pathlib import Path
from typing import Any

import oarlock
from model_settings import config_file, gguf_value

# A GGUF file often numbers only one of the tokens that end a turn, so llama.cpp knows them by name too.
END_OF_TURN = ("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>")


def write_tokenizer_file(metadata: dict[str, str], path: Path) -> None:
    """A GGUF file with no tensors, which is how transformers takes the tokenizer of a packed GGUF model."""
    import gguf

    architecture = metadata["general.architecture"]
    writer = gguf.GGUFWriter(path, architecture)
    for key, text in metadata.items():
        if not key.startswith(("tokenizer.", f"{architecture}.")):
            continue
        value = text if "chat_template" in key else gguf_value(text)
        if key.endswith(".scores"):
            value = [float(score) for score in value]
        if value != []:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def load_tokenizer(model: oarlock.Model) -> Any:
    from transformers import AutoTokenizer  # It is slow to import, and token ids do not need it.

    metadata, folder = model.metadata, model.files[0].parent
    if "tokenizer.ggml.tokens" in metadata:
        with tempfile.TemporaryDirectory() as scratch:
            write_tokenizer_file(metadata, Path(scratch, "tokenizer.gguf"))
            return AutoTokenizer.from_pretrained(scratch, gguf_file="tokenizer.gguf")
    if not any(folder.glob("tokenizer*")):
        raise ValueError(f"{folder} lacks the model's tokenizer files")
    return AutoTokenizer.from_pretrained(folder)


def end_tokens(model: oarlock.Model) -> set[int]:
    metadata = model.metadata
    if "general.architecture" in metadata:
        keys = (f"tokenizer.ggml.{kind}_token_id" for kind in ("eos", "eot", "eom"))
        tokens = json.loads(metadata.get("tokenizer.ggml.tokens", "[]"))
        named = {number for number, token in enumerate(tokens) if token in END_OF_TURN}
        return named | {int(metadata[key]) for key in keys if key in metadata}
    ends: set[int] = set()
    for name in "config.json", "generation_config.json":
        given = (config_file(model, name) or {}).get("eos_token_id")
        if given is not None:
            ends.update(given if isinstance(given, list) else [given])
    return ends
