"""Gradients of functions, and their products with vectors."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.trees import builder_of, map_leaves, rebuild
from autonn.transforms.call import Argnums, Call, Function, named
from autonn.transforms.paths import fitted


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of the scalar function `f`, for the arguments at `argnums`.

    An argument is a number, an array or a tensor, or lists, tuples and dicts of them.

    >>> an.grad(an.grad(lambda x: x**3))(2.0)
    array(12.)
    """
    return named("grad", f, lambda *args, **kwargs: _gradient(Call(f, argnums, args, kwargs)))


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """Like `grad`, but the function gives the value of `f` too, as SciPy's `jac=True` expects.

    >>> an.value_and_grad(np.sum)(np.ones(2))
    (array(2.), array([1., 1.]))
    """

    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = Call(f, argnums, args, kwargs)
        return call.value(), _gradient(call)

    return named("value_and_grad", f, both)


def _gradient(call: Call) -> Any:
    if not isinstance(call.result, Tensor) or call.result.size != 1:
        raise ValueError(
            "grad needs a function that returns one number, but this returned shape "
            f"{map_leaves(np.shape, call.result)}. Sum the result, or use an.jacobian or an.vjp."
        )
    pulled = call.paths[0].pull(call.result._unit_seed(), call.lift())
    return rebuild(call.arguments, call.finish(pulled))


def vjp(f: Function, *args: Any) -> tuple[Any, Function]:
    """`f(*args)`, and a function from its gradient to the tuple of the arguments' gradients.

    >>> out, pullback = an.vjp(np.square, np.array([1.0, 2.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    call = Call(f, range(len(args)), args, {})

    def pullback(cotangent: Any) -> Any:
        seeds = _matched(cotangent, call.result, "cotangent")
        pulled = [
            paths.pull(seed, call.lift(seeds))
            for paths, seed in zip(call.paths, seeds, strict=True)
        ]
        totals = [functools.reduce(np.add, parts) for parts in zip(*pulled, strict=True)]
        return rebuild(call.arguments, call.finish(totals, seeds))

    return call.value(), pullback


def jvp(f: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*args)`, and how fast it changes as the arguments move along `tangents`.

    >>> an.jvp(np.square, (3.0,), (0.5,))
    (array(9.), array(3.))
    """
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes tuples of arguments and of tangents: jvp(f, (x,), (v,)).")
    call = Call(f, range(len(args)), args, {})
    seeds = _matched(tangents, map_leaves(attrgetter("value"), call.arguments), "tangent")
    pushed = call.finish([call.pusher(paths)(seeds) for paths in call.paths], seeds)
    return call.value(), rebuild(call.result, pushed)


def _matched(seeds: Any, tree: Any, role: str) -> list[Any]:
    """One seed for each tensor in `tree`, from containers that are nested like its own."""
    if not builder_of(tree):
        return [fitted(seeds, tree, role)]
    keys = list(tree) if type(tree) is dict else range(len(tree))
    is_alike = builder_of(seeds) and (type(seeds) is dict) == (type(tree) is dict)
    if (
        not is_alike
        or len(seeds) != len(keys)
        or (type(tree) is dict and seeds.keys() != set(keys))
    ):
        raise ValueError(f"The {role} must be nested like {map_leaves(np.shape, tree)}.")
    return [seed for key in keys for seed in _matched(seeds[key], tree[key], role)]
