"""The end of a run: building what the function returns, and repeating its effects."""

import weakref
from collections.abc import Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autonn.compiler import origins
from autonn.compiler.errors import TraceError, user_line
from autonn.compiler.kernels.native import allocator
from autonn.compiler.kernels.program import Value
from autonn.compiler.source import is_immutable
from autonn.compiler.tracing.binder import Binder
from autonn.compiler.tracing.graphs import Graphs
from autonn.compiler.tracing.places import ABSENT, Place, read, write
from autonn.compiler.tracing.proxies import is_python_number
from autonn.compiler.tracing.shadows import Shadow
from autonn.compiler.tracing.traced import Traced
from autonn.core.node import Node
from autonn.core.tensor import Parameter, Tensor
from autonn.core.trees import builder_of
from autonn.core.values import memory_order


def _cannot_keep(thing: Any) -> TraceError:
    return TraceError(
        f"A new {type(thing).__name__} cannot outlive a compiled call. Return or keep tensors, "
        f"arrays and numbers, alone or in containers and dataclasses.{user_line()}"
    )


class Results:
    """The last `lines` of a run, and the `outputs` of the program that they use."""

    def __init__(self, returned: Any, binder: Binder) -> None:
        self.shadows, self.source, self._binder = binder.shadows, binder.source, binder
        trace = self._trace = binder.trace
        self.outputs: dict[Value, str] = {}
        self.lines: list[str] = []
        # For running many calls in a row: what each leaves for the next, by input expression.
        self.carried: dict[str, Value] = {}
        is_one_tensor = isinstance(returned, Tensor) and type(returned._value) is Traced
        self.returned = trace.dense(returned._value.value) if is_one_tensor else None
        self._built: dict[int, tuple[Any, str]] = {}
        self._graphs = Graphs(self)

        result = self.rebuild(returned)
        printing = [self._call(*message) for message in trace.messages]
        assigning = [self._assignment(place) for place in trace.places if place.was_written]
        storing = [line for shadow in self.shadows.known.values() for line in self._effects(shadow)]
        self._graphs.finish()
        self.has_python_effects = bool(printing or assigning or trace.passes_numbers)
        # Printing may fail, so it comes before anything changes.
        self.lines += [*printing, *storing, *assigning, f"return {result}"]

    def assign(self, expression: str) -> str:
        name = self.source.variable()
        self.lines.append(f"{name} = {expression}")
        return name

    def array(self, array: Any) -> str:
        """A read-only array, for a tensor or a node to hold."""
        return self.output(array.value) if type(array) is Traced else self.source.refer(array)

    def output(self, value: Value) -> str:
        value = self._trace.dense(value)
        if value not in self.outputs:
            self.outputs[value] = self.source.variable("o")
        return self.outputs[value]

    def rebuild(self, thing: Any) -> str:
        """An expression that gives, in each run, what `thing` is in the trace."""
        refer, key = self.source.refer, id(thing)
        if key in self._built:
            return self._built[key][1]
        if key in self._binder.varying:
            return self._binder.varying[key]
        if isinstance(thing, Tensor):
            return self._tensor(thing)
        is_lasting = is_immutable(thing) or isinstance(thing, type | ModuleType | np.ufunc)
        if (
            is_lasting
            or thing is ABSENT
            or key in self._trace.captured
            or self.source.is_alias(thing)
        ):
            return refer(thing)
        return self._name(thing, self._new(thing))

    def _name(self, thing: Any, expression: str) -> str:
        """Let `thing` be one object, however often it is reached."""
        if id(thing) not in self._built:
            self._built[id(thing)] = thing, self.assign(expression)
        return self._built[id(thing)][1]

    def _new(self, thing: Any) -> str:
        refer, kind = self.source.refer, type(thing)
        if kind is Traced:
            return self._traced(thing)
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            return self._constant(thing)
        if kind is dict:
            pairs = (f"{self.rebuild(key)}: {self.rebuild(item)}" for key, item in thing.items())
            return f"{{{', '.join(pairs)}}}"
        if build := builder_of(thing):
            return f"{refer(build)}([{', '.join(map(self.rebuild, thing))}])"
        if kind is FunctionType:
            return self._function(thing)
        if kind is CellType:
            cell = self._name(thing, f"{refer(CellType)}()")
            content = self.rebuild(read(thing, "cell_contents"))
            self.lines.append(f"{refer(write)}({cell}, 'cell_contents', {content})")
            return cell
        return self._object(thing)

    def _call(self, function: Any, args: Any, kwargs: Any) -> str:
        arguments = f"*{self.rebuild(list(args))}, **{self.rebuild(dict(kwargs))}"
        return f"{self.source.refer(function)}({arguments})"

    def _assignment(self, place: Place) -> str:
        holder, key = place.owner or self.source.refer(place.holder), self.rebuild(place.key)
        return f"{self.source.refer(write)}({holder}, {key}, {self.rebuild(place.shown)})"

    def _constant(self, array: Any) -> str:
        refer, base = self.source.refer, array.base
        if id(base) in self._trace.captured:
            return f"{refer(array)}.view()"
        if type(array) is type(base) is np.ndarray and base.base is None and array.size:
            # Another result may share this memory.
            offset = array.ctypes.data - base.ctypes.data
            layout = array.shape, array.dtype, offset, array.strides, array.flags.writeable
            return f"{refer(_view)}({self.rebuild(base)}, *{refer(layout)})"
        return f"{refer(array.copy('K'))}.copy('K')"

    def _traced(self, array: Traced) -> str:
        if array.origin and not array.is_locked:  # a view, made again from what it is a view of
            return self._call(*array.origin)
        if isinstance(array.concrete, np.ndarray):
            # The caller may write to it. Its order in memory decides which reshapes are views.
            if array.views and not array.concrete.flags.c_contiguous:
                there = memory_order(array.concrete)
                back = np.argsort(there).tolist()
                return f"{self.array(array)}.transpose({there}).copy().transpose({back})"
            return f"{self.array(array)}.copy()"
        if is_python_number(array.concrete):
            return f"{self.source.refer(type(array.concrete))}({self.array(array)})"
        return f"{self.array(array)}[()]"

    def _function(self, function: FunctionType) -> str:
        if not (function.__closure__ or function.__defaults__ or function.__kwdefaults__):
            return self.source.refer(function)
        if not origins.is_users_code(function) and "<locals>" not in function.__qualname__:
            return self.source.refer(function)
        parts = (function.__closure__, function.__defaults__, function.__kwdefaults__)
        code = ", ".join(map(self.source.refer, (function.__code__, function.__globals__)))
        return f"{self.source.refer(_function)}({code}, {', '.join(map(self.rebuild, parts))})"

    def _object(self, thing: Any) -> str:
        """Any other object is taken apart and put together as `copy` would do it."""
        if isinstance(thing, Node):
            raise _cannot_keep(thing)
        try:
            recipe = thing.__reduce_ex__(4)
        except Exception:  # pickle raises whatever the object does
            raise _cannot_keep(thing) from None
        if isinstance(recipe, str):  # the name of a global
            return self.source.refer(thing)
        make, args, state, items, pairs = (*recipe, None, None, None)[:5]
        name = self._name(thing, f"{self.source.refer(make)}(*{self.rebuild(args)})")
        state = dict(state) if type(state) is dict else state
        contents = ", ".join(map(self.rebuild, (state, list(items or ()), list(pairs or ()))))
        self.lines.append(f"{self.source.refer(_fill)}({name}, {contents})")
        return name

    def _tensor(self, tensor: Tensor) -> str:
        refer = self.source.refer
        if id(tensor) in self.shadows.known:
            return self.shadows.known[id(tensor)].expression
        if not self.shadows.is_new(tensor):
            return refer(tensor)
        if type(tensor) not in (Tensor, Parameter):
            raise _cannot_keep(tensor)
        root = (tensor._node or tensor._leaf()) if tensor._tracks else None
        value, node = self.array(tensor._value), self._graphs.node(root)
        if type(tensor._value) is Traced and isinstance(tensor._value, np.generic):
            value += "[()]"  # for `+=`, a scalar is not the same as an array with no axes
        name = self._name(tensor, f"{refer(allocator(type(tensor)))}()")
        self.lines += [  # as `wrap` does, without the time for a call
            f"{name}._value = {value}; {name}._node = {node}; {name}._tracks = {tensor._tracks}",
            f"{name}._view = {name}._memory = {name}._passes = {name}._grad = {name}._name = None",
        ]
        if tensor._name is not None:
            self.lines.append(f"{name}.named({refer(tensor._name)})")
        elif root and not root.op:
            self.lines.append(f"{name}._node.owner = {refer(weakref.ref)}({name})")
        if tensor._grad is not None:
            self.lines.append(f"{name}._grad = {self._gradient(tensor._grad)}")
        return name

    def _gradient(self, gradient: Any) -> str:
        if not isinstance(gradient, Tensor):
            return self.array(gradient)
        if self.shadows.is_new(gradient) and id(gradient) not in self._built:
            return self.array(gradient._value)
        return self.rebuild(gradient)

    def _effects(self, shadow: Shadow) -> list[str]:
        tensor, fields, lines = shadow.expression, shadow.fields, []
        if "_value" in shadow.written:
            array = fields["_value"]
            lines.append(f"{tensor}._value = {self.array(array)}")
            value = array.value if type(array) is Traced else self._trace.program.constant(array)
            self.carried[f"{tensor}._value"] = self._trace.dense(value)
        if "_tracks" in shadow.written:
            lines.append(f"{tensor}._tracks = {fields['_tracks']}")
        if shadow.has_changed():
            node = fields["_node"] if fields["_node"] and fields["_node"].op else None
            lines.append(f"{tensor}._node = {self._graphs.node(node)}")
        if "_name" in shadow.written:
            lines.append(f"{tensor}.named({self.source.refer(fields['_name'])})")
        if "_grad" in shadow.written:
            lines.append(f"{tensor}._grad = {self._gradient(fields['_grad'])}")
        return lines


def _view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writeable: bool) -> Any:
    view = np.ndarray(shape, dtype, base.ravel("K"), offset, strides)
    view.flags.writeable = is_writeable
    return view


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
