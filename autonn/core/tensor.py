"""A tensor: a handle on a value that never changes, and on the node that recorded it."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.context import context
from autonn.core.dispatch import (
    IMPLEMENTATIONS,
    ArrayMethods,
    Operators,
)
from autonn.core.node import Node
from autonn.core.protocols import Protocols
from autonn.core.values import Array, Tracer, array_view, as_array, quickest, snapshot

_allocate = object.__new__


class Tensor(Protocols, Operators, ArrayMethods):
    """An array that records what is computed from it, so that `backward` can differentiate that.

    `data` is anything that `np.asarray` takes, and is copied. Integers that must track gradients
    become float64.

    >>> x = an.Tensor([1.0, 2.0], requires_grad=True, name="x")
    >>> np.sum(x * x).backward()
    >>> x.grad
    Tensor([2., 4.], shape=(2,), dtype=float64)
    """

    __slots__ = ("__weakref__", "_grad", "_is_view", "_name", "_node", "_tracks", "_value")

    _value: Array
    _node: Node | None  # a leaf gets its node when an op first uses it
    _grad: Tensor | Array | None  # an array until somebody asks for it as a tensor
    _tracks: bool
    _is_view: bool
    _name: str | None
    base = None  # `_is_view` only says that NumPy would have given a view

    def __init__(
        self, data: Any, requires_grad: bool = False, *, dtype: Any = None, name: str | None = None
    ) -> None:
        if isinstance(data, Tensor):
            data = data._escape("Copying a tensor into a new one")
        self._value = snapshot(data, dtype)
        self._node = self._grad = None
        self._tracks = self._is_view = False
        self._name = None if name is None else str(name)
        if not isinstance(requires_grad, bool | np.bool):
            raise TypeError(
                f"requires_grad is True or False, not {requires_grad!r}. "
                "Data goes in one argument, as in Tensor([1.0, 2.0])."
            )
        if requires_grad and dtype is not None and self.dtype.kind != "f":
            raise TypeError(f"{self.dtype} cannot track gradients. Use a floating dtype.")
        if requires_grad:
            self.requires_grad = True
            self._value = quickest(self._value)

    # Gradients

    def backward(self, seed: Any = None) -> None:
        """Add this tensor's gradient into `.grad` of the leaves and named tensors behind it.

        `seed` is the gradient of this tensor itself; for a single number it defaults to 1.
        """
        if not self._tracks:
            raise RuntimeError(
                "This tensor has no graph: nothing that it came from tracks gradients, or it was "
                "computed under no_grad(). Start from a Parameter or requires_grad=True."
            )
        seed = self._unit_seed() if seed is None else self._like_self(seed, "seed")
        # Finish the whole pass first, so that a rule that raises leaves every .grad as it was.
        found = []
        for node, gradient in backpropagate(self._node or self._leaf(), seed):
            if node.owner:
                found.append((node.owner(), gradient))
        for tensor, gradient in found:
            if tensor is not None and tensor._tracks:
                if tensor._grad is not None:
                    gradient = tensor._grad_value() + gradient
                    gradient.setflags(False)
                tensor._grad = gradient

    def _unit_seed(self) -> Array:
        if not self._value.shape:
            return self._value.dtype.type(1)
        if self.size != 1:
            raise ValueError(
                f"The gradient of shape {self.shape} needs a seed of that shape. "
                "Pass one, or reduce to a number first with .sum() or .mean()."
            )
        return np.ones(self.shape, self.dtype)

    @property
    def grad(self) -> Any:
        """What `backward` has accumulated: a tensor of this shape and dtype, or None."""
        gradient = self._grad
        if gradient is not None and not isinstance(gradient, Tensor):
            gradient = self._grad = wrap(gradient if gradient.ndim else array_view(gradient))
        return gradient

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is None or gradient is not self._grad:  # `t.grad *= 2` assigns the same one
            self._grad = None if gradient is None else self._like_self(gradient, "gradient")

    def _grad_value(self) -> Array:
        return self._grad._value if isinstance(self._grad, Tensor) else self._grad

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this tensor. Set it to False to freeze a parameter."""
        return self._tracks

    @requires_grad.setter
    def requires_grad(self, tracks: bool) -> None:
        self._require_leaf("Setting requires_grad")
        if tracks and self.dtype.kind != "f":
            self._value = snapshot(self._value, np.float64)
        self._tracks, self._node = bool(tracks), None

    @property
    def name(self) -> str | None:
        return self._name

    def named(self, name: str) -> Self:
        """Name this tensor for pictures, have `backward` keep its gradient, and return it."""
        self._name = str(name)
        if self._node:
            self._node.name, self._node.owner = self._name, weakref.ref(self)
        return self

    def _leaf(self) -> Node:
        node = self._node = Node(self._value, self._tracks)
        node.name, node.owner = self._name, weakref.ref(self)
        return node

    def _is_leaf(self) -> bool:
        return not (self._node and self._node.op)

    def _require_leaf(self, action: str) -> None:
        if self._node and self._node.op:
            raise RuntimeError(
                f"{action} needs a leaf, but this tensor is the result of {self._node.op.name}. "
                "Make a leaf of it with .detach()."
            )

    # Changing the handle. Graphs recorded earlier keep the old value.

    def assign(self, values: Any) -> Self:
        """Give this leaf a new value, of the same shape or one number, and return it."""
        self._require_not_view()
        self._require_leaf("assign()")
        values = values._value if isinstance(values, Tensor) else as_array(values)
        self._require_castable(values)
        if values.ndim == 0:
            values = np.broadcast_to(values, self.shape)
        self._set_value(self._like_self(values, "new value"))
        return self

    def __setitem__(self, index: Any, values: Any) -> None:
        self._require_not_view()
        self._update(IMPLEMENTATIONS[operator.setitem], index, values)

    def _require_not_view(self) -> None:
        if self._is_view:
            raise TypeError(
                "This tensor is a slice or reshape, which is a value and not a view: assigning "
                "into it would not change the original. Write t[i, j] = v, or take a .copy()."
            )

    def _in_place(self, function: Callable[..., Any], other: Any) -> Any:
        """`t += v` and its kin. A number that an op gave is replaced, as NumPy's scalars are."""
        is_variable = isinstance(self, Parameter) or (self._tracks and self._is_leaf())
        if isinstance(self._value, np.generic) and not is_variable:
            result = function(self, other)
            return result.named(self._name) if self._name and isinstance(result, Tensor) else result
        return self._update(function, other)

    def _update(self, function: Callable[..., Any], *args: Any) -> Self:
        """Point this handle at `function(self, *args)`."""
        is_leaf, result = self._is_leaf(), function(self, *args)
        if not isinstance(result, Tensor):  # from a NumPy function that has no rule
            result = Tensor(result)
        if not (is_leaf or result._tracks):
            raise RuntimeError(
                "Changing this tensor in place under no_grad() would cut the graph behind it. "
                "Change it while recording, or change a .detach() of it."
            )
        if result._tracks and is_leaf and (self._tracks or isinstance(self, Parameter)):
            raise RuntimeError(
                "A parameter, or a leaf that tracks gradients, cannot change while recording. "
                "Do it inside `with no_grad():`, or compute a new tensor: t = t + v."
            )
        self._require_castable(result)
        if result.shape != self.shape:
            raise ValueError(
                f"In place, shape {self.shape} cannot become {result.shape}. "
                "Compute a new tensor: t = t + v."
            )
        if result.dtype != self.dtype:
            result = result.astype(self.dtype)
        if self._node and not is_leaf:
            self._node.owner = None  # .grad belongs to the handle's present value
        self._value = result._value if result.shape else array_view(result._value)
        self._node = result._node
        self._tracks = result._tracks or (is_leaf and self._tracks)
        return self if self._name is None else self.named(self._name)

    def _set_value(self, value: Array) -> None:
        """Make `value`, which nobody else may hold, the value of this leaf."""
        value.setflags(False)
        self._value, self._node = value, None

    def _require_castable(self, values: Array) -> None:
        if values.dtype.kind == "f" and self.dtype.kind != "f":
            raise TypeError(
                f"A tensor of {self.dtype} cannot hold {values.dtype}. Create it with dtype=float."
            )

    def _like_self(self, data: Any, role: str) -> Array:
        array = data._value if isinstance(data, Tensor) else data
        if array is data or array.dtype is not self._value.dtype:
            array = snapshot(array, self.dtype)
        if array.shape != self._value.shape:
            raise ValueError(f"The {role} has shape {array.shape}, but must have {self.shape}.")
        return array

    # The explicit ways out of the graph

    def numpy(self) -> np.ndarray[Any, Any]:
        """The value as a read-only array, which never changes."""
        return array_view(self._value)

    def item(self, *index: Any) -> Any:
        """The only element, or the one at `index`, as a Python number."""
        if self.size != 1 and not index:
            raise ValueError(f"Shape {self.shape} is not one number. Use .numpy() or .tolist().")
        return self._value.item(*index)

    def tolist(self) -> Any:
        """The value as nested Python lists."""
        return self._value.tolist()

    def detach(self) -> Tensor:
        """The same value, with no graph."""
        return wrap(self._value)

    # The implicit ways out, which must never lose a gradient silently

    def _escape(self, action: str) -> Array:
        if self._tracks and context.recording:
            raise TypeError(
                f"{action} would cut the graph and lose the gradient. To leave the graph on "
                "purpose, use .item(), .numpy() or .detach(). To stay on it, keep to what autonn "
                "differentiates (np.stack for np.array, np.exp for math.exp), or define an Op."
            )
        return self.numpy()

    def __float__(self) -> float:
        self._escape("Converting a tensor to a float")
        return float(self.item())

    def __int__(self) -> int:
        self._escape("Converting a tensor to an int")
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)

    def __index__(self) -> int:
        return operator.index(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._escape("Converting a tensor to an array"), dtype, copy=copy)

    # Behaving as an array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def size(self) -> int:
        return self._value.size

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Tensor:
        """The same values in another dtype. Gradients flow through a floating one."""
        return IMPLEMENTATIONS[np.astype](self, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, element: Any) -> bool:
        return bool(np.any(self == element))

    def __getitem__(self, index: Any) -> Tensor:
        return IMPLEMENTATIONS[operator.getitem](self, index)

    def __format__(self, spec: str) -> str:
        if not spec:
            return repr(self)
        if self.size == 1:
            return format(self.item(), spec)
        return np.array2string(self.numpy(), formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        start = f"{type(self).__name__}("
        if context.trace and isinstance(self._value, Tracer):
            parts = ["<traced>"]
        else:
            parts = [np.array2string(self.numpy(), precision=4, separator=", ", prefix=start)]
        if self._name is not None:
            parts.append(f"name={self._name!r}")
        parts.append(f"shape={self.shape}, dtype={self.dtype}")
        if self._node and self._node.op:
            parts.append(f"op={self._node.op.name}")
        elif self._tracks != isinstance(self, Parameter):
            parts.append(f"requires_grad={self._tracks}")
        return f"{start}{', '.join(parts)})"

    # Copies and pickles keep values, not graphs

    def __getstate__(self) -> tuple[Any, ...]:
        attributes = getattr(self, "__dict__", {})
        return self._value, self._tracks, self._name, self._grad_value(), attributes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        value, tracks, name, gradient, attributes = state
        Tensor.__init__(self, value, tracks, name=name)
        self.grad = gradient
        for attribute, setting in attributes.items():
            setattr(self, attribute, setting)


class Parameter(Tensor):
    """A leaf that tracks gradients, and that modules and optimisers find.

    >>> an.Parameter([1, 2], name="w")
    Parameter([1., 2.], name='w', shape=(2,), dtype=float64)
    """

    __slots__ = ()

    def __init__(self, data: Any, *, dtype: Any = None, name: str | None = None) -> None:
        super().__init__(data, True, dtype=dtype, name=name)


def wrap(value: Array, node: Node | None = None, is_view: bool = False) -> Tensor:
    """A tensor for a value that is already read-only, without the constructor's copy."""
    tensor = _allocate(Tensor)
    tensor._value = value
    tensor._node = node
    tensor._tracks = node is not None
    tensor._is_view = is_view
    tensor._grad = tensor._name = None
    return tensor


def node_of(tensor: Tensor) -> Node:
    return tensor._node or tensor._leaf()


def handle(value: Any) -> Any:
    """Another handle on the same tensor, so that `+=` on one does not change the other."""
    if not isinstance(value, Tensor):
        return value
    return wrap(value._value, (value._node or value._leaf()) if value._tracks else None)


def tracks(value: Any) -> bool:
    return isinstance(value, Tensor) and value._tracks


def value_of(data: Any) -> Array:
    """The array that a tensor holds now. Anything else is returned as it is."""
    return data._value if isinstance(data, Tensor) else data


def gradient_of(tensor: Tensor) -> Array | None:
    """`.grad` as an array."""
    return tensor._grad_value()


def is_leaf(tensor: Tensor) -> bool:
    return tensor._is_leaf()


def set_value(tensor: Tensor, value: Array) -> None:
    """Give a leaf `value`, with no check and no copy. Nobody may write to that array again."""
    tensor._set_value(value)
