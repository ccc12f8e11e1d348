"""Recurrent networks. A cell takes one step in time, and a layer scans a whole sequence."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from autonn.core.gradients import Sparse
from autonn.core.op import Op
from autonn.core.tensor import Parameter
from autonn.core.types import Operand, Shape, Value
from autonn.nn.base import (
    Layer,
    checked_layout,
    converted,
    draw_uniform,
    fraction,
    labelled,
    new_parameter,
    require_flags,
    shape_error,
)
from autonn.nn.layers import dropout, linear
from autonn.ops.elementwise import relu, sigmoid, tanh
from autonn.ops.linalg import matmul_transposed
from autonn.transforms import scan

State = tuple[Value, ...]  # (h,) or, in an LSTM, (h, c)

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

# A slice that is no view. Nobody writes to the gates, and keeping track of views takes time.
_cut = Op("slice", lambda x, index: x[index], lambda g, out, x, index: Sparse(g, index))


def _split(gates: Value, size: int) -> list[Value]:
    """The last axis in parts of `size`, of which the last may be shorter."""
    end = gates.shape[-1]
    parts = (slice(start, min(start + size, end)) for start in range(0, end, size))
    return [_cut.apply((gates,), {"index": (..., part)}) for part in parts]


# The three kinds of step


class _Unit(Layer):
    """The weights of a cell or a layer, and how they lead from one state to the next."""

    symbols: ClassVar = {"weight_ih": "W", "weight_hh": "U", "bias_ih": "b", "bias_hh": "d"}
    _gates: int
    _states = 1
    input_size: int
    hidden_size: int

    def _advance(self, drive: Value, feedback: Value, state: State) -> State:
        """The next state. `drive` is the weighted input, and `feedback` is the weighted h."""
        raise NotImplementedError

    def _add_weights(self, suffix: str, inputs: int, bias: bool, dtype: DTypeLike) -> None:
        rows = self._gates * self.hidden_size
        shapes = (rows, inputs), (rows, self.hidden_size), (rows,), (rows,)
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            if bias or name.startswith("weight"):
                setattr(self, name + suffix, new_parameter(shape, dtype))

    def reset_parameters(self) -> None:
        """Draw the first weights again: uniform in ±1/√hidden_size."""
        draw_uniform(self.parameters(recurse=False), self.hidden_size**-0.5)

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _WEIGHTS]

    def _first_state(self, given: Any, shape: Shape, dtype: np.dtype[Any]) -> State:
        if given is None:
            return (np.zeros(shape, dtype),) * self._states
        if self._states == 2 and not (isinstance(given, tuple | list) and len(given) == 2):
            raise TypeError(f"{self!r} takes its initial state as a pair, (h, c).")
        state = tuple(converted(part, dtype) for part in (given if self._states > 1 else [given]))
        for part in state:
            if part.shape != shape:
                raise shape_error("A recurrent layer", shape, part.shape, "an initial state")
        return state


class _Simple(_Unit):
    _gates = 1

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity

    def _advance(self, drive: Value, feedback: Value, state: State) -> State:
        return (labelled((tanh if self.nonlinearity == "tanh" else relu)(drive + feedback), "h"),)


class _Gated(_Unit):
    _gates = 3

    def _advance(self, drive: Value, feedback: Value, state: State) -> State:
        (h,), size = state, self.hidden_size
        gate_drive, new_drive = _split(drive, 2 * size)
        gate_feedback, new_feedback = _split(feedback, 2 * size)
        reset, update = _split(gate_drive + gate_feedback, size)
        reset, update = labelled(sigmoid(reset), "r"), labelled(sigmoid(update), "z")
        new = labelled(tanh(new_drive + reset * new_feedback), "n")
        return (labelled(new + update * (h - new), "h"),)


class _LongShortTerm(_Unit):
    _gates, _states = 4, 2

    def _advance(self, drive: Value, feedback: Value, state: State) -> State:
        admit, keep, new, show = _split(drive + feedback, self.hidden_size)
        admit, keep = labelled(sigmoid(admit), "i"), labelled(sigmoid(keep), "f")
        new, show = labelled(tanh(new), "g"), labelled(sigmoid(show), "o")
        cell = labelled(keep * state[1] + admit * new, "c")
        return labelled(show * tanh(cell), "h"), cell


# Cells


class Cell(_Unit):
    """Takes (batch, input_size), and perhaps a state of (batch, hidden_size). Returns the next."""

    weight_hh: Parameter
    bias_ih = bias_hh = None  # unless it has biases

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: DTypeLike = np.float32
    ) -> None:
        self._set_sizes(input_size=input_size, hidden_size=hidden_size)
        require_flags(bias=bias)
        self.bias = bias
        self._add_weights("", input_size, bias, dtype)
        self.reset_parameters()

    def forward(self, input: Operand, hx: Any = None) -> Value | State:
        x = converted(input, self.weight_hh.dtype)
        if x.ndim not in (1, 2) or x.shape[-1] != self.input_size:
            expected = f"(batch, {self.input_size}) or ({self.input_size},)"
            raise shape_error("A recurrent cell", expected, x.shape)
        state = self._first_state(hx, (*x.shape[:-1], self.hidden_size), x.dtype)
        weight_ih, weight_hh, bias_ih, bias_hh = self._weights("")
        drive, feedback = linear(x, weight_ih, bias_ih), linear(state[0], weight_hh, bias_hh)
        state = self._advance(drive, feedback, state)
        return state if self._states > 1 else state[0]


class RNNCell(_Simple, Cell):
    """One step of an `RNN`.

    >>> nn.RNNCell(3, 8)(np.ones((4, 3))).shape
    (4, 8)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias, dtype=dtype)


class GRUCell(_Gated, Cell):
    """One step of a `GRU`.

    >>> nn.GRUCell(3, 8)(np.ones((4, 3))).shape
    (4, 8)
    """


class LSTMCell(_LongShortTerm, Cell):
    """One step of an `LSTM`.

    >>> h, c = nn.LSTMCell(3, 8)(np.ones((4, 3)))
    >>> h.shape, c.shape
    ((4, 8), (4, 8))
    """


# Layers


class Recurrent(_Unit):
    """Runs over a sequence. Returns the last layer's output at each step, and the last state.

    With `batch_first` a sequence is (batch, time, features), and else (time, batch, features).
    A state is always (num_layers × directions, batch, hidden_size). One sequence by itself has no
    batch axis, and nor has its state.
    """

    num_layers: int
    weight_hh_l0: Parameter

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        require_flags(bias=bias, bidirectional=bidirectional)
        self.batch_first = checked_layout(self, batch_first)
        self.bias, self.bidirectional = bias, bidirectional
        self.dropout = fraction("dropout", dropout)
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, inputs, bias, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Operand, hx: Any = None) -> tuple[Value, Value | State]:
        x = converted(input, self.weight_hh_l0.dtype)
        swaps = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or x.shape[swaps] == 0:
            axes, size = "batch, time" if self.batch_first else "time, batch", self.input_size
            raise shape_error("A recurrent layer", f"({axes}, {size}) or (time, {size})", x.shape)
        x = x.swapaxes(0, 1) if swaps else x
        shape = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size)
        firsts = self._first_state(hx, shape, x.dtype)
        lasts: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for suffix in self._suffixes(layer):
                state, output = self._run(x, tuple(first[len(lasts)] for first in firsts), suffix)
                outputs.append(output)
                lasts.append(state)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        last = tuple(np.stack(parts) for parts in zip(*lasts, strict=True))
        return x.swapaxes(0, 1) if swaps else x, last if self._states > 1 else last[0]

    def _run(self, x: Value, first: State, suffix: str) -> tuple[State, Value]:
        """One layer in one direction, with time first: the last state, and h at each step."""
        weight_ih, weight_hh, bias_ih, bias_hh = self._weights(suffix)
        # Except in a GRU, the biases only meet in a sum, which need not be repeated at each step.
        if bias_hh is not None and not isinstance(self, _Gated):
            bias_ih, bias_hh = bias_ih + bias_hh, None

        def step(state: State, drive: Value) -> tuple[State, Value]:
            feedback = matmul_transposed.apply((state[0], weight_hh), {})
            state = self._advance(drive, feedback if bias_hh is None else feedback + bias_hh, state)
            return state, state[0]

        drives = linear(x, weight_ih, bias_ih)  # for all steps, in one product
        return scan(step, first, drives, reverse=suffix.endswith("reverse"))


class RNN(_Simple, Recurrent):
    """h ← tanh(W_ih x + b_ih + W_hh h + b_hh), or the same with relu.

    >>> outputs, h = nn.RNN(3, 8, batch_first=True)(np.ones((4, 20, 3)))
    >>> outputs.shape, h.shape
    ((4, 20, 8), (1, 4, 8))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool | None = None,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, dtype=dtype)


class GRU(_Gated, Recurrent):
    """A gated recurrent unit. The rows of its weights are the reset, update and new gates.

    >>> outputs, h = nn.GRU(3, 8, batch_first=False, bidirectional=True)(np.ones((20, 4, 3)))
    >>> outputs.shape, h.shape
    ((20, 4, 16), (2, 4, 8))
    """


class LSTM(_LongShortTerm, Recurrent):
    """A long short-term memory, whose state is a pair (h, c).

    The rows of its weights are the input, forget, cell and output gates.

    >>> outputs, (h, c) = nn.LSTM(3, 8, num_layers=2, batch_first=True)(np.ones((4, 20, 3)))
    >>> outputs.shape, h.shape, c.shape
    ((4, 20, 8), (2, 4, 8), (2, 4, 8))
    """
