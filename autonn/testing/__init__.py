"""Checking gradients: against the four equations of backpropagation, and finite differences.

equations      the four equations, in NumPy alone
dense/         `check_equations` and `check_backprop`, which rest on them
differences    `finite_difference`
checker/       `gradcheck`
laws/          `check_call` and `check_op`
foreign/       PyTorch's, JAX's and hand-written gradients, as ops that all of these take
strategies/    operands, networks and programs for Hypothesis to draw
"""

import importlib
from types import ModuleType

from autonn.testing.checker.functions import gradcheck
from autonn.testing.dense.by_hand import check_backprop
from autonn.testing.dense.three_way import check_equations
from autonn.testing.differences import finite_difference
from autonn.testing.equations import four_equations
from autonn.testing.foreign.pair import from_pair
from autonn.testing.foreign.with_jax import from_jax
from autonn.testing.foreign.with_torch import from_torch
from autonn.testing.laws.many_calls import check_op
from autonn.testing.laws.one_call import LAWS, check_call
from autonn.testing.verdict import GradientMismatch, Inconclusive

__all__ = [
    "LAWS",
    "GradientMismatch",
    "Inconclusive",
    "check_backprop",
    "check_call",
    "check_equations",
    "check_op",
    "finite_difference",
    "four_equations",
    "from_jax",
    "from_pair",
    "from_torch",
    "gradcheck",
]


def __getattr__(name: str) -> ModuleType:
    if name == "strategies":  # on first use, since it needs Hypothesis
        return importlib.import_module("autonn.testing.strategies")
    raise AttributeError(f"module 'autonn.testing' has no attribute {name!r}")
