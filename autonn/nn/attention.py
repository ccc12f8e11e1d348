"""Attention. Every mask becomes a term that is added to the scores: 0 to allow, -inf to forbid."""

import contextlib
import math
from typing import Any

import numpy as np

from autonn.nn.base import (
    Layer,
    broadcasts_to,
    fraction,
    new_parameter,
    require_batch_first,
    require_flags,
    shape_error,
    uniform_parameter,
)
from autonn.nn.functional import dropout, linear
from autonn.nn.layers import Linear
from autonn.ops.activations import softmax
from autonn.ops.compose import plain, real
from autonn.ops.elementwise import cast


def _mask_term(name: str, mask: Any, dtype: Any, true_allows: bool) -> Any:
    values = plain(mask)
    if values.dtype.kind == "f":
        return cast(mask, dtype)
    if values.dtype.kind != "b":
        verdict = "allowed" if true_allows else "forbidden"
        raise TypeError(
            f"{name} holds booleans, or floats to add to the scores, but has dtype {values.dtype}. "
            f"Use .astype(bool), with True where attention is {verdict}."
        )
    return np.where(values if true_allows else ~values, dtype.type(0), dtype.type(-np.inf))


def _attention_weights(
    query: Any, key: Any, terms: list[Any], is_causal: bool, scale: float, dropout_p: float
) -> Any:
    scores = (query * scale) @ key.mT
    if is_causal:
        is_past = np.tri(*scores.shape[-2:], dtype=np.bool)
        terms = [*terms, _mask_term("is_causal", is_past, scores.dtype, true_allows=True)]
    return dropout(softmax(sum(terms, scores)), dropout_p)


def _shape_of_scores(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    query, key, value = shapes
    if min(map(len, shapes)) >= 2 and key[-2:] == (value[-2], query[-1]):
        with contextlib.suppress(ValueError):
            return (*np.broadcast_shapes(*(shape[:-2] for shape in shapes)), query[-2], key[-2])
    expected = "(..., queries, features), (..., keys, features) and (..., keys, any)"
    got, role = f"{query}, {key} and {value}", "a query, a key and a value"
    raise shape_error("scaled_dot_product_attention", expected, got, role)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    """`softmax(query @ key.mT * scale) @ value`, where `scale` defaults to 1/√features.

    The last two axes are (time, features). `attn_mask` is True where attention is allowed, or is
    floats to add to the scores. With `is_causal`, query i sees the keys up to i.

    >>> same, values = np.ones((2, 4)), an.Tensor([[1.0], [3.0]])
    >>> nn.scaled_dot_product_attention(same, same, values, is_causal=True).tolist()
    [[1.0], [2.0]]
    """
    query = real(query)
    key, value = cast(key, query.dtype), cast(value, query.dtype)
    shape, terms = _shape_of_scores(query.shape, key.shape, value.shape), []
    if attn_mask is not None:
        terms.append(_mask_term("attn_mask", attn_mask, query.dtype, true_allows=True))
        if not broadcasts_to(shape, terms[0].shape):
            expected = f"{shape}, or one that broadcasts to it"
            raise shape_error("scaled_dot_product_attention", expected, terms[0].shape, "a mask")
    scale = query.shape[-1] ** -0.5 if scale is None else float(scale)
    return _attention_weights(query, key, terms, is_causal, scale, dropout_p) @ value


class MultiheadAttention(Layer):
    """Projects (batch, time, embed_dim) into `num_heads` heads, attends in each, and mixes them.

    Returns the result and the attention weights. Here True in a mask *forbids* attention.

    >>> x = np.ones((4, 10, 16))
    >>> out, weights = nn.MultiheadAttention(16, num_heads=2)(x, x, x, is_causal=True)
    >>> out.shape, weights.shape
    ((4, 10, 16), (4, 10, 10))
    """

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
        batch_first: bool = True,
        dtype: Any = np.float32,
    ) -> None:
        given = {name: n for name, n in (("kdim", kdim), ("vdim", vdim)) if n is not None}
        self._set_sizes(embed_dim=embed_dim, num_heads=num_heads, **given)
        require_flags(bias=bias)
        require_batch_first(batch_first)
        if embed_dim % num_heads:
            raise ValueError(f"num_heads, {num_heads}, must divide embed_dim, {embed_dim}.")
        self.dropout, self.bias = fraction("dropout", dropout), bias
        self._widths = (embed_dim, kdim or embed_dim, vdim or embed_dim)

        def xavier(rows: int, columns: int) -> Any:
            return uniform_parameter((rows, columns), math.sqrt(6 / (rows + columns)), dtype)

        is_packed = len(set(self._widths)) == 1
        self.in_proj_weight = xavier(3 * embed_dim, embed_dim) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else xavier(embed_dim, width) for width in self._widths
        )
        self.in_proj_bias = new_parameter(np.zeros(3 * embed_dim), dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias.assign(0)

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        """`key_padding_mask` is (batch, keys). `attn_mask` is (queries, keys), or has an axis of
        batch × num_heads before those."""
        shape = self._require_shapes(np.shape(query), np.shape(key), np.shape(value))
        q, k, v = self._heads(query, key, value)
        terms = self._mask_terms(key_padding_mask, attn_mask, (*q.shape[:-1], k.shape[-2]), q.dtype)
        dropout_p = self.dropout if self.training else 0.0
        weights = _attention_weights(q, k, terms, is_causal, q.shape[-1] ** -0.5, dropout_p)
        out = self.out_proj((weights @ v).swapaxes(-3, -2).reshape(shape))
        if not need_weights:
            return out, None
        return out, weights.mean(-3) if average_attn_weights else weights

    def _require_shapes(self, *shapes: tuple[int, ...]) -> tuple[int, ...]:
        query, key, value = shapes
        if not (
            len(query) == len(key) in (2, 3)
            and query[:-2] == key[:-2]
            and key[:-1] == value[:-1]
            and (query[-1], key[-1], value[-1]) == self._widths
        ):
            expected = "(batch, queries, {}), (batch, keys, {}) and (batch, keys, {})"
            got, role = f"{query}, {key} and {value}", "a query, a key and a value"
            raise shape_error("Attention", expected.format(*self._widths), got, role)
        return query

    def _heads(self, *inputs: Any) -> list[Any]:
        """The projected query, key and value, each as (batch, heads, time, features)."""
        size, packed, bias = self.embed_dim, self.in_proj_weight, self.in_proj_bias
        thirds = [slice(start, start + size) for start in (0, size, 2 * size)]
        if inputs[0] is inputs[1] is inputs[2]:  # self-attention takes one product and not three
            together = linear(inputs[0], packed, bias)
            parts = [together[..., third] for third in thirds]
        else:
            separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
            weights = separate if packed is None else [packed[third] for third in thirds]
            biases = [None if bias is None else bias[third] for third in thirds]
            parts = list(map(linear, inputs, weights, biases))
        heads = (self.num_heads, size // self.num_heads)
        return [part.reshape(*part.shape[:-1], *heads).swapaxes(-3, -2) for part in parts]

    def _mask_terms(
        self, padding: Any, mask: Any, scores: tuple[int, ...], dtype: Any
    ) -> list[Any]:
        """The masks as terms that broadcast to `scores`, which is (batch, heads, queries, keys)."""
        terms, (*batch, heads, queries, keys) = [], scores
        if padding is not None:
            term = _mask_term("key_padding_mask", padding, dtype, true_allows=False)
            if term.shape != (*batch, keys):
                raise shape_error(
                    "Attention", str((*batch, keys)), term.shape, "a key_padding_mask"
                )
            terms.append(term.reshape(*batch, 1, 1, keys))
        if mask is not None:
            term = _mask_term("attn_mask", mask, dtype, true_allows=False)
            shapes = (queries, keys), (math.prod(batch) * heads, queries, keys)
            if term.shape not in shapes:
                raise shape_error(
                    "Attention", "{} or {}".format(*shapes), term.shape, "an attn_mask"
                )
            terms.append(term if term.ndim == 2 else term.reshape(scores))
        return terms
