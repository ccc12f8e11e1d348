"""Running an update rule on a group's parameters, in the way that is quickest for their size.

A rule with state makes some fifteen NumPy calls. For a small parameter their overhead is all that
counts, so small ones share the calls. For a large one each is a pass over memory, where a kernel
takes one pass in all, so even an eager step runs the rule compiled.
"""

from collections import defaultdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autonn.compiler import TraceError, jit
from autonn.core.context import context
from autonn.core.tensor import Tensor
from autonn.optim.group import Group, Rule

LARGE = 2**16  # elements

# By group, and then by shape, since one compiled function keeps only so many programs. Their
# buffers go with the group, and stay out of its pickle.
_compiled_updates: WeakKeyDictionary[Group, dict[Any, Any]] = WeakKeyDictionary()


def update_group(group: Group) -> None:
    """Take a step with each parameter that has a gradient and is not frozen."""
    rate, rule = group._next_rate(), group.rule
    small = []
    for parameter, state in group.members:
        if not parameter._tracks or parameter._grad is None:
            continue
        if not state:
            parameter._set_value(rule.update(parameter._value, parameter._grad_value(), rate))
        elif context.trace or not parameter.shape:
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


def _update(rule: Rule, rate: float, parameter: Tensor, *state: Tensor) -> None:
    old_state = [tensor._value for tensor in state]
    results = rule.update(parameter._value, parameter._grad_value(), rate, *old_state)
    for tensor, result in zip((parameter, *state), results, strict=True):
        tensor._set_value(result)


def _update_compiled(group: Group, rate: float, parameter: Tensor, *state: Tensor) -> None:
    compiled = _compiled_updates.setdefault(group, defaultdict(lambda: jit(_update)))
    try:
        compiled[parameter.shape](group.rule, rate, parameter, *state)
    except TraceError:  # as at a debugger's prompt, where nothing can be traced
        _update(group.rule, rate, parameter, *state)


def _bundles(members: list[tuple[Tensor, ...]]) -> list[list[tuple[Tensor, ...]]]:
    """Runs of (parameter, *state) with the same dtypes and step count, which fit in the cache."""
    bundles: list[list[tuple[Tensor, ...]]] = []
    last_key, size = None, 0
    for member in members:
        key = [x._value.dtype if x._value.ndim else float(x._value) for x in member]
        size += member[0].size
        if key != last_key or size > LARGE // 2:
            bundles.append([])
            last_key, size = key, member[0].size
        bundles[-1].append(member)
    return bundles


def _update_together(rule: Rule, rate: float, bundle: list[tuple[Tensor, ...]]) -> None:
    """Join the arrays end to end, update that one array, and give each tensor its part."""
    columns = list(zip(*bundle, strict=True))  # the parameters, and then each kind of state
    value, *state = [
        np.concatenate([x._value for x in column], None) if column[0].shape else column[0]._value
        for column in columns
    ]
    gradient = np.concatenate([parameter._grad_value() for parameter in columns[0]], None)
    for column, joined in zip(columns, rule.update(value, gradient, rate, *state), strict=True):
        joined.setflags(False)
        stop = 0
        for tensor in column:
            old = tensor._value
            start, stop = stop, stop + old.size
            part = joined[start:stop].reshape(old.shape) if old.ndim else joined
            # People log a parameter's values, and each view would keep all of `joined` alive.
            tensor._set_value(part.copy() if column is columns[0] else part)
