"""Places: the globals, cells, attributes and items in which Python state is kept.

While a function is traced, a place may show it a stand-in. Afterwards the original is put back,
and whatever the function left there in its stead is an effect for each run to repeat.
"""

import operator
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType
from typing import Any

from autonn.compiler.origins import is_namespace, is_users_class
from autonn.compiler.source import Source, is_immutable
from autonn.compiler.tracing.proxies import is_number, is_stand_in, pinned
from autonn.compiler.tracing.traced import Traced
from autonn.core.tensor import Tensor
from autonn.core.trees import builder_of, map_leaves
from autonn.core.values import snapshot

ABSENT = object()
ITEM = "[]"  # in place of a name, for any item of a list or a dict


def item_path(path: str, key: Any) -> str:
    return f"{path}[{repr(key) if is_immutable(key) else '...'}]"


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
    bases = (OrderedDict, dict, list, type, object)
    base: Any = next(kind for kind in bases if isinstance(holder, kind))
    is_item = base not in (type, object)
    if content is not ABSENT:
        (base.__setitem__ if is_item else base.__setattr__)(holder, key, content)
    elif read(holder, key) is not ABSENT:
        (base.__delitem__ if is_item else base.__delattr__)(holder, key)


class Place:
    """`key` of `holder`. The user knows it as `path`, and code that assigns to it mentions `name`.

    `owner` is the expression for `holder`, if that is another object in each run.
    """

    def __init__(self, holder: Any, key: Any, path: str, owner: str | None, name: str) -> None:
        self.holder, self.key, self.path, self.owner, self.name = holder, key, path, owner, name
        self.original = self.shown = read(holder, key)
        self.was_written = False
        self._length = len(holder) if isinstance(holder, list) else None

    def show(self, stand_in: Any) -> None:
        if stand_in is not self.original:
            self.shown = stand_in
            write(self.holder, self.key, stand_in)

    def is_touched(self) -> bool:
        return read(self.holder, self.key) is not self.shown

    def is_displaced(self) -> bool:
        """Whether items were removed or inserted, which is more than an assignment."""
        if self._length is None:
            return self.name is ITEM and self.shown is ABSENT
        return len(self.holder) != self._length

    def expression(self, source: Source) -> str:
        """For the content in each run."""
        holder, kind = self.owner or source.refer(self.holder), type(self.holder)
        if self.original is ABSENT or kind not in (dict, list, CellType):
            return f"{source.refer(read)}({holder}, {source.refer(self.key)})"
        return (
            f"{holder}.cell_contents" if kind is CellType else f"{holder}[{source.refer(self.key)}]"
        )


class Places:
    """All the places that a trace has found."""

    def __init__(self) -> None:
        self.assigned: set[str] = set()  # the names that the code so far may assign to
        self.assigns_any = False
        self._found: dict[tuple[int, Any], Place] = {}
        self._dicts: list[tuple[dict[Any, Any], set[Any], str, str | None, bool]] = []
        self._is_restored = False

    def __iter__(self) -> Iterator[Place]:
        return iter(self._found.values())

    def __contains__(self, place: tuple[Any, Any]) -> bool:
        holder, key = place
        return (id(holder), key) in self._found

    def add(self, holder: Any, key: Any, path: str, owner: str | None, name: str) -> Place | None:
        """A new place, unless it is known already."""
        if (holder, key) in self:
            return None
        return self._found.setdefault((id(holder), key), Place(holder, key, path, owner, name))

    def expect_keys(self, holder: Any, path: str, owner: str | None, are_items: bool) -> None:
        """A key that the function adds to this dict will count as a place that was empty."""
        self._dicts.append((holder, set(holder), path, owner, are_items))

    def newly_written(self) -> list[Place]:
        """The places that have been assigned to since the last look."""
        for holder, keys, path, owner, are_items in self._dicts:
            for key in [map_leaves(pinned, key) for key in list(holder) if key not in keys]:
                if place := self.add(holder, key, path, owner, ITEM if are_items else key):
                    place.original = place.shown = ABSENT
        written = [place for place in self if place.is_touched()]
        for place in written:
            place.shown, place.was_written = read(place.holder, place.key), True
        return written

    @contextmanager
    def withdrawn(self) -> Iterator[None]:
        """Show the real data, for code that is not traced. Understudies can stay."""
        real = {}
        for place in self:
            if place.shown is place.original or type(place.shown) in (FunctionType, CodeType):
                continue
            if not place.was_written:
                real[place] = place.original
            elif is_number(place.shown) and not place.owner:
                real[place] = place.shown.concrete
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
        others = []
        for place in self:
            is_assigned = self.assigns_any or place.name in self.assigned
            if place.was_written and (place.is_displaced() or not is_assigned):
                others.append(place)  # perhaps by another thread, whose work must stay
            elif place.shown is not place.original:
                write(place.holder, place.key, place.original)
        return others


def release(things: list[Any]) -> None:
    """A failed trace may have left stand-ins anywhere in `things`. Put their data there."""
    seen = set(map(id, things))

    def real(thing: Any) -> Any:
        if is_stand_in(thing):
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
