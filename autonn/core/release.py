"""Releasing the graphs of old training steps.

A loss holds its graph, and the graph holds the weights that it was computed from. Without this
file, `losses.append(loss)` would keep a copy of the network for every step. A graph is released
once `backward()` has run on it, one of its leaves has a new value, and two later passes have
reached that leaf. Until then it can still be differentiated and drawn.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from autonn.core.base import TensorBase
    from autonn.core.node import Node


class _Released(tuple[()]):
    """The sources of a released node. Following them raises."""

    def __iter__(self) -> NoReturn:
        raise RuntimeError(
            "This graph belongs to an earlier training step, and was released so that it would not "
            "keep old weights in memory. To differentiate or draw it later, call "
            "backward(retain_graph=True) on it, or else compute it again."
        )


RELEASED = _Released()


class Pass:
    """One call of `backward()`. Its nodes hold it, so it lives only as long as one of them does."""

    __slots__ = ("__weakref__", "_nodes")

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = list(map(weakref.ref, nodes))

    def release(self) -> None:
        """Release the nodes that depend on an old value of a leaf, unless they were used since."""
        outdated: set[Node] = set()
        for node in filter(None, [reference() for reference in self._nodes]):
            if node.sources is RELEASED or any(
                source in outdated or _is_old_leaf(source) for source in node.sources if source
            ):
                outdated.add(node)
                if node.last_pass is self:
                    node.release()
        self._nodes = []


def _is_old_leaf(node: Node) -> bool:
    tensor = node.owner() if node.owner and node.tracks and not node.op else None
    return tensor is not None and tensor._value is not node.value


class Passes:
    """The passes that have reached one leaf, and whose graphs may still be in memory."""

    def __init__(self) -> None:
        self._value_id = 0  # an id is enough: while a graph matters, it keeps the value alive
        self._current: list[weakref.ref[Pass]] = []  # since the leaf got its present value
        self._expiring: list[weakref.ref[Pass]] = []  # before that, and one pass has come since

    def add(self, latest: weakref.ref[Pass], value_id: int) -> None:
        for reference in self._expiring:
            if expired := reference():
                expired.release()
        self._expiring = []
        if value_id != self._value_id:
            self._value_id, self._current, self._expiring = value_id, [], self._current
        elif len(self._current).bit_count() == 1:  # now and then, forget the graphs that are gone
            self._current = [reference for reference in self._current if reference()]
        self._current.append(latest)


def note_pass(nodes: list[Node], leaves: Iterable[TensorBase], retain_graph: bool) -> None:
    """Note that `backward()` ran on `nodes` and reached `leaves`. That may release older graphs."""
    results = [node for node in nodes if node.op]
    latest = Pass([] if retain_graph else results)
    for node in results:
        node.last_pass = latest
    reference = weakref.ref(latest)
    for leaf in leaves:
        leaf._passes = leaf._passes or Passes()
        leaf._passes.add(reference, id(leaf._value))
