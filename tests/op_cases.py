"""One record for each built-in function: how to draw a call of it. The same laws run on all."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import sparse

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


def turning(generator, shape):
    """Real matrices with a pair of complex eigenvalues, if they have two rows."""
    turn = np.zeros(shape[-2:])
    turn[:1, 1:2], turn[1:2, :1] = 4, -1.5
    return regular(generator, shape) + turn


def folded(generator, shape):
    return regular(generator, (shape[-1], shape[-1])).reshape(shape)


@dataclass
class X:
    """An operand, among the arguments of a record."""

    shape: tuple
    values: Callable = signed
    is_real: bool = False  # even in a complex call

    def array(self, generator, dtype):
        values = self.values(generator, self.shape)
        if np.dtype(dtype).kind == "c" and not self.is_real:
            return np.array(values + 0.15j * signed(generator, self.shape), dtype)
        return np.array(values, np.finfo(dtype).dtype)


class Call(NamedTuple):
    target: Callable
    arguments: tuple  # (args, kwargs), with an X for each operand

    def arrays(self, seed, dtype=np.float64):
        generator = np.random.default_rng(seed)
        operands = (leaf for leaf in leaves(self.arguments) if isinstance(leaf, X))
        return [x.array(generator, dtype) for x in operands]

    def function(self, *operands):
        """The call, on arrays or on tensors."""
        remaining, is_complex = iter(operands), any(map(np.iscomplexobj, operands))

        def argument(x):
            if isinstance(x, X):
                return next(remaining)
            return np.complex128 if x is np.float64 and is_complex else x

        args, kwargs = map_leaves(argument, self.arguments)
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
    "cosh tanh arcsinh deg2rad rad2deg degrees radians sinc conjugate real imag sign",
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
records("copy", lambda d: call(d.x(), d.one(*"CFAK")))
records("angle", lambda d: call(d.x(), d.flag()))
records("real_if_close modf", lambda d: call(d.x()))
records("ldexp", lambda d: call(d.x(), d.int(-2, 3)))
records("heaviside", lambda d: call(d.one([-1.0, 0, 1], X((3,))), X(d.one((), (2, 3)))))
records("divmod", lambda d: call(*d.broadcastable(2)))
records("astype", lambda d: call(d.x(1), np.float64, copy=d.flag()))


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


@record(np.mean, np.ptp, np.median, an.logsumexp)
@record(*map(with_gaps, numpys("nanmean nanmedian")))
def _reduction(d):
    return call(x := d.x(), d.axes(x, 1), **d.maybe(keepdims=True))


@record(*numpys("sum prod max min amax amin"))
@record(*numpys("add.reduce multiply.reduce maximum.reduce minimum.reduce"))
@record(*numpys("logaddexp.reduce logaddexp2.reduce"))
def _reduction_from_initial(d):
    return call(x := d.x(), d.axes(x), **d.maybe(keepdims=True, initial=0.75))


@record(*map(with_gaps, numpys("nansum nanprod nanmax nanmin fmax.reduce fmin.reduce")))
def _reduction_around_gaps(d):
    return call(x := d.x(), d.axes(x, 1), **d.maybe(keepdims=True, initial=0.75))


@record(np.var, np.std)
def _spread(d):
    x = d.x(1, side=2)
    options = d.one({}, {"ddof": 1}, {"correction": 0.5}, {"mean": X((1,) * len(x.shape))})
    return call(x, d.axes(x, 1), **options, **d.maybe(keepdims=True, dtype=np.float64))


@record(*map(with_gaps, numpys("nanvar nanstd")))
def _spread_around_gaps(d):
    x = d.x(1, side=3)
    options = d.one({}, {"ddof": 1}, {"correction": 0.5}, {"mean": X((1,) * len(x.shape))})
    return call(x, d.axes(x, 1), **options, **d.maybe(keepdims=True))


record(*map(with_gaps, numpys("nancumsum nancumprod")))(
    lambda d: call(x := d.x(1), d.axis_or_none(x))
)
records(
    "cumulative_sum cumulative_prod",
    lambda d: call(x := d.x(1), axis=d.axis(x), include_initial=d.flag()),
)
records(
    "maximum.accumulate minimum.accumulate fmax.accumulate fmin.accumulate logaddexp.accumulate "
    "logaddexp2.accumulate",
    lambda d: call(x := d.x(1, 2, side=d.one(1, 4)), d.axis(x)),
)
records("bincount", lambda d: call(d.ints(0, 4, 5), X((5,)), **d.maybe(minlength=7)))
records(
    "cumsum cumprod", lambda d: call(x := d.x(), d.axis_or_none(x), **d.maybe(dtype=np.float64))
)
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


@record(np.quantile, np.percentile, with_gaps(np.nanquantile), with_gaps(np.nanpercentile))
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
    weights = d.maybe(
        fweights=d.ints(1, 3, samples), aweights=X((samples,), positive, is_real=True)
    )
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
    step = X((), positive, is_real=True)
    each = [d.one(0.5, step, X((size,), increasing, is_real=True)) for size in sizes]
    return call(x, *d.one([], [step], each), axis=axis, edge_order=d.int(1, 2))


@record(np.trapezoid)
def _trapezoid(d):
    axis = d.axis(y := d.x(1))
    return call(
        y, axis=axis, **d.one({}, {"dx": X(())}, {"x": X(y.shape)}, {"x": X((y.shape[axis],))})
    )


@record(np.interp)
def _interp(d):
    size = (d.int(),)
    end = X((), is_real=True)  # NumPy refuses a complex array here
    period = d.one(2.5, X((), above_one, is_real=True))
    options = d.maybe(left=d.one(3.0, end), right=end, period=period)
    x, xp = X(d.shape(0, 2), is_real=True), X(size, increasing, is_real=True)
    return call(x, xp, X(size), **options)


@record(np.linspace)
def _linspace(d):
    start, stop = d.broadcastable(2)
    options = d.maybe(endpoint=False, axis=-1, dtype=np.float64)
    return call(d.one(start, 1), stop, num := d.int(0, 4), retstep=num > 1 and d.flag(), **options)


records("vander", lambda d: call(d.x(1, 1), d.one(None, 0, 4), d.flag()))
records("polyval", lambda d: call(d.one(d.x(1, 1), [1.0, -2, 3]), d.x()))
records(
    "convolve correlate",
    lambda d: call(X((d.int(1, 6),)), X((d.int(1, 6),)), d.one("full", "same", "valid")),
)
records(
    "meshgrid",
    lambda d: call(
        *(d.x(0, 1) for _ in range(d.int(1, 3))), **d.maybe(sparse=True, indexing="ij", copy=False)
    ),
)

# Shape

records("squeeze atleast_1d atleast_2d atleast_3d", lambda d: call(d.x()))
records("matrix_transpose linalg.matrix_transpose fliplr", lambda d: call(d.x(2)))
records("flipud", lambda d: call(d.x(1)))
records("ravel", lambda d: call(d.x(), d.one(*"CFAK")))
records(
    "reshape", lambda d: call(x := d.x(1), (-1, x.shape[0]), d.one(*"CFA"), **d.maybe(copy=True))
)
records("transpose", lambda d: call(x := d.x(), d.one(None, d.order(x))))
records("swapaxes", lambda d: call(x := d.x(1), d.axis(x), d.axis(x)))
records("moveaxis", lambda d: call(x := d.x(2), d.order(x)[: (n := d.int(1, 2))], d.order(x)[:n]))
records("rollaxis", lambda d: call(x := d.x(1), d.axis(x), d.int(-len(x.shape), len(x.shape))))
records("resize", lambda d: call(d.x(), d.shape()))
records("diagflat", lambda d: call(d.x(0, 2), d.int(-2, 2)))
records("linalg.diagonal linalg.trace", lambda d: call(d.x(2), offset=d.int(-2, 2)))
records("extract", lambda d: call(d.mask((x := d.x()).shape), x))
records(
    "lib.stride_tricks.sliding_window_view",
    lambda d: call(x := d.x(2, side=2), *d.one((2, d.axis(x)), ((1, 2), d.order(x)[:2]))),
)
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


@record(np.insert)
def _insert(d):
    x, axis, size = along_an_axis(d)
    places = d.one(-1, slice(0, None, 2), d.ints(-size, size, 2))
    return call(x, places, d.one(1.5, X(()), X((1,))), axis)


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


@record(on_a_copy(np.put_along_axis))
def _put_along_axis(d):
    (x, indices, axis), _ = _take_along_axis(d)
    return call(x, indices, X(d.one((), indices.shape)), axis)


@record(on_a_copy(operator.setitem), on_a_copy(np.add.at), on_a_copy(np.subtract.at))
def _setitem(d):
    index = d.draw(indices_of((x := d.x(1)).shape))
    target = np.empty(x.shape)[index].shape
    return call(x, index, X(d.one(target, target[-1:], ())))


@record(on_a_copy(lambda x, index, v: operator.setitem(x, index, x[index].__iadd__(v)), "+="))
def _add_in_place(d):
    return call(x := d.x(2), d.one(0, slice(1, None), [0, 0]), X(x.shape[-1:]))


# Products

records("outer kron multiply.outer subtract.outer", lambda d: call(d.x(0, 2), d.x(0, 2)))
records("linalg.outer", lambda d: call(d.x(1, 1), d.x(1, 1)))
records("linalg.matmul", lambda d: call(*d.core(np.matmul.signature)))
records("linalg.vecdot linalg.cross", lambda d: call(X((3, 2)), X((3, d.int(1, 2))), axis=0))
records("linalg.tensordot", lambda d: call(X((2, 3)), X((3, 2)), axes=d.int(0, 1)))
if hasattr(np, "matvec"):  # from NumPy 2.2 on
    records("matvec", lambda d: call(*d.core(np.matvec.signature)))
    records("vecmat", lambda d: call(*d.core(np.vecmat.signature)))
records("vdot", lambda d: call(x := d.x(), X(x.shape[::-1])))
records("inner", lambda d: call(x := d.x(), X(d.one((), x.shape[-1:], (2, *x.shape[-1:])))))


@record(np.matmul)
def _matmul(d):
    if d.flag():
        return call(*d.core(np.matmul.signature))
    return call(X((2, 3, 4)), X((4, 3, 1)), axes=[(0, -1), (0, 2), d.one((0, 1), (-1, 0))])


@record(np.linalg.multi_dot)
def _multi_dot(d):
    sizes = d.ints(1, 3, d.int(3, 5))
    shapes = list(itertools.pairwise(sizes))
    shapes[0], shapes[-1] = shapes[0][d.flag() :], shapes[-1][: d.int(1, 2)]
    return call([X(shape) for shape in shapes])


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


def singular_pairs(a, *args):
    """Complex singular vectors have arbitrary phases, so those come in forms that lose them."""
    parts = np.linalg.svd(a, *args)
    if not (np.iscomplexobj(a) and isinstance(parts, tuple)):
        return parts
    u, s, vh = parts
    return abs(u), s, abs(vh), u[..., :1] @ vh[..., :1, :]


singular_pairs.name = "linalg.svd"


records("linalg.inv linalg.det linalg.slogdet", lambda d: call(d.matrix(square=True)))
records("linalg.cholesky", lambda d: call(d.matrix(square=True), upper=d.flag()))
records("linalg.eigh linalg.eigvalsh", lambda d: call(d.matrix(square=True), d.one("L", "U")))
records(
    "linalg.eig linalg.eigvals",
    lambda d: call(X(d.matrix(square=True).shape, d.one(regular, turning))),
)
records(
    "linalg.cond",
    lambda d: call(d.matrix(square=True), d.one(None, "fro", 1, -1, 2, -2, np.inf)),
)
records("linalg.tensorinv", lambda d: call(X((2, 2, 4), folded), 2))
records("linalg.tensorsolve", lambda d: call(X((2, 2, 4), folded), X((2, 2)), d.one(None, (2,))))
records(
    "linalg.vector_norm",
    lambda d: call(x := d.x(1), axis=d.axes(x, 1), ord=d.one(1, 2, 3, -np.inf), keepdims=d.flag()),
)
records(
    "linalg.matrix_norm",
    lambda d: call(d.matrix(), ord=d.one("fro", "nuc", 1, 2, -np.inf), keepdims=d.flag()),
)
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


@record(singular_pairs)
def _svd(d):
    a = d.matrix()
    surplus = abs(a.shape[-1] - a.shape[-2])  # past one, the extra vectors are arbitrary
    return call(a, surplus <= 1 and d.flag(), d.flag(), not surplus and d.flag())


@record(np.linalg.qr)
def _qr(d):
    a = d.matrix()
    a.is_real = is_complete = a.shape[-2] - a.shape[-1] <= 1 and d.flag()  # else a phase is free
    return call(a, "complete" if is_complete else d.one("reduced", "r"))


@record(np.linalg.pinv)
def _pinv(d):
    a = d.matrix()
    is_hermitian = a.shape[-1] == a.shape[-2] and d.flag()
    return call(a, hermitian=is_hermitian, **d.one({}, {"rcond": 0.47}, {"rtol": None}))


@record(np.linalg.lstsq)
def _lstsq(d):
    a = X((d.int(), d.int()), regular)
    return call(a, X(a.shape[:1] + d.one((), (2,))), d.one(None, -1, 0.47))


# Fourier transforms

NORMS = None, "ortho", "forward", "backward"


@record(*numpys("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft"))
def _fft(d):
    return call(x := d.x(1, 2, side=2), d.one(None, d.int(1, 6)), d.axis(x), d.one(*NORMS))


@record(*numpys("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn"))
def _fftn(d):
    x = d.x(2, side=2)
    axes = d.order(x)[: d.int(1, len(x.shape))]
    options = d.one({}, {"axes": axes}, {"axes": axes, "s": [d.one(-1, 1, 2, 5) for _ in axes]})
    return call(x, norm=d.one(*NORMS), **options)


records("fft.fftshift fft.ifftshift", lambda d: call(x := d.x(1), d.axes(x, 1)))

# Sparse matrices

SPARSE = sparse.csr_array(np.float32([[0, 2, 0], [1, 0, -3], [0, 0, 0.5]]))


def sparse_products(x):
    return an.matmul(SPARSE, x), an.matmul(x, SPARSE)


sparse_products.name = "sparse_matmul"
record(sparse_products)(lambda d: call(X(d.one((3,), (3, 3), (2, 3, 3)))))

# The founding layer and loss

record(nn.linear)(lambda d: call(x := d.x(1), X((3, x.shape[-1])), X((3,))))
record(nn.mse_loss)(lambda d: call(x := d.x(), X(x.shape), d.one("mean", "sum", "none")))


# These refuse complex operands. The laws run on all the others with complex numbers too.
REAL_ONLY = """
    arctan2 bincount cbrt copysign deg2rad degrees divmod fabs fmod heaviside hypot ldexp logaddexp
    logaddexp.accumulate logaddexp.reduce logaddexp2 logaddexp2.accumulate logaddexp2.reduce modf
    nanpercentile nanquantile percentile quantile rad2deg radians remainder
    fft.ihfft fft.rfft fft.rfft2 fft.rfftn erf relu sigmoid silu
""".split()  # noqa: SIM905
REAL_ONLY += map(name_of, [an.elu, an.gelu, an.leaky_relu, an.softplus])
REAL_ONLY += map(name_of, [an.log_softmax, an.logsumexp, an.softmax, nn.mse_loss])
