"""`remat`: computing a function's inner values again, in place of keeping them."""

from functools import partial
from typing import Any

from autonn.core.access import tracks, value_of
from autonn.core.context import context
from autonn.core.node import history, next_serial
from autonn.core.op import Op
from autonn.core.tensor import Tensor, node_of
from autonn.transforms.graph import recorded, together
from autonn.transforms.running import Transformed, transforming
from autonn.transforms.structure import Function, Tree, leaves, rebuild
from autonn.transforms.tape import Recorder, Tape, pull, unless_unused


def remat(f: Function) -> Function:
    """`f`, but its inner values are computed again in the backward pass, and not kept till then.

    `f` itself runs once. Its ops run twice, with the same random draws.

    >>> block = an.remat(lambda x: np.sin(np.sin(x)))
    >>> an.grad(lambda x: block(block(x)))(0.0)
    np.float64(1.0)
    """
    return Transformed("remat", _remat, f)


def _forward(*operands: Any, tape: Tape) -> tuple[Any, ...]:
    return tuple(tape.play(operands)[0])


def _backward(g: Any, out: Any, *operands: Any, tape: Tape) -> tuple[Any, ...]:
    play, seeds = partial(_forward, tape=tape), list(map(unless_unused, g))
    return tuple(pull(play, operands, tape.count_tracking, seeds, expected=out))


remat_op = Op("remat", _forward, backward=_backward, complex=True)


def _remat(f: Function, /, *args: Tree, **kwargs: Tree) -> Tree:
    start = next_serial()
    with transforming:
        tree = f(*args, **kwargs)
    outputs = list({id(x): x for x in leaves(tree) if _is_computed(x, start)}.values())
    if not (outputs and context.recording):
        return tree
    nodes = [
        node for node in history(together(outputs), start)[:-1] if node.op and node.serial > start
    ]
    recorder = Recorder([], nodes, outputs)
    values = tuple(map(value_of, outputs))
    results = recorded(remat_op, recorder.operands(), {"tape": recorder.tape}, values)
    new = {
        id(old): x.named(old.name) if old.name else x
        for old, x in zip(outputs, results, strict=True)
    }
    return rebuild(tree, (new.get(id(leaf), leaf) for leaf in leaves(tree)))


def _is_computed(leaf: object, start: int) -> bool:
    """Whether this tracks, and is more than a view of something older, which it must stay."""
    node = node_of(leaf) if isinstance(leaf, Tensor) and tracks(leaf) else None
    while node and node.op and node.op.view and node.serial > start:
        node = node.sources[0]
    return bool(node and node.op and node.serial > start)
