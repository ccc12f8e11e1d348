"""The Python function that makes one compiled call: check, run the steps, commit.

Kernels never write to an array that anybody can see. Their outputs go to spare arrays, and only
the last lines point tensors at those, so a call that fails half-way has changed no tensor.
"""

import itertools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autonn.compiler import native
from autonn.compiler.calls import HostInput
from autonn.compiler.emit import Module
from autonn.compiler.fuse import ALIGNMENT, Step, fuse, last_uses, plan_workspace
from autonn.compiler.primitives import is_python_float
from autonn.compiler.program import Spec, Value
from autonn.compiler.results import Results
from autonn.compiler.source import Fact, Miss


class Replay:
    """A compiled program. `run(args, kwargs)` gives the function's result, or a `Miss`."""

    def __init__(self, results: Results, checks: list[str], facts: list[Fact]) -> None:
        writer = _Writer(results)
        self.steps = [_describe(step) for step in writer.steps]
        self.native_calls = writer.native_calls
        source, module = results.source, writer.module
        if facts:
            entry, table = module.add_fact_check(facts)
            miss = source.refer(lambda number: Miss(f"{facts[number - 1].path} changed"))
            checks = [*checks, f"if false := {entry}({source.refer(table)}): return {miss}(false)"]
        source.namespace |= native.load(module.text(), (*module.entry_points,), native.processor())
        vanished = source.refer(Miss("something that it reads is gone, or of another kind"))
        guarded = ["try:", *(f"    {line}" for line in checks)]
        guarded.append(f"except Exception: return {vanished}")
        self.run = source.compile(guarded + writer.lines + results.lines)
        self._hosts = writer.hosts

    def run_first(self, args: Any, kwargs: Any) -> Any:
        """The call that was traced, whose host inputs have been drawn already."""
        namespace, hosts = self.run.__globals__, self._hosts
        namespace.update({name: lambda *_, first=host.first: first for name, host in hosts})
        try:
            return self.run(args, kwargs)
        finally:
            namespace.update({name: host.function for name, host in hosts})
            self._hosts = []


class _Writer:
    """The lines between the checks and the results, and the machine code that they call."""

    def __init__(self, results: Results) -> None:
        self.source, self.outputs = results.source, results.outputs
        program = results.shadows.trace.program
        self.steps = fuse(program.needed_for(self.outputs), self.outputs)
        self.offsets, workspace_size = plan_workspace(self.steps, self.outputs)
        self.module = Module(native.target())
        self.names = dict(self.outputs)
        self.lines: list[str] = []
        self.hosts: list[tuple[str, HostInput]] = []
        self.native_calls = 0
        self._check_inputs([value for value in program.values if value.kind == "input"])
        spares = self._take_memory(workspace_size)
        freed = last_uses(self.steps)
        for is_call, group in itertools.groupby(self.steps, lambda step: step.kind == "call"):
            steps = list(group)
            if not is_call:
                self._call_kernels(steps)
            for step in steps:
                if is_call:
                    self._call_python(step)
                self._release(freed[step])
        for value in self.outputs:
            if value.kind == "constant":
                self.lines.append(f"{self.outputs[value]} = {self.source.refer(value.detail)}")
        # The outputs of the call before this one are the likeliest to be free by the next.
        self.lines.append(f"{spares}.append((workspace, previous, outputs))")

    def _name(self, value: Value) -> str:
        if value.kind == "constant":
            return self.source.refer(value.detail)
        if value in self.offsets:
            return "workspace"
        if value not in self.names:
            self.names[value] = self.source.variable()
        return self.names[value]

    def _check_inputs(self, inputs: list[Value]) -> None:
        refer = self.source.refer
        self.lines += [f"{self._name(value)} = {value.detail}" for value in inputs]
        names = "".join(f"{self._name(value)}, " for value in inputs)
        expected = [
            ("an argument" if v.is_argument else "a tensor", Spec(v.shape, v.dtype)) for v in inputs
        ]
        self.lines += [
            f"if not {self.module.add_input_check(inputs)}({names}):",
            f"    inputs = {refer(_conform)}([{names}], {refer(expected)})",
            f"    if type(inputs) is {refer(Miss)}: return inputs",
            f"    [{names}] = inputs",
        ]

    def _take_memory(self, workspace_size: int) -> str:
        written = [value for value in self.outputs if value.kind in ("map", "sum", "matmul")]
        memory = _Memory(workspace_size, [Spec(value.shape, value.dtype) for value in written])
        spares, refer = self.source.refer([]), self.source.refer
        self.lines += [
            f"try: workspace, outputs, previous = {spares}.pop()",
            f"except IndexError: workspace, outputs, previous = {refer(memory)}.allocate()",
            f"if not {self.module.add_sharing_check(len(written))}(outputs):",
            f"    outputs = {refer(memory)}.replace_shared(outputs)",
            f"[{', '.join(map(self._name, written))}] = outputs",
        ]
        return spares

    def _call_kernels(self, steps: list[Step]) -> None:
        arguments: dict[str, int] = {}

        def locate(value: Value) -> tuple[int, int]:
            position = arguments.setdefault(self._name(value), len(arguments))
            return position, self.offsets.get(value, 0)

        self.lines.append(f"{self.module.add_run(steps, locate)}({', '.join(arguments)})")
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
                    f"{self._name(value)} = {checked if is_python_float(value) else owned}"
                )
            return
        operands = ", ".join(map(self._as_array, call.operands))
        self.lines.append(f"results = {refer(call.detail.run)}({operands})")
        self.lines += [f"{self._name(value)} = results[{value.detail}]" for value in step.stores]

    def _as_array(self, value: Value) -> str:
        name = self._name(value.base)
        if value.kind != "view" and value not in self.offsets:
            return name
        size, refer = value.dtype.itemsize, self.source.refer
        offset = self.offsets.get(value.base, 0) + value.offset * size
        strides = tuple(stride * size for stride in value.strides)
        return (
            f"{refer(np.ndarray)}({value.shape}, {refer(value.dtype)}, {name}, {offset}, {strides})"
        )

    def _release(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.kind == "result" and value.shape and value not in self.outputs:
                self.lines.append(f"del {self._name(value)}")


@dataclass
class _Memory:
    """Each call in progress has a workspace of its own, and two sets of outputs to alternate."""

    workspace_size: int
    outputs: list[Spec]

    def allocate(self) -> tuple[Any, ...]:
        raw = np.empty(self.workspace_size + ALIGNMENT, np.uint8)
        missing = (None,) * len(self.outputs)
        return raw[-raw.ctypes.data % ALIGNMENT :], missing, missing

    def replace_shared(self, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        # An array that nobody else holds has two references: the tuple's, and map's.
        counts = list(map(sys.getrefcount, arrays))
        return tuple(
            array if count == 2 else _read_only(np.empty(*spec))
            for array, count, spec in zip(arrays, counts, self.outputs, strict=True)
        )


def _read_only(array: Any) -> Any:
    array.setflags(write=False)
    return array


def _owned(data: Any, spec: Spec) -> Any:
    return _read_only(np.array(data, spec.dtype, order="C").reshape(spec.shape))


def _conform(inputs: list[Any], expected: list[tuple[str, Spec]]) -> list[Any] | Miss:
    """The inputs as dense, aligned arrays in native byte order, if shapes and dtypes are right."""
    arrays = []
    for array, (label, spec) in zip(inputs, expected, strict=True):
        if type(array) not in (np.ndarray, np.memmap) and not isinstance(array, np.generic):
            return Miss(f"{label} changed from an array to a {type(array).__name__}")
        found = Spec(array.shape, array.dtype.newbyteorder("="))
        if found != spec:
            return Miss(f"{label} changed from {spec} to {found}")
        dense = np.asarray(array, spec.dtype, order="C")
        arrays.append(dense if dense.flags.aligned else dense.copy())
    return arrays


def _describe(step: Step) -> tuple[str, str]:
    """Where a step runs, and what it does."""
    first = step.values[0]
    if step.kind == "call":
        return "host" if isinstance(first.detail, HostInput) else "numpy", first.detail.name
    if step.kind == "matmul":
        return "kernel", " @ ".join(str(Spec(x.shape, x.dtype)) for x in first.operands)
    names = (value.detail if value.kind == "map" else "sum" for value in step.values)
    return "kernel", f"{Spec(step.shape, first.dtype)}: {', '.join(names)}"
