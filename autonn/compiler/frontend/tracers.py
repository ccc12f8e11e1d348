"""Tracers: objects that take the place of arrays and numbers while a function is traced.

A tracer computes with its real data, and has its trace record each call. Once that trace is over,
or in another thread, it simply acts as its data.
"""

from __future__ import annotations

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from autonn.compiler.program import Variable, astype
from autonn.core.dispatch import ArrayMethods
from autonn.core.types import Params, Shape
from autonn.core.values import Tracer

if TYPE_CHECKING:
    from autonn.compiler.frontend.trace import Trace

Function = Callable[..., Any]
_SEQUENCES = (tuple, list, deque)


class Traced(Tracer):
    """`concrete` is the data in this call. A compiled call gets its own from one of two sources.

    `expression` is Python code, which runs before the program: an argument, or arithmetic on
    numbers among the arguments. `variable` is a variable of the program. A tracer with neither is
    a constant, such as np.zeros(3), until something traced is written into it.
    """

    __slots__ = ("concrete", "depth", "expression", "is_steady", "owner", "variable")

    def __init__(
        self,
        owner: Trace,
        concrete: Any,
        variable: Variable | None = None,
        expression: str | None = None,
    ) -> None:
        self.owner, self.concrete = owner, concrete
        self.variable, self.expression = variable, expression
        self.depth = 0  # how many loops lie around the instruction that makes `variable`
        self.is_steady = variable is None  # whether the next call may well have the same data

    # So that `isinstance(x, np.ndarray)` takes the branch that it takes without jit.
    __class__ = property(lambda self: type(self.concrete))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if self.owner.is_recording() and any(map(takes_over, args)):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.owner.apply(function, args, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Params) -> Any:
        is_ours = all(issubclass(kind, Traced | np.ndarray) for kind in types)
        if self.owner.is_recording() and not is_ours:
            return NotImplemented
        return self.owner.apply(function, args, kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.asarray(self.owner.lend(self), *args, **kwargs)

    def __bool__(self) -> bool:
        return self.owner.branch(self)

    def __format__(self, spec: str) -> str:
        return self.owner.text(self, lambda data: format(data, spec))

    def __repr__(self) -> str:
        return self.owner.text(self, repr)

    def __str__(self) -> str:
        return self.owner.text(self, str)

    def __float__(self) -> float:
        return self.owner.convert(self, float)

    def __complex__(self) -> complex:
        return self.owner.convert(self, complex)

    def __int__(self) -> int:
        return self.owner.convert(self, int)

    def __index__(self) -> int:
        return self.owner.convert(self, operator.index)

    def __hash__(self) -> int:
        return self.owner.convert(self, hash)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return operator.getitem, ((self.owner.lend(self),), 0)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.concrete, name):
            raise AttributeError(f"{type(self.concrete).__name__!r} has no attribute {name!r}")
        return getattr(self.owner.lend(self, f"uses .{name} of traced data"), name)


def is_traced(thing: object) -> TypeGuard[Traced]:
    return issubclass(type(thing), Traced)


def each(function: Callable[[Any], object], tree: Any) -> Any:
    """Like `map_leaves`, for the arguments of a NumPy call. It also looks into slices."""
    kind = type(tree)
    if kind is dict:
        return {key: each(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(function(tree.start), function(tree.stop), function(tree.step))
    if not issubclass(kind, _SEQUENCES):
        return function(tree)
    items = [function(x) if type(x) in _LEAVES else each(function, x) for x in tree]
    return getattr(kind, "_make", tuple)(items) if issubclass(kind, tuple) else items


def flattened(tree: object) -> list[Any]:
    """All that `each` would visit."""
    found: list[Any] = []
    each(found.append, tree)
    return found


def data_of(leaf: object) -> Any:
    return leaf.concrete if is_traced(leaf) else leaf


def takes_over(thing: object) -> bool:
    """Whether NumPy should hand a call to `thing`, as to a tensor, before any tracer."""
    kind = type(thing)
    return hasattr(kind, "__array_ufunc__") and not issubclass(kind, Traced | np.ndarray)


class _PassesForNumber(type):
    """So that `type(x) in (int, float)` in autonn's own code holds for the tracer of a number."""

    kind: type

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.kind

    def __hash__(cls) -> int:
        return hash(cls.kind)


class TracedNumber(Traced, metaclass=_PassesForNumber):
    """A Python number, which unlike NumPy's adapts to the dtype of the array that it meets."""

    __slots__ = ()
    kind: type | None = None


class TracedInt(TracedNumber):
    __slots__ = ()
    kind = int


class TracedFloat(TracedNumber):
    __slots__ = ()
    kind = float


class TracedNumPy(Traced, ArrayMethods):
    """What NumPy's arrays and scalars have in common."""

    __slots__ = ()

    shape: Shape = property(operator.attrgetter("concrete.shape"))  # type: ignore[assignment]
    dtype = property(operator.attrgetter("concrete.dtype"))
    size = property(operator.attrgetter("concrete.size"))
    ndim = property(operator.attrgetter("concrete.ndim"))

    @property
    def strides(self) -> Shape:
        self.owner.depends_on_layout = True
        return self.concrete.strides

    def __getitem__(self, index: object) -> Any:
        return self.owner.apply(operator.getitem, (self, index), {})

    def astype(self, dtype: Any, order: str = "K", *args: Any, **options: Any) -> Any:
        if args or options.keys() - {"copy"} or order not in "KC":
            return self.owner.apply(self.__class__.astype, (self, dtype, order, *args), options)
        if self.dtype == dtype and not options.get("copy", True):
            return self
        result = self.owner.apply(astype, (self, np.dtype(dtype)), {})
        return result.copy() if order == "C" else result

    def item(self, *index: object) -> Any:
        if index or self.size != 1 or self.dtype.char not in "?bhilqefd":
            return self.owner.apply(self.__class__.item, (self, *index), {})
        convert = {"b": bool, "i": int, "f": float}[self.dtype.kind]
        return self.owner.apply(convert, (self.reshape(()) if self.ndim else self,), {})

    def view(self, *args: Any, **kwargs: Any) -> Any:
        self.owner.depends_on_layout = True
        return self.owner.apply(self.__class__.view, (self, *args), kwargs)

    def setflags(self, write: bool | None = None) -> None:
        if write:
            self.owner.lend(self, "makes traced data writeable")
        self.concrete.setflags(write=write)


class TracedScalar(TracedNumPy):
    """One of NumPy's numbers, such as a sum."""

    __slots__ = ()
    __iter__ = None  # it can be indexed, as in x[None], which Python would take for iterable

    def copy(self, order: Any = "C") -> Any:
        return self


class View(NamedTuple):
    """How an array that shares the memory of `parent` was made: as a result of this call."""

    parent: TracedArray
    root: TracedArray  # which owns the memory
    function: Function
    args: tuple[object, ...]
    kwargs: Params
    position: int  # among the results


class TracedArray(TracedNumPy):
    """An array. A write changes `concrete` in place, and moves `variable` on to a new variable."""

    __slots__ = ("is_callers", "is_lent", "loop", "version", "view_of")

    def __init__(self, owner: Trace, concrete: Any, *source: Any) -> None:
        super().__init__(owner, concrete, *source)
        self.view_of: View | None = None
        self.version = 0  # the number of writes; for a view, those that `variable` reflects
        self.is_callers = False  # whether it is older than the call, as an argument is
        self.is_lent = False  # whether code that is not traced has been given its memory
        self.loop = owner.programs[-1]  # the program that was being recorded when it was made

    __hash__ = None  # type: ignore[assignment]

    @property
    def root(self) -> TracedArray:
        """The array that owns this one's memory."""
        return self.view_of.root if self.view_of else self

    @property
    def flat(self) -> Any:
        return self.owner.lend(self, "uses .flat, and not .ravel(), on traced data").flat

    def __len__(self) -> int:
        return len(self.concrete)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, element: object) -> bool:
        return bool(np.any(self == element))

    def __setitem__(self, index: object, items: object) -> None:
        self.owner.apply(operator.setitem, (self, index, items), {})

    def __copy__(self) -> Any:
        return np.copy(self, "K")


_LEAVES = {TracedArray, TracedScalar, np.ndarray, int, float}  # which most arguments are


def tracer_type(data: Any) -> type[Traced] | None:
    """The class that can take the place of `data`, if there is one."""
    kind: Any = type(data)
    if kind is np.ndarray or kind is np.memmap:
        return TracedArray if data.dtype.kind in "fiubc" else None
    if issubclass(kind, np.inexact | np.integer | np.bool) and data.dtype.kind != "m":
        return TracedScalar
    if kind is int:
        return TracedInt if data.bit_length() < 64 else None
    return TracedFloat if kind is float else None


# Python's operators, each with the ufunc that it stands for between arrays.

_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
_OTHERS = {
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "gt": np.greater,
    "ge": np.greater_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute,
    "invert": np.invert,
}  # fmt: skip
UFUNCS: dict[Function, np.ufunc] = {
    getattr(operator, f"__{name}__"): ufunc for name, ufunc in (_BINARY | _OTHERS).items()
} | {divmod: np.divmod}


def _operator(function: Function, is_reflected: bool = False) -> Function:
    def method(self: Traced, *others: object) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        return self.owner.operate(function, operands)

    return method


def _in_place(name: str) -> Function:
    def method(self: TracedArray, other: object) -> Any:
        _BINARY[name](self, other, out=(self,))
        return self

    return method


def _define_operators() -> None:
    for name in (*_BINARY, *_OTHERS, "divmod"):
        function = getattr(operator, f"__{name}__", divmod)
        setattr(Traced, f"__{name}__", _operator(function))
        if name not in _OTHERS:
            setattr(Traced, f"__r{name}__", _operator(function, is_reflected=True))
        if name in _BINARY:
            setattr(TracedArray, f"__i{name}__", _in_place(name))
    for function in (round, math.floor, math.ceil, math.trunc):
        for kind in (TracedNumber, TracedScalar):
            setattr(kind, f"__{function.__name__}__", _operator(function))


_define_operators()
