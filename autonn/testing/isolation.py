"""Calling a user's function many times, and leaving everything as it was."""

import pickle
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.access import is_leaf, saved, set_value, tracks, value_of
from autonn.core.context import context
from autonn.core.node import history, next_serial
from autonn.core.tensor import Tensor, node_of
from autonn.core.trees import leaves
from autonn.core.types import Array, Rule
from autonn.nn.module import Module
from autonn.ops import random as our_random

Restore = Callable[[], None]

_GENERATORS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (our_random.get_state, our_random.set_state),
    (np.random.get_state, np.random.set_state),
    (random.getstate, random.setstate),
]
# Checks in several threads take turns, since they may share a model and do share the generators.
turn = threading.RLock()


class Isolation:
    """A `with` block that puts back the tensors and modules that it has met, and the generators.

    With `seed`, the draws inside it do not depend on what was drawn before.
    """

    def __init__(self, tensors: Iterable[Tensor] = (), seed: int | None = None) -> None:
        self.seed = seed
        self.met: dict[int, Tensor | Module] = {id(tensor): tensor for tensor in tensors}

    def __enter__(self) -> "Isolation":
        turn.acquire()
        self._restores = [save(tensor) for tensor in self.met.values()]
        self._generators = self._outer = [(get, put, get()) for get, put in _GENERATORS]
        if self.seed is not None:
            for restart in (our_random.seed, np.random.seed, random.seed):
                restart(self.seed)
            self._generators = [(get, put, get()) for get, put in _GENERATORS]
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self.seed is not None:
                self._generators = self._outer
            self._put_back()
        finally:
            turn.release()

    def _put_back(self) -> None:
        _run(self._restores)
        self.rewind_generators()

    def rewind_generators(self) -> None:
        for _, put, state in self._generators:
            put(state)

    def meet(self, function: Callable[[], object]) -> None:
        """Call `function`, to meet all that it touches, however it gets there. Then undo that."""
        with self._hooks():
            start, results = next_serial(), leaves(function())
            # The hooks miss what another thread touches. Touch the leaves that its ops have used.
            for result in filter(tracks, results):
                for node in history(node_of(result), start):
                    tracks(node.owner() if node.owner else None)
        # Leave the other generators alone from now on: that is quicker, and other threads use them.
        self._generators = [
            (get, put, state)
            for get, put, state in self._generators
            if put is our_random.set_state or pickle.dumps(get()) != pickle.dumps(state)
        ]
        self._put_back()

    def tensors(self) -> list[Tensor]:
        return [thing for thing in self.met.values() if isinstance(thing, Tensor)]

    def parameters(self) -> list[Tensor]:
        """The tracking leaves that were met."""
        return [tensor for tensor in self.tensors() if tensor.requires_grad and is_leaf(tensor)]

    def convert(self, precision: DTypeLike) -> None:
        """Give the tensors that were met this precision. Results of ops become constants."""
        parameters = set(self.parameters())
        for tensor, value in [(tensor, value_of(tensor)) for tensor in self.tensors()]:
            if is_inexact(value):
                set_value(tensor, in_precision(value, precision))
                tensor.requires_grad, tensor.grad = tensor in parameters, None

    def checkpoint(self) -> Restore:
        """A function that brings back this moment, with the generators where they began."""
        restores = [*map(save, self.met.values()), self.rewind_generators]
        return lambda: _run(restores)

    @contextmanager
    def _hooks(self) -> Iterator[None]:
        thread, seen = threading.get_ident(), dict(self.met)

        def notice(thing: Tensor | Module) -> None:
            if id(thing) in seen or threading.get_ident() != thread:
                return
            seen[id(thing)] = thing
            # What is still empty is being made right now, and has no past to go back to.
            if isinstance(thing, Tensor) or vars(thing):
                with suppress(AttributeError):
                    self._restores.append(save(thing))
                    self.met[id(thing)] = thing

        def read(thing: Tensor | Module, name: str) -> object:
            notice(thing)
            return object.__getattribute__(thing, name)

        def write(thing: Tensor, name: str, content: object) -> None:
            notice(thing)
            object.__setattr__(thing, name, content)

        hooks = (
            (Tensor, "__getattribute__", read),
            (Tensor, "__setattr__", write),
            (Module, "__getattribute__", read),
        )
        outer, context.trace = context.trace, _Untraced()
        try:
            for kind, name, hook in hooks:
                setattr(kind, name, hook)
            yield
        finally:
            context.trace = outer
            for kind, name, _ in hooks:
                delattr(kind, name)


class _Untraced:
    """A trace that records nothing. Under it a compiled function runs as Python, in plain view."""

    def through(self, op: object, function: Rule) -> Rule:
        return function

    def host_input(self, function: Rule, args: Iterable[object]) -> object:
        return function(*args)


def is_inexact(array: Array | Tensor) -> bool:
    """Whether it holds floats or complex numbers, which can have a gradient."""
    return array.dtype.kind in "fc"


def precision_of(arrays: Iterable[Array | Tensor]) -> np.dtype[np.floating]:
    """float32 if the floats among them have no more than that, and otherwise float64."""
    sizes = [np.finfo(array.dtype).bits for array in arrays if is_inexact(array)]
    return np.dtype(np.float32 if max(sizes, default=64) < 64 else np.float64)


def in_precision(array: Array, precision: DTypeLike) -> Array:
    """A copy in float32 or float64, or in the complex dtype of that size. Integers stay."""
    if array.dtype.kind == "c":
        precision = np.result_type(precision, np.complex64)
    return np.array(array, precision if is_inexact(array) else None, order="C")


def save(thing: Tensor | Module) -> Restore:
    """A function that makes a tensor, or a module and its attributes, as they are now."""
    return _save_attributes(vars(thing)) if isinstance(thing, Module) else saved(thing)


def _save_attributes(attributes: dict[str, object]) -> Restore:
    kept = dict(attributes)
    arrays = [(x, x.copy()) for x in kept.values() if type(x) is np.ndarray and x.flags.writeable]
    generators = [x.bit_generator for x in kept.values() if isinstance(x, np.random.Generator)]
    states = [(generator, generator.state) for generator in generators]

    def restore() -> None:
        for name in attributes.keys() - kept.keys():
            del attributes[name]
        attributes.update(kept)
        for array, copy in arrays:
            array[...] = copy
        for generator, state in states:
            generator.state = state

    return restore


def _run(restores: Iterable[Restore]) -> None:
    for restore in restores:
        restore()
