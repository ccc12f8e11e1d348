"""Derivatives that scientists ask for: compiled against JAX, and eager against HIPS autograd.

    python tests/benchmarks/science.py [row ...]

Each workload is written once, in float64, for any library. `form("autonn", "rk4").run()` runs one.
"""

import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from timing import Job, Workers, race

sys.path.insert(0, str(Path(__file__).parents[2]))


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


def eager(transform, problem):
    """200 inputs. A Jacobian is that of the problem's terms, and a Hessian that of their sum."""

    def build(lib, random):
        terms = problem(lib.np, random)
        function = terms if transform == "jacobian" else lambda x: lib.np.sum(terms(x))
        return getattr(lib, transform)(function), [np.linspace(-1, 1, 200)]

    return build


def rosenbrock(xp, random):
    return lambda x: 100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2


def logistic(xp, random):
    data = random.normal(size=(400, 200)) / 200
    return lambda weights: xp.log(1 + xp.exp(-(data @ weights)))


def layer(xp, random):
    w = random.normal(size=(200, 200)) / 14
    return lambda x: xp.tanh(w @ x) * xp.sin(x)


# How many times as fast as JAX we aim to be. For the eager rows, the aim is 10 times autograd.
COMPILED = {"curve": 2, "hessian": 2, "persample": 2, "rk4": 5, "garch": 2, "heat": 3, "kalman": 5}
EAGER = {
    f"{problem.__name__}-{transform}": eager(transform, problem)
    for problem in (rosenbrock, logistic, layer)
    for transform in ("jacobian", "hessian")
}
LOOPS = ("rk4", "garch", "heat", "kalman")


def flat(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return np.concatenate([np.ravel(part) for part in parts])


def form(library, row, unroll=1):
    """The job for one row. A library that compiles has compiled something trivial already."""
    build = partial(EAGER.get(row) or globals()[row], random=np.random.default_rng(0))
    if library == "autograd":
        import autograd
        import autograd.numpy

        lib = SimpleNamespace(
            np=autograd.numpy, jacobian=autograd.jacobian, hessian=autograd.hessian
        )
        function, args = build(lib)
        return Job(partial(function, *args), read=flat)
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.jit(lambda x: x + 1)(np.ones(2)).block_until_ready()
        lib = SimpleNamespace(**vars(jax), np=jax.numpy, scan=partial(jax.lax.scan, unroll=unroll))
        function, args = build(lib)
        function, args = jax.jit(function), jax.device_put(args)
        return Job(lambda: jax.block_until_ready(function(*args)), read=flat)
    import autonn as an

    function, args = build(SimpleNamespace(**vars(an), np=np, jacfwd=an.jacobian))
    if row in COMPILED:
        an.jit(lambda x: x + 1)(np.ones(2))
        function = an.jit(function, strict=True)
    return Job(partial(function, *args), read=flat)


def lstm(steps):
    """A compiled training step of an LSTM, of which only the first call is of interest."""
    import autonn as an

    an.jit(lambda x: x + 1)(np.ones(2))
    model = an.nn.LSTM(8, 32, batch_first=True)
    optimizer = an.optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = np.mean(model(x)[0] ** 2)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return Job(partial(an.jit(step, strict=True), np.ones((4, steps, 8), np.float32)))


def compare(workers, row):
    peer = "jax" if row in COMPILED else "autograd"
    unrolls = (1, 4) if row in LOOPS else (1,)
    entrants = {
        "autonn": [("science.form", "autonn", row)],
        peer: [("science.form", peer, row, unroll) for unroll in unrolls],
    }
    ours, theirs = race(workers, entrants, 0.2, 1e-8).values()
    line = f"{row:20} {ours['time'] * 1e3:9.3f} ms, {peer} {theirs['time'] * 1e3:9.3f} ms"
    line += f": {theirs['time'] / ours['time']:5.2f}x (goal {COMPILED.get(row, 10)}x)"
    if row in COMPILED:
        line += f"; first call {ours['first call']:.3f} s against {theirs['first call']:.3f} s"
    return line


def first_calls(workers):
    races = (race(workers, {n: [("science.lstm", n)]}, 0.01, 1)[n] for n in (10, 1000))
    short, long = (figures["first call"] for figures in races)
    return f"{'lstm':20} first call: {short:.3f} s for 10 steps, and {long:.3f} s for 1,000"


if __name__ == "__main__":
    workers = Workers()
    for row in sys.argv[1:] or [*COMPILED, *EAGER, "lstm"]:
        print(first_calls(workers) if row == "lstm" else compare(workers, row), flush=True)
    workers.close()
