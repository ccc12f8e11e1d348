"""Running a model once, to see how its layers are wired."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autonn.core.context import Recording
from autonn.core.node import Node
from autonn.core.tensor import Tensor, node_of, value_of
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.nn import Module
from autonn.ops import random
from autonn.viz.graph.recorded import Graph


class Input(NamedTuple):
    """Whole numbers cannot track gradients, so they have no node."""

    name: str
    value: Array
    node: Node | None


def trial_run(model: Module, example: object) -> tuple[Graph, list[Input]]:
    """The graph of one call, with every op recorded. The model and the generator do not change."""
    given = example if isinstance(example, tuple) else (example,)
    inputs: list[Input] = []
    arguments = [_tracked(argument, inputs) for argument in given]
    frozen = [parameter for _, parameter in model.named_parameters() if not parameter.requires_grad]
    # A module that keeps statistics would update them in training mode.
    keeping = [x for _, x in model.named_modules() if x.training and _has_own_buffers(x)]
    state = random.get_state()
    try:
        _set(frozen, "requires_grad", True)
        _set(keeping, "training", False)
        with Recording(True), np.errstate(all="ignore"):
            result = model(*arguments)
        named = result if isinstance(result, dict) else {"": result}
        outputs = {
            key: [x for x in leaves(tree) if isinstance(x, Tensor)] for key, tree in named.items()
        }
        return Graph(outputs, "draw_network"), inputs
    finally:
        _set(frozen, "requires_grad", False)
        _set(keeping, "training", True)
        random.set_state(state)


def _tracked(argument: object, inputs: list[Input]) -> object:
    """An array of floats is made to track gradients, so that all ops on it are recorded."""
    if isinstance(argument, tuple):  # such as the state of an LSTM
        return tuple(_tracked(part, inputs) for part in argument)
    if not (isinstance(argument, list) or hasattr(argument, "shape")):
        return argument
    value = np.asarray(value_of(argument))
    name = argument.name if isinstance(argument, Tensor) and argument.name else "input"
    if value.dtype.kind not in "fc":
        inputs.append(Input(name, value, None))
        return argument
    tensor = Tensor(value, requires_grad=True)
    inputs.append(Input(name, value, node_of(tensor)))
    return tensor


def _has_own_buffers(module: Module) -> bool:
    return any("." not in path for path, _ in module.named_buffers())


def _set(things: Sequence[Tensor | Module], attribute: str, setting: bool) -> None:
    for thing in things:
        setattr(thing, attribute, setting)
