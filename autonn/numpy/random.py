"""`numpy.random` as it is. To differentiate a draw, write it as `mean + scale * randn()`."""

from numpy.random import *  # noqa: F403
