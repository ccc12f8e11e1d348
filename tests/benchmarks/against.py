"""Training steps of this checkout beside those of another, to see what a change has cost.

python tests/benchmarks/against.py path/to/other/checkout [row ...]
"""

import contextlib
import importlib
import sys
from pathlib import Path

from timing import Workers, race

ROWS = ("xor", "iris", "digits", "mnist", "wide", "cnn", "transformer", "rnn", "pinn", "chain")


def form(root, row, compiled):
    """In a worker: the job, as that checkout's own benchmark defines it."""
    sys.path[:0] = [root, f"{root}/tests/benchmarks"]
    jobs, workloads = map(importlib.import_module, ("with_autonn", "workloads"))
    if row == "chain":
        return jobs.chain()
    workload = workloads.WORKLOADS[row]  # `step` itself holds results in some checkouts only
    job = jobs.step(workload, compiled)
    job.run = jobs.trainer(workload, *jobs.prepare(workload), compiled)
    return job


if __name__ == "__main__":
    roots = {"this": Path(__file__).parents[2], "other": Path(sys.argv[1])}
    with contextlib.closing(Workers()) as workers:
        for row in sys.argv[2:] or ROWS:
            for compiled in (False,) if row == "chain" else (False, True):
                entrants = {
                    label: [("against.form", str(root.resolve()), row, compiled)]
                    for label, root in roots.items()
                }
                this, other = (one["time"] for one in race(workers, entrants, 0.2, 1e-3).values())
                print(
                    f"{row:12} {'compiled' if compiled else 'eager':8} {this * 1e6:10.2f} us "
                    f"against {other * 1e6:10.2f}: {this / other:.2f} times as long",
                    flush=True,
                )
