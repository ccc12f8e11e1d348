"""`copy.copy`, `copy.deepcopy` and `pickle`, none of which may lose a gradient silently.

The copy of a leaf is a new leaf. The copy of a result stays on the graph, as `t.copy()` does. A
pickle holds no graph, so differentiating through an unpickled result raises.
"""

import copy
from typing import Any, Self

import numpy as np

from autonn.core.base import TensorBase
from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.node import Node
from autonn.core.release import PICKLED
from autonn.core.values import as_scalar, snapshot

State = tuple[Any, ...]


class Copying(TensorBase):
    """The part of `Tensor` that Python's copying calls."""

    __slots__ = ()

    def __copy__(self) -> Self:
        if not self._is_leaf():
            return IMPLEMENTATIONS[np.copy](self)
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = self.__copy__()
        for attribute, setting in getattr(self, "__dict__", {}).items():
            setattr(twin, attribute, copy.deepcopy(setting, memo))
        return twin

    def __getstate__(self) -> State:
        node = self._current()._node
        tracks = None if node and (node.op or node.sources is PICKLED) else self._tracks
        gradient = self._grad._value if isinstance(self._grad, TensorBase) else self._grad
        return self._value, tracks, self._name, gradient, getattr(self, "__dict__", {})

    def __setstate__(self, state: State) -> None:
        """`tracks` is None for the result of an op."""
        value, tracks, self._name, gradient, attributes = state
        self._tracks = tracks is not False
        self._value = as_scalar(snapshot(value)) if self._tracks else snapshot(value)
        self._node = Node(self._value, True, None, PICKLED) if tracks is None else None
        self._grad = None if gradient is None else snapshot(gradient)
        self._view = self._memory = self._passes = None
        for attribute, setting in attributes.items():
            setattr(self, attribute, setting)
