"""Mistakes that make no NaN and raise no error, found from the graph alone."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from autonn.core.node import Node
from autonn.viz.diagnosis import remedies
from autonn.viz.diagnosis.units import units_of, weight_behind, weight_position
from autonn.viz.graph.recorded import Graph, op_name
from autonn.viz.graph.summaries import number

FAR_APART = 500  # a thousandfold, less what a sample of two features can be off by
FEWEST_VALUES = 4  # of a feature, for its scale to be known
_LAYERS_WITH_OWN_WIRING = ("RNN", "GRU", "LSTM", "Attention")


class Mistake(NamedTuple):
    node: Node
    words: str
    remedy: str


def mistakes(graph: Graph) -> list[Mistake]:
    """Each is given once, even if a loop repeats it."""
    checks = (_squashed_logits, _softmax_axis, _stacked_linear, _square_broadcast, _input_scales)
    found = [x for node in graph.ops for check in checks if (x := check(graph, node))]
    found += _unused_parameters(graph)
    return list({mistake.words: mistake for mistake in reversed(found)}.values())[::-1]


def _squashed_logits(graph: Graph, node: Node) -> Mistake | None:
    """cross_entropy begins with a log_softmax, and the binary loss with softplus(−z)."""
    if op_name(node) not in ("log_softmax", "softplus"):
        return None
    operand, loss = graph.operands[node][0], "cross_entropy or log_softmax"
    if op_name(node) == "softplus":
        if op_name(operand) not in ("negative", "neg"):
            return None
        operand, loss = graph.operands[operand][0], "binary_cross_entropy_with_logits"
    source = _before(graph, operand, _only_moves)
    if op_name(source) not in ("softmax", "sigmoid"):
        return None
    words = f"{_title(graph, source)} comes before {loss}, which takes logits."
    return Mistake(source, f"A {words}", remedies.SQUASHED.format(op=op_name(source)))


def _softmax_axis(graph: Graph, node: Node) -> Mistake | None:
    if op_name(node) not in ("softmax", "log_softmax") or _has_own_wiring(node):
        return None
    axes, shape, title = node.params["axis"], node.value.shape, _title(graph, node)
    if len(axes) != 1:
        return None
    if shape[axes[0]] == 1:
        words = f"A {title} runs over an axis of length 1, in {shape}, so its result is constant."
        return Mistake(node, words, remedies.LONE_SOFTMAX)
    # Over a middle axis, such as time, it may be meant as attention.
    units = units_of(graph, _before(graph, graph.operands[node][0], _is_activation))
    if not (units and units.numbers.any() and (len(shape) == 2 or axes == (0,))):
        return None
    if np.ptp(units.numbers, axes[0]).any():  # it runs over the units, as it should
        return None
    words = f"A {title} runs over axis {axes[0]} of {shape}, which holds the batch."
    return Mistake(node, words, remedies.BATCH_SOFTMAX)


def _stacked_linear(graph: Graph, node: Node) -> Mistake | None:
    def is_between(step: Node) -> bool:
        is_linear = op_name(step) == "dropout" or _is_bias(graph, step) or _only_moves(step)
        return is_linear and len(graph.uses[step]) == 1

    position = _trained_matrix(graph, node)
    if position is None:
        return None
    first = _before(graph, graph.operands[node][1 - position], is_between)
    first_position = _trained_matrix(graph, first)
    if first_position is None or len(graph.uses[first]) > 1:
        return None
    weights = graph.operands[first][first_position], graph.operands[node][position]
    if weight_behind(graph, weights[0]) is weight_behind(graph, weights[1]):  # a recurrence
        return None
    names = [graph.module_title(x.scope) for x in (first, node) if x.scope]
    which = f", {' and '.join(names)}," if len(set(names)) == 2 else ""
    return Mistake(node, f"Two linear layers{which} have nothing between them.", remedies.STACKED)


def _square_broadcast(graph: Graph, node: Node) -> Mistake | None:
    operands = graph.operands[node]
    if not (node.op and node.op.kind == "elementwise" and len(operands) == 2):
        return None
    row, column = sorted(operands, key=lambda operand: np.ndim(operand.value))
    n = np.size(row.value)
    if n < 2 or (row.value.shape, column.value.shape) != ((n,), (n, 1)):
        return None
    # x[:, None] - y, and anything of x with itself, ask for all pairs.
    is_meant = op_name(column) == "slice" and graph.operands[column][0].value.ndim == 1
    is_meant = is_meant or _before(graph, row, _only_moves) is _before(graph, column, _only_moves)
    if is_meant or not _is_summed_into_result(graph, node):
        return None
    words = f"In {_title(graph, node)}, shapes ({n},) and ({n}, 1) broadcast to ({n}, {n})."
    return Mistake(node, words, remedies.BROADCAST)


def _is_summed_into_result(graph: Graph, node: Node) -> bool:
    """Whether only elementwise ops, sums and means lead from `node` to a single number."""
    while node.value.size > 1:
        users = (user for user, _ in graph.uses[node] if user.op)
        following = [x for x in users if op_name(x) in ("sum", "mean", "mse") or _is_elementwise(x)]
        if not following:
            return False
        node = following[0]
    return True


def _input_scales(graph: Graph, node: Node) -> Mistake | None:
    position = weight_position(graph, node) if op_name(node) == "matmul" else None
    if position is None:
        return None
    source = _before(graph, graph.operands[node][1 - position], lambda x: op_name(x) == "astype")
    if source.op or source.value.ndim < 2 or not source.value.size:
        return None
    data = source.value.mT if position == 0 else source.value
    features = np.abs(data.reshape(-1, data.shape[-1])).astype(float)
    # Zeros do not count, since a rare word or an edge pixel is not on a small scale.
    counts = np.count_nonzero(features, axis=0)
    known = np.flatnonzero(counts >= FEWEST_VALUES)
    scales = features.sum(axis=0)[known] / counts[known]
    if not (known.size and FAR_APART * scales.min() <= scales.max() < np.inf):
        return None
    small, large = (
        f"feature {known[i]} is about {number(scales[i], 2)}"
        for i in (scales.argmin(), scales.argmax())
    )
    return Mistake(
        node, f"The inputs' scales differ widely: {small}, and {large}.", remedies.SCALES
    )


def _unused_parameters(graph: Graph) -> Iterator[Mistake]:
    reached = {id(leaf.owner()) for leaf in graph.leaves if leaf.owner and leaf in graph.gradients}
    for model in graph.models:
        parameters = model.named_parameters()
        unused = [path for path, x in parameters if x.requires_grad and id(x) not in reached]
        if unused:
            listed = ", ".join(unused[:5]) + ", …" * (len(unused) > 5)
            words = f"No gradient reaches {listed}: the result is not computed from them."
            yield Mistake(graph.root, words, remedies.UNUSED)


def _before(graph: Graph, node: Node, is_passed: Callable[[Node], bool]) -> Node:
    """The first value, going back, that was not made by one of those ops."""
    while node.op and is_passed(node):
        operands = graph.operands[node]
        node = operands[weight_position(graph, node) == 0] if len(operands) == 2 else operands[0]
    return node


def _only_moves(node: Node) -> bool:
    return bool(node.op and (node.op.view or op_name(node) in ("astype", "copy")))


def _is_elementwise(node: Node) -> bool:
    return bool(node.op and node.op.kind == "elementwise")


def _is_activation(node: Node) -> bool:
    return op_name(node) in ("relu", "tanh", "sigmoid", "leaky_relu", "gelu", "silu", "elu")


def _is_bias(graph: Graph, node: Node) -> bool:
    position = weight_position(graph, node) if op_name(node) == "add" else None
    return (
        position is not None and sum(n > 1 for n in graph.operands[node][position].value.shape) < 2
    )


def _trained_matrix(graph: Graph, node: Node) -> int | None:
    """If `node` is a product with a matrix that learns, which operand that is."""
    if op_name(node) != "matmul" or _has_own_wiring(node):
        return None
    position = weight_position(graph, node)
    weight = None if position is None else graph.operands[node][position]
    return position if weight and weight.tracks and weight.value.ndim == 2 else None


def _has_own_wiring(node: Node) -> bool:
    """Whether it lies in a layer that projects its input, and picks its axes, on purpose."""
    scope = node.scope
    while scope and not any(word in scope[1] for word in _LAYERS_WITH_OWN_WIRING):
        scope = scope[0]
    return bool(scope)


def _title(graph: Graph, node: Node) -> str:
    return op_name(node) + (f" in {graph.module_title(node.scope)}" if node.scope else "")
