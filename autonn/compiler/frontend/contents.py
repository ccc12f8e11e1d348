"""What objects hold: walking through them, and replacing the tracers that have got into them."""

import ctypes
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FrameType, FunctionType, GeneratorType, ModuleType, TracebackType
from typing import Any

from autonn.compiler.frontend.patches import Patch, PatchedModule
from autonn.compiler.frontend.places import namespace_of, read, slots_of, write
from autonn.compiler.frontend.tracers import Traced

_STAND_INS = (Traced, Patch, PatchedModule)
_CLOSED = (type, ModuleType, FrameType, GeneratorType, TracebackType)
_CAN_HOLD = 1 << 14  # among a class's flags: the garbage collector looks into its instances


def _is_closed(kind: type) -> bool:
    """Whether we never look inside its instances, since all the world can be reached from there."""
    is_ours = str(kind.__module__).startswith("autonn.compiler")
    return is_ours or issubclass(kind, _CLOSED)


def walk(
    roots: Iterable[object], is_skipped: Callable[[Any], bool] = lambda thing: False
) -> Iterator[Any]:
    """`roots`, and all that they hold at any depth. Of a function, that is not its globals."""
    things = list(roots)
    seen = set(map(id, things))
    for thing in things:  # grows as we go
        yield thing
        if type(thing) is FunctionType:
            inside = [*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
        else:
            inside = [] if _is_closed(type(thing)) else gc.get_referents(thing)
        for part in inside:
            if id(part) not in seen and type(part).__flags__ & _CAN_HOLD and not is_skipped(part):
                seen.add(id(part))
                things.append(part)


def places_in(thing: Any) -> list[tuple[Any, Any]]:
    """The holder and the key of each item or attribute that could be assigned to."""
    kind = type(thing)
    if kind is CellType:
        return [(thing, "cell_contents")]
    if kind is FunctionType or _is_closed(kind):
        return []
    keys = list(thing) if issubclass(kind, dict) else []
    keys += range(len(thing)) if issubclass(kind, list) else ()
    slots = [] if issubclass(kind, dict | list) else slots_of(kind)
    attributes = namespace_of(thing)
    return [(thing, key) for key in keys + slots] + [(attributes, key) for key in list(attributes)]


def contents_of(thing: Any) -> list[object]:
    """A shallow snapshot, which differs from a later one if `thing` has changed."""
    members = list(thing) if issubclass(type(thing), dict | set | deque) else []
    return members + [read(*place) for place in places_in(thing)]


def real(thing: Any) -> Any:
    """What a tracer or a patch stands for. A tuple or a slice is made anew if it holds one."""
    kind = type(thing)
    if issubclass(kind, _STAND_INS):
        return thing.concrete
    is_tuple = kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))
    if not (is_tuple or kind is slice):
        return thing
    parts = list(thing) if is_tuple else [thing.start, thing.stop, thing.step]
    if not differ(parts, replaced := list(map(real, parts))):
        return thing
    return getattr(kind, "_make", tuple)(replaced) if is_tuple else slice(*replaced)


def differ(first: list[Any], second: list[Any]) -> bool:
    return list(map(id, first)) != list(map(id, second))


def replace_inside(thing: Any, replacement: Callable[[object], object]) -> None:
    """Put `replacement(content)` in place of each content of `thing` for which that is another."""
    for holder, key in places_in(thing):
        content = read(holder, key)
        if (other := replacement(content)) is not content:
            write(holder, key, other)
    if issubclass(type(thing), BaseException):
        thing.args = replacement(thing.args)
    elif issubclass(type(thing), dict | set | deque):
        members = list(thing)
        if differ(members, others := list(map(replacement, members))):
            is_dict = isinstance(thing, dict)
            contents = dict(zip(others, thing.values(), strict=True)) if is_dict else others
            thing.clear()
            (thing.extend if isinstance(thing, deque) else thing.update)(contents)


def replace_locals(frame: FrameType, replacement: Callable[[object], object]) -> None:
    """The same for the variables of a running function."""
    variables = frame.f_locals
    for name, content in list(variables.items()):
        if (other := replacement(content)) is not content:
            variables[name] = other
    if sys.version_info < (3, 13):  # where `f_locals` is a copy
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
