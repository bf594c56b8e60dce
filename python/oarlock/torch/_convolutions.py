"""What convolutions become."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from oarlock._weights import Kernel
from oarlock.torch import _operators as operators
from oarlock.torch._dense import Holder
from oarlock.torch._source import Source
from oarlock.torch._tensors import PackedTensor, convolution
from oarlock.torch._weight_norm import NormedWeight, factors_of

NORMED = "_oarlock_normed"


def kernel_of(module: nn.Module) -> Kernel | None:
    if not isinstance(module, nn.modules.conv._ConvNd):
        return None
    return Kernel(tuple(module.kernel_size), module.groups, bool(module.transposed))


def normed_weight_of(module: nn.Module) -> NormedWeight | None:
    normed: NormedWeight | None = vars(module).get(NORMED)
    return normed if normed and factors_of(module) else None


class Convolution(Holder):
    def forward(self, input: Tensor) -> Tensor:
        y = self.run(input)
        return super().forward(input) if y is None else y

    def run(self, x: Tensor, output_padding: Any = None) -> Tensor | None:
        """None where the original `forward` must run, which still reads a packed parameter's bytes."""
        weight = self._parameters.get("weight")
        if type(weight) is PackedTensor:
            operands = self.operands(x, weight)
        elif NORMED in vars(self) and not operators.is_watched(x) and (factors := factors_of(self)):
            is_narrow = factors.direction.dtype != torch.float64
            operands = self.operands(x, factors.direction, factors.length) if is_narrow else None
            if operands:
                weight = vars(self)[NORMED].source(factors, kernel_of(self))
        else:
            return None
        if operands is None:
            return None
        x, bias = operands
        if self.padding_mode != "zeros":
            if self.transposed:
                return None
            x = nn.functional.pad(x, self._reversed_padding_repeated_twice, mode=self.padding_mode).to(
                x.dtype
            )
            before = after = [0]
        elif isinstance(self.padding, str):
            before, after = (self._reversed_padding_repeated_twice[side::-2] for side in (-2, -1))
        else:
            before = after = self.padding
        steps = self.stride, self.dilation, before, after, output_padding or [0]
        return convolution(x, weight, bias, steps, self.groups, self.transposed)


class TransposedConvolution(Convolution):
    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        y = None
        if isinstance(input, Tensor):
            given = self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
            y = self.run(input, self._output_padding(input, output_size, *given))
        return super(Convolution, self).forward(input, output_size) if y is None else y


HOLDERS: dict[type, type[Convolution]] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), Convolution),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), TransposedConvolution),
}


def adopt_normed(module: nn.Module, normed: NormedWeight, holder: type[Holder]) -> None:
    if parametrize.is_parametrized(module):
        holder.extend_under_parametrization(module)
    else:
        holder.extend(module)
    vars(module)[NORMED] = normed


def normed_source_of(module: nn.Module, normed: NormedWeight) -> Source:
    factors, kernel = factors_of(module), kernel_of(module)
    assert factors
    assert kernel
    return normed.source(factors, kernel)
