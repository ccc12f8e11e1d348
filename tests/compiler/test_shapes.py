"""A new shape runs plain until it has earned a program. No clock is involved."""

import tracemalloc

import numpy as np
import pytest

import autonn as an
from autonn import nn, optim
from autonn.compiler import dispatcher, shapes
from tests.compiler.twins import tell


@pytest.fixture
def patience():
    """In place of the one that compiles every shape at once."""


@pytest.fixture
def five_calls(monkeypatch):
    monkeypatch.setattr(shapes.Times, "calls_to_wait", lambda self, shapes: 5)


def traces(function):
    return function.programs.reasons.total()


def trainer(model):
    optimizer = optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def test_ever_new_lengths_are_traced_once_and_give_no_warning():
    def story(jit):
        step = jit(trainer(nn.MLP([3, 4, 1]).astype(float)))
        for length in [*range(1, 60), 1, 7, 1]:
            yield step(np.linspace(0, 1, 3 * length).reshape(-1, 3))

    assert tell(story, traces=1, strict=False) == []


def test_a_growing_cache_in_an_argument_a_variable_or_a_slice():
    keys = np.arange(200.0).reshape(100, 2)

    def story(jit):
        passed = jit(lambda cache, key: {"keys": np.concatenate([cache["keys"], key])})
        captured, sliced = jit(lambda q: seen @ q), jit(lambda q, count: keys[:count] @ q)
        cache = {"keys": keys[:1]}
        for count in range(1, 50):
            cache, seen = passed(cache, keys[count, None]), keys[:count]
            yield cache, captured(keys[0]), sliced(keys[0], count)

    assert tell(story, traces=2, strict=False) == []


def test_a_shape_that_keeps_coming_is_compiled(five_calls):
    double, counts = an.jit(lambda x: 2 * x), []
    for _ in range(7):
        for x in (np.ones(2), np.ones(3), np.ones(2, "f")):
            np.testing.assert_array_equal(double(x), 2 * x, strict=True)
        counts.append(traces(double))
    assert counts == [1, 1, 1, 1, 3, 3, 3]
    assert "ran as plain Python 8 times:\n  8× its shapes had not come often" in double.report()


def test_another_mode_or_branch_for_known_shapes_compiles_at_once(five_calls):
    w = an.Parameter(2.0)
    function = an.jit(lambda x: w * x if x[0] > 0 else w + x)
    function(np.ones(2)), function(np.ones(3)), function(-np.ones(2))
    with an.no_grad():
        function(np.ones(3)), function(np.ones(2))
    assert (traces(function), function.programs.plain_calls.total()) == (3, 2)


def test_strict_compiles_every_shape():
    double = an.jit(lambda x: 2 * x, strict=True)
    assert [double(np.ones(size)).sum() for size in (1, 2, 3, 1, 2)] == [2, 4, 6, 2, 4]
    assert traces(double) == 3


def test_a_shape_that_has_lost_its_program_must_earn_it_again(five_calls, monkeypatch):
    monkeypatch.setattr(dispatcher, "MOST_PROGRAMS", 2)
    double = an.jit(lambda x: 2 * x)
    for size in [1, *[2] * 5, *[3] * 5, *[1] * 4]:
        double(np.ones(size))
    assert traces(double) == 3
    double(np.ones(1))
    assert traces(double) == 4


def test_long_calls_earn_a_program_sooner_than_short_ones():
    def calls_until_compiled(rows):
        function, x = an.jit(lambda x: np.tanh(x) * x + 1), np.ones((rows, 1000))
        function(np.ones((100, 1000)))
        while traces(function) == 1:
            function(x)
        return function.programs.plain_calls.total()

    assert 20 <= calls_until_compiled(400) == calls_until_compiled(400) < calls_until_compiled(40)


def test_only_so_many_shapes_are_counted(monkeypatch):
    monkeypatch.setattr(shapes, "MOST_WAITING", 10)
    double = an.jit(lambda x: 2 * x)
    for size in range(1, 100):
        double(np.ones(size))
    assert len(double.programs._waiting._calls_left) <= 10


def test_an_argument_may_hold_itself():
    nest = [np.ones(2)]
    nest.append(nest)
    assert shapes.shapes_in([nest], depth=2) == ((2,), (2,), (2,), (2,))


def test_a_plain_call_does_not_need_the_workspace_as_well():
    model = nn.MLP([16, 64, 64, 1])

    def peak(step):
        step(np.ones((20_008, 16), "f"))
        tracemalloc.start()
        for rows in [20_007, 20_008, 20_006]:
            step(np.ones((rows, 16), "f"))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(an.jit(trainer(model))) < 1.2 * peak(trainer(model))


def test_fit_and_predict_end_up_compiled(five_calls, monkeypatch):
    made, compile = [], dispatcher.Programs._trace

    def noting(self, args, kwargs, miss):
        made.append((self.name, len(args[0])))
        return compile(self, args, kwargs, miss)

    monkeypatch.setattr(dispatcher.Programs, "_trace", noting)
    model, x, y = nn.Linear(2, 1), np.ones((10, 2), "f"), np.ones((10, 1), "f")
    options = {"loss": nn.mse_loss, "optimizer": optim.SGD(model.parameters()), "batch_size": 4}
    an.fit(model, x, y, validation=(x[:7], y[:7]), epochs=1, progress=False, **options)
    assert made == [("training_step", 4), ("training_step", 2), ("validation_step", 4)]
    an.fit(model, x, y, validation=(x[:7], y[:7]), epochs=5, progress=False, **options)
    assert made[-1] == ("validation_step", 3)
    for _ in range(5):
        an.predict(model, x, batch_size=4)
    assert made[-2:] == [("forward", 4), ("forward", 2)]
