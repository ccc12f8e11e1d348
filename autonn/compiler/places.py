"""Places: the globals, cells, attributes and items in which Python state is kept.

While a function is traced, a place may show it a stand-in. Afterwards the original is put back,
and whatever the function left there in its stead is an effect for each run to repeat.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType
from typing import Any

from autonn.compiler.proxies import is_number
from autonn.compiler.source import Source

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

    def show(self, place: Place, stand_in: Any) -> None:
        if stand_in is not place.original:
            self._substituted.append(place)
            place.shown = stand_in
            write(place.holder, place.key, stand_in)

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
            for place, content in real.items():
                if read(place.holder, place.key) is content:
                    write(place.holder, place.key, place.shown)

    def restore(self) -> list[Place]:
        """Take all stand-ins away and undo all assignments. Return the other changed places."""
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
        self._sweep({id(place.holder): place.holder for place in others}.values())
        return others

    def is_assigned(self, place: Place) -> bool:
        name = place.path if type(place.holder) is CellType else place.key
        return self.assigns_any or name in self.assigned

    def _sweep(self, holders: Any) -> None:
        """The stand-ins in a list or dict that was rearranged may be anywhere in it."""
        originals = {id(p.shown): p.original for p in self._substituted if not p.was_written}
        for holder in holders:
            if isinstance(holder, dict | list):
                for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
                    if id(content := read(holder, key)) in originals:
                        write(holder, key, originals[id(content)])


def _is_untouched(place: Place) -> bool:
    return read(place.holder, place.key) is place.shown
