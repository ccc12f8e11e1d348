"""The kernels for small matrices, against LAPACK."""

import numpy as np
import pytest

import autonn as an

FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(a, np.arange(a.shape[-1])),
    "inv": np.linalg.inv,
    "cholesky": np.linalg.cholesky,
    "det": np.linalg.det,
    "slogdet": lambda a: np.stack(np.linalg.slogdet(a)),
}


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def assert_native_and_close(function, *arrays):
    compiled = an.jit(function, strict=True)
    compiled(*arrays)
    tolerance = 1e-9 if arrays[0].dtype == np.float64 else 1e-4
    for found, expected in zip(compiled(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    assert "NumPy: none" in compiled.report()


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 1), "f8"), ((3, 3), "f4"), ((16, 16), "f8"), ((11, 2, 2), "f8"), ((2, 3, 7, 7), "f8")],
)
def test_every_function_on_single_matrices_and_batches(shape, dtype):
    def function(a, positive, b):
        return (
            *(f(positive if name == "cholesky" else a) for name, f in FUNCTIONS.items()),
            np.linalg.solve(a.mT, b),
            np.linalg.solve(positive[(0,) * (a.ndim - 2)], a[..., :1]),
            np.linalg.cholesky(np.triu(positive), upper=True),
        )

    a = normal(*shape, dtype=dtype)
    positive = a @ a.mT + np.eye(shape[-1], dtype=dtype)
    assert_native_and_close(function, a, positive, normal(shape[-1], 5, dtype=dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_stay_native(name):
    def total(a):
        return np.sum(np.sin(FUNCTIONS[name](a @ a.mT + np.eye(3))))

    assert_native_and_close(an.value_and_grad(total), normal(4, 3, 3))


@pytest.mark.parametrize("move", [np.cumsum, np.diag, lambda a: np.roll(a, 1, 1)])
def test_gradients_of_running_totals_and_moves_stay_native(move):
    assert_native_and_close(an.value_and_grad(lambda a: np.sum(move(a) ** 2)), normal(3, 3))


HARD = {
    "zeros": np.zeros((3, 3)),
    "ones": np.ones((3, 3)),
    "counting": np.arange(1.0, 10).reshape(3, 3),
    "a repeated row": normal(2, 3)[[0, 1, 0]],
    "rank two": normal(3, 2) @ normal(3, 2).T,
    "not positive": np.diag([1.0, -1, 1]),
    "a zero in the corner": np.eye(3)[[2, 1, 0]],
    "badly scaled": np.diag([1e-200, 1e-200, 1e300]),
    "overflowing": np.eye(3) * 1e200,
    "NaN": np.where(np.eye(3, k=-2), np.nan, np.eye(3)),
    "inf": np.diag([1, np.inf, 1]),
}


def outcome(function, a):
    try:
        with np.errstate(all="ignore"):
            return function(a)
    except np.linalg.LinAlgError as error:
        return str(error)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("is_batch", [False, True])
def test_singular_and_extreme_matrices_give_numpys_result_or_its_error(name, is_batch):
    def function(a):
        return FUNCTIONS[name](a * 1) * 2

    def given(a):
        return np.stack([*[np.eye(3)] * 9, a]) if is_batch else a

    compiled = an.jit(function, strict=True)
    outcome(compiled, given(np.eye(3)))
    for label, a in HARD.items():
        found, expected = outcome(compiled, given(a)), outcome(function, given(a))
        if isinstance(expected, str):
            assert found == expected, label
        else:
            np.testing.assert_allclose(found, expected, 1e-12, err_msg=label)
    assert "traced once" in compiled.report()


def test_a_singular_matrix_raises_even_if_the_result_is_unused():
    compiled = an.jit(lambda a: [np.linalg.inv(a), a + 1][1], strict=True)
    compiled(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        compiled(np.ones((2, 2)))


def test_large_matrices_go_to_lapack():
    compiled = an.jit(lambda a: np.linalg.inv(a), strict=True)
    compiled(normal(17, 17))
    assert "NumPy: inv" in compiled.report()
