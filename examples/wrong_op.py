"""From a subtly wrong custom op, to the smallest call that shows it, to the fix."""

import numpy as np

import autonn as an
from autonn.testing import GradientMismatch, check_op, gradcheck


def softsign(x):
    return x / (1 + np.abs(x))


wrong = an.Op("softsign", softsign, lambda g, out, x: g * (1 - out) ** 2)
fixed = an.Op("softsign", softsign, lambda g, out, x: g * (1 - np.abs(out)) ** 2)


def main():
    print("At the points that we thought of, all is well:")
    print(gradcheck(wrong, [0.5, 1.0, 2.0]))

    print("\ncheck_op thinks of others, and shrinks the one that fails:")
    try:
        check_op(wrong)
    except GradientMismatch as error:
        failure = str(error)
    print(failure)

    print("\nThe rule forgot the sign of out. With np.abs(out):")
    print(check_op(fixed))
    return failure


if __name__ == "__main__":
    main()
