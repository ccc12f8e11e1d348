"""The end of a compiled call: building what the function returned, and storing into tensors."""

import weakref
from collections import Counter
from collections.abc import Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autonn.compiler.frontend.calls import is_early, record
from autonn.compiler.frontend.contents import real, walk
from autonn.compiler.frontend.graphs import Graphs
from autonn.compiler.frontend.hooks import Hooks
from autonn.compiler.frontend.inputs import Inputs
from autonn.compiler.frontend.places import ABSENT, read, write
from autonn.compiler.frontend.source import is_immutable
from autonn.compiler.frontend.tensors import Shadow
from autonn.compiler.frontend.tracers import Traced, TracedArray, TracedNumber, is_traced
from autonn.compiler.kernels import internals
from autonn.compiler.program import Variable
from autonn.core.access import tracks, value_of
from autonn.core.context import Recording
from autonn.core.fields import BECOME, GRAD, MEMORY, NAME, NODE, PASSES, TRACKS, VALUE, VIEW
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor, node_of
from autonn.core.trees import builder_of, leaves
from autonn.core.values import memory_order
from autonn.core.views import ELEMENT, View, link

LARGE = 4096  # bytes


class CannotKeep(Exception):
    """The function returned an object of this type, which a compiled call cannot make anew."""


class Results:
    """The lines of a compiled call that come after its program has given the `outputs`.

    `lines` build new objects, which nobody sees yet. `stores` then change the tensors, and may be
    run twice. `last_lines` tidy up, and return.
    """

    def __init__(self, returned: object, inputs: Inputs, hooks: Hooks) -> None:
        self.trace, self.source, self.tensors = inputs.trace, inputs.source, inputs.tensors
        self.hooks, self._inputs = hooks, inputs
        self.outputs: dict[Variable, str] = {}
        self.lines: list[str] = []
        self.stores: list[str] = []
        self.last_lines: list[str] = []
        self._built: dict[int, tuple[Any, str]] = {}
        self._variables: dict[int, tuple[object, Variable]] = {}
        self._values: dict[Variable, str] = {}
        self._is_of_call: dict[int, bool] = {}
        self.graphs = Graphs(self)
        result = self.rebuild(returned)
        arrays = list(map(value_of, leaves(returned)))
        is_arrays = all(isinstance(array, np.ndarray | np.generic) for array in arrays)
        self.returned = list(map(self.variable, arrays)) if is_arrays else None
        # For `repeat`: which results may be different in another call.
        self.varies = list(map(self.trace.is_live, arrays))
        for shadow in list(self.tensors.shadows.values()):
            self._store(shadow)
        self.graphs.finish()
        self._link_views()
        self.last_lines.append(f"return {result}")

    def assign(self, expression: str) -> str:
        name = self.source.variable()
        self.lines.append(f"{name} = {expression}")
        return name

    def allocator(self, kind: type) -> str:
        return self.source.refer(internals.allocator(kind))

    # Arrays

    def variable(self, array: object) -> Variable:
        if id(array) not in self._variables:
            self._variables[id(array)] = array, self.trace.variable(array)
        return self._variables[id(array)][1]

    def output(self, array: object) -> str:
        """The name of a read-only array in C order, with the data of `array`."""
        variable = self.variable(array)
        if variable not in self.outputs:
            self.outputs[variable] = self.source.variable("output")
        return self.outputs[variable]

    def value(self, array: Any) -> str:
        """An expression for a tensor or a node to hold."""
        if type(array) is tuple:
            return f"({''.join(f'{self.value(item)}, ' for item in array)})"
        if is_traced(array) and is_early(array):
            return str(array.expression)
        variable = self.variable(array)
        if variable.is_frozen:
            return self.trace.inputs[variable].expression
        if variable not in self._values:
            name = self.output(array)
            if not isinstance(array, np.ndarray):
                # A copy, so that keeping a loss does not keep the program from using its buffer.
                name = self.assign(
                    f"{name}.item()" if isinstance(array, TracedNumber) else f"{name}[()]"
                )
            self._values[variable] = name
        return self._values[variable]

    def _laid_out(self, array: Any, is_writeable: bool) -> str:
        """With the order in memory of the plain result, which decides what a reshape of it does."""
        data = real(array)
        take = self._writeable if is_writeable else self.value
        if np.ndim(data) < 2:
            return take(array)
        self.trace.depends_on_layout = True
        order = memory_order(data)
        if data.flags.c_contiguous or 0 in data.strides:
            return take(array)
        return f"{take(array.transpose(order))}.transpose({np.argsort(order).tolist()})"

    def _writeable(self, array: TracedArray) -> str:
        """A large array is handed over as it is. Its buffer is used again once nobody holds it."""
        if array.nbytes < LARGE or not self.trace.is_live(array):
            return f"{self.value(array)}.copy()"
        twin = record(
            self.trace, np.copy, (array, "C"), {}, array.concrete
        )  # no tensor has this one
        name = self.output(twin)
        self.trace.program.writable.add(len(self.outputs) - 1)
        return f"({name}.view() if {name}.flags.writeable else {name}.copy())"

    # Any object

    def rebuild(self, thing: Any) -> str:
        """An expression that gives, in each call, what `thing` is in the trace."""
        key = id(thing)
        if key in self._built:
            return self._built[key][1]
        if key in self._inputs.expressions:
            return self._inputs.expressions[key][0]
        if issubclass(type(thing), Tensor):
            return self._tensor(thing)
        if is_traced(thing):
            return self._name(thing, self._traced(thing))
        thing = thing if isinstance(thing, tuple | slice) else real(thing)
        is_lasting = is_immutable(thing) or isinstance(thing, type | ModuleType | np.ufunc)
        if is_lasting or thing is ABSENT or id(thing) in self._inputs.state.reached:
            return self.source.refer(thing)
        return self._name(thing, self._new(thing))

    def belongs_to_call(self, thing: object) -> bool:
        """Whether `thing` holds a tracer or a new tensor, at any depth."""
        reached = self._inputs.state.reached
        if is_immutable(thing) or id(thing) in reached:
            return False
        if id(thing) not in self._is_of_call:
            inside = walk([thing], lambda part: id(part) in reached)
            self._is_of_call[id(thing)] = any(issubclass(type(x), Traced | Tensor) for x in inside)
        return self._is_of_call[id(thing)]

    def _name(self, thing: object, expression: str) -> str:
        """Let `thing` be one object, however often it is reached."""
        if id(thing) not in self._built:
            self._built[id(thing)] = thing, self.assign(expression)
        return self._built[id(thing)][1]

    def _traced(self, tracer: Traced) -> str:
        if type(tracer) is TracedArray and tracer.view_of and self._is_shared(tracer):
            _, _, function, args, kwargs, position = tracer.view_of
            call = f"{self.source.refer(function)}(*{self.rebuild(args)}, **{self.rebuild(kwargs)})"
            return f"{self.source.refer(leaves)}({call})[{position}]"
        if type(tracer) is not TracedArray and not self.trace.is_live(tracer):
            return self.source.refer(tracer.concrete)
        return self._laid_out(
            tracer, type(tracer) is TracedArray and tracer.concrete.flags.writeable
        )

    def _is_shared(self, view: TracedArray) -> bool:
        """Whether a write could show through this view. The value of a tensor never changes."""
        return view.root.is_callers or view.root.concrete.flags.writeable

    def _new(self, thing: Any) -> str:
        refer, kind = self.source.refer, type(thing)
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            return f"{refer(thing.copy('K'))}.copy('K')"
        if kind is dict:
            pairs = (f"{self.rebuild(key)}: {self.rebuild(item)}" for key, item in thing.items())
            return f"{{{', '.join(pairs)}}}"
        if build := builder_of(thing):
            items = "".join(f"{self.rebuild(item)}, " for item in thing)
            return f"({items})" if kind is tuple else f"{refer(build)}([{items}])"
        if kind in (FunctionType, Op) and not self._holds_variables(thing):
            return refer(thing)
        if kind is FunctionType:
            parts = (thing.__closure__, thing.__defaults__, thing.__kwdefaults__)
            code = f"{refer(thing.__code__)}, {refer(thing.__globals__)}"
            return f"{refer(_function)}({code}, {', '.join(map(self.rebuild, parts))})"
        if kind is CellType:
            cell = self._name(thing, f"{refer(CellType)}()")
            content = self.rebuild(read(thing, "cell_contents"))
            self.lines.append(f"{refer(write)}({cell}, 'cell_contents', {content})")
            return cell
        return self._object(thing)

    def _holds_variables(self, thing: Any) -> bool:
        is_local = "<locals>" in getattr(thing, "__qualname__", "")
        return (is_local and bool(thing.__closure__)) or self.belongs_to_call(thing)

    def _object(self, thing: Any) -> str:
        """Any other object is taken apart and put together, as `copy` would do it."""
        try:
            recipe = None if isinstance(thing, Node) else thing.__reduce_ex__(4)
        except Exception:  # pickle raises whatever the object does
            recipe = None
        if recipe is None:
            raise CannotKeep(type(thing).__name__)
        if isinstance(recipe, str):  # the name of a global
            return self.source.refer(thing)
        make, args, state, items, pairs = (*recipe, None, None, None)[:5]
        name = self._name(thing, f"{self.source.refer(make)}(*{self.rebuild(args)})")
        state = dict(state) if type(state) is dict else state
        contents = ", ".join(map(self.rebuild, (state, list(items or ()), list(pairs or ()))))
        self.lines.append(f"{self.source.refer(_fill)}({name}, {contents})")
        return name

    # Tensors

    def _tensor(self, tensor: Tensor) -> str:
        refer = self.source.refer
        if shadow := self.tensors.shadows.get(id(tensor)):
            return shadow.expression
        if not self.tensors.is_new(tensor):
            return refer(tensor)
        if type(tensor) not in (Tensor, Parameter):
            raise CannotKeep(type(tensor).__name__)
        root = node_of(tensor) if tracks(tensor) else None
        value, node = self._laid_out(value_of(tensor), False), self.graphs.node(root)
        name = self._name(tensor, f"{self.allocator(type(tensor))}()")
        empty = "".join(f"{name}.{field} = " for field in (GRAD, NAME, VIEW, MEMORY, PASSES))
        self.lines += [  # as `wrap` does, without the time for a call
            f"{name}.{VALUE} = {value}; {name}.{NODE} = {node}",
            f"{name}.{TRACKS} = {bool(root)}; {empty}None",
        ]
        if getattr(tensor, VIEW) is ELEMENT:
            self.lines.append(f"{name}.{VIEW} = {refer(ELEMENT)}")
        if tensor.name is not None:
            self.lines.append(f"{name}.named({refer(tensor.name)})")
        elif root and root.owner and root.owner() is tensor:
            self.lines.append(f"{name}.{NODE}.owner = {refer(weakref.ref)}({name})")
        if (gradient := getattr(tensor, GRAD)) is not None:
            self.lines.append(f"{name}.{GRAD} = {self._gradient(gradient)}")
        return name

    def _gradient(self, gradient: Any) -> str:
        is_tensor = isinstance(gradient, Tensor)
        if gradient is None or (is_tensor and not self.tensors.is_new(gradient)):
            return self.rebuild(gradient)
        return (
            self.rebuild(gradient)
            if id(gradient) in self._built and is_tensor
            else self.output(value_of(gradient))
        )

    def _store(self, shadow: Shadow) -> None:
        tensor, fields, written = shadow.expression, shadow.fields, shadow.written

        def node(root: Node | None) -> str:
            return self.graphs.node(root if root and root.op else None)

        if shadow.became:
            value, root, is_tracking = shadow.became
            arguments = f"{self._laid_out(value, False)}, {node(root)}, {is_tracking}"
            self.stores.append(f"{tensor}.{BECOME}({arguments})")
        if VALUE in written:
            output = self.output(fields[VALUE])
            self.stores.append(
                f"{tensor}.{VALUE} = {output}; {tensor}.{NODE} = {node(fields[NODE])}"
            )
        if TRACKS in written:
            self.stores.append(f"{tensor}.{TRACKS} = {fields[TRACKS]}")
        if NAME in written:
            self.stores.append(f"{tensor}.named({self.source.refer(fields[NAME])})")
        if GRAD in written:
            self.stores.append(f"{tensor}.{GRAD} = {self._gradient(fields[GRAD])}")

    def _link_views(self) -> None:
        """A result stays a view if the caller can reach its base, or another view of that."""
        tensors = [x for x, _ in self._built.values() if issubclass(type(x), Tensor)]
        views = [(x, view) for x in tensors if isinstance(view := getattr(x, VIEW), View)]
        users = Counter([id(x) for x in tensors] + [id(view.memory.base) for _, view in views])
        for tensor, view in views:
            base = view.memory.base
            if view.memory.is_attached() and (users[id(base)] > 1 or not self.tensors.is_new(base)):
                path = []
                while isinstance(view, View):
                    path.append((view.op, view.params, view.is_recorded))
                    view = view.parent
                arguments = ", ".join(map(self.rebuild, (tensor, base, path[::-1])))
                self.last_lines.append(f"{self.source.refer(_make_view)}({arguments})")


def _make_view(tensor: Tensor, parent: Tensor, path: list[tuple[Op, Any, bool]]) -> None:
    for op, params, is_recorded in path[:-1]:
        with Recording(is_recorded):
            parent = op.record([parent], params)
    op, params, is_recorded = path[-1]
    with Recording(is_recorded):
        link(tensor, parent, op, params)


def _function(code: Any, namespace: Any, cells: Any, defaults: Any, keywords: Any) -> FunctionType:
    function = FunctionType(code, namespace, None, defaults, cells)
    function.__kwdefaults__ = keywords
    return function


def _fill(thing: Any, state: Any, items: Iterable[Any], pairs: Iterable[Any]) -> None:
    if state is not None and hasattr(thing, "__setstate__"):
        thing.__setstate__(state)
    elif state is not None:
        attributes, slots = state if type(state) is tuple else (state, {})
        getattr(thing, "__dict__", {}).update(attributes or {})
        for name, content in slots.items():
            object.__setattr__(thing, name, content)
    for item in items:
        thing.append(item)
    for key, content in pairs:
        thing[key] = content
