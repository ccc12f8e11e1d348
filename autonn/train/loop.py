"""`fit`: epochs of compiled steps, with validation and early stopping."""

import math
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from tqdm import tqdm

from autonn.compiler import TraceError, jit
from autonn.core.context import Recording
from autonn.core.tensor import Tensor
from autonn.core.values import Array
from autonn.nn.base import is_integer, plain
from autonn.nn.module import Module, in_mode, trial
from autonn.ops.checks import require
from autonn.ops.random import permutation
from autonn.optim import Optimizer, clip_grad_norm
from autonn.train.data import Data, checked_data, checked_validation
from autonn.train.history import History

Loss = Callable[[Any, Any], Any]


def fit(
    model: Module,
    x: Any,
    y: Any,
    *,
    loss: Loss,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int | None = None,
    shuffle: bool = True,
    validation: tuple[Any, Any] | None = None,
    patience: int | None = None,
    progress: bool = True,
    max_grad_norm: float | None = None,
    compiled: bool = True,
) -> History:
    """Train `model` to lower `loss(model(x), y)`, and return the mean loss of each epoch.

    Without `batch_size`, each step takes all rows. `validation` is a pair (x, y), which is scored
    in eval mode after each epoch. With `patience`, training stops once that many epochs have not
    lowered the validation loss, and the model gets the weights of its best epoch.

    >>> model = nn.Linear(1, 1)
    >>> opt = optim.SGD(model.parameters(), lr=0.3)
    >>> history = an.fit(model, [[0], [1]], [[1], [3]], loss=nn.mse_loss, optimizer=opt, epochs=200)
    >>> round(model([[2]]).item(), 3), len(history.loss)
    (5.0, 200)
    """
    _require_parts(model, loss, optimizer)
    _require_options(epochs, batch_size, patience, validation, max_grad_norm)
    training = checked_data(x, y)
    held_out = None if validation is None else checked_validation(validation, x, y)
    size = batch_size or len(training.x)
    # A model that is in training keeps its layers' modes, such as a batch norm held in eval.
    mode = nullcontext() if model.training else in_mode(model, training=True)
    with Recording(True), np.errstate(all="ignore"), mode:  # we check the loss ourselves
        _try_extremes(model, loss, training, size, "training")
        if held_out:
            _try_extremes(model, loss, held_out, size, "validation")
        run = _Run(model, loss, optimizer, max_grad_norm, compiled)
        bar = tqdm(total=epochs, disable=not progress, bar_format=_BAR)
        with bar, _deferring_interrupts() as run.allow_interrupt:
            run.bar = bar
            return run.train(training, held_out, epochs, size, shuffle, patience)


_BAR = "{percentage:3.0f}%|{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]"


class _Run:
    """One call of `fit`."""

    bar: Any
    allow_interrupt: Callable[[], None]

    def __init__(
        self, model: Module, loss: Loss, optimizer: Optimizer, limit: float | None, compiled: bool
    ) -> None:
        def score(x: Array, y: Array) -> Array:
            return _finite(plain(loss(model(x), y)))

        def step(x: Array, y: Array) -> Array:
            optimizer.zero_grad()
            cost = loss(model(x), y)
            value = _finite(plain(cost))  # before the update, which would spread NaN everywhere
            cost.backward()
            if limit is not None:
                clip_grad_norm(optimizer.params, limit)
            optimizer.step()
            return value

        self.model, self.history, self.steps = model, History(), 0
        self.plain = {"step": step, "score": score}
        self.functions = (
            {name: jit(f) for name, f in self.plain.items()} if compiled else self.plain
        )

    def train(
        self,
        training: Data,
        held_out: Data | None,
        epochs: int,
        batch_size: int,
        shuffle: bool,
        patience: int | None,
    ) -> History:
        history, count = self.history, len(training.x)
        best_loss, best_epoch, best_state = math.inf, 0, None
        for epoch in range(epochs):
            order = permutation(count) if shuffle and batch_size < count else None
            history.loss.append(self._mean_loss("step", training, batch_size, order))
            if held_out:
                with in_mode(self.model, training=False):
                    history.val_loss.append(self._mean_loss("score", held_out, batch_size))
            self._show(epoch + 1, history.loss[-1])
            if patience is None:
                continue
            if history.val_loss[-1] < best_loss:
                best_loss, best_epoch, best_state = (
                    history.val_loss[-1],
                    epoch,
                    self.model.state_dict(),
                )
            elif epoch - best_epoch >= patience:
                break
        if best_state is not None:
            self.model.load_state_dict(best_state)
        for name, parameter in self.model.named_parameters():
            if self.steps and np.isnan(parameter.numpy()).any():
                raise self._diverged(f"{name} is NaN after the last step, {self.steps}")
        return history

    def _mean_loss(self, kind: str, data: Data, batch_size: int, order: Any = None) -> float:
        """Run "step" or "score" on every batch."""
        total, done, count = 0.0, 0, len(data.x)
        for xs, ys in data.blocks(batch_size, order):
            for x, y in zip(xs, ys, strict=True):
                total += self._call(kind, x, y) * len(x)
                done += len(x)
                self.allow_interrupt()
                if kind == "step" and done < count:
                    self._show(len(self.history.loss) + done / count, total / done)
        return total / count

    def _call(self, kind: str, x: Array, y: Array) -> float:
        try:
            value = self.functions[kind](x, y)
        except TraceError as error:
            if self.functions is self.plain:
                raise
            message = (
                f"fit cannot compile this model, and trains it eagerly, which is slower. {error}"
            )
            warnings.warn(message, stacklevel=5)
            self.functions = self.plain
            return self._call(kind, x, y)
        except _NotFinite as error:
            epoch = len(self.history.loss) + (kind == "step")
            where = f"at step {self.steps + 1}" if kind == "step" else f"after step {self.steps}"
            which = "loss" if kind == "step" else "validation loss"
            raise self._diverged(f"The {which} is {error} {where}, in epoch {epoch}") from None
        self.steps += kind == "step"
        return value.item()

    def _diverged(self, what: str) -> Exception:
        return FloatingPointError(
            f"{what}. The model is as it was then: an.diagnose(loss(model(x), y)) finds the op "
            "that made it. A lower learning rate, scaled inputs or max_grad_norm often help."
        )

    def _show(self, epochs_done: float, loss: float) -> None:
        if not self.bar.disable:
            latest = [f", val_loss={value:.4g}" for value in self.history.val_loss[-1:]]
            self.bar.set_postfix_str("".join([f"loss={loss:.4g}", *latest]), refresh=False)
            self.bar.update(epochs_done - self.bar.n)


class _NotFinite(FloatingPointError):
    def __str__(self) -> str:
        return "NaN" if math.isnan(self.args[0]) else str(self.args[0])


def _finite(loss: Array) -> Array:
    return require(np.abs(loss) < np.inf, loss, _NotFinite)


@contextmanager
def _deferring_interrupts() -> Iterator[Callable[[], None]]:
    """Hold Ctrl-C back until the yielded function is called. A second one does not wait."""
    handler: Any = signal.getsignal(signal.SIGINT)
    pending: list[Any] = []

    def hold(*arguments: Any) -> None:
        pending.append(arguments)
        if len(pending) > 1:
            release()

    def release() -> None:
        if pending:
            arguments = pending.pop()
            pending.clear()
            handler(*arguments)

    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield release  # no interrupt comes here
        return
    signal.signal(signal.SIGINT, hold)
    try:
        yield release
    finally:
        signal.signal(signal.SIGINT, handler)
        release()


# Checks before the first update


def _require_parts(model: Any, loss: Any, optimizer: Any) -> None:
    if isinstance(model, type) or not hasattr(model, "named_modules"):
        raise TypeError(f"fit trains a module, such as nn.MLP([4, 8, 3]), not {model!r}.")
    if not callable(loss):
        raise TypeError(f"loss is a function, such as nn.cross_entropy, not {loss!r}.")
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer is one such as optim.Adam(model.parameters()), not {optimizer!r}."
        )
    if set(optimizer.params).isdisjoint(model.parameters()):
        raise ValueError(
            "The optimiser has none of this model's parameters, so the model would not learn. "
            "Make a new one from model.parameters()."
        )


def _require_options(
    epochs: Any, batch_size: Any, patience: Any, validation: Any, max_grad_norm: Any
) -> None:
    counts = ("epochs", epochs, 0), ("batch_size", batch_size, 1), ("patience", patience, 0)
    for name, count, least in counts:
        if not (is_integer(count, least) or (count is None and name != "epochs")):
            raise ValueError(f"{name} is a whole number, {least} or more, not {count!r}.")
    if max_grad_norm is not None and not max_grad_norm >= 0:
        raise ValueError(f"max_grad_norm is a number, 0 or more, not {max_grad_norm!r}.")
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss. Pass validation=(x, y) too.")


def _try_extremes(model: Module, loss: Loss, data: Data, batch_size: int, name: str) -> None:
    """A wrong shape, or a label out of range, should not wait for its batch to be noticed."""
    with trial(model):
        for x, y in data.extremes(batch_size):
            try:
                cost = loss(model(x), y)
            except Exception as error:
                error.add_note(f"fit found this in the {name} data, before any update.")
                raise
            if not (isinstance(cost, Tensor) and cost.size == 1):
                raise ValueError(
                    f"loss must return a tensor of one number, but gave a {type(cost).__name__} "
                    f"of shape {np.shape(cost)}. Take the mean, and keep to tensors."
                )
