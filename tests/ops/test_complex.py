"""Complex numbers: the convention, and what the laws' ordinary inputs do not reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autonn as an
from examples import phase_retrieval

MATRIX = np.random.default_rng(0).normal(size=(3, 3, 2)) @ [1, 1j]


def test_the_gradient_is_that_of_the_two_parts(gradients):
    assert gradients(lambda z: abs(z) ** 2, 3 + 4j) == [pytest.approx(6 + 8j)]
    assert gradients(lambda z: 2 * z.real + 3 * z.imag, 1j) == [2 + 3j]


def test_a_real_parameter_gets_a_real_gradient():
    slope = an.grad(lambda x: np.exp(1j * x).imag.sum())(np.float32([0.0]))
    assert (slope.dtype, slope.tolist()) == (np.float32, [1])


def test_sizes_and_angles_are_flat_at_zero(gradients):
    for function in (abs, np.angle, np.linalg.norm, np.std):
        assert gradients(function, [0j, 0j]) == [[0, 0]]


def test_where_keeps_nan_out(gradients):
    with np.errstate(all="ignore"):
        assert gradients(lambda z: np.where(z != 0, 1j / z, 0).imag, [0j, 1]) == [[0, -1]]


def test_an_arbitrary_phase_is_refused():
    with pytest.raises(TypeError, match="phase"):
        an.grad(lambda a: np.linalg.svd(a).U[1, 1].real)(MATRIX)
    with pytest.raises(TypeError, match="phase"):  # the first element of this vector is 0
        an.grad(lambda a: np.linalg.eigh(a).eigenvectors[1, 1].imag)(np.diag([1 + 0j, 2]))


def test_a_projector_has_no_phase():
    def projector(a):
        v = np.linalg.svd(MATRIX + a).U[:, 0]
        return np.outer(v, v.conj()).imag  # whose diagonal is always 0

    slopes = an.jacobian(projector)(np.zeros((3, 3)))[..., 1, 0]
    step = 1e-6 * np.outer([0, 1, 0], [1, 0, 0])
    assert_allclose(slopes, (projector(step) - projector(-step)) / 2e-6, atol=1e-8)


def test_the_determinant_of_a_singular_matrix():
    def written_out(a):
        return a[0] @ np.cross(a[1], a[2])

    a = MATRIX * [[1], [1], [0]]
    found, true = (an.grad(lambda a, f=f: f(a).imag)(a) for f in (np.linalg.det, written_out))
    assert_allclose(found, true, atol=1e-12)


def test_phase_retrieval():
    gradient_error, image_error = phase_retrieval.main()
    assert gradient_error < 1e-12
    assert image_error < 1e-9
