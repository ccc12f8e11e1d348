"""Which common mistake would explain a wrong rule.

Each guess says how to mend what the rule returns. It is named only if the mended gradient agrees
with finite differences at several points, so a guess that fits one number by chance is not.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from autonn.core.types import Array
from autonn.testing.checker.search import Line
from autonn.testing.checker.subject import Subject, finite, joined
from autonn.testing.slopes import best_slope
from autonn.testing.verdict import describe_factor

SHIFT = 0.01  # of an element: how far the points lie from the one that failed
AGREEMENT = 1e-5


class _Trial:
    """The op at one point, with its true slope along one direction of the operand at fault."""

    def __init__(self, op: Subject, which: int) -> None:
        shift = SHIFT * op.random(op.point.size) * np.where(op.point, finite(op.point), 1)
        self.op, self.which = op.at(op.point + shift * op.can_move), which
        self.g = op.random(op.value.size) * self.op.is_used
        elements = np.arange(op.point.size)[op.inputs.slices[which]]
        self.direction = op.random(elements.size)
        self.line = Line(self.op, self.op.pull(self.g), elements, self.direction)
        (self.slope, self.error), _ = best_slope(
            self.line.central,
            self.line.sizes,
            lambda found: found.errors < 1e-6 * abs(found.values),
        )
        self.gradient = self.op.inputs.split(self.line.pullback.gradient)[which]

    def rule(self, g: Array | None = None, point: Array | None = None) -> Array:
        gradient = self.op.pull(self.g if g is None else g, point).gradient
        return self.op.inputs.split(gradient)[self.which]

    def confirms(self, gradient: Array) -> bool:
        gap = abs(joined([gradient]) @ self.direction - self.slope)
        return bool(gap <= AGREEMENT * abs(self.slope) + 3 * self.error < 1e-2 * abs(self.slope))


def likely_cause(op: Subject, which: int) -> str | None:
    """Why the gradient of one op's input number `which` is wrong, if the numbers show it."""
    with suppress(Exception):  # the op may refuse the points or the g that a guess needs
        trials = [_Trial(op, which) for _ in range(3)]
        if any(trial.confirms(trial.gradient) or not trial.slope for trial in trials):
            return None
        if not any(trial.gradient.any() for trial in trials):
            return (
                "The rule gives zero, or None. If that operand is a constant, pass it by keyword."
            )
        if all(np.array_equal(trial.gradient, trial.rule(-3 * trial.g)) for trial in trials):
            return "The rule ignores g, the gradient that arrives from the output. Multiply by it."
        for words, mended in _guesses(trials[0]):
            if all(trial.confirms(mended(trial)) for trial in trials):
                return words
        return _missing_sum(trials[0])
    return None


def _guesses(first: _Trial) -> Iterator[tuple[str, Callable[[_Trial], Array]]]:
    op = first.op
    shape, out_shape = op.inputs.shapes[first.which], op.outputs.shapes[0]
    factor = first.line.analytic / first.slope
    # A mean could run over any axes of the output, or of the operand.
    counts = [
        int(np.prod(lengths))
        for each in (shape, out_shape)
        for count in range(len(each))
        for lengths in itertools.combinations(each, count + 1)
    ]
    yield describe_factor(factor, counts), lambda trial: trial.gradient / factor

    if op.inputs.is_complex[first.which] or any(op.outputs.is_complex):
        words = "A conjugate is missing, or is one too many."
        yield words, lambda trial: trial.gradient.conj()
        yield words, lambda trial: trial.rule(_conjugated(trial))
        yield words, lambda trial: trial.rule(_conjugated(trial)).conj()
    if _is_square(shape):
        yield "The gradient is transposed.", lambda trial: trial.gradient.mT
    if _is_square(out_shape):
        yield "g is transposed.", lambda t: t.rule(_transposed(t.op.outputs.split(t.g), 0))
    for i in (i for i, each in enumerate(op.inputs.shapes) if _is_square(each)):
        yield (
            "A transpose of one operand is missing, or is one too many.",
            functools.partial(_with_operand_transposed, i),
        )
    if shape == out_shape and len(op.outputs.shapes) == 1:
        yield (
            "A transpose is missing: the rule multiplies g by the Jacobian, not by Jᵀ.",
            _by_transpose,
        )


def _with_operand_transposed(which: int, trial: _Trial) -> Array:
    return trial.rule(point=_transposed(trial.op.inputs.split(trial.op.point), which))


def _by_transpose(trial: _Trial) -> Array:
    """If the rule gives Jg, then g · Jd is g · rule(d). This is a gradient with that slope."""
    direction = trial.direction
    return direction * (trial.g @ joined([trial.rule(direction)])) / (direction @ direction)


def _missing_sum(trial: _Trial) -> str | None:
    """Looks for an axis of the output of which the rule reads only the first or the last entry."""
    if len(trial.op.outputs.shapes) > 1:
        return None
    [g] = trial.op.outputs.split(trial.g)
    for axis, entry in itertools.product(range(g.ndim), (0, -1)):
        others = g.copy()
        np.moveaxis(others, axis, 0)[entry] = 0
        if others.any() and not trial.rule(joined([others])).any():
            return (
                f"A sum over the batch, or over a broadcast axis, is missing. Along axis {axis} of "
                f"g, the rule uses only the {'last' if entry else 'first'} entry."
            )
    return None


def _is_square(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] == shape[-2] > 1


def _transposed(arrays: list[Array], which: int) -> Array:
    return joined([array.mT if i == which else array for i, array in enumerate(arrays)])


def _conjugated(trial: _Trial) -> Array:
    return joined([array.conj() for array in trial.op.outputs.split(trial.g)])
