"""Derivatives of functions. Each is a backward pass, recorded if it may be differentiated too."""

from autonn.transforms.functions import grad, jvp, value_and_grad, vjp
from autonn.transforms.jacobians import hessian, jacobian
from autonn.transforms.loops import scan
from autonn.transforms.paths import gradients
from autonn.transforms.running import is_transforming as is_transforming

__all__ = ["grad", "gradients", "hessian", "jacobian", "jvp", "scan", "value_and_grad", "vjp"]
