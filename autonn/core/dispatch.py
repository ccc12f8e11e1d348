"""How operators, methods and NumPy's own functions find the ops. `autonn.ops` fills the tables."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys are NumPy's functions, `operator.getitem` and `setitem`, `np.ufunc` for a ufunc with options
# (in ops/ufuncs.py), and `Sparse` and `np.flatiter` (in ops/index.py).
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}

# Functions whose result has no gradient to lose, such as comparisons and argmax.
GRADIENT_FREE: set[Any] = set()

# For another library's module of ufuncs, our module that has their rules. It loads on first use.
EXTENSIONS: dict[str, str] = {}


def load_extension_for(ufunc: np.ufunc) -> None:
    for theirs, ours in EXTENSIONS.items():
        if getattr(sys.modules.get(theirs), ufunc.__name__, None) is ufunc:
            importlib.import_module(ours)


def implements(*functions: Any) -> Callable[[Function], Function]:
    """Make the decorated function what `functions` do when they are given a tensor."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def name_of(function: Any) -> str:
    """What follows `np.` in a function's name, such as sin, linalg.inv or add.reduce."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{owner.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    method.__doc__ = f"The same as `np.{function.__name__}`."
    return method


def unpack_shape(sizes: tuple[Any, ...]) -> Any:
    """Accept both f(2, 3) and f((2, 3))."""
    return sizes[0] if len(sizes) == 1 else sizes


class ArrayMethods:
    """ndarray's methods, each as a call of the NumPy function that does the same."""

    __slots__ = ()

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    choose = _method(np.choose)
    conj = _method(np.conj)
    conjugate = _method(np.conjugate)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    put = _method(np.put)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace: Any = _method(np.trace)
    var = _method(np.var)
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real = property(_method(np.real))
    imag = property(_method(np.imag))
    flat = property(_method(np.ravel))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)

    def clip(self: Any, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Any:
        """The same as `np.clip`."""
        return np.clip(self, min, max, *args, **kwargs)

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
        """The same as `np.compress`."""
        return np.compress(condition, self, *args, **kwargs)

    def copy(self: Any, order: Any = "C") -> Any:
        """The same as `np.copy`."""
        return np.copy(self, order)

    def fill(self: Any, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        """`np.sort`, in place."""
        self[...] = np.sort(self, *args, **kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        """`np.partition`, in place."""
        self[...] = np.partition(self, *args, **kwargs)

    def flatten(self: Any, order: str = "C") -> Any:
        """A copy with one axis."""
        if isinstance(order, int):
            raise TypeError("flatten joins all axes. To keep the first, use .reshape(len(t), -1).")
        return (self.ravel() if order == "C" else self.ravel(order)).copy()

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        """The same as `np.reshape`."""
        return np.reshape(self, unpack_shape(shape), **kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        """The same as `np.transpose`."""
        return np.transpose(self, unpack_shape(axes) if axes else None)
