"""An op of your own: solving Kepler's equation, differentiated without going through the solver."""

import numpy as np

import autonn as an


def solve_kepler(mean_anomaly, eccentricity):
    """The angle E at which E − e sin E = M, by Newton's method."""
    angle = mean_anomaly
    for _ in range(20):
        excess = angle - eccentricity * np.sin(angle) - mean_anomaly
        angle = angle - excess / (1 - eccentricity * np.cos(angle))
    return angle


# Differentiating the equation gives dE (1 − e cos E) = dM + sin E de.
kepler = an.Op(
    "kepler",
    solve_kepler,
    lambda g, angle, mean_anomaly, e: g / (1 - e * np.cos(angle)),
    lambda g, angle, mean_anomaly, e: g * np.sin(angle) / (1 - e * np.cos(angle)),
    kind="elementwise",
)


def main():
    print(an.testing.gradcheck(kepler, np.array([0.5, 1.0, 3.0]), 0.3, order=2))
    by_rule, by_solver = (np.array(an.hessian(f, (0, 1))(1.0, 0.3)) for f in (kepler, solve_kepler))
    print(f"Second derivatives by the two rules:\n{by_rule}\nand through the solver:\n{by_solver}")
    return by_rule, by_solver


if __name__ == "__main__":
    main()
