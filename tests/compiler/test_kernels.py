"""Machine code against NumPy, for this processor and for narrower ones."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autonn as an
from autonn.compiler.kernels.machine import native
from autonn.compiler.kernels.machine.scalar_math import FLOAT_FUNCTIONS, functions_for
from autonn.compiler.kernels.planning import workspace

SIDES = st.sampled_from([1, 2, 3, 5, 8, 13, 16, 33, 70])
DTYPES = st.sampled_from([np.float32, np.float64])
fewer = settings(max_examples=settings().max_examples // 5)
pytestmark = pytest.mark.usefixtures("machine")


def whole_numbers(shape, dtype, seed=0):
    """Their sums and products are exact, so that results must be equal and not only close."""
    return np.array(np.random.default_rng(seed).integers(-9, 10, shape), dtype)


def natively(function, *arrays):
    compiled = an.jit(function, strict=True)
    result = compiled(*arrays)
    assert "NumPy: none" in compiled.report()
    return result


def assert_as_numpy(function, *arrays):
    """`function` returns a sequence of arrays."""
    for found, expected in zip(natively(function, *arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@fewer
@given(st.data(), st.lists(SIDES, max_size=3).map(tuple), DTYPES)
def test_loops_over_views_with_broadcasting_and_sums(data, shape, dtype):
    order = data.draw(st.permutations(range(len(shape))))
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    x = whole_numbers(shape, dtype)
    viewed = x.transpose(order)[steps].shape
    y = whole_numbers([n if data.draw(st.booleans()) else 1 for n in viewed], dtype, seed=1)
    axes = data.draw(hnp.valid_tuple_axes(len(shape)))

    def function(x, y):
        z = x.transpose(order)[steps] * y + 1
        return (
            z,
            z.sum(axes),
            np.sum(abs(z)),
            z.reshape(-1),
            np.where((z > 0) & ~(y > 3), z, y),
            z < 2,
            np.clip(z, y, 5) + np.clip(z, None, y),
            np.max(z, axes, keepdims=True) - z,
            np.any(z > 70, axes),
            z.T.reshape(viewed) + y,
        )

    assert_as_numpy(function, x, y)


@fewer
@given(
    SIDES, SIDES, SIDES, st.sampled_from([(), (2,), (3, 1)]), st.booleans(), st.booleans(), DTYPES
)
def test_products(rows, depth, columns, batch, flip_a, flip_b, dtype):
    a = whole_numbers(batch + ((depth, rows) if flip_a else (rows, depth)), dtype)
    b = whole_numbers(batch[:1] + ((columns, depth) if flip_b else (depth, columns)), dtype, seed=1)

    def function(a, b):
        return [np.maximum((a.mT if flip_a else a) @ (b.mT if flip_b else b) + bias, -50)]

    bias = whole_numbers(columns, dtype, seed=2)
    assert_as_numpy(function, a, b)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(67, 300, 131), (3, 5000, 9), (40, 2049, 1), (130, 77, 515), (401, 351, 331)],
)
def test_products_that_are_packed_or_cut_into_blocks(rows, depth, columns):
    a, b = whole_numbers((rows, depth), "f4"), whole_numbers((depth, columns), "f4", seed=1)
    assert_as_numpy(lambda a, at, b, bt: [a @ b, a @ bt.T, at.T @ b, at.T @ bt.T], a, a.T, b, b.T)


@pytest.mark.parametrize("shape", [(3, 2111), (67, 151), (1009, 7), (5, 37, 41), (521, 523)])
def test_sums_over_rows_that_do_not_divide_into_blocks(shape):
    def function(x):
        y = x * 2 + 1
        return y, y.sum(0), np.max(y, 0), y.sum((0, 1)), y.sum((0, -1))

    assert_as_numpy(function, whole_numbers(shape, "f4"))


def test_sums_of_each_channel_of_large_images():
    x = whole_numbers((5, 3, 29, 250), np.float32)
    assert_as_numpy(lambda x: (x.sum((0, 1, 2)), x.max((0, 2)), (x * x).min((0, 1, 2))), x)


def test_a_step_size_does_not_split_an_update():
    def function(x, count):
        mean = x * 3 + 1
        return mean, x - (count + 1) * mean

    compiled = an.jit(function)
    compiled(whole_numbers(50, "f8"), np.array(2.0))
    assert "has 2 kernels" in compiled.report()


@fewer
@given(st.data(), DTYPES)
def test_einsum_and_tensordot(data, dtype):
    sizes = {label: data.draw(st.sampled_from([1, 2, 3, 9, 17])) for label in "ijkl"}
    left, right = (data.draw(st.text("ijkl", min_size=1, max_size=3)) for _ in range(2))
    kept = data.draw(st.lists(st.sampled_from(sorted(left + right)), unique=True))
    a = whole_numbers([sizes[label] for label in left], dtype)
    b = whole_numbers([sizes[label] for label in right], dtype, seed=1)
    axes = list(zip(*{(left.find(x), right.find(x)) for x in left if x in right}, strict=True))
    spec = f"{left},{right}->{''.join(kept)}"
    assert_as_numpy(lambda a, b: [np.einsum(spec, a, b), np.tensordot(a, b, axes or 0)], a, b)


@st.composite
def indices(draw, shape):
    """One part for each axis, with new axes between them and an ellipsis for some."""
    common, parts = draw(hnp.array_shapes(min_dims=0, max_dims=2, max_side=4)), []
    for size in shape:
        positions = st.integers(-size, size - 1)
        arrays = hnp.arrays(st.sampled_from(["i1", "i8"]), common, elements=positions)
        slices = st.sampled_from([slice(None), slice(size // 2, None), slice(None, None, -2)])
        parts += [None] * draw(st.integers(0, 1)) + [draw(positions | arrays | slices)]
    start, stop = sorted(draw(st.integers(0, len(parts))) for _ in range(2))
    return tuple([*parts[:start], ..., *parts[stop:]] if draw(st.booleans()) else parts)


@fewer
@given(st.data(), st.lists(SIDES, min_size=1, max_size=3).map(tuple), DTYPES)
def test_reading_writing_and_adding_by_index(data, shape, dtype):
    x, index = whole_numbers(shape, dtype), data.draw(indices(shape))
    items = whole_numbers(x[index].shape, dtype, seed=1)
    arrays = {place: part for place, part in enumerate(index) if isinstance(part, np.ndarray)}

    def function(x, items, arrays):
        given = tuple(arrays.get(place, part) for place, part in enumerate(index))
        changed = x * 2
        changed[given] = items + 1
        gradient = an.grad(lambda t: np.sum(t[given] * items) + np.sum(t[index]))(x)
        return x[given], x[index], changed, gradient

    assert_as_numpy(function, x, items, arrays)


@pytest.mark.parametrize("bad", [3, -4, 2**62, -(2**63)])
def test_a_bad_index_raises_numpys_error_and_changes_nothing(bad):
    table = an.Parameter(whole_numbers((3, 40), "f4"))
    optimizer = an.optim.SGD([table], lr=lambda step: 1.0 + step)

    @an.jit
    def step(rows):
        optimizer.zero_grad()
        table[rows].sum().backward()
        optimizer.step()

    step(np.array([0, -3]))
    before = table.numpy()
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 3"):
        step(np.array([1, bad]))
    np.testing.assert_array_equal(table.numpy(), before)
    step(np.array([1, 2]))
    np.testing.assert_array_equal(table.numpy()[1:], before[1:] - 2)
    assert "NumPy: none" in step.report()


@fewer
@given(st.data(), st.lists(SIDES, min_size=1, max_size=3).map(tuple), DTYPES)
def test_joining_and_padding(data, shape, dtype):
    x, axis = whole_numbers(shape, dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    widths = [data.draw(st.tuples(st.integers(0, 2), st.integers(0, 2))) for _ in shape]

    def function(x, order):
        return (
            np.concatenate([x.T * 2, np.ones(shape[::-1], dtype), x.T > 0], axis),
            np.stack([x, x[::-1]], axis),
            np.pad(x.T + 1, widths, constant_values=-np.inf),
            np.pad(x, widths, "reflect"),
            np.take_along_axis(x, order, axis),
        )

    assert_as_numpy(function, x, np.argsort(x, axis))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "u8"])
def test_whole_numbers_and_booleans(dtype):
    x, y = np.meshgrid(*[np.array([0, 1, 2, 127, -1, -128, 2**62]).astype(dtype)] * 2)
    ufuncs = [getattr(np, name) for name in functions_for(x.dtype)]

    def function(x, y):
        totals = [reduction(x, 1) for reduction in (np.sum, np.max, np.min, np.any, np.all)]
        return [*(ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs), *totals, np.where(x > y, x, 1)]

    assert_as_numpy(function, x, y)


@fewer
@given(st.data(), st.sampled_from([1, 3, 16]), st.integers(1, 2), DTYPES)
def test_convolution_and_pooling_with_their_gradients(data, batch, groups, dtype):
    pair = st.tuples(*[st.integers(1, 3)] * 2)
    size, stride, dilation = (data.draw(pair) for _ in range(3))
    x = whole_numbers((batch, 2 * groups, 8, data.draw(st.integers(7, 10))), dtype)
    weight = whole_numbers((3 * groups, 2, *size), dtype, seed=1)
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": size[0] // 2}

    def cost(x, weight):
        pooled = an.nn.max_pool2d(x, size, stride), an.nn.max_pool2d(x * 2, 2)
        return sum(np.sum(abs(y)) for y in (an.nn.conv2d(x, weight, **options), *pooled))

    def function(x, weight):
        value, gradients = an.value_and_grad(cost, (0, 1))(x, weight)
        return value, *gradients

    assert_as_numpy(function, x, weight)


@fewer
@given(st.data(), st.sampled_from([1, 2, 17]), st.integers(1, 3), st.integers(1, 2), DTYPES)
def test_convolutions_of_any_rank_with_many_channels_or_few(data, batch, rank, groups, dtype):
    def sizes(least, most):
        return data.draw(st.tuples(*[st.integers(least, most)] * rank))

    inputs, outputs = (data.draw(st.sampled_from([1, 3, 24, 37])) for _ in range(2))
    size, dilation, padding = sizes(1, 3), sizes(1, 2), sizes(0, 2)
    options = {"stride": sizes(1, 3), "dilation": dilation, "padding": padding, "groups": groups}
    lengths = np.add(sizes(1, 7 - rank), np.multiply(dilation, np.subtract(size, 1)))
    x = whole_numbers((batch, inputs * groups, *lengths), dtype) // 3
    weight = whole_numbers((outputs * groups, inputs, *size), dtype, seed=1) // 3
    convolve = getattr(an.nn.functional, f"conv{rank}d")

    def function(x, weight):
        y, pull_back = an.vjp(lambda x, weight: convolve(abs(x), weight, **options), x, weight)
        return y, *pull_back(np.sign(y))

    assert_as_numpy(function, x, weight)


@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (3, 1, 1)])
def test_pooling_with_many_channels(window):
    def cost(x):
        return np.sum(abs(an.nn.max_pool2d(x, *window))) + np.sum(an.nn.max_pool2d(x * x, *window))

    assert_as_numpy(an.value_and_grad(cost), whole_numbers((2, 27, 6, 8), np.float32))


@pytest.mark.parametrize("shape", [(6, 5), (2, 3, 5), (1, 6, 1, 5)])
def test_a_product_adds_the_bias_of_a_layer_whatever_the_shape_of_the_batch(shape):
    def layer(x, weight, bias):
        return [np.maximum((x.reshape(6, 5) @ weight).reshape(*shape[:-1], 20) + bias, 0)]

    arrays = [whole_numbers(size, np.float32) for size in (shape, (5, 20), 20)]
    assert_as_numpy(layer, *arrays)
    compiled = an.jit(layer)
    compiled(*arrays)
    assert "product over 5, add, maximum" in compiled.report()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_loop_that_adds_up_outer_products_makes_one_product(reverse, is_read):
    def function(total, state, rows):
        def step(carry, row):
            total, state = carry
            state = np.sign(state + row)
            return (total + state.T @ row[:, 3:], state), total[0] if is_read else None

        (total, state), firsts = an.scan(step, (total, state), rows, reverse=reverse)
        return [total, state, firsts] if is_read else [total, state]

    arrays = [whole_numbers(shape, np.float32) for shape in ((19, 16), (2, 19), (7, 2, 19))]
    assert_as_numpy(function, *arrays)
    compiled = an.jit(function)
    compiled(*arrays)
    assert ("product over 14" in compiled.report()) != is_read


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), max_size=40))
def test_arrays_that_are_in_use_never_overlap_in_the_workspace(moves):
    space, used = workspace._Space(), []
    for size, freed in moves:
        used.append((space.take(size), size))
        cells = [start + cell for start, length in used for cell in range(length)]
        assert len(set(cells)) == len(cells) and max(cells) < space.size
        if freed < len(used):
            space.give_back(*used.pop(freed))
    for part in used:
        space.give_back(*part)
    assert space.take(space.size) == 0


def test_the_steps_of_a_loop_share_a_kernel_though_their_numbers_differ():
    def function(x):
        rows = x * 0
        for step in range(len(x)):
            rows[step] = x[step] * step + 2
        return [rows]

    def count_kernels(x):
        with mock.patch.object(native, "load", wraps=native.load) as load:
            assert_as_numpy(function, x)
        return sum(call.args[0].count("define") for call in load.call_args_list)

    assert count_kernels(whole_numbers((40, 9), "f4")) == count_kernels(whole_numbers((5, 9), "f4"))


def test_a_chain_too_long_for_one_loop():
    def function(x):
        return [sum(np.maximum(x, step % 7) * step for step in range(40))]

    assert_as_numpy(function, whole_numbers((3, 7), "f4"))


def test_writing_to_no_elements_changes_nothing():
    def function(x, item, rows):
        changed = x * 2
        changed[1::3, -17, 1] = item
        changed[1:, rows] = 5
        return [changed]

    assert_as_numpy(function, whole_numbers((1, 33, 2), "f8"), np.ones(1), np.array([0, 4]))


def test_constant_arrays_and_evenly_spaced_indices():
    def function(x):
        written, rows = np.zeros_like(x), np.arange(1, 7, 2)
        written[rows] = x[[0, 1, 2]]
        written[:, 0] = x[:, 1]
        picked = x[rows, None, ::2], x[None, ..., rows], x[rows, 2], x[[1, 3, 6]], x[[-2, -1, 0]]
        return written, *picked, np.take_along_axis(np.eye(8), (x > 0).astype(int), 1)

    assert_as_numpy(function, whole_numbers((8, 9), "f8"))


def test_nan_wins_a_reduction_wherever_it_stands():
    x = np.where(np.eye(70, 69), np.nan, -np.inf).astype("f4")
    assert_as_numpy(lambda x: [f(x, axis) for f in (np.max, np.min) for axis in (0, 1, None)], x)


def test_a_learning_rate_reaches_numpy_calls_in_float16():
    def train(jit):
        w = an.Parameter(np.ones(3, np.float16))
        optimizer = an.optim.SGD([w], lr=0.25, momentum=0.5)

        @jit
        def step():
            optimizer.zero_grad()
            (w * w).sum().backward()
            optimizer.step()

        return [(step(), w.tolist()) for _ in range(3)]

    assert train(an.jit) == train(lambda step: step)


def test_empty_arrays_between_kernels():
    def function(x, empty):
        return np.concatenate([x * 2, empty + 1]) + 1, empty.T @ empty + x[0], empty.sum(0) + x

    arrays = np.ones((2, 3)), np.ones((0, 3))
    for found, expected in zip(an.jit(function)(*arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_behave_as_in_numpy(dtype):
    limits = np.finfo(dtype)
    special = [0.0, 1, 1e3, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    x, y = np.meshgrid(*[np.array(special + [-value for value in special], dtype)] * 2)
    ufuncs = [getattr(np, name) for name in FLOAT_FUNCTIONS]

    def function(x, y):
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs]

    with np.errstate(all="ignore"):
        for ufunc, found, expected in zip(
            ufuncs, natively(function, x, y), function(x, y), strict=True
        ):
            np.testing.assert_allclose(found, expected, 4 * limits.eps, strict=True)
            # NumPy's own choice between 0.0 and -0.0 in a tie depends on the processor.
            signed = ~np.isnan(expected) & ((x != y) | (ufunc not in (np.maximum, np.minimum)))
            np.testing.assert_array_equal(np.signbit(found[signed]), np.signbit(expected[signed]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "ulps"),
    [
        (np.exp, 1.5),
        (np.log, 1.5),
        (np.expm1, 2.5),
        (np.log1p, 2),
        (np.tanh, 3),
        (np.sin, 2.5),
        (np.cos, 2.5),
    ],
)
def test_approximations_over_the_whole_range(function, ulps, dtype):
    generator = np.random.default_rng(0)
    everywhere = np.frombuffer(generator.bytes(800_000), dtype)
    nearby = [
        generator.uniform(-limit, limit, 100_000).astype(dtype) for limit in (2, 110, 760, 2e6)
    ]
    nearby.append((np.arange(1, 100_000) * (np.pi / 2)).astype(dtype))  # where sin or cos cancels
    x = np.concatenate([everywhere, *nearby])
    with np.errstate(all="ignore"):
        found, exact = natively(lambda x: function(x), x), function(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    assert np.max(abs(found[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))) <= ulps
    np.testing.assert_array_equal(found[~finite], rounded[~finite])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_and_half_powers_are_within_an_ulp_for_each_factor(dtype):
    generator = np.random.default_rng(0)
    special = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], dtype)
    everywhere = np.frombuffer(generator.bytes(40_000), dtype)  # results near 0 and inf among them
    x = np.concatenate([special, everywhere, generator.uniform(-9, 9, 20_000).astype(dtype)])
    exponents = [-16, -15, -7.5, -3, -2, -1.5, -1, -0.5, 1, 1.5, 2, 3, 7, 7.5, 16]
    with np.errstate(all="ignore"):
        powers = natively(lambda x: [x**exponent for exponent in exponents], x)
        for exponent, found in zip(exponents, powers, strict=True):
            exact = x.astype(np.longdouble) ** exponent
            rounded = exact.astype(dtype)
            is_finite = np.isfinite(rounded)
            errors = abs(found - exact)[is_finite] / np.spacing(abs(rounded[is_finite]))
            assert errors.max() <= np.ceil(abs(exponent)) + (exponent == -0.5), exponent
            np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
            assert np.all((np.signbit(found) == np.signbit(rounded)) | np.isnan(rounded))


@fewer
@given(st.data(), st.lists(SIDES, max_size=3).map(tuple), DTYPES)
def test_running_totals_rolls_and_positions_of_extremes(data, shape, dtype):
    axis = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
    shift, x = data.draw(st.integers(-80, 80)), whole_numbers(shape, dtype)

    def function(x):
        with_nan = np.where(x == 3, np.nan, x)
        return (
            np.cumsum(x.T, axis),
            np.cumsum(x > 0, axis),
            np.cumprod(np.sign(x + 0.5), axis),
            np.roll(x, shift, axis),
            np.flip(x, axis),
            np.repeat(x.T, 3, axis),
            np.tile(x, (2, 1)),
            np.argmax(x, axis),
            np.argmax(x > 5, axis),
            np.argmin(with_nan.T, axis, keepdims=True),
        )

    assert_as_numpy(function, x)


@pytest.mark.parametrize("k", [-2, 0, 1])
def test_diagonals_and_triangles(k):
    def function(x):
        squares = np.diag(x[0], k), np.tril(x, k), np.triu(x.T, k), np.roll(x, (k, 3), (0, 1))
        return *squares, np.diag(x, k), np.diagonal(x[None], k, -1, -2)

    assert_as_numpy(function, whole_numbers((5, 19), "f4"))


def test_complex_arrays_and_other_libraries_ufuncs_run_between_kernels():
    special = pytest.importorskip("scipy.special")

    def function(x, z):
        spectrum = np.fft.fft(x * 2 + z.T[::-1] * 1j)
        return spectrum[:, 1], z.T, abs(spectrum) + special.gammaln(x + 10) * z.real.T, x == 1j

    compiled = an.jit(function, strict=True)
    for seed in range(2):
        arrays = whole_numbers((3, 8), "f8", seed), whole_numbers((8, 3), "c16", seed) * (1 + 2j)
        for found, expected in zip(compiled(*arrays), function(*arrays), strict=True):
            np.testing.assert_allclose(found, expected, 1e-14, 1e-14, strict=True)


def test_logaddexp_and_dot():
    x = np.random.default_rng(0).normal(0, 30, (9, 70))
    found = natively(lambda x: np.logaddexp(x, x[::-1]), x)
    np.testing.assert_allclose(found, np.logaddexp(x, x[::-1]), 1e-15, 1e-15)
    assert_as_numpy(lambda x: [np.dot(x, x.T), np.dot(x, x[0]), np.dot(x[0], x[1])], np.rint(x))


def test_long_float32_sums_keep_their_precision():
    assert natively(np.sum, np.full(5_000_000, 0.1, np.float32)) == pytest.approx(500_000, rel=1e-7)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4"])
def test_conversions(dtype):
    x = np.array([0, 1, 100, -3, 2**40 + 1]).astype(dtype)

    def function(x):
        return (
            x * np.float64(0.5),
            x.astype(np.float32),
            x.astype(bool),
            x[::-1],
            x[:4].astype("i4"),
        )

    assert_as_numpy(function, x)


# Each keeps its operands' shape (rows, columns), and whole numbers whole. `w` is square.
MOVES = [
    lambda a, b, w: a + b,
    lambda a, b, w: a * 2 - 1,
    lambda a, b, w: np.maximum(a, -3),
    lambda a, b, w: np.where(a > b, a, -b),
    lambda a, b, w: np.floor(np.sqrt(abs(a * b))),
    lambda a, b, w: a - np.max(b, 1, keepdims=True),
    lambda a, b, w: a + np.sign(np.sum(b, 0)) + np.sign(np.sum(a)),
    lambda a, b, w: a @ w,
    lambda a, b, w: (w @ a.T).T + b,
    lambda a, b, w: a @ np.sign(a.T @ b),
    lambda a, b, w: a[::-1] + b[:, ::-1],
    lambda a, b, w: a.T.reshape(a.shape),
    lambda a, b, w: a[(b[:, 0] > 0).astype(int) - 1],
    lambda a, b, w: np.concatenate([a[1:], b[:1] * 3]),
    lambda a, b, w: with_column(a, b),
    lambda a, b, w: np.sort(a, 0),
]


def with_column(a, b):
    changed = an.Tensor(a)
    changed[:, 1] = b[:, 0] + a[:, 1]
    return changed.numpy()


@fewer
@given(
    st.lists(st.tuples(st.sampled_from(MOVES), *[st.integers(1, 5)] * 2), min_size=8, max_size=40),
    st.sampled_from([(2, 3), (9, 17), (40, 64), (67, 35), (288, 64)]),
    st.sets(st.integers(1, 8), min_size=1, max_size=3),
)
def test_graphs_in_which_results_have_many_users(moves, shape, returned):
    def function(x, y, w):
        arrays = [x, y, x, y, x]
        for move, i, j in moves:
            result = move(arrays[-i], arrays[-j], w)
            arrays.append(result if move in MOVES[:4] else np.minimum(np.maximum(result, -9), 9))
        return [arrays[-i] for i in returned]

    x, y = whole_numbers(shape, "f8"), whole_numbers(shape, "f8", seed=1)
    arrays, compiled = (x, y, np.sign(whole_numbers(shape[1:] * 2, "f8"))), an.jit(function)
    for found, expected in zip(compiled(*arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
