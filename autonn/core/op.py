"""An op: how to compute a value, and how to send a gradient back through it."""

import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy import ndarray

from autonn.core.context import context
from autonn.core.gradients import Sparse
from autonn.core.node import Node
from autonn.core.operands import (
    copied,
    fixed_params,
    holds_tensors,
    plain_operands,
    require_real,
    stacked,
)
from autonn.core.rules import SplitRule
from autonn.core.tensor import Tensor, node_of, wrap
from autonn.core.trees import leaves, map_leaves, rebuild_like
from autonn.core.types import Array, Operand, Params, Rule
from autonn.core.values import (
    FLOAT_DTYPES,
    PYTHON_NUMBERS,
    SCALAR_TYPES,
    as_result,
    can_track,
    copy_if_shared,
    freeze,
    make_read_only,
)
from autonn.core.views import link


class Op:
    """A differentiable function, declared by `forward` and one rule per operand.

    `forward(*operands, **params)` computes on plain arrays. Each rule is a vector-Jacobian
    product, `vjp(g, out, *operands, **params)`: from `g`, the gradient of the result `out`, it
    returns the gradient of its operand. The engine undoes broadcasting. None in place of a rule
    says that no gradient flows to that operand.

    `backward` is one rule for all operands instead, which returns a gradient or None for each.
    If `forward` returns a tuple, the op has several results, and `g` and `out` are tuples.
    docs/reference.md describes `complex`, `kind`, `view` and `hint`.

    >>> cube = an.Op("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    >>> x = an.Parameter(2.0)
    >>> cube(x).backward()
    >>> x.grad.item()
    12.0
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *vjps: Rule | None,
        backward: Rule | None = None,
        complex: bool | Literal["holomorphic"] = False,
        kind: Literal["elementwise", "reduces", "moves", "selects", "mixes"] | None = None,
        view: bool | Callable[[Tensor, Tensor], Tensor] = False,
        hint: str | None = None,
    ) -> None:
        are_rules = all(rule is None or callable(rule) for rule in (*vjps, backward))
        is_one_form = bool(vjps) != bool(backward)
        if not (isinstance(name, str) and callable(forward) and are_rules and is_one_form):
            raise TypeError(
                "Op takes a name, a function, and either one function or None per operand, or "
                "backward= with one function for all operands."
            )
        self.name, self.forward, self.vjps, self.backward = name, forward, vjps, backward
        self.complex, self.is_holomorphic = complex, complex == "holomorphic"
        self.kind, self.view, self.hint = kind, view, hint

    @property
    def rules(self) -> Sequence[Rule | None] | SplitRule:
        """The rule for each operand, in whichever form the op was declared."""
        return SplitRule(self.backward, self.name) if self.backward else self.vjps

    def __call__(self, *operands: Operand, **params: Any) -> Any:
        """Apply the op. With a tensor among the operands the result is a tensor, else an array."""
        if self.vjps and len(operands) != len(self.vjps):
            raise TypeError(
                f"{self.name} takes {len(self.vjps)} operand(s), one per rule, but got "
                f"{len(operands)}. Pass anything that is not an operand by keyword."
            )
        return self.apply(operands, params and fixed_params(params, self.name))

    def apply(self, operands: Sequence[Operand], params: Params) -> Any:
        """A call with no checks, for a caller that knows that `params` can never change."""
        for operand in operands:
            if isinstance(operand, Tensor):
                return self.record(operands, params)
        return self._finished(self._compute(plain_operands(operands), params))

    def record(self, operands: Sequence[Operand], params: Params) -> Any:
        """The forward pass: the result as a tensor, with a node if a gradient could reach it."""
        inputs: list[Any] = []
        sources: list[Node | None] = []
        tracks = False
        for operand in operands:
            if isinstance(operand, Tensor):
                sources.append(node_of(operand))
                inputs.append(operand._value)
                tracks = tracks or operand._tracks
            elif (is_number := type(operand) in PYTHON_NUMBERS) or not holds_tensors(operand):
                sources.append(None)
                inputs.append(operand if is_number else copied(operand))
            else:
                return self.record(list(map(stacked, operands)), params)
        value, tracks = self._compute(inputs, params), tracks and context.recording
        is_float_array = type(value) is ndarray and value.dtype in FLOAT_DTYPES
        if is_float_array and (value.base is None or self.view):
            make_read_only(value)  # the usual case: a new array, or a view of a read-only one
        elif type(value) not in SCALAR_TYPES:
            # It may be a tuple, hold integers, or lie in a buffer that the op will write to again.
            value = map_leaves(freeze, self._finished(value))
            value = map_leaves(copy_if_shared, value)
            if isinstance(value, tuple):
                joint = Node(tuple(value), tracks, self, sources, inputs, params, context.scope)
                return rebuild_like(value, results_of(joint))
            tracks = tracks and can_track(value)
        node = Node(value, True, self, sources, inputs, params, context.scope) if tracks else None
        result = wrap(value, node)
        return link(result, operands[0], self, params) if self.view else result

    def _compute(self, inputs: Sequence[Array], params: Params) -> Any:
        if not self.complex:
            require_real(inputs, self.name)
        forward = context.trace.through(self, self.forward) if context.trace else self.forward
        try:
            return forward(*inputs, **params) if params else forward(*inputs)
        except ValueError as error:
            if type(error) is not ValueError:  # a more specific error, which callers may catch
                raise
            shapes = " and ".join(str(np.shape(value)) for value in inputs)
            raise ValueError(f"{self.name} failed on {shapes}: {self.hint or error}") from error

    def _finished(self, value: Any) -> Any:
        """What `forward` returned, as an array, a NumPy scalar or a tuple of those."""
        value = as_result(value)
        if not self.complex:
            require_real(leaves(value), self.name)
        return value

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # Rules are often lambdas, which cannot be pickled, so a built-in op goes by its name.
        if getattr(sys.modules["autonn"], self.name, None) is self:
            return pkgutil.resolve_name, (f"autonn:{self.name}",)
        return super().__reduce_ex__(protocol)


# An op with several results has one node, whose value is a tuple. This op takes one result out.
result = Op(
    "result",
    lambda results, index: results[index],
    lambda g, out, results, index: Sparse(g, index),
    complex=True,
)


def results_of(node: Node) -> list[Tensor]:
    """A tensor for each result of a node that has several."""
    tensors = []
    for index, value in enumerate(node.value):
        own = Node(value, True, result, [node], [node.value], {"index": index}, node.scope)
        tensors.append(wrap(value, own if node.tracks and can_track(value) else None))
    return tensors
