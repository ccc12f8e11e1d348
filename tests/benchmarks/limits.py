"""Goals that need no peer. Each function returns {what: (baseline, measured, unit, limit)}."""

import gc
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import functions
import numpy as np
import psutil
from timing import seconds_each
from with_autonn import fit, prepare, step, trainer
from workloads import WORKLOADS

import autonn as an
from autonn import nn

DIGITS = WORKLOADS["digits"]


def importing():
    def seconds(module):
        code = f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    times = np.min([[seconds("numpy"), seconds("autonn")] for _ in range(10)], axis=0)
    return {"`import numpy`, `import autonn`": (*times, "s", 1.5)}


def dying_run(compiled):
    """A step of digits after 100 steps, with half of its hidden units dead from step 50."""
    model, optimizer = prepare(DIGITS)
    run = trainer(DIGITS, model, optimizer, compiled)
    seconds_each(run, 50)
    bias = model[0].bias
    bias.assign(bias.numpy() - 100 * (np.arange(bias.size) % 2))
    seconds_each(run, 50)
    return run


def long_run(compiled):
    memory, old = psutil.Process().memory_info, dying_run(compiled)
    young = [dying_run(compiled) for _ in range(5)]  # since timing ages them
    seconds_each(old, 900)
    early = memory().rss
    seconds_each(old, 49_000)
    times = [[seconds_each(run, 20) for run in (new, old)] for new in young for _ in range(5)]
    seconds_each(old, 49_500)
    return {
        "step 100, step 50,000": (*np.min(times, axis=0), "s", 1.05),
        "memory at step 1,000, at 100,000": (early, memory().rss, "B", 1.01),
    }


def scalar_chain(ops):
    return functions.chain(an.Tensor(0.99, requires_grad=True), ops)


def loss_of(workload):
    model, _ = prepare(workload)
    x, y = workload.batches(1)[0]
    return getattr(nn, workload.loss)(model(x), y)


def digits(rows):
    return replace(DIGITS, batch=rows)


def rnn(steps):
    return replace(WORKLOADS["rnn"], steps=steps)


def deep(layers):
    return replace(DIGITS, sizes=tuple(range(10, 11 + layers)))  # no two layers are alike


def drawing(tensor):
    return lambda: an.draw(tensor).pipe(format="svg")


def explaining(tensor):
    return lambda: str(an.explain(tensor))


# For each name: the smaller size, what that counts, and a function from a size to a call.
GROWTH = {
    "backward/graph": (20_000, "ops", lambda n: scalar_chain(n).backward),
    "backward/batch": (5_000, "rows", lambda n: loss_of(digits(n)).backward),
    "draw/graph": (1_000, "ops", lambda n: drawing(scalar_chain(n))),
    "draw/batch": (5_000, "rows", lambda n: drawing(loss_of(digits(n)))),
    "explain/graph": (100, "ops", lambda n: explaining(scalar_chain(n))),
    "explain/batch": (5_000, "rows", lambda n: explaining(loss_of(digits(n)))),
    "compile/loop": (10, "time steps", lambda n: step(rnn(n), compiled=True).run),
    "compile/layers": (2, "layers", lambda n: step(deep(n), compiled=True).run),
    "compile/batch": (500, "rows", lambda n: step(digits(n), compiled=True).run),
    "fit/data": (1_000, "batches", lambda n: fit(DIGITS, n, epochs=2).run),
}


def growth(name):
    size, unit, setup = GROWTH[name]

    def seconds(size):
        run = setup(size)
        gc.collect()
        return seconds_each(run)

    def allocated(size):
        run = setup(size)
        tracemalloc.start()
        run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    sizes = size, 10 * size
    times = np.min([list(map(seconds, sizes)) for _ in range(2)], axis=0)
    what = f"{size:,} {unit}, {10 * size:,}"
    return {
        f"time for {what}": (*times, "s", 12),
        f"memory for {what}": (*map(allocated, sizes), "B", 12),
    }
