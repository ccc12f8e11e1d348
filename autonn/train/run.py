"""The steps of `fit`: compiled if they can be, watched for NaN, and shown in the progress bar."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autonn.compiler import TraceError, jit
from autonn.core.values import Array
from autonn.nn.module import Module
from autonn.ops.checks import require
from autonn.optim import Optimizer, clip_grad_norm
from autonn.train.data import Data
from autonn.train.history import History

Loss = Callable[[Any, Any], Any]


class _NotFinite(FloatingPointError):
    def __str__(self) -> str:
        return "NaN" if math.isnan(self.args[0]) else str(self.args[0])


def diverged(what: str) -> Exception:
    return FloatingPointError(
        f"{what}. The weights are as they were then, so an.diagnose(loss(model(x), y)) can find "
        "the op that made it. A lower learning rate, scaled inputs or max_grad_norm often help."
    )


def step_and_score(
    model: Module, loss: Loss, optimizer: Optimizer, max_grad_norm: float | None
) -> tuple[Loss, Loss]:
    """Two functions from a batch to its loss. The first also trains on it."""

    def checked_loss(x: Array, y: Array) -> Any:
        cost = loss(model(x), y)
        require(np.abs(cost.numpy()) < np.inf, cost.numpy(), _NotFinite)
        return cost

    def step(x: Array, y: Array) -> Any:
        for parameter in parameters:
            parameter.grad = None
        cost = checked_loss(x, y)  # before the update, which would spread a NaN everywhere
        cost.backward()
        if max_grad_norm is not None:
            clip_grad_norm(optimizer.params, max_grad_norm)
        optimizer.step()
        return cost.detach()

    parameters = tuple(dict.fromkeys([*model.parameters(), *optimizer.params]))
    return step, lambda x, y: checked_loss(x, y).detach()


class Run:
    """One call of `fit`."""

    def __init__(
        self, step: Loss, score: Loss, compiled: bool, bar: Any, allow_interrupt: Callable[[], None]
    ) -> None:
        self.step, self.score, self.bar, self.allow_interrupt = step, score, bar, allow_interrupt
        self.compiled = {step: jit(step), score: jit(score)} if compiled else {}
        self.history, self.steps = History(), 0

    def train(self, data: Data, batch_size: int, order: Array | None, epochs: int) -> None:
        """Several `epochs` need data that is one block."""
        pieces, sizes, rows, first = [], [], 0, len(self.history.loss)
        try:
            for xs, ys in data.blocks(batch_size, order):
                size = xs.shape[1]
                sizes += [size] * len(xs)
                for losses in self._losses(self.step, epochs * len(xs), xs, ys):
                    pieces.append(losses)
                    self.steps += len(losses)
                    rows += len(losses) * size
                    self._show(first + rows / len(data.x), losses[-1])
        except _NotFinite as error:
            epoch = first + rows // len(data.x) + 1
            raise diverged(
                f"The loss is {error} at step {self.steps + 1}, in epoch {epoch}"
            ) from None
        totals = (np.concatenate(pieces).reshape(epochs, -1) * sizes).sum(axis=1)
        self.history.loss += (totals / len(data.x)).tolist()
        self._show(first + epochs, self.history.loss[-1])

    def validate(self, data: Data, batch_size: int) -> None:
        total, epoch = 0.0, len(self.history.loss)
        try:
            for xs, ys in data.blocks(batch_size):
                losses = np.concatenate(list(self._losses(self.score, len(xs), xs, ys)))
                total += losses.sum().item() * xs.shape[1]
        except _NotFinite as error:
            when = f"after step {self.steps}, in epoch {epoch}"
            raise diverged(f"The validation loss is {error} {when}") from None
        self.history.val_loss.append(total / len(data.x))
        self._show(epoch, self.history.loss[-1])

    def _losses(self, function: Loss, count: int, xs: Array, ys: Array) -> Iterator[Any]:
        """The results of `count` calls, some at a time. The batches start over at their end."""
        done = 0
        if self.compiled:
            from autonn.compiler.repeat import repeat  # here, since LLVM is slow to import

            try:
                for losses in repeat(self.compiled[function], count, xs, ys):
                    done += len(losses)
                    yield losses
                    self.allow_interrupt()
            except TraceError as error:
                self.compiled = {}
                message = f"fit cannot compile this, and runs it eagerly, which is slower. {error}"
                warnings.warn(message, stacklevel=5)
        for call in range(done, count):
            yield [function(xs[call % len(xs)], ys[call % len(ys)]).item()]
            self.allow_interrupt()

    def _show(self, epochs_done: float, loss: float) -> None:
        if not self.bar.disable:
            latest = [f", val_loss={value:.4g}" for value in self.history.val_loss[-1:]]
            self.bar.set_postfix_str("".join([f"loss={loss:.4g}", *latest]), refresh=False)
            self.bar.update(epochs_done - self.bar.n)
