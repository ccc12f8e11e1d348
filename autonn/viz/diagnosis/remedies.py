"""What to try, for each thing that `diagnose` can find."""

import numpy as np

from autonn.viz.diagnosis.flaws import Flaw
from autonn.viz.graph.recorded import Graph, op_name
from autonn.viz.graph.summaries import is_finite

VANISHES = "Try relu, larger initial weights, normalisation, or skip connections."
FORGETS = "If the early passes matter, use fewer, or an LSTM or GRU with a larger forget bias."
EXPLODES = "Try smaller initial weights, normalisation, or optim.clip_grad_norm."
NO_GRADIENT = "Look for dead units, weights that are all 0, or an op such as round or sign."
DEAD = "Dead units do not learn. Try a lower learning rate, scaled inputs, or leaky_relu."
SATURATED = "Saturated units learn slowly. Scale the inputs, or start from smaller weights."
FEW_IDLE = "That is no cause for alarm: healthy networks have some too."

SQUASHED = "The loss squashes its input itself. Remove the {op}, and apply it only to predict."
LONE_SOFTMAX = "For one score, use a sigmoid. Otherwise pass the axis of the classes."
BATCH_SOFTMAX = "The samples then compete with each other. Pass the axis of the classes."
STACKED = "Together they are one linear layer. Put an activation, such as ReLU, between them."
BROADCAST = "Every prediction meets every target. Give both one shape, with .ravel() or [:, None]."
SCALES = "No learning rate suits both. Standardise the inputs: (x - x.mean(0)) / x.std(0)."
UNUSED = "Look for a layer that forward never calls, or for .detach(), .numpy() or no_grad()."

_LOG = "keep its operand above 0. For logits, use cross_entropy or log_softmax."
_ROOT = "keep its operand above 0, as in np.sqrt(np.maximum(x, 1e-12))."
_DIVISION = "keep the divisor away from 0, as in a / (b + 1e-12)."
_OVERFLOW = "subtract the maximum first, or use softmax, logsumexp or softplus, which do."
_ARC = "clip its operand to just inside ±1."
_BY_OP = {
    **dict.fromkeys(("log", "log2", "log10"), _LOG),
    **dict.fromkeys(("sqrt", "cbrt"), _ROOT),
    **dict.fromkeys(("divide", "reciprocal", "remainder"), _DIVISION),
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh"), _OVERFLOW),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), _ARC),
    **dict.fromkeys(("softmax", "log_softmax"), "leave at least one entry of each row unmasked."),
    **dict.fromkeys(("inv", "solve", "cholesky"), "add a small multiple of np.eye to the matrix."),
    "no_slope_where": "a factorisation has no derivative at repeated or zero eigenvalues, singular "
    "values or pivots. Move the matrix a little.",
    "log1p": "keep its operand above −1.",
    "arccosh": "keep its operand above 1.",
    "power": "a fractional or negative power needs a base above 0, and a high one overflows.",
}


def for_flaw(graph: Graph, flaw: Flaw) -> str:
    if flaw.kind == "given" and flaw.operand and flaw.operand.tracks:
        return "an earlier step spoilt it. Restart with a lower learning rate, or clip gradients."
    if flaw.kind == "given":
        return "find those entries with np.isfinite, and drop or fill them before training."
    values = [x.value for x in graph.operands[flaw.op]]
    if flaw.kind != "sum" and op_name(flaw.op) in _BY_OP:
        return _BY_OP[op_name(flaw.op)]
    if not all(map(is_finite, values)):
        return "mask with a large finite number, such as −1e9, or use np.where in place of −inf."
    if any(value.size == 0 for value in values):
        return "an operand is empty. Check the batch, slice or mask that it came from."
    if flaw.kind != "made":
        values.append(graph.gradients[flaw.op])
    # Overflow needs a factor near the square root of the largest number, or above it.
    large = float(np.finfo(flaw.value.dtype).max) ** 0.25
    if any(np.abs(value).max() > large for value in values):
        return "the numbers are too large. Lower the learning rate, scale the data, or use float64."
    if flaw.kind == "made":
        return "keep its operands within the range where it is defined."
    return "its slope is not finite here. Move its operands a little, or guard its rule there."
