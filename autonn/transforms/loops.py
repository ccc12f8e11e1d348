"""`scan`: a loop that carries a state from step to step."""

import operator
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.values import Tracer
from autonn.transforms.carry import Step, protected, shape_of
from autonn.transforms.structure import Function, Tree, leaf_names, leaves, map_leaves, rebuild


def scan(
    f: Function, init: Tree, xs: Tree = None, length: int | None = None, reverse: bool = False
) -> tuple[Tree, Tree]:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`. Return the last carry, and all `y`.

    `init` is the first carry. It, `xs` and `y` may each be nested, or None. Without `xs`, `length`
    gives the number of steps. With `reverse`, the last row comes first, and `y` still lines up with
    `xs`. Under `jit` the loop is native, and compiles as quickly at any length.

    >>> an.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    init, xs = map_leaves(_without_labels, init), map_leaves(_without_labels, xs)
    length = _count_steps(xs, length)
    step, carry, sequences = Step(f, init, xs), leaves(init), list(map(protected, leaves(xs)))
    if length == 0:
        ys = _no_rows(step, carry, sequences)
    else:
        carry, ys = _loop(step, carry, sequences, range(length)[:: -1 if reverse else 1])
    return rebuild(init, map(_owned, carry)), rebuild(step.first_y, ys)


def _without_labels(leaf: Any) -> Any:
    """A pandas object or a range as an array, whose rows go by position."""
    is_array = isinstance(leaf, Tensor | Tracer | np.ndarray | np.generic)
    is_data = hasattr(type(leaf), "__array__") or type(leaf) is range
    return np.asarray(leaf) if is_data and not is_array else leaf


def _count_steps(xs: Tree, length: int | None) -> int:
    lengths = {} if length is None else {"length": operator.index(length)}
    for name, leaf in zip(leaf_names(xs, "xs"), leaves(xs), strict=True):
        if not shape_of(leaf):
            raise ValueError(
                f"scan takes rows from {name}, which has no axis. Make a list of numbers one "
                "array with np.array, and let the function close over what is the same at every "
                "step."
            )
        lengths[name] = len(leaf)
    if not lengths:
        raise ValueError("scan needs xs to take rows from, or else the number of steps as length=.")
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {count}" for name, count in lengths.items())
        raise ValueError(
            f"scan got unequal numbers of steps: {listed}. Put the steps on the first axis of "
            "each, and let the function close over what is the same at every step."
        )
    count = lengths.popitem()[1]
    if count < 0:
        raise ValueError(f"The length of a scan is 0 or more, not {count}.")
    return count


def _loop(
    step: Step, carry: list[Any], sequences: list[Any], order: range
) -> tuple[list[Any], list[Any]]:
    rows = []
    for index in order:
        carry, y = step(carry, [sequence[index] for sequence in sequences])
        rows.append(y)
    return carry, [np.stack(parts[:: order.step]) for parts in zip(*rows, strict=True)]


def _no_rows(step: Step, carry: list[Any], sequences: list[Any]) -> list[Any]:
    """With no step to take, a trial on zeros tells the shapes of `y`."""
    with np.errstate(all="ignore"):
        _, y = step(carry, [np.zeros(x.shape[1:], x.dtype) for x in sequences])
    return [np.stack([leaf])[:0] for leaf in y]


def _owned(leaf: Any) -> Any:
    """A carry that passed straight through is still read-only."""
    return leaf.copy() if type(leaf) is np.ndarray and not leaf.flags.writeable else leaf
