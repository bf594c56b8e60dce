"""What `nn.LSTM` and `nn.GRU` become: one product for all of a layer's inputs, and one call for its steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from oarlock import _core
from oarlock.torch import _operators as operators
from oarlock.torch._dense import Holder, widened
from oarlock.torch._operators import capsule
from oarlock.torch._packing import Form
from oarlock.torch._tensors import linear


class Recurrent(Holder):
    @staticmethod
    def forms(module: Any) -> dict[str, Form]:
        return {name: Form() for name in module._flat_weights_names if name.startswith("weight")}

    @staticmethod
    def obstacle(module: Any) -> str | None:
        return "it projects its hidden state" if module.proj_size else None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
        super()._apply(fn, recurse)
        self._init_flat_weights()  # Its own list was made while the packed ones were out of its reach.
        return self

    # Dynamo leaves PyTorch's own out of its graphs too. `torch.compiler.disable` would import it at once.
    @torch._disable_dynamo
    def forward(self, input: Any, hx: Any = None) -> Any:
        widen = partial(widened, self._flat_weights[0])
        input = input._replace(data=widen(input.data)) if isinstance(input, PackedSequence) else widen(input)
        hx = tuple(map(widen, hx)) if isinstance(hx, tuple) else widen(hx)
        result = self.run(input, hx)
        return super().forward(input, hx) if result is None else result

    def run(self, given: Any, first_state: Any) -> Any:
        """None where the original `forward` must run."""
        is_lstm, is_ragged = isinstance(self, nn.LSTM), isinstance(given, PackedSequence)
        x, weights = given.data if is_ragged else given, self.packed_weights()
        states = [] if first_state is None else list(first_state) if is_lstm else [first_state]
        biases = [getattr(self, name) for name in self._flat_weights_names if name.startswith("bias")]
        if (
            weights is None
            or operators.is_watched(x, *states, *biases)
            or not operators.is_plain_inference(x, *states, *biases)
            or any(each.dtype != x.dtype or each.dtype == torch.float64 for each in (*weights, *states))
            or (self.training and self.dropout)
            or x.dim() not in (2, 3)
            or x.numel() == 0
        ):
            return None
        lacks_batch = x.dim() == 2 and not is_ragged
        if is_ragged:
            rows, batch_sizes = x, given.batch_sizes.tolist()
        else:
            steps = x[:, None] if lacks_batch else x.transpose(0, 1) if self.batch_first else x
            rows, batch_sizes = steps.flatten(0, 1), [steps.shape[1]] * len(steps)
        shape = len(weights) // 2, batch_sizes[0], self.hidden_size
        states = [each[:, None] if lacks_batch else each for each in states]
        if rows.shape[1:] != (self.input_size,) or [each.shape for each in states] not in (
            [],
            [shape] * (1 + is_lstm),
        ):
            return None  # PyTorch has the right words.
        order, order_back = (given.sorted_indices, given.unsorted_indices) if is_ragged else (None, None)
        last = [torch.zeros(shape, dtype=torch.float32, device="cpu") for _ in range(1 + is_lstm)]
        for state, first in zip(last, states, strict=False):
            state.copy_(first if order is None else first[:, order])

        y = self._layers(rows.float(), batch_sizes, weights, biases or [None] * len(weights), *last).to(
            x.dtype
        )
        last = [(each if order_back is None else each[:, order_back]).to(x.dtype) for each in last]
        if is_ragged:
            y = PackedSequence(y, *given[1:])
        elif lacks_batch:
            last = [each[:, 0] for each in last]
        else:
            y = y.unflatten(0, steps.shape[:2]).transpose(0, int(self.batch_first))
        return y, tuple(last) if is_lstm else last[0]

    def _layers(
        self,
        rows: Tensor,
        batch_sizes: list[int],
        weights: list[Any],
        biases: list[Any],
        hidden: Tensor,
        memory: Tensor | None = None,
    ) -> Tensor:
        """Each layer and direction has two weights and biases: for its input, and for its hidden state."""
        directions = 1 + self.bidirectional
        for layer in range(self.num_layers):
            outputs = rows.new_empty(len(rows), directions, self.hidden_size)
            for direction in range(directions):
                cell = layer * directions + direction
                shares, source = (
                    linear(rows, weights[2 * cell], biases[2 * cell]),
                    weights[2 * cell + 1].source,
                )
                _core.torch_recur(
                    torch.get_num_threads(),
                    capsule(shares),
                    batch_sizes,
                    operators.borrowed(source.packed, source.layout),
                    capsule(biases[2 * cell + 1]),
                    source.traits.arithmetic,
                    direction == 1,
                    capsule(hidden[cell]),
                    capsule(None if memory is None else memory[cell]),
                    capsule(outputs[:, direction]),
                )
            rows = outputs.flatten(1)
        return rows
