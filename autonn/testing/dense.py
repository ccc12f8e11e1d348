"""A dense network in plain NumPy: its finite differences, and how far rounding moves it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from autonn.testing.equations import ACTIVATIONS, Activation, Floats, Gradients, four_equations

EPSILON = float(np.finfo(float).eps)
STEPS = (1e-3, 1e-5, 1e-7, 1e-9)  # as changes of z; no one step suits every network


@dataclass
class Dense:
    weights: list[Floats]
    biases: list[Floats]
    activations: list[str | None]
    x: Floats
    y: Floats

    def gradients(self) -> Gradients:
        return four_equations(self.weights, self.biases, self.activations, self.x, self.y)

    def rounded_differently(self) -> Iterator[Gradients]:
        """The gradients again, with an error of rounding's size in every intermediate result.

        Their spread is what two correct programs may differ by. It is large where the network is
        saturated or deep, fits its data almost exactly, or has a z that rounds to either side of 0.
        """
        for seed in range(3):
            for sign in (1, -1):
                noise = _Noise(np.random.default_rng(seed), sign * 2 * EPSILON)
                weights, biases = ([noise.on(x) for x in xs] for xs in (self.weights, self.biases))
                activations = [noise.on_activation(name) for name in self.activations]
                yield four_equations(weights, biases, activations, self.x, noise.on(self.y))

    def forward(self, a: Floats, first: int = 0) -> Iterator[tuple[Floats, Floats]]:
        """The input and the z of each layer from `first` on, which gets `a`."""
        for layer in range(first, len(self.weights)):
            z = a @ self.weights[layer].T + self.biases[layer]
            yield a, z
            a = ACTIVATIONS[self.activations[layer]].function(z)

    def costs(self, layer: int, z: Floats) -> tuple[Floats, Floats, Any]:
        """From a layer's z: each sample's part of C, its rounding error, and which relus are on."""
        a = ACTIVATIONS[self.activations[layer]].function(z)
        zs, terms = [z], np.abs(a)
        for later, (a_in, z_out) in enumerate(self.forward(a, layer + 1), start=layer + 1):
            zs.append(z_out)
            terms = np.abs(a_in) @ np.abs(self.weights[later].T) + np.abs(self.biases[later])
        error = ACTIVATIONS[self.activations[-1]].function(zs[-1]) - self.y
        rounding = EPSILON * 2 * np.abs(error) * (np.abs(error + self.y) + np.abs(self.y) + terms)
        relus = [
            z > 0 for z, name in zip(zs, self.activations[layer:], strict=True) if name == "relu"
        ]
        is_on = np.hstack([np.empty((len(z), 0), bool), *relus])
        return (error**2).sum(axis=1) / self.y.size, rounding.sum(axis=1) / self.y.size, is_on

    def slopes(self, layer: int, z: Floats, unit: int, push: Floats) -> tuple[Floats, Floats]:
        """Central differences of each sample's cost as z[:, unit] moves along `push`.

        Returns them with their own error, which is inf for a sample that sits on a relu's kink.
        A bias pushes z by 1, and a weight by its input, so this serves δ, ∂C/∂b and ∂C/∂W alike.
        """
        is_on = self.costs(layer, z)[2]

        def central(step: float) -> tuple[Floats, Floats]:
            moved = [z.copy(), z.copy()]
            moved[0][:, unit] += step * push
            moved[1][:, unit] -= step * push
            (high, rounding, on_high), (low, _, on_low) = (self.costs(layer, m) for m in moved)
            is_smooth = np.all((on_high == is_on) & (on_low == is_on), axis=1)
            slope = (high - low) / (2 * step)
            rounding += np.abs(slope * z[:, unit]) * EPSILON / np.maximum(np.abs(push), 1e-300)
            return slope, np.where(is_smooth, rounding / step, np.inf)

        best, best_error = np.zeros(len(z)), np.full(len(z), np.inf)
        for step in np.divide(STEPS, np.abs(push).max() or 1.0):
            (coarse, coarse_rounding), (fine, rounding) = central(2 * step), central(step)
            # Halving the step cuts the truncation error fourfold, so the change bounds it.
            error = np.abs(fine - coarse) + coarse_rounding + rounding
            best, best_error = np.where(error < best_error, fine, best), np.fmin(error, best_error)
        return best, np.where(push == 0, 0.0, best_error)


@dataclass
class _Noise:
    generator: np.random.Generator
    size: float

    def like(self, array: Floats) -> Floats:
        return self.size * self.generator.uniform(-1, 1, array.shape)

    def on(self, array: Floats) -> Floats:
        return array * (1 + self.like(array))

    def on_activation(self, name: str | None) -> Activation:
        function, slope = ACTIVATIONS[name]
        if name in ("sigmoid", "tanh"):  # a slope such as a(1 − a) inherits a's absolute error
            return Activation(
                lambda z: self.on(function(z)), lambda z: slope(z) + self.like(z) * function(z)
            )
        return Activation(lambda z: self.on(function(z)), slope)
