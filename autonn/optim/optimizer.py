"""Optimisers. An update rule is plain array arithmetic, so `jit` compiles it as it stands."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

from autonn.core.context import host_input
from autonn.core.tensor import Tensor
from autonn.core.values import Array

Rate = float | Callable[[int], float]


class Optimizer:
    """What all optimisers share. `lr` is a number or a function of the step, counted from 0."""

    # A compiled step uses these on every call, and slots are the quickest attributes.
    __slots__ = ("__dict__", "__weakref__", "_lr", "_steps_taken")

    def __init__(self, params: Iterable[Tensor], lr: Rate) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError("An optimiser takes a list, such as model.parameters() or [tensor].")
        given = list(params)
        if not given:
            raise ValueError(
                "The optimiser got no parameters. Pass model.parameters(); if you passed a "
                "generator, it has been used up."
            )
        for parameter in given:
            if not isinstance(parameter, Tensor):
                kind = type(parameter).__name__
                raise TypeError(f"Cannot optimise a {kind}. Pass model.parameters().")
            parameter._require_leaf("An optimiser")
        self.params = list(dict.fromkeys(given))  # one that is listed twice still steps once
        self._steps_taken = 0
        self.lr = lr

    @property
    def lr(self) -> Rate:
        """The learning rate. Setting it takes effect at the next step, compiled or not."""
        return self._lr

    @lr.setter
    def lr(self, rate: Rate) -> None:
        self._set_rate(rate if callable(rate) else _checked_rate(rate))

    @host_input
    def _set_rate(self, rate: Rate) -> None:
        self._lr = rate

    def zero_grad(self) -> None:
        """Forget the parameters' gradients, which would otherwise add up from step to step."""
        for parameter in self.params:
            parameter._grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        rate = self._next_rate()
        for parameter in self.params:
            if parameter._tracks and parameter._grad is not None:
                parameter._set_value(self._updated(parameter._value, parameter._grad_value(), rate))

    def _updated(self, value: Array, gradient: Array, rate: float) -> Array:
        raise NotImplementedError

    @host_input
    def _next_rate(self) -> float:
        rate: Any = self._lr
        if type(rate) is not float:
            rate = _checked_rate(rate(self._steps_taken))
        self._steps_taken += 1
        return rate


def _checked_rate(rate: Any) -> float:
    if not (isinstance(rate, numbers.Real) and 0 <= float(rate) < math.inf):
        raise ValueError(f"The learning rate must be a finite number, 0 or more, not {rate!r}.")
    return float(rate)  # a NumPy float64 would turn float32 parameters into float64


class SGD(Optimizer):
    """Gradient descent: each step subtracts `lr` times the gradient.

    >>> w = an.Parameter(1.0)
    >>> opt = optim.SGD([w], lr=0.1)
    >>> (w * w).backward()
    >>> opt.step()
    >>> w.item()
    0.8
    """

    def __init__(self, params: Iterable[Tensor], lr: Rate = 0.001) -> None:
        super().__init__(params, lr)

    def _updated(self, value: Array, gradient: Array, rate: float) -> Array:
        return value - rate * gradient
