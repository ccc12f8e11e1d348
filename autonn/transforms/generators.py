"""Noticing a draw from NumPy's or Python's generators, which all rows of a `vmap` would share."""

import gc
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType


def watch_generators(roots: Iterable[object]) -> Callable[[], bool]:
    """A test for whether a generator that `roots` can reach, or a global one, has been used."""
    readers: list[Callable[[], object]] = [random.getstate]
    if numpy_random := sys.modules.get("numpy.random"):  # unless it is loaded, nothing uses it
        readers.append(numpy_random.get_state)
    for thing in _reachable(roots):
        if isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
            readers.append(thing.getstate)
        elif type(thing).__module__.startswith("numpy.random"):
            readers.append(partial(pickle.dumps, thing))

    def states() -> bytes:
        return pickle.dumps([read() for read in readers])

    before = states()
    return lambda: states() != before


def _reachable(roots: Iterable[object]) -> Iterator[object]:
    things, seen = list(roots), set()
    for thing in things:
        if id(thing) in seen or isinstance(thing, type | ModuleType):
            continue
        seen.add(id(thing))
        yield thing
        if type(thing) is FunctionType and not _is_library(thing):
            things += [thing.__globals__.get(name) for name in _names(thing.__code__)]
            things += gc.get_referents(*(thing.__closure__ or ()), thing.__defaults__)
        elif type(thing) in (MethodType, partial, tuple):
            things += gc.get_referents(thing)
        elif hasattr(thing, "__dict__") and type(thing) is not FunctionType:
            things += vars(thing).values()


def _is_library(function: FunctionType) -> bool:
    return (function.__module__ or "").partition(".")[0] in ("autonn", "numpy", "scipy")


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if type(each) is CodeType for name in _names(each))
    return [*code.co_names, *inner]
