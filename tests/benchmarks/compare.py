"""Time a training step in autonn, PyTorch and JAX, and print the tables of docs/performance.md.

Each library runs in a process of its own, with its default threads.
Name workloads to run only those.
"""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding
import numpy as np
import threadpoolctl
from contestants import CONTESTANTS
from workloads import WORKLOADS

ROUNDS = 3  # the libraries take turns, so that a slow spell of the machine hits them all


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE).stdout


def race(workload):
    """The best time of each library for a step and for its first call, once the losses agree."""
    script = Path(__file__).with_name("contestants.py")
    runs = {name: [] for name in CONTESTANTS}
    for _ in range(ROUNDS):
        for name, forms in CONTESTANTS.items():
            runs[name] += [
                json.loads(python(script, name, str(i), workload)) for i in range(len(forms))
            ]
    for name, results in runs.items():
        for result in results:
            np.testing.assert_allclose(
                result["losses"], runs["PyTorch"][0]["losses"], 1e-4, err_msg=name
            )
    return [
        {name: min(run[key] for run in runs[name]) for name in runs}
        for key in ("step", "first call")
    ]


def import_seconds(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(float(python("-c", code)) for _ in range(10))


def ratio(theirs, ours, goal):
    verdict = f" (goal {goal}×{'' if theirs / ours >= goal else ', missed'})" if goal else ""
    return f"{theirs / ours:.1f}×{verdict}"


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main(names):
    blas = ", ".join(
        info["architecture"] for info in threadpoolctl.threadpool_info() if "architecture" in info
    )
    print(f"{os.cpu_count()} cores, {llvmlite.binding.get_host_cpu_name()}, BLAS kernel {blas}")
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("numpy", "llvmlite", "torch", "jax")
    )
    print(f"Python {platform.python_version()}, {versions}\n")
    headings = ["Workload", *(f"{name}, µs" for name in CONTESTANTS)]
    headings += ["compiled vs fastest peer", "eager vs PyTorch", "first call, s (JAX's)"]
    print_row(*headings)
    print_row(*["---"] * len(headings))
    for name in names:
        workload, (step, first) = WORKLOADS[name], race(name)
        print_row(
            f"{name}: {workload}",
            *(f"{seconds * 1e6:.3g}" for seconds in step.values()),
            ratio(min(step["PyTorch"], step["JAX"]), step["compiled"], workload.compiled_goal),
            ratio(step["PyTorch"], step["eager"], workload.eager_goal),
            f"{first['compiled']:.2f} ({first['JAX']:.2f})",
        )
    ours, numpy = import_seconds("autonn"), import_seconds("numpy")
    print(f"\nimport autonn: {ours * 1e3:.0f} ms, {ours / numpy:.2f}× import numpy")


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
