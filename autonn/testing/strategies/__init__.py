"""Hypothesis strategies for operands, networks and whole programs."""

try:
    from autonn.testing.strategies.dense_networks import Network, networks
    from autonn.testing.strategies.expressions import Program, programs
    from autonn.testing.strategies.operands import broadcastable, matmul_operands, tensors
except ModuleNotFoundError as error:
    if str(error.name).partition(".")[0] != "hypothesis":
        raise
    raise ModuleNotFoundError(
        "Strategies and check_op need Hypothesis: pip install hypothesis",
        name="hypothesis",
    ) from None

__all__ = [
    "Network", "Program", "broadcastable", "matmul_operands", "networks", "programs", "tensors",
]  # fmt: skip
