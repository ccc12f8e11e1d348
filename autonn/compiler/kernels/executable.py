"""A compiled program. This file takes a program through the passes, and hands it to the driver."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from autonn.compiler.kernels.buffers import Memory
from autonn.compiler.kernels.codegen.emit import Kernels
from autonn.compiler.kernels.graph import UNCOMPUTED, Value
from autonn.compiler.kernels.lowering.calls import lower
from autonn.compiler.kernels.planning import workspace
from autonn.compiler.kernels.planning.bodies import schedule, with_bodies, work_of
from autonn.compiler.kernels.planning.fuse import Step
from autonn.compiler.kernels.runtime import driver, python_steps
from autonn.compiler.kernels.runtime.frames import FrameLayout
from autonn.compiler.kernels.runtime.plans import Plan
from autonn.compiler.kernels.runtime.python_steps import Action
from autonn.compiler.kernels.runtime.repeater import Repeater, can_repeat
from autonn.compiler.program import Call, HostCall, Loop, Mismatch, Program, Spec, Variable
from autonn.compiler.program.interpreter import Runner, conform, dense, run_call, run_loop
from autonn.core.types import Array

LEAST_WORK_WITHOUT_GIL = 100_000  # elements; for fewer, handing it over costs more than it gains


class Executable:
    """`run(*inputs)` gives the program's outputs as read-only arrays in C order, or a `Mismatch`.

    Kernels never write to an array that anybody else can see, so a run that fails half-way has
    changed nothing but what its host calls changed.
    """

    def __init__(self, program: Program, buffers: Memory) -> None:
        graph, inputs, outputs = lower(program)
        steps = schedule(graph.needed_for(outputs), outputs)
        self._layout = layout = FrameLayout(inputs, outputs, program.writable, steps, buffers)
        self._steps = steps = workspace.without_idle(steps, layout.offsets)
        self._kernels = Kernels([step for step in steps if step.kind != "call"])
        self.steps = [_describe(step) for step, _ in with_bodies(steps)]
        groups = itertools.groupby(steps, lambda step: step.kind == "call")
        self.native_calls = sum(not in_python for in_python, _ in groups)
        work = work_of(steps)
        plan, actions = Plan(steps, self._kernels, layout.locate), list(self._actions())
        variables = [replace(x, source=None) for x in program.inputs]  # so the program can be freed
        used = {x.owner for step in steps for x in step.loads}.union(outputs)
        read = {position for position, x in enumerate(inputs) if x in used}
        self._setup = driver.Setup(
            inputs=driver.input_table(program.inputs),
            conform=functools.partial(_conform, variables, read),
            template=layout.template,
            allocate=functools.partial(buffers.allocate, layout.pools),
            plan=plan.table,
            in_python=actions,
            outputs=driver.table([[layout.slot(x)] for x in outputs]),
            frees_gil=work >= LEAST_WORK_WITHOUT_GIL * max(1, self.native_calls),
        )
        self.run: Runner = driver.bind("run", *self._setup, plan.parts)

    def repeater(self, carried: dict[int, int], collected: Sequence[int]) -> Repeater | None:
        """What makes many runs in one native call, or None if this program does not allow it.

        `carried` says, by position, which output of a run is which input of the next. The
        `collected` outputs are gathered from all runs.
        """
        layout = self._layout
        pairs = {layout.inputs[old]: layout.outputs[new] for old, new in carried.items()}
        gathered = [layout.outputs[position] for position in collected]
        if not can_repeat(self._steps, layout.outputs, pairs, gathered):
            return None
        return Repeater(self._steps, layout, self._setup, self._kernels, pairs, gathered)

    def _actions(self) -> Iterator[Action | None]:
        """What Python does at each step, if the plan stops there."""
        layout, last_uses = self._layout, workspace.last_uses(self._steps)
        outputs, unused = set(layout.outputs), []  # results from Python that can be freed
        for step in self._steps:
            value = step.values[0]
            dying = (x for x in last_uses[step] if x.kind == "result" and not x.is_written)
            unused += [x for x in dying if x not in outputs]
            if step.kind == "check":
                yield python_steps.failing(value.detail, layout.locations(value.operands[1:]))
            elif redo := value.redo:
                written = {x.detail: x for x in step.stores}
                written = {0: value.owner} if step.kind == "mend" else written
                results = dict(zip(written, layout.locations(written.values()), strict=True))
                yield python_steps.redoing(redo, layout.locations(redo.operands), results)
            elif step.kind != "call":
                yield None
            elif isinstance(call := value.detail.instruction, HostCall):
                yield python_steps.drawing(call, next(map(layout.slot, step.stores), None))
            else:
                yield self._computing(call, step, unused)
                unused = []

    def _computing(self, instruction: Call | Loop, step: Step, unused: list[Value]) -> Action:
        layout = self._layout
        compute: Callable[[list[Array]], list[Array]]
        if isinstance(instruction, Call):
            compute, may_keep = functools.partial(run_call, instruction), instruction.has_effects
        else:
            body = Executable(instruction.closed_body(), Memory())
            compute, may_keep = functools.partial(run_loop, instruction, run_body=body.run), False
        operands = layout.locations(step.values[0].operands)
        results = {value.detail: layout.slot(value) for value in step.stores}
        return python_steps.computing(
            compute, operands, results, list(map(layout.slot, unused)), may_keep
        )


def _conform(
    variables: Sequence[Variable], read: Collection[int], *inputs: object
) -> list[Array] | Mismatch:
    """The inputs as kernels need them. Those that no step reads are checked but not copied."""
    arrays = conform(variables, inputs)
    if isinstance(arrays, Mismatch):
        return arrays
    return [dense(array) if i in read else array for i, array in enumerate(arrays)]


def _describe(step: Step) -> tuple[str, str]:
    """Where a step runs, and what it does."""
    first = step.values[0]
    if step.kind == "call":
        name = getattr(first.detail.instruction, "name", "loop")
        return "host" if first.detail.is_host else "numpy", name
    if step.kind == "scan":
        names = [_name_of(x) for x in first.detail.values if x.kind not in UNCOMPUTED]
        return "kernel", f"loop of {first.detail.length:,} steps in registers: {', '.join(names)}"
    return "kernel", f"{Spec(step.shape, first.dtype)}: {', '.join(map(_name_of, step.values))}"


def _name_of(value: Value) -> str:
    if value.kind == "reduce":
        return {"add": "sum", "maximum": "max", "minimum": "min"}[value.detail[0]]
    if value.kind == "product":
        return f"product over {value.operands[0].size // value.size}"
    if value.kind == "matrix":
        return value.detail.name
    return value.detail if value.kind == "map" else value.kind
