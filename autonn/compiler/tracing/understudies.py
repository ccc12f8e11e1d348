"""Functions that take the place of others during a trace.

The originals would not notice a stand-in, or would act once and never again. Outside the trace, and
in other threads, an understudy just calls its original.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from autonn.compiler import origins
from autonn.compiler.kernels.calls import is_numeric_array
from autonn.compiler.source import is_immutable
from autonn.compiler.tracing.proxies import Number, Proxy, is_number, with_dynamic_parts
from autonn.compiler.tracing.state import is_stateless
from autonn.compiler.tracing.traced import Traced
from autonn.compiler.tracing.unrepeatable import RANDOM_REMEDY
from autonn.core.context import context
from autonn.core.node import Node
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor, wrap
from autonn.core.trees import leaves, map_leaves
from autonn.core.values import as_array

if TYPE_CHECKING:
    from autonn.compiler.tracing.binder import Binder

LOGGING = ("debug", "info", "warning", "error", "critical", "log", "isEnabledFor")
_SEEDING = ("seed", "manual_seed", "set_state", "setstate")


def understudy_for(thing: Any, binder: Binder) -> Any:
    """The understudy of `thing`, or else `thing` itself."""
    kind = type(thing)
    if kind in (staticmethod, classmethod, MethodType) and origins.is_users_cache(thing.__func__):
        function = understudy_for(thing.__func__, binder)
        return MethodType(function, thing.__self__) if kind is MethodType else kind(function)
    if kind is property and origins.is_users_cache(thing.fget):
        return thing.getter(understudy_for(thing.fget, binder))
    role = _role_of(thing, binder)
    if role is None:
        return thing
    trace = binder.trace

    @functools.wraps(thing)
    def understudy(*args: Any, **kwargs: Any) -> Any:
        if context.trace is not trace:
            return thing(*args, **kwargs)
        return role(binder, thing, *args, **kwargs)

    if role is _cached:
        vars(understudy).update(cache_info=thing.cache_info, cache_clear=thing.cache_clear)
    return understudy


def _role_of(thing: Any, binder: Binder) -> Callable[..., Any] | None:
    if id(thing) in _ROLES:
        return _ROLES[id(thing)]
    if id(thing) in _CONSTRUCTORS and binder.traces_new_arrays:
        return _new_array
    if origins.is_users_cache(thing):
        return _cached
    if not origins.is_routine(thing):
        return None
    name, module = thing.__name__, origins.package_of(getattr(thing, "__module__", None))
    if module == "math" and binder.is_retrace:
        return _math
    if module == "logging" and name in LOGGING:
        return _asked if name == "isEnabledFor" else _output
    if origins.is_clock(thing):  # for `map` or `partial`, whose calls no hook sees
        return _clock
    is_generators = origins.is_generator(getattr(thing, "__self__", None))
    return _seed if name in _SEEDING and (is_generators or module in ("numpy", "torch")) else None


def _caller() -> Any:
    """The frame that called the understudy."""
    frame: Any = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    return frame


# The engine. It runs unobserved, and `OpTrace.through` observes any of the user's code in an op.

_PLAIN_OPERANDS = (Tensor, Traced, Number, np.ndarray, np.generic, int, float)


def _record(binder: Binder, original: Any, /, op: Op, operands: Any, params: Any) -> Any:
    for operand in operands:
        if not isinstance(operand, _PLAIN_OPERANDS):  # converting it may run the user's code
            return original(op, operands, params)
    return binder.trace.unobserved(original, op, operands, params)


def _backward(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> None:
    binder.trace.unobserved(original, *args, **kwargs)


def _make_op(binder: Binder, original: Any, /, op: Op, *args: Any, **kwargs: Any) -> None:
    binder.trace.new_ops.add(op)
    original(op, *args, **kwargs)


def _index_tensor(binder: Binder, original: Any, /, tensor: Tensor, index: Any) -> Tensor:
    dynamic = with_dynamic_parts(index, tensor.shape) if binder.is_retrace else index
    return original(tensor, dynamic)


def _show_tensor(binder: Binder, original: Any, /, tensor: Tensor) -> str:
    if type(tensor._value) is Traced:
        binder.trace.refuse_text()
    return original(tensor)


# NumPy's constructors, which no protocol lets a stand-in take over


def _new_array(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Only a stand-in can be indexed by traced data, or have such data written into it."""
    array = original(*args, **kwargs)
    is_wanted = binder.traces_new_arrays and is_numeric_array(array)
    if is_wanted and origins.is_users(_caller().f_globals):
        return Traced(binder.trace, binder.trace.program.constant(array), array)
    return array


def _to_array(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args or type(args[0]) is np.ndarray:
        return original(*args, **kwargs)
    data, *options = args
    kinds, caller = list(map(type, leaves(data))), _caller()
    has_proxies = any(issubclass(kind, Proxy) for kind in kinds)
    if not (Traced in kinds or has_proxies) and type(data) in (list, tuple):
        return _new_array(binder, original, *args, **kwargs)
    if not (Traced in kinds or has_proxies) or not origins.builds_on_autonn(caller.f_globals):
        return original(*args, **kwargs)
    if Traced not in kinds:
        function = as_array if caller.f_code is as_array.__code__ else original
        array = binder.prelude.derive(function, args, kwargs)
        is_new = binder.traces_new_arrays and type(array) is Traced and type(data) in (list, tuple)
        return array.copy() if is_new else array  # an input cannot be written to
    if type(data) is not Traced:
        return binder.trace.apply(original, args, kwargs)
    result = original(data.concrete, *options, **kwargs)
    if result is data.concrete and data.value:
        return data
    if result.ndim > data.ndim and np.may_share_memory(result, data.concrete):
        return data.reshape(result.shape)
    return np.broadcast_to(data, result.shape).astype(result.dtype)[...].copy()


def _full(
    binder: Binder, original: Any, /, shape: Any, fill_value: Any, *args: Any, **kwargs: Any
) -> Any:
    if type(fill_value) is not Traced and not is_number(fill_value):
        return _new_array(binder, original, shape, fill_value, *args, **kwargs)
    value = fill_value if type(fill_value) is Traced else fill_value.as_array(None)
    result = original(shape, value.concrete, *args, **kwargs)
    return np.broadcast_to(value.astype(result.dtype), result.shape).copy()


def _math(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    number = next((arg for arg in args if is_number(arg)), None)
    return original(*args, **kwargs) if number is None else number.derive(original, *args, **kwargs)


# State that is out of sight


def _cached(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Each run asks the cache again, and what it gives is checked like an argument."""
    trace = binder.trace

    def is_lasting(key: Any) -> bool:
        is_old = id(key) in trace.captured or id(key) in binder.varying
        return is_old or is_immutable(key) or isinstance(key, type | Number)

    if not all(map(is_lasting, leaves((args, kwargs)))):  # no later call could find this entry
        trace.watch(original.__wrapped__, original.__name__)
        return original.__wrapped__(*args, **kwargs)

    def look_up(*args: Any, **kwargs: Any) -> Any:
        with trace.untraced(f"{original.__name__} is cached"), binder.shadows.lifted():
            return original(*args, **kwargs)

    return binder.prelude.derive(original, args, kwargs, look_up)


def _clock(binder: Binder, original: Any, /, *args: Any) -> Any:
    if origins.is_users(_caller().f_globals):
        binder.trace.refuse_later(f"calls {original.__name__}()", "Do that outside")
    return original(*args)


def _import(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A module runs once, with or without jit."""
    with binder.trace.untraced(), binder.shadows.lifted():
        module = original(*args, **kwargs)
    if origins.is_users(_caller().f_globals):
        binder.trace.watch(module, module.__name__)
    return module


def _asked(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return binder.prelude.derive(original, args, kwargs)


def _seed(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> None:
    binder.trace.refuse_later("seeds a random generator", RANDOM_REMEDY)
    original(*args, **kwargs)


def _output(binder: Binder, original: Any, /, *args: Any, **kwargs: Any) -> None:
    """Print or log at the end of each run, with the values that things have at this point."""
    if not origins.is_users(_caller().f_globals):
        return original(*args, **kwargs)
    if sys.stdout is not binder.trace.stdout:
        binder.trace.refuse_later("redirects what it prints", "Do that outside")
    if (options := np.get_printoptions()) != binder.trace.print_options:
        original = np.printoptions(**options)(original)
    # Runs print before they change anything, when an object would still show its old state.
    shadows = binder.shadows.known.values()
    has_assigned = any(place.was_written or place.is_touched() for place in binder.trace.places)
    if has_assigned or any(shadow.written for shadow in shadows):
        older = binder.trace.captured.keys() | binder.varying.keys()
        args = map_leaves(lambda x: _Text(x) if id(x) in older and _has_own_text(x) else x, args)
    binder.trace.messages.append((original, *map_leaves(_as_it_is_now, (args, kwargs))))
    return None


class _Text:
    """Prints as `thing` does now."""

    def __init__(self, thing: Any) -> None:
        self.texts = str(thing), repr(thing)

    def __str__(self) -> str:
        return self.texts[0]

    def __repr__(self) -> str:
        return self.texts[1]


def _has_own_text(thing: Any) -> bool:
    is_holder = origins.is_followed(type(thing)) or origins.is_namespace(type(thing))
    is_value = isinstance(thing, Tensor | int | float | str)
    return is_holder and not is_value and not is_stateless(thing)


def _as_it_is_now(thing: Any) -> Any:
    if not isinstance(thing, Tensor):
        return thing.copy() if isinstance(thing, np.ndarray) else thing
    op = thing._node and thing._node.op
    twin = wrap(thing._value, Node(thing._value, True, op) if op else None)
    twin._tracks, twin._name = thing._tracks, thing._name
    if isinstance(thing, Parameter):
        twin.__class__ = Parameter
    return twin


_ROLES: dict[int, Callable[..., Any]] = {
    id(Op.record): _record,
    id(Op.__init__): _make_op,
    id(Tensor.backward): _backward,
    id(Tensor.__getitem__): _index_tensor,
    id(Tensor.__repr__): _show_tensor,
    **dict.fromkeys(
        map(id, (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)), _to_array
    ),
    id(np.full): _full,
    id(print): _output,
    id(__import__): _import,
}
NEW_ARRAYS = {"zeros", "ones", "empty", "eye", "identity", "arange", "full", "array", "asarray"}
_CONSTRUCTORS = {id(getattr(np, name)) for name in NEW_ARRAYS}
ALWAYS_CAST: tuple[tuple[Any, str], ...] = (
    (Op, "record"), (Op, "__init__"), (Tensor, "backward"), (Tensor, "__getitem__"),
    (Tensor, "__repr__"), (vars(np), "asarray"),
)  # fmt: skip
