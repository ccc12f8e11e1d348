"""Recover the rates of a predator and its prey, by differentiating a Runge–Kutta loop."""

import numpy as np
from scipy import integrate, optimize

import autonn as an

TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])
START, TIMES = np.array([10.0, 5.0]), np.linspace(0, 5, 51)


def change(state, rates):
    prey, predators = state
    birth, hunted, fed, death = rates
    return np.stack([prey * (birth - hunted * predators), predators * (fed * prey - death)])


def simulate(rates):
    states = [START]
    for step in np.diff(TIMES):
        k1 = change(states[-1], rates)
        k2 = change(states[-1] + step / 2 * k1, rates)
        k3 = change(states[-1] + step / 2 * k2, rates)
        k4 = change(states[-1] + step * k3, rates)
        states.append(states[-1] + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return np.stack(states)


def main():
    # The observations come from another solver, so our loop is checked too.
    observed = integrate.odeint(lambda state, time: change(state, TRUE_RATES), START, TIMES)

    def residuals(rates):
        return np.ravel(simulate(rates) - observed)

    found = optimize.least_squares(residuals, [1.0, 0.3, 0.2, 0.5], an.jacobian(residuals))
    print(f"Found {found.x.round(4)}. The true rates are {TRUE_RATES}.")
    return found.x


if __name__ == "__main__":
    main()
