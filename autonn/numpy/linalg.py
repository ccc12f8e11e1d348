"""`numpy.linalg`, where a nested list of tensors can stand for an array."""

import numpy.linalg

from autonn.numpy.lists import names_of

globals().update(names_of(numpy.linalg))
__all__ = numpy.linalg.__all__
