"""The models that people train first, written once for autonn and PyTorch.

Each kind builds its model from either library's `nn` and `nn.functional`, and draws a batch.
"""

import itertools
import math
import zlib
from dataclasses import dataclass

import numpy as np
from workloads import Transformer, Workload


@dataclass(frozen=True, kw_only=True)
class RealModel(Workload):
    activation: str = "relu"
    checked_steps: int = 2  # Adam makes much of rounding in tiny gradients, so deep models drift

    def __str__(self):
        return f"{self.outline()}, batch {self.batch}"

    def first_values(self, model):
        """For each of the model's parameters, numbers that depend only on its name and shape."""
        for name, parameter in model.named_parameters():
            shape, random = tuple(parameter.shape), np.random.default_rng(zlib.crc32(name.encode()))
            limit = math.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1
            is_gain = len(shape) == 1 and name.endswith("weight")
            yield parameter, self.cast(is_gain + random.uniform(-limit, limit, shape))

    def multiply_adds(self):
        """Those of direct convolutions. The first layer needs no gradient for its input."""
        from autonn import nn, no_grad

        def count(layer, inputs, output):
            uses = inputs[0].size if isinstance(layer, nn.ConvTranspose2d) else output.size
            counts.append(uses * math.prod(layer.weight.shape[1:]))

        model, counts = self.build(nn, nn.functional), []
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                layer.register_forward_hook(count)
        with no_grad():
            model(self.batches(1)[0][0])
        return 3 * sum(counts) - counts[0]


@dataclass(frozen=True)
class Classifier(RealModel):
    side: int
    colours: int
    classes: int

    def draw_batch(self, random):
        x = random.normal(size=(self.batch, self.colours, self.side, self.side))
        return x, random.integers(self.classes, size=self.batch)


@dataclass(frozen=True)
class Convnet(Classifier):
    channels: tuple[int, int]
    hidden: int

    def outline(self):
        return f"{self.side}×{self.side}, {self.channels[0]} and {self.channels[1]} channels"

    def build(self, nn, functional):
        (first, second), pooled = self.channels, (self.side - 4) // 2
        return nn.Sequential(
            nn.Conv2d(self.colours, first, 3), nn.ReLU(), nn.Conv2d(first, second, 3), nn.ReLU(),
            nn.MaxPool2d(2), nn.Flatten(), nn.Linear(second * pooled**2, self.hidden), nn.ReLU(),
            nn.Linear(self.hidden, self.classes),
        )  # fmt: skip


@dataclass(frozen=True)
class Resnet(Classifier):
    """A block for each of `channels`, which halves the image wherever their number changes."""

    channels: tuple[int, ...]
    has_large_stem: bool = False  # 7×7 with a stride and max-pooling, as ResNet-18 has

    def outline(self):
        first, *_, last = self.channels
        return f"{self.side}×{self.side}, {len(self.channels)} blocks of {first} to {last} channels"

    def build(self, nn, functional):
        def normed(inputs, outputs, size, stride=1):
            convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
            return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

        class Block(nn.Module):
            def __init__(self, inputs, outputs):
                super().__init__()
                stride = 1 if inputs == outputs else 2
                self.first = normed(inputs, outputs, 3, stride)
                self.second = normed(outputs, outputs, 3)
                self.skip = nn.Identity() if stride == 1 else normed(inputs, outputs, 1, stride)

            def forward(self, x):
                return functional.relu(self.second(functional.relu(self.first(x))) + self.skip(x))

        first, last = self.channels[0], self.channels[-1]
        stem = [normed(self.colours, first, 3), nn.ReLU()]
        if self.has_large_stem:
            stem = [normed(self.colours, first, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        blocks = itertools.starmap(Block, itertools.pairwise((first, *self.channels)))
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(last, self.classes)
        return nn.Sequential(*stem, *blocks, *head)


@dataclass(frozen=True)
class Generator(RealModel):
    """Transposed convolutions that each double the image. The loss is the squared error."""

    side: int
    channels: tuple[int, ...]
    groups: int

    def outline(self):
        return f"from {self.side}×{self.side}, {'-'.join(map(str, self.channels))} channels"

    def build(self, nn, functional):
        layers = []
        for inputs, outputs in itertools.pairwise(self.channels):
            between = [nn.GroupNorm(self.groups, inputs), nn.ReLU()] if layers else []
            layers += [*between, nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
        return nn.Sequential(*layers, nn.Tanh())

    def draw_batch(self, random):
        side = self.side * 2 ** (len(self.channels) - 1)
        x = random.normal(size=(self.batch, self.channels[0], self.side, self.side))
        return x, random.uniform(-1, 1, (self.batch, self.channels[-1], side, side))


@dataclass(frozen=True)
class Lstm(RealModel):
    """Embedded tokens, two layers, and a dense layer that predicts a token at every step."""

    vocabulary: int
    width: int
    steps: int

    def outline(self):
        return f"{self.vocabulary:,} tokens, width {self.width}, {self.steps} steps"

    def build(self, nn, functional):
        vocabulary, width = self.vocabulary, self.width

        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.tokens = nn.Embedding(vocabulary, width)
                self.lstm = nn.LSTM(width, width, 2, batch_first=True)
                self.head = nn.Linear(width, vocabulary)

            def forward(self, x):
                return self.head(self.lstm(self.tokens(x))[0]).reshape(-1, vocabulary)

        return Model()

    def draw_batch(self, random):
        x = random.integers(self.vocabulary, size=(self.batch, self.steps))
        return x, random.integers(self.vocabulary, size=x.size)

    def multiply_adds(self):
        return 3 * self.batch * self.steps * self.width * (16 * self.width + self.vocabulary)


REAL_MODELS = {
    "resnet": Resnet(32, 3, 10, (32, 64, 128), batch=32),
    "convnet": Convnet(28, 1, 10, (32, 64), 128, batch=64),
    "generator": Generator(4, (128, 64, 32, 3), 8, batch=32, loss="mse_loss"),
    "lstm": Lstm(1000, 128, 50, batch=20),
    "gpt": Transformer(4, 128, 4, 64, 65, batch=12, activation="gelu"),
    "resnet18": Resnet(224, 3, 1000, (64, 64, 128, 128, 256, 256, 512, 512), True, batch=8),
}

# Never tune for these: they show whether a gain is general.
REAL_NEIGHBOURS = {
    "resnet": Resnet(29, 3, 11, (27, 57, 115), batch=27),
    "convnet": Convnet(31, 1, 11, (29, 55), 119, batch=59),
    "generator": Generator(5, (119, 63, 35, 3), 7, batch=29, loss="mse_loss"),
    "lstm": Lstm(1103, 119, 47, batch=23),
    "gpt": Transformer(4, 123, 3, 59, 71, batch=13, activation="gelu"),
    "resnet18": Resnet(201, 3, 997, (59, 59, 121, 121, 243, 243, 499, 499), True, batch=7),
}
