"""The formulas that a textbook prints, for the rules that are written differently.

Some rules guard against overflow and division by 0, or treat vectors as matrices. Their own text
would hide the mathematics. A formula from here is printed only where it gives the rule's numbers.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.core.types import Array, Rule
from autonn.ops import sigmoid, softmax
from autonn.ops.error_function import normal_cdf, normal_density
from autonn.ops.linalg import matmul_transposed
from autonn.viz.equations.terms import apply, value_of
from autonn.viz.graph.calls import is_function
from autonn.viz.graph.recorded import Graph, op_name

Axes = tuple[int, ...]


def _beside(reduced: Array, axis: Axes, keepdims: bool) -> Array:
    """The result of a reduction, with the axes that it needs to broadcast against the operand."""
    return reduced if keepdims or not reduced.ndim else np.expand_dims(reduced, axis)


def _norm(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return _beside(g, axis, keepdims) * x / _beside(out, axis, keepdims)


def _extreme(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    return _beside(g, axis, keepdims) * (x == _beside(out, axis, keepdims))


def _centred(x: Array, axis: Axes) -> Array:
    return x - (np.mean(x) if len(axis) == x.ndim else np.mean(x, axis=axis, keepdims=True))


def _std(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, divisor: float) -> Array:
    return _norm(g, divisor * out, _centred(x, axis), axis, keepdims)


def _var(g: Array, out: Array, x: Array, axis: Axes, keepdims: bool, divisor: float) -> Array:
    return 2 * _beside(g, axis, keepdims) * _centred(x, axis) / divisor


def _gelu(g: Array, out: Array, x: Array) -> Array:
    return g * (apply("Φ", normal_cdf, [x], {}) + x * apply("φ", normal_density, [x], {}))


def _gelu_tanh(g: Array, out: Array, x: Array) -> Array:
    root = math.sqrt(2 / math.pi)
    t = np.tanh(root * (x + 0.044715 * x**3))
    return g * (1 + t + root * x * (1 - t**2) * (1 + 0.134145 * x**2)) / 2


_RULES: dict[str, tuple[Rule, ...]] = {
    "square": (lambda g, out, x: 2 * g * x,),
    "sqrt": (lambda g, out, x: g / (2 * out),),
    "arctan": (lambda g, out, x: g / (1 + x**2),),
    "arcsinh": (lambda g, out, x: g / np.sqrt(1 + x**2),),
    "arctan2": (
        lambda g, out, y, x: g * x / (x**2 + y**2),
        lambda g, out, y, x: -g * y / (x**2 + y**2),
    ),
    "hypot": (lambda g, out, a, b: g * a / out, lambda g, out, a, b: g * b / out),
    "power": (
        lambda g, out, a, b: g * b * a ** (b - 1),
        lambda g, out, a, b: g * out * np.log(a),
    ),
    "logaddexp": (
        lambda g, out, a, b: g * np.exp(a - out),
        lambda g, out, a, b: g * np.exp(b - out),
    ),
    "logaddexp2": (
        lambda g, out, a, b: g * np.exp2(a - out),
        lambda g, out, a, b: g * np.exp2(b - out),
    ),
    "erf": (lambda g, out, x: 2 / math.sqrt(math.pi) * g * np.exp(-(x**2)),),
    "relu": (lambda g, out, x: g * (x > 0),),
    "leaky_relu": (lambda g, out, x, slope: g * np.where(x > 0, 1, slope),),
    "elu": (lambda g, out, x, alpha: g * np.where(x > 0, 1, alpha * np.exp(x)),),
    "silu": (lambda g, out, x: g * (sigmoid(x) + out * (1 - sigmoid(x))),),
    "gelu": (_gelu,),
    "gelu_tanh": (_gelu_tanh,),
    "maximum": (lambda g, out, a, b: g * (a > b), lambda g, out, a, b: g * (b > a)),
    "minimum": (lambda g, out, a, b: g * (a < b), lambda g, out, a, b: g * (b < a)),
    "max": (_extreme,),
    "min": (_extreme,),
    "prod": (lambda g, out, x, axis, keepdims: _beside(g * out, axis, keepdims) / x,),
    "det": (lambda g, out, a: _beside(g * out, (-2, -1), False) * np.linalg.inv(a).mT,),
    "slogdet": (lambda g, out, a: _beside(g, (-2, -1), False) * np.linalg.inv(a).mT,),
    "log_softmax": (
        lambda g, out, x, axis: g - softmax(x, axis) * np.sum(g, axis=axis, keepdims=True),
    ),
    "norm": (_norm,),
    "std": (_std,),
    "var": (_var,),
    "bce": (
        lambda g, out, p, y: g * (p - y) / (p * (1 - p)),
        lambda g, out, p, y: g * (np.log(1 - p) - np.log(p)),
    ),
}

# The rules of a @ b, by the number of axes of each.
_PRODUCTS: dict[tuple[int, ...], tuple[Rule, ...]] = {
    (1, 1): (lambda g, out, a, b: g * b, lambda g, out, a, b: g * a),
    (1, 2): (lambda g, out, a, b: b @ g, lambda g, out, a, b: np.outer(a, g)),
    (2, 1): (lambda g, out, a, b: np.outer(g, b), lambda g, out, a, b: a.T @ g),
}
_BATCH = (lambda g, out, a, b: g @ b.T,)
_LINEAR = (lambda g, out, x, weight: g @ weight, lambda g, out, x, weight: np.outer(g, x))


def textbook_rule(node: Node, position: int) -> Rule | None:
    rules, axes = _RULES.get(op_name(node)), tuple(map(np.ndim, node.inputs))
    if node.op is matmul_transposed:
        rules = _LINEAR if axes == (1, 2) or position == 0 else None
    elif op_name(node) == "absolute" and np.iscomplexobj(node.inputs[0]):
        rules = (lambda g, out, z: g * z / out,)
    elif op_name(node) == "matmul":
        rules = _PRODUCTS.get(axes) or (_BATCH if axes[1] == 2 and position == 0 else None)
    return rules[position] if rules else None


def agree(a: Array, b: Array) -> bool:
    """Whether two gradients are the same but for rounding."""
    tolerance = float(np.clip(1000 * np.finfo(np.result_type(b)).eps, 1e-10, 0.01))
    slack = tolerance / 10 * float(np.max(np.abs(b), where=np.isfinite(b), initial=0))
    return np.shape(a) == np.shape(b) and np.allclose(a, b, tolerance, slack, equal_nan=True)


class CrossEntropy(NamedTuple):
    """A loss whose gradient is (a − y) / n, where a is the softmax or the sigmoid of the logits.

    `ops` lead from the logits to the loss. `output` is the first of them, if that computes a.
    """

    logits: Node
    output: Node | None
    target: Node
    n: int
    is_binary: bool
    ops: list[Node]

    @property
    def axis(self) -> int:
        """That of the classes."""
        return min(1, self.logits.value.ndim - 1)

    def probabilities(self, logits: Any) -> Any:  # an array, or a symbol for one
        if self.is_binary:
            return sigmoid(logits)
        options = {"axis": self.axis} if logits.ndim > 2 else {}
        return apply("softmax", softmax, [logits], options)


def cross_entropies(graph: Graph) -> Iterator[CrossEntropy]:
    calls = defaultdict(list)
    for node in graph.ops:
        if is_function(node.scope) and "cross_entropy" in node.scope[1]:
            calls[id(node.scope)].append(node)
    for ops in calls.values():
        yield from [loss for loss in _readings(graph, ops) if _is_right(graph, loss)][:1]


def _readings(graph: Graph, ops: list[Node]) -> Iterator[CrossEntropy]:
    """The ways in which the ops of one call of a loss might be such a loss."""
    outside = [x for node in ops for x in graph.operands[node] if x not in ops]
    logits, output = next(x for x in outside if x.tracks), None
    name = ops[0].scope[1]
    if name == "binary_cross_entropy" and op_name(logits) == "sigmoid":
        logits, output, ops = graph.operands[logits][0], logits, [logits, *ops]
    is_only_use = all(user in ops for x in [logits, *ops[:-1]] for user, _ in graph.uses[x])
    if not is_only_use or ops[-1].value.ndim or not {logits, ops[-1]} <= graph.gradients.keys():
        return
    shape, is_binary = logits.value.shape, name != "cross_entropy"
    count = math.prod(shape) // (1 if is_binary else shape[min(1, len(shape) - 1)])
    for target in outside:
        if not target.tracks and target.value.shape == shape:
            yield from (CrossEntropy(logits, output, target, n, is_binary, ops) for n in (count, 1))


def _is_right(graph: Graph, loss: CrossEntropy) -> bool:
    """a and y are at most 1, so rounding is judged beside 1, however small their difference is."""
    with np.errstate(all="ignore"):
        error = value_of(loss.probabilities(loss.logits.value)) - loss.target.value
        found = graph.gradients[loss.logits] * loss.n / graph.gradients[loss.ops[-1]]
    return bool(np.abs(found - error).max(initial=0) <= 100 * np.finfo(found.dtype).eps)
