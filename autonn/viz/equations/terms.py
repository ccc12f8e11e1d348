"""Turning a rule into a formula, by running it on arrays that note what is done to them."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from autonn.core.context import context
from autonn.core.dispatch import ArrayMethods, name_of
from autonn.core.op import Op
from autonn.core.trees import builder_of, leaves, map_leaves
from autonn.core.types import Array
from autonn.core.values import Tracer
from autonn.ops.linalg import matmul, matmul_transposed
from autonn.viz.graph.names import Name

# A `Name`, a `Call`, a constant, or a tuple or list of terms.
Term: TypeAlias = Any

# These read better as what their forward does, such as x Wᵀ, than under their own names.
_WRITTEN_OUT = {
    "add", "sub", "hadamard", "scale", "divide", "power", "negative", "square", "matmul", "slice",
    "gather", "transpose", "reshape", "broadcast_to", "sum", "zero_where", "astype", "copy",
    "diagonal", "dropout", "kink", "no_slope_where", "unless_turning",
}  # fmt: skip


@dataclass(eq=False)
class Call:
    function: str
    args: tuple[Term, ...]
    options: dict[str, Term] = field(default_factory=dict)


class Symbol(Tracer, ArrayMethods, NDArrayOperatorsMixin):
    """An array, and the term that says how it was computed."""

    def __init__(self, value: Array | float, term: Term) -> None:
        self.value, self.term = np.asarray(value), term
        self.shape, self.ndim, self.size = self.value.shape, self.value.ndim, self.value.size
        self.dtype = self.value.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "at":
            self.__array__()
        target = options.pop("out", None)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        result = apply(name, getattr(ufunc, method), args, options)
        if target:  # as in `total += x`. A plain array cannot take a term, and raises.
            target[0].value, target[0].term = result.value, result.term
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return apply(name_of(function), function, args, options)

    def __getitem__(self, index: Any) -> Any:
        return apply("index", operator.getitem, (self, index), {})

    def __len__(self) -> int:
        return len(self.value)

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        is_silent = np.dtype(dtype).kind in "fc"  # a formula has no precision
        term = self.term if is_silent else Call("astype", (self.term, np.dtype(dtype)))
        return Symbol(self.value.astype(dtype), term)

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError("A formula cannot follow a value into a plain array or a Python branch.")

    __bool__ = __array__


def value_of(thing: Any) -> Any:
    return thing.value if isinstance(thing, Symbol) else thing


def term_of(thing: Any) -> Term:
    return thing.term if isinstance(thing, Symbol) else thing


def names_in(term: Term) -> Iterator[Name]:
    if isinstance(term, Name):
        yield term
    elif isinstance(term, Call):
        yield from names_in((*term.args, *term.options.values()))
    elif isinstance(term, tuple | list):
        for part in term:
            yield from names_in(part)


def apply(name: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    """Call `function` on the values, and give the result the term `name(*args, **options)`."""
    result = function(*map_leaves(value_of, args), **map_leaves(value_of, options))
    call = Call(name, map_leaves(term_of, tuple(args)), map_leaves(term_of, options))
    # A result that nothing used has zeros for its gradient, and those terms drop out.
    if name in ("multiply", "divide", "matmul") and any(map(_is_zeros, args)) and not result.any():
        return np.asarray(result)
    for kept, dropped in {"add": (args, args[::-1]), "subtract": (args,)}.get(name, ()):
        if _is_zeros(dropped) and np.shape(kept) == result.shape:
            return kept
    if _is_array(result):
        return Symbol(result, _simplified(call, map_leaves(value_of, args), result))
    if (build := builder_of(result)) and all(map(_is_array, result)):
        return build([Symbol(x, Call("index", (call, k))) for k, x in enumerate(result)])
    if name not in ("shape", "ndim", "size", "result_type"):
        raise TypeError(f"A formula cannot follow a value through {name}.")
    return result


def _is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | np.generic)


def _is_zeros(thing: object) -> bool:
    return isinstance(thing, np.ndarray) and not thing.any()


def is_number(term: Term) -> bool:
    return isinstance(term, int | float | np.generic | np.ndarray) and np.ndim(term) == 0


def _is(term: Term, number: int) -> bool:
    return is_number(term) and bool(term == number)


def _simplified(call: Call, values: Any, result: Array) -> Term:
    """What a person would write: no factor of 1, no reshape to the same shape, ᵀ and Σ."""
    name, args = call.function, call.args
    if not args:
        return call
    first, value = args[0], values[0]
    if result.ndim == 0 and all(map(is_number, args)):
        return result[()]
    if name == "multiply":
        if _is(first, 1) or _is(args[1], 1):
            return args[1] if _is(first, 1) else first
        if _is(first, -1):
            return Call("negative", args[1:])
        is_scaling = np.ndim(value) == 0 or np.ndim(values[1]) == 0
        factors = args[::-1] if is_number(args[1]) else args
        return Call("scale" if is_scaling else name, factors)
    if name == "divide" and _is(args[1], 1):
        return first
    if name == "negative" and isinstance(first, Call) and first.function == "negative":
        return first.args[0]
    if name == "conjugate" and isinstance(first, Call) and first.function in ("multiply", "scale"):
        return Call(first.function, tuple(map(_conjugate, first.args)))
    if name == "square":
        return Call("power", (first, 2))
    if name == "power" and _is(args[1], 1):
        return first
    if name in ("reshape", "broadcast_to", "copy") and np.shape(value) == result.shape:
        return first
    if name == "matrix_transpose" or (name == "transpose" and _swaps_last_axes(value, call)):
        return _transposed(first)
    if name == "reshape" and isinstance(first, Call) and first.function == "reshape":
        return call if first.options or call.options else Call(name, (first.args[0], *args[1:]))
    if name in ("sum", "add.reduce"):
        return _sum(call, np.ndim(value), result.ndim)
    return call


def _transposed(term: Term) -> Term:
    return term.args[0] if isinstance(term, Call) and term.function == "T" else Call("T", (term,))


def _conjugate(term: Term) -> Term:
    if isinstance(term, Call) and term.function == "conjugate":
        return term.args[0]
    return np.conjugate(term) if is_number(term) else Call("conjugate", (term,))


def _swaps_last_axes(value: Array, call: Call) -> bool:
    count = np.ndim(value)
    axes = call.args[1] if len(call.args) > 1 else call.options.get("axes")
    order = list(range(count))[::-1] if axes is None else np.ravel(axes).tolist()
    return order == [*range(count - 2), count - 1, count - 2]


def _sum(call: Call, ndim: int, result_ndim: int) -> Term:
    term, *rest = call.args
    axis = call.options.get("axis", rest[0] if rest else None if call.function == "sum" else 0)
    if call.options.keys() - {"axis", "dtype", "keepdims"}:
        return call
    axes = tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)
    if not axes:
        return term
    if result_ndim == 0:
        return Call("Σ", (term,))
    if axes == (0,) and (ndim, result_ndim) == (2, 1):
        return Call("Σ_rows", (term,))
    options = {"axis": axes[0] if len(axes) == 1 else axes, "keepdims": result_ndim == ndim}
    return Call("sum", (term,), options)


class _OpNoter:
    """Takes the place of jit's tracer, so that an op that a rule calls appears by its name."""

    def through(self, op: Op, forward: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **params: Any) -> Any:
            value = forward(*map_leaves(value_of, args), **map_leaves(value_of, params))
            if not any(isinstance(leaf, Symbol) for leaf in leaves((args, params))):
                return value
            term = op_term(op, args, params, params, op.name)
            if isinstance(value, tuple):
                return tuple(Symbol(x, Call("index", (term, k))) for k, x in enumerate(value))
            return Symbol(value, term)

        return noted

    def host_input(self, function: Callable[..., Any], args: Any) -> Any:
        return function(*args)


@contextmanager
def noting_ops() -> Iterator[None]:
    outer, context.trace = context.trace, _OpNoter()
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        context.trace = outer


def op_term(
    op: Op, operands: Any, params: dict[str, Any], shown: dict[str, Any], name: str
) -> Term:
    """The term for a call of `op` under this `name`, with the `shown` ones of its params."""
    if op in (matmul, matmul_transposed):  # their forward functions reshape a batch, for speed
        a, b = map(term_of, operands)
        return Call("matmul", (a, _transposed(b) if op is matmul_transposed else b))
    if name in _WRITTEN_OUT:
        with suppress(Exception):  # a custom op may have the same name, and do anything
            return term_of(op.forward(*operands, **params))
    options = map_leaves(term_of, shown)
    if op.name == "scatter_add" and len(operands) == 1:
        options = {"index": options["indices"][0], "shape": options["shape"]}
    if "index" in options:  # slices can be written only between square brackets
        options["index"] = Call("index", (Name("at"), options["index"]))
    elif op.name == "scatter_add":
        options["indices"] = tuple(Call("index", (Name("at"), x)) for x in options["indices"])
    return Call(name, map_leaves(term_of, tuple(operands)), options)
