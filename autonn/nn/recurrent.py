"""Recurrent layers. They differ only in `_advance`, which takes one step in time."""

from typing import Any

import numpy as np

from autonn.nn.base import (
    Layer,
    caller,
    fraction,
    require_batch_first,
    require_flags,
    shape_error,
    uniform_parameter,
)
from autonn.nn.functional import dropout, linear
from autonn.ops.elementwise import cast, relu, sigmoid, tanh
from autonn.ops.linalg import matmul_transposed

State = tuple[Any, ...]  # (h,) or, in an LSTM, (h, c)

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Recurrent(Layer):
    """Runs over (batch, time, input_size). Returns the last layer's outputs, and the last state.

    The outputs are (batch, time, directions × hidden_size). A state, given or returned, is
    (num_layers × directions, batch, hidden_size). Without a batch, leave that axis out of each.
    """

    _gates: int
    _states = 1
    _sums_biases = True  # whether they only ever meet in a sum, which every step can then share
    input_size: int
    hidden_size: int
    num_layers: int
    weight_hh_l0: Any

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self._set_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        require_flags(bias=bias, bidirectional=bidirectional)
        require_batch_first(batch_first)
        self.bias, self.bidirectional = bias, bidirectional
        self.dropout = fraction("dropout", dropout)
        rows = self._gates * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            shapes = [(rows, inputs), (rows, hidden_size), (rows,), (rows,)]
            for suffix in self._suffixes(layer):
                for name, shape in zip(_WEIGHTS[: 4 if bias else 2], shapes, strict=False):
                    setattr(self, name + suffix, uniform_parameter(shape, hidden_size**-0.5, dtype))

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        x = cast(input, self.weight_hh_l0.dtype)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or x.shape[-2] == 0:
            expected = f"(batch, time, {self.input_size}) or (time, {self.input_size})"
            raise shape_error("A recurrent layer", expected, x.shape)
        firsts = self._first_state(x, hx)
        lasts: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for suffix in self._suffixes(layer):
                state = tuple(first[len(lasts)] for first in firsts)
                output, state = self._run(x, state, suffix)
                outputs.append(output)
                lasts.append(state)
            x = np.concatenate(outputs, -1) if self.bidirectional else outputs[0]
        last = tuple(np.stack(parts) for parts in zip(*lasts, strict=True))
        return x, last if self._states > 1 else last[0]

    def _first_state(self, x: Any, given: Any) -> State:
        shape = (self.num_layers * (1 + self.bidirectional), *x.shape[:-2], self.hidden_size)
        if given is None:
            return (np.zeros(shape, x.dtype),) * self._states
        if self._states == 2 and not (isinstance(given, tuple | list) and len(given) == 2):
            raise TypeError(f"{caller('LSTM')} takes its initial state as a pair, (h, c).")
        state = tuple(cast(part, x.dtype) for part in (given if self._states > 1 else [given]))
        for part in state:
            if part.shape != shape:
                raise shape_error("A recurrent layer", str(shape), part.shape, "an initial state")
        return state

    def _run(self, x: Any, state: State, suffix: str) -> tuple[Any, State]:
        """One layer, in one direction."""
        weight_ih, weight_hh, bias_ih, bias_hh = (getattr(self, n + suffix, None) for n in _WEIGHTS)
        if bias_hh is not None and self._sums_biases:
            bias_ih, bias_hh = bias_ih + bias_hh, None
        drives = linear(x.swapaxes(0, -2), weight_ih, bias_ih)  # all steps at once, time first
        outputs, order = [], -1 if suffix.endswith("reverse") else 1
        for time in range(len(drives))[::order]:
            feedback = matmul_transposed(state[0], weight_hh)
            if bias_hh is not None:
                feedback = feedback + bias_hh
            state = self._advance(drives[time], feedback, *state)
            outputs.append(state[0])
        return np.stack(outputs[::order], -2), state

    def _advance(self, drive: Any, feedback: Any, *state: Any) -> State:
        """The next state, from the weighted input, the weighted `h`, and the present state."""
        raise NotImplementedError

    def _split(self, gates: Any) -> list[Any]:
        size = self.hidden_size
        return [gates[..., start : start + size] for start in range(0, gates.shape[-1], size)]


class RNN(Recurrent):
    """h ← tanh(W_ih x + b_ih + W_hh h + b_hh), or the same with relu.

    >>> outputs, h = nn.RNN(3, 8)(np.ones((4, 20, 3)))
    >>> outputs.shape, h.shape
    ((4, 20, 8), (1, 4, 8))
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = np.float32,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, dtype=dtype)

    def _advance(self, drive: Any, feedback: Any, *state: Any) -> State:
        return ((tanh if self.nonlinearity == "tanh" else relu)(drive + feedback),)


class GRU(Recurrent):
    """A gated recurrent unit. The rows of its weights are the reset, update and new gates.

    >>> outputs, h = nn.GRU(3, 8, bidirectional=True)(np.ones((4, 20, 3)))
    >>> outputs.shape, h.shape
    ((4, 20, 16), (2, 4, 8))
    """

    _gates, _sums_biases = 3, False

    def _advance(self, drive: Any, feedback: Any, *state: Any) -> State:
        (h,), last = state, 2 * self.hidden_size
        reset, update = self._split(sigmoid(drive[..., :last] + feedback[..., :last]))
        new = tanh(drive[..., last:] + reset * feedback[..., last:])
        return (new + update * (h - new),)


class LSTM(Recurrent):
    """A long short-term memory, whose state is a pair (h, c).

    The rows of its weights are the input, forget, cell and output gates.

    >>> outputs, (h, c) = nn.LSTM(3, 8, num_layers=2)(np.ones((4, 20, 3)))
    >>> outputs.shape, h.shape, c.shape
    ((4, 20, 8), (2, 4, 8), (2, 4, 8))
    """

    _gates, _states = 4, 2

    def _advance(self, drive: Any, feedback: Any, *state: Any) -> State:
        admit, keep, new, show = self._split(drive + feedback)
        cell = sigmoid(keep) * state[1] + sigmoid(admit) * tanh(new)
        return sigmoid(show) * tanh(cell), cell
