"""Stand-ins for Python objects that change from call to call: numbers, and tables of data.

What is done to a proxy becomes a line of Python, which each run executes on the real object before
its kernels. So the semantics are Python's own. Anything that needs the very value, such as a shape,
pins the proxy: the program then checks that the value is still that one.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import array  # np.array may be an understudy

from autonn.core.context import context
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves
from autonn.core.values import Tracer

if TYPE_CHECKING:
    from autonn.compiler.tracing.prelude import Prelude

_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor matmul".split()  # noqa: SIM905
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_UNARY = {"neg": operator.neg, "pos": operator.pos, "abs": abs, "invert": operator.invert}
_ROUNDING = {"round": round, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
_CONVERSIONS: dict[str, Any] = {
    "float": float, "int": int, "complex": complex, "hash": hash,
    "repr": repr, "str": str, "format": format, "array": np.array,
}  # fmt: skip
# The attributes that need no pin.
_TABLE_READERS = "shape ndim size dtype T values iloc loc astype item to_numpy".split()  # noqa: SIM905
_NUMBER_READERS = {name for name in vars(np.generic) if not name.startswith("_")}


class Proxy:
    """`concrete` is the object now, and `expression` gives it in each run."""

    __slots__ = ("_prelude", "concrete", "expression")
    _prelude: Prelude
    concrete: Any
    expression: str

    def __init__(self, prelude: Prelude, concrete: Any, expression: str) -> None:
        for name, content in zip(Proxy.__slots__, (prelude, concrete, expression), strict=True):
            object.__setattr__(self, name, content)

    __class__ = property(lambda self: type(self.concrete))

    def derive(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """`function(*args, **kwargs)`, with this proxy among the arguments, as a line of Python."""
        if context.trace is not self._prelude.trace:
            return function(*map(pinned, args), **kwargs)
        return self._prelude.derive(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.concrete, name):  # autonn and NumPy probe for many
            raise AttributeError(f"{type(self.concrete).__name__!r} has no attribute {name!r}")
        is_table_reader = name in _TABLE_READERS and is_table(self.concrete)
        if not (is_table_reader or (name in _NUMBER_READERS and is_number(self))):
            return getattr(pinned(self), name)
        if callable(method := getattr(type(self.concrete), name, None)):
            return functools.partial(self.derive, method, self)
        return self.derive(getattr, self, name)

    def __setattr__(self, name: str, content: Any) -> None:
        setattr(pinned(self), name, content)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _same_object, (pinned(self),)


def _same_object(thing: Any) -> Any:
    return thing


def pinned(thing: Any) -> Any:
    """The object that a proxy stands for, which the program will check. Anything else as it is."""
    if not is_proxy(thing):
        return thing
    thing._prelude.pin(thing)
    return thing.concrete


def is_proxy(thing: Any) -> bool:
    return issubclass(type(thing), Proxy)


def is_stand_in(thing: Any) -> bool:
    """Whether this stands for an array or any other object. `isinstance` would be deceived."""
    return issubclass(type(thing), (Tracer, Proxy))


def is_number(thing: Any) -> bool:
    return issubclass(type(thing), Number)


def can_be_number(thing: Any) -> bool:
    """Whether a `Number` can stand for this. Not for True, which code tests with `is`."""
    return type(thing) in (int, float) or issubclass(type(thing), (np.number, np.bool))


def is_python_number(thing: Any) -> bool:
    """Whether this is, or stands for, a number that adapts to the dtype of an array."""
    return thing.__class__ in (int, float, bool)


class _PassesForNumber(type):
    """So that `type(x) in (int, float)` takes the branch that it takes without jit."""

    kind: type

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.kind

    def __hash__(cls) -> int:
        return hash(cls.kind)


class Number(Proxy, metaclass=_PassesForNumber):
    """Any number. Only its subclasses pass for Python's own types.

    An int beyond 64 bits is no `Int`, since NumPy would recurse on that until it crashed.
    """

    __slots__ = ()
    kind: Any = None

    def __index__(self) -> int:
        return operator.index(pinned(self))

    def __bool__(self) -> bool:
        return self.derive(bool, self)

    def as_array(self, dtype: Any) -> Any:
        return self.derive(array, self, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, Tensor | Tracer) for x in (*args, *kwargs.get("out", ()))):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if "out" in kwargs or method == "at":
            return function(*map(pinned, args), **kwargs)
        return self.__array_function__(function, (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Tensor | Tracer) for kind in types):
            return NotImplemented
        trace = self._prelude.trace
        has_arrays = any(isinstance(x, np.ndarray | Tracer) for x in leaves((args, kwargs)))
        if has_arrays or context.trace is not trace:
            return trace.apply(function, args, kwargs)
        return self.derive(function, *args, **kwargs)  # as for np.cos(step), which is a number


class Int(Number):
    __slots__ = ()
    kind = int


class Float(Number):
    __slots__ = ()
    kind = float


class Scalar(Number):
    """One of NumPy's numbers, which can be indexed as in `x[None]`, though not iterated."""

    __slots__ = ()
    __iter__ = None

    def __getitem__(self, index: Any) -> Any:
        return self.derive(operator.getitem, self, index)


def number_kind(number: Any) -> type[Number]:
    if type(number) is int:
        return Int if number.bit_length() < 64 else Number
    return Float if type(number) is float else Scalar


class Opaque(Proxy):
    """An object of another library. Getting arrays out of it needs no pin."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if is_table(self.concrete):
            return self.derive(operator.getitem, self, index)
        return pinned(self)[index]

    def __len__(self) -> int:
        return pinned(self.derive(len, self)) if is_table(self.concrete) else len(pinned(self))


def is_table(thing: Any) -> bool:
    """Whether this is something like a DataFrame, or the `iloc` of one."""
    kind = type(thing)
    if kind.__module__.startswith("pandas") and kind.__name__.endswith("Indexer"):
        return True
    return hasattr(kind, "__array__") and not issubclass(kind, np.ndarray | np.generic)


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*map(pinned, args), **kwargs)


def _on_number(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if any(isinstance(other, Tensor | Tracer | np.ndarray) for other in others):
            return NotImplemented
        if all(other is None or isinstance(other, int | float | np.generic) for other in others):
            return self.derive(function, self, *others)
        return _on_value(function)(self, *others)

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: function(left, right)


def _define_special_methods() -> None:
    binary = {name: getattr(operator, f"__{name}__") for name in _BINARY} | {"divmod": divmod}
    arithmetic: dict[str, Any] = {
        **binary,
        **{f"r{name}": _reflected(function) for name, function in binary.items()},
        **{name: getattr(operator, name) for name in _COMPARISONS},
        **_UNARY,
        **_ROUNDING,
    }
    protocols: dict[str, Any] = {
        "bool": bool, "iter": iter, "next": next, "call": operator.call,
        "contains": operator.contains, "setitem": operator.setitem,
        "enter": lambda thing: thing.__enter__(),
        "exit": lambda thing, *error: thing.__exit__(*error),
    }  # fmt: skip
    for kind, functions, wrap in (
        (Proxy, _CONVERSIONS, _on_value),
        (Number, arithmetic, _on_number),
        (Opaque, arithmetic | protocols, _on_value),
    ):
        for name, function in functions.items():
            setattr(kind, f"__{name}__", wrap(function))


_define_special_methods()


def with_dynamic_parts(index: Any, shape: tuple[int, ...]) -> Any:
    """`index` with arrays for its changing numbers, so that `X[i : i + 32]` pins no `i`."""
    parts = list(index) if type(index) is tuple else [index]
    numbers = list(map(_number_in, parts))
    if all(number is None for number in numbers):
        return index
    is_slicing = all(type(part) is slice for part in parts) and len(parts) <= len(shape)
    for axis, (part, number) in enumerate(zip(parts, numbers, strict=True)):
        if number is None:
            continue
        if number is part:
            parts[axis] = part.as_array(np.intp)
        elif is_slicing:  # one array among slices keeps its axis in place
            parts[axis] = number.derive(_positions, shape[axis], part.start, part.stop, part.step)
            is_slicing = False
        else:
            parts[axis] = slice(*map(pinned, (part.start, part.stop, part.step)))
    return tuple(parts)


def _number_in(part: Any) -> Any:
    candidates = (part.start, part.stop, part.step) if type(part) is slice else (part,)
    return next((x for x in candidates if is_number(x) and isinstance(x, int | np.integer)), None)


def _positions(size: int, *bounds: Any) -> Any:
    return np.arange(*slice(*bounds).indices(size))
