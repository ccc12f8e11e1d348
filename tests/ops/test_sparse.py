"""Products with constant sparse matrices."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import autonn as an
from autonn.testing import check_call

DENSE = np.array([[0, 2, 0], [1, 0, -3], [0, 0, 0], [4, 0, 5]])
FORMS = [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix, sparse.dia_array]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(3,), (3, 3), (2, 3, 3)])
def test_either_side_equals_the_dense_product(form, shape):
    x = np.random.default_rng(0).normal(size=shape)
    for product in (lambda s, x: an.matmul(s, x), lambda s, x: x @ s.T):
        found, expected = (
            an.value_and_grad(lambda x, s=s, f=product: np.sin(f(s, x)).sum())(x)
            for s in (form(DENSE), DENSE)
        )
        np.testing.assert_allclose(found[0], expected[0])
        np.testing.assert_allclose(found[1], expected[1])


@pytest.mark.parametrize("shape", [(3,), (2, 3, 3)])
def test_the_laws(shape):
    s = sparse.csr_array(DENSE.astype("f4"))
    x = np.random.default_rng(0).normal(size=shape)
    check_call(lambda x: (an.matmul(s, x), an.matmul(x, s.T)), x)


def test_a_later_change_of_the_matrix_leaves_the_graph_alone():
    s, x = sparse.csr_array(DENSE), an.Parameter(np.ones(3))
    total = an.matmul(s, x).sum()
    s.data[:] = 0
    total.backward()
    assert x.grad.tolist() == DENSE.sum(0).tolist()


def test_memory_goes_with_the_non_zeros():
    size = 200_000
    s = sparse.diags_array([2.0, -1.0], offsets=[0, 1], shape=(size, size))
    tracemalloc.start()
    gradient = an.grad(lambda x: x @ s @ x)(np.ones(size))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert gradient[[0, 1, -1]].tolist() == [3, 2, 3]
    assert peak < 50 * 8 * size


def test_sizes_that_do_not_fit():
    with pytest.raises(ValueError, match=r"\(4, 3\) and \(4,\)"):
        an.matmul(sparse.csr_array(DENSE), an.Parameter(np.ones(4)))
