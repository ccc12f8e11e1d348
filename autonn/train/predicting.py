"""`predict`: a model's outputs for any number of rows."""

import inspect
import os
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from autonn.compiler.frontend.libraries import Attachment
from autonn.core.context import no_grad
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.types import Array
from autonn.nn.base import is_integer
from autonn.nn.module import Module, in_mode
from autonn.ops.compose import plain
from autonn.train.arrays import Data, arrays_of, inputs_of, named, require_order_of_columns, takes
from autonn.train.batches import inputs_of_batch, is_stream, iterate
from autonn.train.compiling import Compiler

# Without a batch size, a batch has at most this many rows, and this many elements of input.
MOST_ROWS, MOST_ELEMENTS = 256, 2**18


def predict(model: Module, x: Data, batch_size: int | None = None, *, compiled: bool = True) -> Any:
    """`model(x)` as an array: in eval mode, with no graph, compiled, and in batches.

    `x` is anything that `fit` takes. If it yields batches, their targets are ignored. A model
    with several outputs gives an array for each. The modes are put back afterwards.

    >>> model = nn.Sequential(nn.Dropout(), nn.Identity())
    >>> an.predict(model, [[1.0, 2.0]]), model.training
    (array([[1., 2.]]), True)
    """
    if isinstance(model, type) or not hasattr(model, "named_modules"):
        raise TypeError(f"predict takes a module, such as nn.MLP([4, 8, 3]), not {model!r}.")
    if not (batch_size is None or is_integer(batch_size, least=1)):
        raise ValueError(f"batch_size is a whole number, 1 or more, not {batch_size!r}.")
    predictor, outputs = _Predictor.of(inspect.unwrap(model)), []
    forward = predictor.forward if compiled else predictor.forward.plain
    with predictor.lock:
        is_training = any(module.training for _, module in model.named_modules())
        with in_mode(model, training=False) if is_training else nullcontext(), no_grad():
            for batch in _batches(model, x, batch_size, predictor):
                outputs.append(_with_rows(forward(*batch), batch[0].shape[0]))
    if not outputs:
        raise ValueError("predict got no batches. A generator may have been used up.")
    columns = zip(*map(leaves, outputs), strict=True)
    return rebuild(outputs[0], [None if x[0] is None else np.concatenate(x) for x in columns])


class _Predictor(Attachment):
    """A model's compiled function. The model holds it, so that the next `predict` reuses it."""

    def __init__(self, model: Module) -> None:
        self.owner = id(model), os.getpid()
        self.lock = threading.RLock()  # another thread must not end eval mode under our feet

        def forward(*inputs: Array) -> Any:
            return map_leaves(lambda x: x if x is None else plain(x), model(*inputs))

        self.forward = Compiler("predict")(forward)
        self.has_separate_rows = False

    def may_split(self, arrays: list[Array]) -> bool:
        """Whether each row's output is its own. It is not if the first axis is time, say."""
        if not self.has_separate_rows:
            rows = np.linspace(0, arrays[0].shape[0] - 1, 4, dtype=int)
            parts = ([x[picked] for x in arrays] for picked in (rows, rows[:2], rows[2:]))
            with suppress(ValueError, IndexError):  # the model may need all rows, as a graph's does
                results = (leaves(self.forward.plain(*part)) for part in parts)
                self.has_separate_rows = all(
                    whole is None or are_close(whole, np.concatenate(halves))
                    for whole, *halves in zip(*results, strict=True)
                )
        return self.has_separate_rows

    @classmethod
    def of(cls, model: Module) -> "_Predictor":
        attributes = vars(model)
        kept = attributes.get("_predictor")
        # copy.copy shares the original's, and a forked process may inherit its lock closed.
        if "_predictor" in attributes and not (kept and kept.owner == (id(model), os.getpid())):
            attributes.pop("_predictor", None)
        return attributes.get("_predictor") or attributes.setdefault("_predictor", cls(model))


def are_close(a: Array, b: Array) -> bool:
    """Whether two results differ by rounding at most."""
    margin = 1e-2 if a.dtype == np.float16 else 1e-4
    scale = np.abs(1.0 * a).max(initial=0, where=np.isfinite(a))
    return a.shape == b.shape and np.allclose(a, b, 0, margin * scale, equal_nan=True)


def _batches(
    model: Module, x: Data, batch_size: int | None, predictor: _Predictor
) -> Iterator[list[Array]]:
    for part in (_without_target(model, item) for item in iterate(x)) if is_stream(x) else [x]:
        inputs = inputs_of(model.forward, part)
        require_order_of_columns(model, inputs)
        arrays = arrays_of(named(inputs))
        rows, size = arrays[0].shape[0], batch_size or _default_size(arrays)
        if not batch_size and size < rows and not predictor.may_split(arrays):
            size = rows
        for start in range(0, rows, size):
            yield [array[start : start + size] for array in arrays]


def _without_target(model: Module, batch: Data) -> Data:
    """The inputs of a batch, which may be x, (x,) or (x, y)."""
    if not isinstance(batch, tuple | list):
        return batch
    has_target = len(batch) > 1 and not _needs_all(model, batch)
    return inputs_of_batch(batch[:-1] if has_target else batch)


def _needs_all(model: Module, batch: Data) -> bool:
    is_nested = isinstance(batch[0], tuple | list)
    return not is_nested and takes(model.forward, batch) and not takes(model.forward, batch[:-1])


def _default_size(arrays: list[Array]) -> int:
    elements = sum(array.size for array in arrays) // arrays[0].shape[0]
    return min(MOST_ROWS, 2 ** max(0, (MOST_ELEMENTS // (elements or 1)).bit_length() - 1))


def _with_rows(output: Any, rows: int) -> Any:
    for array in leaves(output):
        # A sample may give several rows, as the tokens of a sequence do.
        if array is not None and (not array.ndim or len(array) % rows):
            raise ValueError(
                f"predict joins the outputs of its batches, but for {rows} rows the model gave one "
                f"of shape {array.shape}. Give x a first axis of samples, as in x[None] for one "
                "sample, and return only outputs that have a row for each."
            )
    return output
