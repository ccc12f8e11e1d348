"""Schedules: functions from the step, counted from 0, to a learning rate. These ones pickle."""

import functools
import math
from collections.abc import Callable

import numpy as np

from autonn.optim.group import Rate, checked_number, checked_rate

Schedule = Callable[[int], float]


def cosine(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """From `lr` down to `final` along half a cosine wave of `steps` steps, and then `final`.

    >>> [optim.cosine(1.0, 100)(step) for step in (0, 50, 100, 150)]
    [1.0, 0.5, 0.0, 0.0]
    """
    return functools.partial(_cosine, checked_rate(lr), _count("steps", steps), checked_rate(final))


def _cosine(lr: float, steps: int, final: float, step: int) -> float:
    return final + (lr - final) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def step_decay(lr: float, every: int, factor: float = 0.1) -> Schedule:
    """`lr`, multiplied by `factor` once in `every` steps.

    >>> [optim.step_decay(1.0, 10, 0.5)(step) for step in (9, 10, 20)]
    [1.0, 0.5, 0.25]
    """
    options = checked_rate(lr), _count("every", every), checked_number("factor", factor)
    return functools.partial(_step_decay, *options)


def _step_decay(lr: float, every: int, factor: float, step: int) -> float:
    return lr * factor ** (step // every)


def warmup(lr: Rate, steps: int) -> Schedule:
    """Rise in a straight line over `steps` steps, and then follow `lr`, a number or a schedule.

    >>> [optim.warmup(optim.cosine(1.0, 2), 2)(step) for step in range(5)]
    [0.5, 1.0, 1.0, 0.5, 0.0]
    """
    rate = lr if callable(lr) else checked_rate(lr)
    return functools.partial(_warmup, rate, _count("steps", steps, least=0))


def _warmup(lr: Rate, steps: int, step: int) -> float:
    rate = lr(max(step - steps, 0)) if callable(lr) else lr
    return rate * (step + 1) / steps if step < steps else rate


def _count(name: str, value: int, least: int = 1) -> int:
    if not (isinstance(value, int | np.integer) and value >= least):
        raise ValueError(f"{name} is a whole number of steps, {least} or more, not {value!r}.")
    return int(value)
