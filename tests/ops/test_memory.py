"""Every function shares memory just where NumPy's does, and lays out its results as that does."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autonn as an
from autonn.core.access import value_of
from autonn.core.trees import leaves
from tests.op_cases import CASES, REAL_ONLY, Call, X

# NumPy 2.6 warns of these two forms.
pytestmark = pytest.mark.filterwarnings("ignore:(np.append converted|numpy.dot received)")


def steps(x):
    """The strides of those axes along which one can step, in units of the shortest."""
    strides = [step for step, size in zip(value_of(x).strides, x.shape, strict=True) if size > 1]
    return [step // (math.gcd(*strides) or 1) for step in strides]


def after_writes(function, operands):
    """The results and the operands, as they stand after each of them has been overwritten."""
    arrays, states = [*leaves(function(*operands)), *operands], []
    arrays = [x for x in arrays if hasattr(x, "shape") and x.ndim and x.size]
    layouts = [steps(x) for x in arrays]
    for number, target in enumerate(arrays):
        try:
            target[...] = 10 + number
        except (ValueError, DeprecationWarning) as error:  # NumPy only warns of some broadcasts
            assert "read-only" in str(error) or "broadcast_arrays" in str(error)
            states.append("read-only")
        else:
            states.append([np.flatnonzero(x == 10 + number).tolist() for x in arrays])
    return layouts, states


def check(call, dtype, order):
    arrays = [np.array(array, order=order) for array in call.arrays(0, dtype)]
    found = after_writes(call.function, [np.copy(an.Parameter(x)[...], order) for x in arrays])
    assert found == after_writes(call.function, arrays)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=round(settings().max_examples * 0.06))
@given(data=st.data(), is_complex=st.booleans())
def test_views_copies_and_layouts(name, data, is_complex):
    call = data.draw(CASES[name])
    for order in "CF":
        check(call, complex if is_complex and name not in REAL_ONLY else float, order)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.flatten(), lambda x: x.flatten("K"), lambda x: x.copy(), lambda x: x.conj(),
        lambda x: x.astype(float), lambda x: x.astype(float, copy=False), lambda x: +x,
        lambda x: x.astype(float, "F"), lambda x: x.astype(float, "F", copy=False),
        lambda x: x[:, ::2].ravel(), lambda x: x[:, ::2].reshape(-1), lambda x: x.sum(()),
        lambda x: np.tile(x, 1), lambda x: np.roll(x, 0), lambda x: np.pad(x, 0),
        lambda x: np.diff(x, 0), lambda x: np.stack([x]), lambda x: np.block(x),
        lambda x: np.linalg.matrix_power(x, 1), lambda x: np.einsum("ii->i", x),
        lambda x: np.exp(x, order="C"), lambda x: np.nan_to_num(x, copy=False),
    ],
)  # fmt: skip
@pytest.mark.parametrize("order", "CF")
def test_methods_and_calls_that_change_nothing(function, order):
    check(Call(function, ((X((4, 4)),), {})), float, order)
