"""Gradients of functions, and their products with vectors."""

from collections.abc import Sequence
from operator import attrgetter

from autonn.core.access import unit_seed
from autonn.core.tensor import Tensor
from autonn.core.types import Value
from autonn.transforms.arguments import Argnums
from autonn.transforms.call import Call
from autonn.transforms.paths import Paths, fitted
from autonn.transforms.running import Transformed
from autonn.transforms.structure import (
    Function,
    Tree,
    leaves,
    leaves_like,
    map_leaves,
    outline,
    rebuild,
)


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of the scalar function `f`, for the arguments at `argnums`.

    An argument is a number, an array, a tensor or a module, or a nest of them. With `has_aux`,
    `f` returns `(value, aux)`, and this function gives `(gradient, aux)`.

    >>> an.grad(an.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """
    return Transformed("grad", _grad, f, argnums, has_aux)


def _grad(f: Function, argnums: Argnums, has_aux: bool, /, *args: Tree, **kwargs: Tree) -> Tree:
    call = Call(f, argnums, args, kwargs, has_aux)
    return (_gradient(call), call.aux()) if has_aux else _gradient(call)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but the function gives the value of `f` too, as SciPy's `jac=True` expects.

    With `has_aux` it gives `((value, aux), gradient)`.

    >>> an.value_and_grad(np.sum)(np.ones(2))
    (np.float64(2.0), array([1., 1.]))
    """
    return Transformed("value_and_grad", _value_and_grad, f, argnums, has_aux)


def _value_and_grad(
    f: Function, argnums: Argnums, has_aux: bool, /, *args: Tree, **kwargs: Tree
) -> tuple[Tree, Tree]:
    call = Call(f, argnums, args, kwargs, has_aux)
    return (call.value(), call.aux()) if has_aux else call.value(), _gradient(call)


def _gradient(call: Call) -> Tree:
    if not isinstance(call.result, Tensor) or call.result.size != 1:
        raise ValueError(
            "grad needs a function that returns one number, but this returned shape "
            f"{map_leaves(attrgetter('shape'), call.result)}. Sum the result, use an.jacobian or "
            "an.vjp, or pass has_aux=True for a pair (number, anything)."
        )
    return call.gradient(call.paths.pull([unit_seed(call.result)], call.lift()))


def vjp(f: Function, *args: Tree, has_aux: bool = False) -> tuple[Tree, ...]:
    """`f(*args)`, and a function from its gradient to the tuple of the arguments' gradients.

    With `has_aux`, `f` returns `(result, aux)`, and `aux` comes third.

    >>> out, pullback = an.vjp(np.square, np.array([1.0, 2.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    call = Call(f, range(len(args)), args, {}, has_aux)

    def pullback(cotangent: Tree) -> Tree:
        seeds = _matched(cotangent, call.result, "cotangent")
        return call.gradient(call.paths.pull(seeds, call.lift(seeds)), seeds)

    return (call.value(), pullback, call.aux()) if has_aux else (call.value(), pullback)


def jvp(
    f: Function, args: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Tree, ...]:
    """`f(*args)`, and how fast it changes as the arguments move along `tangents`.

    >>> an.jvp(np.square, (3.0,), (0.5,))
    (np.float64(9.0), np.float64(3.0))
    """
    if not (isinstance(args, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes tuples of arguments and of tangents: jvp(f, (x,), (v,)).")
    call = Call(f, range(len(args)), args, {}, has_aux)
    seeds = _matched(tangents, map_leaves(attrgetter("value"), call.arguments), "tangent")
    gradients, origins = call.transposed(call.paths, call.outputs)
    pushed = Paths(gradients, origins, origins[0].serial).pull(seeds, call.lift(seeds))
    results = call.value(), rebuild(call.result, call.finish(pushed, seeds))
    return (*results, call.aux()) if has_aux else results


def _matched(seeds: Tree, tree: Tree, role: str) -> list[Value]:
    """One seed for each leaf of `tree`, from a nest like its own."""
    found = leaves_like(tree, seeds)
    if found is None:
        raise ValueError(f"The {role} must be nested like {outline(tree)}.")
    return [fitted(seed, leaf, role) for seed, leaf in zip(found, leaves(tree), strict=True)]
