"""`vmap`: a function of one row, run on all rows at once."""

import itertools
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autonn.core.access import value_of
from autonn.core.tensor import Tensor
from autonn.core.types import Value
from autonn.ops.compose import moved
from autonn.transforms.batched import Batch, BatchedBranch, compiler_trace
from autonn.transforms.batched_graph import on_rows, repeated
from autonn.transforms.generators import watch_generators
from autonn.transforms.running import Transformed, protected, transforming, without_writes
from autonn.transforms.structure import (
    Function,
    Tree,
    argument_names,
    branches,
    is_numeric,
    is_setting,
    leaf_names,
    leaves,
    outline,
    rebuild,
    shape_of,
    without_labels,
)

# The modules that only hand `bool(x)` on, and so are not where a branch was written.
_PASSING_ON = (Batch.__module__, Tensor.__bool__.__module__)


def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """A function that calls `f` on each row of its arguments and stacks the results, but quickly.

    `in_axes` is the axis that holds the rows: one for all arguments, or a tuple with an entry for
    each. None passes an argument whole, and an entry may be nested like its argument. Keyword
    arguments go by their first axis. `out_axes` is where the results get their new axis.

    >>> an.vmap(np.dot, (0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
    array([21., 43.])
    """
    return Transformed("vmap", _vmap, f, in_axes, out_axes)


def _vmap(f: Function, in_axes: Tree, out_axes: Tree, /, *args: Tree, **kwargs: Tree) -> Tree:
    def names() -> list[str]:
        named = dict(zip(argument_names(f, len(args)), args, strict=True)) | kwargs
        return [path for name, tree in named.items() for path in leaf_names(tree, name)]

    axes = _axis_of_each_leaf(in_axes, args, "in_axes") + _axis_of_each_leaf(0, kwargs, "in_axes")
    whole, is_mapped = leaves((args, kwargs)), [axis is not None for axis in axes]
    sizes = {}
    for position, axis in enumerate(axes):
        if axis is not None:
            whole[position] = _rows_first(whole[position], axis, lambda: names()[position])  # noqa: B023
            sizes[position] = len(whole[position])
    size = _common_size(sizes, names)

    # jit notices other generators itself, and runs plain.
    batch, has_drawn = Batch(size), bool if compiler_trace() else watch_generators([f, *whole])

    def call(row: list[Any]) -> Tree:
        row_args, row_kwargs = rebuild((args, kwargs), row)
        with transforming:
            return f(*row_args, **row_kwargs)

    def guarded(*row: Tree) -> Tree:
        result = without_writes("vmap", call, list(map(protected, row)))
        batch.needs_rows |= batch.is_active and has_drawn()
        return result

    def check(error: Exception) -> None:
        if _is_own_branch(error):
            mapped = ", ".join(itertools.compress(names(), is_mapped))
            raise TypeError(
                "The function of vmap branches on a value that differs from row to row of "
                f"{mapped}. Choose with np.where(condition, a, b), or give the argument that "
                "decides None in in_axes."
            ) from error

    result, were_batched = on_rows(batch, guarded, whole, is_mapped, check)
    places = _axis_of_each_leaf(out_axes, result, "out_axes")
    parts = zip(leaves(result), were_batched, places, leaf_names(result, "result"), strict=True)
    return rebuild(result, (_placed(size, *part) for part in parts))


def _axis_of_each_leaf(axes: Tree, tree: Tree, role: str) -> list[int | None]:
    """`axes` is nested like the outer part of `tree`, and each entry holds for all below it."""
    parts, entries = branches(tree), branches(axes)
    if axes is None or isinstance(axes, int | np.integer):
        if parts is None:
            return [None if axes is None else int(axes)]
        entries = {key: None if is_setting(tree, key) else axes for key in parts}
    if parts is None or entries is None or parts.keys() != entries.keys():
        raise ValueError(
            f"{role} has {axes!r} for {outline(tree)}. Give an integer or None, or nest those "
            "in the same way, with one entry for each argument or result."
        )
    return [axis for key in parts for axis in _axis_of_each_leaf(entries[key], parts[key], role)]


def _common_size(sizes: dict[int, int], names: Callable[[], list[str]]) -> int:
    if not sizes:
        raise ValueError("vmap has nothing to take rows from. Give an array an axis in in_axes.")
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{names()[position]} has {size}" for position, size in sizes.items())
        raise ValueError(
            f"vmap got unequal batch sizes: {listed}. In in_axes, give each argument the axis "
            "that holds its rows, or None if all rows share it."
        )
    return sizes.popitem()[1]


def _rows_first(leaf: Tree, axis: int, name: Callable[[], str]) -> Value:
    x = without_labels(leaf)
    if not -len(shape_of(x)) <= axis < len(shape_of(x)):
        what = f"has shape {shape_of(x)}" if is_numeric(x) else f"is a {type(x).__name__}"
        raise ValueError(
            f"vmap takes rows along axis {axis} of {name()}, which {what}. To pass it whole, give "
            "it None in in_axes. Make a list of rows one array with np.array."
        )
    x = moved(x, axis, 0)
    # Rows must not interleave in memory, or a `reshape` could copy where one row's would not.
    if x.ndim > 2:
        between, *own = map(abs, value_of(x).strides)
        if between < max(own):
            order = [0, *(1 + np.argsort(np.negative(own), kind="stable")).tolist()]
            x = x.transpose(order).copy().transpose(np.argsort(order).tolist())
    return x


def _is_own_branch(error: Exception) -> bool:
    """Whether the user's function branched. If a library or an op's rule did, vmap loops."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    callers = [name for name in modules if name not in _PASSING_ON]
    is_library = callers[-1].partition(".")[0] in ("autonn", "numpy", "scipy")
    return type(error) is BatchedBranch and not is_library and "autonn.core.backward" not in modules


def _placed(size: int, leaf: Any, was_batched: bool, axis: int | None, name: str) -> Any:
    if axis is None and was_batched:
        raise ValueError(f"out_axes is None for {name}, which differs by row. Give it an axis.")
    if axis is None or not is_numeric(leaf):
        return leaf
    if not was_batched:
        leaf = repeated(leaf, size).copy()
    elif type(leaf) is np.ndarray and not leaf.flags.writeable:
        leaf = leaf.copy()
    return moved(leaf, 0, normalize_axis_index(axis, leaf.ndim, "out_axes"))
