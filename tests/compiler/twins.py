"""Running one story twice: with `jit`, and with nothing in its place."""

import dataclasses

import numpy as np

import autonn as an


def described(thing):
    """A snapshot of `thing` with its types, in lists that `assert_alike` compares."""
    if isinstance(thing, an.Tensor):
        return [type(thing), thing.requires_grad, thing.name, thing.numpy()]
    if isinstance(thing, np.ndarray | np.generic):
        return [type(thing), np.array(thing)]
    if dataclasses.is_dataclass(thing):
        return [
            type(thing).__name__,
            *(described(getattr(thing, f.name)) for f in dataclasses.fields(thing)),
        ]
    if isinstance(thing, dict):
        return [type(thing), described(list(thing.items()))]
    if isinstance(thing, list | tuple):
        return [type(thing), *map(described, thing)]
    return [type(thing), np.array(thing) if type(thing) is float else thing]


def assert_alike(found, expected):
    if type(expected) is list:
        assert len(found) == len(expected), (found, expected)
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind in "fc":
        tolerance = {2: 4, 4: 200}.get(expected.itemsize, 1e4) * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def same_with_jit(traces=None):
    """Make a test of a generator that takes `jit`. All must compile, in at most so many traces."""

    def decorate(story):
        def test():
            tell(story, traces)

        return test

    return decorate


def same_when_plain(story):
    """The same for a story whose functions may run as plain Python, with one warning each."""

    def test():
        tell(story, strict=False)

    return test


def tell(story, traces=None, strict=True):
    """Returns the warnings."""
    compiled, runs, warned = [], [], []

    def jit(function):
        messages = []
        warned.append(messages)
        compiled.append(an.jit(function, strict=strict, on_fallback=messages.append))
        return compiled[-1]

    for wrap in (lambda function: function, jit):
        an.seed(0)
        runs.append([described(thing) for thing in story(wrap)])
    assert runs[0]
    assert_alike(runs[1], runs[0])
    for function in compiled if traces else ():
        assert function.programs.reasons.total() <= traces, function.report()
    assert all(len(messages) <= 1 for messages in warned)
    return [message for messages in warned for message in messages]
