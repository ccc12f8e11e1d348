"""The functions that are differentiated, written once. `np` is NumPy, or autograd's copy of it."""

import math

import numpy


def chain(x, ops=300):
    y = x
    for _ in range(ops // 2):
        y = y * x + 0.01
    return y


def network_cost(tanh, x, y):
    """For gradcheck. Each library's raises if it fails, so a race compares only this cost."""

    def cost(w1, b1, w2, b2):
        return ((tanh(x @ w1.T + b1) @ w2.T + b2 - y) ** 2).mean()

    return cost


def rosenbrock(np, size):
    return lambda x: 100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2


def logistic(np, size):
    data = numpy.random.default_rng(0).normal(size=(2 * size, size)) / size
    return lambda weights: np.log(1 + np.exp(-(data @ weights)))


def derivative(library, np, transform, problem, size):
    """A call of `transform`: on the problem's terms for a Jacobian, and otherwise on their sum."""
    terms, x = problem(np, size), numpy.linspace(-1, 1, size)
    function = terms if transform == "jacobian" else lambda x: np.sum(terms(x))
    transformed = getattr(library, transform)(function)
    return lambda: transformed(x)


def of_one(name, *arguments, **keywords):
    return lambda np, x, other: getattr(np, name)(x, *arguments, **keywords)


def of_two(name):
    return lambda np, x, other: getattr(np, name)(x, other)


OPS = {
    **{name: of_one(name) for name in (
        "negative", "abs", "square", "sqrt", "exp", "log", "log1p", "sin", "tanh", "arctan",
        "arcsinh", "expm1", "sinc", "nan_to_num", "sum", "max", "std", "transpose", "fliplr",
        "tril", "trace",
    )},
    **{name: of_two(name) for name in ("power", "maximum", "logaddexp", "arctan2", "hypot")},
    **{f"{name}-axis": of_one(name, axis=1) for name in (
        "sum", "mean", "min", "var", "prod", "cumsum", "diff",
    )},
    "add": lambda np, x, other: x + other,
    "multiply": lambda np, x, other: x * other,
    "divide": lambda np, x, other: other / x,
    "scale": lambda np, x, other: 2.5 * x,
    "cube": lambda np, x, other: x**3,
    "clip": of_one("clip", 0.8, 1.2),
    "where": lambda np, x, other: np.where(other > 1, x, other),
    "reshape": of_one("reshape", -1),
    "roll": of_one("roll", 1, axis=1),
    "repeat": of_one("repeat", 2, axis=0),
    "tile": of_one("tile", (2, 1)),
    "pad": of_one("pad", 1, "constant"),
    "concatenate": lambda np, x, other: np.concatenate([x, other]),
    "stack": lambda np, x, other: np.stack([x, other]),
    "slice": lambda np, x, other: x[:, 1:],
    "gather": lambda np, x, other: x[numpy.arange(len(x)) // 2],
    "mask": lambda np, x, other: x[other > 1],
    "matmul": lambda np, x, other: other @ x,
    "einsum": lambda np, x, other: np.einsum("ij,ij->i", x, other),
    "norm": lambda np, x, other: np.linalg.norm(x),
    "solve": lambda np, x, other: np.linalg.solve(x, other),
    "inv": lambda np, x, other: np.linalg.inv(x),
    "slogdet": lambda np, x, other: np.linalg.slogdet(x)[1],
    "eigh": lambda np, x, other: np.linalg.eigh(x)[0],
    "svd": lambda np, x, other: np.linalg.svd(x, full_matrices=False)[1],
    "tensordot": lambda np, x, other: np.tensordot(x, other, (1, 1)),
    "outer": lambda np, x, other: np.outer(x[0], other[0]),
    "sort": lambda np, x, other: np.sort(np.ravel(x)),
    "gradient": lambda np, x, other: np.gradient(np.ravel(x)),
    "linspace": lambda np, x, other: np.linspace(x[0, 0], 2.0, other.size),
}  # fmt: skip
SQUARE = ("matmul", "solve", "inv", "slogdet", "eigh", "svd")


def op_case(name, shape):
    """The op, the operand that tracks gradients, a constant operand, and the result's gradient."""
    if name in SQUARE:
        shape = (math.isqrt(math.prod(shape)),) * 2
    random = numpy.random.default_rng(0)
    x, other = (random.uniform(0.5, 1.5, shape) for _ in range(2))
    return OPS[name], x, other, random.normal(size=numpy.shape(OPS[name](numpy, x, other)))
