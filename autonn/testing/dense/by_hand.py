"""`check_backprop`: a student's own δ and gradients, judged by the four equations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from autonn.core.console import encodable
from autonn.core.types import Shape
from autonn.testing.dense.estimates import QUANTITIES, agrees, by_equations
from autonn.testing.equations import Choice, Dense, Floats, dense, floats, leaky_relu
from autonn.testing.slopes import Estimate
from autonn.testing.verdict import GradientMismatch, Inconclusive, describe_factor, gives_verdict

TOLERANCE = 1e-6  # of a gradient's largest element
MOST_EXCUSED = 1e-2  # of it. Where rounding could explain more than this, agreeing proves little.
DELTA, WEIGHTS, BIASES = range(3)  # as in QUANTITIES
EQUATIONS = {
    1: "δᴸ = ∇ₐC ⊙ σ′(zᴸ)",
    2: "δˡ = ((Wˡ⁺¹)ᵀ δˡ⁺¹) ⊙ σ′(zˡ)",
    3: "∂C/∂bˡ = δˡ",
    4: "∂C/∂Wˡ = δˡ (aˡ⁻¹)ᵀ",
}

PerLayer: TypeAlias = Sequence[ArrayLike | None] | None


class Answer(NamedTuple):
    """One of the student's arrays, and the shape that it should have."""

    layer: int  # from 0
    kind: int
    values: Floats
    shape: Shape

    @property
    def name(self) -> str:
        return f"{QUANTITIES[self.kind]} of layer {self.layer + 1}"


@dataclass(frozen=True, repr=False)
class Marks:
    """What `check_backprop` found to be right, and what it was not given."""

    checked: list[str]
    not_given: list[str]

    def __repr__(self) -> str:
        text = f"These agree with the four equations: {', '.join(self.checked)}."
        if self.not_given:
            text += f"\nNot given, and so not checked: {', '.join(self.not_given)}."
        return encodable(text)


@gives_verdict
def check_backprop(
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    activations: Sequence[Choice],
    x: ArrayLike,
    y: ArrayLike,
    *,
    deltas: PerLayer = None,
    weight_grads: PerLayer = None,
    bias_grads: PerLayer = None,
    loss: str = "mse",
    columns: bool = False,
    reduction: str | None = None,
    per_sample: bool = False,
) -> Marks:
    """Judge δ and gradients that were computed by hand, and name the first equation that is wrong.

    Each of `deltas`, `weight_grads` and `bias_grads` is a list with an array, or None, for each
    layer. The other arguments are those of `four_equations`. With `per_sample=True`, δ belongs to
    each sample's own cost, and the division by the number of samples comes in equations 3 and 4.

    >>> network = [[[2.0]]], [[1.0]], [None], [[3.0]], [[5.0]]
    >>> an.testing.check_backprop(*network, deltas=[[[4]]], weight_grads=[[[12]]], bias_grads=[[4]])
    These agree with the four equations: δ of layer 1, ∂C/∂b of layer 1, ∂C/∂W of layer 1.
    """
    network = dense(weights, biases, activations, x, y, loss, columns, reduction)
    given = {"deltas": deltas, "weight_grads": weight_grads, "bias_grads": bias_grads}
    for name, arrays in given.items():
        if arrays is not None and len(arrays) != len(weights):
            raise ValueError(
                f"{name} has {len(arrays)} entries. Give one for each of the {len(weights)} "
                "layers, first layer first, with None for one that you leave out."
            )
    answers, not_given, samples = [], [], len(network.x)
    for layer in reversed(range(len(weights))):
        width = len(network.biases[layer])
        delta_shape = (width, samples) if columns else (samples, width)
        shapes = delta_shape, network.weights[layer].shape, floats(biases[layer]).shape
        for kind, arrays in ((DELTA, deltas), (BIASES, bias_grads), (WEIGHTS, weight_grads)):
            if arrays is None or arrays[layer] is None:
                not_given.append(f"{QUANTITIES[kind]} of layer {layer + 1}")
            else:
                answers.append(Answer(layer, kind, floats(arrays[layer]), shapes[kind]))
    if not answers:
        raise ValueError("There is nothing to check. Pass deltas=, weight_grads= or bias_grads=.")

    everything = [*weights, *(array for arrays in given.values() for array in _listed(arrays))]
    is_single = any("float32" in str(getattr(array, "dtype", "")) for array in everything)
    epsilon = float(np.finfo(np.float32 if is_single else np.float64).eps)
    with np.errstate(all="ignore"):
        delta_scale = samples if per_sample and network.divisor > 1 else 1
        keys = [_Key(each, epsilon, columns, delta_scale) for each in _conventions(network)]
        key = max(keys, key=lambda key: [key.accepts(answer) for answer in answers])
        key.judge(answers)
    return Marks([answer.name for answer in answers], not_given)


def _listed(arrays: PerLayer) -> list[ArrayLike | None]:
    return [] if arrays is None else list(arrays)


def _conventions(network: Dense) -> Iterator[Dense]:
    """Courses differ on relu′(0), which matters where some z is exactly 0."""
    yield network
    if not all(z.all() for _, z, _ in network.forward()):
        for slope_at_0 in (1.0, 0.5):
            activations = [
                leaky_relu(sigma.slope(-np.ones(1))[0], slope_at_0) if sigma.has_kink else sigma
                for sigma in network.activations
            ]
            yield network._replace(activations=activations)


class _Key:
    """The right answers, in the student's layout."""

    def __init__(self, network: Dense, epsilon: float, columns: bool, delta_scale: int) -> None:
        self.network, self.columns, self.delta_scale = network, columns, delta_scale
        self.estimates = by_equations(network, epsilon)

    def arranged(self, array: Floats, answer: Answer) -> Floats:
        if answer.kind == DELTA:
            return self.delta_scale * (array.T if self.columns else array)
        return array.reshape(answer.shape)

    def right(self, answer: Answer) -> Estimate:
        values, errors = self.estimates[answer.layer][answer.kind]
        return Estimate(self.arranged(values, answer), self.arranged(errors, answer))

    def accepts(self, answer: Answer) -> bool:
        right = self.right(answer)
        tolerance = TOLERANCE * np.abs(right.values).max()
        return answer.values.shape == answer.shape and agrees(answer.values, right, tolerance)

    def judge(self, answers: list[Answer]) -> None:
        wrong = [answer for answer in answers if not self.accepts(answer)]
        if wrong:
            lines = [self._headline(wrong[0], answers), self._numbers(wrong[0])]
            raise GradientMismatch("\n".join([*lines, *self._likely_cause(wrong[0])]))
        for answer in answers:
            right = self.right(answer).values
            if np.abs(answer.values - right).max() > MOST_EXCUSED * np.abs(right).max() + 1e-300:
                raise Inconclusive(
                    f"Rounding hides {answer.name}: the network is saturated, sits at a minimum, "
                    "or has a z that rounds to either side of 0. Check other weights or inputs."
                )

    def _headline(self, answer: Answer, answers: list[Answer]) -> str:
        layer = answer.layer
        for_delta = 1 if layer == len(self.estimates) - 1 else 2
        number = {DELTA: for_delta, BIASES: 3, WEIGHTS: 4}[answer.kind]
        formula = EQUATIONS[number]
        if number == 1 and self.network.cost.activation:
            formula = "δᴸ = aᴸ − y" if self.network.divisor == 1 else "δᴸ = (aᴸ − y) / n"
        siblings = [each for each in answers if each.layer == layer]
        if all(each.kind != DELTA and not self.accepts(each) for each in siblings):
            formula += f"\nOr the δ in it is, from equation {for_delta}. Pass deltas= to tell."
        return f"Equation {number} is wrong at layer {layer + 1}: {formula}"

    def _numbers(self, answer: Answer) -> str:
        if answer.values.shape != answer.shape:
            return f"{answer.name} has shape {answer.values.shape}, and should have {answer.shape}."
        right = self.right(answer).values
        worst = np.unravel_index(np.abs(answer.values - right).argmax(), right.shape)
        return (
            f"{answer.name} is {answer.values[worst]:.7g} at index {tuple(map(int, worst))}, "
            f"and should be {right[worst]:.7g}."
        )

    def _likely_cause(self, answer: Answer) -> list[str]:
        """One line, if a common mistake gives the student's numbers."""
        found, right = answer.values, self.right(answer).values
        mistakes = [(right.T, "It is transposed."), *self._mistakes(answer)]
        causes = [words for result, words in mistakes if _are_close(found, result)]
        if found.shape == right.shape:
            factor = float(np.vdot(found, right) / np.vdot(right, right))
            if factor and _are_close(found, factor * right):
                words = describe_factor(factor, {len(self.network.x), self.network.y.size})
                if answer.kind == DELTA and np.isclose(factor, len(self.network.x)):
                    words += (
                        " If your course divides only in equations 3 and 4, pass per_sample=True."
                    )
                # One number is some multiple of any other.
                causes += [words] * bool(np.count_nonzero(right) > 1 or np.isclose(factor, -1))
        return [f"Likely cause: {words}" for words in causes[:1]]

    def _mistakes(self, answer: Answer) -> Iterator[tuple[Floats, str]]:
        """What common mistakes in this equation would give."""
        network, layer = self.network, answer.layer
        inputs, z, a = list(network.forward())[layer]
        delta, sigma = self.estimates[layer][DELTA].values, network.activations[layer]
        if answer.kind != DELTA:
            if answer.kind == BIASES:
                yield delta.T if self.columns else delta, "It is not summed over the samples."
            for row in (0, -1):
                one = delta[row] if answer.kind == BIASES else np.outer(delta[row], inputs[row])
                yield self.arranged(one, answer), "It counts one sample, and not the sum over all."
            return
        if layer + 1 < len(network.weights):
            later, weight = self.estimates[layer + 1][DELTA].values, network.weights[layer + 1]
            arriving = later @ weight
            if weight.shape[0] == weight.shape[1]:
                flipped = (later @ weight.T) * sigma.slope(z)
                yield self.arranged(flipped, answer), "W is not transposed."
        elif network.cost.activation:
            yield self.arranged(delta * a * (1 - a), answer), "This cost cancels σ′(z): drop it."
            return
        else:
            arriving = network.cost.delta(a, network.y, np.ones_like(a)) / network.divisor
        yield self.arranged(arriving, answer), "The factor σ′(z) is missing."
        yield self.arranged(arriving * sigma.slope(a), answer), "It takes σ′(a), and not σ′(z)."
        yield self.arranged(arriving * a, answer), "It takes σ(z), and not σ′(z)."


def _are_close(found: Floats, expected: Floats) -> bool:
    is_alike = found.shape == expected.shape
    return is_alike and np.allclose(found, expected, 0, 1e-5 * np.abs(expected).max())
