"""Small dense networks, each with a batch."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from autonn import nn
from autonn.core.types import Array
from autonn.nn.layers import ACTIVATIONS
from autonn.testing.strategies.operands import Domain, Dtypes, as_strategy, values


class Network(NamedTuple):
    model: nn.Sequential
    x: Array
    y: Array


@st.composite
def networks(
    draw: st.DrawFn,
    *,
    max_layers: int = 4,
    max_width: int = 5,
    max_rows: int = 5,
    activations: Sequence[str | None] = (None, "tanh", "sigmoid", "relu"),
    domain: Domain = (-1, 1),
    dtype: Dtypes = np.float64,
) -> Network:
    """Triples (model, x, y): `Linear` layers and activations, with inputs and targets that fit.

    Weights and data come from `domain`, as in `tensors`.

    >>> from hypothesis import find
    >>> model, x, y = find(an.testing.strategies.networks(), lambda network: True)
    >>> len(model), x.shape, y.shape
    (1, (1, 1), (1, 1))
    """
    kind = draw(as_strategy(dtype))

    def array(*shape: int) -> Array:
        return draw(values(int(np.prod(shape)), domain)).reshape(shape).astype(kind)

    widths = draw(st.lists(st.integers(1, max_width), min_size=2, max_size=max_layers + 1))
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        linear = nn.Linear(inputs, outputs, dtype=kind)
        for parameter in linear.parameters():
            parameter.assign(array(*parameter.shape))
        activation = draw(st.sampled_from(activations))
        layers += [linear, ACTIVATIONS[activation]()] if activation else [linear]
    rows = draw(st.integers(1, max_rows))
    return Network(nn.Sequential(*layers), array(rows, widths[0]), array(rows, widths[-1]))
