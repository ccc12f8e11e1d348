"""SciPy's functions, on tensors. SciPy computes the values, and the rules are ours.

Each module has all of SciPy's names. Those without a rule are SciPy's own, which refuse a tensor
that tracks gradients.

>>> from autonn.scipy import stats
>>> float(an.grad(stats.norm.logpdf)(1.5))
-1.5
"""

import importlib
import importlib.util
from types import ModuleType

if importlib.util.find_spec("scipy") is None:
    raise ModuleNotFoundError(
        "autonn.scipy needs SciPy. Install autonn with its extra `scipy`, or `pip install scipy`.",
        name="scipy",
    )

__all__ = ["integrate", "linalg", "signal", "special", "stats"]


def __getattr__(name: str) -> ModuleType:
    """Load a module on first use, as SciPy does, since some take a second."""
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    return getattr(importlib.import_module("scipy"), name)
