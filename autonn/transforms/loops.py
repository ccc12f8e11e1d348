"""`scan`: a loop that carries a state from step to step."""

import operator

from autonn.transforms.loop_op import run_loop
from autonn.transforms.structure import (
    Function,
    Tree,
    leaf_names,
    leaves,
    map_leaves,
    shape_of,
    without_labels,
)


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
    init, xs = map_leaves(without_labels, init), map_leaves(without_labels, xs)
    return run_loop(f, init, xs, _count_steps(xs, length), bool(reverse))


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
