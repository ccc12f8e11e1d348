"""What the function gets to see, for each of its arguments and for each place that it reads.

An array is always an input of the program. So is anything else that has been seen to change, as
far as that can be done. The rest is a constant, and is checked.
"""

import argparse
import operator
from collections import ChainMap
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from autonn.compiler import origins, understudies
from autonn.compiler.facts import Facts
from autonn.compiler.places import ABSENT, Place
from autonn.compiler.proxies import Float, Int, Opaque, Proxy, is_table
from autonn.compiler.shadows import Shadows
from autonn.compiler.source import fingerprint, is_immutable
from autonn.compiler.state import State, is_foreign
from autonn.compiler.traced import Traced
from autonn.compiler.tracer import Tracer
from autonn.core.tensor import Tensor
from autonn.core.values import builder_of, leaves

MOST_ITEMS = 4096  # a longer list of plain data is compared in one go, even if it changes
_VARIES = object()


class Binder:
    """`history` has what each place held in earlier traces. Without it, nothing is guessed."""

    def __init__(self, trace: Tracer, history: ChainMap[Any, Any] | None) -> None:
        self.trace, self.source, self.history = trace, trace.source, history
        self.facts = Facts()
        self.shadows = Shadows(trace, self.facts)
        self.state = State(trace, self.facts, self._decide)
        self.varying: dict[int, tuple[Any, str]] = {}  # by id: an object, and its expression
        self.compares_identity = False
        self.is_retrace = bool(history)
        self.has_guessed = self._has_numbers = False  # whether any constant has a stand-in
        self._stand_ins: dict[int, tuple[Any, Any, str]] = {}  # with the object and its expression
        self._paths: dict[str, str] = {}

    def _has_changed(
        self, key: Any, content: Any, is_same: Callable[..., bool] | None = None
    ) -> bool:
        if self.history is None:
            return False
        before = self.history.get(key, content)
        has_changed = not is_same(before, content) if is_same else before is not content
        self.history[key] = _VARIES if has_changed else content
        return has_changed

    def bind_arguments(self, args: Any, kwargs: Any) -> Any:
        """The positional arguments for the trace. The keywords are changed in place."""
        pairs = (*enumerate(args), *kwargs.items())
        numbers = {f"argument [{key!r}]": x for key, x in pairs if type(x) in (int, float)}
        if self.history is not None and self._has_changed("numbers", numbers, operator.eq):
            self.history.update(dict.fromkeys(numbers, _VARIES))  # they tend to change together
        bound = self.bind_items(args, "args", "argument ")
        self.bind_items(kwargs, "kwargs", "argument ")
        return bound

    def _decide(self, place: Place) -> None:
        content = place.original
        if place.owner or self._has_changed((id(place.holder), place.key), content):
            expression = self.source.assign(place.expression(self.source))
            shown = self.bind(content, expression, place.path, has_changed=True)
        else:
            self.facts.place(place)
            shown = self._fixed(content, place.path, origins.is_library_namespace(place.holder))
        self.trace.places.show(place, shown)

    def _fixed(self, thing: Any, path: str, is_librarys: bool = False) -> Any:
        """What to show for an object that is checked to be the same one in each run."""
        if is_immutable(thing) or thing is ABSENT:
            return thing
        self.trace.captured[id(thing)] = thing
        if id(thing) in self._stand_ins:
            return self._again(thing, self.source.refer(thing), path)
        shown = understudies.understudy_for(thing, self)
        if is_librarys and origins.is_librarys_own(thing):
            return self._remember(thing, shown, self.source.refer(thing))
        if shown is thing and builder_of(thing) and isinstance(thing, tuple):
            items = [self._fixed(item, f"{path}[{i}]") for i, item in enumerate(thing)]
            if any(item is not old for item, old in zip(items, thing, strict=True)):
                self.state.add(type(thing), path)
                shown = builder_of(thing)(items)
        elif _is_array(thing) and thing.dtype.isnative and self.history is not None:
            shown = self._captured_array(thing, self.source.refer(thing))
        elif is_foreign(thing) and self._is_better_unread(thing):
            shown = self._proxy(Opaque, thing, self.source.refer(thing), path)
        if shown is thing:
            self.state.add(thing, path)
            return thing
        return self._remember(thing, shown, self.source.refer(thing))

    def bind(self, thing: Any, expression: str, path: str, has_changed: bool = False) -> Any:
        """What to show for `thing`, which each run finds at `expression`."""
        kind, source = type(thing), self.source
        if id(thing) in self._stand_ins:
            return self._again(thing, expression, path)
        shown = self._input_maker(thing, path, has_changed)
        if shown is None:
            source.require_same(expression, thing, path)
            return self._fixed(thing, path)
        if kind is not np.ndarray or has_changed or not thing.shape:  # else inputs are checked
            source.require(f"type({expression}) is {source.refer(kind)}", f"{path} changed")
        return shown(thing, expression, path, has_changed)

    def _input_maker(self, thing: Any, path: str, has_changed: bool) -> Callable[..., Any] | None:
        """The method that stands in for all objects of the type of `thing`, if there is one."""
        kind = type(thing)
        if _is_array(thing) or (issubclass(kind, np.generic) and thing.dtype.kind in "fiubc"):
            return self._array
        if isinstance(thing, Tensor):
            return self._tensor
        if kind is int or kind is float:
            return self._number if has_changed or self._has_changed(path, thing) else None
        if builder_of(thing) or kind is slice:
            is_shared = kind in (list, dict) and id(thing) in self.trace.captured
            return None if is_shared else self._container
        if is_foreign(thing):
            return self._foreign if self._is_better_unread(thing) else None
        is_record = _is_record(thing) and id(thing) not in self.trace.captured
        return (
            self._record if is_record and (has_changed or self._has_changed(path, thing)) else None
        )

    def _array(self, array: Any, expression: str, path: str, has_changed: bool) -> Traced:
        if has_changed and array.dtype.isnative:
            traced = self._captured_array(array, expression)
        else:
            traced = self.trace.input(expression, array)
            traced.expression = expression
        return self._remember(array, traced, expression) if _is_array(array) else traced

    def _captured_array(self, array: Any, expression: str) -> Traced:
        traced, self.has_guessed = Traced(self.trace, None, array), True
        traced.expression, traced.is_locked = expression, True
        return traced

    def _tensor(self, tensor: Tensor, expression: str, path: str, has_changed: bool) -> Tensor:
        self.shadows.bind(tensor, expression)
        if hasattr(tensor, "__dict__"):
            self.source.require_same(expression, tensor, path)
            self.state.add(tensor, path)
        return tensor

    def _number(self, number: Any, expression: str, path: str, has_changed: bool) -> Proxy:
        if not self._has_numbers:
            self._has_numbers = True
            for function in understudies.autonns_converters():
                self.state.add_variable(function, "__code__", function.__name__)
        return self._proxy(Int if type(number) is int else Float, number, expression, path)

    def _foreign(self, thing: Any, expression: str, path: str, has_changed: bool) -> Proxy:
        return self._remember(thing, self._proxy(Opaque, thing, expression, path), expression)

    def _container(self, items: Any, expression: str, path: str, has_changed: bool) -> Any:
        kind, source = type(items), self.source
        if kind is slice:
            parts = zip(
                ("start", "stop", "step"), (items.start, items.stop, items.step), strict=True
            )
            return slice(
                *(self.bind(x, f"{expression}.{n}", f"{path}.{n}", has_changed) for n, x in parts)
            )
        if not isinstance(items, tuple):
            self.varying[id(items)] = items, expression
            self._remember(items, items, expression)
        if (
            kind is list
            and _is_plain_data(items)
            and not self._takes_items(items, path, has_changed)
        ):
            condition = f"{source.refer(_holds)}({expression}, {source.refer(fingerprint(items))})"
            source.require(condition, f"{path} changed")
            return items
        if kind not in (tuple, list, dict):
            self.state.add(kind, kind.__name__)
        return self.bind_items(items, expression, path, has_changed)

    def _takes_items(self, items: list[Any], path: str, has_changed: bool) -> bool:
        has_changed = has_changed or self._has_changed(path, fingerprint(items), operator.eq)
        if has_changed and self.history is not None:
            self.history[path] = _VARIES
        return has_changed and len(leaves(items)) <= MOST_ITEMS

    def bind_items(self, items: Any, expression: str, path: str, has_changed: bool = False) -> Any:
        """A new tuple with what to show for each item, or else the list or dict that shows it."""
        source, changed = self.source, f"{path} changed"
        has_changed |= type(items) is list and bool(
            self.history and self.history.get(path) is _VARIES
        )
        keys = list(items) if isinstance(items, dict) else range(len(items))
        if not items:
            source.require(f"not {expression}", changed)
        elif isinstance(items, dict):
            source.require(f"list({expression}) == {source.refer(keys)}", changed)
            self.state.add(tuple(keys), path)
        elif expression != "args":  # which is checked by unpacking it, to save the time
            source.require(f"len({expression}) == {len(items)}", changed)
        shown, names = [], [source.variable() for _ in keys]
        if items:
            values = f"{expression}.values()" if isinstance(items, dict) else expression
            source.lines.append(f"[{', '.join(names)}] = {values}")
        for key, item in zip(keys, names, strict=True):
            item_path = f"{path}[{key!r}]"
            shown.append(self.bind(items[key], item, item_path, has_changed))
            if not isinstance(items, tuple) and (
                place := self.state.new_place(items, key, item_path, expression)
            ):
                self.trace.places.items.append(place)
                self.trace.places.show(place, shown[-1])
        return builder_of(items)(shown) if isinstance(items, tuple) else items

    def _record(self, record: Any, expression: str, path: str, has_changed: bool) -> Any:
        """An object such as a dataclass, which stands for any with the same attributes."""
        self.varying[id(record)] = record, expression
        self._remember(record, record, expression)
        if hasattr(record, "__dict__"):
            names = self.source.refer(list(vars(record)))
            self.source.require(f"list(vars({expression})) == {names}", f"{path} changed")
        self.state.add_instance(record, path, expression)
        return (
            self.bind_items(record, expression, path, True) if isinstance(record, dict) else record
        )

    # One object has one stand-in

    def _remember(self, thing: Any, shown: Any, expression: str) -> Any:
        self._stand_ins[id(thing)] = thing, shown, expression
        if shown is not thing:
            self.source.alias(shown, expression)
        return shown

    def _again(self, thing: Any, expression: str, path: str) -> Any:
        _, shown, first = self._stand_ins[id(thing)]
        if expression != first:
            self.source.require(f"{expression} is {first}", f"{path} is no longer used twice")
        return shown

    def require_same_sharing(self) -> None:
        """What was two objects in the trace must be two in each run, and one must be one."""
        self.shadows.require_same_sharing()
        source, captured, apart = self.source, self.trace.captured, []
        for key, (thing, shown, expression) in self._stand_ins.items():
            is_varying = key in self.varying
            if is_varying and (key in captured or self.trace.calls_back):
                source.require_same(expression, thing, "an object that is used twice")
            elif key not in captured and (
                is_varying or (self.compares_identity and type(shown) is Traced)
            ):
                apart.append(f"id({expression})")
        source.require_distinct(apart, set(captured), "one object is used twice")

    # Proxies

    def _is_better_unread(self, thing: Any) -> bool:
        """Whether to look into a foreign object only once the function does."""
        if is_table(thing):
            return self.history is not None
        try:
            return origins.is_generator(thing) or not fingerprint(thing)
        except Exception:  # pickle raises whatever the object does
            return True

    def _proxy(self, kind: type[Proxy], thing: Any, expression: str, path: str) -> Proxy:
        self._paths[expression], self.has_guessed = path, True
        return kind(self, thing, expression)

    def pin(self, proxy: Proxy, is_traced: bool) -> bool:
        """Check in each run that `proxy` stands for what it does now. Say whether that is done."""
        expression, thing, path = proxy.expression, proxy.concrete, self._paths[proxy.expression]
        if type(proxy) is Opaque and (is_traced or is_table(thing)):
            return self.state.require_content(expression, thing, path)
        self.source.require_same(expression, thing, path)
        return type(proxy) is not Opaque

    def derive(
        self, function: Callable[..., Any], args: Any, kwargs: Any, first: Any = None
    ) -> Any:
        """Call `function` on what the proxies stand for, now and at the start of each run."""
        proxies: list[Proxy] = []
        data, text = zip(*(self._spelled(part, proxies) for part in (args, kwargs)), strict=True)
        result: Any = ABSENT
        try:
            result = (first or function)(*data[0], **data[1])
        finally:  # an error, or an object that cannot vary, holds for these values alone
            is_bound = not proxies or _can_vary(result)
            for proxy in () if is_bound else proxies:
                proxy.pinned()
        if not is_bound:
            return result
        arguments = [self._spelled(arg, [])[1] for arg in args] + [f"**{text[1]}"] * bool(kwargs)
        expression = self.source.assign(f"{self.source.refer(function)}({', '.join(arguments)})")
        path = self._paths[proxies[0].expression] if proxies else f"{function.__name__}()"
        shown = self.bind(result, expression, path, has_changed=bool(proxies) or _is_array(result))
        self.state.catch_up()
        return shown

    def _spelled(self, thing: Any, proxies: list[Proxy]) -> tuple[Any, str]:
        """`thing` with the real objects in place of its proxies, and the expression for that."""
        refer, kind = self.source.refer, type(thing)
        if issubclass(kind, Proxy):
            proxies.append(thing)
            return thing.concrete, thing.expression
        if id(thing) in self.varying and not builder_of(thing):
            return self.varying[id(thing)]
        if kind is dict:
            pairs, text = self._spelled(list(thing.items()), proxies)
            return dict(pairs), f"dict({text})"
        if kind is slice:
            bounds, text = self._spelled([thing.start, thing.stop, thing.step], proxies)
            return slice(*bounds), f"slice(*{text})"
        if build := builder_of(thing):
            parts = [self._spelled(item, proxies) for item in thing]
            texts = ", ".join(text for _, text in parts)
            return build([data for data, _ in parts]), f"{refer(build)}([{texts}])"
        thing = self.trace.known(thing, "Traced data cannot be used here. Do this outside jit.")
        return thing, refer(thing)


def _is_array(thing: Any) -> bool:
    return type(thing) in (np.ndarray, np.memmap) and thing.dtype.kind in "fiubc"


def _can_vary(thing: Any) -> bool:
    return all(is_immutable(x) or _is_array(x) or is_table(x) for x in leaves(thing))


def _is_record(thing: Any) -> bool:
    """Whether this is a plain holder of attributes. Modules and optimisers keep their identity."""
    kind = type(thing)
    if issubclass(kind, dict) or kind in (SimpleNamespace, argparse.Namespace):
        return True
    bases = [base for base in kind.__mro__ if base.__module__ not in ("abc", "typing")][:-1]
    return bool(bases) and all(map(origins.is_users_class, bases))


def _is_plain_data(items: Any) -> bool:
    if type(items) in (list, tuple):
        return all(map(_is_plain_data, items))
    return is_immutable(items) and not isinstance(items, np.generic)


def _holds(items: Any, known: Any) -> bool:
    return _is_plain_data(items) and fingerprint(items) == known
