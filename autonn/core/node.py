"""The computation graph: plain data, with no closure and no reference cycle."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from autonn.core.release import RELEASED, Pass
from autonn.core.types import Array

if TYPE_CHECKING:
    from autonn.core.base import TensorBase
    from autonn.core.op import Op

next_serial = itertools.count().__next__
by_age = attrgetter("serial")


class Node:
    """One value and how it was made: `value = op.forward(*inputs, **params)`.

    A leaf has no op. `sources[i]` is the node that `inputs[i]` came from, or None where the
    operand was a plain number or array. `tracks` says whether gradients flow to this node.
    """

    __slots__ = (
        "__weakref__", "inputs", "last_pass", "name", "op", "owner", "params", "scope", "serial",
        "sources", "tracks", "value",
    )  # fmt: skip

    last_pass: Pass | None  # set by `backward()`, so that the node can be released later

    def __init__(
        self,
        value: Any,  # an array, or a tuple of arrays if the op has several results
        tracks: bool,
        op: Op | None = None,
        sources: Sequence[Node | None] = (),
        inputs: Sequence[Array] = (),
        params: Any = None,
        scope: Any = None,
    ) -> None:
        self.value = value
        self.tracks = tracks
        self.op = op
        self.sources = sources
        self.inputs = inputs
        self.params = params
        self.scope = scope
        self.serial = next_serial()
        self.name: str | None = None
        self.owner: Callable[[], TensorBase | None] | None = None  # weakly, whose .grad this feeds

    def release(self) -> None:
        """Keep the value, and let go of all that it was computed from."""
        self.sources, self.inputs, self.params = RELEASED, (), {}


def history(root: Node, since: int = 0) -> list[Node]:
    """`root` and every node that it came from, oldest first, stopping at serials before `since`.

    A node is always younger than its sources, so this is a topological order.
    """
    nodes: list[Any] = [root]
    seen = {root, None}
    for node in nodes:  # grows as we go, so a graph of any depth needs no recursion
        for source in node.sources if node.serial >= since else ():
            if source not in seen:
                seen.add(source)
                nodes.append(source)
    nodes.sort(key=by_age)
    return nodes
