"""Attention: each query takes a weighted mean of the values whose keys its mask lets it see."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.types import Array, Operand, Shape, Value
from autonn.nn.base import (
    Layer,
    Result,
    broadcasts_to,
    checked_layout,
    converted,
    draw_uniform,
    fraction,
    labelled,
    new_parameter,
    one_box,
    require_flags,
    shape_error,
    taken,
)
from autonn.nn.layers import Linear, dropout, linear
from autonn.ops.activations import softmax
from autonn.ops.compose import plain, real
from autonn.ops.elementwise import cast, widened, zero_where
from autonn.ops.piecewise import where

# Masks


class _Mask(NamedTuple):
    """Both parts broadcast to the scores, which are (..., queries, keys)."""

    allowed: Array | None = None  # None allows everything
    term: Value | None = None  # to add to the scores

    def joined(self, other: _Mask) -> _Mask:
        (a, s), (b, t) = self, other
        return _Mask(
            a if b is None else b if a is None else a & b,
            s if t is None else t if s is None else s + t,
        )


def _read_mask(name: str, mask: Value, true_allows: bool) -> _Mask:
    values = plain(mask)
    if values.dtype.kind == "f":
        return _Mask(values != -np.inf, mask)
    if values.dtype.kind != "b":
        verdict = "allowed" if true_allows else "forbidden"
        raise TypeError(
            f"{name} holds booleans, or floats to add to the scores, but has dtype {values.dtype}. "
            f"Use .astype(bool), with True where attention is {verdict}."
        )
    return _Mask(values if true_allows else ~values)


def _causal_mask(is_causal: bool | None, scores: Shape) -> _Mask:
    return _Mask(np.tri(*scores[-2:], dtype=np.bool) if is_causal else None)


# A forbidden key gets a weight of 0, but 0 × NaN is NaN, in the result and in the gradients. So
# under a mask, tokens that hold NaN or inf become zeros, and NaN is put back afterwards for just
# the queries that did see one.


def _cleaned(tokens: Value) -> tuple[Value, Array]:
    """(..., time, features) with zeros for the broken tokens, and which those are: (..., time)."""
    is_bad = ~np.isfinite(plain(tokens))
    if _is_known_false(is_bad):
        return tokens, np.zeros(tokens.shape[:-1], bool)
    is_broken = np.any(is_bad, axis=-1)
    return zero_where(tokens, is_broken[..., None]), is_broken


def _is_known_false(flags: Array) -> bool:
    """Whether no flag is set. Those of a traced call cannot be looked at."""
    return type(flags) is np.ndarray and not np.count_nonzero(flags)


def _spoiled_queries(allowed: Array, queries: Array, keys: Array, values: Array) -> Array:
    """Given which tokens are broken: the queries that are broken, or see a key or value that is."""
    keys = keys | values
    if _is_known_false(keys):
        return queries
    return queries | (allowed & keys[..., None, :]).any(axis=-1)


def _with_nan(rows: Value, is_spoiled: Array) -> Value:
    if _is_known_false(is_spoiled):
        return rows
    return rows * np.where(is_spoiled, np.nan, 1).astype(rows.dtype)[..., None]


# Attention itself


def _each(function: Callable[[Any], Result], inputs: Sequence[Operand]) -> list[Result]:
    """`function` of the query, the key and the value. In self-attention, these are all one."""
    query, key, value = inputs
    return [function(query)] * 3 if query is key is value else list(map(function, inputs))


def _attend(
    query: Value, key: Value, value: Value, mask: _Mask, scale: float, dropout_p: float
) -> tuple[Value, Value]:
    """The result and the weights. In float16 the scores would overflow, so they are float32."""
    q, k, v = (widened(x) for x in (query, key, value))
    scores = labelled((q * scale) @ k.mT, "S")
    if mask.term is not None:
        scores = scores + cast(mask.term, scores.dtype)
    if mask.allowed is not None:
        scores = where(mask.allowed, scores, -math.inf)
    weights = dropout(labelled(softmax(scores), "A"), dropout_p)
    return cast(labelled(weights @ v, "O"), query.dtype), cast(weights, query.dtype)


def _shape_of_scores(query: Shape, key: Shape, value: Shape) -> Shape:
    shapes = query, key, value
    if min(map(len, shapes)) >= 2 and key[-2:] == (value[-2], query[-1]):
        with contextlib.suppress(ValueError):
            return (*np.broadcast_shapes(*(shape[:-2] for shape in shapes)), query[-2], key[-2])
    expected = "(..., queries, features), (..., keys, features) and (..., keys, any)"
    got, role = f"{query}, {key} and {value}", "a query, a key and a value"
    raise shape_error("scaled_dot_product_attention", expected, got, role)


@one_box
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Value:
    """`softmax(query @ key.mT * scale) @ value`, where `scale` defaults to 1/√features.

    The last two axes are (time, features). `attn_mask` is True where attention is allowed, or is
    floats to add to the scores. With `is_causal`, query i sees the keys up to i. A forbidden key
    and its value count for nothing, even if they hold NaN.

    >>> same, values = np.ones((2, 4)), an.Tensor([[1.0], [3.0]])
    >>> nn.scaled_dot_product_attention(same, same, values, is_causal=True).tolist()
    [[1.0], [2.0]]
    """
    q = real(query)
    k, v = converted(key, q.dtype), converted(value, q.dtype)
    shape = _shape_of_scores(q.shape, k.shape, v.shape)
    mask = _causal_mask(is_causal, shape)
    if attn_mask is not None:
        given = taken(attn_mask)
        if not broadcasts_to(shape, given.shape):
            expected = f"{shape}, or one that broadcasts to it"
            raise shape_error("scaled_dot_product_attention", expected, given.shape, "a mask")
        mask = mask.joined(_read_mask("attn_mask", given, true_allows=True))
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    if mask.allowed is None:
        return _attend(q, k, v, mask, scale, dropout_p)[0]
    (q, k, v), broken = zip(*_each(_cleaned, (q, k, v)), strict=True)
    out, _ = _attend(q, k, v, mask, scale, dropout_p)
    return _with_nan(out, _spoiled_queries(mask.allowed, *broken))


class MultiheadAttention(Layer):
    """Projects its inputs into `num_heads` heads, attends in each, and mixes the heads' results.

    With `batch_first` each input is (batch, time, features), and else (time, batch, features).
    Returns the result and the attention weights. Here True in a mask *forbids* attention.

    >>> x = np.ones((4, 10, 16))
    >>> out, weights = nn.MultiheadAttention(16, 2, batch_first=True)(x, x, x, is_causal=True)
    >>> out.shape, weights.shape
    ((4, 10, 16), (4, 10, 10))
    """

    symbols: ClassVar = {"in_proj_bias": "b"} | {f"{x}_proj_weight": "W" for x in ("in", *"qkv")}
    embed_dim: int
    num_heads: int

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        given = {name: n for name, n in (("kdim", kdim), ("vdim", vdim)) if n is not None}
        self._set_sizes(embed_dim=embed_dim, num_heads=num_heads, **given)
        require_flags(bias=bias)
        if embed_dim % num_heads:
            raise ValueError(f"num_heads, {num_heads}, must divide embed_dim, {embed_dim}.")
        self.batch_first = checked_layout(self, batch_first)
        self.dropout, self.bias = fraction("dropout", dropout), bias
        self._widths = (embed_dim, kdim or embed_dim, vdim or embed_dim)
        is_packed = len(set(self._widths)) == 1
        self.in_proj_weight = (
            new_parameter((3 * embed_dim, embed_dim), dtype) if is_packed else None
        )
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else new_parameter((embed_dim, n), dtype) for n in self._widths
        )
        self.in_proj_bias = new_parameter(3 * embed_dim, dtype) if bias else None
        self.reset_parameters()
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias.assign(0)

    def reset_parameters(self) -> None:
        """Draw the first weights of the inputs' projections again, by Xavier's rule."""
        for parameter in self.parameters(recurse=False):
            if parameter.ndim == 2:
                draw_uniform([parameter], math.sqrt(6 / sum(parameter.shape)))
            else:
                parameter.assign(0)

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Value, Value | None]:
        """`key_padding_mask` is (batch, keys). `attn_mask` is (queries, keys), or has an axis of
        batch × num_heads before those. The weights have the batch first in either layout."""
        inputs = self._inputs(query, key, value)
        *batch, queries, _ = shape = inputs[0].shape
        scores = (*batch, self.num_heads, queries, inputs[-1].shape[-2])
        mask = self._mask(key_padding_mask, attn_mask, scores)
        mask = mask.joined(_causal_mask(is_causal, scores))
        if mask.allowed is not None:
            inputs, broken = zip(*_each(_cleaned, inputs), strict=True)
        q, k, v = self._heads(inputs)
        dropout_p = self.dropout if self.training else 0.0
        heads, weights = _attend(q, k, v, mask, q.shape[-1] ** -0.5, dropout_p)
        out = self.out_proj(heads.swapaxes(-3, -2).reshape(shape))
        if mask.allowed is not None:
            for_heads = [flags[..., None, :] for flags in broken]
            is_spoiled = _spoiled_queries(mask.allowed, *for_heads)
            out = _with_nan(out, is_spoiled.any(axis=-2))  # type: ignore[arg-type]
            weights = _with_nan(weights, is_spoiled) if need_weights else weights
        if not need_weights:
            return self._swapped(out), None
        return self._swapped(out), weights.mean(-3) if average_attn_weights else weights

    def _swapped(self, x: Value) -> Value:
        """From the layer's layout to batch first, or back."""
        return x if self.batch_first or x.ndim != 3 else x.swapaxes(0, 1)

    def _inputs(self, *given: Operand) -> Sequence[Value]:
        """The query, the key and the value, checked and with the batch first."""
        inputs = _each(lambda x: self._swapped(converted(x, self.out_proj.weight.dtype)), given)
        q, k, v = (x.shape for x in inputs)
        is_aligned = len(q) == len(k) in (2, 3) and q[:-2] == k[:-2] and k[:-1] == v[:-1]
        if not (is_aligned and (q[-1], k[-1], v[-1]) == self._widths):
            layout = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            expected = ", ".join(map(layout.format, ("queries", "keys", "keys"), self._widths))
            got = ", ".join(str(np.shape(x)) for x in given)
            raise shape_error("Attention", expected, got, "a query, a key and a value")
        return inputs

    def _heads(self, inputs: Sequence[Value]) -> list[Value]:
        """The projected query, key and value, each as (batch, heads, time, features)."""
        size, packed, bias = self.embed_dim, self.in_proj_weight, self.in_proj_bias
        thirds = [slice(start, start + size) for start in (0, size, 2 * size)]
        if inputs[0] is inputs[1] is inputs[2] and packed is not None:  # one product, not three
            together = linear(inputs[0], packed, bias)
            parts = [together[..., third] for third in thirds]
        else:
            separate = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
            weights = separate if packed is None else [packed[third] for third in thirds]
            biases = [None if bias is None else bias[third] for third in thirds]
            parts = list(map(linear, inputs, weights, biases))  # type: ignore[arg-type]
        heads = (self.num_heads, size // self.num_heads)
        split = [part.reshape(*part.shape[:-1], *heads).swapaxes(-3, -2) for part in parts]
        return list(map(labelled, split, "QKV"))

    def _mask(self, padding: Operand | None, attn_mask: Operand | None, scores: Shape) -> _Mask:
        """The two masks as one for `scores`, which is (batch, heads, queries, keys)."""
        mask, (*batch, heads, queries, keys) = _Mask(), scores
        if padding is not None:
            given = taken(padding)
            if given.shape != (*batch, keys):
                raise shape_error("Attention", (*batch, keys), given.shape, "a key_padding_mask")
            mask = _read_mask("key_padding_mask", given[..., None, None, :], true_allows=False)
        if attn_mask is not None:
            given = taken(attn_mask)
            shapes = (queries, keys), (math.prod(batch) * heads, queries, keys)
            if given.shape not in shapes:
                expected = "{} or {}".format(*shapes)
                raise shape_error("Attention", expected, given.shape, "an attn_mask")
            given = given if given.ndim == 2 else given.reshape(scores)
            mask = mask.joined(_read_mask("attn_mask", given, true_allows=False))
        return mask
