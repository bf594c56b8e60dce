"""Rows of an embedding table, and its gradient."""

import operator
from collections.abc import Iterable
from typing import Any, Literal

from oarlock import _core
from oarlock._arrays import Array, Operand, Out, SupportsDLPack, indices
from oarlock._vectors import floats
from oarlock._weights import PackedWeight


class SelectedRows:
    """Some rows of a table [height, width] whose other rows are zero. It copies `rows` and `values`.

    The ids in `rows` may be unsorted and may repeat, which means a sum.
    """

    __slots__ = ("__weakref__", "_height", "_rows", "_values")

    def __init__(self, height: int, rows: Operand, values: Operand) -> None:
        self._height = operator.index(height)
        self._rows, self._values = _core.copy_rows(self._height, indices("rows", rows), floats(values)[0])

    @staticmethod
    def _adopt(height: int, arrays: tuple[Array, Array]) -> "SelectedRows":
        made = object.__new__(SelectedRows)
        made._height = height
        made._rows, made._values = arrays
        return made

    @property
    def height(self) -> int:
        """The rows of the whole table."""
        return self._height

    @property
    def rows(self) -> Array:
        """The ids, [count] int64, read-only."""
        return self._rows

    @property
    def values(self) -> Array:
        """[count, width], float32 or float64. It may be changed in place."""
        return self._values

    def __add__(self, other: "SelectedRows") -> "SelectedRows":
        """The sum, as these rows and then the other's."""
        if not isinstance(other, SelectedRows):
            return NotImplemented
        return self._adopt(self._height, _core.add_rows(self, other))

    def merge(self, *others: "SelectedRows") -> "SelectedRows":
        """The sum of this and any others, with one row for each distinct id, ids ascending."""
        return self._merge((self, *others), averages=False)

    @staticmethod
    def average(inputs: Iterable["SelectedRows"]) -> "SelectedRows":
        """The merged sum, divided by the number of inputs."""
        return SelectedRows._merge(inputs, averages=True)

    @staticmethod
    def _merge(inputs: Iterable["SelectedRows"], averages: bool) -> "SelectedRows":
        listed = list(inputs)
        for item in listed:
            if not isinstance(item, SelectedRows):
                raise TypeError(f"each input must be a SelectedRows, not {type(item).__name__}")
        arrays = _core.merge_rows(listed, averages)
        return SelectedRows._adopt(listed[0].height, arrays)

    def to_dense(self, out: Out = None) -> Array:
        """The whole table."""
        return _core.rows_to_dense(self, out)

    def add_to(self, table: Operand | PackedWeight, alpha: float = 1.0, *, out: Out = None) -> None:
        """table += alpha * self, in place; or out = table + alpha * self.

        In place, the table may be a weight packed as f32 or f64. Every id is checked first.
        """
        if isinstance(table, PackedWeight):
            if out is not None:
                raise TypeError("add_to: a packed table changes in place, and takes no out")
            _core.add_to_packed(self, table._packed, alpha)
        elif out is None:
            _core.add_in_place(self, table, alpha)
        else:
            _core.add_into(self, table, alpha, out)

    def update(
        self, table: Array | SupportsDLPack, how: Literal["assign", "subtract", "multiply", "divide"]
    ) -> None:
        """Merges, then applies each row to the table's. Rows that are not listed stay as they are."""
        _core.update_table(self, table, how)

    def __reduce__(self) -> tuple[type["SelectedRows"], tuple[Any, ...]]:
        return SelectedRows, (self._height, self._rows, self._values)

    def __repr__(self) -> str:
        return f"SelectedRows(height={self._height}, rows={self._rows!r}, values={self._values!r})"


def gather_rows(table: Operand | PackedWeight, ids: Operand, out: Out = None) -> Array:
    """table[ids], for a vector of ids. The table may be a packed weight, as for a tied embedding."""
    if isinstance(table, PackedWeight):
        return _core.gather_packed(table._packed, indices("ids", ids), out)
    return _core.gather_plain(table, indices("ids", ids), out)
