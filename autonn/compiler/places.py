"""Places: the globals, cells, attributes and items in which Python state is kept.

While a function is traced, a place may show it a stand-in. Afterwards the original is put back,
and whatever the function left there in its stead is an effect for each run to repeat.
"""

import operator
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType
from typing import Any

from autonn.compiler.origins import is_namespace, is_users_class
from autonn.compiler.proxies import Proxy, is_number
from autonn.compiler.source import Source, is_immutable
from autonn.compiler.traced import Traced
from autonn.core.tensor import Tensor
from autonn.core.values import builder_of, snapshot

ABSENT = object()


def read(holder: Any, key: Any) -> Any:
    """What is there, without running any code of the user's."""
    if isinstance(holder, dict):
        return dict.get(holder, key, ABSENT)
    if isinstance(holder, list):
        return list.__getitem__(holder, key) if key < list.__len__(holder) else ABSENT
    if isinstance(holder, type):
        return vars(holder).get(key, ABSENT)
    try:
        return object.__getattribute__(holder, key)
    except (AttributeError, ValueError):  # an empty slot or cell
        return ABSENT


def write(holder: Any, key: Any, content: Any) -> None:
    base: Any = next(kind for kind in (dict, list, type, object) if isinstance(holder, kind))
    is_item = base in (dict, list)
    if content is not ABSENT:
        (base.__setitem__ if is_item else base.__setattr__)(holder, key, content)
    elif read(holder, key) is not ABSENT:
        (base.__delitem__ if is_item else base.__delattr__)(holder, key)


class Place:
    def __init__(self, holder: Any, key: Any, path: str, owner: str | None = None) -> None:
        """`owner` is the expression for `holder`, if that is another object in each run."""
        self.holder, self.key, self.path, self.owner = holder, key, path, owner
        self.original = self.shown = read(holder, key)
        self.was_written = False

    def expression(self, source: Source) -> str:
        """For the content in each run."""
        holder, kind = self.owner or source.refer(self.holder), type(self.holder)
        if self.original is ABSENT or kind not in (dict, list, CellType):
            return f"{source.refer(read)}({holder}, {source.refer(self.key)})"
        return (
            f"{holder}.cell_contents" if kind is CellType else f"{holder}[{source.refer(self.key)}]"
        )

    def assignment(self, source: Source, content: str) -> str:
        holder = self.owner or source.refer(self.holder)
        return f"{source.refer(write)}({holder}, {source.refer(self.key)}, {content})"


class Places:
    def __init__(self) -> None:
        self.variables: list[Place] = []  # globals, cells and attributes
        self.items: list[Place] = []  # of lists and dicts
        self.assigned: set[str] = set()  # the names that the code so far may assign to
        self.assigns_any = False
        self._substituted: list[Place] = []
        self._is_restored = False

    def show(self, place: Place, stand_in: Any) -> None:
        if stand_in is not place.original:
            self._substituted.append(place)
            place.shown = stand_in
            write(place.holder, place.key, stand_in)

    def any_written(self) -> bool:
        return any(place.was_written or not _is_untouched(place) for place in self.variables)

    def newly_written(self) -> list[Place]:
        """The variables that have been assigned to since the last look."""
        written = [p for p in self.variables if read(p.holder, p.key) is not p.shown]
        for place in written:
            place.shown, place.was_written = read(place.holder, place.key), True
        return written

    @contextmanager
    def withdrawn(self) -> Iterator[None]:
        """Show the real data, for code that is not traced. Understudies can stay."""
        data = (p for p in self._substituted if type(p.shown) not in (FunctionType, CodeType))
        real = {p: p.original for p in data if not p.was_written and _is_untouched(p)}
        assigned = (p for p in self.variables if p.was_written and not p.owner)
        real |= {p: p.shown.concrete for p in assigned if is_number(p.shown)}
        try:
            for place, content in real.items():
                write(place.holder, place.key, content)
            yield
        finally:
            for place, content in real.items():  # after Ctrl-C, this may run at any later time
                if read(place.holder, place.key) is content and not self._is_restored:
                    write(place.holder, place.key, place.shown)

    def restore(self) -> list[Place]:
        """Take all stand-ins away and undo all assignments. Return the other changed places."""
        self._is_restored = True
        self.newly_written()
        others = [place for place in self.items if not _is_untouched(place)]
        for place in self.variables:
            if place.was_written and self.is_assigned(place):
                write(place.holder, place.key, place.original)
            elif place.was_written:  # perhaps by another thread, whose work must stay
                others.append(place)
        for place in self._substituted:
            if not place.was_written and _is_untouched(place):
                write(place.holder, place.key, place.original)
        return others

    def is_assigned(self, place: Place) -> bool:
        name = place.path if type(place.holder) is CellType else place.key
        return self.assigns_any or name in self.assigned

    def release(self, things: list[Any]) -> None:
        """A failed trace may have left stand-ins anywhere in `things`. Put their data there."""
        seen = set(map(id, things))
        originals = {id(p.shown): p.original for p in self._substituted if not p.was_written}

        def real(thing: Any) -> Any:
            if id(thing) in originals:
                return originals[id(thing)]
            if issubclass(type(thing), Traced | Proxy):
                return thing.concrete
            if isinstance(thing, tuple) and builder_of(thing):
                items = list(map(real, thing))
                return thing if all(map(operator.is_, items, thing)) else builder_of(thing)(items)
            if not is_immutable(thing) and id(thing) not in seen:
                seen.add(id(thing))
                things.append(thing)
            return thing

        for thing in things:
            if issubclass(type(thing), dict | list | deque):
                pairs = thing.items() if isinstance(thing, dict) else enumerate(thing)
                for key, item in list(pairs):
                    if (data := real(item)) is not item:
                        thing[key] = data
            elif issubclass(type(thing), BaseException):
                thing.args = real(thing.args)
            elif issubclass(type(thing), Tensor) and type(read(thing, "_value")) is Traced:
                thing._value = snapshot(thing._value.concrete)
            elif is_users_class(type(thing)) or is_namespace(type(thing)):
                real(read(thing, "__dict__"))


def _is_untouched(place: Place) -> bool:
    return read(place.holder, place.key) is place.shown
