"""The engine, the four equations and finite differences, side by side."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from autonn import nn
from autonn.core.context import Recording
from autonn.core.tensor import Parameter
from autonn.nn.layers import ACTIVATIONS
from autonn.ops import elementwise
from autonn.ops.compose import plain
from autonn.testing.dense import Dense, by_differences, by_equations
from autonn.testing.equations import ACTIVATIONS as COVERED
from autonn.testing.equations import Floats
from autonn.testing.slopes import Estimate
from autonn.testing.verdict import Comparison, GradientMismatch, Row, Table

EQUATIONS_TOLERANCE = 1e-12  # of the gradient's size
DIFFERENCES_TOLERANCE = 1e-6
SAFETY = 8  # times a method's own rounding error, which is an estimate and not a bound

Layer = tuple[nn.Linear, Any]  # and its activation, or None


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
    with np.errstate(all="ignore"):
        by_hand = by_equations(network)  # first, as it explains any shapes that do not fit
        if not np.isfinite([np.sum(estimate) for layer in by_hand for estimate in layer]).all():
            raise ValueError("The gradients overflow float64. Scale the data or the weights down.")
        methods = zip(
            _by_engine(layers, network), by_hand, by_differences(network, by_hand), strict=True
        )
        backward = reversed(list(enumerate(methods, start=1)))
        rows = [row for layer, gradients in backward for row in _rows(layer, *gradients)]
    notes = ["Shown: each gradient's largest element, then the worst errors relative to it."]
    total = sum(row.equations.compared for row in rows)
    probed = sum(row.differences.compared for row in rows)
    if probed < total:
        notes.append(
            f"Differences cover {probed:,} of {total:,} elements: none at a relu's kink, and a "
            "sample of each wide layer."
        )
    if any(row.verdict == "unclear" for row in rows):
        notes.append("Unclear: in a saturated or converged network, rounding explains the gap.")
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
                "For other models, use gradcheck."
            )
    return layers


def _flattened(module: Any) -> list[Any]:
    module = getattr(module, "__wrapped__", module)  # compiled by jit
    if getattr(type(module), "forward", None) is not nn.Sequential.forward:
        return [module]
    return [part for layer in module for part in _flattened(layer)]


def _name_of(activation: Any) -> str | None:
    for name in filter(None, COVERED):
        if isinstance(activation, ACTIVATIONS[name]) or activation is getattr(elementwise, name):
            return name
    return None


def _in_float64(linear: nn.Linear) -> nn.Linear:
    """A copy with parameters of its own, so that frozen and tied ones are checked too."""
    twin = copy.copy(linear)
    twin.weight = Parameter(linear.weight.numpy(), dtype=np.float64)
    if linear.bias is not None:
        twin.bias = Parameter(linear.bias.numpy(), dtype=np.float64)
    return twin


def _as_floats(data: Any) -> Floats:
    return np.array(plain(data), float, order="C")


def _require_finite(network: Dense) -> None:
    parts = {"x": [network.x], "y": [network.y], "The model": network.weights + network.biases}
    for name, arrays in parts.items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError(
                f"{name} holds NaN or inf, so there is no gradient. Remove them first."
            )


@Recording(True)
def _by_engine(layers: list[Layer], network: Dense) -> list[list[Any]]:
    a, zs = network.x, []
    for linear, activation in layers:
        zs.append(linear(a).named("z"))  # a named tensor keeps its gradient, and ∂C/∂z is δ
        a = activation(zs[-1]) if activation else zs[-1]
    nn.mse_loss(a, network.y).backward()

    def gradient(tensor: Any) -> Any:
        if tensor is None:
            return None
        return np.zeros(tensor.shape) if tensor.grad is None else tensor.grad.numpy()

    return [
        [gradient(z), gradient(linear.weight), gradient(linear.bias)]
        for z, (linear, _) in zip(zs, layers, strict=True)
    ]


def _rows(layer: int, *methods: list[Any]) -> Iterator[Row]:
    for quantity, ours, by_hand, numerical in zip(("δ", "∂C/∂W", "∂C/∂b"), *methods, strict=True):
        if ours is None:  # a layer without a bias
            continue
        at = np.unravel_index(np.abs(by_hand.values).argmax(), ours.shape)
        size = abs(by_hand.values[at])
        probed = numerical.values[at] if np.isfinite(numerical.errors[at]) else np.nan
        numerical = Estimate(numerical.values, numerical.errors + by_hand.errors)
        yield Row(
            layer,
            quantity,
            ours.shape,
            (ours[at], by_hand.values[at], probed),
            _compare(ours, by_hand, EQUATIONS_TOLERANCE, size),
            _compare(ours, numerical, DIFFERENCES_TOLERANCE, size),
        )


def _compare(ours: Floats, theirs: Estimate, tolerance: float, size: float) -> Comparison:
    is_known = np.isfinite(theirs.errors)
    errors = np.abs(ours - theirs.values)[is_known]
    allowed = tolerance * size + SAFETY * theirs.errors[is_known] + np.finfo(float).tiny
    worst = errors.max(initial=0)
    return Comparison(worst and worst / size, bool(np.all(errors <= allowed)), errors.size)
