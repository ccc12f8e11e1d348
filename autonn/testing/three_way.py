"""The engine, the four equations and finite differences, side by side."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from autonn import nn
from autonn.core.context import recording
from autonn.core.tensor import Parameter, Tensor
from autonn.core.values import as_array
from autonn.nn.layers import ACTIVATIONS
from autonn.testing.dense import Dense
from autonn.testing.equations import Floats, Gradients
from autonn.testing.verdict import Comparison, GradientMismatch, Row, Table

EQUATIONS_TOLERANCE = 1e-12  # of the gradient's size
DIFFERENCES_TOLERANCE = 1e-6
SAFETY = 8  # times a method's own rounding error, which is an estimate and not a bound
MOST_PROBED = 64  # units, and weights, of one layer; each costs several forward passes

Layer = tuple[nn.Linear, nn.Module | None]


def check_equations(model: nn.Module, x: Any, y: Any) -> Table:
    """Compute every δ, ∂C/∂W and ∂C/∂b in three ways, where C is the mean squared error.

    `model` is an `MLP`, or any `Sequential` of `Linear` layers and activations. A float64 copy is
    checked, so nothing about it changes. Returns the table, or raises `GradientMismatch`.

    >>> table = an.testing.check_equations(nn.MLP([2, 3, 1], "tanh"), [[0.5, -1.0]], [[1.0]])
    >>> [(row.layer, row.quantity, row.agrees) for row in table.rows[:3]]
    [(2, 'δ', True), (2, '∂C/∂W', True), (2, '∂C/∂b', True)]
    """
    layers = [(_in_float64(linear), activation) for linear, activation in _layers_of(model)]
    network = Dense(
        [linear.weight.numpy() for linear, _ in layers],
        [np.zeros(len(li.weight)) if li.bias is None else li.bias.numpy() for li, _ in layers],
        [_name_of(activation) for _, activation in layers],
        *(_as_floats(data) for data in (x, y)),
    )
    _require_finite(network)
    by_hand = network.gradients()  # first, as it explains any shapes that do not fit
    rows = list(_rows(network, _by_engine(layers, network), by_hand))
    notes = ["Shown: each gradient's largest element, then the worst errors relative to it."]
    total = sum(row.equations.compared for row in rows)
    probed = sum(row.differences.compared for row in rows)
    if probed < total:
        notes.append(
            f"Differences cover {probed:,} of {total:,} elements: none at a relu's kink, and a "
            "sample of each wide layer."
        )
    table = Table(rows, notes)
    for row in rows:
        if not row.agrees:
            other = "finite differences" if row.equations.agrees else "the four equations"
            raise GradientMismatch(
                f"Going backward, the engine first disagrees with {other} at {row.quantity} of "
                f"layer {row.layer}. Check the rules of the ops there.\n{table}"
            )
    return table


def _layers_of(model: Any) -> list[Layer]:
    layers: list[Layer] = []
    for module in _flattened(model):
        if isinstance(module, nn.Linear):
            layers.append((module, None))
        elif _name_of(module) and layers and layers[-1][1] is None:
            layers[-1] = (layers[-1][0], module)
        else:
            raise TypeError(
                f"The four equations do not cover this {type(module).__name__}. They need a "
                "Sequential of Linear layers, each followed by at most one Sigmoid, Tanh or ReLU. "
                "For other models, compare with finite_difference."
            )
    return layers


def _flattened(module: Any) -> list[Any]:
    module = getattr(module, "__wrapped__", module)  # compiled by jit
    if getattr(type(module), "forward", None) is not nn.Sequential.forward:
        return [module]
    return [part for layer in module for part in _flattened(layer)]


def _name_of(activation: Any) -> str | None:
    return next((name for name, kind in ACTIVATIONS.items() if isinstance(activation, kind)), None)


def _in_float64(linear: nn.Linear) -> nn.Linear:
    """A copy with parameters of its own, so that frozen and tied ones are checked too."""
    twin = copy.copy(linear)
    twin.weight = Parameter(linear.weight.numpy(), dtype=np.float64)
    if linear.bias is not None:
        twin.bias = Parameter(linear.bias.numpy(), dtype=np.float64)
    return twin


def _as_floats(data: Any) -> Floats:
    return np.array(data.numpy() if isinstance(data, Tensor) else as_array(data), float, order="C")


def _require_finite(network: Dense) -> None:
    parts = {"x": [network.x], "y": [network.y], "The model": network.weights + network.biases}
    for name, arrays in parts.items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError(
                f"{name} holds NaN or inf, so there is no gradient. Remove them first."
            )


@recording(True)
def _by_engine(layers: list[Layer], network: Dense) -> Gradients:
    a, zs = network.x, []
    for linear, activation in layers:
        zs.append(linear(a).named("z"))  # a named tensor keeps its gradient, and ∂C/∂z is δ
        a = activation(zs[-1]) if activation else zs[-1]
    nn.mse_loss(a, network.y).backward()

    def gradient(tensor: Any) -> Any:
        if tensor is None:
            return None
        return np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.numpy()

    return Gradients(
        [gradient(z) for z in zs],
        [gradient(linear.weight) for linear, _ in layers],
        [gradient(linear.bias) for linear, _ in layers],
    )


def _rows(network: Dense, engine: Gradients, by_hand: Gradients) -> Iterator[Row]:
    variants = list(network.rounded_differently())
    for layer, (a, z) in reversed(list(enumerate(network.forward(network.x)))):
        numerical = _by_differences(network, layer, a, z, by_hand)
        for kind, quantity in enumerate(("δ", "∂C/∂W", "∂C/∂b")):
            ours, expected = engine[kind][layer], by_hand[kind][layer]
            if ours is None:
                continue
            slopes, slope_errors = numerical[kind]
            spread = max(np.abs(variant[kind][layer] - expected).max() for variant in variants)
            size, at = np.abs(expected).max(), np.abs(expected).argmax()
            probe = slopes.flat[at] if np.isfinite(slope_errors.flat[at]) else np.nan
            yield Row(
                layer + 1,
                quantity,
                ours.shape,
                (ours.flat[at], expected.flat[at], probe),
                _compare(ours, expected, np.full(ours.shape, spread), EQUATIONS_TOLERANCE, size),
                _compare(ours, slopes, slope_errors + spread, DIFFERENCES_TOLERANCE, size),
            )


def _by_differences(
    network: Dense, layer: int, a: Floats, z: Floats, by_hand: Gradients
) -> list[tuple[Floats, Floats]]:
    """δ, ∂C/∂W and ∂C/∂b with their own errors, which are inf wherever we cannot or do not tell."""
    deltas, weights, biases = (gradients[layer] for gradients in by_hand)
    delta = np.zeros(deltas.shape), np.full(deltas.shape, np.inf)
    weight = np.zeros(weights.shape), np.full(weights.shape, np.inf)
    largest = [np.abs(deltas).max(axis=0).argmax(), np.abs(biases).argmax()]
    for unit in _sample(len(biases), largest):
        delta[0][:, unit], delta[1][:, unit] = network.slopes(layer, z, unit, np.ones(len(z)))
    for index in _sample(weights.size, [np.abs(weights).argmax()]):
        unit, source = divmod(index, weights.shape[1])
        slopes, errors = network.slopes(layer, z, unit, a[:, source])
        weight[0][unit, source], weight[1][unit, source] = slopes.sum(), errors.sum()
    return [delta, weight, (delta[0].sum(axis=0), delta[1].sum(axis=0))]


def _sample(count: int, wanted: list[Any]) -> set[int]:
    return {*wanted, *np.random.default_rng(0).permutation(count)[:MOST_PROBED]}


def _compare(
    ours: Floats, theirs: Floats, own_error: Floats, tolerance: float, size: float
) -> Comparison:
    is_known = np.isfinite(own_error)
    errors = np.abs(ours - theirs)[is_known]
    allowed = tolerance * size + SAFETY * own_error[is_known] + np.finfo(float).tiny
    return Comparison(
        errors.max(initial=0) / (size or 1), bool(np.all(errors <= allowed)), errors.size
    )
