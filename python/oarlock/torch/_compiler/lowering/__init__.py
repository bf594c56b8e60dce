"""PyTorch's operators as steps. A lowering may use other operators on its fake tensors, which are recorded too."""

from oarlock.torch._compiler.lowering import elements, images, memory, products, rows

__all__ = ["elements", "images", "memory", "products", "rows"]
