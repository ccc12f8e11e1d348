"""The transformer's encoder and decoder, as single layers and as stacks of them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.types import Operand, Value
from autonn.nn.activations import gelu, relu
from autonn.nn.attention import MultiheadAttention
from autonn.nn.base import Layer, checked_layout, converted, is_integer, require_flags
from autonn.nn.containers import ModuleList
from autonn.nn.layers import Dropout, Linear
from autonn.nn.module import Module
from autonn.nn.normalisation import LayerNorm

Mask: TypeAlias = "Operand | None"
Block = Callable[[Value], Value]

_ACTIVATIONS: dict[str, Block] = {"relu": relu, "gelu": gelu}


class _TransformerLayer(Layer):
    """Attention and then a dense network. Each has a skip connection, a dropout and a norm."""

    _attentions: tuple[str, ...]  # PyTorch's names for them
    __repr__ = Module.__repr__
    self_attn: MultiheadAttention
    multihead_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool | None = None,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        batch_first = checked_layout(self, batch_first)
        require_flags(norm_first=norm_first)
        if not (callable(activation) or activation in _ACTIVATIONS):
            raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}.")
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        numbers = range(1, len(self._attentions) + 2)
        for number in numbers:
            self.add_module(
                f"norm{number}", LayerNorm(d_model, layer_norm_eps, True, bias, dtype=dtype)
            )
        for number in numbers:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]

    def extra_repr(self) -> str:
        return ""

    def _through(self, input: Operand, *attentions: Block) -> Value:
        x = converted(input, self.linear1.weight.dtype)
        for number, block in enumerate([*attentions, self._feed_forward], 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x

    def _feed_forward(self, x: Value) -> Value:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(
    layer: MultiheadAttention, memory: Operand | None, mask: Mask, padding: Mask, is_causal: bool
) -> Block:
    """Attention to `memory` or, if that is None, of the input to itself."""

    def block(x: Value) -> Value:
        source = x if memory is None else memory
        return layer(x, source, source, padding, False, mask, is_causal=is_causal)[0]

    return block


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and a dense network. With `norm_first`, each norm comes before its block.

    >>> layer = nn.TransformerEncoderLayer(16, 2, dim_feedforward=32, batch_first=True)
    >>> layer(np.ones((4, 10, 16)), is_causal=True).shape
    (4, 10, 16)
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Operand,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Value:
        own = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        return self._through(src, own)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to the encoder's `memory`, and a dense network.

    >>> layer = nn.TransformerDecoderLayer(16, 2, dim_feedforward=32, batch_first=True)
    >>> layer(np.ones((4, 7, 16)), np.ones((4, 10, 16)), tgt_is_causal=True).shape
    (4, 7, 16)
    """

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Value:
        own = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        return self._through(tgt, own, _attending(self.multihead_attn, memory, *masks))


class _Stack(Module):
    """Copies of one layer, which therefore start with equal weights, and perhaps a last norm."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        if not is_integer(num_layers, least=1):
            raise ValueError(f"num_layers is a positive integer, not {num_layers!r}.")
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Operand, *inputs: Mask, **options: object) -> Value:
        for layer in self.layers:
            x = layer(x, *inputs, **options)
        return x if self.norm is None else self.norm(x)  # type: ignore[return-value]


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer`. The last two options only tune PyTorch's speed.

    >>> layer = nn.TransformerEncoderLayer(16, 2, dim_feedforward=32, batch_first=True)
    >>> nn.TransformerEncoder(layer, num_layers=3)(np.ones((4, 10, 16))).shape
    (4, 10, 16)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Operand,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Value:
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, which all attend to the same `memory`.

    >>> layer = nn.TransformerDecoderLayer(16, 2, dim_feedforward=32, batch_first=True)
    >>> nn.TransformerDecoder(layer, 3)(np.ones((4, 7, 16)), np.ones((4, 10, 16))).shape
    (4, 7, 16)
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Operand, memory: Operand, *masks: Mask, **options: object) -> Value:
        """The masks and the options are those of the layer."""
        return self._through(tgt, memory, *masks, **options)
