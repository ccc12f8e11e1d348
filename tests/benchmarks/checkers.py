"""`gradcheck(from_torch(f))` against `torch.autograd.gradcheck`, on functions of 1,000 inputs.

    python tests/benchmarks/checkers.py

PyTorch's `fast_mode` is timed too. It compares one random projection at a fixed tolerance, where
its default and ours judge every element.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from timing import seconds_each

sys.path.insert(0, str(Path(__file__).parents[2]))

from autonn.testing import from_torch, gradcheck

# Each function, and the shapes of its inputs.
FUNCTIONS = {
    "sum of tanh": (lambda x: torch.tanh(x).sum(), [(1000,)]),
    "softmax": (lambda x: torch.softmax(x, 1), [(20, 50)]),
    "layer norm": (
        lambda x, w, b: torch.nn.functional.layer_norm(x, (50,), w, b),
        [(18, 50), (50,), (50,)],
    ),
    "two layers and a loss": (
        lambda x, w, v: (torch.relu(x @ w) @ v).square().mean(),
        [(10, 20), (20, 32), (32, 5)],
    ),
}


def times(function, shapes):
    """The best of five, in turns. Each checker raises unless it finds the gradient right."""
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in shapes]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    checks = [
        lambda: gradcheck(from_torch(function), *arrays),
        lambda: torch.autograd.gradcheck(function, tensors),
        lambda: torch.autograd.gradcheck(function, tensors, fast_mode=True),
    ]
    return np.min([list(map(seconds_each, checks)) for _ in range(5)], axis=0)


if __name__ == "__main__":
    print("| Function | autonn | PyTorch | Ratio | PyTorch, fast_mode |\n|---|---|---|---|---|")
    for name, (function, shapes) in FUNCTIONS.items():
        ours, theirs, fast = 1000 * times(function, shapes)
        print(
            f"| {name} | {ours:.0f} ms | {theirs:.0f} ms | {theirs / ours:.1f}x | {fast:.1f} ms |"
        )
