"""A traced program, cut down to the steps that its outputs need and that depend on its inputs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler import TraceError, trace
from autonn.compiler.program import Call, Constant, Instruction, Loop, Program, Variable
from autonn.compiler.program.interpreter import run_call
from autonn.core.context import Recording
from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.tensor import Parameter, Tensor
from autonn.core.trees import leaves, map_leaves
from autonn.core.types import Array, Params
from autonn.exporting import arithmetic, moves  # noqa: F401 - they fill TRANSLATIONS
from autonn.exporting.graph import TRANSLATIONS
from autonn.ops.checks import require


class Step(NamedTuple):
    """`results = function(*args, **kwargs)`. The arguments hold variables and constants."""

    name: str
    function: Any  # a NumPy function, an op that ONNX has too, or the class `Loop`
    args: Sequence[Any]
    kwargs: Params
    results: Sequence[Any]
    line: tuple[str, int] | None = None
    body: "Steps | None" = None

    def operands(self) -> list[Any]:
        inner = [step.operands() for step in self.body.steps] if self.body else []
        return leaves([self.args, self.kwargs, inner, self.body and self.body.outputs])


class Steps(NamedTuple):
    inputs: list[Variable]
    steps: list[Step]
    outputs: list[Any]


def traced_steps(model: Callable[..., Any], arrays: Sequence[Array]) -> Steps:
    def forward(*inputs: Array) -> list[Any]:
        return [leaf for leaf in leaves(model(*inputs)) if leaf is not None]

    with np.errstate(all="ignore"):  # the values are of no interest
        return _needed_steps(trace(forward, *arrays), {})


def _needed_steps(program: Program, known: dict[Variable, Array]) -> Steps:
    """`known` collects the constants, such as weights and whatever is computed from them alone."""

    def filled(tree: Any) -> Any:
        return map_leaves(lambda x: x.typed(known[x]) if _is_in(known, x) else x, tree)

    steps = []
    for instruction in program.instructions:
        if isinstance(instruction, Constant):
            known[instruction.results[0]] = instruction.data
        elif isinstance(instruction, Call) and all(x in known for x in instruction.operands):
            results = run_call(instruction, [known[x] for x in instruction.operands])
            known.update(zip(instruction.results, results, strict=True))
        else:
            step = _step_of(instruction, known)
            steps.append(step._replace(args=filled(step.args), kwargs=filled(step.kwargs)))
    outputs = filled(program.outputs)
    needed, kept = {x for x in outputs if type(x) is Variable}, []
    for step in reversed(steps):
        if not needed.isdisjoint(step.results):
            needed.update(x for x in step.operands() if type(x) is Variable)
            kept.append(step)
    return Steps(program.inputs, kept[::-1], outputs)


def spelt_out(steps: Steps) -> Steps:
    """`steps`, with simpler calls in place of those that have no translation."""
    simpler = []
    for step in steps.steps:
        if step.body:
            simpler.append(step._replace(body=spelt_out(step.body)))
        elif step.function in IMPLEMENTATIONS and not is_translated(step):
            simpler += _composition(step)
        else:
            simpler.append(step)
    return steps._replace(steps=simpler)


def is_translated(step: Step) -> bool:
    try:
        inspect.signature(TRANSLATIONS[step.function]).bind("out", *step.args, **step.kwargs)
    except (KeyError, TypeError):
        return False
    return True


def _composition(step: Step) -> list[Step]:
    """For tensors that track gradients, autonn composes np.std, say, of simpler functions."""
    variables = [x for x in dict.fromkeys(map(_variable, step.operands())) if x]

    def composed(*arrays: Array) -> object:
        tensors: dict[object, object] = {
            v: Parameter(x) if v.dtype.kind == "f" else Tensor(x)
            for v, x in zip(variables, arrays, strict=True)
        }
        args, kwargs = map_leaves(lambda x: tensors.get(_variable(x), x), (step.args, step.kwargs))
        with Recording(True):
            return step.function(*args, **kwargs)

    try:
        inner = traced_steps(
            composed, [np.full(x.shape, x.dtype.kind == "f", x.dtype) for x in variables]
        )
    except (TraceError, TypeError, ValueError, IndexError):  # the call is refused as it stands
        return [step]
    before = [
        Step("copy", np.copy, [a], {}, [b]) for a, b in zip(variables, inner.inputs, strict=True)
    ]
    after = [
        Step("copy", np.copy, [a], {}, [b])
        for a, b in zip(inner.outputs, step.results, strict=True)
    ]
    return [
        part._replace(name=step.name, line=step.line) for part in (*before, *inner.steps, *after)
    ]


def _variable(leaf: object) -> Variable | None:
    return leaf if type(leaf) is Variable else None


def _is_in(known: dict[Variable, Array], leaf: object) -> bool:
    return type(leaf) is Variable and leaf in known


def _step_of(instruction: Instruction, known: dict[Variable, Array]) -> Step:
    origin, results = instruction.origin, instruction.results
    op, line = origin.op, origin.line
    # The last call of an op such as a convolution gives way to the op. Nothing needs the others.
    is_last = any(x is y for x in results for y in origin.results)
    if op is not None and op in TRANSLATIONS and is_last and not origin.is_gradient:
        return Step(op.name, op, origin.operands, origin.params, results, line)
    if isinstance(instruction, Loop):
        options = {"length": instruction.length, "reverse": instruction.reverse}
        args, body = (instruction.carry, instruction.xs), _needed_steps(instruction.body, known)
        return Step("scan", Loop, args, options, results, line, body)
    assert isinstance(instruction, Call), "tracing has refused branches and random draws"
    # ONNX cannot raise an error, so a check just hands on its values.
    args = instruction.args[1:2] if instruction.function is require else instruction.args
    return Step(instruction.name, instruction.function, args, instruction.kwargs, results, line)
