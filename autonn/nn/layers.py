"""The simplest layers, each beside its function: linear, embedding, dropout and reshaping."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from autonn import ops
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor
from autonn.core.types import Array, Operand, Shape, Value
from autonn.nn.activations import ELU, GELU, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from autonn.nn.base import (
    Layer,
    converted,
    draw_uniform,
    fraction,
    is_integer,
    new_parameter,
    one_box,
    require_flags,
    shape_error,
    taken,
    written_back,
)
from autonn.nn.containers import Sequential
from autonn.nn.module import Module
from autonn.ops.checks import require
from autonn.ops.compose import plain, real
from autonn.ops.elementwise import hadamard
from autonn.ops.linalg import matmul_transposed
from autonn.ops.piecewise import where_op
from autonn.ops.random import randn, uniform
from autonn.ops.sparse import is_sparse

# Dense layers


def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Value:
    """`input @ weight.T + bias`, in the dtype of `weight`, which is out × in.

    >>> nn.linear([[1, 2]], an.Tensor([[10.0, 1.0]]), 0.5).tolist()
    [[12.5]]
    """
    w = weight if type(weight) is Parameter else real(weight)
    is_dense = type(input) in (Tensor, np.ndarray) or not is_sparse(input)
    x = converted(input, w.dtype) if is_dense else input.astype(w.dtype)  # type: ignore[union-attr]
    shape = w.shape
    if len(shape) not in (1, 2):
        raise shape_error("linear", "(out, in)", shape, "a weight")
    if x.shape[-1:] != shape[-1:]:
        raise shape_error("linear", f"(..., {shape[-1]})", f"{x.shape} for a weight of {shape}")
    is_usual = is_dense and len(shape) == 2
    product = matmul_transposed.apply((x, w), {}) if is_usual else ops.matmul(x, w.T)
    return product if bias is None else ops.add.apply((product, converted(bias, x.dtype)), {})


class Linear(Layer):
    """`x @ weight.T + bias`. Both start uniform in ±1/√in_features.

    >>> layer = nn.Linear(4, 8)
    >>> layer.weight.shape, layer(np.ones((150, 4))).shape
    ((8, 4), (150, 8))
    """

    is_one_box = False
    in_features: int
    out_features: int

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(in_features=in_features, out_features=out_features)
        require_flags(bias=bias)
        self.weight = new_parameter((out_features, in_features), dtype)
        self.bias = new_parameter(out_features, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the first weights again."""
        draw_uniform([self.weight, self.bias], self.in_features**-0.5)

    def forward(self, x: Operand) -> Value:
        return linear(x, self.weight, self.bias)


ACTIVATIONS: dict[str, type[Module]] = {
    "relu": ReLU, "sigmoid": Sigmoid, "tanh": Tanh, "gelu": GELU, "silu": SiLU, "elu": ELU,
    "leaky_relu": LeakyReLU,
}  # fmt: skip


class MLP(Sequential):
    """`Linear` layers of the given sizes, with `activation` between them and `output` at the end.

    Each of the two is "relu", "sigmoid", "tanh", "gelu", "silu", "elu", "leaky_relu" or None.

    >>> nn.MLP([4, 8, 3], activation="tanh")
    MLP(
      0: Linear(4, 8)
      1: Tanh()
      2: Linear(8, 3)
    )
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | None = "relu",
        output: str | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(f"MLP needs at least two sizes, such as [4, 8, 3], not {sizes!r}.")
        for name in (activation, output):
            if name is not None and name not in ACTIVATIONS:
                raise ValueError(f"Unknown activation {name!r}. Choose from {list(ACTIVATIONS)}.")
        layers: list[Module] = []
        names = [activation] * (len(sizes) - 2) + [output]
        for (inputs, outputs), name in zip(itertools.pairwise(sizes), names, strict=True):
            layers.append(Linear(inputs, outputs, dtype=dtype))
            if name is not None:
                layers.append(ACTIVATIONS[name]())
        super().__init__(*layers)


# Tokens

# A `where` of its own, so that `gradcheck` can tell that these rows are frozen on purpose.
hold_padding = Op("where", where_op.forward, None, None, where_op.rules[2], kind="selects")


@one_box
def embedding(input: Operand, weight: Operand, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    >>> nn.embedding([1, 1, 0], an.Tensor([[0.0], [7.0]])).tolist()
    [[7.0], [7.0], [0.0]]
    """
    table = weight if isinstance(weight, Tensor) else Tensor(weight)
    if table.ndim != 2:
        raise shape_error("embedding", "(rows, features)", table.shape, "a weight")
    indices = _indices(input, len(table), f"An Embedding of {len(table)} rows", "num_embeddings")
    # A single index could give a view, through which a later `+=` would change the table.
    rows = table[indices] if indices.ndim else table[indices[None]][0]
    if padding_idx is None:
        return rows
    is_padding = indices[..., None] == _row_number(padding_idx, len(table))
    return hold_padding(is_padding, rows.detach(), rows)


def one_hot(tensor: Operand, num_classes: int = -1) -> Value:
    """Labels as rows of integers: 1 for the label's class, and 0 for the others.

    Without `num_classes`, the largest label is the last class.

    >>> nn.functional.one_hot([2, 0], 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    classes = int(plain(tensor).max()) + 1 if num_classes == -1 else num_classes
    labels = _indices(tensor, classes, f"one_hot with {classes} classes", "num_classes")
    rows = (labels[..., None] == np.arange(classes)).astype(np.int64)
    return Tensor(rows) if isinstance(tensor, Tensor) else rows


def _indices(input: Operand, count: int, taker: str, argument: str) -> Array:
    """`input` as integers, if it holds only whole numbers from 0 to `count` - 1."""
    indices = plain(input)
    is_valid = (indices >= 0) & (indices < count)
    if indices.dtype.kind == "f":
        is_valid = is_valid & (indices == np.floor(indices))
    indices = require(is_valid, indices, functools.partial(_bad_index, count, taker, argument))
    return indices if indices.dtype.kind in "iu" else indices.astype(np.intp)


def _bad_index(count: int, taker: str, argument: str, index: object) -> Exception:
    return IndexError(
        f"{taker} got the index {index}, but takes whole numbers from 0 to {count - 1}. "
        f"Renumber them, or raise {argument}."
    )


def _row_number(padding_idx: int, rows: int) -> int:
    if not (is_integer(padding_idx, least=-rows) and padding_idx < rows):
        raise ValueError(f"padding_idx must be one of the {rows} rows, not {padding_idx!r}.")
    return int(padding_idx) % rows


class Embedding(Layer):
    """A table of vectors, looked up by index. They start normal, and row `padding_idx` at zero.

    >>> nn.Embedding(100, 8)([[5, 0, 99]]).shape
    (1, 3, 8)
    """

    symbols = {"weight": "E"}  # noqa: RUF012

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.padding_idx = None if padding_idx is None else _row_number(padding_idx, num_embeddings)
        self.weight = new_parameter((num_embeddings, embedding_dim), dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the first weights again."""
        table = randn(self.weight.shape)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        self.weight.assign(table)

    def forward(self, indices: Operand) -> Tensor:
        return embedding(indices, self.weight, self.padding_idx)


# Dropout

# A product under a name of its own, so that a picture can tell the mask from data.
_dropout = Op("dropout", np.multiply, hadamard.rules[0], None, kind="elementwise")


def _dropped(x: Value, p: float, shape: Shape) -> Value:
    """`x` times a mask of `shape`."""
    is_kept = uniform(shape, np.float32) >= p  # float32, so that a seed's mask is the same always
    return _dropout(x, is_kept * x.dtype.type(1 / (1 - p) if p < 1 else 0))


def dropout(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value:
    """Zero each element with probability `p`, and scale the rest so that the mean stays.

    >>> nn.dropout(an.Tensor([1.0, 1.0, 1.0, 1.0]), 0.5).tolist()
    [2.0, 2.0, 2.0, 0.0]
    """
    p = fraction("p", p)
    if not training or p == 0:
        return taken(input)
    x = real(input)
    return written_back(input, _dropped(x, p, x.shape), inplace)


def dropout2d(
    input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Value:
    """`dropout` of whole channels of (batch, channels, height, width), or (batch, channels, time).

    >>> nn.functional.dropout2d(np.ones((1, 4, 1, 2))).ravel().tolist()
    [2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 0.0, 0.0]
    """
    x, p = real(input), fraction("p", p)
    if x.ndim not in (3, 4):
        raise shape_error("dropout2d", "(batch, channels, height, width)", x.shape)
    if not training or p == 0:
        return x
    return written_back(input, _dropped(x, p, x.shape[:2] + (1,) * (x.ndim - 2)), inplace)


class Dropout(Layer):
    """In training, zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).

    >>> nn.Dropout(0.5)(an.Tensor([1.0, 1.0, 1.0, 1.0])).tolist()
    [2.0, 2.0, 2.0, 0.0]
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = fraction("p", p), inplace

    def forward(self, x: Operand) -> Value:
        return dropout(x, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    """`Dropout` of whole channels, whose neighbouring pixels would fill in for single ones.

    >>> nn.Dropout2d(0.5)(np.ones((1, 4, 3, 3))).sum(axis=(2, 3)).tolist()
    [[18.0, 18.0, 18.0, 0.0]]
    """

    def forward(self, x: Operand) -> Value:
        return dropout2d(x, self.p, self.training, self.inplace)


# Reshaping


class Flatten(Layer):
    """Joins the axes from `start_dim` to `end_dim` into one. By default, all but the batch.

    >>> nn.Flatten()(np.ones((32, 16, 4, 4))).shape
    (32, 256)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Operand) -> Value:
        x = taken(x)
        start, end = (axis + x.ndim * (axis < 0) for axis in (self.start_dim, self.end_dim))
        if not 0 <= start <= end < x.ndim:
            expected = f"with axes from {self.start_dim} to {self.end_dim}"
            raise ValueError(f"{self!r} expected an input {expected}, but got shape {x.shape}.")
        shape = x.shape
        return x.reshape(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


class Unflatten(Layer):
    """Splits the axis `dim` into several. One of their sizes may be -1.

    >>> nn.Unflatten(1, (-1, 4, 4))(np.ones((32, 256))).shape
    (32, 16, 4, 4)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, x: Operand) -> Value:
        x = taken(x)
        try:
            axis = normalize_axis_index(self.dim, x.ndim)
            sizes = np.empty(x.shape[axis], bool).reshape(self.unflattened_size).shape
        except ValueError as error:
            raise ValueError(f"{self!r} cannot split an input of shape {x.shape}.") from error
        return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])
