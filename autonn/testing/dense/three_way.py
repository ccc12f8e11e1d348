"""`check_equations`: the engine, the four equations and finite differences, side by side."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autonn import nn
from autonn.core.backward import backpropagate
from autonn.core.console import encodable
from autonn.core.context import Recording
from autonn.core.node import Node
from autonn.core.rules import operand_gradient
from autonn.core.tensor import Tensor, node_of
from autonn.core.types import Array, Operand, Shape
from autonn.ops.compose import plain
from autonn.testing.dense.estimates import (
    QUANTITIES,
    agrees,
    by_differences,
    by_equations,
    require_finite,
)
from autonn.testing.dense.reading import Layer, layers_between, network_of
from autonn.testing.equations import Floats, floats
from autonn.testing.isolation import Isolation
from autonn.testing.slopes import Estimate
from autonn.testing.verdict import GradientMismatch, gives_verdict

EQUATIONS_TOLERANCE = 1e-12  # of the gradient's size
DIFFERENCES_TOLERANCE = 1e-6


class Comparison(NamedTuple):
    """The engine against another method. Errors are relative to the size of the gradient."""

    error: float
    agrees: bool
    compared: int  # elements

    def __str__(self) -> str:
        return f"{self.error:.0e}" if self.compared else "-"


class Row(NamedTuple):
    layer: int
    quantity: str
    shape: Shape
    largest: tuple[float, float, float]  # one element, by the engine and by the two other methods
    equations: Comparison
    differences: Comparison

    @property
    def agrees(self) -> bool:
        return self.equations.agrees and self.differences.agrees

    @property
    def verdict(self) -> str:
        if not self.agrees:
            return "MISMATCH"
        return "ok" if self.equations.error <= 1e-6 else "unclear"


@dataclass(frozen=True, repr=False)
class Table:
    """The result of `check_equations`. Print it, or read its `rows`."""

    rows: list[Row]

    @property
    def notes(self) -> list[str]:
        notes = ["Shown: each gradient's largest element, then the worst errors relative to it."]
        total = sum(row.equations.compared for row in self.rows)
        probed = sum(row.differences.compared for row in self.rows)
        if probed < total:
            notes.append(
                f"Differences cover {probed:,} of {total:,} elements: none at a relu's kink, and a "
                "sample of each wide layer."
            )
        if any(row.verdict == "unclear" for row in self.rows):
            notes.append("Unclear: in a saturated or converged network, rounding explains the gap.")
        return notes

    def __repr__(self) -> str:
        headings = ["layer", "", "shape", "engine", "equations", "differences"]
        cells = [[*headings, "vs eq.", "vs diff.", ""]] + [
            [
                str(row.layer),
                encodable(row.quantity),
                encodable("×".join(map(str, row.shape))),
                *("-" if np.isnan(number) else f"{number:.5e}" for number in row.largest),
                str(row.equations),
                str(row.differences),
                row.verdict,
            ]
            for row in self.rows
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, line, widths)).rstrip() for line in cells]
        return "\n".join(lines + self.notes)


@gives_verdict
def check_equations(
    model: Callable[[Tensor], Tensor],
    x: Operand,
    y: Operand,
    *,
    loss: Callable[..., Any] = nn.mse_loss,
) -> Table:
    """Compute every δ, ∂C/∂W and ∂C/∂b in three ways, where C is `loss(model(x), y)`.

    `model` is any module that computes a chain of dense layers, and `loss` any function that
    computes one of the costs of `four_equations`. All is computed in float64, and nothing about the
    model changes. Returns the table, or raises `GradientMismatch`.

    >>> table = an.testing.check_equations(nn.MLP([2, 3, 1], "tanh"), [[0.5, -1.0]], [[1.0]])
    >>> [(row.layer, row.quantity, row.agrees) for row in table.rows[:3]]
    [(2, 'δ', True), (2, '∂C/∂W', True), (2, '∂C/∂b', True)]
    """
    if not callable(loss):
        raise TypeError(f"loss is a function, such as nn.cross_entropy, not {loss!r}.")
    inputs, targets = floats(plain(x)), floats(plain(y))
    require_finite({"x": [inputs], "y": [targets]})
    source = Tensor(inputs, requires_grad=True)
    with Isolation() as isolation, Recording(True), np.errstate(all="ignore"):
        isolation.meet(lambda: _call(model, inputs))
        isolation.convert(np.float64)
        require_finite({"The model": [tensor.numpy() for tensor in isolation.parameters()]})
        output = model(source)
        layers = layers_between(node_of(source), node_of(output))
        network = network_of(layers, targets, lambda a: loss(a, targets))
        by_hand = by_equations(network)
        gradients = dict(backpropagate(node_of(loss(output, targets)), np.ones(())))
        by_engine = [_by_engine(layer, gradients) for layer in layers]
        methods = zip(by_engine, by_hand, by_differences(network, by_hand), strict=True)
        backward = reversed(list(enumerate(methods, start=1)))
        table = Table([row for layer, found in backward for row in _rows(layer, *found)])
    for row in table.rows:
        if not row.agrees:
            other = "finite differences" if row.equations.agrees else "the four equations"
            raise GradientMismatch(
                f"Going backward, the engine first disagrees with {other} at {row.quantity} of "
                f"layer {row.layer}. Check the rules of the ops there.\n{table}"
            )
    return table


def _call(model: Callable[[Tensor], Tensor], x: Floats) -> Tensor:
    try:
        return model(Tensor(x))
    except ValueError as error:
        error.add_note(f"Layer 1 gets {x.shape[-1] if x.ndim else 1} inputs from x, of {x.shape}.")
        raise


def _by_engine(layer: Layer, gradients: Mapping[Node, Array]) -> list[Array | None]:
    """What the engine sends to a layer's z, weight and bias, even if they are frozen or tied."""

    def arriving(node: Node) -> Array:
        return gradients.get(node, np.zeros(node.value.shape))

    weight = operand_gradient(layer.product, layer.weight_position, arriving(layer.product))
    bias = None
    if layer.bias_position is not None:
        bias = np.ravel(operand_gradient(layer.z, layer.bias_position, arriving(layer.z)))
    return [layer.as_rows(arriving(layer.z)), layer.as_out_by_in(weight), bias]


def _rows(
    layer: int, engine: list[Array | None], equations: list[Estimate], differences: list[Estimate]
) -> Iterator[Row]:
    methods = zip(QUANTITIES, engine, equations, differences, strict=True)
    for quantity, ours, by_hand, numerical in methods:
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
            (float(ours[at]), by_hand.values[at], probed),
            _compare(ours, by_hand, EQUATIONS_TOLERANCE, size),
            _compare(ours, numerical, DIFFERENCES_TOLERANCE, size),
        )


def _compare(ours: Floats, theirs: Estimate, tolerance: float, size: float) -> Comparison:
    errors = np.abs(ours - theirs.values)[np.isfinite(theirs.errors)]
    worst = errors.max(initial=0)
    return Comparison(worst and worst / size, agrees(ours, theirs, tolerance * size), errors.size)
