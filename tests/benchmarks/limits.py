"""Goals that need no peer. Each function returns {what: (baseline, measured, unit, limit)}."""

import gc
import subprocess
import sys
import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path

import functions
import numpy as np
import psutil
from timing import seconds_each
from with_autonn import fit, prepare, step, trainer
from workloads import WORKLOADS

import autonn as an
from autonn import nn

DIGITS = WORKLOADS["digits"]
FOLDER = tempfile.TemporaryDirectory()


def importing():
    def seconds(module):
        code = f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    times = np.min([[seconds("numpy"), seconds("autonn")] for _ in range(10)], axis=0)
    return {"`import numpy`, `import autonn`": (*times, "s", 1.5)}


def long_sequence():
    def first_call(steps):
        model = nn.LSTM(8, 32, batch_first=True)
        optimizer = an.optim.Adam(model.parameters())

        @an.jit(strict=True)
        def train(x):
            optimizer.zero_grad()
            np.mean(model(x)[0] ** 2).backward()
            optimizer.step()

        return seconds_each(lambda: train(np.ones((4, steps, 8), np.float32)))

    _, *times = map(first_call, (7, 10, 1000))  # the first loads the compiler
    return {"an LSTM's first call, for 10 and 1,000 steps": (*times, "s", None)}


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
        "steps 100 and 50,000": (*np.min(times, axis=0), "s", 1.05),
        "steps 1,000 and 100,000": (early, memory().rss, "B", 1.01),
    }


def sized(unit, size):
    if unit == "steps":
        return replace(WORKLOADS["rnn"], steps=size)
    if unit == "layers":
        return replace(DIGITS, sizes=tuple(range(10, 11 + size)))  # no two are alike
    return replace(DIGITS, batch=size)


def graph(unit, size):
    if unit == "ops":
        return functions.chain(an.Tensor(0.99, requires_grad=True), size)
    workload = sized(unit, size)
    (model, _), (x, y) = prepare(workload), workload.batches(1)[0]
    return nn.cross_entropy(model(x), y)


def growing_call(action, unit, size):
    if action == "fit":
        return fit(DIGITS, size, epochs=2).run
    if action == "compile":
        return step(sized(unit, size), compiled=True).run
    if action == "scan":
        model, x = nn.LSTM(8, 32, batch_first=False), np.ones((size, 4, 8), np.float32)
        return lambda: model(x)[0].sum().backward()
    if action in ("vmap", "export"):
        workload = sized(unit, size)
        (model, _), (x, y) = prepare(workload), workload.batches(1)[0]
        gradient = an.grad(lambda model, x, y: nn.cross_entropy(model(x[None]), y[None]))
        if action == "vmap":
            return lambda: an.vmap(gradient, (None, 0, 0))(model, x, y)
        return lambda: an.export(model, Path(FOLDER.name, "model.onnx"), x)
    tensor = graph(unit, size)
    return {
        "page": lambda: an.draw(tensor, Path(FOLDER.name, "page.html")),
        "backward": tensor.backward,
        "draw": lambda: an.draw(tensor).pipe(format="svg"),
        "explain": lambda: str(an.explain(tensor)),
    }[action]


def growth(action, unit, size):
    def seconds(size):
        run = growing_call(action, unit, size)
        gc.collect()
        return seconds_each(run)

    def allocated(size):
        run = growing_call(action, unit, size)
        tracemalloc.start()
        run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    seconds(size + 1)  # this loads what the action needs
    sizes, attempts = (size, 10 * size), 1 if action == "compile" else 3  # machine code is cached
    times = np.min([list(map(seconds, sizes)) for _ in range(attempts)], axis=0)
    what = f"{size:,} and {10 * size:,} {unit}"
    return {
        what: (*times, "s", 12),
        "the same": (*map(allocated, sizes), "B", 12),
    }
