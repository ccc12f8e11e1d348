"""The computation graph: plain data, with no closure and no reference cycle."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from autonn.core.values import Array

if TYPE_CHECKING:
    from autonn.core.op import Op

_serials = itertools.count()
by_age = attrgetter("serial")


class Node:
    """One value and how it was made: `value = op.forward(*inputs, **params)`.

    A leaf has no op. `sources[i]` is the node that `inputs[i]` came from, or None where the
    operand was a plain number or array.
    """

    __slots__ = (
        "inputs", "name", "op", "owner", "params", "scope", "serial", "sources", "tracks", "value",
    )  # fmt: skip

    def __init__(
        self,
        value: Array,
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
        self.serial = next(_serials)
        self.name: str | None = None
        self.owner: Callable[[], Any] | None = None  # weakly, the tensor whose .grad this feeds


def history(root: Node, since: int = 0) -> list[Node]:
    """`root` and every node that it came from, oldest first, stopping at serials before `since`.

    A node is always younger than its sources, so this is a topological order.
    """
    nodes, seen = [root], {root, None}
    for node in nodes:  # grows as we go, so a graph of any depth needs no recursion
        for source in node.sources if node.serial >= since else ():
            if source not in seen:
                seen.add(source)
                nodes.append(source)  # type: ignore[arg-type]
    nodes.sort(key=by_age)
    return nodes
