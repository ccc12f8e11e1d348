"""Reading the data that users hold as arrays of rows, with errors that say what to mend."""

import inspect
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from autonn.core.types import Array
from autonn.nn.columns import columns_of, require_columns
from autonn.nn.module import Module
from autonn.ops.compose import plain
from autonn.ops.sparse import is_sparse

Data = Any  # an array, a tensor, a list, a DataFrame, a Series or a SciPy sparse matrix

_SEVERAL = "several inputs go in a tuple, x=(a, b), with an argument of forward() for each."


def inputs_of(forward: Callable[..., object], x: Data, y: Data = None) -> tuple[Data, ...]:
    """`x` if it is a tuple that `forward` takes as its arguments, and otherwise `(x,)`."""
    if not (isinstance(x, tuple) and x and takes(forward, x)):
        return (x,)
    holds_rows = isinstance(y, Sized) and len(x) == len(y) and takes(forward, (x,))
    return (x,) if holds_rows else x


def takes(function: Callable[..., object], arguments: Sequence[object]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a function written in C may have no signature to check
        pass
    return True


def require_order_of_columns(model: Module, inputs: Sequence[Data]) -> None:
    """The model will only see arrays, so its own check and those of its parts are made here."""
    require_columns(model.input_columns, inputs)
    for data in inputs:
        if found := columns_of(data):
            known = (names for _, part in model.named_modules() for names in part.input_columns)
            for names in known:
                if names and set(names) == set(found):
                    require_columns([names], [data])


def named(inputs: tuple[Data, ...], **others: Data) -> dict[str, Data]:
    """The parts of a data set, by the names that error messages call them."""
    if len(inputs) == 1:
        return {"x": inputs[0]} | others
    return {f"x[{number}]": part for number, part in enumerate(inputs)} | others


def arrays_of(parts: Mapping[str, Data], prefix: str = "") -> list[Array]:
    """Each part as an array, with one row for each sample. A sparse input stays sparse."""
    arrays = {name: _array(prefix + name, part) for name, part in parts.items()}
    reference = "y" if "y" in parts else next(iter(parts))
    rows = arrays[reference].shape[0]
    for name, array in arrays.items():
        if array.shape[0] != rows:
            is_several = isinstance(parts[name], tuple | list) and rows in array.shape[1:2]
            raise ValueError(
                f"{prefix}{name} has {array.shape[0]} rows and {prefix}{reference} has {rows}. "
                f"They need one row each for every sample{f': {_SEVERAL}' if is_several else '.'}"
            )
    _require_same_order({prefix + name: part for name, part in parts.items()})
    return list(arrays.values())


def _array(name: str, data: Data) -> Array:
    is_target = name.endswith(("y", "sample_weight"))
    if is_sparse(data):
        return _array(name, data.toarray()) if is_target else _sparse_rows(name, data)
    if hasattr(data, "isna"):  # pandas has missing values that are not NaN
        _require_present(name, ~np.asarray(data.isna()))
    try:
        array = plain(data)
    except (TypeError, ValueError) as error:
        remedy = _remedy(data, is_target) or error
        raise type(error)(f"{name} cannot be read as an array of numbers: {remedy}") from error
    _require_rows(name, array.shape)
    if array.dtype.kind in "fc":
        _require_present(name, np.isfinite(array))
    return np.ascontiguousarray(array)


def _sparse_rows(name: str, matrix: Data) -> Array:
    matrix = matrix.tocsr()  # the format whose rows are quick to take
    _require_rows(name, matrix.shape)
    entries = np.flatnonzero(~np.isfinite(matrix.data))
    is_present = np.ones(matrix.shape[0], bool)
    is_present[np.searchsorted(matrix.indptr, entries, side="right") - 1] = False
    _require_present(name, is_present)
    return matrix


def _remedy(data: Data, is_target: bool) -> str | None:
    """For `data` that is no array, where NumPy's own message would not help."""
    if hasattr(data, "iloc"):
        table = data if data.ndim == 2 else data.to_frame()
        kinds = {name: column.dtype.kind for name, column in table.items()}
        names = [name for name, column in table.items() if not _is_numbers(column)]
        if all(kinds[name] in "mM" for name in names):
            return (
                f"turn the times in the columns {names} into numbers, as .dt.total_seconds() does."
            )
        if data.ndim == 2:
            return f"drop or encode the columns {names}."
    if np.iterable(data) and not isinstance(data, dict) and isinstance(next(iter(data), 0), str):
        return "number the names, as np.unique(names, return_inverse=True)[1] does."
    if isinstance(data, dict | tuple):
        return "several targets go side by side, as columns." if is_target else _SEVERAL
    return None


def _is_numbers(column: Data) -> bool:
    try:
        plain(column)
    except (TypeError, ValueError):
        return False
    return True


def _require_rows(name: str, shape: tuple[int, ...]) -> None:
    if not (shape and shape[0]):
        raise ValueError(f"{name} has shape {shape}, but needs a row for each sample.")


def _require_present(name: str, is_present: Array) -> None:
    if not is_present.all():
        rows = np.flatnonzero(~is_present.reshape(len(is_present), -1).all(axis=1))
        others = f", and in {len(rows) - 1} more" if len(rows) > 1 else ""
        raise ValueError(
            f"{name} has a NaN, inf or missing value in row {rows[0]} (counted from 0){others}. "
            "Drop those rows, or fill them in."
        )


def _require_same_order(parts: Mapping[str, Data]) -> None:
    """Rows pair up by position, which is not what pandas objects with a shuffled index mean."""
    indexes = [(name, part.index) for name, part in parts.items() if hasattr(part, "iloc")]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not index.equals(first) and index.isin(first).all() and first.isin(index).all():
            raise ValueError(
                f"{first_name} and {name} have the same index in different orders. To pair rows by "
                f"their labels, pass {name}.loc[{first_name}.index]. To pair them by position, "
                f"pass {name}.to_numpy()."
            )
