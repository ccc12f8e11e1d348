"""Ops that take any number of operands."""

import functools
from collections.abc import Callable

from autonn.core.op import Op
from autonn.core.types import Array, Rule

# Each rule is handed all the operands, so with no limit n of them would cost n² to differentiate.
MOST_OPERANDS = 256


def batches(count: int) -> list[slice]:
    return [slice(start, start + MOST_OPERANDS) for start in range(0, count, MOST_OPERANDS)]


def variadic(name: str, forward: Callable[..., Array], rule: Rule) -> Callable[[int], Op]:
    """A function from a number of operands to the op. `rule(g, position, **params)` moves `g`."""

    @functools.cache
    def rule_for(position: int) -> Rule:
        return lambda g, *values, **params: rule(g, position, **params)

    return functools.cache(
        lambda count: Op(name, forward, *map(rule_for, range(count)), kind="moves", complex=True)
    )
