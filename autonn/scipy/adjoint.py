"""The gradient of an ODE's solution, from the adjoint equation.

For y′ = f(t, y), the gradient `a` of y(t) obeys a′ = −a ∂f/∂y, backward in time. Along the way, a
tensor θ that f uses collects the integral of a ∂f/∂θ. One backward pass through f gives both.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import scipy.integrate

from autonn.core.access import tracks, value_of
from autonn.core.backward import backpropagate
from autonn.core.context import Recording, context
from autonn.core.node import Node, history, next_serial
from autonn.core.op import Op
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array, Value
from autonn.core.values import snapshot
from autonn.ops.compose import operand


class Equation:
    """y′ = f(t, y). It notes the tensors that f reads from outside, while a solver calls it."""

    def __init__(self, f: Callable[[float, Any], Any]) -> None:
        self._f = f
        self.captured: dict[Node, None] = {}

    def __call__(self, t: float, y: Array) -> Array:
        slope, _, outside = self._recorded(t, y)
        self.captured.update(dict.fromkeys(outside))
        return slope

    def _recorded(self, t: float, y: Value) -> tuple[Array, list[Node], list[Node]]:
        """f's value, the nodes of its graph, and those of them that are older than this call."""
        start = next_serial()
        slope = operand(self._f(t, y))
        slope = np.broadcast_to(slope, y.shape) if slope.ndim == 0 else slope.reshape(y.shape)
        nodes = history(node_of(slope), start) if tracks(slope) else []  # type: ignore[arg-type]
        return value_of(slope), nodes, [node for node in nodes if _is_outside(node, start)]

    def pull(self, t: float, y: Array, gradient: Array) -> Array:
        """`gradient` times the derivatives of f for y and each captured node, end to end."""
        state = Node(snapshot(y), True)
        with Recording(True):
            _, nodes, outside = self._recorded(t, wrap(state.value, state))
        # Leaves take the place of what is from outside, so that the pass stops there.
        leaves = {node: Node(node.value, True) for node in outside}
        if leaves.keys() - self.captured.keys() - {state}:
            refuse_change()
        inside = [node for node in nodes if node not in leaves]
        for node in inside:
            node.sources = [leaves.get(source, source) for source in node.sources]  # type: ignore[arg-type]
        found = {}
        if nodes:
            root = leaves.get(nodes[-1], nodes[-1])
            seed = snapshot(gradient, root.value.dtype)
            found = dict(backpropagate(root, seed, [*leaves.values(), *inside]))
        wanted = [leaves.get(node, node) for node in (state, *self.captured)]
        return np.concatenate([found.get(x, np.zeros(x.value.shape)) for x in wanted], None)


def _is_outside(node: Node, start: int) -> bool:
    # A leaf gets its node on first use, so a new one is from outside too if its tensor lives on.
    is_living_leaf = node.op is None and node.owner is not None and node.owner() is not None
    return node.tracks and (node.serial < start or is_living_leaf)


def refuse_change() -> NoReturn:
    raise RuntimeError(
        "The ODE's function has changed since it was solved, so its gradient would be wrong. It "
        "may read a loop variable, a tensor that was stepped since, or random numbers. Pass what "
        "changes in `args`."
    )


class Solution:
    """`states[i]` is y at `times[i]`. The first of each is where the solver started."""

    def __init__(self, equation: Equation, times: Array, states: Array, options: dict[str, Any]):
        self.equation, self.times, self.states, self.options = equation, times, states, options
        self.slopes = self._slopes()

    def _slopes(self) -> Array:
        pairs = zip(self.times, self.states, strict=True)
        return np.array([self.equation(t, y.copy()) for t, y in pairs])

    def gradients(self, g: Array) -> tuple[Array, ...]:
        """From the gradient of the states, those of the first state, the times and the captured."""
        with Recording(False):
            if not np.array_equal(self._slopes(), self.slopes, equal_nan=True):
                refuse_change()
        size, shapes = g.shape[1], [node.value.shape for node in self.equation.captured]
        sizes = [size, *(node.value.size for node in self.equation.captured)]
        scale = abs(g).max() or 1  # the solver's absolute tolerance is meant for numbers near 1
        adjoint = np.zeros(sum(sizes))
        for index in range(len(g) - 1, 0, -1):
            adjoint[:size] += g[index] / scale
            adjoint = self._back_from(index, adjoint)
        g_first, *g_captured = np.split(adjoint * scale, np.cumsum(sizes)[:-1])
        g_times = np.sum(g * self.slopes, 1)
        g_times[0] = -g_first @ self.slopes[0]
        return g_first + g[0], g_times, *map(np.reshape, g_captured, shapes)

    def _back_from(self, index: int, adjoint: Array) -> Array:
        """Solve the adjoint equation from one of the times to the one before it."""
        start, end, size = *self.times[index - 1 : index + 1], self.states.shape[1]
        if start == end or not adjoint[:size].any():
            return adjoint
        if not np.isfinite(adjoint).all():
            return adjoint * np.nan
        # y is solved forward again. Solved backward, an equation that decays would blow up.
        with Recording(False):
            y = self._solve(
                self.equation, start, end, self.states[index - 1], dense_output=True
            ).sol
        # Only the first `size` numbers act on the others, so a stiff solver needs only a band.
        is_banded = self.options["method"] == "LSODA" and len(adjoint) > size
        band = {"lband": size - 1, "uband": size - 1} if is_banded else {}
        slope = lambda t, a: -self.equation.pull(t, y(t), a[:size])  # noqa: E731
        return self._solve(slope, end, start, adjoint, t_eval=[start], **band).y[:, -1]

    def _solve(self, f: Any, start: float, end: float, first: Array, **options: Any) -> Any:
        result = scipy.integrate.solve_ivp(f, (start, end), first, **self.options, **options)
        if not result.success:
            raise RuntimeError(f"The ODE's gradient could not be solved for: {result.message}")
        return result


def _no_second_order(*values: Any, solution: Solution) -> NoReturn:
    raise TypeError(
        "An ODE solver has only first derivatives, in reverse mode. For others, write the steps "
        "of a fixed-step method with an.scan."
    )


_adjoint = Op(
    "ode_adjoint",
    lambda g, *operands, solution: solution.gradients(np.asarray(g, float)),
    backward=_no_second_order,
)
_solution = Op(
    "ode_solution",
    lambda *operands, solution: solution.states,
    backward=lambda g, out, *operands, solution: _adjoint(g, *operands, solution=solution),
)


def differentiable(
    equation: Equation, first: Value, times: Value, states: Array, options: dict[str, Any]
) -> Value:
    """The `states` that a solver found at `times`, with a graph if anything behind them tracks."""
    if not (context.recording and (equation.captured or tracks(first) or tracks(times))):
        return states
    if states.dtype.kind == "c" or any(node.value.dtype.kind == "c" for node in equation.captured):
        raise TypeError("Only a real ODE has a gradient. Solve for its real and imaginary parts.")
    solution = Solution(equation, np.asarray(value_of(times), float), snapshot(states), options)
    captured: list[Tensor] = [wrap(node.value, node) for node in equation.captured]
    return _solution(first, times, *captured, solution=solution)
