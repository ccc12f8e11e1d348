"""Reverse-mode autodiff on NumPy: train networks, see their graphs, check their gradients."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as _np

from autonn import nn, ops, optim, transforms
from autonn.compiler import TraceError, jit
from autonn.core.context import no_grad
from autonn.core.dispatch import EXTENSIONS
from autonn.core.op import Op
from autonn.core.spellings import missing_attribute
from autonn.core.tensor import Parameter, Tensor
from autonn.ops import *  # noqa: F403
from autonn.transforms import *  # noqa: F403

if TYPE_CHECKING:
    from autonn import testing
    from autonn.checkpoint import load, metadata, save
    from autonn.exporting import export
    from autonn.train import History, fit, predict
    from autonn.viz import diagnose, draw, draw_network, explain, explore

__all__ = [
    "History", "Op", "Parameter", "Tensor", "TraceError", "diagnose", "draw", "draw_network",
    "explain", "explore", "export", "fit", "jit", "load", "metadata", "nn", "no_grad", "optim",
    "predict", "save", "testing",
]  # fmt: skip
__all__ += ops.__all__
__all__ += transforms.__all__

__version__ = "0.4.0"

# glibc gives large arrays back to the system as they are freed, so every training step would fault
# their pages in again. Having freed one block of nearly 32 MiB, it keeps up to twice that at hand.
_np.empty(31 * 2**20, _np.uint8)

EXTENSIONS["scipy.special"] = "autonn.scipy.special"

# These load on first use, which keeps `import autonn` quick.
_LAZY = {
    "viz": ("draw", "draw_network", "explain", "explore", "diagnose"),
    "train": ("fit", "predict", "History"),
    "checkpoint": ("save", "load", "metadata"),
    "exporting": ("export",),
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("autonn.testing")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"autonn.{module}"), name)
    raise missing_attribute("module 'autonn'", "torch", name)
