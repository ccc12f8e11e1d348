"""Running a model on an example, to see how its layers are wired."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from autonn.core.access import value_of
from autonn.core.context import Recording
from autonn.core.node import Node
from autonn.core.tensor import Tensor, node_of
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.nn import Module
from autonn.ops import random
from autonn.viz.graph.recorded import Graph


class Input(NamedTuple):
    """Whole numbers track no gradients, and so have no node. `readers` are the ops they enter."""

    name: str
    value: Array
    node: Node | None
    readers: set[Node]


def trial_run(model: Module, example: object) -> tuple[Graph, list[Input]]:
    """The graph of one call, with every op recorded. The model and the generator do not change."""
    example = example if isinstance(example, tuple) else (example,)
    inputs: list[Input] = []
    graph = _recorded(model, _arguments(example, inputs))
    for number, given in enumerate(inputs):
        # Tokens may be sliced or shifted on their way. What changes with them is what they enter.
        if given.node is None:
            with suppress(Exception):  # the model may refuse other numbers
                other = _recorded(model, _arguments(example, [], changed=number))
                pairs = zip(graph.ops, other.ops, strict=True)
                given.readers.update(a for a, b in pairs if _reads_other_numbers(a, b))
    return graph, inputs


def _arguments(
    example: tuple[object, ...], inputs: list[Input], changed: int = -1
) -> tuple[object, ...]:
    """Arrays of floats are made to track gradients, so that all ops on them are recorded."""
    arguments = []
    for argument in example:
        if isinstance(argument, tuple):  # such as the state of an LSTM
            argument = _arguments(argument, inputs, changed)
        elif isinstance(argument, list) or hasattr(argument, "shape"):
            name = argument.name if isinstance(argument, Tensor) else None
            value = np.asarray(value_of(argument))
            tensor = Tensor(value, requires_grad=True) if value.dtype.kind in "fc" else None
            if tensor is not None:
                argument = tensor
            elif len(inputs) == changed:
                argument = np.where(value > 0, value.astype(int) - 1, 1).astype(value.dtype)
            node = None if tensor is None else node_of(tensor)
            inputs.append(Input(name or "input", value, node, set()))
        arguments.append(argument)
    return tuple(arguments)


def _recorded(model: Module, arguments: tuple[object, ...]) -> Graph:
    frozen = [parameter for _, parameter in model.named_parameters() if not parameter.requires_grad]
    # A module that keeps statistics would update them in training mode.
    keeping = [x for _, x in model.named_modules() if x.training and _has_own_buffers(x)]
    state = random.get_state()
    try:
        _set(frozen, "requires_grad", True)
        _set(keeping, "training", False)
        with Recording(True), np.errstate(all="ignore"):
            return _graph_of(model(*arguments))
    finally:
        _set(frozen, "requires_grad", False)
        _set(keeping, "training", True)
        random.set_state(state)


def _graph_of(result: object) -> Graph:
    named = result if isinstance(result, dict) else {"": result}
    outputs = {
        key: [x for x in leaves(tree) if isinstance(x, Tensor)] for key, tree in named.items()
    }
    if not any(output.requires_grad for output in leaves(outputs)):
        raise ValueError(
            f"The model's result, of type {type(result).__name__}, has no graph. draw_network "
            "needs tensors that come from the parameters or from an input of floats."
        )
    return Graph(outputs, "draw_network")


def _reads_other_numbers(first: Node, second: Node) -> bool:
    """Of one op in two runs. An op with a computed operand is past the model's entrance."""
    if any(source and source.op for source in first.sources):
        return False
    pairs = zip(*(leaves([[*node.inputs], node.params]) for node in (first, second)), strict=True)
    return any(
        isinstance(a, np.ndarray) and not np.array_equal(a, b, equal_nan=True) for a, b in pairs
    )


def _has_own_buffers(module: Module) -> bool:
    return any("." not in path for path, _ in module.named_buffers())


def _set(things: Sequence[Tensor | Module], attribute: str, setting: bool) -> None:
    for thing in things:
        setattr(thing, attribute, setting)
