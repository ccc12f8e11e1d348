"""One recorded call of a function, which every transform then differentiates in its own way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autonn.core.access import tracks, value_of
from autonn.core.context import Recording, context
from autonn.core.node import Node, history, next_serial
from autonn.core.rules import Lift
from autonn.core.tensor import Tensor, handle, node_of
from autonn.core.types import Params, Value
from autonn.core.values import as_array
from autonn.transforms.arguments import Argnums, Arguments
from autonn.transforms.graph import together, variable
from autonn.transforms.paths import Paths, as_tensors, gradient_as_tensor
from autonn.transforms.running import transforming
from autonn.transforms.structure import Function, Tree, leaves, map_leaves, outline, rebuild


def _as_output(leaf: Any) -> Tensor:
    if tracks(leaf):
        return handle(leaf)
    value = as_array(value_of(leaf))
    return Tensor(value, dtype=None if value.dtype.kind in "fc" else float)


class Call:
    """`f` has run, with tracking tensors in place of the arguments at `argnums`."""

    def __init__(
        self, f: Function, argnums: Argnums, args: Sequence[Tree], kwargs: Params, has_aux: bool
    ) -> None:
        self.start = next_serial()
        arguments = Arguments(args, argnums)
        self.arguments, self.targets = arguments.nodes, leaves(arguments.nodes)
        with Recording(True), transforming:
            result = f(*arguments.given, **kwargs)
            arguments.check_writes(kwargs)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(
                    f"With has_aux, the function must return a pair (result, aux), but it returned "
                    f"{outline(result)}."
                )
            result, aux = result if has_aux else (result, None)
            if result is None:
                raise TypeError("The function returned None. It must return what to differentiate.")
            self.result = map_leaves(_as_output, result)
            self._aux = map_leaves(handle, aux)
        self.outputs: list[Tensor] = leaves(self.result)
        self.paths = self.paths_to(self.outputs)

    def paths_to(self, outputs: Sequence[Tensor]) -> Paths:
        return Paths(outputs, self.targets, self.start)

    def lift(self, seeds: Sequence[Value] = ()) -> Lift | None:
        """How much of a backward pass to record: all that could be differentiated later."""
        if context.recording and self.paths.leads_outside:
            return as_tensors
        return gradient_as_tensor if context.recording and any(map(tracks, seeds)) else None

    def transposed(self, paths: Paths, outputs: Sequence[Tensor]) -> tuple[list[Any], list[Node]]:
        """The targets' gradients as tensors that depend on new seeds, and the nodes of those seeds.

        The gradients are linear in the seeds. So a backward pass from the gradients to the seeds
        is the backward pass of a backward pass, which pushes tangents forward.
        """
        # Any seed would do, but one of zeros would slip past a rule that refuses some.
        numbers = (np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype) for y in outputs)
        seeds = list(map(variable, numbers))
        lift = self.lift() or gradient_as_tensor
        with Recording(True), np.errstate(all="ignore"):  # only the slopes of these matter
            return list(map(_as_output, paths.pull(seeds, lift))), list(map(node_of, seeds))

    def finish(self, results: list[Any], seeds: Sequence[Any] = ()) -> list[Any]:
        """Each as a tensor if it depends on one that tracks outside this call, else as an array."""
        tracking = list(filter(tracks, results)) if context.recording else []
        outside: set[Node | None] = {node_of(seed) for seed in seeds if tracks(seed)}
        for node in history(together(tracking), self.start) if tracking else ():
            is_source = node.op is None or node.serial < self.start
            if node.tracks if is_source else not outside.isdisjoint(node.sources):
                outside.add(node)
        return [
            handle(x) if outside and tracks(x) and node_of(x) in outside else _for_the_caller(x)
            for x in results
        ]

    def value(self) -> Tree:
        return rebuild(self.result, self.finish(self.outputs))

    def gradient(self, pulled: list[Value], seeds: Sequence[Value] = ()) -> Tree:
        return rebuild(self.arguments, self.finish(pulled, seeds))

    def aux(self) -> Tree:
        """What the function returned beside its result. Only the tensors in it change."""
        tensors = iter(self.finish([x for x in leaves(self._aux) if isinstance(x, Tensor)]))
        return map_leaves(lambda x: next(tensors) if isinstance(x, Tensor) else x, self._aux)


def _for_the_caller(result: Value) -> Any:
    """A NumPy scalar, or an array that the caller may change."""
    value = value_of(result)
    if not value.ndim:
        return value[()]
    is_own = type(result) is np.ndarray and result.flags.writeable  # the engine freezes its own
    return value if is_own else value.copy()
