"""What compiling costs: shapes that keep changing, their memory, and the cache on disk.

python tests/benchmarks/compiling.py [shapes] [memory] [cache]
"""

import contextlib
import os
import sys
import tempfile
import time

import numpy as np
import with_autonn
from real_models import REAL_MODELS
from timing import Workers, peak_memory, seconds_each

import autonn as an
from autonn import nn, optim


def sequence_step(width):
    """A training step of two transformer blocks, for sequences of any length."""
    an.seed(0)
    blocks = [nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True) for _ in "ab"]
    model = nn.Sequential(nn.Embedding(65, width), *blocks, nn.Linear(width, 65))
    optimizer = optim.Adam(model.parameters())

    def step(tokens):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(tokens).reshape(-1, 65), tokens.reshape(-1))
        loss.backward()
        optimizer.step()
        return loss

    return step


def at_lengths(wrap, lengths, width=64):
    step, random = wrap(sequence_step(width)), np.random.default_rng(0)
    for length in lengths:
        yield step(random.integers(65, size=(8, length)))


def decoding(wrap, tokens, width=128):
    """One token at a time through four blocks, each with a cache of keys that grows."""
    an.seed(0)
    blocks = [(nn.Linear(width, 3 * width), nn.MLP([width, 4 * width, width])) for _ in range(4)]

    @wrap
    @an.no_grad()
    def decode(x, caches):
        longer = []
        for (project, dense), (keys, values) in zip(blocks, caches, strict=True):
            query, key, value = np.split(project(x), 3, axis=-1)
            keys, values = np.concatenate([keys, key]), np.concatenate([values, value])
            x = np.tanh(x + dense(an.softmax(query @ keys.T, -1) @ values))
            longer.append((keys, values))
        return x, longer

    x = an.Tensor(np.ones((1, width), np.float32))
    caches = [(x, x * 2) for _ in blocks]
    for _ in range(tokens):
        x, caches = decode(x, caches)
        yield x


def shapes():
    """The two runs take turns, call by call. The first call, which compiles, is left out."""
    runs = {
        "ever new lengths": lambda wrap: at_lengths(wrap, range(8, 108)),
        "a growing cache of keys": lambda wrap: decoding(wrap, 1000),
        "4 lengths, 6,000 steps": lambda wrap: at_lengths(wrap, [5, 8, 11, 14] * 1500),
    }
    for name, run in runs.items():
        pair, totals = (run(lambda function: function), run(an.jit)), [0.0, 0.0]
        for calls in pair:
            next(calls)
        with contextlib.suppress(StopIteration):
            while True:
                for side, calls in enumerate(pair):
                    start = time.perf_counter()
                    next(calls)
                    totals[side] += time.perf_counter() - start
        eager, compiled = totals
        print(f"{name:24} eager {eager:7.3f} s, jit {compiled:7.3f} s: {compiled / eager:.2f}")


def peak_at_lengths(mode):
    wraps = {"eager": lambda step: step, "jit": an.jit, "strict": an.jit(strict=True)}
    for _ in at_lengths(wraps[mode], [*range(288, 256, -1), 288, 287], width=256):
        pass
    return peak_memory()


def memory():
    with contextlib.closing(Workers()) as workers:
        eager = workers.run("eager", peak_at_lengths, "eager")
        for mode in ("jit", "strict"):
            peak = workers.run(mode, peak_at_lengths, mode)
            print(
                f"32 lengths, {mode:6} {peak / 1e6:5.0f} MB against {eager / 1e6:.0f} eagerly: "
                f"{peak / eager:.2f}"
            )


def first_call(name, folder):
    os.environ["AUTONN_CACHE"] = folder
    return seconds_each(with_autonn.step(REAL_MODELS[name], compiled=True).run)


def cache():
    def in_new_process(name, folder):
        with contextlib.closing(Workers()) as workers:
            return workers.run(name, first_call, name, folder)

    def pair(name):
        with tempfile.TemporaryDirectory() as folder:
            return in_new_process(name, folder), in_new_process(name, folder)

    for name in ("gpt", "resnet"):
        first, second = np.min([pair(name) for _ in range(3)], axis=0)
        print(f"{name:8} first {first:.2f} s, from the cache {second:.2f} s: {second / first:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shapes, memory, cache)}
    for name in sys.argv[1:] or parts:
        parts[name]()
