"""Reverse-mode autodiff on NumPy: train networks, see their graphs, check their gradients."""

import importlib
from typing import TYPE_CHECKING, Any

from autonn import nn, optim
from autonn.compiler import TraceError, jit
from autonn.core.context import no_grad
from autonn.core.op import Op
from autonn.core.tensor import Parameter, Tensor
from autonn.ops.elementwise import (
    absolute,
    add,
    divide,
    exp,
    hadamard,
    log,
    negative,
    power,
    relu,
    scale,
    sigmoid,
    sqrt,
    square,
    sub,
    tanh,
)
from autonn.ops.linalg import matmul
from autonn.ops.random import rand, randn, seed
from autonn.ops.shape import transpose
from autonn.transforms import grad, gradients, hessian, jacobian, jvp, value_and_grad, vjp

if TYPE_CHECKING:
    from autonn import testing
    from autonn.viz import draw

multiply, subtract = hadamard, sub  # NumPy's names for them

__all__ = [
    "Op", "Parameter", "Tensor", "TraceError", "absolute", "add", "divide", "draw", "exp",
    "hadamard", "jit", "log", "matmul", "multiply", "negative", "nn", "no_grad", "optim", "power",
    "rand", "randn", "relu", "scale", "seed", "sigmoid", "sqrt", "square", "sub", "subtract",
    "tanh", "testing", "transpose", "grad", "gradients", "hessian", "jacobian", "jvp",
    "value_and_grad", "vjp",
]  # fmt: skip


# These load on first use, which keeps `import autonn` quick.
_LAZY = {
    "viz": ("draw", "draw_network", "explain", "diagnose"),
    "train": ("fit", "History"),
    "checkpoint": ("save", "load"),
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return importlib.import_module("autonn.testing")
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"autonn.{module}"), name)
    raise AttributeError(f"module 'autonn' has no attribute {name!r}")
