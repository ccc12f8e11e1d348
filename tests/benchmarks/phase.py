"""The compiled gradient of a phase-retrieval loss through `fft2`, against JAX, in float64.

python tests/benchmarks/phase.py [size ...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from timing import Job, Workers, race

sys.path.insert(0, str(Path(__file__).parents[2]))

GOAL = 1


def by_phase(xp, phase, aperture, measured):
    """The unknown is the real phase of a wave with a known size, as in wavefront sensing."""
    return xp.sum((xp.abs(xp.fft.fft2(aperture * xp.exp(1j * phase))) ** 2 - measured) ** 2)


def by_image(xp, image, mask, measured):
    """The unknown is a complex image, seen through a mask."""
    return xp.sum((xp.abs(xp.fft.fft2(mask * image)) - measured) ** 2)


def form(library, name, size):
    """The job for one loss. The library has compiled something trivial already."""
    first, second, third = np.random.default_rng(0).random((3, size, size))
    args = [first + 1j * third if name == "by_image" else first, second, size * third]
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.jit(lambda x: x + 1)(np.ones(2)).block_until_ready()
        gradient, args = (
            jax.jit(jax.grad(partial(globals()[name], jax.numpy))),
            jax.device_put(args),
        )
        # JAX's gradient of a complex number is the conjugate of ours.
        return Job(
            lambda: gradient(*args).block_until_ready(), read=lambda g: np.conj(g).view(float)
        )
    import autonn as an

    an.jit(lambda x: x + 1)(np.ones(2))
    gradient = an.jit(an.grad(partial(globals()[name], np)), strict=True)
    return Job(partial(gradient, *args), read=lambda g: np.ascontiguousarray(g).view(float))


if __name__ == "__main__":
    workers = Workers()
    for size in map(int, sys.argv[1:] or [128]):
        for name in ("by_phase", "by_image"):
            entrants = {each: [("phase.form", each, name, size)] for each in ("autonn", "jax")}
            ours, theirs = race(workers, entrants, 0.2, 1e-8).values()
            print(
                f"{name} {size}: {ours['time'] * 1e3:.3f} ms, jax {theirs['time'] * 1e3:.3f} ms: "
                f"{theirs['time'] / ours['time']:.2f}x (goal {GOAL}x); "
                f"first call {ours['first call']:.3f} s against {theirs['first call']:.3f} s"
            )
    workers.close()
