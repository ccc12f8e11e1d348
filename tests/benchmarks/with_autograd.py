"""HIPS autograd's side of each race."""

import autograd
import autograd.numpy as np
import functions
from timing import Job


def transform(*case):
    return Job(functions.derivative(autograd, np, *case))


def op(name, shape):
    function, x, other, seed = functions.op_case(name, shape)
    forward = autograd.make_vjp(lambda x: function(np, x, other))
    return Job(lambda: forward(x)[0](seed))
