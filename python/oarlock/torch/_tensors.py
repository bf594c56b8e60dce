"""A packed weight as a tensor. Layers and lookups read its bytes, and all else goes by its dense copy."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves

from oarlock._convolution import Steps
from oarlock.torch import _operators as operators
from oarlock.torch._source import Source

aten = torch.ops.aten


class Alias(Tensor):
    """A tensor whose values are a source's."""

    source: Source

    def plain(self) -> Tensor:
        """The same values in the dense copy."""
        raise NotImplementedError

    def is_whole(self) -> bool:
        shape, dtype = self.source.shape, self.source.traits.dtype
        return bool(self.shape == shape and self.dtype == dtype and self.is_contiguous())

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # In inference mode, operators such as linear arrive whole.
        for way in SHORTCUTS.get(function), function.decompose:
            if way and (result := way(*args, **kwargs)) is not NotImplemented:
                return result
        return _on_dense_copies(function, args, kwargs)

    # Tensor refuses these to a subclass, or looks for its memory.

    def numpy(self, *, force: bool = False) -> Any:
        return self.plain().detach().requires_grad_(self.requires_grad).numpy(force=force)

    def tolist(self) -> Any:
        return self.plain().tolist()

    def __dlpack__(self, *arguments: Any, **options: Any) -> Any:
        return self.plain().detach().requires_grad_(self.requires_grad).__dlpack__(*arguments, **options)

    def __format__(self, specification: str) -> str:
        return format(self.plain(), specification)

    def __repr__(self) -> str:
        return repr(self._as_ordinary())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._as_ordinary().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._as_ordinary(), memo)

    def _as_ordinary(self) -> Tensor:
        values = self.plain().detach()
        return nn.Parameter(values, self.requires_grad) if isinstance(self, nn.Parameter) else values


class DenseView(Alias):
    """Some or all of a source's dense copy."""

    _plain: Tensor

    @staticmethod
    def __new__(cls: Any, source: Source, plain: Tensor) -> Any:
        with torch.inference_mode(False):
            view = Tensor._make_subclass(cls, plain)
        view.source, view._plain = source, plain
        return view

    def plain(self) -> Tensor:
        return self._plain

    def _assign(self, values: Tensor) -> None:
        _become_alias_of(self, values)

    data = property(lambda self: DenseView(self.source, self._plain), _assign)


class PackedTensor(Alias):
    """All of a source, or its transpose. It has no memory of its own."""

    # It is [inputs, outputs].
    inputs_first: bool

    @staticmethod
    def __new__(cls: Any, source: Source, is_flipped: bool = False) -> Any:
        shape = source.shape
        strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if is_flipped:
            shape, strides = shape[::-1], strides[::-1]
        with torch.inference_mode(False):
            tensor = Tensor._make_wrapper_subclass(
                cls, shape, strides, dtype=source.traits.dtype, device=source.packed.device
            )
        if not source.is_traced:
            _refuse_pointers_into(tensor)
        tensor.source, tensor.inputs_first = source, source.traits.is_transposed != is_flipped
        return tensor

    @property
    def is_flipped(self) -> bool:
        return self.inputs_first != self.source.traits.is_transposed

    def plain(self) -> Tensor:
        return self.source.dense().T if self.is_flipped else self.source.dense()

    def _assign(self, values: Tensor) -> None:
        _become_alias_of(self, values)

    data = property(lambda self: DenseView(self.source, self.plain()), _assign)

    def data_ptr(self) -> int:
        return self.source.address()

    def share_memory_(self) -> Tensor:
        self.source.packed.share_memory_()
        return self

    def is_shared(self) -> bool:
        return bool(self.source.packed.is_shared())

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not isinstance(self, nn.Parameter):
            return super().__reduce_ex__(protocol)
        return packed_parameter, (self.source, self.requires_grad, self.is_flipped)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not isinstance(self, nn.Parameter):
            return super().__deepcopy__(memo)
        return packed_parameter(copy.deepcopy(self.source, memo), self.requires_grad, self.is_flipped)

    # For torch.compile and torch.export.

    packed = property(lambda self: self.source.packed)
    words = property(lambda self: self.source.words)
    packed_layout = property(lambda self: self.source.layout)
    form = property(lambda self: self.source.form._replace(is_transposed=self.inputs_first))
    parts = property(lambda self: self.source.traits.parts)
    arithmetic = property(lambda self: self.source.traits.arithmetic)
    has_channels_last = property(lambda self: self.source.traits.has_channels_last)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        source = self.source  # A compiled model's guards call this for each weight, each time.
        if source.is_lent:
            source.settle()
        return ["words"], (source.layout, source.traits, self.inputs_first != source.traits.is_transposed)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], context: Any, *_shape_and_strides: object) -> Tensor:
        layout, traits, is_flipped = context
        return PackedTensor(Source(inner["words"], layout, traits), is_flipped)


def _refuse_pointers_into(tensor: PackedTensor) -> None:
    """Native code would get a null pointer. Only recent releases of PyTorch let us say why."""
    if refuse := getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None):
        why = "a packed weight has no dense memory to point at; take its .data, or its .clone()"
        refuse(tensor.untyped_storage()._cdata, why)
    else:
        torch._C._set_throw_on_mutable_data_ptr(tensor)


def packed_parameter(source: Source, requires_grad: bool, is_flipped: bool = False) -> Tensor:
    return nn.Parameter(PackedTensor(source, is_flipped), requires_grad)


def become(tensor: Tensor, other: Tensor) -> None:
    """Gives `tensor` the type and values of `other`, which is used up. Optimizers and ties keep hold of it.

    `torch.utils.swap_tensors` would refuse while any view or result that needs gradients is alive.
    """
    gradient, hooks = tensor.grad, (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)
    attributes = {
        name: value
        for name, value in vars(tensor).items()
        if name not in ("source", "inputs_first", "_plain")
    }
    tensor.__class__, other.__class__ = type(other), type(tensor)
    tensor.__dict__, other.__dict__ = attributes | vars(other), vars(tensor)
    torch._C._swap_tensor_impl(tensor, other)
    tensor._backward_hooks, tensor._post_accumulate_grad_hooks = hooks  # Setting them registers them.
    if gradient is not None and gradient.shape == tensor.shape:
        tensor.grad = gradient.to(tensor)


def _become_alias_of(tensor: Alias, values: Tensor) -> None:
    """`tensor.data = values`"""
    if isinstance(values, Alias) and values.is_whole():
        if values.source is tensor.source and tensor.is_whole():
            return
        values = PackedTensor(values.source)
    elif type(tensor) is PackedTensor and type(values) in (Tensor, nn.Parameter) and tensor.is_whole():
        if isinstance(tensor, nn.Parameter) and (source := tensor.source.successor(values.detach())):
            values = PackedTensor(source)
    other = values.detach().requires_grad_(tensor.requires_grad)
    become(tensor, nn.Parameter(other, other.requires_grad) if isinstance(tensor, nn.Parameter) else other)


def written_by(function: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Tensor]:
    for position, argument in enumerate(function._schema.arguments if function._schema.is_mutable else ()):
        if argument.alias_info and argument.alias_info.is_write:
            given = args[position] if position < len(args) else kwargs.get(argument.name)
            yield from (each for each in tree_leaves(given) if isinstance(each, Tensor))


def _on_dense_copies(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    written = [each for each in written_by(function, args, kwargs) if isinstance(each, Alias)]
    if written and torch.Tag.inplace_view in function.tags:
        raise RuntimeError(
            f"{function} cannot reshape or move a packed weight; name its layer in convert's keep"
        )

    def plain(each: Any) -> Any:
        if not isinstance(each, Alias):
            return each
        each.source.unpackings += not written and not each.source.is_held()
        return each.plain()

    with ExitStack() as stack:
        for source in {alias.source for alias in written}:
            stack.enter_context(source.changing())
        plain_args, plain_kwargs = map_aggregate((args, kwargs), plain)
        result = function(*plain_args, **plain_kwargs)
    if function.is_view and isinstance(args[0], Alias) and not args[0].source.is_traced:
        return (
            DenseView(args[0].source, result)
            if isinstance(result, Tensor)
            else [DenseView(args[0].source, view) for view in result]
        )
    return result


def is_packed_matrix(tensor: Tensor) -> bool:
    return type(tensor) is PackedTensor and tensor.dim() == 2 and not tensor.parts


def _same(tensor: Tensor) -> Any:
    return PackedTensor(tensor.source, tensor.is_flipped) if type(tensor) is PackedTensor else NotImplemented


def _permuted(tensor: Tensor, axes: Any = (1, 0)) -> Any:
    if not is_packed_matrix(tensor) or list(axes) not in ([1, 0], [-1, -2]):
        return NotImplemented
    return PackedTensor(tensor.source, not tensor.is_flipped)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if (
        not is_packed_matrix(weight)
        or not (x.is_cpu and x.layout == torch.strided and x.dtype == weight.dtype)
        or x.shape[1:] != weight.shape[:1]
        or not (bias is None or (weight.inputs_first and fits_as_bias(bias, x, weight.shape[1])))
    ):
        return NotImplemented
    if weight.inputs_first:
        return linear(x, weight, bias)
    weight.source.settle()
    return operators.linear_transposed(x, weight.packed, weight.packed_layout)


def _biased_product(bias: Tensor, x: Tensor, weight: Tensor, beta: Any = 1, alpha: Any = 1) -> Any:
    return _product(x, weight, bias) if beta == alpha == 1 else NotImplemented


def _layer(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if (
        not is_packed_matrix(weight)
        or weight.inputs_first
        or not (x.is_cpu and x.layout == torch.strided and not x.is_nested and x.dtype == weight.dtype)
        or x.shape[-1:] != weight.shape[1:]
        or not (bias is None or fits_as_bias(bias, x, weight.shape[0]))
    ):
        return NotImplemented
    return linear(x, weight, bias)


def _rows(table: Tensor, ids: Tensor, *_gradient_options: object) -> Any:
    if not is_packed_matrix(table) or table.inputs_first or ids.dtype not in (torch.int32, torch.int64):
        return NotImplemented
    table.source.settle()
    if table.source.is_traced or operators.is_watched(ids):
        return operators.gather_rows(table.packed, table.packed_layout, ids, table.dtype)
    return operators.run_gather(table.packed, table.packed_layout, ids, table.dtype)


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = options
    if (
        type(weight) is not PackedTensor
        or not (x.is_cpu and x.layout == torch.strided and x.dtype == weight.dtype)
        or not (bias is None or bias.dtype == x.dtype)
    ):
        return NotImplemented
    steps = Steps(stride, dilation, padding, padding, output_padding if transposed else [0])
    y = convolution(x, weight, bias, steps, groups, transposed)
    return NotImplemented if y is None else y


SHORTCUTS: dict[Any, Callable[..., Any]] = {
    aten.detach.default: _same,
    aten.alias.default: _same,
    aten.t.default: _permuted,
    aten.permute.default: _permuted,
    aten.transpose.int: lambda tensor, *axes: _permuted(tensor, sorted(axes, reverse=True)),
    aten.linear.default: _layer,
    aten.mm.default: _product,
    aten.addmm.default: _biased_product,
    aten.convolution.default: _convolved,
    aten.embedding.default: _rows,
    aten.copy_.default: lambda target, values, *_: target if target is values else NotImplemented,
}


def fits_as_bias(bias: Tensor, x: Tensor, outputs: int) -> bool:
    return bool(bias.dtype == x.dtype and bias.shape == (outputs,))


def linear(x: Tensor, weight: PackedTensor, bias: Tensor | None, part: int | None = None) -> Tensor:
    """`part` chooses one matrix of a stack."""
    source = weight.source
    if source.is_lent:
        source.settle()
    if operators.is_watched(x, bias) or source.is_traced:
        packed = weight.packed if part is None else weight.packed[part]
        return operators.linear(x, packed, weight.packed_layout, bias, weight.arithmetic)
    packed = source.packed if part is None else source.packed[part]
    return operators.run_linear(x, packed, source.layout, bias, source.traits.arithmetic)


def convolution(
    x: Tensor, weight: PackedTensor, bias: Tensor | None, steps: Steps, groups: int, transposed: bool
) -> Tensor | None:
    """None if the weight was packed for something else."""
    source = weight.source
    kernel = source.kernel
    if not kernel or kernel.groups != groups or kernel.transposed != transposed:
        return None
    if source.is_lent:
        source.settle()
    lacks_batch = x.dim() == len(kernel.shape) + 1
    if lacks_batch:
        x = x[None]
    if operators.is_watched(x, bias) or source.is_traced:
        y = operators.convolution(
            x, weight.packed, weight.packed_layout, bias, *steps, weight.arithmetic, weight.has_channels_last
        )
    else:
        y = operators.run_convolution(
            x,
            source.packed,
            source.layout,
            bias,
            *steps,
            source.traits.arithmetic,
            source.traits.has_channels_last,
        )
    return y[0] if lacks_batch else y
