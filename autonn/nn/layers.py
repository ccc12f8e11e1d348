"""Layers, with PyTorch's arguments, parameter names and initialisation."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from autonn.nn.activations import ELU, GELU, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from autonn.nn.base import Layer, fraction, new_parameter, require_flags, uniform_parameter
from autonn.nn.functional import dropout, embedding, linear, row_number
from autonn.nn.module import Module
from autonn.ops.compose import operand
from autonn.ops.random import randn


class Linear(Layer):
    """`x @ weight.T + bias`. Both start uniform in ±1/√in_features.

    >>> layer = nn.Linear(4, 8)
    >>> layer.weight.shape, layer(np.ones((150, 4))).shape
    ((8, 4), (150, 8))
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = np.float32
    ) -> None:
        self._set_sizes(in_features=in_features, out_features=out_features)
        require_flags(bias=bias)
        bound = in_features**-0.5
        self.weight = uniform_parameter((out_features, in_features), bound, dtype)
        self.bias = uniform_parameter((out_features,), bound, dtype) if bias else None

    def forward(self, x: Any) -> Any:
        return linear(x, self.weight, self.bias)


class Dropout(Layer):
    """In training, zeroes each element with probability `p`, and scales the rest by 1 / (1 - p).

    >>> nn.Dropout(0.5)(an.Tensor([1.0, 1.0, 1.0, 1.0])).tolist()
    [2.0, 2.0, 2.0, 0.0]
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = fraction("p", p)

    def forward(self, x: Any) -> Any:
        return dropout(x, self.p, self.training)


class Embedding(Layer):
    """A table of vectors, looked up by index. They start normal, and row `padding_idx` at zero.

    >>> nn.Embedding(100, 8)([[5, 0, 99]]).shape
    (1, 3, 8)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self._set_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        table = randn(num_embeddings, embedding_dim)
        if padding_idx is not None:
            padding_idx = row_number(padding_idx, num_embeddings)
            table[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = new_parameter(table, dtype)

    def forward(self, indices: Any) -> Any:
        return embedding(indices, self.weight, self.padding_idx)


class Flatten(Layer):
    """Joins the axes from `start_dim` to `end_dim` into one. By default, all but the batch.

    >>> nn.Flatten()(np.ones((32, 16, 4, 4))).shape
    (32, 256)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Any) -> Any:
        x = operand(x)
        start, end = (axis + x.ndim * (axis < 0) for axis in (self.start_dim, self.end_dim))
        if not 0 <= start <= end < x.ndim:
            expected = f"with axes from {self.start_dim} to {self.end_dim}"
            raise ValueError(f"{self!r} expected an input {expected}, but got shape {x.shape}.")
        shape = x.shape
        return x.reshape(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


class Sequential(Module):
    """Layers applied one after another. Index, slice and iterate over it as over a list.

    >>> nn.Sequential(nn.Linear(2, 4), nn.ReLU())[0]
    Linear(2, 4)
    """

    def __init__(self, *layers: Any) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(
                    f"Sequential takes layers one by one, not {layer!r}. "
                    "Write Sequential(Linear(2, 4), ReLU()), or Sequential(*layers) for a list."
                )
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        try:
            for layer in self.layers:
                x = layer(x)
        except (TypeError, ValueError) as error:
            if type(x) is tuple:
                error.add_note(
                    f"{layer!r} got a tuple, such as the (outputs, state) of a recurrent layer. "
                    "Put `lambda pair: pair[0]` before it."
                )
            raise
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Any) -> None:
        self.layers[index] = layer

    def append(self, layer: Any) -> Self:
        """Add a layer at the end."""
        self.layers += Sequential(layer).layers
        return self

    def _children(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self.layers)  # with functions, and with layers that are used twice

    def _members(self) -> Iterable[tuple[Any, Any]]:
        # So that paths are PyTorch's "0.weight" and not "layers.0.weight".
        others = [member for member in super()._members() if member[0] != "layers"]
        return [*enumerate(self.layers), *others]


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
        dtype: Any = np.float32,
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
