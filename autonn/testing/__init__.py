"""Checking gradients: against the four equations of backpropagation, and finite differences."""

import importlib
from typing import Any

from autonn.testing.checker.functions import gradcheck
from autonn.testing.differences import finite_difference
from autonn.testing.equations import four_equations
from autonn.testing.laws import LAWS, check_call
from autonn.testing.many_calls import check_op
from autonn.testing.three_way import check_equations
from autonn.testing.verdict import GradientMismatch, Inconclusive

__all__ = [
    "LAWS",
    "GradientMismatch",
    "Inconclusive",
    "check_call",
    "check_equations",
    "check_op",
    "finite_difference",
    "four_equations",
    "gradcheck",
]


def __getattr__(name: str) -> Any:
    if name == "strategies":  # on first use, since it needs Hypothesis
        return importlib.import_module("autonn.testing.strategies")
    raise AttributeError(f"module 'autonn.testing' has no attribute {name!r}")
