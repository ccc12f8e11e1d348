import math

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor


def test_a_repeated_index_counts_twice(gradients):
    assert gradients(lambda x: x[[0, 0]], [1, 2]) == [[2, 0]]
    assert gradients(lambda x: x[Tensor([1, 1, 0])], [1, 2]) == [[1, 2]]


def test_only_the_last_write_has_a_gradient(gradients):
    def write(v):
        t = Tensor(np.zeros(2))
        t[[0, 0]] = v
        return t

    assert gradients(write, [1, 2]) == [[0, 1]]


def test_a_mask_from_the_data_selects(gradients):
    assert gradients(lambda x: x[x > 0] * 3, [1, -2]) == [[3, 0]]


def test_matrix_times_vector(gradients):
    assert gradients(np.matmul, [[1, 2], [3, 4]], [5, 6]) == [[[5, 6], [5, 6]], [4, 6]]


def test_powers_of_zero(gradients):
    assert gradients(lambda b: 0**b, 2) == [0]
    assert gradients(lambda x: x**0 + x**1 + x**2 + np.exp(-(x**2)), 0) == [1]
    assert gradients(lambda x: x ** np.array([0, 1, 2], np.uint8), [0, 0, 0]) == [[0, 1, 0]]
    assert gradients(lambda x: x**3, -2) == [12]


def test_kinks_have_slope_zero(gradients):
    assert gradients(lambda x: an.relu(x) + abs(x), 0) == [0]


def test_an_infinite_slope_is_never_a_silent_zero(gradients):
    with np.errstate(all="ignore"):
        assert np.isnan(gradients(lambda x: np.sqrt(x) ** 2, 0)[0])
        assert gradients(lambda x: np.sqrt(an.relu(x)), -1) == [0]


@pytest.mark.parametrize(("dtype", "size"), [("f2", 100), ("f4", 100), ("f8", 1000)])
@pytest.mark.parametrize(
    ("function", "ends"),
    [(an.sigmoid, [0, 1]), (an.tanh, [-1, 1]), (an.erf, [-1, 1]), (an.softmax, [0, 1])],
)
def test_saturation_is_finite_and_silent(gradients, dtype, size, function, ends):
    x = [-size, size]
    assert function(Tensor(x, dtype=dtype)).tolist() == pytest.approx(ends, abs=1e-40)
    assert gradients(function, x, dtype=dtype)[0] == pytest.approx([0, 0], abs=1e-40)


def test_sigmoid_keeps_its_precision_in_the_tail():
    assert an.sigmoid(-50.0) == pytest.approx(np.exp(-50.0), rel=1e-15, abs=0)


def test_a_rule_does_not_overflow_where_the_gradient_fits(gradients):
    found = gradients(np.divide, 1e20, 1e20, dtype=np.float32)
    assert found == pytest.approx([1e-20, -1e-20], rel=1e-6, abs=0)


def test_float32_stays_float32():
    x = Parameter([1, 2], dtype=np.float32)
    result = np.mean(an.relu(2 * x + 0.5) ** 2 / 3)
    result.backward()
    assert result.dtype == x.grad.dtype == np.float32


def test_empty_arrays(gradients):
    assert gradients(lambda x, w: an.tanh(x @ w), np.ones((0, 2)), np.ones(2)) == [[], [0, 0]]


def test_the_generator_repeats_after_a_seed():
    def draws(seed):
        an.seed(seed)
        return an.rand(2).tolist(), an.randn((2,)).tolist(), an.nn.Linear(1, 1).weight.item()

    assert draws(1) == draws(1) != draws(2)


@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_a_float32_bias_gradient_does_not_drift_over_many_rows(gradients, shape):
    [found] = gradients(
        lambda b: np.mean(np.zeros((10**6, 2), "f4") + b), np.zeros(shape), dtype="f4"
    )
    assert np.ravel(found) == pytest.approx([0.5, 0.5], rel=1e-6)


@pytest.mark.parametrize(
    ("dtype", "size"), [("f4", 100), ("f8", 1000), ("f4", 1e30), ("f8", np.inf)]
)
@pytest.mark.parametrize("function", [an.softplus, an.gelu, lambda x: an.gelu(x, "tanh"), an.silu])
def test_a_smooth_relu_is_a_relu_far_out(gradients, dtype, size, function):
    x = np.array([-size, size], dtype)
    assert function(x).tolist() == pytest.approx([0, x[1]], abs=1e-38)
    assert gradients(function, x)[0] == pytest.approx([0, 1], abs=1e-38)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 4e-7), ("f8", 3e-15)])
def test_erf_and_gelu_are_accurate_everywhere(dtype, tolerance):
    x = np.concatenate([np.linspace(-7, 7, 4001), np.geomspace(1e-30, 1, 300)]).astype(dtype)
    np.testing.assert_allclose(an.erf(x), [math.erf(v) for v in x], tolerance)
    exact = [v * math.erfc(-v / 2**0.5) / 2 for v in x.tolist()]
    # In the tail, a rounding of x is magnified x² times.
    assert np.all(abs(an.gelu(x) - exact) <= tolerance * (2 + x * x) * np.abs(exact))


def test_products_with_zeros(gradients):
    assert gradients(np.prod, [0, 2, 3]) == [[6, 0, 0]]
    assert gradients(np.prod, [0, 0, 3]) == [[0, 0, 0]]
    assert gradients(np.cumprod, [2, 0, 3, 0]) == [[1, 8, 0, 0]]
    assert gradients(np.prod, [1e-200, 1e-200]) == [[1e-200, 1e-200]]
    x = np.array([[[0.0, 2], [3, 4]], [[5, 6], [7, 8]]])
    assert gradients(lambda x: np.prod(x, (2, 0)), x)[0] == [
        [[60, 0], [224, 168]],
        [[0, 0], [96, 84]],
    ]
    assert an.hessian(np.prod)(np.array([0.0, 0, 3])).tolist() == [[0, 3, 0], [3, 0, 0], [0, 0, 0]]


def test_ties_split_evenly(gradients):
    for extreme in (np.max, np.min, np.nanmax, np.nanmin):
        assert gradients(extreme, [1, 1, 1, 1]) == [[0.25] * 4]
    for extreme in (np.maximum, np.minimum, np.fmax, np.fmin):
        assert gradients(extreme, 1, 1) == [0.5, 0.5]
    assert gradients(lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1]) == [[0, 1, 1, 1]]
    assert gradients(np.sort, [1, 1]) == [[1, 1]]


def test_nan_takes_the_gradient_only_where_it_is_the_result(gradients):
    assert gradients(np.max, [1, np.nan]) == [[0, 1]]
    assert gradients(np.fmax, np.nan, 1) == [0, 1]
    for function in (np.nanmax, np.nansum, np.nanmean, np.nan_to_num):
        assert gradients(lambda x, f=function: f(x * x), [np.nan, 3]) == [[0, 6]]
    for function in (np.median, lambda x: np.quantile(x, 0.2)):
        assert np.isnan(function(Parameter([1, 2, np.nan])).item())


@pytest.mark.parametrize("order", [None, 0, 1, 1.5, 3, -1, np.inf, -np.inf])
@pytest.mark.filterwarnings("ignore:divide by zero")  # in NumPy's own value for −1
def test_a_norm_has_slope_zero_at_zero(gradients, order):
    assert gradients(lambda x: np.linalg.norm(x, order), [0, 0]) == [[0, 0]]


def test_the_relatives_of_a_norm_at_zero(gradients):
    assert gradients(np.hypot, 0, 0) == gradients(np.arctan2, 0, 0) == [0, 0]
    for level in (1, 0.1, 1e9 / 3):
        assert gradients(np.std, [level] * 3) == [[0, 0, 0]]
    for order in ("fro", "nuc", 2):
        assert not np.any(gradients(lambda a, p=order: np.linalg.norm(a, p), np.zeros((2, 2))))


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_slopes_survive_squares_that_leave_the_range(gradients, size):
    def slopes(function, *values):
        with np.errstate(over="ignore"):  # in NumPy's own value
            found = gradients(function, *(np.multiply(v, size) for v in values), dtype="f4")
        return pytest.approx(np.ravel(found), rel=1e-5, abs=0)

    assert slopes(np.linalg.norm, [3, 4]) == [0.6, 0.8] == slopes(np.hypot, 3, 4)
    assert slopes(np.std, [3, 4]) == [-0.5, 0.5]
    assert slopes(np.arctan2, 3, 4) == [0.16 / size, -0.12 / size]
    assert slopes(np.arcsinh, 1) == [min(1, 1 / size)]
    assert slopes(np.logaddexp, 1, 1) == [0.5, 0.5] == slopes(an.logsumexp, [1, 1])


def test_infinite_logarithms(gradients):
    assert gradients(an.logsumexp, [-np.inf, 1]) == [[0, 1]]
    assert gradients(an.logsumexp, [np.inf, 1]) == [[1, 0]]
    assert gradients(an.logsumexp, [-np.inf, -np.inf]) == [[0, 0]]
    assert an.logsumexp([-np.inf, -np.inf]) == an.logsumexp([]) == -np.inf
    for function in (np.logaddexp, np.logaddexp2):
        assert gradients(function, -np.inf, 1) == [0, 1]
        assert gradients(function, -np.inf, -np.inf) == [0, 0]


def test_variance_far_from_zero():
    x = Tensor([10000, 10001, 10002], dtype="f4")
    assert np.var(x).item() == an.jit(np.var)(x).item() == pytest.approx(2 / 3)


def test_a_trace_by_einsum(gradients):
    assert gradients(lambda a: np.einsum("ii", a), np.ones((2, 2))) == [[[1, 0], [0, 1]]]


def derivatives(function, x, count):
    found = []
    for _ in range(count):
        function = an.grad(function)
        found.append(float(function(x)))
    return found


def test_high_orders_at_zero():
    assert derivatives(lambda x: np.exp(-(x**2)), 0.0, 4) == [0, -2, 0, 12]
    assert derivatives(np.sinc, 0.0, 4) == pytest.approx([0, -(np.pi**2) / 3, 0, np.pi**4 / 5])
    assert derivatives(an.softplus, 0.0, 2) == [0.5, 0.25]


@pytest.mark.parametrize("x", [0.2, 0.4, 0.7, 1.1, 5.3])
def test_sinc_on_both_sides_of_its_series(x):
    expected = derivatives(lambda x: np.sin(np.pi * x) / (np.pi * x), x, 4)
    assert derivatives(np.sinc, x, 4) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    "function",
    [
        np.sort, np.cumsum, np.cumprod, np.diff, np.tril, np.trace, an.softmax, np.flip,
        lambda x: np.prod(x, 0), lambda x: np.max(x, 1), lambda x: np.var(x, 1),
        lambda x: np.std(x, 1), lambda x: np.linalg.norm(x, axis=0), lambda x: an.logsumexp(x, 1),
        lambda x: np.concatenate([x, x]), lambda x: np.einsum("ij,ik", x, x),
        lambda x: np.pad(x, 1),
        lambda x: np.tensordot(x, x, (0, 0)), lambda x: np.linalg.det(x @ x.T), lambda x: x[[]],
        lambda x: np.kron(x, x), lambda x: np.tile(x, 2), lambda x: np.median(x, 1),
    ],
)  # fmt: skip
def test_no_rows(function):
    x = Parameter(np.ones((0, 2)))
    result = function(x)
    np.testing.assert_array_equal(result.numpy(), function(x.numpy()), strict=True)
    result.sum().backward()
    assert x.grad.shape == (0, 2)


def test_adding_to_a_number_leaves_its_other_names_alone():
    def euler(rate):
        y, steps = rate * 1, []
        for _ in range(3):
            y += 0.1 * rate * y
            steps.append(y)
        return np.stack(steps).sum()

    assert an.value_and_grad(euler)(1.0) == pytest.approx((euler(1.0), 4.324))
    total = alias = Tensor(0.0)
    for _ in range(2):
        total += Parameter(1.0) * 2
    assert alias.item() == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp(x, [1, 2, 3, 4], [0, 1, np.nan, 3]),
        lambda x: np.gradient(x * [1, np.nan, 1], np.arange(3.0)),
        lambda x: np.pad(x * [np.inf, 1, 1], 1, "reflect", reflect_type="odd"),
        lambda x: np.gradient(np.uint8([4, 3, 1]), x[0]),
        lambda x: np.gradient(x, np.uint8(200)),
        lambda x: np.cov(x, fweights=np.uint8([200, 200, 1]), aweights=np.uint8([2, 2, 2])),
        lambda x: np.sum(x.astype(np.int8), initial=200),
        lambda x: np.clip(x.astype(np.uint8), -1, 300),
        lambda x: np.outer(x, [1, 3]).copy("F").ravel("K"),
        lambda x: np.sinc(x=x) + divmod(5, x)[1] + np.zeros_like(a=x) + x[range(0)].sum(),
        lambda x: np.add(x, 1, where=True, casting="same_kind"),
    ],
)
def test_odd_data_and_odd_calls_give_numpys_value(function):
    x = np.array([1.0, 2, 4])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(function(Parameter(x)).numpy(), function(x), strict=True)


@pytest.mark.parametrize("zero", [np.zeros(1), np.zeros((1, 1))])
def test_a_product_with_a_single_zero_keeps_nan(zero):
    column = Tensor([[np.nan], [1.0]])
    for product in (column @ zero, zero @ column.T, an.nn.linear(column, zero)):
        assert np.isnan(product).ravel().tolist() == [True, False]


@pytest.mark.parametrize("order", [-0.5, 0.5, 3])
def test_the_gradient_of_a_norm_does_not_depend_on_scale(order):
    slopes, x = an.grad(lambda x: np.linalg.norm(x, order)), np.array([1.0, 3.0])
    assert slopes(1e-230 * x) == pytest.approx(slopes(x))


def test_the_tails_of_silu():
    assert an.silu(np.float16([-12]))[0] == pytest.approx(-12 / (1 + math.exp(12)), rel=0.02)
    with np.errstate(all="raise"):
        assert an.silu(np.float32([200])).tolist() == [200]


@pytest.mark.parametrize(
    ("function", "inner", "points"),
    [
        (an.silu, lambda x: x, {"f2": [-13, -17], "f4": [-89, -95, -104], "f8": [-711, -740]}),
        (
            lambda x: an.gelu(x, "tanh"),
            lambda x: math.sqrt(8 / math.pi) * (x + 0.044715 * x**3),
            {"f2": [-4.5], "f4": [-10.1, -10.4], "f8": [-21.2, -21.4]},
        ),
    ],
)
def test_a_gate_keeps_tiny_values_and_slopes(gradients, function, inner, points):
    def exact(x):
        return -math.exp(math.log(-x) + inner(x)) / (1 + math.exp(inner(x)))

    for dtype, values in points.items():
        x, limits = np.array(values, dtype), np.finfo(dtype)
        expected = np.array([exact(each) for each in x.tolist()])
        growth = [1 / v + (inner(v + 1e-5) - inner(v - 1e-5)) / 2e-5 for v in x.tolist()]
        # The rounding of the gate's argument is magnified some hundred times.
        close = max(300 * float(limits.eps), 1e-8), float(limits.smallest_subnormal)
        assert expected.astype(dtype).all()
        for found in (function(x), an.jit(function, strict=True)(x)):
            np.testing.assert_allclose(found, expected, *close)
        [slopes] = gradients(function, x)
        np.testing.assert_allclose(slopes, expected * growth, close[0], 30 * close[1])


@pytest.mark.parametrize(
    "function",
    [
        np.sum, np.mean, np.nansum, np.nanmean, np.var, np.std, np.nanvar, np.nanstd, np.average,
        np.cumsum, np.max, an.logsumexp, lambda x, axis: an.softmax(x, axis) * 999,
        lambda x, axis: an.log_softmax(x, axis)[0],
        lambda x, axis: np.linalg.norm(x * 99, axis=axis), lambda x, axis: np.mean(x * 999, axis),
        lambda x, axis: np.std(x * 999, axis), lambda x, axis: np.einsum("ij,ij->j", x, x),
        lambda x, axis: np.linalg.norm(x, 3, axis), lambda x, axis: np.trapezoid(x, axis=axis),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:overflow")  # where NumPy goes first, in float16
def test_float16_is_added_in_float32(function):
    x = np.resize([1.0, 1, 0.5], (9000, 2))
    (value, slopes), (exact, exact_slopes) = (
        (out, pull(np.full(out.shape, 0.5))[0])
        for out, pull in (an.vjp(lambda x: function(x, 0), x.astype(t)) for t in ("f2", "f8"))
    )
    assert value.dtype == slopes.dtype == np.float16
    np.testing.assert_allclose(value, exact, 3e-3)
    np.testing.assert_allclose(slopes, exact_slopes, 0, 3e-3 * max(abs(exact_slopes).max(), 0.03))
