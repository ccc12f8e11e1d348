"""One recorded call of a function, which every transform then differentiates in its own way."""

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from autonn.core.context import Recording, context
from autonn.core.node import Node, history
from autonn.core.op import Op
from autonn.core.rules import Lift
from autonn.core.tensor import Tensor, handle, node_of, tracks, wrap
from autonn.core.trees import leaves, map_leaves, rebuild
from autonn.core.values import as_array, quickest, snapshot
from autonn.ops.elementwise import floating
from autonn.transforms.paths import Paths, as_tensors, gradient_as_tensor, zeros
from autonn.transforms.running import transforming

Function = Callable[..., Any]
Argnums = int | Sequence[int]
_INTEGERS = (int, np.integer)

# Each call differentiates by nodes of its own, which is why nested derivatives never mix.
_argument = Op("argument", lambda x: x, lambda g, out, x: g, kind="moves")


def _variable(data: Any) -> Node:
    if isinstance(data, Tensor):
        value = data._value
        source = node_of(data) if data._tracks and context.recording else None
    else:
        value, source = snapshot(data, order="K"), None
    if value.dtype.kind != "f":
        value = snapshot(value, np.float64)
    value = quickest(value)
    return Node(value, True, _argument, [source], [value], {})


def _tensor_of(node: Node) -> Tensor:
    return wrap(node.value, node)


def _output(result: Any) -> Tensor:
    if result is None:
        raise TypeError("The function returned None. It must return what is to be differentiated.")
    return result if tracks(result) else Tensor(floating(as_array(result)))


def named(transform: str, f: Function, transformed: Function) -> Function:
    transformed.__name__ = f"{transform}({getattr(f, '__name__', type(f).__name__)})"
    return transformed


class Call:
    """`f` has run, with new tracking tensors in place of the arguments at `argnums`."""

    def __init__(self, f: Function, argnums: Any, args: Sequence[Any], kwargs: Any) -> None:
        given, chosen = list(args), []
        self.targets: list[Node] = []
        is_single = isinstance(argnums, _INTEGERS)
        for number in [argnums] if is_single else argnums:
            if not -len(args) <= number < len(args) or given[number] is not args[number]:
                raise TypeError(
                    f"argnums is {argnums}, and the function got {len(args)} positional "
                    "argument(s). Name each at most once, and pass it without a keyword."
                )
            chosen.append(map_leaves(self._add_input, args[number]))
            given[number] = map_leaves(_tensor_of, chosen[-1])
        self.arguments = chosen[0] if is_single else tuple(chosen)  # with a node for each array
        self.start = self.targets[0].serial if self.targets else 0
        with Recording(True), transforming:
            self.result = map_leaves(_output, f(*given, **kwargs))
        self.outputs = leaves(self.result)
        self.paths: list[Paths] = []
        self._is_nested = False
        for output in self.outputs:
            nodes = history(node_of(output), self.start)
            self._is_nested |= self._leads_outside(nodes)
            self.paths.append(Paths(nodes, self.targets, is_narrow=not self._is_nested))

    def _add_input(self, data: Any) -> Any:
        if isinstance(data, dict):  # an OrderedDict or the like
            return map_leaves(self._add_input, dict(data))
        if not (hasattr(data, "__array__") or isinstance(data, Number)):
            raise TypeError(
                f"Cannot differentiate by a {type(data).__name__}. Pass numbers and arrays, alone "
                "or in lists, tuples and dicts, and anything else as another argument."
            )
        self.targets.append(_variable(data))
        return self.targets[-1]

    def _leads_outside(self, nodes: list[Node]) -> bool:
        """Whether these depend on a parameter, or on the variables of an enclosing transform."""
        for node in nodes:  # noqa: SIM110 - twice as quick as any()
            if (node.op is None or node.serial < self.start) and node.tracks:
                return True
        return False

    def lift(self, seeds: Iterable[Any] = ()) -> Lift | None:
        """How much of a backward pass to record: all that could be differentiated later."""
        if context.recording and self._is_nested:
            return as_tensors
        is_needed = seeds and context.recording and any(map(tracks, seeds))
        return gradient_as_tensor if is_needed else None

    def pusher(self, paths: Paths) -> Callable[[list[Any]], Any]:
        """A function from the inputs' tangents to the output's.

        Pulling a seed back is linear in the seed, so its own backward pass pushes tangents forward.
        """
        # Any seed would do, but one of zeros would slip past a rule that refuses some.
        like = paths.root.value
        origin = _variable(np.cos(np.arange(like.size)).reshape(like.shape).astype(like.dtype))
        lift = self.lift() or gradient_as_tensor
        with Recording(True), np.errstate(all="ignore"):  # only the slopes of these matter
            pulled = paths.pull(_tensor_of(origin), lift)
        transposed = {
            number: Paths(history(node_of(gradient), origin.serial), [origin])
            for number, gradient in enumerate(pulled)
            if tracks(gradient)
        }

        def push(tangents: list[Any]) -> Any:
            parts = (
                each.pull(tangents[i], self.lift(tangents))[0] for i, each in transposed.items()
            )
            return sum(parts, zeros(like))

        return push

    def finish(self, results: list[Any], seeds: Iterable[Any] = ()) -> list[Any]:
        """Each as a tensor if it still depends on one that tracks gradients, else as an array."""
        holders = list(map(sys.getrefcount, results))  # 2 if only the list and map hold it
        return list(map(self._finish, results, holders, itertools.repeat(seeds)))

    def _finish(self, result: Any, holders: int, seeds: Iterable[Any]) -> Any:
        if holders == 2 and type(result) is np.ndarray and result.base is None:
            result.flags.writeable = True
            return result
        if tracks(result) and self.lift(seeds):
            nodes = history(node_of(result), self.start)
            if any(map(tracks, seeds)) or self._leads_outside(nodes):
                return handle(result)
        value = result._value if isinstance(result, Tensor) else result
        return value[...].copy()  # the ellipsis turns a scalar into an array

    def value(self) -> Any:
        return rebuild(self.result, self.finish(self.outputs))
