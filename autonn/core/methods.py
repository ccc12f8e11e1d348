"""What makes a tensor act as an array: Python's operators, ndarray's methods and indexing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.assignment import Assignment
from autonn.core.dispatch import IMPLEMENTATIONS, ArrayMethods
from autonn.core.spellings import Spellings
from autonn.core.types import Operand
from autonn.core.values import ORDINARY_TYPES, handles_ufuncs

if TYPE_CHECKING:
    from autonn.core.tensor import Tensor

Binary = Callable[[Any, Any], Any]

_OPS: dict[Any, Any] = IMPLEMENTATIONS


def _operator(ufunc: np.ufunc) -> tuple[Binary, Binary, Binary]:
    """An operator, its reflection, and its form in place."""

    def forward(self: Any, other: Operand) -> Any:
        if type(other) not in ORDINARY_TYPES and handles_ufuncs(other):
            return NotImplemented
        # Straight to the op, since going through NumPy would double the cost of a small one.
        return _OPS[ufunc].record((self, other), {}) if ufunc in _OPS else ufunc(self, other)

    def reflected(self: Any, other: Operand) -> Any:
        if type(other) not in ORDINARY_TYPES and handles_ufuncs(other):
            return NotImplemented
        return _OPS[ufunc].record((other, self), {}) if ufunc in _OPS else ufunc(other, self)

    return forward, reflected, lambda self, other: self._in_place(forward, other)


def _unary(ufunc: np.ufunc) -> Callable[[Tensor], Tensor]:
    return lambda self: _OPS[ufunc].record((self,), {})


def _comparison(compare: Binary) -> Binary:
    """A comparison has no gradient to lose, so it is that of the value."""
    return lambda self, other: compare(self._current()._value, other)


class TensorMethods(Assignment, Spellings):
    """The part of `Tensor` that it has in common with an ndarray."""

    __slots__ = ()
    base = None  # no tensor's memory can be changed through another object

    __add__, __radd__, __iadd__ = _operator(np.add)
    __sub__, __rsub__, __isub__ = _operator(np.subtract)
    __mul__, __rmul__, __imul__ = _operator(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operator(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operator(np.remainder)
    __pow__, __rpow__, __ipow__ = _operator(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operator(np.matmul)
    __and__, __rand__, __iand__ = _operator(np.bitwise_and)
    __or__, __ror__, __ior__ = _operator(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operator(np.bitwise_xor)
    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__: Callable[[Any], Any] = lambda self: np.invert(self)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __hash__ = object.__hash__

    # pandas then leaves `series * tensor` to us, and does not take the tensor apart.
    __pandas_priority__ = 5000

    def __divmod__(self, other: Operand) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    @property
    def flat(self) -> Tensor:
        """The elements along one axis. Assigning to them changes this tensor."""
        return IMPLEMENTATIONS[np.flatiter](self)

    @property
    def real(self) -> Tensor:
        return np.real(self)

    @real.setter
    def real(self, values: Operand) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Tensor:
        return np.imag(self)

    @imag.setter
    def imag(self, values: Operand) -> None:
        self.imag[...] = values

    def conj(self) -> Any:
        """The complex conjugate. As for an ndarray, a real tensor is its own."""
        return IMPLEMENTATIONS[np.conjugate](self) if self.dtype.kind == "c" else self

    conjugate = conj

    def astype(self, dtype: DTypeLike, order: str = "K", *, copy: bool = True) -> Tensor:
        """The same values in another dtype. Gradients flow through a floating one."""
        return IMPLEMENTATIONS[np.astype](self, dtype, copy=copy, order=order)

    def transpose(self, *axes: Any) -> Tensor:
        """The same as `np.transpose`, but it refuses two numbers that PyTorch reads differently."""
        if len(axes) == 2 and (self.ndim != 2 or [axis % 2 for axis in axes] != [1, 0]):
            first, second = axes
            raise ValueError(
                f"transpose({first}, {second}) swaps two axes in PyTorch, but in NumPy it lists "
                f"all axes in their new order. To swap them, use .swapaxes({first}, {second}), or "
                ".T for a matrix. For NumPy's meaning, pass a tuple."
            )
        return ArrayMethods.transpose(self, *axes)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, element: Operand) -> bool:
        return bool(np.any(self == element))

    def __getitem__(self, index: Any) -> Tensor:
        return IMPLEMENTATIONS[operator.getitem](self, index)
