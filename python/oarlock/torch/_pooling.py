"""What max pooling becomes. Its values are PyTorch's own, which spends most of its time on indices."""

import torch
from torch import Tensor, nn

from oarlock._convolution import sizes_of, steps_of
from oarlock.torch import _operators as operators
from oarlock.torch._extension import Extension, has_own_forward, is_patched

# Channels fill the lanes.
LEAST_CHANNELS = 16


class MaxPool(Extension):
    def forward(self, input: Tensor) -> Tensor:
        if (
            operators.is_watched(input)
            or operators.needs_gradient(input)
            or operators.is_transformed()
            or self.return_indices
            or is_patched(self)
            or not (input.is_cpu and input.layout == torch.strided and not input.is_nested)
            or input.dtype not in (torch.float32, torch.bfloat16, torch.float16)
            or input.dim() != (4 if isinstance(self, nn.MaxPool2d) else 5)
            or input.shape[1] < LEAST_CHANNELS
            or torch.is_autocast_enabled("cpu")
        ):
            return super().forward(input)
        steps = steps_of(self.stride or None, self.dilation, self.padding)
        return operators.run_max_pool(input, sizes_of(self.kernel_size), steps, self.ceil_mode)


def replace_pooling(module: nn.Module) -> None:
    if type(module) in (nn.MaxPool2d, nn.MaxPool3d) and has_own_forward(module):
        MaxPool.extend(module)
