"""The networks that are timed, with the data and starting weights that every library gets.

Each kind gives its layers' weight shapes as PyTorch lays them out, a random batch, and the number
of multiply-adds in one step's matrix products. modules.py and with_jax.py build the models.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

RATES = {"SGD": 0.5, "Adam": 0.001}


@dataclass(frozen=True, kw_only=True)
class Workload:
    batch: int
    activation: str
    loss: str = "cross_entropy"
    optimizer: str = "Adam"
    dtype: str = "float32"
    checked_steps: int = 5  # whose losses must agree with the peers'

    def __str__(self):
        return f"{self.outline()}, {self.activation}, batch {self.batch}, {self.dtype}"

    def weights(self):
        """A (weight, bias) for each layer. A weight with one axis is a layer norm's gain."""
        random, layers = np.random.default_rng(0), []
        for shape in self.shapes():
            limit = math.prod(shape[1:]) ** -0.5
            weight, bias = (random.uniform(-limit, limit, size) for size in (shape, shape[0]))
            layers.append((weight, bias) if shape[1:] else (1 + weight / 10, bias / 10))
        return [tuple(self.cast(array) for array in layer) for layer in layers]

    def first_values(self, model):
        """Each of the model's parameters, with the array that it starts from."""
        return zip(model.parameters(), itertools.chain(*self.weights()), strict=True)

    def batches(self, count=8):
        random = np.random.default_rng(1)
        return [tuple(map(self.cast, self.draw_batch(random))) for _ in range(count)]

    def data_set(self, batches):
        return [np.concatenate(arrays) for arrays in zip(*self.batches(batches), strict=True)]

    def cast(self, array):
        return array.astype(self.dtype) if array.dtype.kind == "f" else array


@dataclass(frozen=True)
class Dense(Workload):
    sizes: tuple[int, ...]

    def activates_output(self):
        return self.loss == "mse_loss"

    def outline(self):
        return "-".join(map(str, self.sizes))

    def shapes(self):
        return [(outputs, inputs) for inputs, outputs in itertools.pairwise(self.sizes)]

    def draw_batch(self, random):
        x = random.normal(size=(self.batch, self.sizes[0]))
        if self.loss == "mse_loss":
            return x, random.random((self.batch, self.sizes[-1])).round()
        return x, random.integers(self.sizes[-1], size=self.batch)

    def multiply_adds(self):
        # A layer has one product forward and two backward, but the data needs no gradient.
        first, *rest = map(math.prod, self.shapes())
        return self.batch * (2 * first + 3 * sum(rest))


class Pinn(Dense):
    """The loss compares the output's second derivative in x with the target."""

    def activates_output(self):
        return False

    def draw_batch(self, random):
        x = random.uniform(-1, 1, (self.batch, 1))
        return x, np.sin(np.pi * x)

    def multiply_adds(self):
        return 3 * super().multiply_adds()  # the value and two derivatives cross each layer


@dataclass(frozen=True)
class Cnn(Workload):
    """Two convolutions, each with an activation and 2×2 max-pooling, and then a dense layer."""

    side: int
    kernel: int
    channels: tuple[int, int]
    classes: int

    def outline(self):
        image, kernel = f"{self.side}×{self.side}", f"{self.kernel}×{self.kernel}"
        return f"{image}, {kernel} to {self.channels[0]} and {self.channels[1]} channels"

    def sides(self):
        """The side of each convolution's output."""
        first = self.side - self.kernel + 1
        return first, first // 2 - self.kernel + 1

    def shapes(self):
        (first, second), window = self.channels, (self.kernel, self.kernel)
        features = second * (self.sides()[1] // 2) ** 2
        return [(first, 1, *window), (second, first, *window), (self.classes, features)]

    def draw_batch(self, random):
        x = random.normal(size=(self.batch, 1, self.side, self.side))
        return x, random.integers(self.classes, size=self.batch)

    def multiply_adds(self):
        (first, second, dense), sides = map(math.prod, self.shapes()), self.sides()
        return self.batch * (2 * first * sides[0] ** 2 + 3 * second * sides[1] ** 2 + 3 * dense)


@dataclass(frozen=True)
class Transformer(Workload):
    """Embedded tokens and positions, pre-norm causal blocks, a layer norm and a dense layer."""

    blocks: int
    width: int
    heads: int
    tokens: int
    vocabulary: int

    def outline(self):
        blocks = f"{self.blocks} blocks, width {self.width}, {self.heads} heads"
        return f"{blocks}, {self.tokens} tokens of {self.vocabulary}"

    def shapes(self):
        width = self.width
        attention = [(width,), (3 * width, width), (width, width)]
        dense = [(width,), (4 * width, width), (width, 4 * width)]
        return [*(attention + dense) * self.blocks, (width,), (self.vocabulary, width)]

    def weights(self):
        """The two embedding tables come first, in the place of a weight and a bias."""
        random, counts = np.random.default_rng(2), (self.vocabulary, self.tokens)
        tables = tuple(self.cast(random.normal(size=(count, self.width))) for count in counts)
        return [tables, *super().weights()]

    def draw_batch(self, random):
        x = random.integers(self.vocabulary, size=(self.batch, self.tokens))
        return x, random.integers(self.vocabulary, size=x.size)

    def multiply_adds(self):
        dense = sum(math.prod(shape) for shape in self.shapes() if shape[1:])
        attention = self.blocks * self.tokens * self.width  # two products, half of each masked
        return 3 * self.batch * self.tokens * (dense + attention)


@dataclass(frozen=True)
class Rnn(Workload):
    """A cell in a Python loop, and a dense layer from its last state to one number."""

    inputs: int
    width: int
    steps: int

    def outline(self):
        return f"{self.inputs} inputs, width {self.width}, {self.steps} steps"

    def shapes(self):
        return [(self.width, self.inputs), (self.width, self.width), (1, self.width)]

    def draw_batch(self, random):
        x = random.normal(size=(self.batch, self.steps, self.inputs))
        return x, random.normal(size=(self.batch, 1))

    def multiply_adds(self):
        entry, cell, head = map(math.prod, self.shapes())
        return self.batch * (2 * entry * self.steps + 3 * cell * (self.steps - 1) + 3 * head)


MSE = {"loss": "mse_loss"}
MSE_SGD = {"loss": "mse_loss", "optimizer": "SGD"}

WORKLOADS = {
    "xor": Dense((2, 4, 1), batch=4, activation="sigmoid", **MSE_SGD),
    "iris": Dense((4, 8, 3), batch=120, activation="sigmoid", **MSE_SGD),
    "digits": Dense((64, 64, 10), batch=32, activation="relu"),
    "mnist": Dense((784, 128, 10), batch=64, activation="relu"),
    "wide": Dense((784, 1024, 1024, 10), batch=256, activation="relu"),
    "cnn": Cnn(28, 5, (6, 16), 10, batch=32, activation="relu"),
    "transformer": Transformer(2, 64, 4, 32, 65, batch=16, activation="gelu"),
    "rnn": Rnn(8, 32, 30, batch=16, activation="tanh", **MSE),
    "pinn": Pinn((1, 32, 32, 1), batch=128, activation="tanh", **MSE),
}

# Never tune for these: they show whether a gain is general.
NEIGHBOURS = {
    "xor": Dense((3, 5, 2), batch=7, activation="tanh", dtype="float64", **MSE_SGD),
    "iris": Dense((5, 11, 3), batch=101, activation="relu", **MSE_SGD),
    "digits": Dense((61, 75, 11), batch=37, activation="tanh", dtype="float64"),
    "mnist": Dense((751, 141, 13), batch=59, activation="gelu"),
    "wide": Dense((801, 999, 1051, 11), batch=243, activation="tanh"),
    "cnn": Cnn(31, 3, (7, 13), 11, batch=29, activation="tanh"),
    "transformer": Transformer(2, 57, 3, 29, 71, batch=17, activation="relu"),
    "rnn": Rnn(7, 37, 27, batch=19, activation="sigmoid", dtype="float64", **MSE),
    "pinn": Pinn((1, 27, 35, 1), batch=113, activation="sigmoid", **MSE),
}
