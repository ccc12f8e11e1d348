"""A dense network's gradients by the equations and by differences, with how wrong each may be."""

import functools
from collections.abc import Iterator

import numpy as np

from autonn.testing.equations import ACTIVATIONS, Activation, Dense, Floats, Gradients
from autonn.testing.slopes import EPSILON, Difference, Estimate, best_slope

QUANTITIES = ("δ", "∂C/∂W", "∂C/∂b")  # the order of each layer's estimates
SAFETY = 8  # times a method's own rounding error, which is an estimate and not a bound
MOST_PROBED = 32  # units, and weights, of one layer; each costs several forward passes


def agrees(found: Floats, estimate: Estimate, tolerance: float) -> bool:
    """Whether `found` is within `tolerance` and the estimate's own error, where that is known."""
    allowed = tolerance + SAFETY * estimate.errors + np.finfo(float).tiny
    return bool(np.all(np.abs(found - estimate.values) <= allowed, where=np.isfinite(allowed)))


def by_equations(network: Dense, epsilon: float = EPSILON) -> list[list[Estimate]]:
    """δ, ∂C/∂W and ∂C/∂b of each layer, with what rounding to `epsilon` can change in them.

    That is measured by running the equations again with noise of rounding's size. It is large
    where a network is saturated, sits at a minimum, or has a z that rounds to either side of 0.
    """
    require_finite(
        {"x": [network.x], "y": [network.y], "A layer": network.weights + network.biases}
    )
    exact = network.backward()
    noisy = [_noisy_run(network, seed, sign * epsilon) for seed in range(4) for sign in (1, -1)]
    estimates = []
    for layer, (a, _, _) in enumerate(network.forward()):
        delta, weight, bias = (gradients[layer] for gradients in exact)
        delta_spread, weight_spread, bias_spread = (
            np.max([np.abs(run[kind][layer] - exact[kind][layer]) for run in noisy], axis=0)
            for kind in range(3)
        )
        summing = epsilon * np.sqrt(len(a)) * np.abs(delta) / 4  # the sums over samples round too
        estimates.append([
            # Sample by sample, so that one at a kink does not excuse the others.
            Estimate(delta, np.broadcast_to(delta_spread.max(axis=1, keepdims=True), delta.shape)),
            Estimate(weight, weight_spread.max() + summing.T @ np.abs(a)),
            Estimate(bias, bias_spread.max() + summing.sum(axis=0)),
        ])  # fmt: skip
    if not np.isfinite([np.sum(estimate) for layer in estimates for estimate in layer]).all():
        raise ValueError("The gradients overflow float64. Scale the data or the weights down.")
    return estimates


def require_finite(parts: dict[str, list[Floats]]) -> None:
    for name, arrays in parts.items():
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError(f"{name} holds NaN or inf, so there is no gradient. Remove them.")


def _term_sizes(network: Dense) -> list[Floats]:
    """For each layer, the size of the terms that add up to z, which sets its rounding error."""
    layers = zip(network.forward(), network.weights, network.biases, strict=True)
    return [np.abs(a) @ np.abs(weight.T) + np.abs(bias) for (a, _, _), weight, bias in layers]


def _noisy_run(network: Dense, seed: int, epsilon: float) -> Gradients:
    generator = np.random.default_rng(seed)

    def noise(size: Floats) -> Floats:
        signs = generator.choice([1, -1], size.shape)
        return signs * generator.uniform(2, 4, size.shape) * epsilon * size

    def noisy(sigma: Activation, sizes: Floats) -> Activation:
        shift = noise(sizes)
        # The slope of a curve, such as a(1 − a), inherits the error of a.
        is_curved = not (sigma.has_kink or sigma is ACTIVATIONS[None])
        return Activation(
            lambda z: sigma.function(z + shift) + noise(sigma.function(z)),
            lambda z: sigma.slope(z + shift) + is_curved * noise(sigma.function(z)),
        )

    activations = list(map(noisy, network.activations, _term_sizes(network)))
    return network._replace(activations=activations).backward()


def by_differences(network: Dense, guide: list[list[Estimate]]) -> Iterator[list[Estimate]]:
    """The same by central differences. Of a wide layer: a sample, and the largest by `guide`."""
    rounding = _cost_rounding(network)
    for layer, (a, z, _) in enumerate(network.forward()):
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


def _cost_rounding(network: Dense) -> Floats:
    """The rounding error of each sample's part of the cost."""
    *_, (_, _, a) = network.forward()
    z_sizes = _term_sizes(network)[-1]
    errors = np.abs(network.cost.delta(a, network.y, np.ones_like(a)))
    errors *= np.abs(a) + np.abs(network.y) + z_sizes
    if network.cost.activation:  # the log of a probability is a difference of logits
        errors += np.abs(network.y) * (1 + z_sizes)
    return EPSILON * errors.sum(axis=1) / network.divisor


def _sample(count: int, *wanted: np.intp) -> set[int]:
    return {*map(int, wanted), *np.random.default_rng(0).permutation(count)[:MOST_PROBED]}


class _Probe:
    """Moves one unit's z, for all samples at once, and watches each sample's part of the cost.

    A bias pushes z by 1 and a weight by its input, so this serves δ, ∂C/∂b and ∂C/∂W alike.
    """

    def __init__(self, network: Dense, layer: int, z: Floats, rounding: Floats) -> None:
        self.network, self.layer, self.z, self.rounding = network, layer, z, rounding
        self.is_on = self._costs(z)[1]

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

    def _costs(self, z: Floats) -> tuple[Floats, Floats]:
        """Given this layer's z: each sample's part of the cost, and which of its relus are on."""
        network, is_on = self.network, [np.empty((len(z), 0), bool)]
        for later, sigma in enumerate(network.activations[self.layer :], start=self.layer + 1):
            if sigma.has_kink:
                is_on.append(z > 0)
            a = sigma.function(z)
            if later < len(network.weights):
                z = a @ network.weights[later].T + network.biases[later]
        return network.cost.terms(z, a, network.y).sum(axis=1) / network.divisor, np.hstack(is_on)

    def _central(self, unit: int, push: Floats, step: float) -> Difference:
        costs, is_smooth = [], np.ones(len(push), bool)
        for change in (step * push, -step * push):
            z = self.z.copy()
            z[:, unit] += change
            cost, is_on = self._costs(z)
            costs.append(cost)
            is_smooth &= np.all(is_on == self.is_on, axis=1)
        slopes = (costs[0] - costs[1]) / (2 * step)
        # The costs are rounded, and so was the step, on being added to z.
        rounding = self.rounding + EPSILON * (np.abs(costs[0]) + np.abs(slopes * self.z[:, unit]))
        return Difference(slopes, np.where(is_smooth, rounding / step, np.inf))
