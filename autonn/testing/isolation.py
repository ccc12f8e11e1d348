"""Calling a user's function many times, and leaving everything as it was."""

import pickle
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autonn.core.context import context
from autonn.core.tensor import Tensor
from autonn.nn.module import Module
from autonn.ops import random as our_random

Restore = Callable[[], None]

_FIELDS = ("_value", "_node", "_tracks", "_grad", "_name")
_GENERATORS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (our_random.get_state, our_random.set_state),
    (np.random.get_state, np.random.set_state),
    (random.getstate, random.setstate),
]
# Checks in several threads take turns, since they may share a model and do share the generators.
turn = threading.RLock()


class Isolation:
    """A `with` block that puts back the tensors and modules that it has met, and the generators."""

    def __init__(self, tensors: Iterable[Tensor] = ()) -> None:
        self.met: dict[int, Any] = {id(tensor): tensor for tensor in tensors}

    def __enter__(self) -> "Isolation":
        turn.acquire()
        self._restores = [save(tensor) for tensor in self.met.values()]
        self._generators = [(get, put, get()) for get, put in _GENERATORS]
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._put_back()
        finally:
            turn.release()

    def _put_back(self) -> None:
        _run(self._restores)
        self.rewind_generators()

    def rewind_generators(self) -> None:
        for _, put, state in self._generators:
            put(state)

    def meet(self, function: Callable[[], Any]) -> None:
        """Call `function`, to meet all that it touches, however it gets there. Then undo that."""
        with self._hooks():
            function()
        # Leave the other generators alone from now on: that is quicker, and other threads use them.
        self._generators = [
            (get, put, state)
            for get, put, state in self._generators
            if put is our_random.set_state or pickle.dumps(get()) != pickle.dumps(state)
        ]
        self._put_back()

    def checkpoint(self) -> Restore:
        """A function that brings back this moment, with the generators where they began."""
        restores = [*map(save, self.met.values()), self.rewind_generators]
        return lambda: _run(restores)

    @contextmanager
    def _hooks(self) -> Iterator[None]:
        thread, seen = threading.get_ident(), dict(self.met)

        def notice(thing: Any) -> None:
            # A trace changes no tensor. The run that follows it does, and is seen.
            if id(thing) in seen or threading.get_ident() != thread or context.trace:
                return
            seen[id(thing)] = thing
            # What is still empty is being made right now, and has no past to go back to.
            if vars(thing) if isinstance(thing, Module) else hasattr(thing, "_value"):
                self.met[id(thing)] = thing
                self._restores.append(save(thing))

        def read(thing: Any, name: str) -> Any:
            notice(thing)
            return object.__getattribute__(thing, name)

        def write(thing: Any, name: str, content: Any) -> None:
            notice(thing)
            object.__setattr__(thing, name, content)

        hooks = (
            (Tensor, "__getattribute__", read),
            (Tensor, "__setattr__", write),
            (Module, "__getattribute__", read),
        )
        try:
            for kind, name, hook in hooks:
                setattr(kind, name, hook)
            yield
        finally:
            for kind, name, _ in hooks:
                delattr(kind, name)


def save(thing: Tensor | Module) -> Restore:
    """A function that makes a tensor, or a module and its attributes, as they are now."""
    if isinstance(thing, Module):
        return _save_attributes(vars(thing))
    fields = [(name, getattr(thing, name)) for name in _FIELDS]

    def restore() -> None:
        for name, content in fields:
            setattr(thing, name, content)

    return restore


def _save_attributes(attributes: dict[str, Any]) -> Restore:
    saved = dict(attributes)
    arrays = [(x, x.copy()) for x in saved.values() if type(x) is np.ndarray and x.flags.writeable]
    generators = [x.bit_generator for x in saved.values() if isinstance(x, np.random.Generator)]
    states = [(generator, generator.state) for generator in generators]

    def restore() -> None:
        for name in attributes.keys() - saved.keys():
            del attributes[name]
        attributes.update(saved)
        for array, copy in arrays:
            array[...] = copy
        for generator, state in states:
            generator.state = state

    return restore


def _run(restores: Iterable[Restore]) -> None:
    for restore in restores:
        restore()
