"""`fit`: its arguments, and what it does from one epoch to the next."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

import numpy as np
from tqdm import tqdm

from autonn.core.access import value_of
from autonn.core.context import Recording
from autonn.core.tensor import Tensor
from autonn.nn.base import is_integer
from autonn.nn.module import Module, stray_tensors
from autonn.optim import Optimizer
from autonn.optim.schedules import plateau_in
from autonn.train.arrays import Data, takes
from autonn.train.batches import Batches, training_and_validation
from autonn.train.compiling import Compiler, Step
from autonn.train.history import History
from autonn.train.interrupts import deferring_interrupts
from autonn.train.metrics import Metric, Metrics
from autonn.train.restoring import Snapshots, training_mode, undone_on_error
from autonn.train.run import Run
from autonn.train.steps import Loss, measuring, scoring, training

_BAR = "{percentage:3.0f}%|{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]"

# A small model's optimiser keeps its programs, for a loop of short fits. A large one's would hold
# much memory, and save little time.
MOST_KEPT = 2**18  # elements of parameters, which count twice if they are trained

Callback = Callable[[History], object]


def fit(
    model: Module,
    x: Data,
    y: Data = None,
    *,
    loss: Loss,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int | None = None,
    shuffle: bool = True,
    validation: Data = None,
    patience: int | None = None,
    metrics: Metric | Sequence[Metric] | Mapping[str, Metric] | None = None,
    callbacks: Callback | Sequence[Callback] | None = None,
    sample_weight: Data = None,
    progress: bool = True,
    max_grad_norm: float | None = None,
    compiled: bool = True,
) -> History:
    """Train `model` to lower `loss(model(x), y)`, and return the loss and metrics of each epoch.

    For a model with several inputs, `x` is a tuple of them. With no `y`, `x` yields batches of
    (x, y) afresh in each epoch. Without `batch_size`, each step takes all rows.

    `validation` is a pair (x, y), a fraction of the rows, or batches. It is scored in eval mode
    after each epoch. With `patience`, training stops once that many epochs have not lowered the
    validation loss, and the model gets the weights of its best epoch.

    A metric is "accuracy", "mae" or a function like the loss. A callback gets the `History` after
    each epoch, and returns True to stop. An exception, Ctrl-C included, has it as `.history`.

    >>> model = nn.Linear(1, 1)
    >>> opt = optim.SGD(model.parameters(), lr=0.3)
    >>> history = an.fit(model, [[0], [1]], [[1], [3]], loss=nn.mse_loss, optimizer=opt, epochs=200)
    >>> round(an.predict(model, [[2]]).item(), 3), len(history.loss)
    (5.0, 200)
    """
    _require_parts(model, loss, optimizer)
    _require_options(epochs, batch_size, patience, validation, max_grad_norm)
    measured, best, columns = Metrics(metrics), _BestEpoch(model, patience), model.input_columns
    stopping = [] if patience is None else [best.note]
    after_epoch = [*stopping, *_plateaus(optimizer), *_listed(callbacks)]
    history = History.of(measured.names, is_validated=validation is not None)
    try:
        batches, held_out = training_and_validation(
            model, x, y, sample_weight, validation, batch_size, shuffle, epochs
        )
        compile = Compiler("fit", compiled)
        measure = measuring(model, loss, measured, batches.has_weights)
        step = training(model, measure, optimizer, max_grad_norm, compile)
        has_weights = held_out is not None and held_out.has_weights
        score = scoring(measuring(model, loss, measured, has_weights), compile)
        parameters = [*model.parameters(), *optimizer.params]
        if compiled and sum(parameter.size for parameter in parameters) < MOST_KEPT:
            options = max_grad_norm, batches.has_weights, has_weights, bool(measured.functions)
            means = measured.means.values()
            compile.keep_in(optimizer, [model, loss, optimizer, *options, *means, *parameters])
        with (
            Recording(True),
            np.errstate(all="ignore"),  # NumPy need not warn of NaN, since each loss is checked
            # Under pythonw on Windows, there is nowhere to show a bar.
            tqdm(total=epochs, disable=not (progress and sys.stderr), bar_format=_BAR) as bar,
            deferring_interrupts() as allow_interrupt,
        ):
            run = Run(history, measured, Snapshots(model, optimizer), bar, allow_interrupt)
            _train(model, optimizer, run, (step, batches), (score, held_out), epochs, after_epoch)
    except BaseException as error:
        error.history = history  # type: ignore[attr-defined]
        if best.state:
            error.add_note(f"The model has the weights of its best epoch, {best.epoch}.")
        elif not (history.loss or isinstance(error, KeyboardInterrupt | FloatingPointError)):
            model.input_columns = columns  # since all else has been undone too
        raise
    finally:
        best.restore()
    return history


def _train(
    model: Module,
    optimizer: Optimizer,
    run: Run,
    to_train: tuple[Step, Batches],
    to_score: tuple[Step, Batches | None],
    epochs: int,
    callbacks: Sequence[Callback],
) -> None:
    (step, batches), (score, held_out), history = to_train, to_score, run.history
    has_pauses = held_out or callbacks or run.metrics.functions or not batches.is_one_block
    with training_mode(model) as set_training:
        while (done := len(history.loss)) < epochs:
            if done and not has_pauses:
                run.train_epochs(step, batches, epochs - done)
                break
            # The first epoch meets every row, and so any wrong shape, label or token.
            with nullcontext() if done else undone_on_error(model, optimizer, history):
                run.train_epoch(step, batches)
                if held_out:
                    set_training(False)
                    run.validate(score, held_out)
            if held_out or callbacks:
                answers = [callback(history) for callback in callbacks]
                set_training(True)
                if any(map(_is_true, answers)):
                    break
    for name, parameter in model.named_parameters() if epochs else ():
        if np.isnan(value_of(parameter)).any():
            raise run.diverged(f"{name} is NaN after the last step, {run.steps}")


def _is_true(answer: object) -> bool:
    """Not merely truthy, or `lambda history: file.write(...)` would stop the run."""
    return bool(isinstance(answer, bool | np.bool | Tensor) and answer)


class _BestEpoch:
    """Early stopping: keeps the weights that gave the lowest validation loss."""

    def __init__(self, model: Module, patience: int | None) -> None:
        self.model, self.patience = model, max(patience or 0, 1)
        self.loss, self.epoch = math.inf, 0
        self.state: Mapping[str, Tensor] = {}

    def note(self, history: History) -> bool:
        if history.val_loss[-1] < self.loss:
            self.loss, self.epoch = history.val_loss[-1], len(history.loss)
            self.state = self.model.state_dict()
        return len(history.loss) - self.epoch >= self.patience

    def restore(self) -> None:
        if self.state:
            self.model.load_state_dict(self.state)


def _plateaus(optimizer: Optimizer) -> list[Callback]:
    """A callback for each `plateau` schedule. Several groups may follow the same one."""
    found = {plateau_in(group["lr"]) for group in optimizer.param_groups}
    return [
        lambda history, step=plateau.step: step((history.val_loss or history.loss)[-1])  # type: ignore[misc]
        for plateau in found
        if plateau
    ]


# Checks before the first update


def _listed(callbacks: Callback | Sequence[Callback] | None) -> list[Callback]:
    listed = [callbacks] if callable(callbacks) else list(callbacks or ())
    for callback in listed:
        if not (callable(callback) and takes(callback, [History()])):
            raise TypeError(f"A callback is a function of the History alone, not {callback!r}.")
        if plateau_in(callback):
            raise TypeError("plateau is a schedule. Give it to the optimiser, as lr=plateau(0.1).")
    return listed


def _require_parts(model: Module, loss: object, optimizer: object) -> None:
    if isinstance(model, type) or not hasattr(model, "named_modules"):
        raise TypeError(f"fit trains a module, such as nn.MLP([4, 8, 3]), not {model!r}.")
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"loss is a function, such as nn.cross_entropy or nn.CrossEntropyLoss(), not {loss!r}."
        )
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"optimizer is one such as optim.Adam(model.parameters()), not {optimizer!r}."
        )
    optimised = set(optimizer.params)
    for path, tensor in stray_tensors(model):
        if tensor not in optimised:
            raise TypeError(
                f"The model's {path} tracks gradients, but is no Parameter, so model.parameters() "
                "leaves it out and it would never train. Make it with nn.Parameter(values)."
            )
    if optimised.isdisjoint(model.parameters()):
        raise ValueError(
            "The optimiser has none of this model's parameters, so the model would not learn. "
            "Make a new one from model.parameters()."
        )
    if not any(parameter.requires_grad for parameter in optimised):
        raise ValueError(
            "All of the optimiser's parameters are frozen, so the model would not learn. Set "
            "requires_grad = True on some, or make a new optimiser after you add a layer."
        )


def _require_options(
    epochs: int,
    batch_size: int | None,
    patience: int | None,
    validation: object,
    max_grad_norm: float | None,
) -> None:
    counts = ("epochs", epochs, 0), ("batch_size", batch_size, 1), ("patience", patience, 0)
    for name, count, least in counts:
        if not (is_integer(count, least) or (count is None and name != "epochs")):
            raise ValueError(f"{name} is a whole number, {least} or more, not {count!r}.")
    if max_grad_norm is not None and not max_grad_norm >= 0:
        raise ValueError(f"max_grad_norm is a number, 0 or more, not {max_grad_norm!r}.")
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss. Pass validation=(x, y) too.")
