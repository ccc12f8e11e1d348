"""Timing side by side: each library works in a process of its own, and they take turns."""

import importlib
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

os.environ.setdefault("AUTONN_CACHE", "off")  # so that a first call compiles

TURNS = 3  # so that a slow spell of the machine hits every library
TIMINGS = 5  # in one turn, where they fit

job = None  # in a worker, the job that it is timing


@dataclass
class Job:
    """What a library is timed on."""

    run: Callable
    wait: Callable = lambda result: None  # lets queued work finish
    read: Callable = np.asarray  # turns a result into the numbers that libraries must agree on
    checks: int = 1  # how many results are compared
    steps: int = 1  # a run's time is divided by this ...
    overhead: Callable | None = None  # ... after this call's time is taken off


def fitting(train, batches, epochs):
    """The job for `train(epochs)`, which starts afresh and returns each epoch's loss.

    The time of a fit of one epoch is taken off, which leaves out setting up and compiling.
    """
    steps = batches * (epochs - 1)
    return Job(lambda: train(epochs)[:2], steps=steps, overhead=lambda: train(1))


def storing(action, model, save, load):
    """The job for `save(path)` or `load(path)`, as `action` says."""
    folder = tempfile.TemporaryDirectory()  # it is removed along with the job

    def on_file(function):
        return function(os.path.join(folder.name, "model"))

    def read_back(_):
        model.load_state_dict({name: 0 * array for name, array in model.state_dict().items()})
        on_file(load)
        return np.concatenate([np.ravel(array.tolist()) for array in model.state_dict().values()])

    on_file(save)
    return Job(lambda: on_file(save if action == "save" else load), read=read_back)


def seconds_each(run, count=1, wait=Job.wait):
    start = time.perf_counter()
    for _ in range(count):
        result = run()
    wait(result)
    return (time.perf_counter() - start) / count


def peak_memory():
    """The most bytes that this process has held so far."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def call(path, *arguments):
    """Call "module.function". By name, so that only the worker imports the library."""
    module, function = path.split(".")
    return getattr(importlib.import_module(module), function)(*arguments)


def set_up(*form):
    global job
    job = call(*form)


def begin():
    """In a worker, the time of the job's first call, and a sample of its first results."""
    start = time.perf_counter()
    results = [job.run()]
    job.wait(results[0])
    first = time.perf_counter() - start
    results += [job.run() for _ in range(job.checks - 1)]
    numbers = np.array([job.read(result) for result in results], float)
    return first, numbers.ravel()[:: numbers.size // 10_000 + 1]


def take_turn(duration):
    """In a worker, the best time for a run and for its overhead in about `duration` seconds."""
    deadline, times = time.perf_counter() + duration, [seconds_each(job.run, 1, job.wait)]
    while time.perf_counter() < deadline:
        count = int(duration / TIMINGS / times[-1]) + 1
        times.append(seconds_each(job.run, count, job.wait))
    overhead = seconds_each(job.overhead, 1, job.wait) if job.overhead else 0
    # A lone call only shows how many fit in a timing, unless it fills the turn.
    return min(times[1:] or times) / job.steps, overhead / job.steps, peak_memory()


def quietly(function, *arguments):
    """Call `function`, then let BLAS's threads stop spinning, which would slow the next library."""
    result = function(*arguments)
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            break
    return result


class Workers(dict):
    """A process for each key, started when it is first asked for."""

    def __missing__(self, key):
        self[key] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self[key]

    def start(self, key, function, *arguments):
        return self[key].submit(quietly, function, *arguments)

    def run(self, key, function, *arguments):
        return self.start(key, function, *arguments).result()

    def close(self):
        while self:
            self.popitem()[1].shutdown()


def race(workers, entrants, duration, tolerance):
    """Each entrant's figures, from the best of its forms, once all their results agree.

    `entrants` maps a label to forms, and a form is a ("module.function", *arguments) for a Job.
    """
    forms = {(label, i): form for label in entrants for i, form in enumerate(entrants[label])}
    for ready in [workers.start(key, set_up, *form) for key, form in forms.items()]:
        ready.result()  # only this, which is not timed, happens in several workers at once
    begun = {key: workers.run(key, begin) for key in forms}
    *_, (peer, (_, expected)) = begun.items()
    for (label, _), (_, numbers) in begun.items():
        np.testing.assert_allclose(
            numbers, expected, 0, tolerance * np.abs(expected).max(), equal_nan=False,
            err_msg=f"{label} disagrees with {peer[0]}",
        )  # fmt: skip
    turns = [{key: workers.run(key, take_turn, duration) for key in forms} for _ in range(TURNS)]
    figures = {label: [] for label in entrants}
    for key in forms:
        runs, overheads, peaks = zip(*(turn[key] for turn in turns), strict=True)
        figures[key[0]].append((min(runs) - min(overheads), begun[key][0], peaks[-1]))
    return {
        label: dict(zip(("time", "first call", "memory"), np.min(found, axis=0), strict=True))
        for label, found in figures.items()
    }
