"""The laws of `autonn.testing`, on every record."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autonn as an
from autonn.core.dispatch import IMPLEMENTATIONS, name_of
from autonn.testing import check_call
from docs.list_functions import is_numpys
from tests.op_cases import CASES, REAL_ONLY

# NumPy 2.6 warns of these two forms, which the laws also call on plain arrays.
pytestmark = pytest.mark.filterwarnings("ignore:(np.append converted|numpy.dot received)")
every_case = pytest.mark.parametrize("name", CASES)
seeds, dtypes = st.integers(0, 1000), st.sampled_from([np.float32, np.float64])


def share_of_examples(fraction):
    return settings(max_examples=round(settings().max_examples * fraction))


def test_every_dispatched_function_has_a_record():
    others = {np.zeros_like, np.ones_like, np.empty_like}  # these ignore their operand's values
    functions = filter(is_numpys, IMPLEMENTATIONS.keys() - others)
    assert set(map(name_of, functions)) <= set(CASES)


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


@pytest.mark.parametrize("name", [name for name in CASES if name not in REAL_ONLY])
@share_of_examples(0.05)
@given(data=st.data(), seed=seeds, dtype=st.sampled_from([np.complex128, np.complex64]))
def test_complex_numbers(name, data, seed, dtype):
    call = data.draw(CASES[name])
    check_call(call.function, *call.arrays(seed, dtype), laws=["value", "second order"])


@pytest.mark.parametrize("name", REAL_ONLY)
@share_of_examples(0.01)
@given(data=st.data())
def test_the_others_refuse_complex_numbers(name, data):
    call = data.draw(CASES[name])
    with pytest.raises(TypeError):
        call.function(*map(an.Parameter, call.arrays(0, complex)))


@every_case
@share_of_examples(0.02)
@given(data=st.data(), seed=seeds)
def test_vmap_and_scan_equal_loops(name, data, seed):
    call = data.draw(CASES[name])
    laws = ["vmap", "scan", "second order"]
    assert not check_call(call.function, *call.arrays(seed), laws=laws).not_checked


@pytest.mark.parametrize("name", list(CASES)[::20])  # a sample, since each compiles two programs
@share_of_examples(0.02)
@given(data=st.data(), seed=seeds)
def test_a_compiled_scan_equals_a_loop(name, data, seed):
    call = data.draw(CASES[name])
    laws = ["scan", "compiled", "second order"]
    assert not check_call(call.function, *call.arrays(seed), laws=laws).not_checked
