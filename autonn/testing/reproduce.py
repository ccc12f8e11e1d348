"""From a call that fails to the smallest one that still does, written as code to paste."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

import autonn
from autonn.core.tensor import Tensor
from autonn.core.trees import leaves
from autonn.core.types import Array
from autonn.testing.arguments import as_arrays
from autonn.testing.verdict import gives_verdict

MOST_TRIES = 60
MOST_WRITTEN = 500  # elements; a longer call is no help on a screen


def shrunk(
    inputs: Sequence[object], check: Callable[[list[object]], object], failure: type[Exception]
) -> list[object]:
    """The simplest inputs that were found for which `check` still raises just this `failure`."""

    def fails(candidate: list[object]) -> bool:
        try:
            check(candidate)
        except Exception as error:  # most often, the shapes no longer fit
            return type(error) is failure
        return False

    best = as_arrays(inputs)
    candidates = _simpler(best)
    for _ in range(MOST_TRIES):
        if (candidate := next(candidates, None)) is None:
            break
        if fails(candidate):
            best, candidates = candidate, _simpler(candidate)
    return best


def _simpler(inputs: list[object]) -> Iterator[list[object]]:
    """Shorter axes, and then fewer digits. Values stay near, where the function works."""

    arrays = {i: x for i, x in enumerate(inputs) if isinstance(x, np.ndarray)}
    lengths = {(i, axis): n for i, x in arrays.items() for axis, n in enumerate(x.shape) if n > 1}
    # Axes of one length often have to stay equal.
    together = [{key for key in lengths if lengths[key] == n} for n in sorted({*lengths.values()})]
    for axes in [*reversed(together), *({key} for key in lengths if {key} not in together)]:
        for half in np.array_split(range(lengths[min(axes)]), 2)[::-1]:
            shorter = dict(arrays)
            for i, axis in axes:
                shorter[i] = shorter[i].take(half, axis)
            yield [shorter.get(i, data) for i, data in enumerate(inputs)]
    rounded = {i: _rounded(x) for i, x in arrays.items()}
    if any(rounded[i].tobytes() != arrays[i].tobytes() for i in arrays):
        yield [rounded.get(i, data) for i, data in enumerate(inputs)]


def _rounded(array: Array) -> Array:
    if array.dtype.kind not in "fc":
        return array
    return np.array([f"{x:.3g}" for x in array.flat]).astype(array.dtype).reshape(array.shape)


def with_code(
    error: Exception,
    check: str,
    function: object,
    inputs: Sequence[object],
    options: Mapping[str, object],
) -> Exception:
    """`error`, with the call `an.testing.check(function, *inputs, **options)` as its last line."""
    inputs = as_arrays(inputs)
    if sum(x.size for x in leaves(inputs) if isinstance(x, np.ndarray)) > MOST_WRITTEN:
        return error
    arguments = [_name_of(function), *map(_code_of, inputs)]
    arguments += [f"{name}={_code_of(value)}" for name, value in options.items()]
    code = f"an.testing.{check}({', '.join(arguments)})"
    return type(error)(f"{error}\nThe smallest call that was found to fail:\n  {code}")


def _code_of(data: object) -> str:
    if isinstance(data, Tensor | np.ndarray | np.generic):
        dtype = "" if data.dtype in (float, complex, int, bool) else f", np.{data.dtype}"
        numbers = repr(data.tolist()).replace("nan", "np.nan").replace("inf", "np.inf")
        return f"np.array({numbers}{dtype})"
    if isinstance(data, dict):
        return f"{{{', '.join(f'{key!r}: {_code_of(part)}' for key, part in data.items())}}}"
    if isinstance(data, list | tuple):
        parts = ", ".join(map(_code_of, data))
        return f"[{parts}]" if isinstance(data, list) else f"({parts}{',' * (len(data) == 1)})"
    return _name_of(data) if callable(data) else repr(data)


def _name_of(function: object) -> str:
    """What the user's code calls it."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != gives_verdict.__module__:
        frame = frame.f_back
    frame = frame and frame.f_back  # the one that called the check
    scopes = [("", frame.f_locals), ("", frame.f_globals)] if frame else []
    for prefix, scope in [
        *scopes,
        ("an.", vars(autonn)),
        ("an.nn.", vars(autonn.nn)),
        ("np.", vars(np)),
    ]:
        for name, value in scope.items():
            if value is function and name.isidentifier() and not name.startswith("_"):
                return prefix + name
    return getattr(function, "source", "f")
