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


class _Gone(tuple[()]):
    """The sources of a node whose graph is gone. Following them raises an error that says why."""

    reason: str

    def __iter__(self) -> NoReturn:
        raise RuntimeError(self.reason)


RELEASED, PICKLED = _Gone(), _Gone()
RELEASED.reason = (
    "This graph belongs to an earlier training step, and was released so that it would not keep "
    "old weights in memory. To differentiate or draw it later, call backward(retain_graph=True) "
    "on it, or else compute it again."
)
PICKLED.reason = (
    "A tensor here was pickled, as for another process, and that leaves its graph behind. Take the "
    "gradient where the tensor is computed, or use its .detach() as a constant."
)


class Pass:
    """One call of `backward()`. Its nodes hold it, so it lives only as long as one of them does."""

    __slots__ = ("__weakref__", "_nodes")

    def __init__(self, nodes: list[Node], retain_graph: bool) -> None:
        self._nodes = [] if retain_graph else list(map(weakref.ref, nodes))
        for node in nodes:
            if node.op:
                node.last_pass = self

    def living_nodes(self) -> list[Node]:
        return [node for reference in self._nodes if (node := reference())]

    def release(self) -> None:
        """Release the nodes that depend on an old value of a leaf, unless they were used since."""
        outdated: set[Node | None] = set()
        for node in self.living_nodes():  # oldest first
            leaf = _leaf_of(node)
            if (leaf is not None and leaf._value is not node.value) or node.sources is RELEASED:
                outdated.add(node)
            elif not outdated.isdisjoint(node.sources):
                outdated.add(node)
                if node.last_pass is self:
                    node.release()
        self._nodes = []


class Passes:
    """The passes that have reached one leaf, and whose graphs somebody has kept."""

    def __init__(self) -> None:
        self._value_id = 0  # an id is enough, since a graph keeps the value alive
        self._current: list[weakref.ref[Pass]] = []  # over the leaf's latest value
        self._expiring: list[weakref.ref[Pass]] = []  # over an older one, and one pass ago

    def add(self, kept: Pass, value: object) -> None:
        if len(self._current).bit_count() == 1:  # now and then, forget the graphs that are gone
            self._current = [reference for reference in self._current if reference()]
        self._current.append(weakref.ref(kept))
        self._value_id = id(value)

    def count_pass(self, value: object) -> None:
        """Another pass has reached the leaf, which now holds `value`."""
        expired, self._expiring = self._expiring, []
        if id(value) != self._value_id:
            self._current, self._expiring = [], self._current
        for reference in expired:
            if kept := reference():
                kept.release()


_latest: list[weakref.ref[Pass]] = []


def note_pass(nodes: list[Node], reached: Iterable[TensorBase], retain_graph: bool) -> None:
    """Note that `backward()` ran on `nodes` and reached these leaves. Older graphs may go now."""
    latest = Pass(nodes, retain_graph)
    # Most graphs are gone by the next pass, so the leaves hear only of those that are not.
    _latest.append(weakref.ref(latest))
    if len(_latest) > 1 and (kept := _latest.pop(0)()):
        for node in kept.living_nodes():
            if (leaf := _leaf_of(node)) is not None:
                leaf._passes = leaf._passes or Passes()
                leaf._passes.add(kept, node.value)
    for leaf in reached:
        if leaf._passes:
            leaf._passes.count_pass(leaf._value)


def _leaf_of(node: Node) -> TensorBase | None:
    return node.owner() if node.owner and node.tracks and not node.op else None
