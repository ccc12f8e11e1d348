"""The guards that machine code checks, since a model has hundreds: is this word as it was?

A slot, a cell, a list's item and a length are each one word of memory. The entries of a dict have
no fixed address, but CPython stamps a dict or a class with a new version whenever it changes. They
are looked up only when that word differs. kernels/internals.py knows the addresses.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numpy as np

from autonn.compiler.frontend.places import ABSENT, Place, namespace_of
from autonn.compiler.frontend.source import Miss, Source
from autonn.compiler.frontend.state import Members, State
from autonn.compiler.kernels import internals


class Guards:
    """Checks that all of `state` is as the trace found it, and so are the `others`."""

    def __init__(self, state: State, others: list[Place], source: Source) -> None:
        self._source = source
        self._rows: list[list[int]] = []  # an address, its word, and look-ups that excuse a change
        self._misses: list[Callable[[], Miss]] = []
        self._kept: list[object] = [list(state.reached.values())]  # so that no address is reused
        for instance, kind, path in state.instances.values():
            self._instance(instance, kind, path)
        for members in state.collections.values():
            self._collection(members)
        for kind, namespace in state.classes.values():
            self._class(kind, namespace)
        entries: dict[int, list[Place]] = defaultdict(list)
        for place in [*(x for x in state.places.values() if x.is_fixed), *others]:
            if isinstance(place.holder, dict | type):
                entries[id(place.holder)].append(place)
            else:
                self._word(
                    _address_of(place), _word_for(place.original), place, f"{place.path} changed"
                )
        for places in entries.values():
            found = [(place.key, place.original) for place in places]
            self._entries(places[0].holder, found, functools.partial(_first_change, places))

    def expressions(self) -> tuple[str, str]:
        """A condition that holds if anything has changed, and then the `Miss` that says what."""
        from autonn.compiler.kernels.runtime import word_check  # which needs LLVM

        namespace = self._source.namespace
        namespace.update(check_words=word_check(self._rows, self._kept), misses=self._misses)
        return "row := check_words()", "misses[row - 1]()"

    def _word(self, address: int, word: int, holder: object, reason: str) -> None:
        miss = Miss(reason)
        self._rows.append([address, word, 0, 0])
        self._misses.append(lambda: miss)
        self._kept.append(holder)

    def _instance(self, instance: object, kind: type, path: str) -> None:
        self._word(id(instance) + internals.TYPE, id(kind), kind, f"the class of {path} changed")
        if kind.__dictoffset__ and (address := internals.dict_address(instance)):
            self._word(address, id(vars(instance)), vars(instance), f"{path}.__dict__ changed")

    def _collection(self, found: Members) -> None:
        (collection, members, path, _, is_namespace), source = found, self._source
        reason = f"the set of attributes of {path} changed" if is_namespace else f"{path} changed"
        if isinstance(collection, dict | list):
            length = len(collection if found.is_unchanged() else members)
            self._word(id(collection) + internals.LENGTH, length, collection, reason)
        else:
            source.guard(f"len({source.refer(collection)}) == {len(members)}", reason)
        if isinstance(collection, list) and members:  # its items are read only after this
            items = id(collection) + internals.LIST_ITEMS
            self._word(items, internals.word(items), collection, reason)
        elif members and not is_namespace:  # their order can change too
            arguments = ", ".join(map(source.refer, (operator.is_, collection, members)))
            source.guard(f"all(map({arguments}))", reason)

    def _class(self, kind: type, entries: dict[str, object]) -> None:
        namespace, reason = namespace_of(kind), f"the class {kind.__name__} changed"
        self._word(id(namespace) + internals.LENGTH, len(namespace), kind, reason)
        self._entries(kind, list(entries.items()), lambda: Miss(reason))

    def _entries(
        self, holder: Any, found: list[tuple[Any, object]], miss: Callable[[], Miss]
    ) -> None:
        mapping = holder if isinstance(holder, dict) else namespace_of(holder)
        table = np.array([(id(mapping), id(key), _word_for(x)) for key, x in found], np.int64)
        self._rows.append([internals.version_address(holder), -1, table.ctypes.data, len(table)])
        self._misses.append(miss)
        self._kept += [holder, table, found]


def _first_change(places: list[Place]) -> Miss:
    paths = (place.path for place in places if not place.is_untouched())
    return Miss(f"{next(paths, 'something')} changed")


def _word_for(content: object) -> int:
    return 0 if content is ABSENT else id(content)


def _address_of(place: Place) -> int:
    holder: Any = place.holder
    if isinstance(holder, list):
        return internals.word(id(holder) + internals.LIST_ITEMS) + 8 * place.key
    if type(holder) is CellType:
        return internals.cell_address(holder)
    if type(holder) is FunctionType:
        return internals.function_field_address(holder, place.key)
    return internals.slot_address(holder, getattr(type(holder), place.key))
