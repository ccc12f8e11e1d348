"""What `fit` puts back: the modes always, and the weights if something goes wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from autonn.core.access import set_value, value_of
from autonn.core.types import Array
from autonn.nn.module import Module, in_mode
from autonn.ops import random
from autonn.optim import Optimizer
from autonn.train.history import History


@contextmanager
def training_mode(model: Module) -> Iterator[Callable[[bool], None]]:
    """Yields a quicker `model.train`, whose search for modules can take as long as an epoch."""
    modules = [module for _, module in model.named_modules()]
    # In a model that is in training, a layer in eval mode was put there on purpose.
    held = [module for module in modules if model.training and not module.training]
    has_own_train = any(type(module).train is not Module.train for module in modules)

    def set_training(training: bool) -> None:
        for module in modules:
            module.training = training
        if has_own_train:
            model.train(training)
        for module in held:
            module.training = False

    with in_mode(model, training=True):
        set_training(True)
        yield set_training


Snapshot = tuple[list[Array], list[int]]


class Snapshots:
    """Takes and restores all that a step changes. Values never change, so nothing is copied."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self.groups = optimizer.param_groups
        state = [tensor for group in self.groups for _, kept in group.members for tensor in kept]
        self.tensors = [*{*model.parameters(), *model.buffers(), *optimizer.params, *state}]

    def take(self) -> Snapshot:
        return [*map(value_of, self.tensors)], [group.steps_taken for group in self.groups]

    def restore(self, snapshot: Snapshot) -> None:
        for tensor, value in zip(self.tensors, snapshot[0], strict=True):
            if value_of(tensor) is not value:
                set_value(tensor, value)
        for group, count in zip(self.groups, snapshot[1], strict=True):
            group.steps_taken = count

    def is_spoilt_since(self, snapshot: Snapshot) -> bool:
        """Whether a number that was finite then is NaN or infinite now."""
        pairs = zip(snapshot[0], self.take()[0], strict=True)
        return any(
            old.shape == new.shape and np.any(np.isfinite(old) & ~np.isfinite(new))
            for old, new in pairs
        )


@contextmanager
def undone_on_error(model: Module, optimizer: Optimizer, history: History) -> Iterator[None]:
    """For the first epoch: put everything back if the code inside raises."""
    snapshots, generator = Snapshots(model, optimizer), random.get_state()
    weights, state_dict = snapshots.take(), optimizer.state_dict()
    try:
        yield
    except FloatingPointError:
        raise  # `diagnose` needs the weights that gave the NaN
    except Exception as error:
        snapshots.restore(weights)
        optimizer.load_state_dict(state_dict)
        random.set_state(generator)
        for curve in history.curves().values():
            curve.clear()
        error.add_note("fit stopped in its first epoch, and has undone its updates.")
        raise
