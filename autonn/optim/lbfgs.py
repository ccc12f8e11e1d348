"""L-BFGS, which estimates the curvature from how the gradient changed over its latest steps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autonn.core.access import tracks, value_of
from autonn.core.context import Recording
from autonn.core.tensor import Tensor, gradient_of
from autonn.core.types import Array
from autonn.optim.checks import checked_count, checked_number
from autonn.optim.line_search import Point, strong_wolfe
from autonn.optim.optimizer import Closure, Optimizer, Parameters
from autonn.optim.schedules import Rate


class LBFGS(Optimizer):
    """A quasi-Newton method, for smooth losses over all of the data.

    Each `step(closure)` runs up to `max_iter` iterations. The closure clears the gradients,
    computes the loss, calls `backward()` and returns the loss. Compile the closure, not the step.

    >>> w = an.Parameter([1.0, 1.0])
    >>> opt = optim.LBFGS([w], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     opt.zero_grad()
    ...     loss = (w[0] - 3) ** 2 + 100 * (w[1] + 2) ** 2
    ...     loss.backward()
    ...     return loss
    >>> first_loss = opt.step(closure)
    >>> w.numpy().round(4).tolist()
    [3.0, -2.0]
    """

    def __init__(
        self,
        params: Parameters,
        lr: Rate = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn is 'strong_wolfe' or None, not {line_search_fn!r}.")
        super().__init__(params, lr)
        self.max_iter = checked_count("max_iter", max_iter)
        self.max_eval = checked_count(
            "max_eval", max_iter * 5 // 4 if max_eval is None else max_eval
        )
        self.tolerance_grad = checked_number("tolerance_grad", tolerance_grad)
        self.tolerance_change = checked_number("tolerance_change", tolerance_change)
        self.history_size = checked_count("history_size", history_size)
        self.line_search_fn = line_search_fn
        # All of these vectors hold every parameter, end to end.
        self._history: list[tuple[Array, Array]] = []  # moves, and how each changed the gradient
        self._latest: tuple[Array, Array] | None = None  # a move, and the gradient before it

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS takes one group of parameters. Pass them all in one list.")
        super().add_param_group(param_group)

    def step(self, closure: Closure | None = None) -> Tensor:
        """Lower the loss, and return what it was at first. On an error, nothing changes."""
        if closure is None:
            raise TypeError(
                "LBFGS computes the loss several times in a step, so call step(closure), with a "
                "function that calls zero_grad(), computes the loss, calls backward() and returns "
                "the loss."
            )
        loss, group = _Loss(closure, self.params), self.param_groups[0]
        before = self._history, self._latest, group.steps_taken, loss.position
        try:
            first = loss.evaluate()
            self._iterate(loss, group.next_rate())
        except BaseException:
            self._history, self._latest, group.steps_taken, position = before
            loss.move_to(position)
            raise
        return first

    def _iterate(self, loss: "_Loss", rate: float) -> None:
        value, gradient = loss.value, loss.gradient
        for iteration in range(1, self.max_iter + 1):
            if _largest(gradient) <= self.tolerance_grad:
                return
            direction = self._direction(gradient) * loss.is_free
            # The first direction has no scale yet, so its step is kept short.
            length = rate if self._latest else rate * min(1, 1 / float(np.abs(gradient).sum()))
            start = Point(0, value, float(gradient @ direction), gradient)
            self._latest = length * direction, gradient
            if start.slope > -self.tolerance_change:
                return
            if self.line_search_fn:
                length, value, _, gradient = self._search(loss, start, direction, length)
                self._latest = length * direction, start.gradient
            else:
                loss.move_to(loss.position + length * direction)
                if iteration < self.max_iter:
                    loss.evaluate()
                    value, gradient = loss.value, loss.gradient
            if (
                loss.evaluations >= self.max_eval
                or _largest(length * direction) <= self.tolerance_change
                or abs(value - start.loss) < self.tolerance_change
            ):
                return

    def _direction(self, gradient: Array) -> Array:
        """Minus the gradient, times an estimate of the inverse Hessian: the two-loop recursion."""
        if self._latest:
            move, change = self._latest[0], gradient - self._latest[1]
            if move @ change > 1e-10:  # the loss curves upward along the move
                self._history = [*self._history, (move, change)][-self.history_size :]
        direction, amounts = -gradient, []
        for move, change in reversed(self._history):
            amounts.append(move @ direction / (move @ change))
            direction -= amounts[-1] * change
        for move, change in self._history[-1:]:
            direction *= move @ change / (change @ change)
        for move, change in self._history:
            direction += (amounts.pop() - change @ direction / (move @ change)) * move
        return direction

    def _search(self, loss: "_Loss", start: Point, direction: Array, length: float) -> Point:
        """Move to a good point along `direction`."""
        origin = loss.position

        def probe(length: float) -> Point:
            loss.move_to(origin + length * direction)
            try:
                loss.evaluate()
            except FloatingPointError:  # `fit` raises it for a NaN loss: this step was too long
                return Point(length, math.inf, math.nan, start.gradient)
            return Point(length, loss.value, float(loss.gradient @ direction), loss.gradient)

        tries, finest = self.max_eval - loss.evaluations, 1e-9 / _largest(direction)
        best = strong_wolfe(probe, start, length, tries, finest)
        loss.move_to(origin + best.length * direction)
        return best


class _Loss:
    """The closure as a function of one real vector, which holds all of the parameters."""

    value: float
    gradient: Array

    def __init__(self, closure: Closure, params: Sequence[Tensor]) -> None:
        self.closure, self.params, self.evaluations = Recording(True)(closure), params, 0
        parts = [_flat(value_of(parameter)) for parameter in params]
        sizes = [part.size for part in parts]
        self.position, self.ends = np.concatenate(parts), np.cumsum(sizes)[:-1]
        self.is_free = np.repeat([tracks(parameter) for parameter in params], sizes)

    def evaluate(self) -> Tensor:
        result = self.closure()
        self.evaluations += 1
        self.value = float(np.asarray(value_of(result)).item())
        gradients = [(p, gradient_of(p)) for p in self.params]
        parts = [_flat(np.zeros(p.shape, p.dtype) if g is None else g) for p, g in gradients]
        self.gradient = np.where(self.is_free, np.concatenate(parts), 0)
        return result

    def move_to(self, position: Array) -> None:
        self.position = position
        for parameter, part in zip(self.params, np.split(position, self.ends), strict=True):
            values = part.view(complex) if parameter.dtype.kind == "c" else part
            parameter.assign(values.reshape(parameter.shape))


def _flat(array: Array) -> Array:
    """As a float64 vector, in which a complex number takes two places."""
    return np.ravel(array).astype(complex if array.dtype.kind == "c" else float).view(float)


def _largest(vector: Array) -> float:
    return float(np.abs(vector).max(initial=0))
