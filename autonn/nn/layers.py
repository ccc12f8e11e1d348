"""Layers, with PyTorch's arguments, parameter names and initialisation."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autonn.nn.base import Layer, fraction, require_flags, uniform_parameter
from autonn.nn.functional import dropout, linear
from autonn.nn.module import Module
from autonn.ops.elementwise import relu, sigmoid, tanh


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


class Sigmoid(Module):
    """`sigmoid` as a layer.

    >>> nn.Sigmoid()(an.Tensor(0.0)).item()
    0.5
    """

    def forward(self, x: Any) -> Any:
        return sigmoid(x)


class ReLU(Module):
    """`relu` as a layer.

    >>> nn.ReLU()(an.Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def forward(self, x: Any) -> Any:
        return relu(x)


class Tanh(Module):
    """`tanh` as a layer.

    >>> nn.Tanh()(an.Tensor(0.0)).item()
    0.0
    """

    def forward(self, x: Any) -> Any:
        return tanh(x)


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
        for layer in self.layers:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Any) -> None:
        self.layers[index] = layer

    def _children(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self.layers)  # with functions, and with layers that are used twice

    def _members(self) -> Iterable[tuple[Any, Any]]:
        # So that paths are PyTorch's "0.weight" and not "layers.0.weight".
        others = [member for member in super()._members() if member[0] != "layers"]
        return [*enumerate(self.layers), *others]


ACTIVATIONS = {"relu": ReLU, "sigmoid": Sigmoid, "tanh": Tanh}


class MLP(Sequential):
    """`Linear` layers of the given sizes, with `activation` between them and `output` at the end.

    Each of the two is "relu", "sigmoid", "tanh" or None.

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
