"""Derivatives that scientists ask for. Each is written once, in float64, for autonn and JAX.

Each library has compiled something trivial before its first call is timed.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
from timing import Job


def curve(lib, random):
    """The Jacobian of 2,000 residuals in 10 parameters: three peaks on a baseline."""
    t = np.linspace(0, 10, 2000)
    y = random.normal(size=2000)

    def residuals(p):
        peaks = (p[i] * lib.np.exp(-(((t - p[i + 1]) / p[i + 2]) ** 2)) for i in (0, 3, 6))
        return sum(peaks) + p[9] - y

    return lib.jacfwd(residuals), [np.array([1, 2, 0.5, 2, 5, 1, 1.5, 8, 0.7, 0.1])]


def hessian(lib, random):
    """A logistic loss of 2,000 rows and 200 parameters."""

    def loss(w, x, y):
        z = x @ w
        return lib.np.mean(lib.np.logaddexp(0, z) - y * z)

    x, y = random.normal(size=(2000, 200)), random.integers(0, 2, 2000) * 1.0
    return lib.hessian(loss), [random.normal(size=200) / 14, x, y]


def persample(lib, random):
    """Each of 256 rows' own gradient for a 16-32-1 network."""

    def loss(weights, x, y):
        w1, b1, w2, b2 = weights
        return ((lib.np.tanh(x @ w1 + b1) @ w2 + b2)[0] - y) ** 2

    weights = [random.normal(size=shape) / 4 for shape in [(16, 32), 32, (32, 1), 1]]
    x, y = random.normal(size=(256, 16)), random.normal(size=256)
    return lib.vmap(lib.grad(loss), (None, 0, 0)), [weights, x, y]


def rk4(lib, random):
    """The gradient through 1,000 Runge-Kutta steps of the Lotka-Volterra equations."""
    dt = 0.01

    def loss(p, observed):
        def slope(u):
            return lib.np.stack(
                [p[0] * u[0] - p[1] * u[0] * u[1], p[3] * u[0] * u[1] - p[2] * u[1]]
            )

        def step(u, _):
            k1 = slope(u)
            k2 = slope(u + dt / 2 * k1)
            k3 = slope(u + dt / 2 * k2)
            k4 = slope(u + dt * k3)
            u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return u, u

        path = lib.scan(step, np.ones(2), None, length=1000)[1]
        return lib.np.mean((path - observed) ** 2)

    return lib.grad(loss), [np.array([1.5, 1.0, 3.0, 1.0]), random.uniform(1, 3, (1000, 2))]


def garch(lib, random):
    """The gradient of a GARCH(1, 1) likelihood over 10,000 returns."""

    def loss(p, returns):
        def step(variance, r):
            return p[0] + p[1] * r**2 + p[2] * variance, lib.np.log(variance) + r**2 / variance

        return lib.np.sum(lib.scan(step, np.float64(1), returns)[1]) / 2

    return lib.grad(loss), [np.array([0.1, 0.1, 0.8]), random.normal(size=10_000)]


def heat(lib, random):
    """The gradient through 10,000 stencil steps on a ring of 1,000 cells."""

    def loss(rate, first, wanted):
        def step(u, _):
            return u + rate * (lib.np.roll(u, 1) - 2 * u + lib.np.roll(u, -1)), None

        return lib.np.sum((lib.scan(step, first, None, length=10_000)[0] - wanted) ** 2)

    return lib.grad(loss, (0, 1)), [np.float64(0.2), *random.normal(size=(2, 1000))]


def kalman(lib, random):
    """The gradient of a Kalman filter's likelihood: 4 states, 2 readings and 500 steps."""
    move, see = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    xp = lib.np

    def loss(p, readings):
        drift, noise = xp.diag(xp.exp(p[:4])), xp.diag(xp.exp(p[4:]))

        def step(state, reading):
            mean, cov = move @ state[0], move @ state[1] @ move.T + drift
            error, spread = reading - see @ mean, see @ cov @ see.T + noise
            gain = xp.linalg.solve(spread, see @ cov).T
            cost = error @ xp.linalg.solve(spread, error) + xp.linalg.slogdet(spread)[1]
            return (mean + gain @ error, cov - gain @ see @ cov), cost

        return xp.sum(lib.scan(step, (np.zeros(4), np.eye(4)), readings)[1]) / 2

    return lib.grad(loss), [np.full(6, -1.0), random.normal(size=(500, 2)).cumsum(0)]


def gp(lib, random):
    """A Gaussian process on 300 points, by Cholesky."""
    xp = lib.np

    def cost(logs, x, y):
        length, height, noise = xp.exp(logs)
        kernel = height * xp.exp(-(((x[:, None] - x) / length) ** 2) / 2) + noise * xp.eye(len(x))
        lower = xp.linalg.cholesky(kernel)
        whitened = lib.scipy.linalg.solve_triangular(lower, y, lower=True)
        return whitened @ whitened / 2 + xp.sum(xp.log(xp.diag(lower)))

    return lib.grad(cost), [
        np.array([0.1, 0.2, -2]),
        np.linspace(0, 10, 300),
        random.normal(size=300),
    ]


def negbin(lib, random):
    """A negative binomial regression on 5,000 rows of 10 columns."""
    xp = lib.np

    def cost(parameters, x, counts):
        log_mean, size = x @ parameters[1:], xp.exp(parameters[0])
        gammaln, log_total = lib.scipy.special.gammaln, xp.log(size + xp.exp(log_mean))
        ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
        return -xp.sum(ways + size * (parameters[0] - log_total) + counts * (log_mean - log_total))

    x, counts = random.normal(size=(5000, 10)), random.negative_binomial(3, 0.4, 5000) * 1.0
    return lib.grad(cost), [random.normal(size=11) / 5, x, counts]


def phase(lib, random):
    """The phase of a 128×128 wave of known size, from the intensity of its Fourier transform."""
    xp = lib.np

    def cost(phase, aperture, measured):
        return xp.sum((xp.abs(xp.fft.fft2(aperture * xp.exp(1j * phase))) ** 2 - measured) ** 2)

    first, second, third = random.random((3, 128, 128))
    return lib.grad(cost), [first, second, 128 * third]


def image(lib, random):
    """The same for an unknown image, which is seen through a mask."""
    xp = lib.np

    def cost(image, mask, measured):
        return xp.sum((xp.abs(xp.fft.fft2(mask * image)) - measured) ** 2)

    first, second, third = random.random((3, 128, 128))
    return lib.grad(cost), [first, second, 128 * third]


# How many times as fast as JAX we aim to be.
GOALS = {
    curve: 2, hessian: 2, persample: 2, rk4: 5, garch: 2, heat: 3, kalman: 5, gp: 1.5, negbin: 2,
    phase: 1, image: 1,
}  # fmt: skip
LOOPS = (rk4, garch, heat, kalman)


def flat(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return np.concatenate([np.ravel(part) for part in parts])


def with_jax(workload, unroll):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.jit(lambda x: x + 1)(np.ones(2)).block_until_ready()
    lib = SimpleNamespace(**vars(jax), np=jax.numpy, scan=partial(jax.lax.scan, unroll=unroll))
    function, args = workload(lib, np.random.default_rng(0))
    function, args = jax.jit(function), jax.device_put(args)
    return Job(lambda: jax.block_until_ready(function(*args)), read=flat)


def with_autonn(workload):
    import autonn as an
    import autonn.scipy.linalg
    import autonn.scipy.special

    an.jit(lambda x: x + 1)(np.ones(2))
    lib = SimpleNamespace(**vars(an), np=np, jacfwd=an.jacobian)
    function, args = workload(lib, np.random.default_rng(0))
    return Job(partial(an.jit(function, strict=True), *args), read=flat)
