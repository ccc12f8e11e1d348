"""HIPS autograd's side of each race."""

import autograd
import autograd.numpy as np
import functions
from timing import Job


def transform(*case):
    return Job(functions.derivative(autograd, np, *case))
