"""Each example agrees with an answer that was reached another way."""

import pytest
from numpy.testing import assert_allclose

from examples import curve_fit, kalman, wrong_labels

pytestmark = pytest.mark.filterwarnings("ignore:numpy.isfortran")  # SciPy calls it


def test_kalman():
    assert_allclose(*kalman.main(), 1e-3)


def test_curve_fit():
    assert_allclose(*curve_fit.main(), 1e-4)


def test_wrong_labels():
    found, sizes, check = wrong_labels.main()
    assert found >= 42
    assert_allclose(sizes, check, 1e-4)
