"""Says what runs on Oarlock in a model as it now is, and why the rest does not."""

from torch import nn

from oarlock.torch._attention import attention_outcome
from oarlock.torch._convolutions import normed_weight_of
from oarlock.torch._dense import Holder, source_of
from oarlock.torch._norms import LayerNorm, Norm
from oarlock.torch._pooling import MaxPool
from oarlock.torch._source import Source

REASON = "_oarlock_left"


def note_left(module: nn.Module, reason: str | None) -> None:
    """None forgets an earlier reason."""
    vars(module)[REASON] = reason


def weights_of(module: nn.Module) -> str:
    """Its own matrices and stacks of them, or nothing if it has none."""
    return ", ".join(
        f"{name} [{'×'.join(map(str, each.shape))}]"
        for name, each in module._parameters.items()
        if each is not None and not nn.parameter.is_lazy(each) and each.dim() > 1
    )


def _packing(source: Source) -> str:
    outcome = f"packed as {source.weight().storage}, with {source.traits.arithmetic} arithmetic"
    if source.unpackings:
        outcome += f"; unpacked on every call that reads its weight directly, {source.unpackings} so far"
    return outcome


def _outcome(module: nn.Module) -> str | None:
    if source := source_of(module):
        return _packing(source)
    if normed := normed_weight_of(module):
        return f"packed as {normed.storage}, with {normed.arithmetic} arithmetic, from its weight norm"
    if isinstance(module, Norm):
        return "Oarlock's layer_norm" if isinstance(module, LayerNorm) else "Oarlock's rms_norm"
    if isinstance(module, MaxPool):
        return "Oarlock's max_pool"
    if reason := vars(module).get(REASON):
        return f"left: {reason}"
    if isinstance(module, Holder):
        return "left: its weight was replaced after convert"
    return attention_outcome(module)


def report(model: nn.Module) -> dict[str, str]:
    """The outcome for each module with weights, a norm or attention. One that was left says "left: " and why.

    A weight that the model's own code makes Oarlock unpack is named once the model has run.
    """
    normed = [module for module in model.modules() if normed_weight_of(module)]
    factors = {inner for module in normed for inner in module.modules() if inner is not module}
    named = [(name, module) for name, module in model.named_modules() if module not in factors]
    outcomes = {name: _outcome(module) for name, module in named}
    if any(outcomes.values()):
        for name, module in named:
            if not outcomes[name] and weights_of(module):
                outcomes[name] = "left: convert has not seen it"
    return {name: outcome for name, outcome in outcomes.items() if outcome}
