"""Two likelihoods written with SciPy's functions: a compiled gradient against `jax.jit`.

python tests/benchmarks/likelihoods.py [row ...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from timing import Job, Workers, race

sys.path.insert(0, str(Path(__file__).parents[2]))

GOALS = {"gp": 1.5, "negbin": 2}


def gp(xp, scipy, random):
    """A Gaussian process on 300 points, by Cholesky."""

    def cost(logs, x, y):
        length, height, noise = xp.exp(logs)
        kernel = height * xp.exp(-(((x[:, None] - x) / length) ** 2) / 2) + noise * xp.eye(len(x))
        lower = xp.linalg.cholesky(kernel)
        whitened = scipy.linalg.solve_triangular(lower, y, lower=True)
        return whitened @ whitened / 2 + xp.sum(xp.log(xp.diag(lower)))

    return cost, [np.array([0.1, 0.2, -2]), np.linspace(0, 10, 300), random.normal(size=300)]


def negbin(xp, scipy, random):
    """A negative binomial regression on 5,000 rows of 10 columns."""

    def cost(parameters, x, counts):
        log_mean, size = x @ parameters[1:], xp.exp(parameters[0])
        gammaln, log_total = scipy.special.gammaln, xp.log(size + xp.exp(log_mean))
        ways = gammaln(counts + size) - gammaln(size) - gammaln(counts + 1)
        return -xp.sum(ways + size * (parameters[0] - log_total) + counts * (log_mean - log_total))

    x, counts = random.normal(size=(5000, 10)), random.negative_binomial(3, 0.4, 5000) * 1.0
    return cost, [random.normal(size=11) / 5, x, counts]


def form(library, row):
    random = np.random.default_rng(0)
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        cost, args = globals()[row](jax.numpy, jax.scipy, random)
        jax.jit(lambda x: x + 1)(np.ones(2))
        compiled, args = jax.jit(jax.grad(cost)), list(map(jax.numpy.asarray, args))
        return Job(lambda: compiled(*args).block_until_ready(), read=np.asarray)
    import autonn as an
    import autonn.scipy.linalg
    import autonn.scipy.special

    cost, args = globals()[row](np, autonn.scipy, random)
    an.jit(lambda x: x + 1)(np.ones(2))
    return Job(partial(an.jit(an.grad(cost), strict=True), *args), read=np.asarray)


if __name__ == "__main__":
    workers = Workers()
    for row in sys.argv[1:] or GOALS:
        entrants = {name: [("likelihoods.form", name, row)] for name in ("autonn", "jax")}
        ours, theirs = race(workers, entrants, 0.2, 1e-8).values()
        print(
            f"{row:8} {ours['time'] * 1e3:7.3f} ms, jax {theirs['time'] * 1e3:7.3f} ms: "
            f"{theirs['time'] / ours['time']:.2f}x (goal {GOALS[row]}x); first call "
            f"{ours['first call']:.3f} s against {theirs['first call']:.3f} s"
        )
    workers.close()
