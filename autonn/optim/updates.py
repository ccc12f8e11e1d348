"""Running an update rule on a group's parameters, in the way that is quickest for their size.

A rule with state makes some fifteen NumPy calls. For a small parameter their overhead is all that
counts, so small ones share the calls. For a large one each call is a pass over memory, while a
kernel takes one pass in all, so even an eager step runs the rule compiled where it can.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from autonn.compiler import jit
from autonn.core.access import set_value, value_of
from autonn.core.context import context
from autonn.core.tensor import Tensor, gradient_of
from autonn.core.types import Array
from autonn.core.values import FLOAT_DTYPES
from autonn.optim.group import Group, Rule, state_dtype

LARGE = 2**16  # elements

Member = tuple[Tensor, ...]  # a parameter, and then its state

# By group, so that they are freed with it and stay out of its pickle. Then by shape and dtypes,
# since a compiled function makes its second shape wait.
_compiled_updates: WeakKeyDictionary[Group, dict[object, Callable[..., None]]] = WeakKeyDictionary()


def update_group(group: Group) -> None:
    """Take a step with each parameter that has a gradient and is not frozen."""
    rate, rule = group.next_rate(), group.rule
    small = []
    for parameter, state in group.members:
        gradient = gradient_of(parameter)
        if gradient is None or not parameter.requires_grad:
            continue
        if not state and gradient.dtype in FLOAT_DTYPES:
            set_value(parameter, rule.update(value_of(parameter), gradient, rate)[0])
        elif not state or context.trace or not gradient.ndim:
            _update(rule, rate, parameter, *state)
        elif gradient.size < LARGE:
            small.append((parameter, *state))
        else:
            _update_compiled(group, rate, parameter, *state)
    for members, arrays in _bundles(small) if small else ():
        if len(members) == 1:
            _update(rule, rate, *members[0])
        else:
            _update_together(rule, rate, members, arrays)


def _update(rule: Rule, rate: float, *member: Tensor) -> None:
    results = _apply(rule, rate, gradient_of(member[0]), *map(value_of, member))
    for tensor, result in zip(member, results, strict=True):
        set_value(tensor, result)


def _apply(rule: Rule, rate: float, gradient: Array, value: Array, *state: Array) -> list[Array]:
    """`rule.update` for any dtype. A rule itself only knows float32 and float64."""
    dtype = value.dtype
    if dtype in FLOAT_DTYPES and (not state or state[-1].dtype == dtype):
        return rule.update(value, gradient, rate, *state)
    return _apply_converted(rule, rate, gradient, value, *state)


def _apply_converted(
    rule: Rule, rate: float, gradient: Array, value: Array, *state: Array
) -> list[Array]:
    dtype = value.dtype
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
    by_shape = _compiled_updates.setdefault(group, {})
    shape = member[0].shape, member[0].dtype, member[-1].dtype
    if shape not in by_shape:
        # If LLVM is missing, say, there is no warning: the user did not ask for jit.
        by_shape[shape] = jit(_update, on_fallback=lambda message: None)
    by_shape[shape](group.rule, rate, *member)


def _bundles(members: list[Member]) -> list[tuple[list[Member], list[list[Array]]]]:
    """Runs of members with the same dtypes and step count, which together fit in the cache.

    Each run comes with its members' arrays.
    """
    bundles: list[tuple[list[Member], list[list[Array]]]] = []
    last_key, size = None, 0
    for member in members:
        arrays = [*map(value_of, member)]
        key = [x.dtype if x.ndim else float(x) for x in arrays]
        size += arrays[0].size
        if key != last_key or size > LARGE // 2:
            bundles.append(([], []))
            last_key, size = key, arrays[0].size
        bundles[-1][0].append(member)
        bundles[-1][1].append(arrays)
    return bundles


def _update_together(
    rule: Rule, rate: float, members: list[Member], arrays: list[list[Array]]
) -> None:
    """Join the arrays end to end, update that one array, and give each tensor its part."""
    gradient = np.concatenate([gradient_of(member[0]) for member in members], None)
    # Step counts are single numbers, and all the same.
    joined = [np.concatenate(x, None) if x[0].ndim else x[0] for x in zip(*arrays, strict=True)]
    value, *state = _apply(rule, rate, gradient, *joined)
    for array in state:
        array.setflags(write=False)
    stop = 0
    for (parameter, *tensors), (old, *_) in zip(members, arrays, strict=True):
        part, shape, stop = slice(stop, stop + old.size), old.shape, stop + old.size
        # People log a parameter's values, and a view would keep all of `value` alive.
        set_value(parameter, value[part].reshape(shape).copy())
        for tensor, array in zip(tensors, state, strict=True):
            set_value(tensor, array[part].reshape(shape) if array.ndim else array)
