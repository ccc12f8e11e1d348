"""The stand-in for an array: it computes as usual, and has the trace take notes."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autonn.compiler.kernels import moves, primitives
from autonn.compiler.kernels.program import Spec, Value
from autonn.compiler.tracing.proxies import is_python_number, with_dynamic_parts
from autonn.core.context import context
from autonn.core.dispatch import ArrayMethods
from autonn.core.tensor import Tensor
from autonn.core.trees import map_leaves
from autonn.core.values import Array, Tracer

if TYPE_CHECKING:
    from autonn.compiler.tracing.trace import Trace

_ARITHMETIC = {np.add, np.subtract, np.multiply, np.divide, np.power, np.negative}
_WRITERS = {np.copyto, np.put, np.putmask, np.place, np.fill_diagonal, np.put_along_axis}
_AS_NUMBER = (
    "Reading a value as a Python number cannot be compiled: later calls would reuse this one. "
    "Keep it a tensor or an array, or return it and read it outside the function."
)
_AS_ARRAY = (
    "Turning traced data into a plain array cannot be compiled: later calls would reuse this "
    "one. For X[index], make X outside the function, or make it a Tensor."
)
_NEW_ARRAY = "Make a new array: for `a += b`, write `a = a + b`."


def _on_copy(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function that writes into its first argument, as one that returns a changed copy."""

    @functools.wraps(function)
    def changed_copy(array: Array, *args: Any, **kwargs: Any) -> Array:
        array = array.copy()
        function(array, *args, **kwargs)
        return array

    return changed_copy


def _needs_data(convert: Callable[..., Any], message: str) -> Callable[..., Any]:
    """A method that would bake this call's data into the program."""
    return lambda self, *args, **kwargs: convert(self.tracer.known(self, message), *args, **kwargs)


class Traced(Tracer, NDArrayOperatorsMixin, ArrayMethods):
    """An array being traced: `concrete` is its data now, and `value` its place in the program.

    `origin` is the call that made a view, and `views` are those that were made of this array.
    `loans` are the plain views of it that libraries were given.
    """

    __slots__ = (
        "__weakref__", "concrete", "is_locked", "loans", "origin", "tracer", "value", "views",
    )  # fmt: skip

    value: Value

    def __init__(self, trace: Trace, value: Value | None, concrete: Any) -> None:
        self.tracer, self.concrete, self.is_locked = trace, concrete, False
        self.origin: tuple[Callable[..., Any], Any, Any] | None = None
        self.views: list[weakref.ref[Traced]] = []
        self.loans: tuple[weakref.ref[Any], ...] = ()
        if value is not None:  # else it is captured, and becomes an input if it is ever used
            self.value = value

    # So that `isinstance(x, np.ndarray)` takes the branch that it takes without jit.
    __class__ = property(lambda self: type(self.concrete))

    shape = property(operator.attrgetter("value.shape"))
    dtype = property(operator.attrgetter("value.dtype"))
    strides = property(operator.attrgetter("concrete.strides"))
    size = property(operator.attrgetter("value.size"))
    ndim = property(lambda self: len(self.value.shape))
    flat = property(lambda self: self.flatten().locked())

    # Computing

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        for arg in args:
            if isinstance(arg, Tensor):
                return NotImplemented
        if method == "at" or "out" in kwargs:
            return self._write(function, args, kwargs)
        result = self.tracer.apply(function, args, kwargs)
        # A rate is a Python float, and arithmetic must leave it one, or float32 would be lost.
        is_rate = type(self.concrete) is float and type(result) is Traced
        if is_rate and function in _ARITHMETIC and all(map(is_python_number, args)):
            result.concrete = float(result.concrete)
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        if function is np.nan_to_num and not kwargs.pop("copy", True):
            return self._become(self.tracer.apply(function, args, kwargs))
        if kwargs.get("out") is not None or function in _WRITERS:
            return self._write(function, args, kwargs)
        return self.tracer.apply(function, args, kwargs)

    def __pow__(self, exponent: Any) -> Any:
        # ndarray takes this shortcut too, and for booleans it gives another dtype.
        is_square = (
            isinstance(self.concrete, np.ndarray) and type(exponent) is int and exponent == 2
        )
        return np.square(self) if is_square else np.power(self, exponent)

    def __getitem__(self, index: Any) -> Traced:
        index = _without_tensors(index)
        dynamic = with_dynamic_parts(index, self.shape)
        result = self.tracer.apply(operator.getitem, (self, dynamic), {})
        if dynamic is not index and isinstance(result.concrete, np.ndarray):
            result.become_view(operator.getitem, (self, index), {})
        return result

    def astype(self, dtype: Any, order: str = "K", copy: bool = True, **options: Any) -> Traced:
        if options:
            self.concrete.astype(dtype, **options)  # NumPy's own errors
        if not copy and self.dtype == dtype:
            return self
        return self.tracer.apply(primitives.astype, (self, np.dtype(dtype)), {})

    def copy(self, order: Any = "C") -> Any:
        return np.copy(self) if isinstance(self.concrete, np.ndarray) else self

    __copy__ = __deepcopy__ = copy

    def view(self, *args: Any, **kwargs: Any) -> Traced:
        return self.tracer.apply(type(self.concrete).view, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "value":
            self.value = self.tracer.captured_input(self)
            return self.value
        if name.startswith("_") or not hasattr(self.concrete, name):
            raise AttributeError(f"{type(self.concrete).__name__} has no attribute {name!r}")
        message = f".{name} of a traced array cannot be compiled. Use a NumPy function."
        if name == "resize" and context.trace is self.tracer:  # it works on read-only arrays too
            self.tracer.refuse(message)
        return getattr(self.tracer.known(self, message), name)

    # Writing. A program's values never change, so the stand-in moves on to a new one.

    def _write(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Call a function that writes into `out`, or else into its first argument."""
        if context.trace is not self.tracer:
            return self.tracer.apply(function, args, kwargs)
        out = kwargs.pop("out", None)
        (target, *others) = out if type(out) is tuple else [args[0] if out is None else out]
        if type(target) is not Traced or others:
            self.tracer.refuse(
                f"Writing traced data into an existing array cannot be compiled. {_NEW_ARRAY}"
            )
        if out is None:
            target._become(self.tracer.apply(_on_copy(function), args, kwargs))
            return None
        where = kwargs.pop("where", True) if isinstance(function, np.ufunc) else True
        with nullcontext() if where is True else np.errstate(all="ignore"):
            result = self.tracer.apply(function, args, kwargs)
        if not isinstance(target.concrete, np.ndarray):
            return result  # for a scalar, `a += b` is `a = a + b`
        if Spec(result.shape, result.dtype) != Spec(target.shape, target.dtype) or not result.shape:
            casting = kwargs.get("casting", "same_kind")
            np.copyto(np.empty_like(target.concrete), result.concrete, casting)  # NumPy's errors
            result = np.broadcast_to(result.astype(target.dtype), target.shape).copy()
        return target._become(result if where is True else np.where(where, result, target))

    def __setitem__(self, index: Any, items: Any) -> None:
        if context.trace is not self.tracer:
            self.tracer.apply(operator.setitem, (self, index, items), {})
            return
        index, items = _without_tensors((index, items))
        index = with_dynamic_parts(index, self.shape)
        self._become(self.tracer.apply(moves.with_items, (self, index, items), {}))

    def _become(self, other: Traced) -> Traced:
        if self.is_locked or (self.origin and self.origin[0] is not operator.getitem):
            self.tracer.refuse(
                "Changing an argument, a captured array or a reshaped view in place cannot be "
                f"compiled. {_NEW_ARRAY}"
            )
        if any(loan() is not None for loan in self.loans):
            self.tracer.refuse(
                "Changing an array in place while a library holds a view of it, as from "
                f"as_strided, cannot be compiled. {_NEW_ARRAY}"
            )
        if self.origin:
            parent, index = self.origin[1]
            parent[index] = other
        else:
            self._follow(other._laid_out_as(self.concrete))
        return self

    def _laid_out_as(self, array: Any) -> Traced:
        """A write keeps the order in memory, which decides whether `reshape` makes a view."""
        if self.concrete.strides == array.strides:
            return self
        data = np.empty_like(array)
        data[...] = self.concrete
        return Traced(self.tracer, self.value, data)

    def _follow(self, other: Traced) -> None:
        """Take the value of `other`, and let the views of this array show it."""
        self.value, self.concrete = other.value, other.concrete
        views, self.views = [view for ref in self.views if (view := ref()) is not None], []
        for view in views:
            function, args, kwargs = view.origin  # type: ignore[misc]
            view._follow(function(*args, **kwargs))
        self.views = list(map(weakref.ref, views))

    def become_view(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Note that in NumPy, this shares its memory with `args[0]`."""
        self.origin = function, args, kwargs
        args[0].views.append(weakref.ref(self))

    def setflags(self, write: bool) -> None:
        self.is_locked |= not write

    def locked(self) -> Traced:
        self.is_locked = True
        return self

    # Leaving the trace

    def __len__(self) -> int:
        return self.shape[0] if self.shape else len(self.concrete)

    def __iter__(self) -> Iterator[Traced]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return self._shown(repr)

    def __str__(self) -> str:
        return self._shown(str)

    def _shown(self, show: Callable[[Any], str]) -> str:
        if self.tracer.pin(self):
            return show(self.concrete)
        self.tracer.refuse_text()
        return f"<traced {Spec(self.shape, self.dtype)}>"

    def __format__(self, spec: str) -> str:
        return self._formatted(spec) if spec else str(self)

    __bool__ = _needs_data(
        bool,
        "A branch on a value cannot be compiled: later calls would take this call's branch. "
        "Multiply by a mask, as in (x > 0) * x, or branch outside the function.",
    )
    __float__, __int__ = _needs_data(float, _AS_NUMBER), _needs_data(int, _AS_NUMBER)
    __round__, _formatted = _needs_data(round, _AS_NUMBER), _needs_data(format, _AS_NUMBER)
    __hash__ = _needs_data(hash, _AS_NUMBER)
    __contains__ = _needs_data(operator.contains, _AS_NUMBER)
    __reduce_ex__ = _needs_data(lambda data, protocol: data.__reduce_ex__(protocol), _AS_NUMBER)
    item = _needs_data(lambda data, *index: data.item(*index), _AS_NUMBER)
    tolist = _needs_data(operator.methodcaller("tolist"), _AS_NUMBER)
    __index__ = _needs_data(
        operator.index,
        "Traced data cannot index a plain array or a list, or set a count, a slice or a shape. "
        "For X[index], make X outside the function, or make it a Tensor.",
    )

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        """The data, read-only, where a copy would lose a library's writes."""
        data, whole = self.tracer.known(self, _AS_ARRAY), self
        if context.trace is self.tracer and isinstance(data, np.ndarray):
            while whole.origin:
                whole = whole.origin[1][0]
            data = np.lib.stride_tricks.as_strided(data)  # which lives as long as any view of it
            whole.loans += (weakref.ref(data),)
        return np.asarray(data, *args, **kwargs)


def _without_tensors(tree: Any) -> Any:
    action = "Putting a tensor into an array"
    return map_leaves(lambda x: x._escape(action) if isinstance(x, Tensor) else x, tree)
