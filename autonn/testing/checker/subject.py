"""What a check examines: a whole function, or one op, as a map from one real vector to another."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from autonn.core.access import tracks, value_of
from autonn.core.helpers import norm
from autonn.core.node import Node
from autonn.core.op import Op, result
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.trees import leaves
from autonn.core.types import Array, Value
from autonn.core.values import as_array
from autonn.testing.checker.crashes import run_backward
from autonn.testing.slopes import EPSILON, stair_height
from autonn.transforms import gradients

# Calls a function at the given values. Returns the leaves that held them, and what it returned.
Run: TypeAlias = Callable[[list[Array]], tuple[list[Tensor], object]]


class Pullback(NamedTuple):
    """One backward pass, for the sum of all outputs times `weights`."""

    weights: Array
    gradient: Array
    noise: float  # the rounding error of that sum
    grain: float  # the largest single rounding in it
    variables: list[Node]
    arrived: dict[Node, Array]  # the gradient of each node, youngest first


class Layout:
    """Arrays laid end to end in one vector. A complex number takes two places.

    The gradient for z is ∂L/∂Re z + i ∂L/∂Im z, so it is laid out just as z is.
    """

    def __init__(self, arrays: Sequence[Value]) -> None:
        self.shapes = [array.shape for array in arrays]
        self.is_complex = [array.dtype.kind == "c" for array in arrays]
        sizes = (array.size * (1 + (array.dtype.kind == "c")) for array in arrays)
        ends = itertools.accumulate(sizes, initial=0)
        self.slices = [slice(*pair) for pair in itertools.pairwise(ends)]

    def split(self, vector: Array) -> list[Array]:
        parts = zip(self.slices, self.is_complex, self.shapes, strict=True)
        return [
            (vector[part].copy().view(complex) if is_complex else vector[part]).reshape(shape)
            for part, is_complex, shape in parts
        ]

    def which(self, element: int) -> int:
        """The array that an element of the vector belongs to."""
        return next(i for i, part in enumerate(self.slices) if element < part.stop)

    def describe(self, element: int, names: Sequence[str]) -> str:
        """Such as "the real part of input 0 at index (1, 2)"."""
        which, part = self.which(element), ""
        place = element - self.slices[which].start
        if self.is_complex[which]:
            place, part = place // 2, f"the {'imaginary' if place % 2 else 'real'} part of "
        index = tuple(map(int, np.unravel_index(place, self.shapes[which])))
        return part + names[which] + (f" at index {index}" if index else "")

    def largest(self, vector: Array) -> Array:
        """For each element, the largest finite size in its array."""
        sizes = np.abs(finite(vector))
        for part in self.slices:
            sizes[part] = sizes[part].max(initial=0)
        return sizes


# Each of these is the other's rule. Being our own, they are safe from a fault in a built-in op.
_join: Op = Op(
    "outputs",
    lambda *arrays, layout: joined(arrays),
    backward=lambda g, out, *arrays, layout: _split(g, layout=layout),
    complex=True,
)
_split: Op = Op(
    "parts",
    lambda vector, layout: tuple(layout.split(vector)),
    lambda g, out, vector, layout: _join(*g, layout=layout),
    complex=True,
)


class Subject:
    """A function, at the values `arrays`. Only the outputs in `is_used` count."""

    def __init__(self, run: Run, arrays: Sequence[Array], is_used: Array | bool = True) -> None:
        self.run, self.inputs, self.point = run, Layout(arrays), joined(arrays)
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
        nearby = Subject(self.run, self.inputs.split(point), self.is_used)
        nearby.can_move = self.can_move
        return nearby

    def holding(self, is_held: Array) -> Subject:
        """The same, but these elements do not move."""
        held = copy.copy(self)
        held.can_move = self.can_move & ~is_held
        return held

    def change(self, shift: Array | float) -> Array:
        """How each output changes when the point moves by `shift`; NaN outside the domain."""
        try:
            value = joined(self._call(self.point + shift)[1]).reshape(self.value.shape)
        except Exception:  # it worked at the point itself, so the step is to blame
            value = np.full(self.value.shape, np.nan)
        return np.where(self.is_used, value - self.value, 0)

    def pull(self, weights: Array, point: Array | None = None) -> Pullback:
        # A fresh graph each time, since a custom op may keep something from its latest call.
        variables, results = self._call(self.point if point is None else point)
        nodes, root = list(map(node_of, variables)), _join(*results, layout=self.outputs)
        arrived = run_backward(node_of(root), weights.copy()) if tracks(root) else {}
        # Every op rounds its value, and its gradient says how much that matters to the result.
        parts = [
            float(np.finfo(g.dtype).eps) * np.abs(g).astype(float) * np.abs(node.value)
            for node, g in arrived.items()
            if not isinstance(g, tuple)  # each of several results has a node of its own
        ]
        errors = finite(joined([EPSILON * weights * self.value, *parts]))
        noise, grain = norm(errors), np.abs(errors).max(initial=0)
        return Pullback(weights, gradient_of(nodes, arrived), noise, grain, nodes, arrived)

    @cached_property
    def largest(self) -> float:
        """A guess at the size of the values inside: that of the inputs, the outputs, or 1."""
        return float(np.abs(finite(np.concatenate([self.point, self.value]))).max(initial=1))

    @cached_property
    def works_in_float32(self) -> bool:
        """Whether a part does, as its dtype shows, or else the stairs that tiny steps climb."""
        if any(np.finfo(g.dtype).eps > EPSILON for g in leaves([*self.pullback.arrived.values()])):
            return True
        step = 3e-7 * self.random(self.point.size) * np.abs(finite(self.point)) * self.can_move
        height = stair_height([self.change(n * step) for n in range(1, 9)])
        return 1e-12 < height / self.largest < 1e-5

    def ops(self) -> list[tuple[Op, Node, Array]]:
        """The ops that a gradient passes through, each with its node and that gradient, flat."""
        found = [
            (node.op, node, joined(leaves(gradient)))
            for node, gradient in self.pullback.arrived.items()
            if node.op and node.op not in (result, _join, _split)
        ]
        return [(op, node, gradient) for op, node, gradient in found if gradient.any()]

    def gradient_subject(self) -> Subject:
        """The backward pass as a function, of the same inputs and of the outputs' gradient."""

        def run(arrays: list[Array]) -> tuple[list[Tensor], object]:
            variables, returned = self.run(arrays[:-1])
            root, g = _join(*_results(returned), layout=self.outputs), leaf(arrays[-1])
            if not tracks(root):
                return [*variables, g], list(map(np.zeros_like, arrays[:-1]))
            return [*variables, g], gradients(root, variables, g, create_graph=True)

        subject = Subject(run, [*self.inputs.split(self.point), self.pullback.weights])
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

    def _call(self, point: Array) -> tuple[list[Tensor], list[Value]]:
        point.setflags(write=False)
        variables, returned = self.run(self.inputs.split(point))
        return variables, _results(returned)


def op_subject(op: Op, node: Node, gradient: Array, is_opened: bool = False) -> Subject:
    """One op of a graph on its own, but for the elements that `gradient` shows to be unused.

    An op that holds others, as `remat` does, can be opened: its forward function then records them.
    """
    positions = tracked_positions(node)

    def run(arrays: list[Array]) -> tuple[list[Tensor], object]:
        variables = list(map(leaf, arrays))
        operands = dict(enumerate(node.inputs)) | dict(zip(positions, variables, strict=True))
        if is_opened:
            return variables, op.forward(*operands.values(), **node.params)
        return variables, op.apply(list(operands.values()), node.params)

    return Subject(run, [np.asarray(node.inputs[i]) for i in positions], gradient != 0)


def leaf(array: Array) -> Tensor:
    array.setflags(write=False)
    return wrap(array, Node(array, True))


def tracked_positions(node: Node) -> list[int]:
    return [i for i, source in enumerate(node.sources) if source and source.tracks]


def gradient_of(nodes: list[Node], arrived: Mapping[Node, Array]) -> Array:
    return joined([arrived[n] if n in arrived else np.zeros_like(n.value) for n in nodes])


def joined(arrays: Sequence[Value]) -> Array:
    """All elements in one vector of float64, as `Layout` has them."""
    values = [np.asarray(value_of(array)) for array in arrays]
    reals = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in values]
    return np.concatenate(reals, axis=None, dtype=float)


def finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _results(returned: object) -> list[Value]:
    """The arrays and tensors in what a function returned."""
    found = [x if isinstance(x, Tensor) else as_array(x) for x in leaves(returned) if x is not None]
    if not found:
        raise TypeError("f returned nothing. Return the tensors whose gradients are to be checked.")
    return found
