"""`fit`: epochs of compiled steps, with validation and early stopping."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
from tqdm import tqdm

from autonn.core.context import Recording
from autonn.nn.base import is_integer
from autonn.nn.module import Module
from autonn.ops.random import permutation
from autonn.optim import Optimizer
from autonn.train.data import Data, checked_data
from autonn.train.history import History
from autonn.train.interrupts import deferring_interrupts
from autonn.train.restoring import training_mode, undone_on_error
from autonn.train.run import Loss, Run, diverged, step_and_score

MOST_STEPS = 2**16  # whose losses are held at one time
_BAR = "{percentage:3.0f}%|{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]"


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

    For a model with several inputs, `x` is a tuple of them. Without `batch_size`, each step takes
    all rows. `validation` is a pair (x, y), which is scored in eval mode after each epoch. With
    `patience`, training stops once that many epochs have not lowered the validation loss, and the
    model gets the weights of its best epoch.

    >>> model = nn.Linear(1, 1)
    >>> opt = optim.SGD(model.parameters(), lr=0.3)
    >>> history = an.fit(model, [[0], [1]], [[1], [3]], loss=nn.mse_loss, optimizer=opt, epochs=200)
    >>> round(model([[2]]).item(), 3), len(history.loss)
    (5.0, 200)
    """
    _require_parts(model, loss, optimizer)
    _require_options(epochs, batch_size, patience, validation, max_grad_norm)
    training, held_out = checked_data(model.forward, x, y, validation, batch_size)
    with (
        Recording(True),
        np.errstate(all="ignore"),  # NumPy need not warn of NaN, since each loss is checked
        tqdm(total=epochs, disable=not progress, bar_format=_BAR) as bar,
        deferring_interrupts() as allow_interrupt,
    ):
        functions = step_and_score(model, loss, optimizer, max_grad_norm)
        run = Run(*functions, compiled, bar, allow_interrupt)
        _train(model, optimizer, run, training, held_out, epochs, shuffle, patience)
    for name, parameter in model.named_parameters() if epochs else ():
        if np.isnan(parameter.numpy()).any():
            raise diverged(f"{name} is NaN after the last step, {run.steps}")
    return run.history


def _train(
    model: Module,
    optimizer: Optimizer,
    run: Run,
    training: Data,
    held_out: Data | None,
    epochs: int,
    shuffle: bool,
    patience: int | None,
) -> None:
    shuffles = shuffle and training.batch_size < training.rows
    # Epochs of equal batches, with nothing to do between them, can run in one go.
    are_alike = not (shuffles or held_out) and training.sizes[0] == training.sizes[-1]
    at_once = max(1, MOST_STEPS // len(training.sizes)) if are_alike else 1
    history, best_loss, best_epoch, best_state = run.history, math.inf, 0, None
    with training_mode(model) as set_training:
        while (done := len(history.loss)) < epochs:
            # The first epoch meets every row, and so any wrong shape, label or token.
            with nullcontext() if done else undone_on_error(model, optimizer):
                order = permutation(training.rows) if shuffles else None
                run.train(training, order, min(at_once, epochs - done) if done else 1)
                if held_out:
                    set_training(False)
                    run.validate(held_out)
                    set_training(True)
            if patience is None:
                continue
            if history.val_loss[-1] < best_loss:
                best_loss, best_epoch, best_state = history.val_loss[-1], done, model.state_dict()
            elif done - best_epoch >= patience:
                break
    if best_state is not None:
        model.load_state_dict(best_state)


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
    if not any(parameter.requires_grad for parameter in optimizer.params):
        raise ValueError(
            "All of the optimiser's parameters are frozen, so the model would not learn. Set "
            "requires_grad = True on some, or make a new optimiser after you add a layer."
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
