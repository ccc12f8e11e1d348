"""Schedules: functions from the step, counted from 0, to a learning rate. These ones pickle."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from autonn.core.spellings import teaches
from autonn.core.tensor import Tensor
from autonn.optim.checks import checked_count, checked_number, checked_rate

Schedule = Callable[[int], float]
Rate = float | Schedule


@teaches("schedule")
class _Formula(functools.partial[float]):
    """A function of the step, with its options filled in. Unlike a closure, it pickles."""


def cosine(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """From `lr` down to `final` along half a cosine wave of `steps` steps, and then `final`.

    >>> [optim.cosine(1.0, 100)(step) for step in (0, 50, 100, 150)]
    [1.0, 0.5, 0.0, 0.0]
    """
    options = checked_rate(lr), checked_count("steps", steps), checked_rate(final)
    return _Formula(_cosine, *options)


def _cosine(lr: float, steps: float, final: float, step: float) -> float:
    return final + (lr - final) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def step_decay(lr: float, every: int, factor: float = 0.1) -> Schedule:
    """`lr`, multiplied by `factor` once in `every` steps.

    >>> [optim.step_decay(1.0, 10, 0.5)(step) for step in (9, 10, 20)]
    [1.0, 0.5, 0.25]
    """
    options = checked_rate(lr), checked_count("every", every), checked_number("factor", factor)
    return _Formula(_step_decay, *options)


def _step_decay(lr: float, every: int, factor: float, step: int) -> float:
    return lr * factor ** (step // every)


def warmup(lr: Rate, steps: int) -> Schedule:
    """Rise in a straight line over `steps` steps, and then follow `lr`, a number or a schedule.

    >>> [optim.warmup(optim.cosine(1.0, 2), 2)(step) for step in range(5)]
    [0.5, 1.0, 1.0, 0.5, 0.0]
    """
    rate = lr if callable(lr) else checked_rate(lr)
    return _Formula(_warmup, rate, checked_count("steps", steps, least=0))


def _warmup(lr: Rate, steps: int, step: int) -> float:
    rate = lr(max(step - steps, 0)) if callable(lr) else lr
    return rate * (step + 1) / steps if step < steps else rate


def one_cycle(
    lr: float,
    steps: int,
    pct_start: float = 0.3,
    div_factor: float = 25.0,
    final_div_factor: float = 1e4,
) -> Schedule:
    """Up from `lr / div_factor` to `lr`, and down to the first rate over `final_div_factor`.

    The rise takes the fraction `pct_start` of the `steps`. Both parts are half a cosine wave.

    >>> [round(optim.one_cycle(1.0, 10)(step), 3) for step in (0, 1, 2, 5, 9)]
    [0.04, 0.52, 1.0, 0.611, 0.0]
    """
    if not (div_factor > 0 and final_div_factor > 0):
        raise ValueError("div_factor and final_div_factor are numbers above 0.")
    last_step = checked_count("steps", steps, least=2) - 1
    peak_step = checked_number("pct_start", pct_start, below=1) * steps - 1
    first = checked_rate(lr) / div_factor
    rates = first, float(lr), first / final_div_factor
    return _Formula(_one_cycle, *rates, peak_step, last_step)


def _one_cycle(
    first: float, peak: float, final: float, peak_step: float, last_step: int, step: int
) -> float:
    if step < peak_step:
        return _cosine(first, peak_step, peak, step)
    return _cosine(peak, last_step - peak_step, final, step - peak_step)


class Progress(NamedTuple):
    """How far a `Plateau` has come."""

    rate: float
    best_loss: float = math.inf
    stalled: int = 0  # epochs since the loss last improved
    resting: int = 0  # epochs of cooldown that are left


@teaches("schedule")
class Plateau:
    """A schedule that follows the loss, and not the step. `plateau` makes one."""

    def __init__(
        self, lr: float, factor: float, patience: int, threshold: float, cooldown: int, least: float
    ) -> None:
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.least = cooldown, least
        self.progress = Progress(lr)

    def __call__(self, step: int) -> float:
        return self.progress.rate

    def step(self, loss: float | Tensor) -> None:
        """Take note of an epoch's loss, and lower the rate if the loss has stalled."""
        loss = float(loss.item() if isinstance(loss, Tensor) else loss)
        rate, best, stalled, resting = self.progress
        # The margin points down for a negative loss too.
        if loss < best * (1 - math.copysign(self.threshold, best)):
            best, stalled = loss, 0
        else:
            stalled += 1
        if resting:
            stalled, resting = 0, resting - 1
        if stalled > self.patience:
            lower = max(rate * self.factor, self.least)
            rate = lower if rate - lower > 1e-8 else rate  # as in PyTorch, a tiny rate stays
            stalled, resting = 0, self.cooldown
        self.progress = Progress(rate, best, stalled, resting)


def plateau(
    lr: float,
    factor: float = 0.1,
    patience: int = 10,
    threshold: float = 1e-4,
    cooldown: int = 0,
    min_lr: float = 0.0,
) -> Plateau:
    """`lr`, times `factor` whenever the loss has not improved for more than `patience` epochs.

    To improve is to fall by the fraction `threshold`. After a cut, `cooldown` epochs do not count.
    `fit` reports each validation loss to it. In a loop of your own, call its `step(loss)`.

    >>> schedule = optim.plateau(1.0, factor=0.5, patience=1)
    >>> opt = optim.SGD([an.Parameter(1.0)], lr=schedule)
    >>> for loss in (3.0, 2.0, 2.0, 2.0):
    ...     schedule.step(loss)
    >>> opt.next_lr
    0.5
    """
    return Plateau(
        checked_rate(lr),
        checked_number("factor", factor, below=1),
        checked_count("patience", patience, least=0),
        checked_number("threshold", threshold, below=1),
        checked_count("cooldown", cooldown, least=0),
        checked_number("min_lr", min_lr),
    )


def plateau_in(rate: object) -> Plateau | None:
    """`rate` itself if it is a plateau, or the one that it warms up to."""
    while isinstance(rate, _Formula) and rate.func is _warmup:
        rate = rate.args[0]
    return rate if isinstance(rate, Plateau) else None
