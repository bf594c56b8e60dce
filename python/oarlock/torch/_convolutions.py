"""What convolutions become."""

from typing import Any

import torch
from torch import Tensor, nn

from oarlock._convolution import Steps
from oarlock._weights import Kernel
from oarlock.torch import _operators as operators
from oarlock.torch._dense import Holder, is_left_to_the_graph
from oarlock.torch._packing import Form
from oarlock.torch._tensors import PackedTensor, convolution
from oarlock.torch._weight_norm import Factors, NormedWeight, factors_of, normed_convolution

NORMED = "_oarlock_normed"


def kernel_of(module: nn.Module) -> Kernel | None:
    if not isinstance(module, nn.modules.conv._ConvNd):
        return None
    return Kernel(tuple(module.kernel_size), module.groups, bool(module.transposed))


def normed_weight_of(module: nn.Module) -> NormedWeight | None:
    normed: NormedWeight | None = vars(module).get(NORMED)
    return normed if normed and factors_of(module) else None


class Convolution(Holder):
    @staticmethod
    def forms(module: nn.Module) -> dict[str, Form]:
        return {"weight": Form(kernel_of(module))}

    def forward(self, input: Tensor) -> Tensor:
        y = self.run(input)
        return super().forward(input) if y is None else y

    def has_other_helper(self) -> bool:
        helper = self._original._conv_forward
        return "_conv_forward" in self.__dict__ or helper is not HELPERS[self._original]

    def run(self, x: Tensor, output_padding: Any = (0,)) -> Tensor | None:
        """None where the original `forward` must run, which still reads a packed parameter's bytes."""
        if NORMED not in self.__dict__ and is_left_to_the_graph(x):
            return None
        if self.has_other_helper():
            return None
        options = self.stride, self.dilation, self.padding
        if not (isinstance(x, Tensor) and x.is_cpu and x.layout == torch.strided) or int in map(
            type, options
        ):
            return None
        weight = self._parameters.get("weight")
        if type(weight) is PackedTensor:
            operands = self.operands(x, weight)
            return operands and self._convolve(*operands, weight, output_padding)
        is_watched = operators.is_watched(x) and not torch.compiler.is_dynamo_compiling()
        if NORMED not in self.__dict__ or is_watched or x.dtype == torch.float64:
            return None
        if not (factors := factors_of(self)):
            return None
        operands = self.operands(x, factors.direction, factors.length)
        return operands and self._convolve(*operands, factors, output_padding)

    def _convolve(
        self, x: Tensor, bias: Tensor | None, weight: PackedTensor | Factors, output_padding: Any
    ) -> Tensor | None:
        # As `pad` takes them: before and after the last axis, then the one before it, and so on.
        sides = self._reversed_padding_repeated_twice
        if self.padding_mode != "zeros":
            x, before, after = nn.functional.pad(x, sides, mode=self.padding_mode).to(x.dtype), [0], [0]
        elif isinstance(self.padding, str):
            before, after = sides[0::2][::-1], sides[1::2][::-1]
        else:
            before = after = self.padding
        steps = Steps(self.stride, self.dilation, before, after, output_padding)
        if isinstance(weight, Factors):
            return normed_convolution(x, weight, bias, steps, kernel_of(self), self.__dict__[NORMED])
        return convolution(x, weight, bias, steps, self.groups, self.transposed)


class TransposedConvolution(Convolution):
    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        y = None
        if isinstance(input, Tensor) and self.padding_mode == "zeros":
            given = self.stride, self.padding, self.kernel_size, len(self.kernel_size), self.dilation
            y = self.run(input, self._output_padding(input, output_size, *given))
        return super(Convolution, self).forward(input, output_size) if y is None else y


HOLDERS: dict[type, type[Convolution]] = {
    **dict.fromkeys((nn.Conv1d, nn.Conv2d, nn.Conv3d), Convolution),
    **dict.fromkeys((nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d), TransposedConvolution),
}
HELPERS = {kind: kind._conv_forward for kind in HOLDERS}  # type: ignore[attr-defined]
