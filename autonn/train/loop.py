"""`fit`: epochs of compiled steps, with validation and early stopping."""

import math
from typing import Any

import numpy as np
from tqdm import tqdm

from autonn.core.context import Recording
from autonn.core.tensor import Tensor
from autonn.nn.base import is_integer
from autonn.nn.module import Module, in_mode, trial
from autonn.ops.random import permutation
from autonn.optim import Optimizer
from autonn.train.data import Data, checked_data, checked_validation
from autonn.train.history import History
from autonn.train.interrupts import deferring_interrupts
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
    size = int(batch_size or len(training.x))
    # In a model that is in training, a layer in eval mode was put there on purpose.
    held = [module for module in model.modules() if model.training and not module.training]
    # NumPy need not warn of NaN, since each loss is checked.
    with Recording(True), np.errstate(all="ignore"), in_mode(model, training=True):
        for module in held:
            module.training = False
        _try_extremes(model, loss, training, size, "training")
        if held_out:
            _try_extremes(model, loss, held_out, size, "validation")
        with (
            tqdm(total=epochs, disable=not progress, bar_format=_BAR) as bar,
            deferring_interrupts() as allow_interrupt,
        ):
            functions = step_and_score(model, loss, optimizer, max_grad_norm)
            run = Run(*functions, compiled, bar, allow_interrupt)
            shuffles = shuffle and size < len(training.x)
            _train(model, run, training, held_out, epochs, size, shuffles, patience)
    for name, parameter in model.named_parameters() if epochs else ():
        if np.isnan(parameter.numpy()).any():
            raise diverged(f"{name} is NaN after the last step, {run.steps}")
    return run.history


def _train(
    model: Module,
    run: Run,
    training: Data,
    held_out: Data | None,
    epochs: int,
    batch_size: int,
    shuffles: bool,
    patience: int | None,
) -> None:
    history, best_loss, best_epoch, best_state = run.history, math.inf, 0, None
    while len(history.loss) < epochs:
        order = permutation(len(training.x)) if shuffles else None
        # Epochs that are all alike, with nothing to do between them, can run in one go.
        are_alike = not (shuffles or held_out) and training.is_even(batch_size)
        at_once = max(1, MOST_STEPS * batch_size // len(training.x)) if are_alike else 1
        run.train(training, batch_size, order, min(at_once, epochs - len(history.loss)))
        if held_out:
            with in_mode(model, training=False):
                run.validate(held_out, batch_size)
        if patience is None:
            continue
        epoch, score = len(history.loss), history.val_loss[-1]
        if score < best_loss:
            best_loss, best_epoch, best_state = score, epoch, model.state_dict()
        elif epoch - best_epoch >= patience:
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
