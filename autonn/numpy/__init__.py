"""All of NumPy's names, where a nested list of tensors can stand for an array.

Plain NumPy differentiates as it stands, but it never looks inside a list for tensors. This does.

>>> import autonn.numpy as np
>>> def height(angle):
...     rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
...     return np.dot(rotation, [2, 0])[1]
>>> float(an.grad(height)(0.0))
2.0
"""

from typing import Any

import numpy

from autonn.numpy import creation, fft, linalg, random
from autonn.numpy.lists import names_of

globals().update(
    names_of(numpy),
    **{name: getattr(creation, name) for name in creation.__all__},
    fft=fft,
    linalg=linalg,
    random=random,
)
__all__ = numpy.__all__


def __getattr__(name: str) -> Any:
    return getattr(numpy, name)  # such as `polynomial`, which NumPy loads on first use
