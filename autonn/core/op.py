"""An op: how to compute a value, and how to send a gradient back through it."""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy import ndarray

from autonn.core.context import context
from autonn.core.node import Node
from autonn.core.tensor import Tensor, wrap
from autonn.core.trees import map_leaves
from autonn.core.values import (
    FLOAT_DTYPES,
    PYTHON_NUMBERS,
    SCALAR_TYPES,
    Array,
    as_array,
    claimed,
    snapshot,
    unshared,
)

_NUMBERS = frozenset(PYTHON_NUMBERS)
_FIXED = _NUMBERS | {str, slice, type(None), type(...)}  # what nobody can change later


class Op:
    """A differentiable function, declared by `forward` and one rule per operand.

    `forward(*operands, **params)` computes on plain arrays. Each rule is a vector-Jacobian
    product, `vjp(g, out, *operands, **params)`: from `g`, the gradient of the result `out`, it
    returns the gradient of its operand. The engine undoes broadcasting. None in place of a rule
    says that no gradient flows to that operand.

    `hint` tells the user what to do when shapes do not fit. `view` marks an op for which NumPy
    would return a view, so that assigning into its result is refused and not lost.

    `kind` lets the engine keep NaN out of the elements that were never used:
    "elementwise" if each element of the result comes from the operands' elements at its index,
    "reduces" if it comes from those along the tuple `axis`, which is one of the params,
    "moves" if the rules only copy and add elements of `g`, "selects" if they may drop some,
    and "mixes" if they may also subtract them, or weigh them by finite numbers.

    >>> cube = an.Op("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    >>> x = an.Parameter(2.0)
    >>> cube(x).backward()
    >>> x.grad.item()
    12.0
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        *vjps: Callable[..., Array] | None,
        hint: str | None = None,
        view: bool = False,
        kind: Literal["elementwise", "reduces", "moves", "selects", "mixes"] | None = None,
    ) -> None:
        rules_are_valid = vjps and all(rule is None or callable(rule) for rule in vjps)
        if not (isinstance(name, str) and callable(forward) and rules_are_valid):
            raise TypeError("Op takes a name, a function, and one function or None per operand.")
        self.name = name
        self.forward = forward
        self.vjps = vjps
        self.hint = hint
        self.view = view
        self.kind = kind

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Rules are often lambdas, which cannot be pickled, so a built-in op goes by its name.
        if getattr(sys.modules["autonn"], self.name, None) is self:
            return pkgutil.resolve_name, (f"autonn:{self.name}",)
        return super().__reduce_ex__(protocol)

    def __call__(self, *operands: Any, **params: Any) -> Any:
        """Apply the op. With a tensor among the operands the result is a tensor, else an array."""
        if len(operands) != len(self.vjps):
            raise TypeError(
                f"{self.name} takes {len(self.vjps)} operand(s), one per rule, but got "
                f"{len(operands)}. Pass anything that is not an operand by keyword."
            )
        if params and not _is_fixed(params.values()):
            params = map_leaves(self._fix_param, params)
        return self.apply(operands, params)

    def apply(self, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        """A call with no checks, for a caller that knows that `params` can never change."""
        for operand in operands:
            if isinstance(operand, Tensor):
                return self.record(operands, params)
        # With no array beside them, numbers would follow Python's arithmetic and not NumPy's.
        is_numbers = type(operands[0]) in _NUMBERS and _NUMBERS.issuperset(map(type, operands))
        keep = () if is_numbers else _NUMBERS
        value = self._compute([x if type(x) in keep else as_array(x) for x in operands], params)
        return value if type(value) in SCALAR_TYPES else as_array(value)

    def record(self, operands: Sequence[Any], params: dict[str, Any]) -> Tensor:
        """The op's result as a tensor, with a node if a gradient could flow through it."""
        inputs: list[Array] = []
        sources: list[Node | None] = []
        tracks = False
        for operand in operands:
            if isinstance(operand, Tensor):
                inputs.append(operand._value)
                sources.append(operand._node or operand._leaf())
                tracks = tracks or operand._tracks
            else:
                inputs.append(operand if type(operand) in _NUMBERS else snapshot(operand))
                sources.append(None)
        value = self._compute(inputs, params)
        if type(value) not in SCALAR_TYPES:  # which are floats, and cannot change
            if type(value) is not ndarray or value.dtype not in FLOAT_DTYPES:
                value = as_array(value)
                tracks = tracks and value.dtype.kind == "f"
            if value.base is not None:
                value = claimed(value)
                value = unshared(value)
            value.setflags(False)
        node = None
        if tracks and context.recording:
            node = Node(value, True, self, sources, inputs, params, context.scope)
        return wrap(value, node, self.view)

    def _compute(self, inputs: Sequence[Array], params: dict[str, Any]) -> Array:
        tracer = context.trace
        forward = tracer.through(self, self.forward) if tracer else self.forward
        try:
            return forward(*inputs, **params) if params else forward(*inputs)
        except ValueError as error:
            if type(error) is not ValueError:  # a more specific error, which callers may catch
                raise
            shapes = " and ".join(str(np.shape(value)) for value in inputs)
            raise ValueError(f"{self.name} failed on {shapes}: {self.hint or error}") from error

    def _fix_param(self, param: Any) -> Any:
        """Rules must see the params that `forward` saw, so arrays among them are copied."""
        if isinstance(param, Tensor):
            return param._escape(f"Passing a tensor to {self.name} by keyword")
        return param.copy() if isinstance(param, ndarray) else param


def _is_fixed(params: Iterable[Any]) -> bool:
    for param in params:
        if type(param) not in _FIXED and not (type(param) is tuple and _is_fixed(param)):
            return False
    return True
