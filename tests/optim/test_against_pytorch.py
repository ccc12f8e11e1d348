import json

import numpy as np
import pytest

import autonn as an
from tests.optim.runs import RECORD, RUNS, Autonn, as_reals

RECORDED = json.loads(RECORD.read_text(encoding="utf-8"))
COMPILED = [
    "adagrad, everything", "adadelta, everything", "dampening from later on", "one cycle",
    "plateau", "lbfgs, line search", "complex, adam",
]  # fmt: skip


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_pytorchs(name):
    np.testing.assert_allclose(as_reals(RUNS[name](Autonn)), RECORDED[name], 1e-10, 1e-10)


@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_run_is_pytorchs(name):
    found = RUNS[name](Autonn, lambda function: an.jit(function, strict=True))
    np.testing.assert_allclose(as_reals(found), RECORDED[name], 1e-10, 1e-10)
