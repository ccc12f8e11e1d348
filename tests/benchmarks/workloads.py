"""What is timed. Every library gets the same data and the same starting weights."""

import itertools
from dataclasses import dataclass

import numpy as np

RATE = 0.5


@dataclass(frozen=True)
class Workload:
    """A dense network with `activation` after every layer, trained by SGD on the squared error."""

    sizes: tuple[int, ...]
    batch: int
    activation: str = "sigmoid"
    dtype: str = "float32"
    compiled_goal: float | None = None  # times the fastest peer
    eager_goal: float | None = None  # times PyTorch

    def __str__(self):
        return (
            f"{'-'.join(map(str, self.sizes))} {self.activation}, {self.batch} rows, {self.dtype}"
        )

    def arrays(self):
        """x, y, and each layer's (weight, bias), with weights as out × in."""
        generator = np.random.default_rng(0)

        def uniform(limit, *shape):
            return generator.uniform(-limit, limit, shape).astype(self.dtype)

        layers = [
            (uniform(inputs**-0.5, outputs, inputs), uniform(inputs**-0.5, outputs))
            for inputs, outputs in itertools.pairwise(self.sizes)
        ]
        x = uniform(2, self.batch, self.sizes[0])
        return x, (uniform(1, self.batch, self.sizes[-1]) > 0).astype(self.dtype), layers


WORKLOADS = {
    "xor": Workload((2, 4, 1), 4, compiled_goal=3, eager_goal=2.5),
    "iris": Workload((4, 8, 3), 120, compiled_goal=6, eager_goal=2.5),
    # Neighbours of those two. Never tune for these: they show whether a gain is general.
    "near xor": Workload((3, 5, 2), 7, "tanh", "float64"),
    "near iris": Workload((5, 11, 3), 101, "relu"),
    "deeper": Workload((7, 13, 9, 2), 75, "tanh"),
}
