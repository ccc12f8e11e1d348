"""A tape: the ops that one call of a function recorded, without the values that they computed.

`remat` and a compiled `scan` play a tape in their backward pass. Calling the function again would
not do, since its variables may have changed by then, and its effects would happen twice.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autonn.core import trees
from autonn.core.access import tracks, value_of
from autonn.core.context import context
from autonn.core.node import Node
from autonn.core.op import Op, result
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array, Params
from autonn.core.values import Tracer, as_result
from autonn.ops import random
from autonn.transforms.functions import vjp
from autonn.transforms.graph import recorded
from autonn.transforms.structure import Function


class Slot(int):
    """A position in the list of values while a tape plays: its operands, and then each result.

    Results count back from the end of the list, so that the passes of a loop have equal entries.
    """


class Entry(NamedTuple):
    op: Op
    operands: list[Any]  # slots and constants
    params: Params
    is_saved: bool
    name: str | None  # these two are for pictures
    scope: Any


class Tape:
    """How `outputs` came from `operands`, which are tensors that track and then other tracers."""

    def __init__(self, entries: list[Entry], outputs: list[Any], count_tracking: int) -> None:
        self.entries, self.outputs, self.count_tracking = entries, outputs, count_tracking

    def play(
        self, operands: Sequence[Any], saved: Sequence[Array] | None = None
    ) -> tuple[list[Any], list[Any]]:
        """The outputs, and the values to save. Given those, their ops do not run again."""
        values, kept = list(operands), []
        remaining = iter(saved or ())

        def read(item: Any) -> Any:
            return values[item] if type(item) is Slot else item

        for op, inputs, params, is_saved, name, scope in self.entries:
            inputs = list(map(read, inputs))
            params = params and trees.map_leaves(lambda x: value_of(read(x)), params)
            if is_saved and saved is not None:
                value = recorded(op, inputs, params, trees.map_leaves(value_of, next(remaining)))
            else:
                value = op.apply(inputs, params)
            results = list(value) if isinstance(value, tuple) else [value]
            for node in map(node_of, filter(tracks, results)) if name or scope else ():
                node.name, node.scope = name, scope
            values += results
            kept += [tuple(results) if isinstance(value, tuple) else value] * is_saved
        return list(map(read, self.outputs)), kept


def pull(
    play: Function,
    operands: Sequence[Any],
    count: int,
    seeds: Sequence[Any],
    expected: Sequence[Any] = (),
) -> list[Any]:
    """The gradients of the first `count` operands. Each output of `play` has a seed, or None."""
    operands = [wrap(x) if isinstance(x, np.ndarray) else x for x in operands]  # saves a copy
    used = [number for number, seed in enumerate(seeds) if seed is not None]

    def again(*variables: Tensor) -> list[Any]:
        draws = context.trace and random.get_state()
        outputs = play(*variables, *operands[count:])
        if (draws and draws != random.get_state()) or not all(map(_agree, outputs, expected)):
            raise RuntimeError(
                "An op gave another result when it ran again for the backward pass. If its "
                "forward function draws random numbers, draw them outside it, as an operand."
            )
        return [outputs[number] for number in used]

    gradients = vjp(again, *operands[:count])[1]([seeds[number] for number in used])
    return [*gradients, *[None] * (len(operands) - count)]


def _agree(new: Any, old: Any) -> bool:
    new, old = value_of(new), value_of(old)
    if isinstance(new, Tracer) or isinstance(old, Tracer):
        return True
    with np.errstate(all="ignore"):
        return not np.max(abs(new - old), initial=0) > 0.01 * np.max(abs(old), initial=0)


def unless_unused(gradient: Any) -> Any:
    """None for the zeros that the engine gives a result that nothing used."""
    is_spread = type(gradient) is np.ndarray and gradient.size and not any(gradient.strides)
    is_zero = (is_spread or type(gradient) in np.ScalarType) and not gradient.flat[0]
    return None if is_zero else gradient


class Recorder:
    """Makes a tape of `nodes`, which are oldest first. All that they read besides is an operand."""

    def __init__(
        self,
        arguments: list[Node],
        nodes: list[Node],
        outputs: list[Any],
        saves: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        inside = set(nodes)
        nodes = [node for node in nodes if node.op is not result or node.sources[0] in inside]
        inside = set(nodes)
        ends = [node_of(x) for x in outputs if tracks(x)]
        read = [source for node in nodes for source in node.sources] + ends
        outside = (node for node in read if node and node.tracks and node not in inside)
        self.tracking = list(dict.fromkeys([*arguments, *outside]))
        self.tracers: list[Any] = []
        self.saved: list[Any] = []
        self._slots: dict[Any, int] = {node: slot for slot, node in enumerate(self.tracking)}
        self._results: dict[Node | None, int] = {}  # how many results came before each node's
        self._count = 0
        self._known: dict[object, Any] = {}
        entries = [self._entry(node, saves(node)) for node in nodes if self._is_call(node)]
        ends = [self._item(node_of(x) if tracks(x) else None, value_of(x)) for x in outputs]
        self.tape = Tape(entries, ends, len(self.tracking))

    def operands(self) -> list[Any]:
        return [wrap(as_result(node.value), node) for node in self.tracking] + self.tracers

    def _is_call(self, node: Node) -> bool:
        """One result of several is no call of its own, but it has a place in the list."""
        if node.op is result:
            self._results[node] = self._results[node.sources[0]] + node.params["index"]
        return node.op is not result

    def _entry(self, node: Node, is_saved: bool) -> Entry:
        operands = list(map(self._item, node.sources, node.inputs))
        params = trees.map_leaves(lambda x: self._item(None, x), node.params or {})
        self._results[node] = self._count
        self._count += len(node.value) if type(node.value) is tuple else 1
        self.saved += [node.value] * is_saved
        entry = Entry(node.op, operands, params, is_saved, node.name, node.scope)  # type: ignore[arg-type]
        return self._known.setdefault(_key(entry), entry)

    def _item(self, source: Node | None, value: Any) -> Any:
        """A slot for what may differ when the tape plays again, and else the constant itself."""
        if source in self._results:
            return Slot(self._results[source] - self._count)
        if source and source.tracks:
            return Slot(self._slots[source])
        if isinstance(value, Tracer):
            if id(value) not in self._slots:
                self._slots[id(value)] = len(self.tracking) + len(self.tracers)
                self.tracers.append(value)
            return Slot(self._slots[id(value)])
        if type(value) is np.ndarray and not source:  # each use has made a copy, but one will do
            content = value.shape, value.strides, value.dtype, value.tobytes()
            return self._known.setdefault(content, value)
        return value


def _key(thing: Any) -> object:
    """Equal only for things that may stand for one another."""
    if isinstance(thing, tuple | list):
        return (type(thing), *map(_key, thing))
    if isinstance(thing, dict):
        return (dict, *thing, *map(_key, thing.values()))
    if type(thing) is slice:
        return slice, _key((thing.start, thing.stop, thing.step))
    is_number = type(thing) in np.ScalarType or type(thing) is Slot
    return (type(thing), repr(thing)) if is_number else id(thing)
