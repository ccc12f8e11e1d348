"""What `fit` puts back as it found it: the modes always, and the rest after an early error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from autonn.nn.module import Module, in_mode
from autonn.ops import random
from autonn.optim import Optimizer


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


@contextmanager
def undone_on_error(model: Module, optimizer: Optimizer) -> Iterator[None]:
    """Put the weights, the optimiser and the generator back, if the code inside raises."""
    averages = [tensor for state in optimizer.state.values() for tensor in state.values()]
    tensors = [*model.parameters(), *model.buffers(), *optimizer.params, *averages]
    values = [(tensor, tensor._value) for tensor in tensors]  # no copies: values never change
    steps = [(group, group.steps_taken) for group in optimizer.param_groups]
    generator = random.get_state()
    try:
        yield
    except FloatingPointError:
        raise  # `diagnose` needs the weights that gave the NaN
    except Exception as error:
        for tensor, value in values:
            tensor._set_value(value)
        for group, count in steps:
            group.steps_taken = count
        random.set_state(generator)
        error.add_note("fit stopped in its first epoch, and has undone its updates.")
        raise
