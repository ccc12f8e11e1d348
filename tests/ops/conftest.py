import numpy as np
import pytest

import autonn as an
from autonn import Parameter


@pytest.fixture(params=[lambda f: f, an.jit], ids=["eager", "compiled"])
def gradients(request):
    def of(function, *values, dtype=None):
        parameters = [Parameter(value, dtype=dtype) for value in values]
        request.param(lambda *p: np.sum(function(*p)).backward())(*parameters)
        return [parameter.grad.tolist() for parameter in parameters]

    return of
