"""Places: the globals, closure cells, attributes and items in which Python keeps state."""

import gc
import types
from collections import OrderedDict
from types import CellType, MemberDescriptorType
from typing import Any

from autonn.compiler.errors import Line
from autonn.compiler.frontend.source import Source, is_immutable

ABSENT = object()  # the content of a place that is empty

_LazyImport = getattr(types, "LazyImportType", None)  # from Python 3.15 on


def read(holder: Any, key: Any) -> object:
    """What `holder` has at `key`, without running any of the user's code."""
    if isinstance(holder, dict):
        content = dict.get(holder, key, ABSENT)
        # Evaluating the name of a lazy import finishes the import, as the function is about to.
        return eval(key, holder) if type(content) is _LazyImport else content
    if isinstance(holder, list):
        return list.__getitem__(holder, key) if key < list.__len__(holder) else ABSENT
    if isinstance(holder, type):
        return vars(holder).get(key, ABSENT)
    try:
        return object.__getattribute__(holder, key)
    except (AttributeError, ValueError):  # an empty slot or cell
        return ABSENT


def write(holder: Any, key: Any, content: object) -> None:
    """The opposite of `read`."""
    bases = (OrderedDict, dict, list, type, object)
    base: Any = next(kind for kind in bases if isinstance(holder, kind))
    is_item = base not in (type, object)
    if content is not ABSENT:
        (base.__setitem__ if is_item else base.__setattr__)(holder, key, content)
    elif read(holder, key) is not ABSENT:
        (base.__delitem__ if is_item else base.__delattr__)(holder, key)


def namespace_of(holder: object) -> dict[str, Any]:
    """The dict that holds an object's attributes, or an empty one."""
    if issubclass(type(holder), type):  # vars() of a class is only a view of that dict
        return gc.get_referents(vars(holder))[0]
    return vars(holder) if type(holder).__dictoffset__ else {}


def slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]


def item_path(path: str, key: object) -> str:
    return f"{path}[{repr(key) if is_immutable(key) else '...'}]"


class Place:
    """`key` of `holder`. The user knows it as `path`, and the trace came to it at `line`.

    While the function is traced, the place may show it a tracer instead of the `original` array.
    """

    def __init__(self, holder: Any, key: Any, path: str, line: Line | None) -> None:
        self.holder, self.key, self.path, self.line = holder, key, path, line
        self.original = self.shown = read(holder, key)
        self.is_fixed = True  # whether every call must find this very object here

    def show(self, replacement: object) -> None:
        if replacement is not self.original and self.is_untouched():
            self.shown = replacement
            write(self.holder, self.key, replacement)

    def restore(self) -> None:
        """Put the original back, unless somebody has assigned to the place meanwhile."""
        if self.shown is not self.original and self.is_untouched():
            write(self.holder, self.key, self.original)
        self.shown = self.original

    def is_untouched(self) -> bool:
        return read(self.holder, self.key) is self.shown

    def expression(self, source: Source) -> str:
        """How generated code reads this place."""
        holder, key = source.refer(self.holder), source.refer(self.key)
        if self.original is not ABSENT and type(self.holder) in (dict, list):
            return f"{holder}[{key}]"
        if self.original is not ABSENT and type(self.holder) is CellType:
            return f"{holder}.cell_contents"
        return f"{source.refer(read)}({holder}, {key})"
