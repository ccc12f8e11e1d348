"""np.einsum. The gradient of one operand is another einsum, with it and the result exchanged."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.types import Array, Shape, Value
from autonn.ops.compose import operands_of
from autonn.ops.elementwise import cast, widened
from autonn.ops.layout import new_array, order_of
from autonn.ops.shape import strided_view

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's sublists


def _forward(*operands: Array, subscripts: str) -> Array:
    shapes = tuple([x.shape for x in operands])
    dtype, plans = np.result_type(*operands), _is_worth_planning(subscripts, shapes)
    return cast(np.einsum(subscripts, *map(widened, operands), optimize=plans), dtype)


@functools.lru_cache
def _is_worth_planning(subscripts: str, shapes: tuple[Shape, ...]) -> bool:
    """Whether NumPy's search for matrix products pays. It does not for a batch of tiny ones."""
    inputs, _, output = subscripts.partition("->")
    terms = inputs.split(",")
    work = math.prod(dict(zip("".join(terms), itertools.chain(*shapes), strict=True)).values())
    is_batch = set(output).intersection(*terms)
    return work > max(50_000, *map(math.prod, shapes if is_batch else [()]))


@functools.lru_cache
def _exchanged(subscripts: str, position: int) -> tuple[str, tuple[slice | None, ...]]:
    """The subscripts of an operand's gradient, and an index that gives it the axes that it lacks.

    A label that no other term has was summed over, so the gradient is the same all along it.
    """
    inputs, _, output = subscripts.partition("->")
    terms = [output, *inputs.split(",")]
    mine, others = terms.pop(position + 1), ",".join(terms)
    shared = "".join(label for label in mine if label in others)
    return f"{others}->{shared}", tuple(slice(None) if label in shared else None for label in mine)


def _rule(position: int, g: Value, out: Value, *operands: Value, subscripts: str) -> Value:
    others, (subscripts, lacking) = [g, *operands], _exchanged(subscripts, position)
    shape = others.pop(position + 1).shape
    gradient = _einsum(len(others))(*others, subscripts=subscripts)
    if gradient.shape == shape:
        return gradient
    gradient = gradient[lacking]
    return np.broadcast_to(gradient, np.broadcast_shapes(gradient.shape, shape))


@functools.cache
def _einsum(count: int) -> Op:
    rules = (functools.partial(_rule, position) for position in range(count))
    return Op("einsum", _forward, *rules, complex="holomorphic")


@functools.lru_cache
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with letters in place of an ellipsis."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"{subscripts!r} names {len(terms)} operand(s), but got {len(ranks)}.")
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if inputs.count(label) == 1)
    spare = "".join(label for label in _LETTERS if label not in subscripts)
    extras = [("..." in t) * (rank - len(t) + 3) for t, rank in zip(terms, ranks, strict=True)]
    batch = spare[: max(0, *extras)]
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, extras, strict=True)]
    if tuple(map(len, terms)) != ranks or (batch and "..." not in output):
        raise ValueError(f"{subscripts!r} does not fit operands with {ranks} axes.")
    return terms, output.replace("...", batch)


# Where a label repeats, einsum gives a view of the diagonal.
_diagonal = strided_view("diagonal", lambda x, subscripts: np.einsum(subscripts, x))


def _on_diagonals(x: Value, labels: str) -> tuple[Value, str]:
    """`x` and its labels, with each repeated label once."""
    distinct = "".join(dict.fromkeys(labels))
    return x if distinct == labels else _diagonal(x, subscripts=f"{labels}->{distinct}"), distinct


def _from_sublist(sublist: Sequence[int | EllipsisType]) -> str:
    return "".join(["..." if label is ... else _LETTERS[label] for label in sublist])


@implements(np.einsum)
def einsum(
    *args: Any, dtype: DTypeLike | None = None, order: Any = "K", optimize: Any = False
) -> Value:
    """`optimize` changes no value, and the op chooses for itself."""
    if isinstance(args[0], str):
        subscripts, arrays = args[0], args[1:]
    else:
        subscripts, arrays = ",".join(map(_from_sublist, args[1::2])), args[:-1:2]
        subscripts += f"->{_from_sublist(args[-1])}" if len(args) % 2 else ""
    given = operands_of(arrays, dtype)
    terms, output = _parse(subscripts, tuple(x.ndim for x in given))
    operands, labels = zip(*map(_on_diagonals, given, terms), strict=True)
    if len(operands) == 1 and sorted(output) == sorted(labels[0]):  # a view, in NumPy
        return np.transpose(operands[0], [labels[0].index(label) for label in output])
    result = _einsum(len(operands))(*operands, subscripts=f"{','.join(labels)}->{output}")
    # The op's plan may differ from NumPy's, so ask NumPy for the layout, on tiny arrays.
    tiny = np.einsum(subscripts, *map(_miniature, given), order=order, optimize=optimize)
    return new_array(result, order_of(tiny))


def _miniature(x: Value) -> Array:
    """Zeros with the layout of `x`, and at most two elements along each axis."""
    order = order_of(x)
    return np.zeros([min(x.shape[axis], 2) for axis in order]).transpose(np.argsort(order))
