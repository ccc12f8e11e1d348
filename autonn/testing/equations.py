"""Backpropagation by hand. This file imports NumPy alone, so that it can vouch for the engine."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


class Activation(NamedTuple):
    function: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]


def _sigmoid(z: Floats) -> Floats:
    return np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z)))


ACTIVATIONS = {
    None: Activation(lambda z: z, np.ones_like),
    "sigmoid": Activation(_sigmoid, lambda z: _sigmoid(z) * _sigmoid(-z)),
    "tanh": Activation(np.tanh, lambda z: 4 * _sigmoid(2 * z) * _sigmoid(-2 * z)),
    "relu": Activation(lambda z: np.maximum(z, 0), lambda z: (z > 0).astype(float)),
}


class Gradients(NamedTuple):
    """δ, ∂C/∂W and ∂C/∂b, each a list with one array for each layer, first layer first."""

    deltas: list[Floats]
    weights: list[Floats]
    biases: list[Floats]


def four_equations(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    activations: Sequence[str | Activation | None],
    x: ArrayLike,
    y: ArrayLike,
) -> Gradients:
    """The gradients of a dense network's mean squared error, in float64.

    Weights are out × in, and samples are rows. A layer's activation is "sigmoid", "tanh", "relu",
    None, or a pair of functions (σ, σ′). relu′(0) is 0.

    >>> deltas, dW, db = an.testing.four_equations([[[2.0]]], [[1.0]], [None], [[3.0]], [[5.0]])
    >>> deltas[0], dW[0], db[0]
    (array([[4.]]), array([[12.]]), array([4.]))
    """
    W, b = ([np.asarray(array, float) for array in arrays] for arrays in (weights, biases))
    sigma = [_activation(choice) for choice in activations]
    a, target = [np.asarray(x, float)], np.asarray(y, float)
    _check_shapes(W, b, sigma, a[0], target)

    z = []
    for layer in range(len(W)):
        z.append(a[-1] @ W[layer].T + b[layer])
        a.append(sigma[layer].function(z[-1]))

    cost_slope = 2 * (a[-1] - target) / target.size
    deltas = [cost_slope * sigma[-1].slope(z[-1])]  # 1: δᴸ = ∇ₐC ⊙ σ′(zᴸ)
    for layer in reversed(range(len(W) - 1)):  # 2: δˡ = ((Wˡ⁺¹)ᵀ δˡ⁺¹) ⊙ σ′(zˡ)
        deltas.append((deltas[-1] @ W[layer + 1]) * sigma[layer].slope(z[layer]))
    deltas.reverse()
    bias_gradients = [delta.sum(axis=0) for delta in deltas]  # 3: ∂C/∂bˡ = δˡ
    weight_gradients = [delta.T @ a[layer] for layer, delta in enumerate(deltas)]  # 4: δˡ (aˡ⁻¹)ᵀ
    return Gradients(deltas, weight_gradients, bias_gradients)


def _activation(choice: Any) -> Activation:
    if isinstance(choice, tuple):
        return Activation(*choice)
    if choice not in ACTIVATIONS:
        raise ValueError(f"Unknown activation {choice!r}. Choose from {list(ACTIVATIONS)}.")
    return ACTIVATIONS[choice]


def _check_shapes(W: list[Floats], b: list[Floats], sigma: list[Any], x: Floats, y: Floats) -> None:
    if not len(W) == len(b) == len(sigma) > 0:
        raise ValueError(
            f"Got {len(W)} weights, {len(b)} biases and {len(sigma)} activations. "
            "Give one of each for every layer, with None for a layer without an activation."
        )
    if x.ndim != 2 or len(x) == 0:
        raise ValueError(f"x has shape {x.shape}. It must be a matrix, with samples as rows.")
    width = x.shape[1]
    for layer, (weight, bias) in enumerate(zip(W, b, strict=True), start=1):
        if bias.ndim != 1 or weight.shape != (len(bias), width):
            raise ValueError(
                f"Layer {layer} gets {width} inputs, and has weights of shape {weight.shape} and "
                f"biases of shape {bias.shape}. They must be (out, {width}) and (out,)."
            )
        width = len(bias)
    if y.shape != (len(x), width):
        raise ValueError(f"y has shape {y.shape}. It must have the output's, {(len(x), width)}.")
