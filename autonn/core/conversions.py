"""The ways out of the graph: arrays, Python numbers and text.

The explicit ways always work. The implicit ones, such as `float(t)`, refuse to lose a gradient.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.base import TensorBase
from autonn.core.context import context
from autonn.core.types import Array
from autonn.core.values import array_view


class Conversions(TensorBase):
    """The part of `Tensor` that turns it into something else."""

    __slots__ = ()

    def numpy(self) -> Array:
        """The value as a read-only array, which never changes."""
        return array_view(self._current()._value)

    def item(self, *index: Any) -> Any:
        """The only element, or the one at `index`, as a Python number."""
        if self.size != 1 and not index:
            raise ValueError(f"Shape {self.shape} is not one number. Use .numpy() or .tolist().")
        return self._current()._value.item(*index)

    def tolist(self) -> Any:
        """The value as nested Python lists."""
        return self._current()._value.tolist()

    def _escape(self, action: str, remedy: str = "use np.exp for math.exp") -> Array:
        """The value, if no gradient can be lost by taking it."""
        if self._current()._tracks and context.recording:
            raise TypeError(
                f"{action} would cut the graph and lose the gradient. If you only need the value, "
                "use .numpy(), .item() or .detach(). To keep the gradient, stay with what autonn "
                f"differentiates ({remedy}), or define an Op."
            )
        return self.numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        remedy = (
            "autonn.numpy.array for np.array; autonn.scipy.stats, autonn.scipy.linalg and the "
            "rest of autonn.scipy for SciPy's modules; an.matmul(s, t) for a sparse s @ t"
        )
        return np.array(self._escape("Converting a tensor to an array", remedy), dtype, copy=copy)

    def __float__(self) -> float:
        self._escape("Converting a tensor to a float")
        return float(self.item())

    def __complex__(self) -> complex:
        self._escape("Converting a tensor to a complex number", "a + 1j * b for complex(a, b)")
        return complex(self.item())

    def __int__(self) -> int:
        self._escape("Converting a tensor to an int")
        return int(self.item())

    def __round__(self, digits: int | None = None) -> float:
        return round(float(self), digits)

    def __index__(self) -> int:
        return operator.index(self._current()._value)

    def __bool__(self) -> bool:
        return bool(self._current()._value)

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        if self.size == 1:
            return format(self.item(), spec)
        return np.array2string(self.numpy(), formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        start = f"{type(self).__name__}("
        parts = [np.array2string(self.numpy(), precision=4, separator=", ", prefix=start)]
        if self._name is not None:
            parts.append(f"name={self._name!r}")
        parts.append(f"shape={self.shape}, dtype={self.dtype}")
        if self._node and self._node.op:
            parts.append(f"op={self._node.op.name}")
        elif self._tracks != self._is_parameter:
            parts.append(f"requires_grad={self._tracks}")
        return f"{start}{', '.join(parts)})"
