"""The Python function that makes one compiled call: check, run the steps, commit.

Kernels never write to an array that anybody can see. Their outputs go to spare arrays, and only
the last lines point tensors at those, so a call that fails half-way has changed no tensor.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from autonn.compiler.kernels import memory, runtime
from autonn.compiler.kernels.calls import Call, HostInput
from autonn.compiler.kernels.emit import Kernels
from autonn.compiler.kernels.fuse import Step, fuse
from autonn.compiler.kernels.primitives import is_python_float
from autonn.compiler.kernels.program import Spec, Value
from autonn.compiler.source import Miss
from autonn.compiler.tracing.results import Results
from autonn.ops.checks import require

LEAST_WORK_WITHOUT_GIL = 100_000  # elements; for fewer, handing it over costs more than it gives


class Replay:
    """A compiled program. `run(args, kwargs)` gives the function's result, or a `Miss`."""

    def __init__(self, results: Results, checks: list[str]) -> None:
        source = results.source
        vanished = source.refer(Miss("something that it reads is gone, or of another kind"))
        guarded = ["try:", *(f"    {line}" for line in checks)]
        guarded.append(f"except Exception: return {vanished}")
        writer = Writer(results, guarded)
        self.run = source.compile(writer.before + writer.lines + writer.after)
        self.steps = [_describe(step) for step in writer.steps]
        self.native_calls, self._hosts = writer.native_calls, writer.hosts
        self.writer = writer if writer.can_repeat(results) else None  # see `repeat`
        self.repeater: Any = None

    def run_first(self, args: Any, kwargs: Any) -> Any:
        """The call that was traced, whose host inputs have been drawn already."""
        namespace, hosts = self.run.__globals__, self._hosts
        namespace.update({name: host.in_first_run for name, host in hosts})
        try:
            return self.run(args, kwargs)
        finally:
            namespace.update({name: host.function for name, host in hosts})
            self._hosts = []


class Writer:
    """The `lines` that run the steps, those `before` and `after` them, and the machine code."""

    def __init__(self, results: Results, checks: list[str]) -> None:
        self.source, self.outputs = results.source, results.outputs
        program = results.shadows.trace.program
        self.names = {value.owner: name for value, name in self.outputs.items()}
        steps = fuse(program.needed_for(self.outputs), self.outputs)
        self.offsets, workspace_size = memory.plan_workspace(steps, self.names)
        self.steps = [step for step in steps if not memory.is_idle(step, self.offsets)]
        self.kernels = Kernels([step for step in self.steps if step.kind != "call"])
        self.lines: list[str] = []
        self.hosts: list[tuple[str, HostInput]] = []
        self.native_calls = 0
        inputs = [value for value in program.values if value.kind == "input"]
        self.arguments = [value for value in inputs if value.is_argument]
        self.carried = {x: results.carried[x.detail] for x in inputs if x.detail in results.carried}
        self.returned: Any = results.returned
        spares = self.source.refer([])
        self.before = (
            checks + self._check_inputs(inputs) + self._take_memory(spares, workspace_size)
        )
        freed = memory.last_uses(self.steps)
        for is_call, group in itertools.groupby(self.steps, lambda step: step.kind == "call"):
            steps = list(group)
            if not is_call:
                self._call_kernels(steps)
            for step in steps:
                if is_call:
                    self._call_python(step)
                self._release(freed[step])
        self.after = [
            *(
                f"{name} = {self.name(x)}"
                for x, name in self.outputs.items()
                if x.kind == "constant"
            ),
            f"{spares}.append((workspace, previous, spare, outputs))",
            *results.lines,
        ]

    def can_repeat(self, results: Results) -> bool:
        """Whether nothing but arrays that kernels wrote passes from one call to the next."""
        passed = [*self.carried.values(), self.returned]
        return (
            not results.has_python_effects
            and not any("._grad" in line for line in self.before)  # gradients that add up
            and all(x and x in self.outputs and memory.is_written(x) for x in passed)
            and len(set(passed)) == len(passed)
            and not any(value.kind == "result" for value in self.outputs)
            and not any(isinstance(step.values[0].detail, Call) for step in self.steps)
        )

    def name(self, value: Value) -> str:
        if value.kind == "constant":
            return self.source.refer(value.detail)
        if value in self.offsets:
            return "workspace"
        if value not in self.names:
            self.names[value] = self.source.variable()
        return self.names[value]

    def _check_inputs(self, inputs: list[Value]) -> list[str]:
        refer = self.source.refer
        names = "".join(f"{self.name(value)}, " for value in inputs)
        expected = [
            ("an argument" if v.is_argument else "a tensor", Spec(v.shape, v.dtype)) for v in inputs
        ]
        return [
            *(f"{self.name(value)} = {value.detail}" for value in inputs),
            f"if not {refer(runtime.input_check(inputs))}({names}):",
            f"    inputs = {refer(_conform)}([{names}], {refer(expected)})",
            f"    if type(inputs) is {refer(Miss)}: return inputs",
            f"    [{names}] = inputs",
        ]

    def _take_memory(self, spares: str, workspace_size: int) -> list[str]:
        """The outputs of the call before the previous one are the likeliest to be free."""
        written = [value.owner for value in self.outputs if memory.is_written(value)]
        store = memory.Memory(workspace_size, [Spec(value.shape, value.dtype) for value in written])
        refer = self.source.refer
        is_free = refer(runtime.sharing_check())
        return [
            f"try: workspace, outputs, spare, previous = {spares}.pop()",
            f"except IndexError: workspace, outputs, spare, previous = {refer(store)}.allocate()",
            f"if not {is_free}(outputs):",
            "    outputs, spare = spare, outputs",
            f"    if not {is_free}(outputs): outputs = {refer(store)}.replace_shared(outputs)",
            f"[{', '.join(map(self.name, written))}] = outputs",
        ]

    def plan(self, steps: list[Step]) -> tuple[list[list[int]], list[str]]:
        """The rows of a plan for `steps`, and the variables that it takes as arguments."""
        arguments: dict[str, int] = {}

        def locate(value: Value) -> tuple[int, int]:
            position = arguments.setdefault(self.name(value), len(arguments))
            return position, self.offsets.get(value, 0)

        return self.kernels.plan(steps, locate), list(arguments)

    def _call_kernels(self, steps: list[Step]) -> None:
        rows, arguments = self.plan(steps)
        is_long = sum(x.size for step in steps for x in step.loads) >= LEAST_WORK_WITHOUT_GIL
        run = runtime.runner(rows, is_long, self.kernels.code)
        call, refer = f"{self.source.refer(run)}({', '.join(arguments)})", self.source.refer
        checks = {n: step.values[0] for n, step in enumerate(steps, 1) if step.kind == "check"}
        self.lines.append(f"if failed := {call}:" if checks else call)
        for number, check in checks.items():  # the plain function raises the error
            operands = ", ".join([*map(self._as_array, check.operands[1:]), refer(check.detail)])
            self.lines.append(f"    if failed == {number}: {refer(require)}({operands})")
        self.native_calls += 1

    def _call_python(self, step: Step) -> None:
        call, refer = step.values[0], self.source.refer
        if isinstance(call.detail, HostInput):
            function = self.source.variable("host")
            self.hosts.append((function, call.detail))
            self.lines.append(f"drawn = {function}({', '.join(map(refer, call.detail.args))})")
            for value in step.stores:
                owned = f"{refer(_owned)}(drawn, {refer(Spec(value.shape, value.dtype))})"
                checked = "drawn if type(drawn) is float else float(drawn)"
                self.lines.append(
                    f"{self.name(value)} = {checked if is_python_float(value) else owned}"
                )
            return
        operands = ", ".join(map(self._as_array, call.operands))
        self.lines.append(f"results = {refer(call.detail.run)}({operands})")
        self.lines += [f"{self.name(value)} = results[{value.detail}]" for value in step.stores]

    def _as_array(self, value: Value) -> str:
        name = self.name(value.owner)
        if value.kind != "view" and value.owner not in self.offsets:
            return name
        size, refer = value.dtype.itemsize, self.source.refer
        offset = self.offsets.get(value.owner, 0) + value.offset * size
        strides = tuple(stride * size for stride in value.strides)
        return (
            f"{refer(np.ndarray)}({value.shape}, {refer(value.dtype)}, {name}, {offset}, {strides})"
        )

    def _release(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.kind == "result" and value.shape and value not in self.outputs:
                self.lines.append(f"del {self.name(value)}")


def _owned(data: Any, spec: Spec) -> Any:
    array = np.array(data, spec.dtype, order="C").reshape(spec.shape)
    array.setflags(write=False)
    return array


def _conform(inputs: list[Any], expected: list[tuple[str, Spec]]) -> list[Any] | Miss:
    """The inputs as `dense` arrays, if their shapes and dtypes are right."""
    arrays = []
    for array, (label, spec) in zip(inputs, expected, strict=True):
        if type(array) not in (np.ndarray, np.memmap) and not isinstance(array, np.generic):
            return Miss(f"{label} changed from an array to a {type(array).__name__}")
        found = Spec(array.shape, array.dtype.newbyteorder("="))
        if found != spec:
            return _changed(label, spec, found)
        arrays.append(dense(array))
    return arrays


def dense(array: Any) -> Any:
    """`array` as kernels need it: in C order, aligned, and in native byte order."""
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return array if array.flags.aligned else array.copy()


@functools.lru_cache  # an epoch's last batch misses every time, and naming a dtype is slow
def _changed(label: str, old: Spec, new: Spec) -> Miss:
    return Miss(f"{label} changed from {old} to {new}")


def _describe(step: Step) -> tuple[str, str]:
    """Where a step runs, and what it does."""
    first = step.values[0]
    if step.kind == "call":
        return "host" if isinstance(first.detail, HostInput) else "numpy", first.detail.name
    names = ", ".join(map(_name_of, step.values))
    return "kernel", f"{Spec(step.shape, first.dtype)}: {names}"


def _name_of(value: Value) -> str:
    if value.kind == "reduce":
        return {"add": "sum", "maximum": "max", "minimum": "min"}[value.detail[0]]
    if value.kind == "product":
        return f"product over {value.operands[0].size // value.size}"
    return value.detail if value.kind == "map" else value.kind
