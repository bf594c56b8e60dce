"""Joins steps that the library can do in one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from oarlock.torch._compiler.program import Buffer, Call, Program, Step, Window, buffers_in, new_window

# Among a convolution's inputs. A dense layer has the first of them.
BIAS, SCALE, RESIDUAL = 2, 3, 4


class _Flow:
    """Who reads and writes each buffer. A fused step takes the place of the later of its two."""

    def __init__(self, program: Program) -> None:
        self.places: list[list[Step | Call]] = [[each] for each in program.operations]
        self.place_of: dict[Step | Call, int] = {}
        self.readers: dict[Buffer, list[Step | Call | None]] = defaultdict(list)
        self.writers: dict[Buffer, list[Step | Call]] = defaultdict(list)
        for place, each in enumerate(program.operations):
            self._add(each, place)
        for buffer in buffers_in(program.outputs):
            self.readers[buffer].append(None)
        # Two inputs may be one tensor, so a write to either counts for all.
        self.writes_to_inputs = [
            place
            for place, each in enumerate(program.operations)
            if any(b.given is not None for b in each.writes())
        ]

    def _add(self, operation: Step | Call, place: int) -> None:
        self.place_of[operation] = place
        for buffer in operation.reads():
            self.readers[buffer].append(operation)
        for buffer in operation.writes():
            self.writers[buffer].append(operation)

    def replace(self, old: list[Step], new: list[Step], place: int) -> None:
        for each in old:
            self.places[self.place_of.pop(each)].remove(each)
            for buffer in each.reads():
                self.readers[buffer].remove(each)
            for buffer in each.writes():
                self.writers[buffer].remove(each)
        self.places[place] += new
        for each in new:
            self._add(each, place)

    def can_move(self, step: Step, place: int) -> bool:
        """Whether its inputs hold the same there."""
        own = self.place_of[step]
        first, last = sorted((own, place))
        writes = [self.place_of[each] for buffer in step.reads() for each in self.writers[buffer]]
        return not any(first <= each <= last and each != own for each in (*writes, *self.writes_to_inputs))

    def maker(self, window: Window, consumer: Step, *kinds: str, is_only_reader: bool = True) -> Step | None:
        """The step that writes all of this window, if it is of such a kind and can move to the consumer."""
        buffer = window.buffer
        if len(self.writers[buffer]) != 1 or not window.fills_buffer():
            return None
        (step,), others = self.writers[buffer], list(self.readers[buffer])
        others.remove(consumer)
        if not isinstance(step, Step) or step.kind not in kinds or not step.outputs[0].fills_buffer():
            return None
        place = self.place_of[consumer]
        are_later = all(each is None or self.place_of[each] > place for each in others)
        return step if (not others if is_only_reader else are_later) and self.can_move(step, place) else None


def _sides(step: Step) -> Iterator[tuple[Window, Window]]:
    yield step.inputs[0], step.inputs[1]
    yield step.inputs[1], step.inputs[0]


def _redirected(maker: Step, read: Window, consumer: Step) -> Step | None:
    """A maker that writes where its elementwise consumer would."""
    written = consumer.outputs[0]
    if not written.is_laid_out_as(read):
        return None
    return Step(
        maker.kind,
        list(maker.inputs),
        [maker.outputs[0].on(written.buffer, written.offset)],
        dict(maker.settings),
    )


def _open_layer(flow: _Flow, read: Window, consumer: Step, *kinds: str) -> tuple[Step, Step] | None:
    """The layer that makes `read`, if it has no activation yet, and its twin in the consumer's place."""
    layer = flow.maker(read, consumer, *kinds)
    fused = layer and layer.settings["activation"] == "none" and _redirected(layer, read, consumer)
    return (layer, fused) if layer and fused else None


def _by_channel(vector: Window, read: Window, layer: Step) -> Window | None:
    """`vector` as one number for each of the layer's outputs, if that is how it broadcasts over `read`."""
    result, axis = layer.outputs[0], 1 if layer.kind == "convolution" else -1
    if len(vector.axes) != 1 or vector.buffer is read.buffer:
        return None
    (position,) = (place - len(vector.shape) for place, size in enumerate(vector.shape) if size != 1)
    is_along_outputs = (read.shape[position], read.strides[position]) == (
        result.shape[axis],
        result.strides[axis],
    )
    return (
        replace(vector, shape=(vector.shape[position],), strides=(vector.strides[position],))
        if is_along_outputs
        else None
    )


def _activation(flow: _Flow, step: Step) -> bool:
    if found := _open_layer(flow, step.inputs[0], step, "linear", "convolution"):
        layer, fused = found
        fused.settings["activation"] = step.settings["activation"]
        flow.replace([layer, step], [fused], flow.place_of[step])
    return bool(found)


def _with_new_bias(kind: str, layer: Step, vector: Window) -> list[Step]:
    old, layer.inputs[BIAS] = layer.inputs[BIAS], new_window(vector.shape)
    return [Step(kind, [old, vector], [layer.inputs[BIAS]]), layer]


def _has_plain_bias(layer: Step) -> bool:
    return layer.inputs[BIAS] is None or layer.inputs[BIAS].buffer.dtype == torch.float32


def _scale(flow: _Flow, step: Step) -> bool:
    for read, other in _sides(step):
        if (found := _open_layer(flow, read, step, "convolution")) and (
            vector := _by_channel(other, read, found[0])
        ):
            layer, fused = found
            if not (layer.inputs[SCALE] or layer.inputs[RESIDUAL]) and _has_plain_bias(layer):
                fused.inputs[SCALE] = vector
                steps = _with_new_bias("mul", fused, vector) if layer.inputs[BIAS] else [fused]
                flow.replace([layer, step], steps, flow.place_of[step])
                return True
    return False


def _bias(flow: _Flow, step: Step) -> bool:
    for read, other in _sides(step):
        found = _open_layer(flow, read, step, "linear", "convolution")
        if found and (vector := _by_channel(other, read, found[0])):
            layer, fused = found
            if layer.inputs[BIAS] is None:
                fused.inputs[BIAS], steps = vector, [fused]
            elif layer.kind == "convolution" and _has_plain_bias(layer):
                steps = _with_new_bias("add", fused, vector)
            else:
                continue
            flow.replace([layer, step], steps, flow.place_of[step])
            return True
    return False


def _residual(flow: _Flow, step: Step) -> bool:
    for read, other in _sides(step):
        found = _open_layer(flow, read, step, "convolution")
        if found and not found[0].inputs[RESIDUAL] and other.is_laid_out_as(read):
            layer, fused = found
            fused.inputs[RESIDUAL] = layer.outputs[0].on(other.buffer, other.offset)
            flow.replace([layer, step], [fused], flow.place_of[step])
            return True
    return False


def _gate(flow: _Flow, step: Step) -> bool:
    for first, second in _sides(step):
        gate, found = flow.maker(first, step, "linear"), _open_layer(flow, second, step, "linear")
        if not (gate and found and gate is not found[0] and first.is_laid_out_as(second)):
            continue
        up, fused = found
        is_alike = (
            gate.outputs[0].is_laid_out_as(up.outputs[0])
            and gate.settings["arithmetic"] == up.settings["arithmetic"]
        )
        if is_alike and gate.inputs[0] == up.inputs[0]:
            layers = {"layers": [gate.settings, up.settings]}
            gated = Step("gated_linear", [*gate.inputs, *up.inputs[1:]], fused.outputs, layers)
            flow.replace([gate, up, step], [gated], flow.place_of[step])
            return True
    return False


def _sum_and_norm(flow: _Flow, step: Step) -> bool:
    total = step.inputs[0]
    add = flow.maker(total, step, "add", is_only_reader=False)
    if not add or add.outputs[0] != total or step.inputs[3] or total.buffer in step.reads()[1:]:
        return False
    for x, residual in _sides(add):
        if x.shape == total.shape:
            outputs = [step.outputs[0], total if len(flow.readers[total.buffer]) > 1 else None]
            flow.replace(
                [add, step],
                [Step("norm", [x, *step.inputs[1:3], residual], outputs, step.settings)],
                flow.place_of[step],
            )
            return True
    return False


# These write through any strides, at little cost.
WRITE_ANYWHERE = (
    "activate",
    "add",
    "average_pool",
    "convolution",
    "copy",
    "linear",
    "max_pool",
    "mul",
    "sub",
)


def _copy(flow: _Flow, step: Step) -> bool:
    read, written = step.inputs[0], step.outputs[0]
    maker = flow.maker(read, step, *WRITE_ANYWHERE)
    if (
        not maker
        or maker.outputs[0] != read
        or read.shape != written.shape
        or written.buffer in maker.reads()
    ):
        return False
    if written.buffer.dtype != read.buffer.dtype or (
        maker.kind == "linear" and not written.is_laid_out_as(read)
    ):
        return False
    flow.replace([maker, step], [replace(maker, outputs=[written])], flow.place_of[step])
    return True


RULES: dict[str, tuple[Callable[[_Flow, Step], bool], ...]] = {
    "activate": (_activation,),
    "add": (_bias, _residual),
    "copy": (_copy,),
    "mul": (_scale, _gate),
    "norm": (_sum_and_norm,),
}


def _join_layers_on_one_input(flow: _Flow) -> None:
    """Such as attention's q, k and v. They run where the first did."""
    by_input = defaultdict(list)
    for operations in flow.places:
        for step in operations:
            if (
                isinstance(step, Step)
                and step.kind == "linear"
                and len(flow.writers[step.outputs[0].buffer]) == 1
            ):
                by_input[step.inputs[0], step.settings["arithmetic"]].append(step)
    for first, *others in by_input.values():
        place = flow.place_of[first]
        layers = [first, *(each for each in others if flow.can_move(each, place))]
        if len(layers) > 1:
            inputs = [first.inputs[0], *(operand for each in layers for operand in each.inputs[1:])]
            settings = {"layers": [each.settings for each in layers]}
            flow.replace(
                layers, [Step("multi_linear", inputs, [each.outputs[0] for each in layers], settings)], place
            )


def fuse(program: Program) -> None:
    flow = _Flow(program)
    for step in program.operations:
        if isinstance(step, Step) and step in flow.place_of:
            any(rule(flow, step) for rule in RULES.get(step.kind, ()))
    _join_layers_on_one_input(flow)
    program.operations = [each for place in flow.places for each in place]
