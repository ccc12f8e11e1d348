"""The built-in ops. Importing them fills the tables that `Tensor` dispatches through.

A rule calls only functions that have rules themselves, and never branches on a value. That lets
one rule run on plain arrays, on tensors, and on the tracers that `jit` compiles from.

Start with `elementwise`, `reduce` and `linalg`. `compose`, `layout` and `kinks` hold the helpers.
"""

# These are reached through NumPy's names alone.
from autonn.ops import (  # noqa: F401
    decompositions, einsum, fourier, grids, in_place, join, matrices, missing, norms, numerics,
    padding, products, queries, rearrange, ufuncs,
)  # fmt: skip
from autonn.ops.activations import (
    elu, gelu, leaky_relu, log_softmax, logsumexp, silu, softmax, softplus,
)  # fmt: skip
from autonn.ops.complex_numbers import absolute, fabs
from autonn.ops.elementwise import (
    add, cbrt, divide, exp, exp2, expm1, float_power, hadamard, log, log1p, log2, log10, logaddexp,
    logaddexp2, negative, positive, power, reciprocal, relu, scale, sigmoid, sqrt, square, sub,
    tanh,
)  # fmt: skip
from autonn.ops.error_function import erf
from autonn.ops.linalg import matmul
from autonn.ops.piecewise import (
    clip, copysign, fmax, fmin, fmod, maximum, minimum, nan_to_num, remainder, select, where,
)  # fmt: skip
from autonn.ops.random import multinomial, rand, randint, randn, randperm, seed
from autonn.ops.shape import transpose
from autonn.ops.statistics import topk
from autonn.ops.trigonometry import (
    arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, cos, cosh, deg2rad, degrees, hypot,
    rad2deg, radians, sin, sinc, sinh, tan,
)  # fmt: skip

multiply, subtract = hadamard, sub  # NumPy's names for them

__all__ = [
    "absolute", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
    "cbrt", "clip", "copysign", "cos", "cosh", "deg2rad", "degrees", "divide", "elu", "erf", "exp",
    "exp2", "expm1", "fabs", "float_power", "fmax", "fmin", "fmod", "gelu", "hadamard", "hypot",
    "leaky_relu", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logaddexp2",
    "logsumexp", "matmul", "maximum", "minimum", "multinomial", "multiply", "nan_to_num",
    "negative", "positive", "power", "rad2deg", "radians", "rand", "randint", "randn", "randperm",
    "reciprocal", "relu", "remainder", "scale", "seed", "select", "sigmoid", "silu", "sin", "sinc",
    "sinh", "softmax", "softplus", "sqrt", "square", "sub", "subtract", "tan", "tanh", "topk",
    "transpose", "where",
]  # fmt: skip
