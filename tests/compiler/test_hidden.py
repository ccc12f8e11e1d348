"""State that is read by unusual ways, and what a trace leaves behind when it fails."""

import collections
import contextlib
import functools
import io
import itertools
import operator
import os
import pprint
import random
import sys
import time
import types

import numpy as np
import pytest

import autonn as an
from autonn import Tensor, TraceError
from autonn.compiler.tracing import places, shadows
from tests.compiler.twins import same_with_jit, tell

X = np.array([1.0, 2.0, 3.0])
SCALE = 1.0


def quietly(function, x):
    with contextlib.redirect_stdout(io.StringIO()):
        function(x)


def scale_in_a_class():
    class Inner:
        scale = SCALE

    return Inner.scale


@pytest.mark.parametrize("read", [scale_in_a_class, lambda: sys.modules[__name__].SCALE])
def test_a_global_that_is_read_indirectly(read, monkeypatch):
    compiled = an.jit(lambda x: x * read())
    for scale in (2.0, 3.0, 4.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert compiled(X)[0] == scale


@pytest.mark.parametrize(
    "read",
    [operator.attrgetter("rate"), "{0.rate}".format, lambda x: "{.rate}".format(x)],  # noqa: UP032
)
def test_an_attribute_that_only_a_text_names(read):
    options = types.SimpleNamespace(rate=1.0)
    compiled = an.jit(lambda x: x * float(read(options)))
    for options.rate in (2.0, 3.0, 4.0):
        assert compiled(X)[0] == options.rate


@same_with_jit()
def test_attributes_that_classes_and_modules_gain(jit):
    class Meta(type):
        rate = 1.0

    class Options(metaclass=Meta):
        pass

    options, module, name = Options(), types.ModuleType("settings"), "shift"

    def optional():
        try:
            return options.scale
        except AttributeError:
            return getattr(module, name, 0.5)

    function = jit(lambda x: x * Options.rate + optional() if options else -x)
    changes = (Meta, "rate", 2.0), (module, name, 3.0), (Options, "scale", 4.0)
    for change in (*changes, (Options, "__bool__", lambda self: False)):
        yield function(X)
        setattr(*change)
    yield function(X)


@pytest.mark.parametrize("make", [lambda: type("Log", (), {}), lambda: types.ModuleType("log")])
def test_a_new_attribute_of_a_class_or_module(make):
    def story(jit):
        log = make()

        @jit
        def function(x):
            log.latest = x * 2

        for i in range(3):
            function(X + i)
            yield log.latest

    tell(story, traces=2)


@pytest.mark.parametrize("make", [Tensor, np.array])
def test_the_identity_of_an_argument(make):
    def story(jit):
        first, second = make(X), make(X)
        rates = {id(first): 2.0, id(second): 3.0}
        by_id = jit(lambda x: x * rates[id(x)])
        by_is = jit(lambda x: x * (2.0 if operator.is_(x, second) else 3.0))
        for x in (first, second, first):
            yield by_id(x), by_is(x)

    tell(story)


@same_with_jit()
def test_changing_numbers_beyond_64_bits(jit):
    function = jit(lambda x, n: (x * np.float32(n), Tensor(x) * n, n * n % 7))
    return (function(X, n) for n in (1, 2, 2**63, 2**70, -(2**70)))


def test_an_object_is_printed_as_it_is_at_that_point(capsys):
    state = types.SimpleNamespace(steps=0)

    @an.jit
    def function():
        state.steps += 1
        print(state)

    for _ in range(3):
        function()
    assert capsys.readouterr().out.split() == [f"namespace(steps={i})" for i in (1, 2, 3)]


def test_print_options_that_the_function_sets(capsys):
    @an.jit
    def function(x):
        with np.printoptions(precision=1):
            print(x / 3)

    function(X)
    function(2 * X)
    assert capsys.readouterr().out == "[0.3 0.7 1. ]\n[0.7 1.3 2. ]\n"


def test_one_error_that_is_answered_with_another():
    @an.jit
    def inverse(matrix):
        try:
            return np.linalg.inv(matrix)
        except np.linalg.LinAlgError as error:
            raise KeyError("singular") from error

    inverse(np.eye(2))
    with pytest.raises(KeyError):
        inverse(np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: len(str(x)), "Text that shows"),
        (lambda x: random.Random().random(), "random generator"),
        (lambda x: functools.partial(time.time)(), "calls time"),
        (lambda x: os.path.exists("stop"), "opens a file"),
        (lambda x: sys.stdout.write("step"), "writes to a file"),
        (lambda x: pprint.pprint("step"), "writes to a file"),
        (lambda x: quietly(lambda x: print(x), x), "redirects"),
    ],
)
def test_what_would_happen_only_once_is_refused(function, cause, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    with pytest.raises(TraceError, match=f"(?s){cause}.*lambda x"):
        an.jit(function)(X)


def test_a_clock_behind_an_older_partial_is_refused():
    clock = functools.partial(time.time)
    with pytest.raises(TraceError, match="reaches the clock through clock"):
        an.jit(lambda x: x + clock())(X)


@pytest.mark.parametrize("kind", [list, collections.deque])
def test_a_refused_function_leaves_real_data_behind(kind):
    log = kind()
    with pytest.raises(TraceError):
        an.jit(lambda x: log.append((x * 2, {"loss": Tensor(x).sum()})))(X)
    [(array, entry)] = log
    assert type(array) is np.ndarray
    assert type(entry["loss"].numpy()) is np.ndarray
    assert (array.tolist(), entry["loss"].item()) == ([2, 4, 6], 6)


def test_an_error_holds_real_data():
    def function(x):
        raise ValueError(x * 2)

    with pytest.raises(ValueError, match=r"\[2\. 4\. 6\.\]") as caught:
        an.jit(function)(X)
    assert type(caught.value.args[0]) is np.ndarray


def test_ctrl_c_at_each_point_of_putting_things_back(monkeypatch):
    state, fields, write = types.SimpleNamespace(table=X, steps=0), dict(vars(Tensor)), places.write

    def function(x):
        state.steps += 1
        return np.asarray(x) * state.table

    def interrupting(original):
        def call(*args):
            if next(countdown) == 0:
                raise KeyboardInterrupt
            original(*args)

        return call

    monkeypatch.setattr(places, "write", interrupting(write))
    monkeypatch.setattr(shadows, "setattr", interrupting(setattr), raising=False)
    for moment in itertools.count():
        countdown, asarray = itertools.count(moment, -1), np.asarray
        try:
            an.jit(function)(X)
            break
        except KeyboardInterrupt:
            assert (dict(vars(Tensor)), np.asarray, state.steps) == (fields, asarray, 0)
            assert state.table is X
            assert sys.getprofile() is None
    assert moment > 20
