"""A dense network in plain NumPy, and what two more methods say of its gradients."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from autonn.testing.equations import ACTIVATIONS, Activation, Floats, Gradients, four_equations
from autonn.testing.slopes import EPSILON, Difference, Estimate, best_slope

MOST_PROBED = 32  # units, and weights, of one layer; each costs several forward passes


@dataclass
class Dense:
    weights: list[Floats]
    biases: list[Floats]
    activations: list[str | None]
    x: Floats
    y: Floats

    def layers(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each layer: its input, its z, and the size of the terms that add up to z."""
        a = self.x
        for weight, bias, name in zip(self.weights, self.biases, self.activations, strict=True):
            z = a @ weight.T + bias
            yield a, z, np.abs(a) @ np.abs(weight.T) + np.abs(bias)
            a = ACTIVATIONS[name].function(z)

    def cost_from(self, layer: int, z: Floats) -> tuple[Floats, Floats]:
        """Given a layer's z: the errors of the outputs, and which relus are on from there."""
        is_on = [np.empty((len(z), 0), bool)]
        for later, name in enumerate(self.activations[layer:], start=layer + 1):
            if name == "relu":
                is_on.append(z > 0)
            a = ACTIVATIONS[name].function(z)
            if later < len(self.weights):
                z = a @ self.weights[later].T + self.biases[later]
        return a - self.y, np.hstack(is_on)


def by_equations(network: Dense) -> list[list[Estimate]]:
    """δ, ∂C/∂W and ∂C/∂b of each layer, with what rounding alone can change in them.

    That is measured by running the equations again with noise of rounding's size. It is large
    where a network is saturated, sits at a minimum, or has a z that rounds to either side of 0.
    """
    exact = four_equations(
        network.weights, network.biases, network.activations, network.x, network.y
    )
    layers = list(network.layers())
    term_sizes = [sizes for _, _, sizes in layers]
    noisy = [_noisy_run(network, term_sizes, seed, sign) for seed in range(4) for sign in (1, -1)]
    estimates = []
    for layer, (a, _, _) in enumerate(layers):
        delta, weight, bias = (gradients[layer] for gradients in exact)
        delta_spread, weight_spread, bias_spread = (
            np.max([np.abs(run[kind][layer] - exact[kind][layer]) for run in noisy], axis=0)
            for kind in range(3)
        )
        summing = EPSILON * np.sqrt(len(a)) * np.abs(delta) / 4  # the sums over samples round too
        estimates.append([
            # Sample by sample, so that one at a kink does not excuse the others.
            Estimate(delta, np.broadcast_to(delta_spread.max(axis=1, keepdims=True), delta.shape)),
            Estimate(weight, weight_spread.max() + summing.T @ np.abs(a)),
            Estimate(bias, bias_spread.max() + summing.sum(axis=0)),
        ])  # fmt: skip
    return estimates


def _noisy_run(network: Dense, term_sizes: list[Floats], seed: int, sign: int) -> Gradients:
    generator = np.random.default_rng(seed)

    def noise(size: Floats) -> Floats:
        signs = generator.choice([sign, -sign], size.shape)
        return signs * generator.uniform(2, 4, size.shape) * EPSILON * size

    def noisy(name: str | None, sizes: Floats) -> Activation:
        (function, slope), shift = ACTIVATIONS[name], noise(sizes)
        is_bounded = name in ("sigmoid", "tanh")  # a slope such as a(1 − a) inherits a's error
        return Activation(
            lambda z: function(z + shift) + noise(function(z)),
            lambda z: slope(z + shift) + is_bounded * noise(function(z)),
        )

    activations = list(map(noisy, network.activations, term_sizes))
    return four_equations(network.weights, network.biases, activations, network.x, network.y)


def by_differences(network: Dense, guide: list[list[Estimate]]) -> Iterator[list[Estimate]]:
    """The same by central differences. Of a wide layer: a sample, and the largest by `guide`."""
    layers = list(network.layers())
    errors = network.cost_from(0, layers[0][1])[0]
    sizes = np.abs(errors + network.y) + np.abs(network.y) + layers[-1][2]
    rounding = EPSILON * np.sum(2 * np.abs(errors) * sizes, axis=1) / errors.size
    for layer, (a, z, _) in enumerate(layers):
        probe = _Probe(network, layer, z, rounding)
        deltas, weights, biases = (np.abs(estimate.values) for estimate in guide[layer])
        delta, weight = (
            Estimate(np.zeros(x.shape), np.full(x.shape, np.inf)) for x in (deltas, weights)
        )
        for unit in _sample(len(biases), deltas.max(axis=0).argmax(), biases.argmax()):
            delta.values[:, unit], delta.errors[:, unit] = probe.slopes(unit, np.ones(len(z)))
        for index in _sample(weights.size, weights.argmax()):
            unit, source = divmod(index, weights.shape[1])
            slopes = probe.slopes(unit, a[:, source])
            weight.values[unit, source], weight.errors[unit, source] = np.sum(slopes, axis=1)
        yield [delta, weight, Estimate(*np.sum(delta, axis=1))]


def _sample(count: int, *wanted: np.intp) -> set[int]:
    return {*map(int, wanted), *np.random.default_rng(0).permutation(count)[:MOST_PROBED]}


class _Probe:
    """Moves one unit's z, for all samples at once, and watches each sample's part of the cost.

    A bias pushes z by 1 and a weight by its input, so this serves δ, ∂C/∂b and ∂C/∂W alike.
    """

    def __init__(self, network: Dense, layer: int, z: Floats, rounding: Floats) -> None:
        self.network, self.layer, self.z, self.rounding = network, layer, z, rounding
        self.is_on = network.cost_from(layer, z)[1]

    def slopes(self, unit: int, push: Floats) -> Estimate:
        scale = np.abs(push).max()
        if not scale:
            return Estimate(np.zeros(len(push)), np.zeros(len(push)))
        best, _ = best_slope(
            functools.partial(self._central, unit, push / scale),
            np.ones(1),  # activations vary on this scale, however large z is
            lambda estimate: estimate.errors.max() <= 1e-7 * np.abs(estimate.values).max(),
        )
        return Estimate(best.values * scale, np.where(push == 0, 0, best.errors * scale))

    def _central(self, unit: int, push: Floats, step: float) -> Difference:
        costs, is_smooth = [], np.ones(len(push), bool)
        for change in (step * push, -step * push):
            z = self.z.copy()
            z[:, unit] += change
            errors, is_on = self.network.cost_from(self.layer, z)
            costs.append(np.sum(errors**2, axis=1) / errors.size)
            is_smooth &= np.all(is_on == self.is_on, axis=1)
        slopes = (costs[0] - costs[1]) / (2 * step)
        # The costs are rounded, and so was the step, on being added to z.
        rounding = self.rounding + EPSILON * (costs[0] + np.abs(slopes * self.z[:, unit]))
        return Difference(slopes, np.where(is_smooth, rounding / step, np.inf))
