"""The data that `fit` is given: checked once, and then cut into batches."""

import inspect
from collections.abc import Callable, Iterator, Sized
from typing import Any

import numpy as np

from autonn.core.values import Array
from autonn.ops.compose import plain

BLOCK_BYTES = 2**20  # shuffled rows are copied this much at a time
_SEVERAL = "several inputs go in a tuple, x=(a, b), with an argument of forward() for each."


class Data:
    """The model's inputs and then the target, as arrays with one row for each sample."""

    def __init__(self, arrays: list[Array], batch_size: int) -> None:
        self.arrays, self.rows, self.batch_size = arrays, len(arrays[0]), batch_size
        full, self.last = divmod(self.rows, batch_size)
        if self.last == 1 and full:  # batch norm cannot train on one row, so it joins the others
            full, self.last = full - 1, batch_size + 1
        self.sizes = np.repeat([batch_size, self.last], [full, self.last > 0])  # of the batches
        batch_bytes = batch_size * sum(array[:1].nbytes for array in arrays)
        self.block_rows = batch_size * (1 + BLOCK_BYTES // (batch_bytes + 1))

    def blocks(self, order: Array | None = None) -> Iterator[list[Array]]:
        """The rows in `order`, as stacks of equal batches: (batches, rows of a batch, ...)."""
        end, length = self.rows - self.last, self.rows if order is None else self.block_rows
        for start in range(0, end, length):
            yield self._block(order, slice(start, min(start + length, end)), self.batch_size)
        if self.last:
            yield self._block(order, slice(end, self.rows), self.last)

    def _block(self, order: Array | None, rows: slice, size: int) -> list[Array]:
        parts = [x[rows] if order is None else x.take(order[rows], axis=0) for x in self.arrays]
        return [part.reshape(len(part) // size, size, *part.shape[1:]) for part in parts]

    def means(self, losses: list[Any]) -> list[float]:
        """The mean loss of each epoch, from lists of its batches' losses."""
        by_epoch = np.concatenate(losses).reshape(-1, len(self.sizes))
        return ((by_epoch * self.sizes).sum(axis=1) / self.rows).tolist()


def checked_data(
    forward: Callable[..., Any], x: Any, y: Any, validation: Any, batch_size: int | None
) -> tuple[Data, Data | None]:
    """The training data, and the validation data if there is any."""
    is_several = _has_several_inputs(forward, x, y)
    ours = _named_parts(is_several, x, y)
    arrays = _arrays(ours)
    training = Data(arrays, int(batch_size or len(arrays[0])))
    if validation is None:
        return training, None
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise TypeError("validation is a pair, (x, y), of rows that are not trained on.")
    theirs = _named_parts(is_several, validation[0], validation[1])
    if len(ours) != len(theirs):
        raise ValueError(f"Training has {list(ours)}, but validation has {list(theirs)}.")
    for name, *tables in zip(ours, ours.values(), theirs.values(), strict=True):
        columns = [list(getattr(table, "columns", ())) for table in tables]
        if all(columns) and columns[0] != columns[1]:
            raise ValueError(
                f"{name} has the columns {columns[0]}, but validation {name} has {columns[1]}. "
                "Select the same ones, in the same order."
            )
    arrays = _arrays({f"validation {name}": part for name, part in theirs.items()})
    return training, Data(arrays, training.batch_size)


def _has_several_inputs(forward: Callable[..., Any], x: Any, y: Any) -> bool:
    """Whether `x` is a tuple that `forward` takes as its arguments, and cannot be rows of one."""
    if not (isinstance(x, tuple) and x and _takes(forward, x)):
        return False
    return not (isinstance(y, Sized) and len(x) == len(y) and _takes(forward, (x,)))


def _named_parts(is_several: bool, x: Any, y: Any) -> dict[str, Any]:
    if is_several and isinstance(x, tuple):
        return {f"x[{number}]": part for number, part in enumerate(x)} | {"y": y}
    return {"x": x, "y": y}


def _takes(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _arrays(parts: dict[str, Any]) -> list[Array]:
    arrays = {name: _array(name, part) for name, part in parts.items()}
    *inputs, target = arrays
    rows = len(arrays[target])
    for name in inputs:
        if len(arrays[name]) != rows:
            is_several = isinstance(parts[name], tuple | list) and rows in arrays[name].shape[1:2]
            raise ValueError(
                f"{name} has {len(arrays[name])} rows and {target} has {rows}. "
                f"They need one row each for every sample{f': {_SEVERAL}' if is_several else '.'}"
            )
    return list(arrays.values())


def _array(name: str, data: Any) -> Array:
    if hasattr(data, "isna"):  # pandas has missing values that are not NaN
        _require_present(name, ~np.asarray(data.isna()))
    try:
        array = plain(data)
    except (TypeError, ValueError) as error:
        remedy = _remedy(data, is_target=name.endswith("y")) or error
        raise type(error)(f"{name} cannot be read as an array of numbers: {remedy}") from error
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{name} has shape {array.shape}, but needs a row for each sample.")
    if array.dtype.kind == "f":
        _require_present(name, np.isfinite(array))
    return np.ascontiguousarray(array)


def _remedy(data: Any, is_target: bool) -> str | None:
    """For `data` that is no array, where NumPy's own message would not help."""
    if hasattr(data, "select_dtypes"):
        return f"drop or encode the columns {list(data.select_dtypes(exclude=['number', 'bool']))}."
    if hasattr(data, "toarray"):
        return "make it dense, with .toarray()."
    if is_target and data is None:
        return "where there is no target, pass x as y too."
    if np.iterable(data) and not isinstance(data, dict) and isinstance(next(iter(data), 0), str):
        return "number the names, as np.unique(names, return_inverse=True)[1] does."
    if isinstance(data, dict | tuple):
        return "several targets go side by side, as columns." if is_target else _SEVERAL
    return None


def _require_present(name: str, is_present: Array) -> None:
    if not is_present.all():
        rows = np.flatnonzero(~is_present.reshape(len(is_present), -1).all(axis=1))
        others = f", and in {len(rows) - 1} more" if len(rows) > 1 else ""
        raise ValueError(
            f"{name} has a NaN, inf or missing value in row {rows[0]} (counted from 0){others}. "
            "Drop those rows, or fill them in."
        )
