"""`gradcheck`: from a user's function and inputs to the variables that the checker moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autonn.core.access import set_value, value_of
from autonn.core.backward import backpropagate
from autonn.core.console import encodable
from autonn.core.context import Recording
from autonn.core.op import Op
from autonn.core.tensor import Tensor, handle
from autonn.core.trees import leaves
from autonn.core.types import Array, Operand, Shape
from autonn.nn import Module
from autonn.nn.layers import hold_padding
from autonn.ops.compose import plain
from autonn.testing.arguments import map_arrays
from autonn.testing.checker.blame import Names, output_names
from autonn.testing.checker.decide import check_orders
from autonn.testing.checker.subject import Subject, gradient_of
from autonn.testing.foreign.op import is_setting
from autonn.testing.isolation import Isolation, in_precision
from autonn.testing.reproduce import shrunk, with_code
from autonn.testing.verdict import GradientMismatch, gives_verdict


@dataclass(frozen=True, repr=False)
class Report:
    """What `gradcheck` found to be right."""

    order: int
    checked: list[tuple[str, Shape]]  # the name and shape of each input and parameter
    kinks: dict[str, int]  # for each op that has some
    faint: int  # elements that agree only as far as can be told beside much larger ones
    by_ops: int  # elements that rest on the check of each op alone
    constants: list[str]

    def __repr__(self) -> str:
        what = "The gradient agrees"
        if self.order > 1:
            what = f"Derivatives up to order {self.order} agree"
        width = max(len(name) for name, _ in self.checked)
        lines = [f"{what} with finite differences."]
        lines += [f"  {name:{width}}  {shape}" for name, shape in self.checked]
        kinks = ", ".join(f"{count:,} in {name}" for name, count in self.kinks.items())
        notes = {
            "Held constant": ", ".join(self.constants),
            "At a kink, and judged by the slopes on both sides": kinks,
            "Elements too faint to check beside the others": self.faint,
            "Elements that only the check of each op could decide": self.by_ops,
        }
        lines += [f"{label}: {note}" for label, note in notes.items() if note]
        return encodable("\n".join(lines))


@gives_verdict
def gradcheck(f: Callable[..., object], *inputs: object, order: int = 1) -> Report:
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
    try:
        return check_function(f, inputs, order, is_quick=False)
    except GradientMismatch as error:
        if not isinstance(f, Op):  # a larger function is too slow to try again and again
            raise
        smallest = shrunk(inputs, lambda fewer: check_function(f, fewer, order, True), type(error))
        options = {"order": order} if order > 1 else {}
        raise with_code(error, "gradcheck", f, smallest, options) from None


def check_function(
    f: Callable[..., object], inputs: Sequence[object], order: int, is_quick: bool
) -> Report:
    given = [x for x in leaves(inputs) if isinstance(x, Tensor)]
    with Isolation(given) as isolation, Recording(True), np.errstate(all="ignore"):
        arguments = _Arguments(f, inputs, kinds="fc")
        isolation.meet(lambda: f(*arguments.values))
        if not arguments.names and not isolation.parameters():
            arguments = _Arguments(f, inputs, kinds="iu")  # so they must be what is to be checked
        variables = _parameter_names(isolation) | arguments.names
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

    def __init__(self, f: object, inputs: Sequence[object], kinds: str) -> None:
        self.names: dict[Tensor, str] = {}
        self.constants: list[str] = []

        def converted(data: Operand, name: str) -> Operand:
            array = plain(data)
            if array.dtype.kind not in kinds or is_setting(f, data, inputs):
                self.constants.append(name)
                return data
            # A tensor is itself varied, so that it may be a parameter that f reaches by a model.
            if not isinstance(data, Tensor):
                data = Tensor(in_precision(array, np.float64), requires_grad=True)
            self.names.setdefault(data, f"{name} ({data.name})" if data.name else name)
            return data

        self.values = map_arrays(converted, inputs)


def _parameter_names(isolation: Isolation) -> dict[Tensor, str]:
    """The tracking leaves that f has touched, named by their paths in the outermost module."""
    paths: dict[Tensor, str] = {}
    for module in isolation.met.values():
        if isinstance(module, Module):
            paths = {tensor: path for path, tensor in module.named_parameters()} | paths
    parameters = enumerate(isolation.parameters())
    return {x: f"parameter {paths.get(x) or x.name or i}" for i, x in parameters}


def _hold_padding_rows(subject: Subject) -> list[int]:
    """Stop moving what feeds the padding row of an embedding, which is frozen. List its arrays."""
    is_held = np.zeros(subject.point.size, bool)
    for node in subject.pullback.arrived:
        if node.op is hold_padding and (rows := node.sources[-1]):
            marks = subject.random(rows.value.size).reshape(rows.value.shape) * node.inputs[0]
            arrived = dict(backpropagate(rows, marks))
            is_held |= gradient_of(subject.pullback.variables, arrived) != 0
    subject.can_move &= ~is_held
    return [which for which, part in enumerate(subject.inputs.slices) if is_held[part].any()]


def _subject(call: Callable[[], object], variables: list[Tensor], isolation: Isolation) -> Subject:
    isolation.convert(np.float64)
    for tensor in variables:
        tensor.requires_grad = True
    rewind = isolation.checkpoint()

    def run(arrays: list[Array]) -> tuple[list[Tensor], object]:
        rewind()
        for tensor, array in zip(variables, arrays, strict=True):
            set_value(tensor, array)
        return [handle(tensor) for tensor in variables], call()

    return Subject(run, [value_of(tensor) for tensor in variables])
