"""`numpy.fft`, where a nested list of tensors can stand for an array."""

import numpy.fft

from autonn.numpy.lists import names_of

globals().update(names_of(numpy.fft))
__all__ = numpy.fft.__all__
