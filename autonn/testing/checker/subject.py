"""What a check examines: a whole function, or one op, as a map from one vector to another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from autonn.core.backward import backpropagate
from autonn.core.helpers import norm
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.tensor import Tensor, tracks, wrap
from autonn.core.trees import leaves
from autonn.core.values import Array, as_array
from autonn.testing.slopes import EPSILON
from autonn.transforms import gradients


class Pullback(NamedTuple):
    """One backward pass, for the sum of all outputs times `weights`."""

    weights: Array
    gradient: Array
    noise: float  # the rounding error of that sum
    grain: float  # the largest single rounding in it
    variables: list[Node]
    arrived: dict[Node, Array]  # the gradient of each node, youngest first


class Layout:
    """Arrays laid end to end in one vector."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.shapes = [array.shape for array in arrays]
        ends = list(itertools.accumulate((array.size for array in arrays), initial=0))
        self.slices = [slice(*pair) for pair in itertools.pairwise(ends)]

    def split(self, vector: Array) -> list[Array]:
        return [vector[s].reshape(shape) for s, shape in zip(self.slices, self.shapes, strict=True)]

    def locate(self, element: int) -> tuple[int, tuple[int, ...]]:
        """The array that an element of the vector belongs to, and its index there."""
        which = next(i for i, part in enumerate(self.slices) if element < part.stop)
        index = np.unravel_index(element - self.slices[which].start, self.shapes[which])
        return which, tuple(map(int, index))

    def largest(self, vector: Array) -> Array:
        """For each element, the largest finite size in its array."""
        sizes = np.abs(finite(vector))
        for part in self.slices:
            sizes[part] = sizes[part].max(initial=0)
        return sizes


class Subject:
    """`function` of tensors, at the values `arrays`. Only the outputs in `is_used` count."""

    def __init__(
        self, function: Callable[..., Any], arrays: Sequence[Array], is_used: Array = True
    ) -> None:
        self.function, self.inputs, self.point = function, Layout(arrays), joined(arrays)
        results = self._call(self.point)[1]
        self.outputs, self.value = Layout(results), joined(results)
        self.is_used = is_used & np.isfinite(self.value)
        self.can_move = np.isfinite(self.point)
        self.generator = np.random.default_rng(0)  # the same verdict every time
        # Unequal weights show a misplaced element, and a negative one a rule that mistreats g.
        weights = self.random(self.value.size)
        weights[:1] = -abs(weights[:1])
        if np.abs(finite(self.value)).max(initial=0) > 1e300:
            weights *= 2.0**-40  # room for sums and slopes, below the largest float
        self.pullback = self.pull(weights * self.is_used)

    def random(self, count: int) -> Array:
        """Numbers of either sign, none of them small enough to hide anything."""
        draws = self.generator.uniform(-1, 1, count)
        return draws + np.copysign(0.5, draws)

    def at(self, point: Array) -> Subject:
        nearby = Subject(self.function, self.inputs.split(point), self.is_used)
        nearby.can_move = self.can_move
        return nearby

    def change(self, shift: Array) -> Array:
        """How each output changes when the point moves by `shift`; NaN outside the domain."""
        try:
            value = joined(self._call(self.point + shift)[1]).reshape(self.value.shape)
        except Exception:  # it worked at the point itself, so the step is to blame
            value = np.nan
        return np.where(self.is_used, value - self.value, 0)

    def pull(self, weights: Array, point: Array = None) -> Pullback:
        # A fresh graph each time, since a custom op may keep something from its latest call.
        variables, results = self._call(self.point if point is None else point)
        nodes, root = [tensor._node for tensor in variables], _gathered(results)
        arrived = dict(backpropagate(root._node, weights.copy())) if tracks(root) else {}
        # Every op rounds its value, and its gradient says how much that matters to the result.
        parts = [np.float64(np.finfo(g.dtype).eps) * g * node.value for node, g in arrived.items()]
        errors = finite(joined([EPSILON * weights * self.value, *parts]))
        if arrived:
            del arrived[root._node]
        noise, grain = norm(errors), np.abs(errors).max(initial=0)
        return Pullback(weights, gradient_of(nodes, arrived), noise, grain, nodes, arrived)

    def gradient_subject(self) -> Subject:
        """The backward pass as a function, of the same inputs and of the outputs' gradient."""

        def backward(*tensors: Tensor) -> Any:
            root = _gathered(_results(self.function(*tensors[:-1])))
            if not tracks(root):
                return [np.zeros(shape) for shape in self.inputs.shapes]
            return gradients(root, tensors[:-1], tensors[-1], create_graph=True)

        subject = Subject(backward, [*self.inputs.split(self.point), self.pullback.weights])
        subject.can_move[: self.point.size] = self.can_move
        return subject

    def hold_if_refused(self) -> list[int]:
        """Stop moving the arrays that the function takes only as they are, as labels. List them."""

        def is_refused(part: slice) -> bool:
            shift = np.zeros(self.point.size)
            shift[part] = 1e-9 * np.maximum(np.abs(finite(self.point[part])), self.point[part] == 0)
            try:
                for side in (1, -1):
                    self._call(self.point + side * shift)
            except Exception:
                return True
            return False

        parts = self.inputs.slices if is_refused(slice(None)) else []
        held = [which for which, part in enumerate(parts) if is_refused(part)]
        for which in held:
            self.can_move[parts[which]] = False
        return held

    def _call(self, point: Array) -> tuple[list[Any], list[Any]]:
        point.setflags(write=False)
        variables = [wrap(array, Node(array, True)) for array in self.inputs.split(point)]
        return variables, _results(self.function(*variables))


def op_subject(node: Any, gradient: Array) -> Subject:
    """One op of a graph on its own, but for the elements that `gradient` shows to be unused."""
    positions = tracked_positions(node)

    def apply(*tensors: Tensor) -> Any:
        operands = dict(enumerate(node.inputs)) | dict(zip(positions, tensors, strict=True))
        return node.op(*operands.values(), **node.params)

    return Subject(apply, [node.inputs[i] for i in positions], np.ravel(gradient) != 0)


def tracked_positions(node: Node) -> list[int]:
    return [i for i, source in enumerate(node.sources) if source and source.tracks]


def gradient_of(nodes: list[Node], arrived: Mapping[Node, Array]) -> Array:
    return joined([arrived[n] if n in arrived else np.zeros(n.value.shape) for n in nodes])


def joined(arrays: Sequence[Any]) -> Array:
    plain = [x._value if isinstance(x, Tensor) else x for x in arrays]
    return np.concatenate(plain, axis=None, dtype=float)


def finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _results(returned: Any) -> list[Any]:
    """The arrays and tensors in what a function returned."""
    found = [x if isinstance(x, Tensor) else as_array(x) for x in leaves(returned) if x is not None]
    if not found:
        raise TypeError("f returned nothing. Return the tensors whose gradients are to be checked.")
    return found


def _gathered(results: list[Any]) -> Any:
    """All results in one vector, by an op of our own, which a fault in another cannot spoil."""
    layout = Layout(results)
    rules = [
        lambda g, *_, part=part, shape=shape: g[part].reshape(shape)
        for part, shape in zip(layout.slices, layout.shapes, strict=True)
    ]
    return Op("outputs", lambda *arrays: joined(arrays), *rules)(*results)
