"""Shares a stretch's arena among the buffers that nothing else sees."""

from collections.abc import Sequence, Set

from oarlock.torch._compiler.halves import ELEMENTWISE
from oarlock.torch._compiler.program import Buffer, Step, Window

# For each kind: the inputs that each of its outputs may overwrite.
IN_PLACE: dict[str, list[tuple[int, ...]]] = {
    **{kind: [(0, 1)] for kind in ELEMENTWISE},
    "convolution": [(4,)],
    "norm": [(0, 3), (3, 0)],
    "softmax": [(0,)],
}


def _overwritable(step: Step, output: int) -> list[Buffer]:
    written: Window = step.outputs[output]
    allowed = IN_PLACE.get(step.kind, [()] * len(step.outputs))[output]
    found: dict[Buffer, bool] = {}
    for position, read in enumerate(step.inputs):
        if read:
            fits = position in allowed and read.is_laid_out_as(written) and read.offset == written.offset
            found[read.buffer] = (
                found.get(read.buffer, True) and fits and read.buffer.dtype == written.buffer.dtype
            )
    return [buffer for buffer, fits in found.items() if fits]


def slots_for(steps: Sequence[Step], private: Set[Buffer]) -> dict[Buffer, int]:
    """A slot goes to the next buffer as soon as it is free, while it is still in the cache."""
    last_use = {buffer: step for step in steps for buffer in (*step.reads(), *step.writes())}
    slots: dict[Buffer, int] = {}
    free: list[int] = []
    count = 0
    for step in steps:
        ending = [each for each in dict.fromkeys(step.reads()) if each in private and last_use[each] is step]
        for position, written in enumerate(step.outputs):
            if not written or written.buffer not in private or written.buffer in slots:
                continue
            if old := next((each for each in _overwritable(step, position) if each in ending), None):
                ending.remove(old)
                slots[written.buffer] = slots[old]
            elif free:
                slots[written.buffer] = free.pop()
            else:
                slots[written.buffer], count = count, count + 1
        ending += [
            each for each in dict.fromkeys(step.writes()) if each in private and last_use[each] is step
        ]
        free += [slots[each] for each in ending]
    return slots
