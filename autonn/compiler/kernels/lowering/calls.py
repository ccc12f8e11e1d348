"""From a program to a graph of simple instructions. What has no kernel stays a step in Python."""

import functools
import importlib
import operator
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from autonn.compiler.kernels.graph import Graph, PythonStep, Redo, Value, is_storable
from autonn.compiler.kernels.lowering import arithmetic, indexing
from autonn.compiler.kernels.lowering.layout import check, convert, copy, elementwise
from autonn.compiler.kernels.lowering.registry import Operand, lower_call
from autonn.compiler.kernels.lowering.scans import Body, scan
from autonn.compiler.program import Call, Constant, Guard, Instruction, Loop, Program, Variable
from autonn.compiler.program.interpreter import run_loop
from autonn.core.trees import map_leaves

# These fill the registry. An import statement would not do, since Python may make it lazy.
for _name in ("arithmetic", "moves", "windows", "convolution", "linear_algebra", "running_totals"):
    importlib.import_module(f"{__package__}.{_name}")


def lower(program: Program) -> tuple[Graph, list[Value], list[Value]]:
    """The graph of `program`, its inputs, and its outputs, each dense and safe to hand out."""
    lowering = Lowering(Graph())
    inputs = [lowering.graph.add_new("input", x.shape, x.dtype, ()) for x in program.inputs]
    outputs = lowering.run(program, inputs)
    # The caller may change an argument later, and a run may hold a scalar in place of an array.
    borrowed = {x for x, given in zip(inputs, program.inputs, strict=True) if not given.is_frozen}
    borrowed |= {x for x in outputs if not x.shape and x.kind in ("input", "result")}
    outputs = [lowering.copied(x) if x.kind == "view" or x in borrowed else x for x in outputs]
    uses = Counter(outputs)
    for position in program.writable:
        x = outputs[position]
        if x.size and is_storable(x.dtype) and (uses[x] > 1 or not x.is_written):
            outputs[position] = indexing.writable(lowering.graph, x)
            uses[x] -= 1
    return lowering.graph, inputs, outputs


class Lowering:
    """Adds instructions to `graph`, and remembers the value of each variable."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[Variable, Value] = {}
        self._maps: dict[tuple[object, ...], Value] = {}  # by `_layout`

    def run(self, program: Program, inputs: Sequence[Value]) -> list[Value]:
        """The outputs of `program` for these inputs."""
        self.values.update(zip(program.inputs, inputs, strict=True))
        for instruction in program.instructions:
            self.values.update(zip(instruction.results, self._results(instruction), strict=True))
            for variable in instruction.operands if self.graph.twins else ():
                value = self.values[variable]
                self.values[variable] = self.graph.twins.get(value, value)
        return [self.values[variable] for variable in program.outputs]

    def copied(self, value: Value) -> Value:
        """`value` in C order, in memory of its own."""
        if value.size and is_storable(value.dtype):
            return copy(self.graph, value)
        return self._through_numpy(np.copy, value, np.empty(value.shape, value.dtype))

    def _results(self, instruction: Instruction) -> Sequence[Value]:
        operands = [self.values[variable] for variable in instruction.operands]
        match instruction:
            case Call() if results := self._call(instruction, operands):
                return results
            case Loop() if results := self._loop(instruction, operands):
                return results
            case Constant():
                return [self.graph.constant(instruction.data)]
            case Guard():
                self._guard(instruction, operands[0])
                return []
        return self._in_python(instruction, operands)

    def _in_python(self, instruction: Instruction, operands: Sequence[Value]) -> list[Value]:
        step = self.graph.add_new("call", (), np.dtype(bool), operands, PythonStep(instruction))
        return [
            self.graph.add_new("result", x.shape, x.dtype, [step], position)
            for position, x in enumerate(instruction.results)
        ]

    def _through_numpy(
        self, function: Callable[..., object], value: Value, example: object
    ) -> Value:
        """`function(value)`, which gives something like `example`, as a step in Python."""
        program = Program()
        program.call(function, [Variable(value.shape, value.dtype)], {}, example)
        return self._in_python(program.instructions[0], [value])[0]

    def _guard(self, guard: Guard, condition: Value) -> None:
        if not is_storable(condition.dtype):
            condition = self._through_numpy(bool, condition, True)
        holds = convert(self.graph, condition, bool)
        if not guard.expected:
            holds = elementwise(self.graph, "logical_not", bool, holds)
        check(self.graph, holds, holds, guard)

    def _loop(self, loop: Loop, operands: list[Value]) -> list[Value]:
        """The results of `loop`, or none if Python has to go through its passes."""
        arrays = [*loop.carry, *loop.xs, *loop.results]
        if not (loop.length and all(x.size and is_storable(x.dtype) for x in arrays)):
            return []
        captured = [self.values[x] for x in loop.captured]

        def write_body(body: Body, carry: list[Value], rows: list[Value]) -> list[Value]:
            return Lowering(body).run(loop.closed_body(), [*carry, *rows, *captured])

        carry, xs = ([self.values[x] for x in side] for side in (loop.carry, loop.xs))
        redo = Redo("loop", functools.partial(run_loop, loop), tuple(operands))
        return scan(self.graph, write_body, carry, xs, loop.length, loop.reverse, redo)

    def _call(self, call: Call, operands: list[Value]) -> list[Value]:
        """The results of `call` as instructions, or none if it has to run in Python."""
        if call.has_effects or not call.results or _may_overflow(call):
            return []
        if type(call.function) is np.ufunc and not call.kwargs:
            return self._ufunc(call, call.function, operands)
        return lower_call(self.graph, call, *map_leaves(self._value_of, (call.args, call.kwargs)))

    def _value_of(self, leaf: object) -> object:
        return self.values[leaf] if type(leaf) is Variable else leaf

    def _ufunc(self, call: Call, ufunc: np.ufunc, operands: list[Value]) -> list[Value]:
        """Most calls are one instruction, like an earlier one. Copying that halves the time."""
        layout = self._layout(call)
        if layout and (earlier := self._maps.get(layout)):
            pairs = zip(call.args, earlier.operands, strict=True)
            used = [self.values[x] if type(x) is Variable else number for x, number in pairs]
            return [self.graph.add("map", earlier.shape, earlier.dtype, used, earlier.detail)]
        args = self._promoted(call, ufunc)
        results = lower_call(self.graph, call, args, {}) if args else []
        if layout and results and _is_one_map(results[0], call, operands):
            self._maps[layout] = results[0]
        return results

    def _layout(self, call: Call) -> tuple[object, ...] | None:
        """All that decides the instructions for a ufunc of variables and Python numbers."""
        layout: list[object] = [call.function]
        for x in call.args:
            if type(x) is Variable:
                value = self.values[x]
                layout += x.shape, x.dtype, x.type, value.kind == "view" and value.strides
            elif type(x) is float or type(x) is int:
                layout.append(repr(x))
            else:
                return None
        return tuple(layout)

    def _promoted(self, call: Call, ufunc: np.ufunc) -> list[Operand] | None:
        """A ufunc's operands, with variables of Python's number types cast as NumPy casts them."""
        args = map_leaves(self._value_of, list(call.args))
        weak = [
            i for i, x in enumerate(call.args) if type(x) is Variable and x.type in (int, float)
        ]
        if not weak:
            return args
        kinds = [
            call.args[i].type if i in weak else arithmetic.promotion_type(x)
            for i, x in enumerate(args)
        ]
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))
        for i in weak:
            if dtypes[i].char not in "fd" and dtypes[i] != args[i].dtype:
                return None
            args[i] = convert(self.graph, args[i], dtypes[i])
        return args


def _may_overflow(call: Call) -> bool:
    """Whether NumPy would raise for some values of a Python int, which do not fit the result."""
    dtype = call.results[0].dtype
    if dtype.kind not in "iu" or dtype == np.int64 or call.function is operator.getitem:
        return False
    return any(x.type is int for x in call.operands)


def _is_one_map(value: Value, call: Call, operands: list[Value]) -> bool:
    """Whether `value` is one elementwise function of the call's very arrays and numbers."""
    is_ambiguous = len(set(operands)) < len(operands) or any(x.is_literal for x in operands)
    if is_ambiguous or value.kind != "map" or len(value.operands) != len(call.args):
        return False
    remaining = iter(operands)
    return all(
        used is next(remaining) if type(given) is Variable else used.is_literal
        for given, used in zip(call.args, value.operands, strict=True)
    )
