"""One recorded call of a function, which every transform then differentiates in its own way."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autonn.core.context import Recording, context
from autonn.core.node import Node, history
from autonn.core.op import Op
from autonn.core.shares import Lift
from autonn.core.tensor import Tensor, wrap
from autonn.core.values import Array, as_array, leaves, map_leaves, snapshot
from autonn.transforms.paths import (
    Paths,
    as_tensors,
    gradient_as_tensor,
    handle,
    node_of,
    tracks,
    zeros,
)

Function = Callable[..., Any]
Argnums = int | Sequence[int]

# Each call differentiates by nodes of its own, which is why nested derivatives never mix.
_argument = Op("argument", lambda x: x, lambda g, out, x: g, kind="moves")


def _variable(data: Any) -> Tensor:
    value = data._value if isinstance(data, Tensor) else snapshot(data)
    if value.dtype.kind != "f":
        value = snapshot(value, np.float64)
    if not value.shape:
        value = value[()]  # a NumPy scalar is quicker than an array
    source = node_of(data) if tracks(data) and context.recording else None
    return wrap(value, Node(value, True, _argument, [source], [value], {}))


def _output(result: Any) -> Tensor:
    if result is None:
        raise TypeError("The function returned None. It must return what is to be differentiated.")
    if not tracks(result):
        result = as_array(result)
        return Tensor(result, dtype=None if result.dtype.kind == "f" else float)
    return handle(result)


def rebuild(tree: Any, items: Iterable[Any]) -> Any:
    """`tree` with `items` in place of its leaves."""
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), tree)


class Call:
    """`f` has run, with new tracking tensors in place of the arguments at `argnums`."""

    def __init__(self, f: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any) -> None:
        is_single = isinstance(argnums, int | np.integer)
        numbers: Any = [argnums] if is_single else argnums
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise TypeError(
                f"argnums is {argnums}, but the function got {len(args)} positional argument(s). "
                "Pass what it is differentiated by without a keyword."
            )
        given, positions = list(args), [number % len(args) for number in numbers]
        variables = {position: map_leaves(_variable, args[position]) for position in positions}
        chosen = tuple([variables[position] for position in positions])
        self.arguments, self.inputs = chosen[0] if is_single else chosen, leaves(chosen)
        self.targets = [node_of(tensor) for tensor in self.inputs]
        self.start = min([node.serial for node in self.targets], default=0)
        for position, tree in variables.items():
            given[position] = map_leaves(handle, tree)  # `f` is free to change these
        with Recording(True):
            self.result = map_leaves(_output, f(*given, **kwargs))
        self.outputs = leaves(self.result)
        histories = [history(node_of(output), self.start) for output in self.outputs]
        self.paths = [Paths(nodes, self.targets) for nodes in histories]
        self._is_nested = any(map(self._leads_outside, histories))

    def _leads_outside(self, nodes: list[Node]) -> bool:
        """Whether these depend on a parameter, or on the variables of an enclosing transform."""
        return any(node.tracks and (node.serial < self.start or not node.op) for node in nodes)

    def lift(self, seeds: Iterable[Any] = ()) -> Lift | None:
        """How much of a backward pass to record: all that could be differentiated later."""
        if context.recording and self._is_nested:
            return as_tensors
        return gradient_as_tensor if context.recording and any(map(tracks, seeds)) else None

    def pusher(self, paths: Paths) -> Callable[[list[Any]], Any]:
        """A function from the inputs' tangents to the output's.

        Pulling a seed back is linear in the seed, so its own backward pass pushes tangents forward.
        """
        probe = _variable(zeros(paths.root.value))
        origin = node_of(probe)
        lift = self.lift() or gradient_as_tensor
        with Recording(True), np.errstate(all="ignore"):  # only the slopes of these matter
            pulled = paths.pull(probe, lift)
        transposed = {
            number: Paths(history(node_of(gradient), origin.serial), [origin])
            for number, gradient in enumerate(pulled)
            if tracks(gradient)
        }

        def push(tangents: list[Any]) -> Any:
            parts = (
                each.pull(tangents[i], self.lift(tangents))[0] for i, each in transposed.items()
            )
            return sum(parts, zeros(probe))

        return push

    def finish(self, result: Any, seeds: Iterable[Any] = (), is_fresh: bool = False) -> Any:
        """A tensor if `result` still depends on one that tracks gradients, and else an array."""
        if tracks(result) and self.lift(seeds):
            nodes = history(node_of(result), self.start)
            if any(map(tracks, seeds)) or self._leads_outside(nodes):
                return handle(result)
        if isinstance(result, Tensor):
            return _own_array(result._value)
        return result if is_fresh else _own_array(result)

    def value(self) -> Any:
        return map_leaves(self.finish, self.result)


def _own_array(value: Array) -> Array:
    return value[...].copy()  # the ellipsis turns a scalar into an array
