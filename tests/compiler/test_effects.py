"""A compiled call does what the plain one does: it assigns, prints, shares memory and raises."""

import collections
import contextlib
import dataclasses
import functools
import logging
import os
import pickle
import sys
import types

import joblib
import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor, nn, optim
from tests.compiler.twins import same_when_plain, same_with_jit, tell

X = np.array([1.0, 2.0, 3.0])
CALLS = 0


@dataclasses.dataclass(frozen=True)
class Report:
    loss: object
    parts: object


@same_when_plain
def test_modes_set_inside_the_function(jit):
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    train, test = jit(lambda x: model.train()(x)), jit(lambda x: model.eval()(x))
    for function in (train, test, test, train) * 3:
        yield function(X), model.training, model[1].training


@same_when_plain
def test_a_first_cached_property(jit):
    class Model:
        @functools.cached_property
        def basis(self):
            return np.arange(3.0)

    model = Model()
    function = jit(lambda x: x * model.basis)
    for i in range(4):
        yield function(X)
        model.basis[0] = i
    del model.basis
    yield function(X), model.basis


@same_when_plain
def test_counters_and_hidden_state(jit):
    global CALLS
    CALLS, total = 0, 0.0

    class Cell(nn.Module):
        def __init__(self):
            self.linear, self.hidden, self.steps = nn.Linear(3, 3, dtype=float), Tensor(X), 0

        def forward(self, x):
            global CALLS
            nonlocal total
            CALLS, total, self.steps = CALLS + 1, total + x.sum(), self.steps + 2
            self.hidden = np.tanh(self.linear(self.hidden) + x / self.steps)
            return self.hidden

    cell = jit(Cell())
    for _ in range(6):
        yield cell(X) is cell.hidden, cell.hidden, cell.steps, CALLS, total
    cell.hidden.sum().backward()
    yield cell.linear.weight.grad


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, collections.Counter])
def test_assigning_to_items(kind):
    def story(jit):
        totals, pair = kind(steps=0), [X, -X]

        @jit
        def function(x, weights):
            totals["steps"] += 1
            totals["sum"] = totals.setdefault("sum", 0) + x.sum()
            pair[0], pair[1] = pair[1], pair[0] + x
            weights["w"], weights["new"] = weights["w"] * 2, totals["steps"]

        for i in range(6):
            yield function(X + i, weights := kind(w=X + i)), weights, totals, pair

    tell(story, strict=False)


@same_when_plain
def test_a_new_key_holds_real_numbers(jit):
    table = {}

    @jit
    def function(x, i):
        table[i, "sum"] = x.sum()

    return ((function(X + i, i), table) for i in range(3))


@same_when_plain
def test_a_schedule_sees_what_the_function_has_assigned(jit):
    state, w = types.SimpleNamespace(epoch=0), Parameter(0.0)
    opt = optim.SGD([w], lambda step: 1 / state.epoch)

    @jit
    def step():
        state.epoch += 1
        opt.zero_grad()
        w.backward()
        opt.step()
        state.epoch += 1

    for _ in range(5):
        yield step(), w, state.epoch


@same_when_plain
def test_an_op_that_runs_whole_sees_what_the_function_has_added(jit):
    state = types.SimpleNamespace()
    op = an.Op("scaled", lambda x: x * getattr(state, "scales", [1])[0] if x[0] else x, None)

    @jit
    def function(x):
        state.scales = (2, 3)
        return op(x)

    for _ in range(3):
        yield function(X), vars(state).pop("scales")


@same_when_plain
def test_a_layer_that_is_made_on_first_use(jit):
    class Lazy(nn.Module):
        layer = None

        def forward(self, x):
            self.layer = self.layer or nn.Linear(len(x), 2)
            return self.layer(x)

    model = jit(Lazy())
    for _ in range(3):
        model(X).sum().backward()
        yield model.layer.weight, model.layer.weight.grad


@same_with_jit(traces=1)
def test_new_objects_are_returned(jit):
    w = Parameter(X)

    @jit
    def function(x):
        parts = collections.OrderedDict(x=x * 2, shape={x.shape})
        return (
            Report((w * x).sum(), parts),
            parts,
            types.SimpleNamespace(x=-x),
            lambda k: x.sum() * k,
        )

    for i in range(3):
        report, parts, namespace, closure = function(X + i)
        yield report, report.parts is parts, vars(namespace), closure(2)


@same_with_jit(traces=1)
def test_an_op_made_inside_holds_the_values_of_its_own_call(jit):
    w = Parameter(X)
    function = jit(lambda x: an.Op("times", lambda a: a * x, lambda g, out, a: g * x)(w).sum())
    for loss in [function(X + i) for i in range(3)]:
        yield an.gradients(loss, [w])


@same_with_jit(traces=1)
def test_views_stay_views(jit):
    captured = np.zeros((2, 3))

    @jit
    def function(x):
        y = x * 2
        return x, x[::-1].T, captured[0], y, y.reshape(-1)[1:], *np.split(y, 2)

    for _ in range(2):
        x = np.ones((2, 3))
        results = function(x)
        for number, result in enumerate(results):
            result += number
        yield results[0] is x, results, captured


def test_print_and_logging_run_in_every_call(capsys, caplog):
    w, logger = Parameter(X, name="w"), logging.getLogger("training")

    class Console:
        show = print

    def function(x, step):
        Console().show("step", step, x.shape, x * 2, w, sep=" | ")
        logger.info("sum %.1f", x.sum())
        logging.debug("first %s", x[0])
        with an.no_grad():
            w[0] += 1
        print([(w * x).sum()], file=sys.stderr)

    def output(function):
        w.assign(X)
        caplog.clear()
        for step in range(4):
            caplog.set_level(logging.DEBUG if step > 1 else logging.WARNING)
            function(X + step, step)
        return capsys.readouterr(), caplog.messages

    with pytest.warns(UserWarning, match="calls Console.show"):
        assert output(an.jit(function)) == output(function)


def test_the_environment(monkeypatch):
    compiled = an.jit(lambda x: x * float(os.getenv("AUTONN_TEST_SCALE", 1)))
    for scale in (1, 2, 3):
        assert compiled(X)[0] == scale
        monkeypatch.setenv("AUTONN_TEST_SCALE", str(scale + 1))


@same_when_plain
def test_the_contents_of_a_cache(jit):
    scale, computed = 1, []

    class Tables:
        @staticmethod
        @functools.cache
        def mask(size):
            return Tensor(np.ones(size) * scale)

    @functools.lru_cache
    def basis(size):
        computed.append(size)
        return np.arange(size) * 1.0

    function = jit(lambda x: x * basis(len(x)) + Tables.mask(3))
    for scale in range(4):
        yield function(X), computed
        basis(3)[0] = scale
        Tables.mask.cache_clear()


@same_with_jit()
def test_patches_to_autonn_and_numpy(jit):
    model = nn.Sequential(nn.Tanh())

    @jit
    def function(x):
        w = Parameter(x)
        y = np.exp(an.relu(-model(w)) + model(w)).sum() * np.pi
        y.backward()
        return y, w.grad

    for patch in [
        (nn.Tanh, "forward", lambda self, x: x * 2),
        (nn.Tanh, "__call__", lambda self, x: x * 3),
        (nn.Module, "__call__", lambda self, x: x * 4),
        (Tensor, "__neg__", lambda self: self),
        (Tensor, "sum", Tensor.mean),
        (an, "relu", an.sigmoid),
        (an.exp, "vjps", (lambda g, out, x: -g,)),
        (np, "pi", 3),
    ]:
        yield function(X)
        with pytest.MonkeyPatch.context() as patcher:
            patcher.setattr(*patch)
            yield function(X)


@same_with_jit()
def test_a_replaced_dict_or_class(jit):
    class Double:
        def scale(self):
            return self.k * 2

    class Triple:
        def scale(self):
            return self.k * 3

    thing = Double()
    thing.k = 1
    function = jit(lambda x: x * thing.scale())
    yield function(X)
    thing.__dict__ = {"k": 5}
    yield function(X)
    thing.__class__ = Triple
    yield function(X)


@same_when_plain
def test_types_are_those_of_the_data(jit):
    class Check:
        def __call__(self, x):
            return (
                type(x) is np.ndarray,
                [type(y) for y in x],
                type(self).__name__,
                isinstance(x, type),
            )

    check = Check()
    yield jit(lambda x: (check(x), list(map(type, x)), type(type(x))))(X)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int64, bool])
def test_scalars_and_arrays_with_no_axes(dtype):
    def story(jit):
        function = jit(lambda x: (x.max(), an.add(x[0], x[1]), an.square(x[0, ...]), an.relu(x[0])))
        yield function(X.astype(dtype))

    tell(story)


@pytest.mark.parametrize("is_inside", [False, True])
def test_errors_that_errstate_asks_for(is_inside):
    strict = functools.partial(np.errstate, divide="raise")
    inner, outer = (
        (strict, contextlib.nullcontext) if is_inside else (contextlib.nullcontext, strict)
    )

    @an.jit(on_fallback=lambda message: None)
    def function(x):
        with inner():
            1 / x
        return x

    function(X)
    with outer():
        function(X)
        with pytest.raises(FloatingPointError):
            function(X * 0)


def test_errstate_holds_for_steps_through_numpy():
    @an.jit
    def function(x):
        with np.errstate(all="ignore"):
            return 1 / x.astype(np.float16)

    assert function(X)[0] == 1
    assert function(X * 0)[0] == np.inf


def solve_or_zero(matrix):
    try:
        return np.linalg.solve(matrix, X)
    except np.linalg.LinAlgError:
        return X * 0


@same_with_jit(traces=1)
def test_an_error_that_only_a_later_call_raises_is_caught(jit):
    return map(jit(solve_or_zero), (np.eye(3), np.zeros((3, 3)), 2 * np.eye(3)))


@same_with_jit(traces=1)
def test_the_results_of_a_training_step_keep_their_graph(jit):
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.Tanh(), nn.Linear(4, 2))
    opt, x, labels = optim.Adam(model.parameters(), 0.1), np.eye(3), np.array([0, 1, 1])

    @jit
    def step(x, labels):
        opt.zero_grad()
        logits = model(x[::-1]).named("logits")
        loss = nn.cross_entropy(logits, labels)
        loss.backward(retain_graph=True)
        opt.step()
        return loss, logits

    results = [step(x, labels) for _ in range(5)]
    x[:], labels[:] = 0, 0
    for loss, logits in results:
        opt.zero_grad()
        (loss * 2).backward()
        yield [p.grad for p in model.parameters()], an.gradients(loss, [logits]), logits.grad
        yield an.draw(loss, values=False, grads=False).source


@same_with_jit(traces=2)
def test_adding_to_a_loss_leaves_the_loss_alone(jit):
    function = jit(lambda x: Tensor(x).sum())
    total = first = function(X)
    total += function(X)
    yield first, total

    @jit
    def add_one(number):
        number += 1

    for number in (first, Tensor(0.0)):
        yield add_one(number), number


@same_with_jit()
def test_a_compiled_function_in_code_that_is_not_traced(jit):
    w, halve = Parameter(1.0), jit(lambda step: 0.5**step)
    opt = optim.SGD([w], halve)

    @jit
    def step():
        w.backward()
        opt.step()
        return w * 2

    return (step() for _ in range(3))


def test_a_compiled_function_goes_to_another_process_by_value():
    compiled = an.jit(lambda x: x * 2)
    compiled(X)
    copy = pickle.loads(pickle.dumps(joblib.wrap_non_picklable_objects(compiled)))
    assert copy(X).tolist() == [2, 4, 6]


@same_with_jit(traces=1)
def test_an_error_after_random_draws_leaves_them_to_the_plain_function(jit):
    function = jit(lambda matrix: an.rand() + solve_or_zero(matrix))
    return map(function, (np.eye(3), np.zeros((3, 3)), 2 * np.eye(3)))


@same_with_jit(traces=1)
def test_a_call_that_raises_leaves_what_the_plain_function_would(jit):
    count, table = Tensor(0.0), Parameter(X)
    opt = optim.SGD([table], lambda step: step + 1)

    @jit
    def step(index):
        count.assign(count + an.rand())
        opt.zero_grad()
        table[index].sum().backward()
        opt.step()

    for index in (0, 3, 1):
        with contextlib.suppress(IndexError):
            step(np.array([index]))
        yield count, table, table.grad, opt.next_lr


@same_with_jit()
def test_so_does_a_first_call(jit):
    w = Parameter(X)

    @jit
    def step(x):
        (w * x).sum().backward()
        w.assign(w - w.grad)
        raise ValueError(f"{x[0]} is wrong", x * 2)

    with pytest.raises(ValueError, match=r"1\.0 is wrong") as caught:
        step(X)
    yield w, w.grad, caught.value.args[1]


@same_with_jit(traces=1)
def test_a_mode_that_is_set_to_what_it_is(jit):
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    return map(jit(lambda x: model.train()(x)), [X] * 3)


@same_with_jit(traces=1)
def test_a_schedule_is_asked_once_for_each_step(jit):
    w, asked = Parameter(X), []
    opt = optim.SGD([w], lambda step: asked.append(step) or 0.1)
    step = jit(lambda: (opt.zero_grad(), w.sum().backward(), opt.step()))
    return ((step(), w, asked) for _ in range(3))
