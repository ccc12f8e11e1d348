"""Checking gradients: against the four equations of backpropagation, and finite differences."""

from autonn.testing.differences import finite_difference
from autonn.testing.equations import four_equations
from autonn.testing.three_way import check_equations
from autonn.testing.verdict import GradientMismatch

__all__ = ["GradientMismatch", "check_equations", "finite_difference", "four_equations"]
