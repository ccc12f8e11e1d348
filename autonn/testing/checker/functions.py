"""`gradcheck`: from a user's function and inputs to the variables that the checker moves."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.context import Recording
from autonn.core.tensor import Tensor
from autonn.core.trees import builder_of, leaves
from autonn.core.values import as_array, snapshot
from autonn.nn import Module
from autonn.nn.functional import hold_padding
from autonn.testing.checker.blame import Names, output_names
from autonn.testing.checker.decide import check_orders
from autonn.testing.checker.subject import Subject, gradient_of
from autonn.testing.isolation import Isolation
from autonn.testing.verdict import Report


def gradcheck(f: Callable[..., Any], *inputs: Any, order: int = 1) -> Report:
    """Check the gradient of `f(*inputs)`, for the inputs and every parameter that `f` reaches.

    Returns a report, or raises `GradientMismatch`, or `Inconclusive` where the numbers cannot
    decide. `order=2` checks second derivatives too. All is computed in float64, and put back after.

    >>> print(an.testing.gradcheck(an.relu, [-1.0, 0.0, 2.0]))
    The gradient agrees with finite differences.
      input 0  (3,)
    At a kink, and judged by the slopes on both sides: 1 in relu
    """
    if not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"order is 1 for gradients, 2 for their derivatives too, not {order!r}.")
    return check_function(f, inputs, order, is_quick=False)


def check_function(
    f: Callable[..., Any], inputs: Sequence[Any], order: int, is_quick: bool
) -> Report:
    given = [x for x in leaves(inputs) if isinstance(x, Tensor)]
    with Isolation(given) as isolation, Recording(True), np.errstate(all="ignore"):
        arguments = _Arguments(inputs, kinds="f")
        isolation.meet(lambda: f(*arguments.values))
        if not arguments.names and not _parameters(isolation):
            arguments = _Arguments(inputs, kinds="iu")  # so they must be what is to be checked
        variables = _parameters(isolation) | arguments.names
        if not any(tensor.size for tensor in variables):
            raise ValueError(
                "There is nothing to check. Give f an input of floats, or a parameter."
            )
        subject = _subject(lambda: f(*arguments.values), list(variables), isolation)
        names = Names(list(variables.values()), output_names(len(subject.outputs.shapes)))
        held = [names.inputs[which] for which in subject.hold_if_refused()]
        held += [f"the padding row of {names.inputs[i]}" for i in _hold_padding_rows(subject)]
        passed = check_orders(subject, names, order, is_quick)
    parameters = [tensor for tensor in variables if tensor not in arguments.names]
    return Report(
        order,
        [(variables[tensor], tensor.shape) for tensor in [*parameters, *arguments.names]],
        {name: count for each in reversed(passed) for name, count in each.kinks.items()},
        faint=sum(int(each.whole.is_faint.sum()) for each in passed),
        by_ops=sum(int(each.whole.is_undecided.sum()) for each in passed),
        constants=arguments.constants + held,
    )


class _Arguments:
    """The inputs, with a float64 leaf for each array whose dtype is of one of the `kinds`."""

    def __init__(self, inputs: Sequence[Any], kinds: str) -> None:
        self.kinds = kinds
        self.names: dict[Tensor, str] = {}
        self.constants: list[str] = []
        self.values = [self._convert(data, f"input {i}") for i, data in enumerate(inputs)]

    def _convert(self, data: Any, name: str) -> Any:
        if not _is_array(data):
            build = builder_of(data)
            if build is dict:
                return {key: self._convert(x, f"{name}[{key!r}]") for key, x in data.items()}
            parts = enumerate(data if build else ())
            return build([self._convert(x, f"{name}[{i}]") for i, x in parts]) if build else data
        array = data if isinstance(data, Tensor) else as_array(data)
        if array.dtype.kind not in self.kinds:
            self.constants.append(name)
            return data
        # A tensor is itself varied, so that it may be a parameter that f reaches through a model.
        tensor = array if isinstance(array, Tensor) else Tensor(array, True, dtype=float)
        self.names.setdefault(tensor, f"{name} ({tensor.name})" if tensor.name else name)
        return tensor


def _is_array(data: Any) -> bool:
    if isinstance(data, list):
        return bool(data) and all(isinstance(leaf, Real) for leaf in leaves(data))
    return isinstance(data, Real) or hasattr(type(data), "__array__")


def _parameters(isolation: Isolation) -> dict[Tensor, str]:
    """The tracking leaves that f has touched, named by their paths in the outermost module."""
    paths: dict[Tensor, str] = {}
    for module in isolation.met.values():
        if isinstance(module, Module):
            paths = {tensor: path for path, tensor in module.named_parameters()} | paths
    tensors = [x for x in isolation.met.values() if isinstance(x, Tensor)]
    tracking = [x for x in tensors if x._tracks and not (x._node and x._node.op)]
    return {x: f"parameter {paths.get(x) or x.name or i}" for i, x in enumerate(tracking)}


def _hold_padding_rows(subject: Subject) -> list[int]:
    """Stop moving what feeds the padding row of an embedding, which is frozen. List its arrays."""
    is_held = np.zeros(subject.point.size, bool)
    for node in subject.pullback.arrived:
        if node.op is hold_padding:
            rows: Any = node.sources[-1]
            marks = subject.random(rows.value.size).reshape(rows.value.shape) * node.inputs[0]
            arrived = dict(backpropagate(rows, marks))
            is_held |= gradient_of(subject.pullback.variables, arrived) != 0
    subject.can_move &= ~is_held
    return [which for which, part in enumerate(subject.inputs.slices) if is_held[part].any()]


def _subject(call: Callable[[], Any], variables: list[Tensor], isolation: Isolation) -> Subject:
    # The rest are constants, even if they once came from a variable.
    for tensor in isolation.met.values():
        if isinstance(tensor, Tensor) and tensor.dtype.kind == "f":
            tensor._set_value(snapshot(tensor._value, np.float64))
            tensor._tracks = False
    rewind = isolation.checkpoint()

    def function(*stand_ins: Tensor) -> Any:
        rewind()
        for tensor, stand_in in zip(variables, stand_ins, strict=True):
            tensor._value, tensor._node, tensor._tracks = stand_in._value, stand_in._node, True
        return call()

    return Subject(function, [tensor._value for tensor in variables])
