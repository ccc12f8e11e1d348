"""`Batched`: an array that acts as one row, and computes all rows at once. `vmap` runs on these.

Forward functions and rules are ordinary NumPy calls. So once NumPy's basic functions have a batched
form, every op has one, a user's too. Whatever has no such form runs in a loop over the rows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autonn.core.access import value_of
from autonn.core.context import context
from autonn.core.dispatch import IMPLEMENTATIONS, ArrayMethods
from autonn.core.node import by_age, next_serial
from autonn.core.op import Op
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.types import Array, Params, Shape
from autonn.core.values import Tracer
from autonn.transforms.structure import Function, Tree, is_numeric, shape_of

# For a NumPy function, `form(batch, *args, **kwargs)`. It may return NotImplemented.
FORMS: dict[Any, Function] = {}

# For a forward function of ours that needs real memory, `form(batch, forward, *args, **params)`.
OP_FORMS: dict[Function, Function] = {}

# The functions that may return a view of their argument, and those that write into it.
_VIEWS = {
    np.array_split, np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays, np.dsplit,
    np.fliplr, np.flipud, np.hsplit, np.rot90, np.split, np.unstack, np.vsplit, np.einsum,
    np.linalg.matrix_transpose, np.linalg.diagonal,
}  # fmt: skip
_WRITERS = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}


class NeedsRows(TypeError):
    """What was asked of a batched value can only be done for one row at a time."""


class BatchedBranch(NeedsRows):
    """An `if` or `while` on a batched value."""


class Batch:
    """One call of `vmap`. Inside `with batch:` it is `context.trace`, and so sees every op."""

    def __init__(self, size: int, sums_products: bool = False) -> None:
        self.size = size
        self.serial = next_serial()  # of nested calls, the innermost is the youngest
        self.outer: Any = None  # the trace of an enclosing vmap or jit
        self.is_active = False
        self.needs_rows = False  # kept here, since NumPy may swallow or replace the exception
        self.has_copied_view = False  # after which a write might not reach all that it should
        self.looped_ops: set[Op] = set()  # those that have needed single rows
        self.sums_products = sums_products  # see `batched_products.Summed`
        self._composing: set[Function] = set()

    def __enter__(self) -> Batch:
        self.outer, context.trace, self.is_active = context.trace, self, True
        return self

    def __exit__(self, *exception: object) -> None:
        context.trace, self.is_active = self.outer, False

    def owns(self, thing: object) -> bool:
        return issubclass(type(thing), Batched) and thing.batch is self  # type: ignore[attr-defined]

    def wrap(self, rows: Array) -> Any:
        """A `Batched`, which goes wherever an array does."""
        return Batched(self, rows)

    def rows_of(self, thing: Any) -> Array:
        """All rows of `thing`, which is repeated if it is not batched."""
        if self.owns(thing):
            return thing.rows
        return np.broadcast_to(thing, (self.size, *np.shape(thing)))

    def repeated(self, thing: Any) -> Batched:
        return self.wrap(self.rows_of(thing))

    def aligned(self, thing: Any, rank: int) -> Any:
        """All rows of `thing`, in a shape that broadcasts against rows of this rank."""
        if not self.owns(thing):
            return thing
        added = rank - thing.ndim
        return thing.rows[(slice(None), *[None] * added)] if added > 0 else thing.rows

    def give_up(self, message: str, error: type[NeedsRows] = NeedsRows) -> NoReturn:
        """Leave it to the nearest op, or else to `vmap`, to loop over the rows."""
        self.needs_rows = True
        raise error(message)

    # NumPy's functions

    def apply(self, function: Function, args: Sequence[Any], kwargs: Params) -> Tree:
        """By the function's batched form, or else by its composition, or else in a loop."""
        if not self.is_active:
            raise RuntimeError(
                "This value is left over from a call of vmap that has ended. Return it from the "
                "mapped function, and do not keep it in a list, an attribute or .grad."
            )
        result = NotImplemented
        if function in FORMS:
            with suppress(TypeError):  # it may lack one of NumPy's options
                result = FORMS[function](self, *args, **kwargs)
        if self.needs_rows:
            self.give_up(f"{function.__name__} needs one row.")
        if result is not NotImplemented:
            return result
        if kwargs.get("out") is not None or function in _WRITERS:
            self.give_up(f"{function.__name__} writes into an array.")
        if function in IMPLEMENTATIONS and function not in self._composing:
            result = self._attempt(self._composed, function, args, kwargs)
        if result is not NotImplemented:
            return result
        return self.by_rows(function, args, kwargs)

    def _attempt(self, function: Function, /, *args: Any, **kwargs: Any) -> Tree:
        """The result, or NotImplemented. A real error comes up again in the loop."""
        needed_rows, self.needs_rows = self.needs_rows, False
        try:
            result = function(*args, **kwargs)
            return NotImplemented if self.needs_rows else result
        except Exception:
            return NotImplemented
        finally:
            self.needs_rows = needed_rows

    def _composed(self, function: Function, args: Sequence[Any], kwargs: Params) -> Tree:
        """Most functions are written for tensors in terms of basic ones, which serves us too."""
        self._composing.add(function)  # an op may call the very function that it implements
        try:
            if function in _VIEWS:
                return IMPLEMENTATIONS[function](*args, **kwargs)
            result = IMPLEMENTATIONS[function](*args, **kwargs)
            rows = map_leaves(lambda x: x.rows if self.owns(x) else None, (result, tuple(args)))
            self.has_copied_view |= _is_writeable_view(*rows)
            return map_leaves(lambda x: value_of(x).copy("K") if hasattr(x, "copy") else x, result)
        finally:
            self._composing.remove(function)

    def by_rows(self, function: Function, args: Sequence[Any], kwargs: Params) -> Tree:
        """Call `function` once for each row, and stack what it gives."""
        if not self.size:
            self.give_up("vmap got no rows, and this function has to run on at least one.")
        results = []
        for number in range(self.size):
            row = map_leaves(lambda x: x.rows[number] if self.owns(x) else x, (args, kwargs))  # noqa: B023
            with self.paused():
                results.append(function(*row[0], **row[1]))
        self.has_copied_view |= _is_writeable_view(results[-1], row)
        return rebuild(results[0], map(self._stacked, zip(*map(leaves, results), strict=True)))

    def _stacked(self, parts: Sequence[Any]) -> Any:
        if not is_numeric(parts[0]) and all(part is parts[0] for part in parts):
            return parts[0]
        if not is_numeric(parts[0]) or len(set(map(shape_of, parts))) > 1:
            self.give_up("The rows' results cannot be stacked.")
        return self.wrap(np.stack(parts))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For code that works on whole arrays, or on one real row."""
        inner, context.trace = context.trace, self.outer
        try:
            yield
        finally:
            context.trace = inner

    # What the engine asks of a trace

    def through(self, op: Op, function: Function) -> Function:
        """A forward function or a rule of `op`, for operands that may be batched."""
        plain = self.outer.through(op, function) if self.outer else function

        def batched(*args: Any, **params: Any) -> Tree:
            if not (any(map(self.owns, args)) or any(map(self.owns, leaves((args, params))))):
                return plain(*args, **params)
            if function in OP_FORMS:
                with self.paused():
                    return OP_FORMS[function](self, plain, *args, **params)
            # An op writes only into arrays of its own, so the caller's views do not matter.
            had_copied_view, self.has_copied_view = self.has_copied_view, False
            result = self._attempt(function, *args, **params)
            if result is NotImplemented:  # a plain array takes no batched index, and no write
                repeated = [self.repeated(x) if isinstance(x, np.ndarray) else x for x in args]
                result = self._attempt(function, *repeated, **params)
            self.has_copied_view = had_copied_view
            if result is not NotImplemented:
                return result
            self.looped_ops.add(op)
            return self.by_rows(plain, args, params)

        return batched

    def host_input(self, function: Function, args: Sequence[Any]) -> Batched | None:
        """A random draw, of which each row gets its own."""
        args = (self.size, function, *args)
        rows = self.outer.host_input(_draw_rows, args) if self.outer else _draw_rows(*args)
        return None if rows is None else self.wrap(rows)


def compiler_trace() -> Any:
    """The trace of the `jit` that is recording, behind any calls of `vmap`. Or else None."""
    trace = context.trace
    while isinstance(trace, Batch):
        trace = trace.outer
    return trace if hasattr(trace, "loop") and not trace.has_given_up else None


def _draw_rows(count: int, function: Function, *args: Any) -> Array | None:
    first = function(*args)
    if first is None:
        return None
    return np.stack([first, *(function(*args) for _ in range(count - 1))])[:count]


def _is_writeable_view(result: Tree, args: Tree) -> bool:
    views = [x for x in leaves(result) if type(x) is np.ndarray and x.flags.writeable]
    arrays = [x for x in leaves(args) if type(x) is np.ndarray]
    return any(np.may_share_memory(view, array) for view in views for array in arrays)


def _dispatch(function: Function, args: Sequence[Any], kwargs: Params, *operands: Any) -> Tree:
    """Hand a call to the innermost batch among its operands, unless a tensor comes first."""
    if any(isinstance(operand, Tensor) for operand in operands):
        return NotImplemented
    batches = [operand.batch for operand in operands if issubclass(type(operand), Batched)]
    if not batches:
        raise TypeError("NumPy functions take batched values alone or in lists and tuples.")
    return max(batches, key=by_age).apply(function, args, kwargs)


def _for_one_row(action: str, error: type[NeedsRows] = NeedsRows) -> Callable[..., NoReturn]:
    def refuse(self: Batched, *args: object, **kwargs: object) -> NoReturn:
        self.batch.apply(np.shape, (self,), {})  # which raises if its vmap has ended
        self.batch.give_up(f"{action} needs one row, but vmap runs on all rows at once.", error)

    return refuse


class Batched(Tracer, NDArrayOperatorsMixin, ArrayMethods):
    """`rows` has all rows, along its first axis. It may belong to an outer `vmap` or `jit`."""

    __slots__ = ("batch", "rows")

    def __init__(self, batch: Batch, rows: Array) -> None:
        self.batch, self.rows = batch, rows

    # So that `isinstance(x, np.ndarray)` takes the branch that it takes for one row.
    __class__ = property(lambda self: np.ndarray if self.ndim else self.dtype.type)

    @property
    def shape(self) -> Shape:
        return self.rows.shape[1:]

    @property
    def ndim(self) -> int:
        return self.rows.ndim - 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    @property
    def strides(self) -> Shape:
        """Those of a row that was computed alone, with no other rows between its elements."""
        between, *own = self.rows.strides
        count = max(self.batch.size, 1)
        span = abs(between) * count  # an axis with steps this long has all rows inside each step
        return tuple(step // count if abs(step) >= span > 0 else step for step in own)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Tree:
        operands = leaves((args, kwargs)) if kwargs or method == "at" else args
        return _dispatch(np.ufunc, (ufunc, method, *args), kwargs, *operands)

    def __array_function__(self, function: Function, types: object, args: Any, kwargs: Any) -> Tree:
        return _dispatch(function, args, kwargs, *leaves((args, kwargs)))

    def __getitem__(self, index: Any) -> Batched:
        index = map_leaves(value_of, index)
        return _dispatch(operator.getitem, (self, index), {}, self, *leaves(index))

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(values, Tensor):
            values = np.asarray(values) if values.requires_grad else value_of(values)
        args = (self, map_leaves(value_of, index), values)
        _dispatch(operator.setitem, args, {}, *leaves(args))

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Batched:
        converted = self.batch.apply(np.astype, (self, dtype), {"copy": copy})
        return converted if order == "K" else converted.copy(order)

    def moved(self, move: Callable[[Array, Shape], Array]) -> Batched:
        """`move(data, shape of its leading axes)`, which rearranges the elements of each row."""
        return Batched(self.batch, move(self.rows, (self.batch.size,)))

    def on_assign(self) -> NoReturn:
        raise TypeError(
            "Under vmap, each row would assign another value to the same tensor, as batch norm "
            "does to its running statistics. Call model.eval(), use GroupNorm or LayerNorm, or "
            "return the value from the function."
        )

    def setflags(self, write: bool) -> None:
        self.rows.setflags(write=write)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Batched]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"Batched({self.rows!r})"

    def __format__(self, spec: str) -> str:
        return _for_one_row("Formatting")(self) if spec else repr(self)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name in Batched.__slots__ or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        _for_one_row(f".{name}")(self)

    __bool__ = _for_one_row("A branch", BatchedBranch)
    __float__ = __complex__ = __int__ = __index__ = __round__ = _for_one_row("A Python number")
    __hash__ = __contains__ = _for_one_row("A lookup")
    __array__ = __reduce_ex__ = _for_one_row("A plain array")
