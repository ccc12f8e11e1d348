"""The checks of Python state that are made in machine code: is this word of memory as it was?

A slot, a cell, a list's item and a length are each one word. The entries of a dict have no fixed
address, but CPython stamps a dict or a class with a new version whenever it changes. They are
looked up only when that word differs.
"""

import ctypes
import gc
import sys
from collections.abc import Callable
from types import CellType, MemberDescriptorType
from typing import Any

import numpy as np

from autonn.compiler.kernels import runtime
from autonn.compiler.source import Miss, Source
from autonn.compiler.tracing.places import ABSENT, Place

# Offsets in bytes, from CPython's public C structs.
_BODY = object.__basicsize__
_TYPE, _LENGTH, _LIST_ITEMS = _BODY - 8, _BODY, _BODY + 8
_DICT_VERSION, _CLASS_VERSION = _BODY + 8, _BODY + 368
_SLOT_DEFINITION, _SLOT_OFFSET = _BODY + 24, 16
_DICTS_HAVE_VERSIONS = sys.version_info < (3, 13)
_NO_VERSION = ctypes.c_int64(0)

_address_of_dict = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def namespace_of(holder: Any) -> dict[str, Any]:
    if isinstance(holder, type):  # vars() of a class is a read-only view of this dict
        return gc.get_referents(vars(holder))[0]
    return getattr(holder, "__dict__", {})


class Facts:
    """Each method says that something must stay as it is at this moment."""

    def __init__(self) -> None:
        self._words: list[tuple[int, int, str]] = []
        self._entries: dict[int, tuple[Any, list[tuple[Any, Any, str]]]] = {}
        self._kept: list[Any] = []  # so that no address is freed, and given to something else

    def place(self, place: Place) -> None:
        holder, key, reason = place.holder, place.key, f"{place.path} changed"
        self._kept.append(place.original)
        if isinstance(holder, dict | type):
            self.entry(holder, key, place.original, place.path)
        elif isinstance(holder, list):  # `length` has made sure that this item exists
            self._word(holder, _word(id(holder) + _LIST_ITEMS) + 8 * key, reason)
        elif isinstance(slot := getattr(type(holder), key), MemberDescriptorType):
            self.slot(holder, slot, reason)
        elif type(holder) is CellType:
            self._word(holder, id(holder) + _BODY, reason)
        else:  # a function, which has just one pointer to its code, and one to its defaults
            words = range(id(holder), id(holder) + type(holder).__basicsize__, 8)
            self._word(holder, next(w for w in words if _word(w) == id(place.original)), reason)

    def entry(self, holder: dict[Any, Any] | type, key: Any, content: Any, path: str) -> None:
        self._entries.setdefault(id(holder), (holder, []))[1].append((key, content, path))

    def slot(self, holder: Any, slot: MemberDescriptorType, reason: str) -> None:
        offset = _word(_word(id(slot) + _SLOT_DEFINITION) + _SLOT_OFFSET)
        self._word(holder, id(holder) + offset, reason)

    def length(self, collection: dict[Any, Any] | list[Any], path: str) -> None:
        self._word(collection, id(collection) + _LENGTH, f"{path} changed")
        if isinstance(collection, list) and collection:
            self._word(collection, id(collection) + _LIST_ITEMS, f"{path} changed")

    def instance(self, thing: Any, path: str) -> None:
        """Its class, its `__dict__`, and how many attributes that has."""
        self._word(thing, id(thing) + _TYPE, f"the class of {path} changed")
        self._kept.append(type(thing))
        if hasattr(thing, "__dict__") and (address := _address_of_dict(thing)):
            self._word(thing, address, f"{path}.__dict__ changed")
            self.length(vars(thing), f"the set of attributes of {path}")

    def _word(self, holder: Any, address: int, reason: str) -> None:
        self._kept.append(holder)
        self._words.append((address, _word(address), reason))

    def words_hold(self) -> bool:
        return all(_word(address) == word for address, word, _ in self._words)

    def check(self, source: Source) -> str:
        """The line that makes all these checks."""
        rows = [[address, word, 0, 0] for address, word, _ in self._words]
        for holder, entries in self._entries.values():
            mapping = holder if isinstance(holder, dict) else namespace_of(holder)
            triples = [(id(mapping), id(k), 0 if x is ABSENT else id(x)) for k, x, _ in entries]
            table = np.array(triples, np.int64)
            self._kept.append(table)
            rows.append([_version_address(holder), -1, table.ctypes.data, len(table)])
        check = source.refer(runtime.word_check(rows, self))
        return f"if false := {check}(): return {source.refer(self._explainer())}(false)"

    def _explainer(self) -> Callable[[int], Miss]:
        misses = [Miss(reason) for _, _, reason in self._words]
        groups = list(self._entries.values())

        def explain(number: int) -> Miss:
            if number <= len(misses):
                return misses[number - 1]
            holder, entries = groups[number - 1 - len(misses)]
            mapping = holder if isinstance(holder, dict) else namespace_of(holder)
            paths = (path for key, x, path in entries if dict.get(mapping, key, ABSENT) is not x)
            return Miss(f"{next(paths, 'something')} changed")

        return explain


def _version_address(holder: dict[Any, Any] | type) -> int:
    if isinstance(holder, type):
        return id(holder) + _CLASS_VERSION
    return id(holder) + _DICT_VERSION if _DICTS_HAVE_VERSIONS else ctypes.addressof(_NO_VERSION)
