"""Minimise Rosenbrock's function with SciPy, from our gradient and Hessian."""

import numpy as np
from scipy import optimize

import autonn as an


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def main():
    start = np.array([1.3, 0.7, 0.8, 1.9, 1.2])
    gradient, hessian = an.grad(rosenbrock), an.hessian(rosenbrock)
    # SciPy has this function's derivatives, worked out by hand.
    errors = (
        np.abs(gradient(start) - optimize.rosen_der(start)).max(),
        np.abs(hessian(start) - optimize.rosen_hess(start)).max(),
    )
    print("Against SciPy's own: gradient {:.0e}, Hessian {:.0e}".format(*errors))
    found = optimize.minimize(rosenbrock, start, method="trust-exact", jac=gradient, hess=hessian)
    print(f"After {found.nit} steps: {found.x.round(6)}. The minimum is at all ones.")
    return max(errors), found.x


if __name__ == "__main__":
    main()
