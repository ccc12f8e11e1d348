"""Changing a tensor in place: `t[i] = v`, `t += v` and `t.assign(v)`.

No array is ever written to. The tensor is pointed at a new value, and graphs that were recorded
earlier keep the old one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from autonn.core.base import TensorBase
from autonn.core.context import no_grad
from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.node import Node
from autonn.core.types import Array, Operand
from autonn.core.values import Tracer, array_view, as_array, memory_order, require_plain, snapshot


class Assignment(TensorBase):
    """The part of `Tensor` that changes it."""

    __slots__ = ()

    def assign(self, values: Operand) -> Self:
        """Give this leaf a new value, of the same shape or one number, and return it.

        >>> w = an.Parameter([1.0, 2.0])
        >>> w.assign(w - 0.5).tolist()
        [0.5, 1.5]
        """
        array = values._current()._value if isinstance(values, TensorBase) else as_array(values)
        if isinstance(array, Tracer):
            array.on_assign()
        require_castable(array, self.dtype)
        array = self._like_self(
            array if array.ndim else np.broadcast_to(array, self.shape), "new value"
        )
        if self._view is not None:
            with no_grad():
                self[...] = array
        else:
            self._require_leaf("assign()")
            self._value, self._node = array, None
        return self

    def __setitem__(self, index: Any, values: Operand) -> None:
        # Python ends `t[i] += v` with this call, when the change has gone through the view already.
        view = values._view if isinstance(values, TensorBase) else None
        if not (view and view.is_item_of(self, index)):
            self._write(IMPLEMENTATIONS[operator.setitem](self, index, values))

    def _in_place(self, function: Callable[..., Any], other: Operand) -> Any:
        """`t += v` and its kin."""
        require_plain(other)
        result, is_variable = function(self, other), self._is_variable()
        is_tensor = isinstance(result, TensorBase)  # `//`, for one, has no rule and gives an array
        if isinstance(self._value, np.generic) and not is_variable:
            # A single number that an op gave is replaced and not changed, as NumPy's scalars are.
            return result.named(self._name) if self._name and is_tensor else result
        if not is_tensor:
            result = IMPLEMENTATIONS[operator.setitem](self, ..., _in_shape_and_dtype(result, self))
        if is_variable:  # it gets a whole new value, and its views keep the old one
            self._value, self._node = self._fitted(result)._value, None
        else:
            self._write(result)
        return self

    def _write(self, result: TensorBase) -> None:
        """Make `result` the value of this tensor, and so of all that share its memory."""
        if self._view is None:
            self._overwrite(result)
        else:
            self._view.write(_in_shape_and_dtype(result, self))

    def _overwrite(self, result: TensorBase) -> None:
        """The same, for a tensor that is not a view."""
        result = self._fitted(result)
        if self.ndim > 1 and not _has_same_order(result._value, self._value):
            # NumPy would keep the order in memory, which decides whether a reshape is a view.
            result = IMPLEMENTATIONS[operator.setitem](self, ..., result)
        if self._node and self._node.op:
            self._node.owner = None  # .grad belongs to the tensor's present value
        value = result._value if result.shape else array_view(result._value)
        self._become(
            value, result._node if result._tracks else None, result._tracks or self._tracks
        )

    def _become(self, value: Array, node: Node | None, tracks: bool) -> None:
        """Point this tensor at another value and node, and let its views know."""
        memory = self._memory and self._memory()
        is_followed = memory and memory.is_attached()
        self._value, self._node, self._tracks = value, node, tracks
        if node and self._name is not None:
            self.named(self._name)
        if memory and is_followed:
            memory.follow_base()

    def _fitted(self, result: TensorBase) -> TensorBase:
        """`result` as this tensor's next value, if the change would leave every gradient right."""
        if not (result._current()._tracks or self._is_leaf()):
            raise RuntimeError(
                "Changing this tensor in place under no_grad(), or through a view taken under it, "
                "would cut the graph behind it. Change it while recording, or change a .detach()."
            )
        if result._current()._tracks and self._is_variable():
            raise RuntimeError(
                "A parameter, or a leaf that tracks gradients, cannot change while recording. To "
                "update it, put the change inside `with an.no_grad():`, or write "
                "w.assign(w - 0.1 * w.grad). To compute with a changed copy, start from w.copy()."
            )
        return _in_shape_and_dtype(result, self)

    def _require_leaf(self, action: str) -> None:
        node = self._current()._node
        if node and node.op:
            raise RuntimeError(
                f"{action} needs a leaf, but this tensor is the result of {node.op.name}. Make "
                "the leaf last, as in an.Parameter(array * 0.01) or an.Parameter(result.numpy())."
            )

    def _like_self(self, data: Operand, role: str) -> Array:
        """`data` as a read-only array of this tensor's dtype. It must have the same shape."""
        array = data._current()._value if isinstance(data, TensorBase) else as_array(data)
        if array.dtype.kind == "c":
            require_castable(array, self.dtype)
        if not isinstance(data, TensorBase) or array.dtype is not self.dtype:
            array = snapshot(array, self.dtype)
        if array.shape != self.shape:
            raise ValueError(f"The {role} has shape {array.shape}, but must have {self.shape}.")
        return array


def require_castable(values: TensorBase | Array, dtype: np.dtype[Any]) -> None:
    """Refuse to drop a fraction or an imaginary part."""
    kind = values.dtype.kind
    if (kind == "f" and dtype.kind not in "fc") or (kind == "c" and dtype.kind != "c"):
        wanted = "complex" if kind == "c" else "float"
        raise TypeError(
            f"A tensor of {dtype} cannot hold {values.dtype}. Create it with dtype={wanted}."
        )


def _in_shape_and_dtype(result: TensorBase, target: TensorBase) -> TensorBase:
    require_castable(result, target.dtype)
    if result.shape != target.shape:
        raise ValueError(
            f"In place, shape {target.shape} cannot become {result.shape}. Give the right side a "
            "shape that broadcasts to the left side's."
        )
    return (
        result if result.dtype == target.dtype else IMPLEMENTATIONS[np.astype](result, target.dtype)
    )


def _has_same_order(first: Array, second: Array) -> bool:
    if first.strides == second.strides:
        return True
    orders = [[axis for axis in memory_order(x) if x.shape[axis] > 1] for x in (first, second)]
    return orders[0] == orders[1]
