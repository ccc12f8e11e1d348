import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autonn as an
from autonn.core.dispatch import IMPLEMENTATIONS
from autonn.core.node import history
from tests.op_cases import CASES

every_case = pytest.mark.parametrize("name", CASES)
seeds, dtypes = st.integers(0, 1000), st.sampled_from([np.float32, np.float64])


def weighted_sum(result):
    """A scalar in which every element counts differently, so that a misplaced one shows."""
    weights = np.cos(np.arange(result.size)).reshape(result.shape).astype(result.dtype)
    return np.sum(result * weights)


def test_every_dispatched_function_has_a_case():
    ours = {"subtract": "sub", "multiply": "hadamard", "Sparse": "getitem", "reduce": "sum"}
    assert {ours.get(f.__name__, f.__name__) for f in IMPLEMENTATIONS} <= set(CASES)


@every_case
@given(data=st.data(), seed=seeds, dtype=dtypes)
def test_the_value_is_numpys(name, data, seed, dtype):
    call = data.draw(CASES[name])
    arrays = call.arrays(seed, dtype)
    result = call.function(*map(an.Parameter, arrays))
    np.testing.assert_allclose(
        result.numpy(), call.function(*arrays), 4 * np.finfo(dtype).eps, strict=True
    )


@every_case
@given(data=st.data(), seed=seeds)
def test_the_gradient_equals_finite_differences(name, data, seed):
    call = data.draw(CASES[name])
    parameters = [an.Parameter(array) for array in call.arrays(seed)]
    weighted_sum(call.function(*parameters)).backward()
    numerical = an.testing.finite_difference(
        lambda *x: weighted_sum(call.function(*x)), *parameters
    )
    for parameter, expected in zip(parameters, numerical, strict=True):
        np.testing.assert_allclose(parameter.grad.numpy(), expected, 1e-6, 1e-7, strict=True)


@every_case
@given(data=st.data(), seed=seeds)
def test_a_rule_given_tensors_records_the_same_result(name, data, seed):
    call = data.draw(CASES[name])
    result = call.function(*map(an.Parameter, call.arrays(seed)))
    for node in (node for node in history(result._node) if node.op):
        arrays = [np.ones_like(node.value), node.value, *node.inputs]
        tensors = [
            an.Parameter(x) if isinstance(x, np.ndarray | np.floating) else x for x in arrays
        ]
        for rule in itertools.compress(node.op.vjps, node.sources):
            recorded = rule(*tensors, **node.params)
            if isinstance(recorded, tuple):
                continue
            assert recorded.requires_grad
            np.testing.assert_allclose(recorded.numpy(), rule(*arrays, **node.params), 1e-14)


@every_case
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data(), seed=seeds, dtype=dtypes)
def test_compiled_equals_eager(name, data, seed, dtype):
    call = data.draw(CASES[name])

    def run(*parameters):
        result = call.function(*parameters)
        weighted_sum(result).backward()
        return [result, *(parameter.grad for parameter in parameters)]

    compiled, tolerance = an.jit(run), 100 * np.finfo(dtype).eps
    for arrays in (call.arrays(seed, dtype), call.arrays(seed + 1, dtype)):
        ours, eager = (f(*map(an.Parameter, arrays)) for f in (compiled, run))
        for found, expected in zip(ours, eager, strict=True):
            np.testing.assert_allclose(
                found.numpy(), expected.numpy(), tolerance, tolerance, strict=True
            )
    assert "traced once" in compiled.report()
