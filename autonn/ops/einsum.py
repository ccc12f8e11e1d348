"""np.einsum. The gradient of one operand is another einsum, with it and the result exchanged."""

import functools
import itertools
import math
import string
from typing import Any

import numpy as np

from autonn.core.dispatch import implements
from autonn.core.op import Op
from autonn.core.values import Array
from autonn.ops.compose import operands_of
from autonn.ops.index import pick

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of NumPy's sublists


def _forward(*operands: Array, subscripts: str) -> Array:
    shapes = tuple([x.shape for x in operands])
    return np.einsum(subscripts, *operands, optimize=_is_worth_planning(subscripts, shapes))


@functools.lru_cache
def _is_worth_planning(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> bool:
    """Whether NumPy's search for matrix products pays. It does not for a batch of tiny ones."""
    inputs, _, output = subscripts.partition("->")
    terms = inputs.split(",")
    work = math.prod(dict(zip("".join(terms), itertools.chain(*shapes), strict=True)).values())
    is_batch = set(output).intersection(*terms)
    return work > max(50_000, *map(math.prod, shapes if is_batch else [()]))


@functools.lru_cache
def _exchanged(subscripts: str, position: int) -> tuple[str, tuple[Any, ...]]:
    """The subscripts of an operand's gradient, and an index that gives it the axes that it lacks.

    A label that no other term has was summed over, so the gradient is the same all along it.
    """
    inputs, _, output = subscripts.partition("->")
    terms = [output, *inputs.split(",")]
    mine, others = terms.pop(position + 1), ",".join(terms)
    shared = "".join(label for label in mine if label in others)
    return f"{others}->{shared}", tuple(slice(None) if label in shared else None for label in mine)


def _rule(position: int, g: Array, out: Array, *operands: Array, subscripts: str) -> Array:
    others, (subscripts, lacking) = [g, *operands], _exchanged(subscripts, position)
    shape = others.pop(position + 1).shape
    share = _einsum(len(others)).apply(others, {"subscripts": subscripts})
    if share.shape == shape:
        return share
    share = share[lacking]
    return np.broadcast_to(share, np.broadcast_shapes(share.shape, shape))


@functools.cache
def _einsum(count: int) -> Op:
    return Op("einsum", _forward, *(functools.partial(_rule, i) for i in range(count)))


@functools.lru_cache
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[list[str], str, bool]:
    """The labels of each operand and of the result, with letters in place of an ellipsis, and
    whether an operand repeats one."""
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
    return terms, output.replace("...", batch), any(len(set(term)) < len(term) for term in terms)


def _on_diagonals(x: Any, labels: str) -> tuple[Any, str]:
    """`x` and its labels, with each repeated label once."""
    sizes = dict(zip(labels, x.shape, strict=True))
    if len(sizes) == len(labels):
        return x, labels
    if tuple(map(sizes.get, labels)) != x.shape:
        raise ValueError(f"A repeated index in {labels!r} needs equal sizes, not shape {x.shape}.")
    grid = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
    return pick(x, tuple(map(grid.get, labels))), "".join(sizes)


def _from_sublist(sublist: Any) -> str:
    return "".join(["..." if label is ... else _LETTERS[label] for label in sublist])


@implements(np.einsum)
def einsum(*args: Any, dtype: Any = None, order: str = "K", optimize: Any = False) -> Any:
    """`order` and `optimize` change no value, and the op chooses for itself."""
    if isinstance(args[0], str):
        subscripts, arrays = args[0], args[1:]
    else:
        subscripts, arrays = ",".join(map(_from_sublist, args[1::2])), args[:-1:2]
        subscripts += f"->{_from_sublist(args[-1])}" if len(args) % 2 else ""
    operands = operands_of(arrays, dtype)
    labels, output, has_diagonals = _parse(subscripts, tuple([x.ndim for x in operands]))
    if has_diagonals:
        operands, labels = map(list, zip(*map(_on_diagonals, operands, labels), strict=True))
    if len(operands) == 1 and sorted(output) == sorted(labels[0]):  # a view, in NumPy
        return np.transpose(operands[0], [labels[0].index(label) for label in output])
    return _einsum(len(operands)).apply(operands, {"subscripts": f"{','.join(labels)}->{output}"})
