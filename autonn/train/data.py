"""The data that `fit` is given: checked once, and then cut into batches."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autonn.core.values import Array
from autonn.ops.compose import plain

BLOCK_BYTES = 2**20  # shuffled rows are copied this much at a time
_JOIN = "if these are several inputs, join them as columns, and split them in forward()."
MOST_COLUMNS = 256  # of a table, where each column may have labels or tokens of its own


class Data(NamedTuple):
    x: Array
    y: Array

    def is_even(self, batch_size: int) -> bool:
        """Whether all batches have the same size."""
        return len(self.x) % batch_size == 0 or len(self.x) <= batch_size + 1

    def blocks(self, batch_size: int, order: Array | None = None) -> Iterator["Data"]:
        """The rows in `order`, as stacks of equal batches: (batches, rows of a batch, ...)."""
        count = len(self.x)
        last = count % batch_size
        if last == 1 and count > 1:  # batch norm cannot train on one row, so it joins the others
            last += batch_size
        batch_bytes = batch_size * (self.x[:1].nbytes + self.y[:1].nbytes)
        block = count if order is None else batch_size * (1 + BLOCK_BYTES // (batch_bytes + 1))
        starts = range(0, count - last, block)
        spans = [(start, min(start + block, count - last), batch_size) for start in starts]
        for start, stop, size in spans + [(count - last, count, last)] * (last > 0):
            if order is None:
                parts = [part[start:stop] for part in self]
            else:
                parts = [part.take(order[start:stop], axis=0) for part in self]
            shape = ((stop - start) // size, size)
            yield Data(*(part.reshape(shape + part.shape[1:]) for part in parts))

    def extremes(self, batch_size: int) -> Iterator["Data"]:
        """Batches with the rows that a model or a loss is likeliest to refuse."""
        rows = {0, *_extreme_rows(self.x, False), *_extreme_rows(self.y, are_targets=True)}
        chosen = np.array(sorted(rows))
        for start in range(0, len(chosen), batch_size):
            batch = np.resize(chosen[start : start + batch_size], min(batch_size, len(self.x)))
            yield Data(self.x[batch], self.y[batch])


def _extreme_rows(array: Array, are_targets: bool) -> Iterator[int]:
    """Valid labels and tokens are the whole numbers in a range, and a loss may ignore one more.

    So if any is bad, then so is the first fraction, or one of the two least or the two greatest.
    """
    if not array.size:
        return
    has_columns = array.ndim == 1 or (array.ndim <= 3 and array.shape[-1] <= MOST_COLUMNS)
    table = array.reshape(-1, array.shape[-1] if has_columns and array.ndim > 1 else 1)
    for column, least, greatest in zip(table.T, table.min(0), table.max(0), strict=True):
        if least % 1 and greatest % 1 and not are_targets:
            continue  # measurements, and no tokens
        values = np.ascontiguousarray(column)
        places = [values.argmin(), values.argmax()]
        if has_columns or are_targets:
            places.append(np.where(values > least, values, greatest).argmin())
            places.append(np.where(values < greatest, values, least).argmax())
            places.append(np.argmax(values != np.floor(values)))
        yield from (int(place) * len(array) // len(values) for place in places)


def checked_data(x: Any, y: Any, prefix: str = "") -> Data:
    data = Data(_rows(f"{prefix}x", x), _rows(f"{prefix}y", y))
    if len(data.x) != len(data.y):
        is_several = isinstance(x, tuple | list) and data.x.shape[1:2] == data.y.shape[:1]
        raise ValueError(
            f"{prefix}x has {len(data.x)} rows and {prefix}y has {len(data.y)}. "
            f"They need one row each for every sample{f': {_JOIN}' if is_several else '.'}"
        )
    return data


def checked_validation(validation: Any, x: Any, y: Any) -> Data:
    if not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise TypeError("validation is a pair, (x, y), of rows that are not trained on.")
    for name, *tables in zip("xy", (x, y), validation, strict=True):
        ours, theirs = (list(getattr(table, "columns", ())) for table in tables)
        if ours and theirs and ours != theirs:
            raise ValueError(
                f"{name} has the columns {ours}, but validation {name} has {theirs}. "
                "Select the same ones, in the same order."
            )
    return checked_data(validation[0], validation[1], "validation ")


def _rows(name: str, data: Any) -> Array:
    if hasattr(data, "isna"):  # pandas has missing values that are not NaN
        _require_present(name, ~np.asarray(data.isna()))
    try:
        array = plain(data)
    except (TypeError, ValueError) as error:
        cause = _cause(data) or error
        raise type(error)(f"{name} cannot be read as an array of numbers: {cause}") from error
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{name} has shape {array.shape}, but needs a row for each sample.")
    if array.dtype.kind == "f":
        _require_present(name, np.isfinite(array))
    return np.ascontiguousarray(array)


def _cause(data: Any) -> str | None:
    """Why `data` is no array, where NumPy's own message would not help."""
    if hasattr(data, "select_dtypes"):
        return f"drop or encode the columns {list(data.select_dtypes(exclude=['number', 'bool']))}."
    if isinstance(data, dict | tuple):
        return _JOIN
    return None


def _require_present(name: str, is_present: Array) -> None:
    if not is_present.all():
        rows = np.flatnonzero(~is_present.reshape(len(is_present), -1).all(axis=1))
        others = f", and in {len(rows) - 1} more" if len(rows) > 1 else ""
        raise ValueError(
            f"{name} has a NaN, inf or missing value in row {rows[0]} (counted from 0){others}. "
            "Drop those rows, or fill them in."
        )
