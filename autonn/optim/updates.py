"""Running an update rule on a group's parameters, in the way that is quickest for their size.

A rule with state makes some fifteen NumPy calls. For a small parameter their overhead is all that
counts, so small ones share the calls. For a large one each call is a pass over memory, while a
kernel takes one pass in all, so even an eager step runs the rule compiled where it can.
"""

import itertools
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from autonn.compiler import TraceError, jit
from autonn.core.context import context
from autonn.core.tensor import Tensor, gradient_of, set_value, tracks, value_of
from autonn.core.types import Array, Shape
from autonn.core.values import FLOAT_DTYPES
from autonn.optim.group import Group, Rule, state_dtype

LARGE = 2**16  # elements

Member = tuple[Tensor, ...]  # a parameter, and then its state

# By group, so that they are freed with it and stay out of its pickle. Then by shape, since one
# compiled function keeps only so many programs.
_compiled_updates: WeakKeyDictionary[Group, dict[Shape, Callable[..., None]]] = WeakKeyDictionary()


def update_group(group: Group) -> None:
    """Take a step with each parameter that has a gradient and is not frozen."""
    rate, rule = group.next_rate(), group.rule
    small = []
    for parameter, state in group.members:
        if not tracks(parameter) or gradient_of(parameter) is None:
            continue
        if not state or context.trace or not parameter.shape:
            _update(rule, rate, parameter, *state)
        elif parameter.size < LARGE:
            small.append((parameter, *state))
        else:
            _update_compiled(group, rate, parameter, *state)
    for bundle in _bundles(small) if small else ():
        if len(bundle) == 1:
            _update(rule, rate, *bundle[0])
        else:
            _update_together(rule, rate, bundle)


def _update(rule: Rule, rate: float, *member: Tensor) -> None:
    results = _apply(rule, rate, gradient_of(member[0]), *map(value_of, member))
    for tensor, result in zip(member, results, strict=True):
        set_value(tensor, result)


def _apply(rule: Rule, rate: float, gradient: Array, value: Array, *state: Array) -> list[Array]:
    """`rule.update` for any dtype. A rule itself only knows float32 and float64."""
    dtype = value.dtype
    if dtype in FLOAT_DTYPES and (not state or state[-1].dtype == dtype):
        return rule.update(value, gradient, rate, *state)
    # The state has another dtype if the model has been converted since the optimiser was made.
    wide, is_count = state_dtype(dtype), [name == "step" for name in rule.first_state({})]
    arrays, is_count = [value, gradient, *state], [False, False, *is_count]
    arrays = [x if skip else x.astype(wide) for x, skip in zip(arrays, is_count, strict=True)]

    def update(part: Callable[[Array], Array]) -> list[Array]:
        parts = [x if skip else part(x) for x, skip in zip(arrays, is_count, strict=True)]
        return rule.update(parts[0], parts[1], rate, *parts[2:])

    results = update(np.real)
    if dtype.kind == "c":  # as in PyTorch, a complex number steps as two real ones
        pairs = zip(results, update(np.imag), is_count[1:], strict=True)
        results = [real if skip else real + 1j * imaginary for real, imaginary, skip in pairs]
    return [results[0].astype(dtype), *results[1:]]


def _update_compiled(group: Group, rate: float, *member: Tensor) -> None:
    by_shape, shape = _compiled_updates.setdefault(group, {}), member[0].shape
    if shape not in by_shape:
        by_shape[shape] = jit(_update, strict=True)
    try:
        by_shape[shape](group.rule, rate, *member)
    except (
        TraceError
    ):  # LLVM is missing, say. The user did not ask for jit, so there is no warning.
        by_shape[shape] = _update
        _update(group.rule, rate, *member)


def _bundles(members: list[Member]) -> list[list[Member]]:
    """Runs of members with the same dtypes and step count, which together fit in the cache."""
    bundles: list[list[Member]] = []
    last_key, size = None, 0
    for member in members:
        key = [x.dtype if x.ndim else float(x) for x in map(value_of, member)]
        size += member[0].size
        if key != last_key or size > LARGE // 2:
            bundles.append([])
            last_key, size = key, member[0].size
        bundles[-1].append(member)
    return bundles


def _update_together(rule: Rule, rate: float, bundle: list[Member]) -> None:
    """Join the arrays end to end, update that one array, and give each tensor its part."""
    parameters, *states = zip(*bundle, strict=True)
    gradient = np.concatenate([*map(gradient_of, parameters)], None)
    value, *state = _apply(rule, rate, gradient, *map(_joined, [parameters, *states]))
    ends = itertools.accumulate([parameter.size for parameter in parameters], initial=0)
    parts = [*itertools.starmap(slice, itertools.pairwise(ends))]
    # People log a parameter's values, and a view would keep all of `value` alive.
    for parameter, part in zip(parameters, parts, strict=True):
        set_value(parameter, value[part].reshape(parameter.shape).copy())
    for tensors, joined in zip(states, state, strict=True):
        joined.setflags(write=False)
        for tensor, part in zip(tensors, parts, strict=True):
            set_value(tensor, joined[part].reshape(tensor.shape) if joined.ndim else joined)


def _joined(tensors: Sequence[Tensor]) -> Array:
    """One array for all of `tensors`. Step counts are all the same, so the first will do."""
    values = [*map(value_of, tensors)]
    return np.concatenate(values, None) if values[0].ndim else values[0]
