"""`from_pair`: a forward and a backward function, written by hand in NumPy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from autonn.core.trees import builder_of, leaves, map_leaves
from autonn.core.types import Array
from autonn.testing.foreign.op import Call, Foreign, Slot, name_of
from autonn.testing.isolation import turn
from autonn.testing.verdict import NotChecked


def from_pair(forward: Callable[..., Any], backward: Callable[..., Any]) -> Foreign:
    """An op from backpropagation by hand, for `gradcheck`, `check_op` or any graph.

    `forward(*inputs)` returns `(out, cache)`. `backward(g, cache)` returns the gradient of the
    input, or a tuple with one for each input, each in just that input's shape.

    >>> square = an.testing.from_pair(lambda x: (x * x, x), lambda g, x: g * 2 * x)
    >>> an.testing.gradcheck(square, [1.0, 2.0])
    The gradient agrees with finite differences.
      input 0  (2,)
    """
    if not callable(backward):
        raise TypeError(f"from_pair takes two functions, but the second is {backward!r}.")
    return Pair(forward, backward)


class Pair(Foreign):
    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        source = f"an.testing.from_pair({name_of(forward)}, {name_of(backward)})"
        super().__init__(forward, name_of(forward).removesuffix("_forward"), source)
        self.by_hand = backward

    @contextmanager
    def running(self, seed: int, precision: np.dtype[Any]) -> Iterator[None]:
        with turn:
            state = np.random.get_state()  # noqa: NPY002 - courses draw from the global generator
            try:
                np.random.seed(seed)  # noqa: NPY002
                yield
            finally:
                np.random.set_state(state)  # noqa: NPY002

    def compute(self, args: list[Array], kwargs: dict[str, Any], _: dict[str, Array]) -> Any:
        return self._out_and_cache(args, kwargs)[0]

    def pull(
        self, call: Call, operands: list[Array], gs: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        if call.inner:
            raise NotChecked("A backward pass by hand has no derivative of its own.")
        args, kwargs, _ = call.filled(operands)
        out, cache = self._out_and_cache(args, kwargs)
        results = [np.array(result) for result in call.flattened(out)]  # backward may change out
        remaining = iter(gs)
        returned = self.by_hand(map_leaves(lambda x: x and next(remaining), call.results), cache)
        found = dict(_by_position(*_lined_up(call.arguments[0], returned, operands)))
        return results, [_checked(found.get(i), operands[i], call.names[i]) for i in call.wanted]

    def _out_and_cache(self, args: list[Array], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        returned = self.function(*args, **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2):
            raise TypeError(
                f"forward must return (out, cache), but returned a {type(returned).__name__}. "
                "The cache is whatever backward needs, or None."
            )
        return returned


def _lined_up(
    inputs: list[object], returned: object, operands: list[Array]
) -> tuple[list[object], list[object]]:
    """Inputs and their gradients. backward may leave out those of integers and of settings."""
    if returned is None:
        raise TypeError("backward returned None. It must return the gradient.")
    of_floats = [
        each
        for each in inputs
        if any(type(x) is Slot and operands[x.position].dtype.kind in "fc" for x in leaves(each))
    ]
    is_one_tree = len(of_floats) == 1 and type(of_floats[0]) is type(returned)
    is_several = isinstance(returned, tuple | list) and not is_one_tree
    gradients = list(returned) if isinstance(returned, tuple | list) and is_several else [returned]
    for candidates in (inputs, of_floats):
        if len(candidates) == len(gradients):
            return candidates, gradients
    raise TypeError(
        f"backward returned {len(gradients)} gradient(s) for {len(of_floats)} input(s) of floats. "
        "Return a tuple with one for each, and pass any constant array by keyword."
    )


def _by_position(inputs: Any, gradients: Any) -> Iterator[tuple[int, object]]:
    if type(inputs) is Slot:
        yield inputs.position, gradients
    elif builder_of(inputs) and gradients is not None:
        for key in inputs if isinstance(inputs, dict) else range(len(inputs)):
            yield from _by_position(inputs[key], gradients[key])


def _checked(gradient: object, operand: Array, name: str | None) -> Array:
    """Nothing is broadcast or summed here, since the user's own code would not be either."""
    if name is None:
        raise TypeError("backward has no gradient for a keyword. Pass that tensor by position.")
    if gradient is None:
        return np.zeros_like(operand)
    array = np.asarray(gradient)
    if array.shape != operand.shape:
        raise TypeError(
            f"backward returned shape {array.shape} for {name}, which has shape {operand.shape}."
        )
    return array if array.dtype.kind in "fc" else array.astype(operand.dtype)
