"""What cannot be compiled runs as plain Python: once, with one warning, and with real data."""

import collections
import concurrent.futures
import contextlib
import functools
import hashlib
import io
import itertools
import json
import pathlib
import pdb
import pprint
import random
import re
import sys
import threading
import time
import types
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.stats

import autonn as an
from autonn import Parameter, Tensor, TraceError, nn, optim
from autonn.compiler import dispatcher
from autonn.compiler.frontend import trace
from autonn.core.values import Tracer
from tests.compiler.twins import same_when_plain, same_with_jit, tell

X = np.array([1.0, 2.0, 3.0])


def in_place(x, s):
    x += 1


def into_captured(x, s):
    s.array[0] = x[1]


def into_a_librarys_array(x, s):
    total = np.ndarray(3)
    total[:] = 0
    total += x
    return total


def under_a_librarys_view(x, s):
    array = np.zeros(4)
    view = np.lib.stride_tricks.as_strided(array[1:], (2,), (16,))
    array[1] = x[0]
    return view + 0


def by_a_library(x, s):
    np.require(s.array, requirements="W").fill(len(s.log))
    np.ndarray.fill(np.asarray(s.array), x[0].item())


def catching(x, s):
    try:
        return np.linalg.solve(np.zeros((3, 3)) * x, x)
    except np.linalg.LinAlgError:
        return x * 0


def swallowing(x, s):
    try:
        return x * float(x[0])
    except Exception:
        return x


def threaded(x, s):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return x * pool.submit(an.jit(np.sum), x).result()


def by_type(x, s):
    y, kind = x * 2, type
    return kind(x) is np.ndarray, kind(y), kind(y.sum())


def assigning(x, s):
    s.count += 1
    s.latest = Tensor(x) * s.count


def raising_on_zero(x, s):
    with np.errstate(divide="raise"):
        return 1 / x


def importing(x, s):
    sys.modules.pop("colorsys", None)
    import colorsys

    return colorsys.rgb_to_hls(*x)


# Each takes data and the state `s`, and comes with a part of its warning.
OBSTACLES = [
    (lambda x, s: float(x[0]), "Python number"),
    (lambda x, s: round(Tensor(x)[0]), "Python number"),
    (lambda x, s: x.tolist(), r"\.tolist"),
    (lambda x, s: f"{Tensor(x)[0]:.2f} {x}", "text"),
    (lambda x, s: str(Tensor(x)), "array2string"),
    (lambda x, s: print("x is", x, Tensor(x), file=s.file), "print"),
    (lambda x, s: pprint.pprint(x, s.file), "StringIO"),
    (lambda x, s: s.file.write("step"), "StringIO"),
    (lambda x, s: np.ndarray(9, buffer=np.ones(9).data)[x.astype(int)], "plain array"),
    (lambda x, s: hashlib.md5(x * 2).hexdigest(), "md5"),
    (lambda x, s: memoryview(x)[0], "memoryview"),
    (lambda x, s: x.T.ravel("K"), "order in memory"),
    (lambda x, s: np.dot(np.eye(3), x, np.zeros(3)), "`out`"),
    (lambda x, s: np.apply_along_axis(lambda row: row * len(s.log), 0, x), "passes a function"),
    (lambda x, s: scipy.optimize.brentq(lambda t: t - x[0], 0, 9), "brentq"),
    (lambda x, s: x * len(pathlib.Path(__file__).read_bytes()), "pathlib|os|io|sys"),
    (lambda x, s: s.log.append((x * 2, {"loss": Tensor(x).sum()})), r"changes argument \[1\].log"),
    (lambda x, s: s.queue.append(x * 2), "changes .*queue"),
    (lambda x, s: s.table.update({len(s.table): x.sum()}), "changes .*table"),
    (lambda x, s: x + next(s.numbers), "a count whose state"),
    (lambda x, s: x + s.generator.normal(), "random numbers.*an.rand"),
    (lambda x, s: x + np.random.rand(), "random numbers.*an.rand"),  # noqa: NPY002
    (lambda x, s: x + random.random(), "random numbers.*an.rand"),
    (lambda x, s: x + scipy.stats.norm.rvs(), "rvs"),
    (lambda x, s: scipy.linalg.clarkson_woodruff_transform(np.ones((3, 1)), 2), "random"),
    (lambda x, s: s.ufunc(x).astype(float), "ufunc"),
    (lambda x, s: x * (time.time() > 0), "time.time"),
    (lambda x, s: x * s.local.scale, "a _local"),
    (lambda x, s: x * s.cached(2), "cached"),
    (lambda x, s: x * s.frame.a.median(), "pandas DataFrame.*to_numpy"),
    (lambda x, s: warnings.warn("", DeprecationWarning, stacklevel=1), "warn"),
    (lambda x, s: an.draw(Parameter(x).sum()).source, "autonn.viz"),
    (lambda x, s: (Tensor(x) * s.result).sum().backward(), "recorded outside"),
    (lambda x, s: s.view.__setitem__(0, x[0]), "view that was made outside"),
    (in_place, "in place"),
    (into_captured, "in place"),
    (into_a_librarys_array, "not traced"),
    (under_a_librarys_view, "not traced"),
    (by_a_library, ""),
    (catching, "catches a LinAlgError"),
    (swallowing, "Python number"),
    (threaded, ""),
    (by_type, r"type\(\)"),
    (assigning, "changes"),
    (raising_on_zero, "errstate"),
    (importing, ""),
]


def new_state():
    np.random.seed(0)  # noqa: NPY002
    random.seed(0)
    w, base, local = Parameter(X), Tensor(X), threading.local()
    local.scale = 2
    return types.SimpleNamespace(
        w=w, result=w * 2, base=base, view=base[1:], array=np.zeros(3), log=[], table={}, count=0,
        queue=collections.deque(), numbers=itertools.count(), generator=np.random.default_rng(0),
        local=local, cached=functools.cache(abs), frame=pd.DataFrame({"a": X}), file=io.StringIO(),
        latest=None, ufunc=np.frompyfunc(abs, 1, 1),
    )  # fmt: skip


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("function", "cause"), OBSTACLES)
def test_results_and_effects_are_the_plain_functions(function, cause):
    def story(jit):
        s, steps = new_state(), Tensor(0.0)

        @jit
        def step(x, s):
            before = steps.assign(steps + 1) * an.rand() + x
            return before, function(x, s), steps.assign(steps * 2) * an.rand()

        for i in range(4):
            yield step(x := X + i, s), x, s.w.grad, s.base, s.array, s.latest, s.file.getvalue()
            yield s.log, s.table, list(s.queue), s.count, next(s.numbers)

    [warning] = tell(story, strict=False)
    pattern = rf"(?s)step runs as plain Python, because it .*({cause}).*test_fallback.py\", line \d"
    assert re.search(pattern, warning), warning
    with pytest.raises(TraceError, match="cannot be compiled"):
        an.jit(function, strict=True)(X.copy(), new_state())


def test_the_warning_comes_once_and_names_the_cause_the_line_and_the_remedy():
    @an.jit
    def noisy(x):
        y = x * 2
        return y + random.random()

    with pytest.warns(UserWarning, match="noisy runs as plain Python") as caught:
        for _ in range(1000):
            noisy(X)
    [warning] = caught
    assert warning.filename == __file__
    for part in ("draws random numbers with random.random", "Use an.rand", "return y + random."):
        assert part in str(warning.message)
    assert "traced 4 times" in noisy.report()  # after 0, 15 and 255 plain calls
    assert "ran as plain Python 1,000 times:\n  1000× it draws" in noisy.report()


def test_a_function_compiles_once_its_obstacle_is_gone(capsys):
    @an.jit
    def step(x, number):
        if number % 100 == 0:
            print(number)
        return x * number

    with pytest.warns(UserWarning, match="calls print"):
        assert [step(X, number)[0] for number in range(301)] == list(range(301))
    assert capsys.readouterr().out.split() == ["0", "100", "200", "300"]
    assert "ran as plain Python 4 times" in step.report()


@same_when_plain
def test_containers_among_the_arguments_change_as_without_jit(jit):
    shared = {"scale": 1.0}

    @jit
    def function(x, log, options):
        log.append(float(x[0]))
        options["scale"] += len(log)
        return shared["scale"], options is shared, log

    for i in range(4):
        log, options = [X + i], shared if i % 2 else {"scale": i * 0.5, "x": X}
        *results, same = function(X + i, log, options)
        yield results, same is log, log, options


@same_when_plain
def test_a_generator_function(jit):
    @jit
    def rows(x):
        yield from x * 2

    return (list(rows(X + i)) for i in range(3))


@same_when_plain
def test_graphs_and_views_go_on_after_the_trace_has_given_up(jit):
    w, base = Parameter(X), Tensor(X)
    older, result = base[1:], (w * 3).named("result")

    @jit
    def function(x):
        inner, y = base[:2], result * w * x
        base[0] = x[1]
        scale = float(x[0])
        inner += scale
        (y * older[0]).sum().backward()
        return inner, y

    for i in range(3):
        inner, y = function(X + i)
        inner[1] = -i
        yield base, older, w.grad, result.grad, an.gradients(y.sum(), [result, w])


def test_a_loop_too_long_to_unroll_names_scan(monkeypatch):
    monkeypatch.setattr(trace, "MOST_OPS", 100)

    def power(x, count):
        for _ in range(count):
            x = x * 1.01
        return x

    for wrap in (lambda f: f, an.grad):
        an.jit(wrap(power), strict=True)(np.float64(1), 100)
        with pytest.warns(UserWarning, match=r"more than 100 ops.*an\.scan"):
            found = an.jit(wrap(power))(np.array(1.0), 101)
        assert found == pytest.approx(1.01**101)


def test_a_number_that_changes_in_every_call_stops_being_compiled():
    state = types.SimpleNamespace(steps=0)
    function = an.jit(lambda x: x * state.steps)
    with pytest.warns(UserWarning, match="again and again, as state.steps changed"):
        assert [function(X)[0] for state.steps in range(50)] == list(range(50))
    assert function.programs.reasons.total() < dispatcher.MOST_CHANGES + 4


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_debugger_sees_real_data(is_inside):
    output = io.StringIO()
    commands = "p x, y\nc\n" if is_inside else "b body\nc\nn\np x, y\nc\n"
    debugger = pdb.Pdb(stdin=io.StringIO(commands), stdout=output, nosigint=True, readrc=False)

    def body(x):
        y = x * 2
        if is_inside:
            debugger.set_trace()
        return y + 1

    compiled, hook = an.jit(body, on_fallback=lambda message: None), sys.gettrace()
    try:
        result = compiled(X) if is_inside else debugger.runeval("compiled(X)", {**locals(), "X": X})
    finally:
        debugger.clear_all_breaks()
        sys.settrace(hook)
    assert "(array([1., 2., 3.]), array([2., 4., 6.]))" in output.getvalue()
    assert result.tolist() == [3, 5, 7]


def test_a_call_from_a_debuggers_prompt_is_never_stale():
    state, results = types.SimpleNamespace(scale=1), []
    compiled, hook = an.jit(lambda x: x * state.scale), sys.gettrace()
    sys.settrace(lambda *event: results.extend(compiled(X)[0] for state.scale in (1, 2)))
    (lambda: None)()
    sys.settrace(hook)
    assert results == [1, 2]


def test_fit_calls_a_loss_once_for_each_step():
    model, seen = nn.Linear(1, 1), []

    def loss(prediction, target):
        seen.append(len(target))
        return nn.mse_loss(prediction, target)

    options = {"optimizer": optim.SGD(model.parameters()), "epochs": 3, "progress": False}
    with pytest.warns(UserWarning, match=r"(?s)changes seen.*seen\.append"):
        an.fit(model, X[:, None], X[:, None], loss=loss, **options)
    assert seen == [3, 3, 3]


# An op that cannot be traced runs in Python, between kernels, and may do anything there.


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, s: x * next(s.numbers),
        lambda x, s: s.log.append(x * 1) or x * len(s.log),
        lambda x, s: x * s.generator.normal() * s.local.scale,
        lambda x, s: x * len(json.dumps(x.tolist())) + memoryview(x)[0],
        lambda x, s: x * scipy.optimize.brentq(lambda t: t - x[0], -9, 9),
    ],
)
def test_an_op_with_effects_runs_once_in_each_call(forward):
    def story(jit):
        s, w = new_state(), Parameter(X)
        op = an.Op("effects", lambda x: forward(x, s), lambda g, out, x: g * forward(x, s))

        @jit
        def function(x, index):
            y = op(w * x)
            y.sum().backward()
            return y.detach()[index] if x[0] > 0 else -y.detach()

        for x, index in [(X, 0), (X, 1), (-X, 0), (X, 3), (X, 2), (-X, 0)]:
            with contextlib.suppress(IndexError):
                yield function(x, np.array([index]))
            yield w.grad, s.log, next(s.numbers), s.generator.normal()

    tell(story, traces=3)


@same_when_plain
def test_a_function_that_reads_what_its_op_has_written(jit):
    state = types.SimpleNamespace()

    def forward(x):
        state.largest = float(x.max())
        return x

    op = an.Op("noting", forward, None)
    return map(jit(lambda x: op(x) * state.largest), (X, X, X + 1, X + 2))


@same_with_jit()
def test_an_op_that_raises_runs_once(jit):
    calls = []

    def forward(x):
        calls.append(float(x[0]))
        return x / [1][len(calls) == 2]

    op = an.Op("failing", forward, None)
    function = jit(lambda x: op(x) + 1)
    for i in range(3):
        with contextlib.suppress(IndexError):
            yield function(X + i), calls


def test_a_path_that_raises_neither_is_traced_for_ever_nor_costs_the_other_its_program():
    @an.jit
    def checked(x):
        if x[0] < 0:
            raise ValueError(isinstance(x, Tracer))
        return x * 2

    checked(X)
    were_traced = []
    for _ in range(200):
        with pytest.raises(ValueError, match=r"True|False") as caught:
            checked(-X)
        were_traced += caught.value.args
    assert sum(were_traced) < 30
    assert checked(X).tolist() == [2, 4, 6]
    assert "traced once" in checked.report()
