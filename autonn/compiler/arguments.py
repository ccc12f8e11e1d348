"""A call's arguments: arrays and tensors become inputs, and everything else is checked."""

from typing import Any

import numpy as np

from autonn.compiler.shadows import Shadows
from autonn.compiler.state import fingerprint, is_immutable, still_gives
from autonn.compiler.watch import Watcher
from autonn.core.tensor import Tensor
from autonn.core.values import builder_of


def bind(argument: Any, expression: str, path: str, shadows: Shadows, watcher: Watcher) -> Any:
    """What the trace gets for `argument`, which each run finds at `expression`."""
    source, kind = shadows.source, type(argument)
    refer, changed = source.refer, f"{path} changed"
    if _is_numeric(argument):
        if kind is not np.ndarray or not argument.shape:  # else the check of inputs sees to it
            source.require(f"type({expression}) is {refer(kind)}", changed)
        return shadows.trace.input(expression, argument)
    if isinstance(argument, Tensor):
        source.require(f"type({expression}) is {refer(kind)}", changed)
        shadows.bind(argument, expression)
        if not hasattr(argument, "__dict__"):
            return argument
    elif is_immutable(argument):
        source.require(still_gives(source, expression, argument), changed)
        return argument
    elif builder_of(argument):
        source.require(f"type({expression}) is {refer(kind)}", changed)
        return bind_items(argument, expression, path, shadows, watcher)
    source.require(still_gives(source, expression, argument), changed)
    watcher.watch(argument, path)
    return argument


def bind_items(items: Any, expression: str, path: str, shadows: Shadows, watcher: Watcher) -> Any:
    """The same for a tuple, list or dict of arguments."""
    source, kind = shadows.source, type(items)
    refer, changed = source.refer, f"{path} changed"
    if not items:
        source.require(f"not {expression}", changed)
        return builder_of(items)([])
    if kind is list and _is_plain_data(items):  # perhaps long, so compared in one go
        source.require(f"{refer(_holds)}({expression}, {refer(fingerprint(items))})", changed)
        return items
    keys = list(items) if kind is dict else range(len(items))
    if kind is dict:
        source.require(f"list({expression}) == {refer(keys)}", changed)
        watcher.watch(tuple(key for key in keys if not is_immutable(key)), path)
    else:
        source.require(f"len({expression}) == {len(items)}", changed)
    bound = [
        bind(
            items[key],
            source.assign(f"{expression}[{refer(key) if kind is dict else key}]"),
            f"{path}[{key!r}]",
            shadows,
            watcher,
        )
        for key in keys
    ]
    if kind is dict:
        return dict(zip(keys, bound, strict=True))
    return builder_of(items)(bound)


def _is_numeric(argument: Any) -> bool:
    is_array = type(argument) in (np.ndarray, np.memmap) or isinstance(argument, np.generic)
    return is_array and argument.dtype.kind in "fiubc"


def _is_plain_data(items: Any) -> bool:
    if type(items) in (list, tuple):
        return all(map(_is_plain_data, items))
    return is_immutable(items) and not isinstance(items, np.generic)


def _holds(items: Any, known: Any) -> bool:
    return _is_plain_data(items) and fingerprint(items) == known
