"""micrograd's side of the scalar chain."""

import functions
from micrograd.engine import Value
from timing import Job


def chain():
    def run():
        x = Value(0.99)
        functions.chain(x).backward()
        return x.grad

    return Job(run)
