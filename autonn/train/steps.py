"""What `fit` does with one batch. These functions are what it compiles."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.core.values import as_array
from autonn.nn.losses import Tally, tallying
from autonn.nn.module import Module
from autonn.ops.checks import require
from autonn.ops.compose import plain
from autonn.optim import LBFGS, Optimizer, clip_grad_norm
from autonn.train.compiling import BatchFunction, Compiler, Step
from autonn.train.metrics import Metrics, Ratio

# A full batch and a short last one. If that ran plain at first, a run that is resumed from a
# checkpoint would round otherwise than one that goes straight on.
TRAINING_SHAPES = 2

Loss = Callable[..., Any]

# A numerator and a denominator for the loss, and the same for each metric that is a mean. If other
# metrics need them, the model's outputs and the target follow.
Report = tuple[Array, ...]
Measure = Callable[..., tuple[Tensor, Report]]


class NotFinite(FloatingPointError):
    def __str__(self) -> str:
        return "NaN" if math.isnan(self.args[0]) else str(self.args[0])


def measuring(model: Module, loss: Loss, metrics: Metrics, has_weights: bool) -> Measure:
    """A function from a batch to its loss and its report."""
    means, keeps_outputs = tuple(metrics.means.values()), bool(metrics.functions)
    if has_weights:
        _require_reduction(loss)

    def measure(*batch: Array) -> tuple[Tensor, Report]:
        *inputs, target = batch[:-1] if has_weights else batch
        prediction = model(*inputs)
        with tallying() as tallies:
            if has_weights:
                losses = loss(prediction, target, reduction="none")
                cost, ratio = _weighted(losses, batch[-1], tallies)
            else:
                cost, ratio = _unweighted(loss(prediction, target), len(target), tallies)
        require(np.abs(cost.numpy()) < np.inf, cost.numpy(), NotFinite)
        ratios = [ratio, *[mean(prediction, target, tallies) for mean in means]]
        report = [as_array(number).astype(float) for pair in ratios for number in pair]
        if keeps_outputs:
            report += [plain(x) for x in (*leaves(prediction), target) if x is not None]
        return cost, tuple(report)

    return measure


def _unweighted(cost: object, rows: int, tallies: Sequence[Tally]) -> tuple[Tensor, Ratio]:
    """A denominator of 0 marks a total that is not divided, as with reduction="sum"."""
    if not (isinstance(cost, Tensor) and cost.size == 1):
        found = f"has shape {cost.shape}" if isinstance(cost, Tensor) else "is no tensor"
        raise ValueError(
            f"loss must return a tensor of one number, but its result {found}. "
            "Take the mean, and keep to tensors."
        )
    if cost.dtype.kind == "c":
        raise TypeError("The loss must be real, but is complex. Take abs() of the errors.")
    value = cost.numpy().reshape(()).astype(float)
    tally = tallies[0] if len(tallies) == 1 else None
    if tally and tally.reduction == "mean":
        count = _total(tally.counts)
        # A built-in mean keeps its denominator if it is scaled, or has a penalty added. Where that
        # is 0, the mean itself is left undivided.
        return cost, (value * (count + (count == 0) * (tally.result is cost)), count)
    if tally and tally.reduction == "sum" and tally.result is cost:
        return cost, (value, 0)
    return cost, (value * rows, rows)


def _weighted(losses: object, weights: Array, tallies: Sequence[Tally]) -> tuple[Tensor, Ratio]:
    """The mean of `losses` in which each row counts as often as its weight says."""
    if not (isinstance(losses, Tensor) and losses.ndim and len(losses) % len(weights) == 0):
        raise ValueError(
            "For sample weights, loss(..., reduction='none') must return a tensor with a row for "
            f"each of the batch's {len(weights)} rows, but it gave {losses!r}."
        )
    counts = tallies[0].counts if len(tallies) == 1 else 1
    if isinstance(counts, int) or counts.shape != losses.shape:
        counts = np.ones(losses.shape)
    by_row, dtype = (len(weights), -1), np.promote_types(losses.dtype, np.float32)
    total = np.sum(losses.reshape(by_row) * weights.astype(dtype)[:, None])
    count = _total(counts.reshape(by_row) * weights[:, None])
    # A batch of heavy rows must weigh more than a batch of light ones, even with one row each.
    cost = total * (weights.mean() / (count + (count == 0))).astype(dtype)
    return cost, (total.numpy(), count)


def _total(counts: Array | int) -> Array | int:
    return counts if isinstance(counts, int) else np.sum(plain(counts).astype(float))


def _require_reduction(loss: Loss) -> None:
    try:
        inspect.signature(loss).bind("prediction", "target", reduction="none")
    except TypeError:
        raise TypeError(
            "Sample weights need a loss that takes `reduction`, as the built-in ones do. "
            "With reduction='none', it returns the loss of each row."
        ) from None


def training(
    model: Module,
    measure: Measure,
    optimizer: Optimizer,
    max_grad_norm: float | None,
    compile: Compiler,
) -> Step:
    """A function that trains on a batch, and returns its report."""
    parameters = tuple(dict.fromkeys([*model.parameters(), *optimizer.params]))

    def find_gradients(*batch: Array) -> tuple[Tensor, Report]:
        for parameter in parameters:
            parameter.grad = None
        cost, report = measure(*batch)  # which checks the loss before a NaN could spread
        cost.backward()
        if max_grad_norm is not None:
            clip_grad_norm(optimizer.params, max_grad_norm)
        return cost, report

    def training_step(*batch: Array) -> Report:
        _, report = find_gradients(*batch)
        optimizer.step()
        return report

    if not isinstance(optimizer, LBFGS):
        return compile(training_step, TRAINING_SHAPES)

    def loss_and_report(*batch: Array) -> Report:
        cost, report = find_gradients(*batch)
        return cost.numpy(), *report

    evaluate = compile(loss_and_report, TRAINING_SHAPES)

    def search(*batch: Array) -> Report:
        """L-BFGS decides from each loss what to try next, so only its closure is compiled."""
        reports: list[Report] = []

        def closure() -> Tensor:
            cost, *report = evaluate(*batch)
            reports.append(tuple(report))
            return Tensor(cost)

        optimizer.step(closure)
        return reports[0]

    return BatchFunction(search)


def scoring(measure: Measure, compile: Compiler) -> Step:
    """A function that only returns a batch's report."""

    @compile
    def validation_step(*batch: Array) -> Report:
        return measure(*batch)[1]

    return validation_step
