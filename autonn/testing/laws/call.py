"""One call of an op, which can be run again on other values, and differentiated."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from autonn.core.access import tracks
from autonn.core.node import history
from autonn.core.op import Op
from autonn.core.tensor import Tensor, node_of
from autonn.core.trees import leaves
from autonn.core.types import Array, Operand, Params, Value
from autonn.ops.compose import plain
from autonn.testing.arguments import as_arrays, map_arrays
from autonn.testing.foreign.op import Foreign, is_setting
from autonn.testing.isolation import Isolation, in_precision, is_inexact, precision_of
from autonn.transforms import gradients

Function: TypeAlias = Callable[..., Any]
Weigh: TypeAlias = Callable[[Array], Array]  # from the numbers 1, 2, 3, ... to the elements of g


class Call:
    """`op(*operands, **params)` as a `function` of its `arrays`.

    Those are the operands that can have a gradient. The rest are constants: integers, such as an
    axis, and operands whose rule is None. `laws` are all the laws that the user asked for.
    """

    def __init__(
        self,
        op: Function,
        operands: Sequence[object],
        params: Params,
        laws: Collection[str],
        isolation: Isolation,
    ) -> None:
        self.op, self.operands, self.params = op, as_arrays(operands), params
        self.laws, self.isolation = set(laws), isolation
        self._choose_variables("fc")
        isolation.meet(lambda: self.function(*(array.copy() for array in self.arrays)))
        self.parameters, self._rewind = isolation.parameters(), isolation.checkpoint()
        if not (self.arrays or self.parameters):
            self._choose_variables("iu")  # so they must be what is to be checked
        if not (self.arrays or self.parameters):
            raise ValueError("There is nothing to check. Give the op an operand of floats.")

    def _choose_variables(self, kinds: str) -> None:
        has_no_rule = [
            isinstance(self.op, Op) and not self.op.rules[i] for i in range(len(self.operands))
        ]
        constants = {f"input {i}" for i, is_constant in enumerate(has_no_rule) if is_constant}
        self.variables: dict[str, Array] = {}

        def note(data: Operand, name: str) -> None:
            array = plain(data)
            is_constant = name in constants or is_setting(self.op, data, self.operands)
            if array.dtype.kind in kinds and not is_constant:
                self.variables[name] = array if is_inexact(array) else array.astype(float)

        map_arrays(note, self.operands)
        self.arrays = list(self.variables.values())

    def function(self, *values: Value) -> Any:
        given, precision = dict(zip(self.variables, values, strict=True)), precision_of(values)

        def operand(data: Operand, name: str) -> object:
            if name in given:
                return given[name]
            return data if isinstance(data, int | float) else in_precision(plain(data), precision)

        return self.op(*map_arrays(operand, self.operands), **self.params)

    def run(self, function: Function, operands: Sequence[Value]) -> list[Value]:
        """What `function` returns, flat. A layer's parameters take the operands' precision."""
        self._rewind()
        self.isolation.convert(precision_of(operands))
        return results_of(function(*operands))

    def values(self, arrays: Sequence[Array]) -> list[Value]:
        return self.run(self.function, tensors(arrays))

    def gradients(
        self,
        arrays: Sequence[Array],
        weigh: Weigh = np.cos,
        scale: float = 1.0,
        function: Function | None = None,
    ) -> list[Array]:
        """The arrays', and then the parameters'. g is scaled, and they are scaled back."""
        step = self.with_derivatives(function or self.function, weigh=lambda n: scale * weigh(n))
        found = self.run(step, tensors(arrays))
        return [plain(x) / scale for x in found[len(found) - len(arrays) - len(self.parameters) :]]

    def with_derivatives(
        self, function: Function, order: int = 1, weigh: Weigh = np.cos
    ) -> Function:
        """`function`, also returning its derivatives up to `order`."""
        parameters = self.parameters

        def step(*operands: Tensor) -> list[Value]:
            variables = [*operands, *parameters]
            found = latest = results_of(function(*operands))
            for remaining in reversed(range(order)):
                total = weighted_sum(latest, weigh)
                if isinstance(total, Tensor):
                    latest = list(gradients(total, variables, create_graph=remaining > 0))
                else:
                    latest = [np.zeros(x.shape, x.dtype) for x in variables]
                found = found + latest
            return found

        return step

    def scatter(self, arrays: Sequence[Array], step: float) -> list[Array]:
        """How far each gradient strays when g, and by `step` the arrays, change in the last digits.

        That is rounding, or a kink nearby. It is large if the op works in float32 inside.
        """
        generator, usual = np.random.default_rng(0), self.gradients(arrays)
        furthest = [np.zeros(gradient.shape) for gradient in usual]
        for scale in 1 + generator.uniform(0, 1e-4, 8):
            shifts = [step * generator.uniform(-1, 1, x.shape) * np.fmax(abs(x), 1) for x in arrays]
            moved = [np.array(x + shift, x.dtype) for x, shift in zip(arrays, shifts, strict=True)]
            with suppress(ValueError):  # the op may refuse them
                found = self.gradients(moved, scale=float(scale))
                gaps = (np.abs(a - b) for a, b in zip(found, usual, strict=True))
                furthest = list(map(np.fmax, furthest, gaps))
        return furthest

    def other_arrays(self) -> list[Array]:
        """Different values of the same shapes, if the op takes them."""
        others = [np.array(np.flip(x) * 0.97, x.dtype) for x in self.arrays]
        with suppress(ValueError):
            self.values(others)
            return others
        return self.arrays

    def uses_foreign_op(self) -> bool:
        results = [x for x in self.values(self.arrays) if isinstance(x, Tensor) and tracks(x)]
        return any(isinstance(n.op, Foreign) for x in results for n in history(node_of(x)))


def tensors(arrays: Sequence[Array]) -> list[Tensor]:
    return [Tensor(array, requires_grad=True) for array in arrays]


def results_of(returned: object) -> list[Value]:
    return [result for result in leaves(returned) if result is not None]


def weighted_sum(results: Sequence[Value], weigh: Weigh = np.cos) -> Tensor | float:
    """A real number, for which the n-th element of the results has the gradient `weigh(n)`."""
    total: Any = 0.0
    for first, result in enumerate(filter(tracks, results), start=1):
        counting = first + np.arange(result.size).reshape(result.shape)
        if result.dtype.kind == "c":
            weights = weigh(counting) - 1j * weigh(-0.5 - counting)
            total = total + np.real((result * weights.astype(result.dtype)).sum())
        else:
            total = total + (result * weigh(counting).astype(result.dtype)).sum()
    return total
