"""The batched forms of products, and their sums over the rows."""

from __future__ import annotations

import math
import string
from typing import Any, NoReturn

import numpy as np

from autonn.core.types import Array, Shape
from autonn.core.values import as_array
from autonn.ops.index import is_basic
from autonn.transforms.batched import Batch, Batched
from autonn.transforms.batched_forms import elementwise, form
from autonn.transforms.structure import Function, Tree


class Summed(Batched):
    """A product of which only the sum over the rows was computed. It can be reshaped, no more.

    A weight that all rows use gets the sum of their gradients. Each of those is as large as the
    weight, while their sum is one matrix product. If a rule goes on to compute with such a product,
    it fails, and runs again without this shortcut.
    """

    __slots__ = ("total",)

    def __init__(self, batch: Batch, total: Array) -> None:
        self.batch, self.total = batch, total

    @property
    def rows(self) -> NoReturn:  # type: ignore[override]
        raise LookupError("The rows of this product were not kept.")

    @property
    def shape(self) -> Shape:
        return self.total.shape

    @property
    def ndim(self) -> int:
        return self.total.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.total.dtype

    def moved(self, move: Function) -> Summed:
        return Summed(self.batch, move(self.total, ()))

    def setflags(self, write: bool) -> None:
        pass


class Units(Batched):
    """Rows that are zero but for a 1 at the flat position `numbers`: the seeds of a Jacobian.

    A product with them only picks from the other factor, which halves the work of many a Hessian.
    """

    __slots__ = ("numbers",)

    def __init__(self, seed: Batched, numbers: Batched) -> None:
        super().__init__(seed.batch, seed.rows)
        self.numbers = numbers

    def __getitem__(self, index: Tree) -> Batched:
        picked = super().__getitem__(index)
        is_column = self.ndim == 1 and is_basic(index) and index == (..., None)
        return Units(picked, self.numbers) if is_column else picked


def unit_rows(number: Tree, shape: Shape, dtype: np.dtype[Any]) -> Tree:
    seed = (np.arange(math.prod(shape)).reshape(shape) == number).astype(dtype)
    return Units(seed, number) if isinstance(number, Batched) else seed


@form(np.matmul)
def _matmul(batch: Batch, a: Tree, b: Tree, **options: object) -> Tree:
    a, b = as_array(a), as_array(b)
    if options or not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(-2, -b.ndim)]:
        return NotImplemented  # NumPy explains what is wrong
    if a.dtype == b.dtype and not (batch.owns(a) and batch.owns(b)):
        if type(a) is Units and a.ndim == 1 and b.ndim == 2:
            return batch.wrap(b[a.numbers.rows])
        if type(b) is Units and b.shape[1:] == (1,) and a.ndim == 2:
            return batch.wrap(a.T[b.numbers.rows, :, None])
    # Against a matrix that all rows share, they make one large product.
    if not batch.owns(b) and b.ndim <= 2:
        rows = a.rows.reshape(batch.size * a.size // max(len(b), 1), len(b)) if a.size else a.rows
        return batch.wrap((rows @ b).reshape(batch.size, *a.shape[:-1], *b.shape[1:]))
    if not batch.owns(a) and a.ndim <= 2 and b.ndim == 1:
        return batch.wrap(b.rows @ a.T)
    if not batch.owns(a) and a.ndim == 2 and b.shape[1:] == (1,):
        return (a @ b[:, 0])[:, None]
    if b.ndim == 1:
        return (a * b).sum(-1) if a.ndim == 1 else np.squeeze(a @ b[:, None], -1)
    if a.ndim == 1:
        return np.squeeze(a[None] @ b, -2)
    rank = max(a.ndim, b.ndim)
    left, right = batch.aligned(a, rank), batch.aligned(b, rank)
    if batch.sums_products and batch.owns(a) and batch.owns(b):
        left, right = np.moveaxis(left, 0, -2), np.moveaxis(right, 0, -3)
        depth = batch.size * a.shape[-1]
        left = left.reshape(*left.shape[:-2], depth)
        return Summed(batch, left @ right.reshape(*right.shape[:-3], depth, b.shape[-1]))
    return batch.wrap(left * right if a.shape[-1] == 1 else left @ right)


@form(np.multiply)
def _multiply(batch: Batch, a: Batched, b: Batched, **options: Any) -> Batched:
    if batch.sums_products and batch.owns(a) and batch.owns(b):
        for column, row in ((a, b), (b, a)):  # a column times a row is a matrix product
            if column.shape[1:] == (1,) and row.shape in ((row.size,), (1, row.size)):
                return column @ row.reshape(1, -1)
    return elementwise(np.multiply, batch, a, b, **options)


@form(np.einsum)
def _einsum(batch: Batch, subscripts: Any, *operands: Any, **options: Any) -> Tree:
    is_explicit = type(subscripts) is str and "->" in subscripts and "." not in subscripts
    if not is_explicit or options.keys() - {"optimize"}:
        return NotImplemented  # the op spells out the rest, and then comes back here
    inputs, output = subscripts.replace(" ", "").split("->")
    label = next(letter for letter in string.ascii_letters if letter not in subscripts)
    pairs = list(zip(inputs.split(","), operands, strict=True))
    terms = ",".join(label + term if batch.owns(x) else term for term, x in pairs)
    arrays = [x.rows if batch.owns(x) else x for x in operands]
    if batch.sums_products and len(arrays) > 1:
        return Summed(batch, np.einsum(f"{terms}->{output}", *arrays, optimize=True))
    is_large = len(arrays) > 1 and max(map(np.size, arrays)) > 4096  # so that planning pays
    return batch.wrap(np.einsum(f"{terms}->{label}{output}", *arrays, optimize=is_large))
