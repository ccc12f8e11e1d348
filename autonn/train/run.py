"""The steps of `fit`: compiled if they can be, watched for NaN, and shown in the progress bar."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autonn.compiler import TraceError, jit
from autonn.core.tensor import Tensor
from autonn.core.values import Array
from autonn.nn.module import Module
from autonn.ops.checks import require
from autonn.optim import Optimizer, clip_grad_norm
from autonn.train.data import Data
from autonn.train.history import History

Loss = Callable[..., Any]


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
    parameters = tuple(dict.fromkeys([*model.parameters(), *optimizer.params]))

    def checked_loss(*batch: Array) -> Tensor:
        cost = loss(model(*batch[:-1]), batch[-1])
        if not (isinstance(cost, Tensor) and cost.size == 1):
            found = f"has shape {cost.shape}" if isinstance(cost, Tensor) else "is no tensor"
            raise ValueError(
                f"loss must return a tensor of one number, but its result {found}. "
                "Take the mean, and keep to tensors."
            )
        require(np.abs(cost.numpy()) < np.inf, cost.numpy(), _NotFinite)
        return cost

    def step(*batch: Array) -> Tensor:
        for parameter in parameters:
            parameter.grad = None
        cost = checked_loss(*batch)  # before the update, which would spread a NaN everywhere
        cost.backward()
        if max_grad_norm is not None:
            clip_grad_norm(optimizer.params, max_grad_norm)
        optimizer.step()
        return cost.detach()

    return step, lambda *batch: checked_loss(*batch).detach()


class Run:
    """One call of `fit`."""

    def __init__(
        self, step: Loss, score: Loss, compiled: bool, bar: Any, allow_interrupt: Callable[[], None]
    ) -> None:
        self.step, self.score, self.bar, self.allow_interrupt = step, score, bar, allow_interrupt
        self.compiled = {step: jit(step), score: jit(score)} if compiled else {}
        self.history, self.steps = History(), 0

    def train(self, data: Data, order: Array | None, epochs: int) -> None:
        """Several `epochs` need data that is one block."""
        pieces, first_epoch, first_step = [], len(self.history.loss), self.steps

        def epochs_done() -> float:
            return first_epoch + (self.steps - first_step) / len(data.sizes)

        try:
            for block in data.blocks(order):
                for losses in self._losses(self.step, epochs * len(block[0]), block):
                    pieces.append(losses)
                    self.steps += len(losses)
                    self._show(epochs_done(), losses[-1])
        except _NotFinite as error:
            when = f"at step {self.steps + 1}, in epoch {int(epochs_done()) + 1}"
            raise diverged(f"The loss is {error} {when}") from None
        self.history.loss += data.means(pieces)
        self._show(epochs_done(), self.history.loss[-1])

    def validate(self, data: Data) -> None:
        pieces: list[Any] = []
        try:
            for block in data.blocks():
                pieces += self._losses(self.score, len(block[0]), block)
        except _NotFinite as error:
            when = f"after step {self.steps}, in epoch {len(self.history.loss)}"
            raise diverged(f"The validation loss is {error} {when}") from None
        except Exception as error:
            error.add_note("fit met this in the validation data.")
            raise
        self.history.val_loss += data.means(pieces)
        self._show(len(self.history.loss), self.history.loss[-1])

    def _losses(self, function: Loss, count: int, block: list[Array]) -> Iterator[Any]:
        """The results of `count` calls, some at a time. The batches start over at their end."""
        done = 0
        if self.compiled:
            from autonn.compiler.repeat import repeat  # here, since LLVM is slow to import

            try:
                for losses in repeat(self.compiled[function], count, *block):
                    done += len(losses)
                    yield losses
                    self.allow_interrupt()
            except TraceError as error:
                self.compiled = {}
                message = f"fit cannot compile this, and runs it eagerly, which is slower. {error}"
                warnings.warn(message, stacklevel=5)
        for call in range(done, count):
            yield [function(*[stack[call % len(stack)] for stack in block]).item()]
            self.allow_interrupt()

    def _show(self, epochs_done: float, loss: float) -> None:
        if not self.bar.disable:
            latest = [f", val_loss={value:.4g}" for value in self.history.val_loss[-1:]]
            self.bar.set_postfix_str("".join([f"loss={loss:.4g}", *latest]), refresh=False)
            self.bar.update(epochs_done - self.bar.n)
