"""The laws of `autonn.testing`, on every record."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autonn.core.dispatch import IMPLEMENTATIONS, name_of
from autonn.core.gradients import Sparse
from autonn.testing import check_call
from tests.op_cases import CASES

# NumPy 2.6 warns of these two forms, which the laws also call on plain arrays.
pytestmark = pytest.mark.filterwarnings("ignore:(np.append converted|numpy.dot received)")
every_case = pytest.mark.parametrize("name", CASES)
seeds, dtypes = st.integers(0, 1000), st.sampled_from([np.float32, np.float64])


def share_of_examples(fraction):
    return settings(max_examples=round(settings().max_examples * fraction))


def test_every_dispatched_function_has_a_record():
    # These two are hooks, and those three ignore their operand's values.
    others = {Sparse, np.ufunc, np.zeros_like, np.ones_like, np.empty_like}
    assert {name_of(function) for function in IMPLEMENTATIONS.keys() - others} <= set(CASES)


@every_case
@share_of_examples(0.12)
@given(data=st.data(), seed=seeds, dtype=dtypes)
def test_values_dtypes_and_two_derivatives(name, data, seed, dtype):
    call = data.draw(CASES[name])
    laws = ["untouched", "value", "linearity", "second order"]
    check_call(call.function, *call.arrays(seed, dtype), laws=laws)


@every_case
@share_of_examples(0.03)
@given(data=st.data(), seed=seeds, dtype=dtypes)
def test_compiled_equals_eager(name, data, seed, dtype):
    call = data.draw(CASES[name])
    check_call(call.function, *call.arrays(seed, dtype), laws=["compiled"])
