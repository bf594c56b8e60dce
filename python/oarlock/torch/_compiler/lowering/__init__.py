"""PyTorch's operators as steps. A lowering may use other operators, which are recorded in turn."""

from oarlock.torch._compiler.lowering import elements, images, memory, products, rows

__all__ = ["elements", "images", "memory", "products", "rows"]
