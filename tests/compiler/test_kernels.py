"""Machine code against NumPy, for this processor and for narrower ones."""

import platform

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autonn as an
from autonn.compiler import native
from autonn.compiler.builder import Target
from autonn.compiler.scalar_math import FLOAT_FUNCTIONS

SIDES = st.sampled_from([1, 2, 3, 5, 8, 13, 16, 33, 70])
DTYPES = st.sampled_from([np.float32, np.float64])
fewer = settings(max_examples=settings().max_examples // 3)


@pytest.fixture(scope="module", params=["host", "baseline", "512-bit tiles"], autouse=True)
def _processor(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "baseline" and platform.machine() in ("x86_64", "AMD64"):
            patch.setattr(native, "processor", lambda: ("x86-64", ""))
        if request.param == "512-bit tiles":
            patch.setattr(native, "target", lambda: Target(vector_bytes=64, registers=32))
        yield


def whole_numbers(shape, dtype, seed=0):
    """Their sums and products are exact, so that results must be equal and not only close."""
    return np.array(np.random.default_rng(seed).integers(-9, 10, shape), dtype)


def natively(function, *arrays):
    compiled = an.jit(function)
    result = compiled(*arrays)
    assert "NumPy: none" in compiled.report()
    return result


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
        )

    for found, expected in zip(natively(function, x, y), function(x, y), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@fewer
@given(
    SIDES, SIDES, SIDES, st.sampled_from([(), (2,), (3, 1)]), st.booleans(), st.booleans(), DTYPES
)
def test_products(rows, depth, columns, batch, flip_a, flip_b, dtype):
    a = whole_numbers(batch + ((depth, rows) if flip_a else (rows, depth)), dtype)
    b = whole_numbers(batch[:1] + ((columns, depth) if flip_b else (depth, columns)), dtype, seed=1)

    def function(a, b):
        return (a.mT if flip_a else a) @ (b.mT if flip_b else b)

    np.testing.assert_array_equal(natively(function, a, b), function(a, b), strict=True)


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
@pytest.mark.parametrize(("function", "ulps"), [(np.exp, 1.5), (np.log, 1.5), (np.tanh, 3)])
def test_approximations_over_the_whole_range(function, ulps, dtype):
    generator = np.random.default_rng(0)
    everywhere = np.frombuffer(generator.bytes(800_000), dtype)
    nearby = [generator.uniform(-limit, limit, 100_000).astype(dtype) for limit in (2, 110, 760)]
    x = np.concatenate([everywhere, *nearby])
    with np.errstate(all="ignore"):
        found, exact = natively(lambda x: function(x), x), function(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    assert np.max(abs(found[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))) <= ulps
    np.testing.assert_array_equal(found[~finite], rounded[~finite])


def test_long_float32_sums_keep_their_precision():
    assert natively(np.sum, np.full(5_000_000, 0.1, np.float32)) == pytest.approx(500_000, rel=1e-7)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f4"])
def test_conversions(dtype):
    x = np.array([0, 1, 100, -3, 2**40 + 1]).astype(dtype)

    def function(x):
        return x * np.float64(0.5), x.astype(np.float32), x.astype(bool), x[::-1]

    for found, expected in zip(natively(function, x), function(x), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
