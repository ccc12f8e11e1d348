"""NumPy functions with no gradient to lose. They take any tensor, and return what NumPy does."""

import numpy as np

from autonn.core.dispatch import GRADIENT_FREE

GRADIENT_FREE.update(
    (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    (np.allclose, np.isclose, np.array_equal, np.isfinite, np.isinf, np.isnan),
    (np.all, np.any, np.argmax, np.argmin, np.argsort, np.sign),
    (np.ndim, np.shape, np.size, np.result_type, np.ones_like, np.zeros_like),
)
