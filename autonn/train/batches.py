"""Where batches come from: arrays that are cut up here, or an iterable that yields them.

A batch is the model's inputs, the target, and perhaps the sample weights. Batches of one shape come
in blocks, which a compiled step can run through in one native call. A block has a stack for each
part of a batch, and the stack's first axis counts the batches.
"""

import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autonn.core.types import Array
from autonn.nn.columns import Columns, columns_of, require_columns
from autonn.nn.module import Module
from autonn.ops.random import permutation
from autonn.ops.sparse import is_sparse
from autonn.train.arrays import Data, arrays_of, inputs_of, named, require_order_of_columns

BLOCK_BYTES = 2**20  # shuffled rows are copied this much at a time

Stack = Array | list[Array]  # a list, if the batches are sparse
Block = list[Stack]


class Rows:
    """Batches that are cut from arrays."""

    def __init__(
        self, arrays: list[Array], batch_size: int | None, shuffle: bool, has_weights: bool
    ) -> None:
        self.rows, self.has_weights = arrays[0].shape[0], has_weights
        self.arrays = [*arrays[:-1], _relative(arrays[-1])] if has_weights else arrays
        self.batch_size = int(batch_size or self.rows)
        self.shuffles = shuffle and self.batch_size < self.rows
        full, self.last = divmod(self.rows, self.batch_size)
        if self.last == 1 and full:  # batch norm cannot train on one row, so it joins the others
            full, self.last = full - 1, self.batch_size + 1
        self.count = full + (self.last > 0)
        self.is_one_block = not (
            self.shuffles or (full and self.last) or any(map(is_sparse, arrays))
        )
        row_bytes = sum(x[:1].data.nbytes for x in self.arrays)
        count = (
            1 + BLOCK_BYTES // (self.batch_size * row_bytes + 1) if self.shuffles else self.count
        )
        self.block_rows = self.batch_size * (1 if any(map(is_sparse, arrays)) else count)

    def blocks(self) -> Iterator[Block]:
        order, length = permutation(self.rows) if self.shuffles else None, self.block_rows
        end = self.rows - self.last
        for start in range(0, end, length):
            yield self._block(order, slice(start, min(start + length, end)), self.batch_size)
        if self.last:
            yield self._block(order, slice(end, self.rows), self.last)

    def _block(self, order: Array | None, rows: slice, size: int) -> Block:
        parts = [x[rows] if order is None else _taken(x, order[rows]) for x in self.arrays]
        return [_stacked(part, size) for part in parts]


def _taken(x: Array, rows: Array) -> Array:
    return x.take(rows, axis=0) if type(x) is np.ndarray else x[rows]  # take is the quicker


def _stacked(rows: Array, size: int) -> Stack:
    return [rows] if is_sparse(rows) else rows.reshape(len(rows) // size, size, *rows.shape[1:])


def _relative(weights: Array) -> Array:
    """Sample weights with a mean of 1, so that their scale does not act as a learning rate."""
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise ValueError(
            "sample_weight has one number for each row. None is negative, and not all are zero."
        )
    return weights / weights.mean(dtype=float)


class Stream:
    """Batches that an iterable yields afresh in each epoch. Only one is held at a time."""

    has_weights = is_one_block = False

    def __init__(self, source: Any, reader: "Reader", name: str) -> None:
        self.source, self.reader, self.name = source, reader, name
        try:
            self.count = len(source)
        except TypeError:  # the progress bar then moves by whole epochs
            self.count = 0

    def blocks(self) -> Iterator[Block]:
        number = 0
        for number, batch in enumerate(iterate(self.source), 1):
            if not (isinstance(batch, tuple | list) and len(batch) >= 2):
                raise TypeError(
                    f"Each of the {self.name} is a pair (x, y), not a {type(batch).__name__}. For "
                    "arrays, call fit(model, x, y). Where there is no target, pass x as y too."
                )
            try:
                arrays = self.reader.read(inputs_of_batch(batch[:-1]), batch[-1])
            except (TypeError, ValueError) as error:
                error.add_note(
                    f"This is in number {number} of the {self.name}. Each has many rows."
                )
                raise
            yield [_stacked(array, array.shape[0]) for array in arrays]
        if not number:
            raise _used_up(self.name)


Batches = Rows | Stream


def iterate(source: Any) -> Iterable[Any]:
    """The batches of an iterable, or of a function that makes one."""
    return source if isinstance(source, Iterable) or not callable(source) else source()


def inputs_of_batch(items: Sequence[Data]) -> Data:
    """`x`, from what comes before the target. PyTorch's `DataLoader` turns a tuple into a list."""
    x = items[0] if len(items) == 1 else tuple(items)
    is_several = isinstance(x, list) and all(np.ndim(i) and hasattr(i, "shape") for i in x)
    return tuple(x) if is_several else x


def is_stream(data: Data) -> bool:
    """Whether `data` yields batches, and is not itself rows or a pair of them."""
    if isinstance(data, list):
        return bool(data) and all(map(_is_batch, data))
    is_rows = isinstance(data, tuple | dict | str | range) or hasattr(data, "shape")
    return not is_rows and (isinstance(data, Iterable) or callable(data))


def _is_batch(item: object) -> bool:
    if not (isinstance(item, tuple | list) and len(item) == 2 and getattr(item[1], "shape", None)):
        return False
    # A list of two like arrays is rather one sample, with two channels.
    return isinstance(item, tuple) or getattr(item[0], "shape", None) != item[1].shape


def _used_up(name: str) -> ValueError:
    return ValueError(
        f"The {name} must come afresh in each epoch, but a generator is used up after one, and an "
        "empty iterable has none. Pass a list, a DataLoader, or the generator's function itself."
    )


class Reader:
    """Reads (x, y) for a model, and sees that all tables have the columns of the first."""

    def __init__(self, model: Module) -> None:
        self.model = model
        self.names: list[str] = []
        self.target_columns: Columns | None = None

    def read(self, x: Data, y: Data, weights: Data = None, *, prefix: str = "") -> list[Array]:
        is_several = len(self.names) > 2 and isinstance(x, tuple)
        inputs = x if is_several else inputs_of(self.model.forward, x, y)
        parts = named(inputs, y=y)
        self.names = self.names or list(parts)
        if list(parts) != self.names:
            raise ValueError(
                f"Training has {self.names}, but {prefix or 'this '}has {list(parts)}."
            )
        self.target_columns = self.target_columns or columns_of(y)
        require_columns([self.target_columns], [y])
        require_order_of_columns(self.model, inputs)
        arrays = arrays_of(parts | ({} if weights is None else {"sample_weight": weights}), prefix)
        if not self.model.input_columns and any(columns := tuple(map(columns_of, inputs))):
            self.model.input_columns = columns
        return arrays


def training_and_validation(
    model: Module,
    x: Data,
    y: Data,
    weights: Data,
    validation: Data,
    batch_size: int | None,
    shuffle: bool,
    epochs: int,
) -> tuple[Batches, Batches | None]:
    """The batches that `fit` trains on, and those that it scores, if any."""
    reader, is_fraction = Reader(model), isinstance(validation, numbers.Real)

    def stream(source: Data, name: str) -> Stream:
        if isinstance(source, Iterator) and epochs > 1:
            raise _used_up(name)
        return Stream(source, reader, name)

    training: Batches
    if y is None:
        if batch_size is not None or weights is not None or is_fraction or hasattr(x, "shape"):
            raise TypeError(
                "With no y, fit takes ready-made batches of (x, y), and so no array, batch_size, "
                "sample_weight or validation fraction. Where there is no target, pass x as y too."
            )
        training = stream(x, "batches")
    else:
        arrays = reader.read(x, y, weights)
        if is_fraction:
            arrays, held_out = _split(arrays, validation)
        training = Rows(arrays, batch_size, shuffle, weights is not None)
    # Without a batch size to go by, validation takes no more rows at a time than `predict` does.
    size = training.batch_size if isinstance(training, Rows) else 256
    if validation is None:
        return training, None
    if is_fraction:
        return training, Rows(held_out, size, False, weights is not None)
    if is_stream(validation):
        return training, stream(validation, "validation batches")
    if not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        raise TypeError(
            "validation is a pair, (x, y), of rows that are not trained on, or a fraction of the "
            "rows to hold out, or an iterable of batches."
        )
    arrays = reader.read(*validation, prefix="validation ")
    return training, Rows(arrays, size, False, len(arrays) > len(reader.names))


def _split(arrays: list[Array], fraction: float) -> tuple[list[Array], list[Array]]:
    """The rows to train on, in their order, and a random `fraction` that is held out."""
    rows = arrays[0].shape[0]
    count = max(1, round(fraction * rows)) if 0 < fraction < 1 else rows
    if count >= rows:
        raise ValueError(
            f"validation={fraction!r} must be a fraction between 0 and 1 that leaves some of the "
            f"{rows} rows to train on."
        )
    # The same rows in every call, or a second fit would score rows that the first had trained on.
    is_held_out = np.random.default_rng(0).permutation(rows) < count
    return [x[~is_held_out] for x in arrays], [x[is_held_out] for x in arrays]
