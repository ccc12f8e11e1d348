"""One record for each way to call a built-in op. The same laws run on all of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autonn as an
from autonn import nn


class Call(NamedTuple):
    function: Callable  # of arrays or of tensors
    shapes: tuple
    is_positive: bool = False

    def arrays(self, seed, dtype=np.float64):
        """Operands that stay away from 0, where several ops have a kink or a pole."""
        generator = np.random.default_rng(seed)
        signs = [1] if self.is_positive else [-1, 1]
        return [
            np.array(generator.uniform(0.3, 2, shape) * generator.choice(signs, shape), dtype)
            for shape in self.shapes
        ]


def shapes(least=0):
    return hnp.array_shapes(min_dims=least, max_dims=4, min_side=1, max_side=4)


def unary(function, is_positive=False, least=0):
    return shapes(least).map(lambda shape: Call(function, (shape,), is_positive))


def binary(function, is_positive=False, **options):
    drawn = hnp.mutually_broadcastable_shapes(
        max_dims=2, max_side=4, **options or {"num_shapes": 2}
    )
    return drawn.map(lambda pair: Call(function, pair.input_shapes, is_positive))


@st.composite
def with_argument(draw, function, arguments_for, least=0):
    shape = draw(shapes(least))
    argument = draw(arguments_for(shape))
    return Call(lambda x: function(x, argument), (shape,))


def axes_of(shape):
    one = st.integers(-len(shape), len(shape) - 1) if shape else st.nothing()
    return st.tuples(st.none() | one | hnp.valid_tuple_axes(len(shape)), st.booleans())


def orders_of(shape):
    return st.permutations([axis - len(shape) * (axis % 2) for axis in range(len(shape))])


def indices_of(shape):
    return st.one_of(
        hnp.basic_indices(shape, allow_newaxis=True),
        hnp.integer_array_indices(shape, result_shape=hnp.array_shapes(max_dims=2, max_side=4)),
        hnp.arrays(bool, shape[:1]),
        st.lists(st.integers(-shape[0], shape[0] - 1), max_size=5),
    )


@st.composite
def assignments(draw):
    shape = draw(shapes(1))
    index = draw(indices_of(shape))
    target = np.empty(shape)[index].shape

    def assign(x, values):
        x = x.copy()
        x[index] = values
        return x

    return Call(assign, (shape, draw(st.sampled_from([target, target[-1:], ()]))))


def reduction(function):
    return with_argument(lambda x, how: function(x, axis=how[0], keepdims=how[1]), axes_of)


CASES = {
    "add": binary(np.add),
    "sub": binary(np.subtract),
    "hadamard": binary(np.multiply),
    "divide": binary(np.divide),
    "power": binary(np.power, is_positive=True),
    "whole power": with_argument(lambda x, n: x**n, lambda _: st.integers(-2, 5)),
    "root": unary(lambda x: x**0.5 + 2**x, is_positive=True),
    "scale": shapes().map(lambda shape: Call(an.scale, (shape, ()))),
    "matmul": binary(np.matmul, signature=np.matmul.signature),
    "negative": unary(np.negative),
    "absolute": unary(np.absolute),
    "square": unary(np.square),
    "sqrt": unary(np.sqrt, is_positive=True),
    "exp": unary(np.exp),
    "log": unary(np.log, is_positive=True),
    "tanh": unary(np.tanh),
    "sigmoid": unary(an.sigmoid),
    "relu": unary(an.relu),
    "sum": reduction(np.sum),
    "mean": reduction(np.mean),
    "transpose": with_argument(np.transpose, lambda shape: st.none() | orders_of(shape)),
    "swapaxes": unary(lambda x: np.swapaxes(x, 0, -1), least=1),
    "matrix_transpose": unary(np.matrix_transpose, least=2),
    "reshape": with_argument(
        lambda x, o: x.reshape(-1, x.shape[0], order=o), lambda _: st.sampled_from("CF"), 1
    ),
    "ravel": unary(lambda x: np.ravel(x.T)),
    "squeeze": unary(np.squeeze),
    "expand_dims": unary(lambda x: np.expand_dims(x, (0, -1))),
    "broadcast_to": unary(lambda x: np.broadcast_to(x, (2, *(n + (n == 1) for n in x.shape)))),
    "copy": unary(np.copy),
    "astype": unary(lambda x: x.astype(np.float64)),
    "getitem": with_argument(lambda x, index: x[index], indices_of, least=1),
    "setitem": assignments(),
    "linear": shapes(1).map(lambda shape: Call(nn.linear, (shape, (3, shape[-1]), (3,)))),
    "mse_loss": st.builds(
        lambda shape, how: Call(lambda a, y: nn.mse_loss(a, y, how), (shape, shape)),
        shapes(),
        st.sampled_from(["mean", "sum", "none"]),
    ),
}
