"""Recording a `scan` for `jit`: its function runs for one step, and that becomes a loop's body."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autonn.core import trees
from autonn.core.access import tracks, value_of
from autonn.core.context import context
from autonn.core.node import Node, by_age, history, next_serial
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.types import Array
from autonn.core.values import Tracer
from autonn.ops.elementwise import cast
from autonn.transforms.batched import Batch, Batched, compiler_trace
from autonn.transforms.graph import together, variable
from autonn.transforms.step import Leaves, Step
from autonn.transforms.tape import Recorder


class Form(NamedTuple):
    """What the step's function can tell about a value, but for its shape and its numbers."""

    dtype: np.dtype[Any]
    batches: tuple[Batch, ...]  # the calls of vmap whose rows it holds, outermost first
    is_tensor: bool
    tracks: bool

    def covering(self, other: "Form") -> "Form":
        """The form of a carry that starts as this one, and becomes `other`."""
        batches = tuple(sorted({*self.batches, *other.batches}, key=by_age))
        is_tracking = (self.tracks or other.tracks) and other.dtype.kind in "fc"
        return Form(other.dtype, batches, self.is_tensor or other.is_tensor, is_tracking)

    def bare(self, leaf: Any) -> Array:
        """The array that the loop holds for `leaf`, with an axis in front for each batch."""
        data = value_of(leaf)
        for batch in reversed(self.batches):
            data = batch.rows_of(data)
        return data

    def batched(self, data: Array) -> Array:
        for batch in self.batches:
            data = batch.wrap(data)
        return data

    def dressed(self, data: Array, origin: Any) -> Any:
        """The opposite of `bare`. A gradient goes on to `origin`."""
        data = self.batched(data)
        if self.tracks:
            return variable(data, origin)
        return wrap(data) if self.is_tensor else data


def form_of(leaf: Any) -> Form | None:
    """None for what cannot be a variable of the loop, such as a Python number."""
    data: Any = value_of(leaf)
    batches: list[Batch] = []
    while issubclass(type(data), Batched):
        batches.insert(0, data.batch)
        data = data.rows
    if not isinstance(data, np.ndarray | np.generic):
        return None
    is_tracking = tracks(leaf) and context.recording
    return Form(data.dtype, tuple(batches), isinstance(leaf, Tensor), is_tracking)


class Unsettled(Exception):
    """The step changed the form of its carry, so the next step would record something else."""


class TracedLoop:
    """One try at recording a loop. `forms` has the form of each leaf of the carry.

    Beside `y`, each step saves what the backward pass will read: the carry that it started with,
    the values on its tape that come from off the graph, and the results of costly ops.
    """

    def __init__(
        self, step: Step, init: Leaves, forms: Leaves, sequences: Leaves, order: range
    ) -> None:
        self.step, self.init, self.forms, self.sequences = step, init, forms, sequences
        self.steps = len(order), order.step < 0  # the length, and whether it is reversed
        self.first = order[0]
        self.trace = compiler_trace()
        self.carried = [number for number, form in enumerate(forms) if form]
        self.row_forms: Leaves = list(map(form_of, sequences))
        self.recorder: Recorder | None = None

    def run(self) -> tuple[Leaves, Any] | None:
        """The values of the last carry and of all that was collected, or None if `jit` gave up."""
        forms = self.forms
        carries = [forms[i].bare(self.init[i]) for i in self.carried]
        xs = [
            _moved(form.bare(x), len(form.batches), 0)
            for form, x in zip(self.row_forms, self.sequences, strict=True)
        ]
        ends = self.trace.loop(self._body, carries, xs, *self.steps)
        if ends is None:
            return None
        last = list(self.new)
        for number, data in zip(self.carried, ends[0], strict=True):
            last[number] = forms[number].batched(data)
        stacks = (
            form.batched(_moved(data, 0, len(form.batches)))
            for form, data in zip(self._collected_forms, ends[1], strict=True)
        )
        return last, trees.rebuild(self._collected, stacks)

    def _body(self, carries: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        forms = self.forms
        carry = list(self.init)
        for number, data in zip(self.carried, carries, strict=True):
            carry[number] = forms[number].dressed(data, carry[number])
        x = [
            form.dressed(data, sequence[self.first] if form.tracks else None)
            for form, data, sequence in zip(self.row_forms, rows, self.sequences, strict=True)
        ]
        start = next_serial()
        self.new, self.y = self.step(carry, x)
        for old, new, form in zip(carry, self.new, forms, strict=True):
            found = form_of(new)
            if new is not old and not (form and found and form.covering(found) == form):
                raise Unsettled
        self.y = [leaf if form_of(leaf) else np.stack([leaf])[0] for leaf in self.y]
        saved = self._record(carry, x, start) if context.recording else ([], [], [])
        self._collected = trees.map_leaves(value_of, (self.y, *saved))
        collected = trees.leaves(self._collected)
        self._collected_forms: Leaves = list(map(form_of, collected))
        ys = [form.bare(y) for form, y in zip(self._collected_forms, collected, strict=True)]
        return [forms[i].bare(self.new[i]) for i in self.carried], ys

    def _record(self, carry: Leaves, x: Leaves, start: int) -> tuple[Leaves, ...]:
        """Make the tape of one step. Return what each step must save for it."""
        self.tracking = [i for i in self.carried if tracks(carry[i])]
        outputs = [self.new[i] for i in self.tracking] + list(filter(tracks, self.y))
        if not any(map(tracks, outputs)):
            return [], [], []
        old = [carry[i] for i in self.tracking]
        arguments = list(map(node_of, old + list(filter(tracks, x))))
        nodes = _inside(list(filter(tracks, outputs)), start, arguments, self.varies)
        self.recorder = Recorder(arguments, nodes, outputs, saves=_is_costly)
        self.is_varying = list(map(self.varies, self.recorder.tracers))
        pairs = zip(self.recorder.tracers, self.is_varying, strict=True)
        return old, [tracer for tracer, varies in pairs if varies], self.recorder.saved

    def varies(self, value: Any) -> bool:
        form = form_of(value) if isinstance(value, Tracer) else None
        return bool(form and self.trace.varies(form.bare(value)))


def _inside(
    outputs: list[Tensor], start: int, arguments: list[Node], varies: Callable[[Any], bool]
) -> list[Node]:
    """The nodes that differ from step to step. The others are computed once, before the loop."""
    inside: dict[Node | None, None] = dict.fromkeys(arguments)
    for node in history(together(outputs), start)[:-1]:
        if node.serial > start and node.op:
            parts = trees.leaves((node.value, node.inputs, node.params))
            if not inside.keys().isdisjoint(node.sources) or any(map(varies, parts)):
                inside[node] = None
    return list(inside)[len(arguments) :]  # type: ignore[return-value]


def _is_costly(node: Node) -> bool:
    """An op with a kind takes one pass over its elements, which is as cheap as saving them."""
    return node.op is not None and node.op.kind is None


def _moved(data: Array, source: int, destination: int) -> Array:
    return data if source == destination else np.moveaxis(data, source, destination)


def settled(tried: TracedLoop) -> tuple[Leaves, list[Form | None]] | None:
    """The first carry and its forms for another try, or None if no form can hold them."""
    init, forms = list(tried.init), list(tried.forms)
    for number, (old, new) in enumerate(zip(tried.init, tried.new, strict=True)):
        found, form = form_of(new), forms[number]
        if new is old:
            continue
        if found is None or not (form or isinstance(old, int | float | complex)):
            return None
        if not np.can_cast(form.dtype if form else type(old), found.dtype, "same_kind"):
            return None
        # Adding to zero turns a Python number into NumPy's, even one that jit is tracing.
        init[number] = cast(old, found.dtype) if form else found.dtype.type(0) + old
        forms[number] = form.covering(found) if form else found
    return init, forms
