"""Says what runs on Oarlock in a model as it now is, and why the rest does not."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from torch import nn

from oarlock.torch._attention import attention_outcome
from oarlock.torch._convolutions import normed_weight_of
from oarlock.torch._dense import Holder, sources_of
from oarlock.torch._norms import LayerNorm, Norm
from oarlock.torch._pooling import MaxPool
from oarlock.torch._source import HABITUAL_READS, Source
from oarlock.torch._tensors import PackedTensor

REASON = "_oarlock_left"
# For each model that has run compiled: what its graphs left to PyTorch that may round by the batch.
loose_ends: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


class Report(dict[str, str]):
    """For each module with weights, a norm or attention: its outcome, or "left: " and the reason."""

    # Of the elements of the model's matrices and kernels. Tables that are only looked up do not count.
    packed_share: float = 0.0
    # Whether a result has the same bits in any batch and on any threads. None if that is not known yet.
    same_bits: bool | None = None
    # What keeps `same_bits` from being true.
    causes: tuple[str, ...] = ()

    def __str__(self) -> str:
        verdict = {True: "hold", False: "may not hold", None: "hold in the converted modules"}[self.same_bits]
        return "\n".join(
            [
                *(f"{name or 'the model'}: {outcome}" for name, outcome in self.items()),
                f"{self.packed_share:.1%} of the weights are packed.",
                f"The same bits {verdict}{': ' * bool(self.causes)}{'; '.join(self.causes)}.",
            ]
        )


def note_left(module: nn.Module, reason: str | None) -> None:
    """None forgets an earlier reason."""
    vars(module)[REASON] = reason


def _matrices_of(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    for name, each in module._parameters.items():
        if each is not None and not nn.parameter.is_lazy(each) and each.dim() > 1:
            yield name, each


def weights_of(module: nn.Module) -> str:
    """Its own matrices and stacks of them, or nothing if it has none."""
    return ", ".join(f"{name} [{'×'.join(map(str, each.shape))}]" for name, each in _matrices_of(module))


def _packing(sources: list[Source]) -> str:
    outcome = f"packed as {sources[0].weight().storage}, with {sources[0].traits.arithmetic} arithmetic"
    reads = max(source.unpackings for source in sources)
    if reads >= HABITUAL_READS:
        return f"{outcome}; unpacked for good too, as the model reads its weight directly"
    return outcome + f"; unpacked on every call that reads its weight directly, {reads} so far" * bool(reads)


def _outcome(module: nn.Module) -> str | None:
    if sources := sources_of(module):
        return _packing(list(sources.values()))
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


def _packed_share(model: nn.Module, normed: set[nn.Module]) -> float:
    packed, plain = {}, {}
    for module in model.modules():
        for _, each in _matrices_of(module):
            if type(each) is PackedTensor or module in normed:
                packed[id(each)] = each.numel()
            elif not isinstance(module, nn.Embedding):
                plain[id(each)] = each.numel()
    return sum(packed.values()) / max(sum((packed | plain).values()), 1)


def _same_bits(model: nn.Module, outcomes: Report) -> tuple[bool | None, tuple[str, ...]]:
    if any("with bf16 arithmetic" in outcome for outcome in outcomes.values()):
        return False, ("bf16 arithmetic does not promise them",)
    if (compiled := getattr(model, "_orig_mod", model)) in loose_ends:
        return not loose_ends[compiled], tuple(sorted(loose_ends[compiled]))
    modules = dict(model.named_modules())
    left = [
        name or "the model"
        for name, outcome in outcomes.items()
        if outcome.startswith("left: ") and not isinstance(modules[name], nn.Embedding)
    ]
    if left:
        return False, (f"PyTorch runs {left[0]}{f' and {len(left) - 1} more' * (len(left) > 1)}",)
    return None, ("the rest of its forward is PyTorch's, unless it is compiled",)


def report(model: nn.Module) -> Report:
    """What became of each module, how much is packed, and whether the same bits hold.

    A weight that the model's own code makes Oarlock unpack is named once the model has run, and so is what a
    compiled model leaves to PyTorch.
    """
    normed = {module for module in model.modules() if normed_weight_of(module)}
    factors = {inner for module in normed for inner in module.modules() if inner is not module}
    named = [(name, module) for name, module in model.named_modules() if module not in factors]
    outcomes = {name: _outcome(module) for name, module in named}
    if any(outcomes.values()):
        for name, module in named:
            if not outcomes[name] and weights_of(module):
                outcomes[name] = "left: convert has not seen it"
    found = Report({name: outcome for name, outcome in outcomes.items() if outcome})
    found.packed_share = _packed_share(model, normed | factors)
    found.same_bits, found.causes = _same_bits(model, found) if found else (False, ("nothing is converted",))
    return found
