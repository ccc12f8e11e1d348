"""One record for each built-in function: how to draw a call of it. The same laws run on all."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autonn as an
from autonn import nn
from autonn.core.dispatch import name_of
from autonn.core.trees import leaves, map_leaves

# Values stay away from 0, where several functions have a kink or a pole.


def positive(generator, shape):
    return generator.uniform(0.3, 2, shape)


def signed(generator, shape):
    return positive(generator, shape) * generator.choice([-1, 1], shape)


def within_one(generator, shape):
    return signed(generator, shape) * 0.45


def fraction(generator, shape):
    return positive(generator, shape) * 0.45


def above_one(generator, shape):
    return positive(generator, shape) + 1


def increasing(generator, shape):
    return positive(generator, shape).cumsum(-1) - 2


def regular(generator, shape):
    """Matrices whose singular values are well apart, and positive definite if made symmetric."""
    return 0.2 * signed(generator, shape) + np.eye(*shape[-2:]) * (2 + 1.5 * np.arange(shape[-1]))


@dataclass
class X:
    """An operand, among the arguments of a record."""

    shape: tuple
    values: Callable = signed


class Call(NamedTuple):
    target: Callable
    arguments: tuple  # (args, kwargs), with an X for each operand

    def arrays(self, seed, dtype=np.float64):
        generator = np.random.default_rng(seed)
        operands = (leaf for leaf in leaves(self.arguments) if isinstance(leaf, X))
        return [np.array(x.values(generator, x.shape), dtype) for x in operands]

    def function(self, *operands):
        """The call, on arrays or on tensors."""
        remaining = iter(operands)
        args, kwargs = map_leaves(lambda x: next(remaining) if type(x) is X else x, self.arguments)
        return self.target(*args, **kwargs)


class Draws:
    """What a record draws its arguments with."""

    def __init__(self, draw):
        self.draw = draw

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def flag(self):
        return self.draw(st.booleans())

    def int(self, low=1, high=4):
        return self.draw(st.integers(low, high))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=0, most=3, side=1):
        return self.draw(
            hnp.array_shapes(min_dims=least, max_dims=most, min_side=side, max_side=side + 2)
        )

    def x(self, least=0, most=3, side=1, values=signed):
        return X(self.shape(least, most, side), values)

    def broadcastable(self, count, values=signed):
        shapes = self.draw(
            hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=3)
        )
        return [X(shape, values) for shape in shapes.input_shapes]

    def core(self, signature):
        drawn = hnp.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=3)
        return [X(shape) for shape in self.draw(drawn).input_shapes]

    def matrix(self, square=False):
        rows = self.int()
        return X((*self.shape(0, 1), rows, rows if square else self.int()), regular)

    def order(self, x):
        """All axes in some order, some of them negative."""
        rank = len(x.shape)
        return [axis - rank * self.flag() for axis in self.draw(st.permutations(range(rank)))]

    def axis(self, x):
        return self.order(x)[0]

    def axis_or_none(self, x):
        return self.axis(x) if x.shape and self.flag() else None

    def axes(self, x, least=0):
        if self.flag():
            return self.axis_or_none(x)
        return tuple(self.order(x)[: self.int(min(least, len(x.shape)), len(x.shape))])

    def mask(self, shape):
        return self.draw(hnp.arrays(bool, shape))

    def maybe(self, **options):
        return {name: value for name, value in options.items() if self.flag()}


def call(*args, **kwargs):
    return args, kwargs


def resized(x, axis, size, values=signed):
    shape = list(x.shape)
    shape[axis] = size
    return X(tuple(shape), values)


CASES = {}


@st.composite
def calls(draw, target, arguments):
    return Call(target, arguments(Draws(draw)))


def record(*targets):
    def add(arguments):
        for target in targets:
            name = getattr(target, "name", None) or name_of(target)
            CASES[name] = calls(target, arguments)
        return arguments

    return add


def numpys(names):
    return [operator.attrgetter(name)(np) for name in names.split()]


def records(names, arguments):
    record(*numpys(names))(arguments)


# Elementwise

records(
    "negative positive absolute fabs square cbrt reciprocal exp exp2 expm1 sin cos arctan sinh "
    "cosh tanh arcsinh deg2rad rad2deg degrees radians sinc conjugate real copy",
    lambda d: call(d.x()),
)
records("sqrt log log2 log10 log1p", lambda d: call(d.x(values=positive)))
records("tan arcsin arccos arctanh", lambda d: call(d.x(values=within_one)))
records("arccosh", lambda d: call(d.x(values=above_one)))
record(an.sigmoid, an.relu, an.erf, an.silu)(lambda d: call(d.x()))
record(an.softplus)(lambda d: call(d.x(), **d.maybe(beta=2.5)))
record(an.gelu)(lambda d: call(d.x(), d.one("none", "tanh")))
record(an.elu, an.leaky_relu)(lambda d: call(d.x(), d.one(0.3, 1.0)))
record(an.softmax, an.log_softmax)(lambda d: call(x := d.x(1), d.axes(x)))
record(an.scale)(lambda d: call(d.x(), X(())))
records("astype", lambda d: call(d.x(1), np.float64))


@record(*numpys("add subtract multiply divide maximum minimum fmax fmin hypot arctan2"))
@record(*numpys("logaddexp logaddexp2 remainder fmod copysign"))
def _binary(d, values=signed):
    a, b = d.broadcastable(2, values)
    array = values(np.random.default_rng(10**6), a.shape).astype(np.float32)
    return call(*d.one((a, b), (a, 1.25), (1.25, b), (array, b)), **d.maybe(dtype=np.float64))


@record(np.power, np.float_power)
def _power(d):
    return call(d.x(), d.int(-2, 5)) if d.flag() else _binary(d, positive)


@record(np.clip)
def _clip(d):
    x = d.x(1, side=3)  # enough elements for each bound to be reached
    bounds = (X(x.shape[-1:], within_one), X(d.one((), x.shape), positive))
    low, high = (d.one(bound, None, number) for bound, number in zip(bounds, (-1, 1), strict=True))
    return call(x, low, high) if d.flag() else call(x, min=low, max=high)


@record(np.where)
def _where(d):
    mask, a, b = d.broadcastable(3)
    return call(d.mask(mask.shape), *d.one((a, b), (a, 0.5), (2, b)))


@record(np.select)
def _select(d):
    a, b, c, default = d.broadcastable(4)
    return call([d.mask(a.shape), d.mask(c.shape)], [a, d.one(b, 2.0)], d.one(default, 0))


def with_gaps(function, gaps=(np.nan,)):
    """`function`, after some elements of its operand have become NaN or the like."""

    def gapped(x, *args, **kwargs):
        indices = np.indices(x.shape)
        is_gap = (indices.sum(0) % 2 == 1) & (indices > 0).all(0)
        return function(
            np.where(is_gap, np.resize(gaps, x.shape).astype(x.dtype), x), *args, **kwargs
        )

    gapped.name = name_of(function)
    return gapped


record(with_gaps(np.nan_to_num, (np.nan, np.inf, -np.inf)))(
    lambda d: call(d.x(side=2), posinf=3.0, neginf=-4, **d.maybe(nan=7.0))
)

# Reductions and statistics


@record(np.mean, np.ptp, np.median, an.logsumexp, with_gaps(np.nanmean))
def _reduction(d):
    return call(x := d.x(), d.axes(x, 1), **d.maybe(keepdims=True))


@record(*numpys("sum prod max min amax amin"))
@record(*numpys("add.reduce multiply.reduce maximum.reduce minimum.reduce"))
def _reduction_from_initial(d):
    return call(x := d.x(), d.axes(x), **d.maybe(keepdims=True, initial=0.75))


@record(*map(with_gaps, numpys("nansum nanmax nanmin")))
def _reduction_around_gaps(d):
    return call(x := d.x(), d.axes(x, 1), **d.maybe(keepdims=True, initial=0.75))


@record(np.var, np.std)
def _spread(d):
    x = d.x(1, side=2)
    options = d.one({}, {"ddof": 1}, {"correction": 0.5}, {"mean": X((1,) * len(x.shape))})
    return call(x, d.axes(x, 1), **options, **d.maybe(keepdims=True, dtype=np.float64))


records("cumsum cumprod", lambda d: call(x := d.x(), d.axis_or_none(x), **d.maybe(dtype=float)))
records("add.accumulate multiply.accumulate", lambda d: call(x := d.x(1), d.axis(x)))
records("sort", lambda d: call(x := d.x(1), d.axis_or_none(x), **d.maybe(kind="heapsort")))
records("partition", lambda d: call(x := d.x(1, 2, side=2), 1, d.axis(x)))
record(an.topk)(lambda d: call(x := d.x(1, side=2), d.int(0, 2), d.axis(x), d.flag()))


def weights_for(d, x, axis):
    axes = range(len(x.shape)) if axis is None or d.flag() else np.atleast_1d(axis)
    return X(tuple(x.shape[each] for each in axes), positive)


@record(np.average)
def _average(d):
    axis = d.axes(x := d.x(1), 1)
    weights = weights_for(d, x, axis)
    if len(weights.shape) == len(x.shape):
        weights.shape = x.shape
    return call(x, axis, **d.maybe(weights=weights, returned=True, keepdims=True))


METHODS = (
    "linear inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf "
    "hazen weibull median_unbiased normal_unbiased lower higher midpoint nearest"
)


@record(np.quantile, np.percentile)
def _quantile(d):
    axis, method = d.axes(x := d.x(1), 1), d.one(*METHODS.split())
    options = d.maybe(keepdims=True)
    if method == "inverted_cdf" and type(axis) is not tuple:
        options["weights"] = positive(np.random.default_rng(0), weights_for(d, x, axis).shape)
    return call(
        x, d.one(0.3, [0, 0.5, 1], d.x(0, 1, values=fraction)), axis, method=method, **options
    )


@record(np.corrcoef)
def _correlation(d):
    samples, rowvar = d.int(4, 5), d.flag()
    m, y = (X(d.one((samples,), (2, samples)[:: 1 if rowvar else -1])) for _ in "my")
    return call(m, d.one(None, y), rowvar)


@record(np.cov)
def _covariance(d):
    args, _ = _correlation(d)
    samples = max(args[0].shape)
    weights = d.maybe(fweights=d.ints(1, 3, samples), aweights=X((samples,), positive))
    return call(*args, d.flag(), d.one(None, 0, 1), **weights)


# Numerics


@record(np.diff)
def _diff(d):
    axis = d.axis(x := d.x(1))
    return call(x, d.int(0, 3), axis, **d.maybe(prepend=X(()), append=resized(x, axis, 2)))


@record(np.gradient)
def _gradient(d):
    axis = d.axes(x := d.x(1, 2, side=3), 1)
    sizes = x.shape if axis is None else [x.shape[each] for each in np.atleast_1d(axis)]
    each = [d.one(0.5, X((), positive), X((size,), increasing)) for size in sizes]
    return call(x, *d.one([], [X((), positive)], each), axis=axis, edge_order=d.int(1, 2))


@record(np.trapezoid)
def _trapezoid(d):
    axis = d.axis(y := d.x(1))
    return call(
        y, axis=axis, **d.one({}, {"dx": X(())}, {"x": X(y.shape)}, {"x": X((y.shape[axis],))})
    )


@record(np.interp)
def _interp(d):
    size = (d.int(),)
    options = d.maybe(left=d.one(3.0, X(())), right=X(()), period=d.one(2.5, X((), above_one)))
    return call(d.x(0, 2), X(size, increasing), X(size), **options)


@record(np.linspace)
def _linspace(d):
    start, stop = d.broadcastable(2)
    options = d.maybe(endpoint=False, axis=-1, dtype=np.float64)
    return call(d.one(start, 1), stop, num := d.int(0, 4), retstep=num > 1 and d.flag(), **options)


records("polyval", lambda d: call(d.one(d.x(1, 1), [1.0, -2, 3]), d.x()))
records(
    "convolve correlate",
    lambda d: call(X((d.int(1, 6),)), X((d.int(1, 6),)), d.one("full", "same", "valid")),
)
records(
    "meshgrid",
    lambda d: call(*(d.x(0, 1) for _ in range(d.int(1, 3))), **d.maybe(sparse=True, indexing="ij")),
)

# Shape

records("squeeze atleast_1d atleast_2d atleast_3d", lambda d: call(d.x()))
records("matrix_transpose fliplr", lambda d: call(d.x(2)))
records("flipud", lambda d: call(d.x(1)))
records("ravel", lambda d: call(d.x(), d.one(*"CF")))
records("reshape", lambda d: call(x := d.x(1), (-1, x.shape[0]), d.one(*"CF")))
records("transpose", lambda d: call(x := d.x(), d.one(None, d.order(x))))
records("swapaxes", lambda d: call(x := d.x(1), d.axis(x), d.axis(x)))
records("moveaxis", lambda d: call(x := d.x(2), d.order(x)[: (n := d.int(1, 2))], d.order(x)[:n]))
records("expand_dims", lambda d: call(d.x(), d.one(0, -1, (0, -1))))
records("broadcast_to", lambda d: call(x := d.x(), (2, *(n + (n == 1) for n in x.shape))))
records("broadcast_arrays", lambda d: call(*d.broadcastable(3)))
records("flip", lambda d: call(x := d.x(), d.axes(x)))
records("rot90", lambda d: call(x := d.x(2), d.int(-4, 4), d.order(x)[:2]))
records("roll", lambda d: call(x := d.x(2), d.one(1, -4, (1, 2)), d.one(None, d.axis(x), (0, -1))))
records("tile", lambda d: call(d.x(0, 2), d.one(2, d.ints(0, 2, d.int(1, 3)))))
records("tril triu", lambda d: call(d.x(1), d.int(-2, 2)))
records("diag", lambda d: call(d.x(1, 2), d.int(-3, 3)))
records("diagonal trace", lambda d: call(x := d.x(2), d.int(-3, 3), *d.order(x)[:2]))
records("unstack", lambda d: call(x := d.x(1), axis=d.axis(x)))
records("stack", lambda d: call([x := d.x(), X(x.shape), np.ones(x.shape, int)], d.one(0, -1)))
records("vstack hstack dstack", lambda d: call((x := d.x(), X(x.shape))))
records("column_stack", lambda d: call((X((2,)), X((2, d.int())), [1, 2])))
records("block", lambda d: call([[X((2, 2)), X((2, 1))], [X((2,)), d.one(X(()), 1.0)]]))
records("hsplit vsplit dsplit", lambda d: call(X((2, 2, 4)), d.one(2, [1], [1, 5])))
records("split", lambda d: call(X((4, 2)), d.one(1, 2, [1, 3], [3, 1], [-1]), d.int(-2, 1)))
records("array_split", lambda d: call(x := d.x(1), d.one(2, 4, [1, 2]), d.axis(x)))
records("compress", lambda d: call([d.flag(), True], x := d.x(1, side=2), d.axis_or_none(x)))
records(
    "choose", lambda d: call(d.ints(-3, 3, 3), [X((3,)), X((2, 1))], mode=d.one("wrap", "clip"))
)
records("full_like", lambda d: call(x := d.x(1), X(x.shape[-1:])))


@record(np.concatenate)
def _concatenate(d):
    axis = d.axis(x := d.x(1))
    parts = [x, *(resized(x, axis, d.int(0, 2)) for _ in range(d.int(0, 2)))]
    return call(parts, d.one(axis, None), **d.maybe(dtype=np.float64))


@record(np.append)
def _append(d):
    axis = d.axis_or_none(x := d.x())
    return call(x, d.one(1.5, d.x()) if axis is None else resized(x, axis, 2), axis)


def along_an_axis(d):
    axis = d.axis_or_none(x := d.x(1))
    return x, axis, int(np.prod(x.shape)) if axis is None else x.shape[axis]


@record(np.delete)
def _delete(d):
    x, axis, size = along_an_axis(d)
    return call(x, d.one(-1, slice(0, None, 2), d.ints(-size, size - 1, 2), d.mask(size)), axis)


@record(np.repeat)
def _repeat(d):
    x, axis, size = along_an_axis(d)
    return call(x, d.one(d.int(0, 3), d.ints(0, 2, size), [2]), axis)


@record(np.take)
def _take(d):
    (x, axis, size), mode = along_an_axis(d), d.one("raise", "wrap", "clip")
    reach = size if mode == "raise" else 9
    indices = np.reshape(d.ints(-reach, reach - 1, 4), (2, 2))
    return call(x, d.one(indices, indices[0].tolist(), int(indices[0, 0])), axis, mode=mode)


@record(np.take_along_axis)
def _take_along_axis(d):
    x, axis, size = along_an_axis(d)
    shape = 3 if axis is None else resized(x, axis, d.int()).shape
    return call(x, d.draw(hnp.arrays(int, shape, elements=st.integers(-size, size - 1))), axis)


@record(np.pad)
def _pad(d):
    x = d.x(1, 2)
    pairs = [d.ints(0, 7, 2) for _ in x.shape]
    values = d.one(1.5, (1, 2), X(()), X((len(x.shape), 2)))
    lengths = d.maybe(stat_length=d.one(2, (1, 5)))
    options = {
        "constant": d.maybe(constant_values=values),
        "linear_ramp": d.maybe(end_values=values),
        "edge": {},
        "wrap": {},
        **dict.fromkeys(["reflect", "symmetric"], d.maybe(reflect_type=d.one("odd", "even"))),
        **dict.fromkeys(["maximum", "minimum", "mean", "median"], lengths),
    }
    mode = d.one(*options)
    return call(x, d.one(1, (2, 0), pairs), mode, **options[mode])


# Indexing, and changing in place


def indices_of(shape):
    return st.one_of(
        hnp.basic_indices(shape, allow_newaxis=True),
        hnp.integer_array_indices(shape, result_shape=hnp.array_shapes(max_dims=2, max_side=4)),
        hnp.arrays(bool, shape[:1]),
        hnp.arrays(bool, shape),
        st.lists(st.integers(-shape[0], shape[0] - 1), max_size=5),
        st.sampled_from([(..., [0, -1, 0]), ([0, 0], None, ...), True, (0, ..., False)]),
    )


def on_a_copy(function, name=None):
    def changed(x, *args, **kwargs):
        function(x := x.copy(), *args, **kwargs)
        return x

    changed.name = name or name_of(function)
    return changed


record(operator.getitem)(lambda d: call(x := d.x(1), d.draw(indices_of(x.shape))))
record(on_a_copy(np.put))(
    lambda d: call(d.x(1), d.ints(-9, 9, 3), d.x(0, 1), d.one("wrap", "clip"))
)
record(on_a_copy(np.fill_diagonal))(lambda d: call(d.x(2, 2), d.x(0, 1), d.flag()))


@record(on_a_copy(operator.setitem))
def _setitem(d):
    index = d.draw(indices_of((x := d.x(1)).shape))
    target = np.empty(x.shape)[index].shape
    return call(x, index, X(d.one(target, target[-1:], ())))


@record(on_a_copy(lambda x, index, v: operator.setitem(x, index, x[index].__iadd__(v)), "+="))
def _add_in_place(d):
    return call(x := d.x(2), d.one(0, slice(1, None), [0, 0]), X(x.shape[-1:]))


# Products

records("outer kron multiply.outer subtract.outer", lambda d: call(d.x(0, 2), d.x(0, 2)))
records("vdot", lambda d: call(x := d.x(), X(x.shape[::-1])))
records("inner", lambda d: call(x := d.x(), X(d.one((), x.shape[-1:], (2, *x.shape[-1:])))))


@record(np.matmul)
def _matmul(d):
    if d.flag():
        return call(*d.core(np.matmul.signature))
    return call(X((2, 3, 4)), X((4, 3, 1)), axes=[(0, -1), (0, 2), d.one((0, 1), (-1, 0))])


@record(np.vecdot)
def _vecdot(d):
    if d.flag():
        return call(*d.core("(n),(n)->()"))
    return call(x := d.x(1), X(x.shape), axis=d.axis(x), **d.maybe(keepdims=True))


@record(np.dot)
def _dot(d):
    size = (a := d.x(1)).shape[-1]
    return call(a, d.one(X(()), X((size,)), X((size, 2)), X((3, size, 2)), 2.5))


@record(np.tensordot)
def _tensordot(d):
    a, count = d.x(2), d.int(0, 2)
    if d.flag():
        return call(a, X((*a.shape[len(a.shape) - count :], 2)), count)
    axes = d.order(a)[:count]
    return call(a, X((2, *(a.shape[axis] for axis in axes[::-1]))), (axes, [-1, 1][:count]))


@record(np.cross)
def _cross(d):
    if d.flag():
        return call(*d.core("(3),(3)->(3)"))
    return call(X((3, 2)), X((3, 1)), **d.one({"axis": 0}, {"axisa": 0, "axisb": -2, "axisc": 1}))


@record(np.einsum)
def _einsum(d):
    sizes = {label: d.int(1, 3) for label in "ijkA"}
    terms = [d.draw(st.text("ijkA", max_size=3)) for _ in range(d.int(1, 3))]
    batches = [x.shape for x in d.broadcastable(len(terms))] if d.flag() else None
    operands = []
    for number, term in enumerate(terms):
        own = {label: d.one(sizes[label], sizes[label], 1) for label in term}
        operands.append(X((*(batches[number][-1:] if batches else ()), *map(own.get, term))))
    dots, labels = "..." if batches else "", sorted(set("".join(terms)))
    output = "".join(d.draw(st.permutations(labels))[: d.int(0, len(labels))])
    if d.flag():
        subscripts = ", ".join(dots + term for term in terms) + d.one("", f"->{dots}{output}")
        return call(subscripts, *operands, **d.maybe(optimize=True))
    lists = [[...] * bool(batches) + ["Aijk".index(label) for label in t] for t in (*terms, output)]
    pairs = [part for pair in zip(operands, lists, strict=False) for part in pair]
    return call(*pairs, *lists[-1:] * d.flag())


# Linear algebra

records("linalg.inv linalg.det linalg.slogdet", lambda d: call(d.matrix(square=True)))
records("linalg.cholesky", lambda d: call(d.matrix(square=True), upper=d.flag()))
records("linalg.eigh linalg.eigvalsh", lambda d: call(d.matrix(square=True), d.one("L", "U")))
records("linalg.matrix_power", lambda d: call(d.matrix(square=True), d.int(-3, 5)))
records("linalg.svdvals", lambda d: call(d.matrix()))


@record(np.linalg.solve)
def _solve(d):
    size = (a := d.matrix(square=True)).shape[-1]
    return call(a, X(d.one((size,), (size, 2), (2, 1, size, 1))))


@record(np.linalg.norm)
def _norm(d):
    x, keepdims = d.x(2, values=regular), d.flag()
    if d.flag():
        return call(x, d.one(None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf), d.axis(x), keepdims)
    order = d.one(None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    axis = None if (len(x.shape) == 2 or order is None) and d.flag() else tuple(d.order(x)[:2])
    return call(x, order, axis, keepdims)


@record(np.linalg.svd)
def _svd(d):
    a = d.matrix()
    surplus = abs(a.shape[-1] - a.shape[-2])  # past one, the extra vectors are arbitrary
    return call(a, surplus <= 1 and d.flag(), d.flag(), not surplus and d.flag())


@record(np.linalg.qr)
def _qr(d):
    a = d.matrix()
    return call(a, d.one("reduced", "r", *["complete"] * (a.shape[-2] - a.shape[-1] <= 1)))


@record(np.linalg.pinv)
def _pinv(d):
    a = d.matrix()
    is_hermitian = a.shape[-1] == a.shape[-2] and d.flag()
    return call(a, hermitian=is_hermitian, **d.one({}, {"rcond": 0.47}, {"rtol": None}))


@record(np.linalg.lstsq)
def _lstsq(d):
    a = X((d.int(), d.int()), regular)
    return call(a, X(a.shape[:1] + d.one((), (2,))), d.one(None, -1, 0.47))


# The founding layer and loss

record(nn.linear)(lambda d: call(x := d.x(1), X((3, x.shape[-1])), X((3,))))
record(nn.mse_loss)(lambda d: call(x := d.x(), X(x.shape), d.one("mean", "sum", "none")))
