"""Seven layers with backward passes by hand, and the mistakes that people make in them.

Each is written once for NumPy, PyTorch and JAX: `xp` is the library. `bug` names a mistake, or is
None for the right rule.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from hypothesis import strategies as st

from autonn.testing import from_pair, strategies

EPS = 1e-5


def softmax(xp, x):
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    s = e / e.sum(axis=-1, keepdims=True)
    return s, s


def softmax_backward(xp, bug, g, s):
    if bug == "only the Jacobian's diagonal":
        return (g * s * (1 - s),)
    if bug == "g ignored":
        return (s * (1 - s),)
    total = (g * s).sum(axis=0 if bug == "sum over the wrong axis" else -1, keepdims=True)
    total = total / s.shape[-1] if bug == "mean in place of sum" else total
    return (s * (total - g) if bug == "sign" else s * (g - total),)


def norm(axis, xp, x, gamma, beta):
    centred = x - x.mean(axis=axis, keepdims=True)
    variance = (centred**2).mean(axis=axis, keepdims=True)
    normal = centred / xp.sqrt(variance + EPS)
    return gamma * normal + beta, (x, normal, variance, gamma)


def norm_backward(axis, xp, bug, g, cache):
    x, normal, variance, gamma = cache
    axis = 1 - axis if bug == "means over the wrong axis" else axis
    count = x.shape[axis] - (bug == "n - 1 in place of n" and x.shape[axis] > 1)
    d = g if bug == "gamma forgotten" else g * gamma
    through_mean = d.mean(axis=axis, keepdims=True)
    through_variance = normal * (d * normal).sum(axis=axis, keepdims=True) / count
    if bug != "statistics taken as constants":
        d = d - through_mean - through_variance * (bug != "variance taken as a constant")
    eps = {"eps of 1e-8 in backward": 1e-8, "eps outside the root": 0}.get(bug, EPS)
    dx = d / (xp.sqrt(variance + eps) + EPS * (bug == "eps outside the root"))
    products = g * (x if bug == "x in place of its normal form" else normal)
    dgamma = products[0] if bug == "no sum over the batch" else products.sum(axis=0)
    return dx, dgamma, g.mean(axis=0) if bug == "bias averaged" else g.sum(axis=0)


TAPS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def patch(x, i, j):
    return x[:, :, i : x.shape[2] - 1 + i, j : x.shape[3] - 1 + j]


def padded(xp, x):
    for axis, zeros in ((2, lambda x: 0 * x[:, :, :1]), (3, lambda x: 0 * x[:, :, :, :1])):
        x = xp.concatenate([zeros(x), x, zeros(x)], axis=axis)
    return x


def conv(xp, x, w, b):
    out = sum(xp.einsum("nchw,oc->nohw", patch(x, i, j), w[:, :, i, j]) for i, j in TAPS)
    return out + b[:, None, None], (x, w)


def conv_backward(xp, bug, g, cache):
    x, w = cache
    flipped = w if bug == "kernel not flipped" else xp.flip(w, (2, 3))
    formula = "nohw,co->nchw" if bug == "channels transposed" else "nohw,oc->nchw"
    dx = sum(xp.einsum(formula, patch(padded(xp, g), i, j), flipped[:, :, i, j]) for i, j in TAPS)
    rows = slice(-1, None) if bug == "only the last sample in dw" else slice(None)
    taps = [xp.einsum("nohw,nchw->oc", g[rows], patch(x[rows], i, j)) for i, j in TAPS]
    dw = xp.stack(taps, axis=-1).reshape(w.shape)
    dw = xp.flip(dw, (2, 3)) if bug == "dw flipped" else dw
    return dx, dw, g.sum(axis=(0, 2, 3)) / (len(g) if bug == "bias averaged" else 1)


def attention(xp, q, k, v):
    p = softmax(xp, q @ k.T / q.shape[1] ** 0.5)[0]
    return p @ v, (q, k, v, p)


def attention_backward(xp, bug, g, cache):
    q, k, v, p = cache
    [scores] = softmax_backward(xp, bug, g @ v.T, p)
    scores = scores if bug == "scale forgotten" else scores / q.shape[1] ** 0.5
    dk = (scores if bug == "scores not transposed in dk" else scores.T) @ q
    return scores @ k, dk, (p if bug == "weights not transposed in dv" else p.T) @ g


def lstm(xp, x, h, c, w):
    joined, n = xp.concatenate([x, h], axis=1), h.shape[1]
    z = joined @ w
    i, f, o = ((1 + xp.tanh(z[:, k * n : (k + 1) * n] / 2)) / 2 for k in (0, 1, 3))
    u = xp.tanh(z[:, 2 * n : 3 * n])
    new_c = f * c + i * u
    return (o * xp.tanh(new_c), new_c), (joined, c, w, i, f, u, o, new_c)


def lstm_backward(xp, bug, g, cache):
    (dh, later), (joined, c, w, i, f, u, o, new_c) = g, cache
    squashed = xp.tanh(new_c)
    dc = dh * o * (1 - (new_c if bug == "tanh' of c, not of tanh c" else squashed) ** 2)
    dc = dc if bug == "the next step's dc dropped" else dc + later
    gates = [
        dc * u * i * (1 - i),
        dc * (new_c if bug == "new c in the forget gate" else c) * f * (1 - f),
        dc * i * (u * (1 - u) if bug == "sigmoid' for the candidate" else 1 - u**2),
        dh * squashed * o * (1 - o),
    ]
    order = (0, 1, 3, 2) if bug == "gates in another order" else range(4)
    dz = xp.concatenate([gates[k] for k in order], axis=1)
    inputs, n = dz @ w.T, c.shape[1]
    return inputs[:, :-n], inputs[:, -n:], dc * f, joined.T @ dz


def pool(xp, x):
    windows = x.reshape(len(x), -1, 2)
    return xp.amax(windows, axis=2), windows


def pool_backward(xp, bug, g, windows):
    ranked = abs(windows) if bug == "largest in size wins" else windows
    is_top = ranked == xp.amax(ranked, axis=2, keepdims=True)
    if bug != "every tied element gets it all":
        is_top = is_top & (xp.cumsum(is_top, axis=2) == 1)
    if bug == "negative maxima get nothing":
        is_top = is_top & (windows > 0)
    spread = g[:, :, None] * (xp.ones_like(windows) / 2 if bug == "spread evenly" else is_top)
    return (spread.reshape(len(g), -1),)


class Layer(NamedTuple):
    forward: Callable
    backward: Callable
    shapes: Callable  # of the inputs, from two sizes
    bugs: list[str]

    def operands(self):
        sizes = st.integers(1, 3)
        return st.builds(self.shapes, sizes, sizes).flatmap(
            lambda shapes: st.tuples(*map(strategies.tensors, shapes))
        )

    def as_pair(self, xp, bug):
        return functools.partial(self.forward, xp), functools.partial(self.backward, xp, bug)

    def as_op(self, xp, bug):
        return from_pair(*self.as_pair(xp, bug))


def normalising(axis, bugs):
    forward, backward = functools.partial(norm, axis), functools.partial(norm_backward, axis)
    return Layer(forward, backward, lambda n, d: [(n, d), (d,), (d,)], bugs)


LAYERS = {
    "softmax": Layer(softmax, softmax_backward, lambda n, d: [(n, d)], [
        "only the Jacobian's diagonal", "g ignored", "sum over the wrong axis",
        "mean in place of sum", "sign",
    ]),
    "batch norm": normalising(0, [
        "statistics taken as constants", "variance taken as a constant", "n - 1 in place of n",
        "eps of 1e-8 in backward", "x in place of its normal form", "bias averaged",
    ]),
    "layer norm": normalising(1, [
        "means over the wrong axis", "gamma forgotten", "no sum over the batch",
        "eps outside the root",
    ]),
    "convolution": Layer(conv, conv_backward, lambda n, d: [(n, d, 3, 2), (d, d, 2, 2), (d,)], [
        "kernel not flipped", "channels transposed", "only the last sample in dw", "dw flipped",
        "bias averaged",
    ]),
    "attention": Layer(attention, attention_backward, lambda n, d: [(n, d)] * 3, [
        "scale forgotten", "scores not transposed in dk", "weights not transposed in dv",
        "only the Jacobian's diagonal",
    ]),
    "LSTM cell": Layer(lstm, lstm_backward, lambda n, d: [(n, d)] * 3 + [(2 * d, 4 * d)], [
        "the next step's dc dropped", "tanh' of c, not of tanh c", "new c in the forget gate",
        "sigmoid' for the candidate", "gates in another order",
    ]),
    "max pooling": Layer(pool, pool_backward, lambda n, d: [(n, 2 * d)], [
        "every tied element gets it all", "spread evenly", "largest in size wins",
        "negative maxima get nothing",
    ]),
}  # fmt: skip
WRONG_RULES = [(name, bug) for name, layer in LAYERS.items() for bug in layer.bugs]
