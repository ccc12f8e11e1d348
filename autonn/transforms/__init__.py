"""Functions that transform functions: derivatives, `vmap`, `scan` and `remat`."""

from autonn.transforms.functions import grad, jvp, value_and_grad, vjp
from autonn.transforms.jacobians import hessian, jacobian
from autonn.transforms.loops import scan
from autonn.transforms.mapping import vmap
from autonn.transforms.paths import gradients
from autonn.transforms.recompute import remat
from autonn.transforms.running import is_transforming as is_transforming

__all__ = [
    "grad", "gradients", "hessian", "jacobian", "jvp", "remat", "scan", "value_and_grad", "vjp",
    "vmap",
]  # fmt: skip
