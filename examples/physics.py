"""A physics-informed network solves a damped oscillator from its equation alone, with no data.

u'' + 2 d u' + w² u = 0, with u(0) = 1 and u'(0) = 0, for t from 0 to 1.
"""

import numpy as np

import autonn as an
from autonn import nn, optim

DAMPING, FREQUENCY = 1.5, 10.0


def exact(t):
    omega = np.sqrt(FREQUENCY**2 - DAMPING**2)
    return np.exp(-DAMPING * t) * (np.cos(omega * t) + DAMPING / omega * np.sin(omega * t))


def slope(u, t):
    """du/dt at each point, as a tensor that can be differentiated again."""
    return an.gradients(u.sum(), [t], create_graph=True)[0]


def main(quick=False, seed=0):
    an.seed(seed)
    network, steps = nn.MLP([1, 32, 32, 1], "tanh"), 4000 if quick else 20_000
    opt = optim.Adam(network.parameters(), optim.cosine(0.01, steps))

    def solution(t):  # which meets both initial conditions, whatever the network gives
        return 1 + np.tanh(FREQUENCY / 2 * t) ** 2 * network(4 * t - 2)

    @an.jit
    def step():
        opt.zero_grad()
        t = an.rand(64, 1, dtype=np.float32)  # new points in every step
        t.requires_grad = True
        u = solution(t)
        velocity = slope(u, t)
        residual = (slope(velocity, t) + 2 * DAMPING * velocity) / FREQUENCY**2 + u
        np.mean(residual**2).backward()
        opt.step()

    for _ in range(steps):
        step()
    t = np.linspace(0, 1, 1000)[:, None]
    error = np.linalg.norm(solution(t).numpy() - exact(t)) / np.linalg.norm(exact(t))
    print(f"Relative distance from the exact solution: {error:.3%}")
    return error


if __name__ == "__main__":
    main()
