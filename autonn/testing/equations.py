"""Backpropagation by hand. This file imports NumPy alone, so that it can vouch for the engine."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Function: TypeAlias = Callable[[Floats], Floats]


class Activation(NamedTuple):
    function: Function
    slope: Function
    has_kink: bool = False  # at z = 0


# A name, ("leaky_relu", slope), or a pair of functions (σ, σ′).
Choice: TypeAlias = str | tuple[str, float] | tuple[Function, Function] | Activation | None


def _sigmoid(z: Floats) -> Floats:
    return np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z)))


def _log_softmax(z: Floats) -> Floats:
    return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


def leaky_relu(leak: float, slope_at_0: float | None = None) -> Activation:
    at_0 = leak if slope_at_0 is None else slope_at_0
    return Activation(
        lambda z: np.where(z > 0, z, leak * z),
        lambda z: np.where(z == 0, at_0, np.where(z > 0, 1.0, leak)),
        has_kink=True,
    )


ACTIVATIONS = {
    None: Activation(lambda z: z, np.ones_like),
    "sigmoid": Activation(_sigmoid, lambda z: _sigmoid(z) * _sigmoid(-z)),
    "tanh": Activation(np.tanh, lambda z: 4 * _sigmoid(2 * z) * _sigmoid(-2 * z)),
    "relu": leaky_relu(0.0),
    "leaky_relu": leaky_relu(0.01),
    # Softmax comes only with cross-entropy, whose δ needs no slope.
    "softmax": Activation(lambda z: np.exp(_log_softmax(z)), np.ones_like),
}


class Cost(NamedTuple):
    """A cost, before it is summed or averaged over samples and outputs."""

    terms: Callable[[Floats, Floats, Floats], Floats]  # from z, a and y of the last layer
    delta: Callable[[Floats, Floats, Floats], Floats]  # from a, y and σ′(z)
    reduction: str  # by default
    activation: str | None = None  # the last one, if the cost needs it to cancel σ′(z)


COSTS = {
    "mse": Cost(lambda z, a, y: (a - y) ** 2, lambda a, y, slope: 2 * (a - y) * slope, "mean"),
    "half_sse": Cost(lambda z, a, y: (a - y) ** 2 / 2, lambda a, y, slope: (a - y) * slope, "sum"),
    "binary_cross_entropy": Cost(
        lambda z, a, y: y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z),
        lambda a, y, slope: a - y,
        "mean",
        "sigmoid",
    ),
    "cross_entropy": Cost(
        lambda z, a, y: -y * _log_softmax(z),
        lambda a, y, slope: a * y.sum(axis=1, keepdims=True) - y,  # a − y, if y is one-hot
        "batchmean",
        "softmax",
    ),
}


class Gradients(NamedTuple):
    """δ, ∂C/∂W and ∂C/∂b, each a list with one array for each layer, first layer first."""

    deltas: list[Floats]
    weights: list[Floats]
    biases: list[Floats]


class Dense(NamedTuple):
    """A dense network and a batch, with samples as rows and biases as vectors."""

    weights: list[Floats]
    biases: list[Floats]
    activations: list[Activation]
    x: Floats
    y: Floats
    cost: Cost
    divisor: int  # of the sum of the cost's terms

    def forward(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each layer: its input, its z and its output."""
        a = self.x
        for weight, bias, sigma in zip(self.weights, self.biases, self.activations, strict=True):
            z = a @ weight.T + bias
            yield a, z, (a := sigma.function(z))

    def backward(self) -> Gradients:
        inputs, z, outputs = zip(*self.forward(), strict=True)
        W, sigma = self.weights, self.activations
        # 1: δᴸ = ∇ₐC ⊙ σ′(zᴸ)
        deltas = [self.cost.delta(outputs[-1], self.y, sigma[-1].slope(z[-1])) / self.divisor]
        # 2: δˡ = ((Wˡ⁺¹)ᵀ δˡ⁺¹) ⊙ σ′(zˡ)
        for layer in reversed(range(len(W) - 1)):
            deltas.insert(0, (deltas[0] @ W[layer + 1]) * sigma[layer].slope(z[layer]))
        # 3: ∂C/∂bˡ = δˡ
        bias_gradients = [delta.sum(axis=0) for delta in deltas]
        # 4: ∂C/∂Wˡ = δˡ (aˡ⁻¹)ᵀ
        weight_gradients = [delta.T @ a for delta, a in zip(deltas, inputs, strict=True)]
        return Gradients(deltas, weight_gradients, bias_gradients)


def four_equations(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    activations: Sequence[Choice],
    x: ArrayLike,
    y: ArrayLike,
    *,
    loss: str = "mse",
    columns: bool = False,
    reduction: str | None = None,
) -> Gradients:
    """The gradients of a dense network's cost, in float64.

    Weights are out × in. Samples are rows, or with `columns=True` columns, in x, y and δ.
    A layer's activation is "sigmoid", "tanh", "relu", "leaky_relu", ("leaky_relu", slope), None, or
    a pair of functions (σ, σ′). relu′(0) is 0.

    `loss` is "mse", "half_sse" (half the summed squared error), "binary_cross_entropy" after a
    "sigmoid", or "cross_entropy" after a "softmax". `reduction` changes what it is averaged over:
    all elements ("mean"), the samples ("batchmean") or nothing ("sum").

    >>> deltas, dW, db = an.testing.four_equations([[[2.0]]], [[1.0]], [None], [[3.0]], [[5.0]])
    >>> deltas[0], dW[0], db[0]
    (array([[4.]]), array([[12.]]), array([4.]))
    """
    found = dense(weights, biases, activations, x, y, loss, columns, reduction).backward()
    return Gradients(
        [delta.T if columns else delta for delta in found.deltas],
        found.weights,
        [ours.reshape(floats(b).shape) for ours, b in zip(found.biases, biases, strict=True)],
    )


def dense(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    activations: Sequence[Choice],
    x: ArrayLike,
    y: ArrayLike,
    loss: str,
    columns: bool,
    reduction: str | None,
) -> Dense:
    """Check the arguments of `four_equations`, and turn the samples into rows."""
    if not len(weights) == len(biases) == len(activations) > 0:
        raise ValueError(
            f"Got {len(weights)} weights, {len(biases)} biases and {len(activations)} activations. "
            "Give one of each for every layer, with None for a layer without an activation."
        )
    if loss not in COSTS:
        raise ValueError(f"Unknown loss {loss!r}. Choose from {list(COSTS)}.")
    cost, x, W, b = COSTS[loss], floats(x), list(map(floats, weights)), list(map(floats, biases))
    _check_shapes(W, b, x, columns)
    x = x.T if columns else x
    y = _targets(floats(y), len(x), len(W[-1]), cost, columns)
    divisors = {"mean": y.size, "batchmean": len(y), "sum": 1}
    if (reduction := reduction or cost.reduction) not in divisors:
        raise ValueError(f"Unknown reduction {reduction!r}. Choose from {list(divisors)}.")
    sigma = _activations(activations, loss)
    return Dense(W, [bias.ravel() for bias in b], sigma, x, y, cost, divisors[reduction])


def floats(data: object) -> Floats:
    """`data` in float64. It may be a tensor, ours or PyTorch's."""
    return np.asarray(data.detach() if hasattr(data, "detach") else data).astype(float, order="C")


def _activations(choices: Sequence[Choice], loss: str) -> list[Activation]:
    *hidden, last = choices
    needed = COSTS[loss].activation
    if needed and last not in (needed, None):
        raise ValueError(f"With {loss}, the last activation is {needed!r}, or None for logits.")
    if "softmax" in hidden or (last == "softmax" and not needed):
        raise ValueError("The equations cover softmax only last, with loss='cross_entropy'.")
    return [_activation(choice) for choice in (*hidden, needed or last)]


def _activation(choice: Choice) -> Activation:
    match choice:
        case Activation():
            return choice
        case ("leaky_relu", int() | float() as leak):
            return leaky_relu(leak)
        case (function, slope) if callable(function) and callable(slope):
            return Activation(function, slope)
        case str() | None if choice in ACTIVATIONS:
            return ACTIVATIONS[choice]
    raise ValueError(
        f"Unknown activation {choice!r}. Choose from {list(ACTIVATIONS)}, or give "
        "('leaky_relu', slope), or a function and its derivative."
    )


def _check_shapes(W: list[Floats], b: list[Floats], x: Floats, columns: bool) -> None:
    samples = "columns" if columns else "rows"
    if x.ndim != 2 or x.size == 0:
        raise ValueError(f"x has shape {x.shape}. It must be a matrix, with samples as {samples}.")
    width = x.shape[0 if columns else 1]
    for layer, (weight, bias) in enumerate(zip(W, b, strict=True), start=1):
        bias_shapes = (bias.size,), (bias.size, 1) if columns else (1, bias.size)
        if bias.shape not in bias_shapes or weight.shape != (bias.size, width):
            raise ValueError(
                f"Layer {layer} gets {width} inputs, and has weights of shape {weight.shape} and "
                f"biases of shape {bias.shape}. With samples as {samples} (columns={columns}), "
                f"they must be (out, {width}) and (out,{' 1' * columns})."
            )
        width = bias.size


def _targets(y: Floats, samples: int, outputs: int, cost: Cost, columns: bool) -> Floats:
    """`y` with samples as rows, and with class labels made one-hot."""
    if cost.activation == "softmax" and y.shape == (samples,):
        if not np.isin(y, range(outputs)).all():
            raise ValueError(f"The labels in y must be whole numbers from 0 to {outputs - 1}.")
        return np.eye(outputs)[y.astype(int)]
    shape = (outputs, samples) if columns else (samples, outputs)
    if y.shape != shape:
        raise ValueError(f"y has shape {y.shape}. It must have the output's, {shape}.")
    return y.T if columns else y
