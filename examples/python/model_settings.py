"""Reads a model's settings, and refuses any setting or tensor that an example would not use."""

import json
import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import oarlock

# Shared with the decoder in C++.
KNOWN = json.loads((Path(__file__).parent.parent / "decoder/known.json").read_text())


def config_file(model: oarlock.Model, name: str) -> dict[str, Any] | None:
    """The one that a packed file keeps, or else the one beside the model."""
    beside = model.files[0].with_name(name)
    text = model.metadata.get(name) or (beside.read_bytes() if beside.exists() else None)
    return None if text is None else dict(json.loads(text))


def gguf_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


class Settings:
    """From GGUF's metadata or from config.json. Each is taken by its name in transformers."""

    def __init__(self, model: oarlock.Model) -> None:
        metadata = model.metadata
        self.is_gguf = "general.architecture" in metadata
        self.prefix = ""
        if self.is_gguf:
            self.architecture = metadata["general.architecture"]
            self.prefix = f"{self.architecture}."
            self.left = {
                key.removeprefix(self.prefix): gguf_value(text)
                for key, text in metadata.items()
                if key.startswith(self.prefix)
            }
            return
        config = config_file(model, "config.json")
        if config is None:
            raise ValueError(f"{model.files[0].with_name('config.json')} is missing")
        self.left = config
        self.architecture = self.take("model_type", str, "")
        # As in transformers, rope_scaling takes the place of all of rope_parameters.
        home = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
        config |= {f"{home}.{key}": value for key, value in self.take(home, dict, {}).items()}
        config.pop("rope_scaling", None)
        config.pop("rope_parameters", None)

    def take(self, name: str, kind: type, otherwise: Any = None) -> Any:
        given = {key: self.left.pop(key, None) for key in KNOWN["spellings"].get(name, [name])}
        for key, value in given.items():
            is_number = type(value) in (int, float) and math.isfinite(value)
            if is_number if kind is float else type(value) is kind:
                return kind(value)
            if value is not None:
                raise self.refusal(key, value)
        if otherwise is None:
            raise ValueError(f"the model does not give its {name}")
        return otherwise

    def positive(self, name: str, otherwise: float | None = None) -> float:
        value = float(self.take(name, float, otherwise))
        if value <= 0:
            raise ValueError(f"the model's {name} is out of range")
        return value

    def size(self, name: str, otherwise: int | None = None) -> int:
        value = self.positive(name, otherwise)
        if value >= 2**31 or not value.is_integer():
            raise ValueError(f"the model's {name} is out of range")
        return int(value)

    def refuse_the_rest(self) -> None:
        for key, value in sorted(self.left.items()):
            if value is None or key in KNOWN["harmless_settings"]:
                continue
            for each in value if isinstance(value, list) else [value]:
                if each not in KNOWN["implemented_values"].get(key, []):
                    raise self.refusal(key, each)

    def refusal(self, key: str, value: Any) -> ValueError:
        return ValueError(f"the setting {self.prefix}{key} = {json.dumps(value)[:80]} is not implemented")


def check_tensors(present: Iterable[str], used: Collection[str]) -> None:
    names = {name for name in present if not name.endswith(tuple(KNOWN["harmless_tensors"]))}
    if strays := names.difference(used):
        raise ValueError(f"the tensor {min(strays)} is not implemented")
    if missing := set(used) - names:
        raise ValueError(f"the model lacks the tensor {min(missing)}")
