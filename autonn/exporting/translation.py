"""From two traces of one model, at different batch sizes, to one graph for any batch size.

The traces must make the same calls. A whole number that is in proportion to the batch size in both
becomes a `PerSample`. Any other difference means that no single graph can serve.
"""

import itertools
import linecache
from typing import Any

import numpy as np
from onnx import helper

from autonn.compiler import TraceError
from autonn.compiler.program import Variable
from autonn.core.types import Array
from autonn.exporting import moves
from autonn.exporting.graph import TRANSLATIONS, Graph, PerSample, Untranslatable, Value
from autonn.exporting.steps import Step, Steps, is_translated


class Translator:
    def __init__(self, graph: Graph, batch_sizes: tuple[int, int]) -> None:
        self.graph, self.batch_sizes = graph, batch_sizes
        self.values: dict[Variable, Value] = {}  # by the variables of the first trace
        self.twins: dict[Variable, Variable] = {}  # the same variables in the second

    def declare(self, variable: Variable, twin: Variable) -> Value:
        """A new value for a variable, whose shape says which axes follow the batch."""
        shape = self.merged(variable.shape, twin.shape)
        value = self.graph.new_value("value", variable.dtype, shape)
        value.python_type = variable.type if variable.type in (int, float) else None
        self.values[variable], self.twins[variable] = value, twin
        return value

    def translate(self, first: Steps, second: Steps) -> list[Value]:
        """Add the steps to the graph, and return the outputs. The inputs are declared already."""
        for step, twin in itertools.zip_longest(first.steps, second.steps):
            try:
                if not (step and twin and step.name == twin.name):
                    raise self._differs("the model makes other calls from here on")
                self._translate_step(step, twin)
            except Untranslatable as error:
                raise _refusal(step or twin, error) from None
        outputs = map(self.graph.value, self.merged(first.outputs, second.outputs))
        # Each output needs a name of its own, even if it is an input or a constant.
        return [self.graph.node("Identity", x).with_shape(x.shape) for x in outputs]

    def _translate_step(self, step: Step, twin: Step) -> None:
        args, kwargs = self.merged((step.args, step.kwargs), (twin.args, twin.kwargs))
        results = list(map(self.declare, step.results, twin.results))
        if step.body and twin.body:
            found = self._loop(step.body, twin.body, *args, **kwargs)
        elif is_translated(step):
            found = [TRANSLATIONS[step.function](results[0], *args, **kwargs)]
        else:
            raise Untranslatable("export knows no ONNX op for it, or for these arguments")
        for result, value in zip(results, found, strict=True):
            result.name = self.graph.value(value, result.dtype).name

    def _loop(
        self, body: Steps, twin: Steps, carry: Any, xs: Any, length: Any, reverse: bool
    ) -> list[Value]:
        graph, count = self.graph, len(carry)
        xs = [moves.flipped(graph.value(x)) if reverse else graph.value(x) for x in xs]
        inputs = list(map(self.declare, body.inputs, twin.inputs))
        row, goes_on = graph.new_value("row", np.int64), graph.new_value("goes_on", bool)
        outer, graph.nodes = graph.nodes, []
        for value, x in zip(inputs[count:], xs, strict=True):
            graph.add("Gather", [x, row], [value])
        outputs = [graph.node("Identity", goes_on), *self.translate(body, twin)]
        taken = [x.described() for x in (row, goes_on, *inputs[:count])]
        inner = helper.make_graph(graph.nodes, row.name, taken, [x.described() for x in outputs])
        graph.nodes = outer
        results = [graph.new_value("loop", x.dtype) for x in outputs[1:]]
        graph.add("Loop", [*map(graph.value, [length, True, *carry])], results, body=inner)
        stacks = [moves.flipped(y) if reverse else y for y in results[count:]]
        return [*results[:count], *stacks]

    def merged(self, a: Any, b: Any) -> Any:
        """One tree of arguments for all batch sizes, from the trees of the two traces."""
        if type(a) is not type(b):
            raise self._differs("an argument has another type")
        if type(a) is Variable:
            if self.twins.get(a) is not b:
                raise self._differs("it is given another array")
            return self.values[a]
        if isinstance(a, tuple | list) and len(a) == len(b):
            return (list if isinstance(a, list) else tuple)(map(self.merged, a, b))
        if isinstance(a, dict) and a.keys() == b.keys():
            return {key: self.merged(a[key], b[key]) for key in a}
        if isinstance(a, slice):
            return slice(*self.merged((a.start, a.stop, a.step), (b.start, b.stop, b.step)))
        if isinstance(a, np.ndarray | np.number | int | float):
            return a if np.array_equal(a, b, equal_nan=True) else self._merged_numbers(a, b)
        if isinstance(a, tuple | list | dict) or a != b:
            raise self._differs("its arguments differ")
        return a

    def _merged_numbers(self, a: Any, b: Any) -> PerSample | Value:
        if np.ndim(a):
            return self._merged_arrays(a, b)
        (count, rest), other = divmod(a, self.batch_sizes[0]), self.batch_sizes[1]
        if rest or b != count * other:
            raise self._differs(f"a size or a number is {a} and {b}, which is not in proportion")
        if isinstance(a, int | np.integer):
            return PerSample(int(count))
        value = self.graph.value(PerSample(int(count)), np.result_type(a))
        value.python_type = float if type(a) is float else None
        return value

    def _merged_arrays(self, a: Array, b: Array) -> Value:
        """For a constant that is the same for each sample, or counts them as `np.arange` does."""
        shape = self.merged(a.shape, b.shape)
        is_open = [isinstance(size, PerSample) for size in shape]
        if sum(is_open) == 1:  # bring the samples to the front, as (samples, before, count, after)
            axis = is_open.index(True)
            before = int(np.prod(a.shape[:axis]))
            a, b = (
                x.reshape(before, n, -1).swapaxes(0, 1)
                for x, n in zip((a, b), self.batch_sizes, strict=True)
            )
            return self.graph.reshape(self._by_sample(a, b), shape)
        first = a[tuple(slice(1) if flag else slice(None) for flag in is_open)]
        if not (any(is_open) and (a == first).all() and (b == first).all()):
            raise self._differs("it is given other constants")
        return self.graph.expand(first, shape)

    def _by_sample(self, a: Array, b: Array) -> Value:
        """From two arrays of (samples, before, after) to a value of (before, samples, after)."""
        graph, first = self.graph, a[0][:, None]
        if (a == a[0]).all() and (b == a[0]).all():
            return graph.expand(first, [1, PerSample(1), 1])
        step = a[1].astype(float) - a[0]
        if not all((x == a[0] + np.multiply.outer(range(len(x)), step)).all() for x in (a, b)):
            raise self._differs("it is given other constants")
        numbers = graph.reshape(graph.arange(PerSample(1)), [PerSample(1), 1])
        return graph.value(first + numbers * step[:, None], a.dtype)

    def _differs(self, how: str) -> Untranslatable:
        return Untranslatable("for batches of {} and {} rows, ".format(*self.batch_sizes) + how)


def _refusal(step: Step, error: Untranslatable) -> TraceError:
    place = ""
    if step.line:
        file, number = step.line
        place = f'\n  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}'
    return TraceError(
        f"{step.name} cannot be exported, since {error}. Write this part with other functions, or "
        f"do it outside the exported model.{place}"
    )
