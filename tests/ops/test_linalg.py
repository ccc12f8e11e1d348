"""Singular matrices, repeated values, and the variants that have no derivative."""

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import det, eigh, eigvalsh, pinv, qr, slogdet, svd
from numpy.testing import assert_allclose

import autonn as an
from autonn.ops import large_systems
from autonn.testing import finite_difference

RANDOM = np.random.default_rng(0).normal(size=(5, 5))


def written_out(a):
    return a[0] @ np.cross(a[1], a[2])


@pytest.mark.parametrize("rank", range(4))
def test_det_has_every_derivative_at_every_rank(rank):
    a = np.round(4 * RANDOM[:3, :rank]) @ np.round(4 * RANDOM[:rank, :3])
    for derivative in (an.grad, an.hessian, lambda f: an.hessian(lambda x: an.grad(f)(x)[0, 1])):
        assert_allclose(derivative(det)(a), derivative(written_out)(a), 1e-10, 1e-10)


def test_det_has_a_gradient_where_its_value_underflows():
    a = np.eye(2, dtype="f4") * 1e-30
    assert_allclose(an.grad(det)(a), a, 1e-6)


def test_one_singular_matrix_leaves_the_others_of_a_batch_alone():
    batch = np.stack([np.zeros((2, 2)), 2 * np.eye(2)])
    assert an.grad(lambda a: slogdet(a)[1][1])(batch).tolist() == (batch / 4).tolist()
    assert np.isnan(an.grad(lambda a: slogdet(a)[1][0])(batch)[0]).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.sum(eigh(a).eigenvalues ** 2),
        lambda a: np.sum(np.exp(eigvalsh(a))),
        lambda a: eigh(a).eigenvectors[0, -1] ** 2,
        lambda a: np.sum(svd(a).S ** 2),
        lambda a: svd(a).Vh[0, 1] ** 2,
        lambda a: np.sum(pinv(a, 1e-3) ** 2),
    ],
)
def test_a_repeated_value_spoils_only_its_own_vectors(function):
    turn = qr(RANDOM[:3, :3]).Q
    a = turn @ np.diag([1.0, 1, 3]) @ turn.T
    assert_allclose(an.grad(function)(a), finite_difference(function, a)[0], 1e-5, 1e-7)


@pytest.mark.parametrize("a", [np.eye(3), qr(RANDOM).Q @ qr(RANDOM).Q.T])
def test_the_vectors_of_a_repeated_value_give_nan_and_never_a_wrong_number(a):
    def logarithm(a):
        values, vectors = eigh(a)
        return (vectors * np.log(values) @ vectors.T)[1, 0]

    assert np.isnan(an.grad(logarithm)(a)[1, 0])


@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_pinv_of_a_matrix_that_keeps_a_low_rank(shape):
    def function(factor):
        return np.sum(np.sin(pinv(factor @ RANDOM[:2, : shape[1]], 1e-8)))

    factor = RANDOM[: shape[0], 3:]
    assert_allclose(an.grad(function)(factor), finite_difference(function, factor)[0], 1e-6)


@pytest.mark.parametrize(
    "factor", [lambda a: svd(a).U, lambda a: svd(a.T).Vh.T, lambda a: qr(a, "complete").Q]
)
def test_extra_vectors_have_a_derivative_only_as_a_span(factor):
    a = RANDOM[:, :2]
    for function in (lambda a: factor(a)[0, 1], lambda a: np.sum(factor(a)[0, 2:] ** 2)):
        assert_allclose(an.grad(function)(a), finite_difference(function, a)[0], 1e-6, 1e-9)
    with pytest.raises(TypeError, match="full_matrices"):
        an.grad(lambda a: factor(a)[0, 3])(a)


def test_a_singular_system_raises_as_in_numpy():
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.solve(an.Parameter(np.ones((2, 2))), np.ones(2))


def test_qr_before_a_dependent_column():
    a = np.array([[1.0, 2], [2, 4], [2, 4]])
    assert_allclose(an.grad(lambda a: abs(qr(a).R[0, 0]))(a), a * [1 / 3, 0], atol=1e-15)
    assert np.isnan(an.grad(lambda a: qr(a).Q[0, 1])(a)).any()


def test_close_float32_eigenvalues_are_not_taken_for_equal():
    a = np.random.default_rng(0).normal(size=(100, 100))
    slope = an.grad(lambda a: np.sum(eigh(a).eigenvectors ** 4))
    a = (a @ a.T).astype("f4")
    assert_allclose(slope(a), slope(a.astype("f8")), atol=1e-3)


def test_an_arbitrary_basis_has_no_tangent():
    with pytest.raises(TypeError, match="complete"):
        an.jvp(lambda a: qr(a, "complete").Q, (RANDOM[:, :2],), (RANDOM[:, 2:4],))


def test_eigenvalues_that_repeat():
    def squares(a):
        return np.sum(np.linalg.eigvals(a) ** 2).real

    assert_allclose(an.grad(squares)(np.eye(2)), 2 * np.eye(2))
    jordan = np.array([[1.0, 1], [0, 1]])
    assert np.isnan(an.grad(squares)(jordan)).all()
    assert np.isnan(an.grad(lambda a: np.linalg.eig(a).eigenvectors[0, 0])(np.eye(2))).all()


def test_eigenvectors_of_a_rotation_whose_elements_tie_in_size():
    def function(angle):
        rotation = np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([[0, -1], [1, 0]])
        values, vectors = np.linalg.eig(rotation)
        return (vectors * np.log(values) @ np.linalg.inv(vectors))[1, 0].real

    assert an.grad(function)(0.4) == pytest.approx(1)


def test_multi_dot_never_builds_a_needless_large_matrix():
    column = np.ones((200_000, 1))
    chain = an.grad(lambda x: np.linalg.multi_dot([x, column.T, column]).sum())
    assert chain(column)[0] == 200_000


def test_the_cholesky_factor_of_a_large_and_nearly_singular_matrix():
    t = np.linspace(0, 10, 101)
    kernel = np.exp(-(np.subtract.outer(t, t) ** 2))

    def log_det(noise):
        return 2 * np.sum(np.log(np.diag(np.linalg.cholesky(kernel + noise * np.eye(len(t))))))

    inverses = 1 / (eigvalsh(kernel) + 1e-7)
    assert an.grad(log_det)(1e-7) == pytest.approx(np.sum(inverses), rel=1e-6)
    assert an.hessian(log_det)(1e-7) == pytest.approx(-np.sum(inverses**2), rel=1e-6)


@pytest.fixture
def factorisations(monkeypatch):
    """Makes three rows count as large, and lists the factorisations of such matrices."""
    calls, find = [], scipy.linalg.get_lapack_funcs
    monkeypatch.setattr(large_systems, "LARGE", 3)
    monkeypatch.setattr(scipy.linalg, "get_lapack_funcs", lambda *x: calls.append(x[0]) or find(*x))
    return calls


@pytest.mark.parametrize("shape", [(4,), (4, 2)])
def test_a_large_system_obeys_the_laws_and_is_factorised_once(factorisations, shape):
    a, b = an.randn(4, 4).numpy(), an.randn(*shape).numpy()
    an.jacobian(np.linalg.solve, (0, 1))(a, b)
    assert factorisations.count("getrf") == 1
    report = an.testing.check_call(np.linalg.solve, a, b)
    assert not report.not_checked
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        np.linalg.solve(an.Parameter(np.ones((4, 4))), b)
