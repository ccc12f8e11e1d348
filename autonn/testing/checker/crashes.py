"""Words for a user's rule or forward function that raises."""

import re
import sysconfig
import traceback
from pathlib import Path

from autonn.core.backward import backpropagate
from autonn.core.node import Node
from autonn.core.types import Array, Shape
from autonn.testing.verdict import VERDICTS, BrokenRule, ChangedInPlace, GradientMismatch

_LIBRARIES = [
    Path(__file__).parents[2],
    *(Path(sysconfig.get_path(x)) for x in ("stdlib", "purelib")),
]
# How autonn, PyTorch and JAX say that a gradient has one shape and its operand another.
_SHAPE = r"[(\[]([\d, ]*)[)\]]"
_WRONG_SHAPE = re.compile(rf"(?:returned shape|- got|produced an output of).*?{_SHAPE}.*?{_SHAPE}")


def run_backward(root: Node, seed: Array) -> dict[Node, Array]:
    """The gradient of each node, youngest first. A rule that raises is a verdict on that rule."""
    arrived: dict[Node, Array] = {}
    try:
        for node, gradient in backpropagate(root, seed):
            arrived[node] = gradient
    except VERDICTS:
        raise
    except Exception as error:
        op = next(reversed(arrived)).op  # a node is yielded before its rules run
        raise crash_verdict(f"The rule of {op.name if op else 'an op'}", error) from error
    return arrived


def crash_verdict(who: str, error: Exception) -> GradientMismatch:
    words = f"{who} fails with {describe_error(error)}"
    if "read-only" in str(error):
        cause = "It changes g or an input in place. Write x = x + 1, not x += 1, or copy first."
        return ChangedInPlace(f"{words}\nLikely cause: {cause}")
    if isinstance(error, TypeError) and "positional argument" in str(error):
        words += "\nAn Op calls rule(g, out, *operands), and from_pair calls backward(g, cache)."
    if shapes := _WRONG_SHAPE.search(str(error)):
        found, wanted = (tuple(map(int, re.findall(r"\d+", text))) for text in shapes.groups())
        words += _shape_cause(found, wanted)
    return BrokenRule(words)


def describe_error(error: BaseException) -> str:
    """The error, and the user's line that raised it, since a verdict comes with no traceback."""
    origin = error.__cause__ or error
    frames = [(frame, Path(frame.filename)) for frame in traceback.extract_tb(origin.__traceback__)]
    own = [
        f"\n  {path.name}:{frame.lineno}: {frame.line}".rstrip(": ")
        for frame, path in frames
        if frame.line and not any(map(path.is_relative_to, _LIBRARIES))
    ]
    return f"{type(error).__name__}: {error}{''.join(own[-1:])}"


def _shape_cause(found: Shape, wanted: Shape) -> str:
    lengths, wanted_lengths = ([n for n in shape if n != 1] for shape in (found, wanted))
    remaining = iter(lengths)
    if len(found) == len(wanted) and found != wanted and sorted(found) == sorted(wanted):
        return "\nLikely cause: The gradient is transposed."
    if lengths == wanted_lengths:
        return "\nLikely cause: An axis of length 1 is extra or missing. See keepdims=."
    if all(length in remaining for length in wanted_lengths):
        return "\nLikely cause: A sum over the batch, or over a broadcast axis, is missing."
    return ""
