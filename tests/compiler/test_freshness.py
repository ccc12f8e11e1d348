"""Whatever a function reads, a compiled call sees its present state, or refuses."""

import collections
import concurrent.futures
import dataclasses
import datetime
import functools
import pathlib
import random
import time
import types

import numpy as np
import pytest
import scipy.special

import autonn as an
from autonn import Parameter, Tensor, TraceError

FACTOR = 2.0
X = np.array([1.0, 2.0])


def helper(x):
    return x * FACTOR


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float = 2.0


class Settings:
    shared = 2.0

    def __init__(self):
        self.hidden = 2.0

    @property
    def factor(self):
        return self.hidden

    def __call__(self, x):
        return x * self.shared


class Config(collections.UserDict):
    pass


class Marked(np.ndarray):
    pass


def test_globals_and_rebound_functions(monkeypatch):
    compiled = an.jit(lambda x: helper(x))
    assert compiled(X).tolist() == [2, 4]
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(X).tolist() == [3, 6]
    monkeypatch.setitem(globals(), "helper", np.negative)
    assert compiled(X).tolist() == [-1, -2]
    assert "1× FACTOR changed\n  1× helper changed" in compiled.report()


def test_a_class_that_was_made_by_exec():
    namespace = {}
    exec("class Scale:\n    k = 2\n    def __call__(self, x): return x * self.k", namespace)
    compiled = an.jit(namespace["Scale"]())
    for namespace["Scale"].k in (2, 3):
        assert compiled(X)[0] == namespace["Scale"].k


def test_closure_cells():
    factor = 2
    compiled = an.jit(lambda x: x * factor)
    for factor in (2, 3, 3.0, -0.0, 0.0):
        assert repr(compiled(np.array([1]))) == repr(np.array([1]) * factor)


# What is captured, how it is read, and how it changes.
STATES = {
    "namespace": (lambda: types.SimpleNamespace(a=2), lambda s: s.a, lambda s: setattr(s, "a", 3)),
    "slots": (Slotted, lambda s: s.factor, lambda s: setattr(s, "factor", 3)),
    "property": (Settings, lambda s: s.factor, lambda s: setattr(s, "hidden", 3)),
    "getattr": (Settings, lambda s: getattr(s, "neddih"[::-1]), lambda s: setattr(s, "hidden", 3)),
    "shadowed class attribute": (Settings, lambda s: s(1), lambda s: setattr(s, "shared", 3)),
    "class attribute": (
        lambda: type("Local", (Settings,), {})(),
        lambda s: s(1),
        lambda s: setattr(type(s), "shared", 3),
    ),
    "dict": (lambda: {"a": [0, 2]}, lambda s: s["a"][1], lambda s: s["a"].__setitem__(1, 3)),
    "new key": (dict, lambda s: s.get("a", 2), lambda s: s.update(a=3)),
    "order": (
        lambda: {1: 2, 2: 3},
        lambda s: next(iter(s.values())),
        lambda s: s.update({1: s.pop(1)}),
    ),
    "list": (lambda: [1, 1], sum, lambda s: s.append(1)),
    "set": (lambda: {2}, sum, lambda s: s.add(1)),
    "deque": (lambda: collections.deque([2, 3]), lambda s: s[0], lambda s: s.rotate()),
    "array": (lambda: np.array([1.0, 3.0]), lambda s: s.mean(), lambda s: s.fill(3)),
    "tensor": (lambda: Tensor(2.0), lambda s: s.numpy(), lambda s: s.assign(3)),
    "partial": (lambda: functools.partial(sum, [2]), lambda s: s(), lambda s: s.args[0].append(1)),
    "bound method": (lambda: {0: 2}.get, lambda s: s(0), lambda s: s.__self__.update({0: 3})),
    "callable foreign object": (
        lambda: np.poly1d([2]),
        lambda s: s(0),
        lambda s: s.__setitem__(0, 3),
    ),
    "subclass of a library's class": (
        lambda: Config(a=2),
        lambda s: s["a"],
        lambda s: s.update(a=3),
    ),
    "subclass of an array": (
        lambda: np.full(1, 2).view(Marked),
        lambda s: int(s[0]),
        lambda s: s.fill(3),
    ),
    "object as a key": (
        lambda: {Settings(): 0},
        lambda s: next(iter(s)).factor,
        lambda s: setattr(next(iter(s)), "hidden", 3),
    ),
    "new attribute of a module": (
        lambda: types.ModuleType("mine"),
        lambda s: getattr(s, "a", 2),
        lambda s: setattr(s, "a", 3),
    ),
    "attribute swapped for another": (
        Settings,
        lambda s: s(1),
        lambda s: vars(s).update(shared=vars(s).pop("hidden") + 1),
    ),
    "foreign object": (lambda: bytearray([2]), lambda s: s[0], lambda s: s.__setitem__(0, 3)),
}


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("name", STATES)
def test_state_that_changes_between_calls(name, is_argument):
    make, read, change = STATES[name]
    state = make()
    compiled = an.jit((lambda x, s: x * read(s)) if is_argument else lambda x, _: x * read(state))
    argument = state if is_argument else None
    assert compiled(X, argument).tolist() == compiled(X, argument).tolist() == [2, 4]
    assert "traced once" in compiled.report()
    change(state)
    assert compiled(X, argument).tolist() == [3, 6]


def test_the_rate_is_fresh_when_the_function_reads_it_itself():
    opt = an.optim.SGD([Parameter(1.0)], 1.0)
    compiled = an.jit(lambda x: x * opt.lr)
    for opt.lr in (1.0, 2.0):
        assert compiled(X).tolist() == [opt.lr, 2 * opt.lr]


def test_eval_mode_takes_effect_and_each_mode_compiles_once():
    class Moody(an.nn.Module):
        def forward(self, x):
            return x * (2 if self.training else 3)

    model = an.jit(an.nn.Sequential(Moody()))
    for mode in (True, False) * 3:
        model.train(mode)
        assert model(X)[0] == (2 if mode else 3)
    assert "traced 2 times" in model.report()


def test_random_draws_are_fresh_and_the_same_as_eager():
    def draws(wrap):
        an.seed(3)
        function = wrap(lambda x: (an.rand(2), x + an.randn(2))[1])
        return [function(X).tolist() for _ in range(3)] + [an.rand().item()]

    assert draws(an.jit) == draws(lambda f: f)


def test_a_compiled_function_inside_another(monkeypatch):
    inner = an.jit(helper)
    outer = an.jit(lambda x: inner(x) + inner(X))
    assert inner(X).tolist() == [2, 4]
    assert outer(-X).tolist() == [0, 0]
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert outer(X).tolist() == [6, 12]


def test_the_closure_of_an_inner_compiled_function():
    factor = 2
    inner = an.jit(lambda x: x * factor)
    outer = an.jit(lambda x: inner(x))
    for factor in (2, 3):
        assert outer(X)[0] == factor


def test_one_tensor_under_two_names():
    a, b, captured = Parameter(2.0), Parameter(3.0), Parameter(5.0)

    def function(x, y):
        a.grad = b.grad = captured.grad = None
        (x * y * captured).backward()

    def other(x, y):
        (x * y * captured).backward()

    def gradients(f, pair):
        a.grad = b.grad = captured.grad = None
        f(*pair)
        return [p.grad and p.grad.item() for p in (a, b, captured)]

    pairs = [(a, b), (a, a), (b, a), (captured, b), (b, b), (a, captured)]
    for f in (function, other):
        for order in (pairs, pairs[::-1]):
            compiled = an.jit(f)
            assert [gradients(compiled, p) for p in order] == [gradients(f, p) for p in order]


def swallowing(x):
    try:
        return x * float(x[0])
    except Exception:
        return x


def catching(x):
    try:
        return np.linalg.solve(np.outer(x, x), x)
    except np.linalg.LinAlgError:
        return x * 0


def threaded(x):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return x * pool.submit(an.jit(np.sum), X).result()


def in_place(x):
    x += 1


def into_array(x):
    total = np.linspace(0, 1, 2)
    total += x


def branch_after_filling(x):
    total = np.zeros(2)
    total += x
    return total if total[0] else x


def through_a_view(x):
    y = x * 2
    y.reshape(2, 1)[0] = 5
    return y


LOG, BATCHES, GENERATOR = [], (x for x in [X] * 9), np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branch"),
        (lambda x: x if Tensor(x)[0] else -x, "branch"),
        (lambda x: max(x[0], x[1]), "branch"),
        (lambda x: Tensor(x)[0].item(), "Python number"),
        (lambda x: f"{Tensor(x)[0]:.2f}", "Python number"),
        (swallowing, "Python number"),
        (lambda x: np.tri(3)[x.astype(int)], "plain array"),
        (lambda x: scipy.special.logsumexp(x), "plain array"),
        (branch_after_filling, "branch"),
        (catching, "caught a LinAlgError"),
        (threaded, "another thread"),
        (lambda x: x * len(pathlib.Path(__file__).read_bytes()), "opens a file"),
        (lambda x: x * datetime.datetime.now().second, r"now\(\)"),
        (lambda x: x.ravel("K"), "order"),
        (in_place, "in place"),
        (through_a_view, "in place"),
        (into_array, "existing array"),
        (lambda x: LOG.append(x), "LOG changed"),
        (lambda x: x + next(BATCHES), "BATCHES"),
        (lambda x: x + GENERATOR.normal(), "generator GENERATOR.*an.rand"),
        (lambda x: x + np.random.rand(), "random generator"),  # noqa: NPY002
        (lambda x: x + random.random(), "random generator"),
        (lambda x: x + np.random.default_rng().normal(), "random generator"),
        (lambda x: x + time.time(), r"time\(\)"),
        (lambda x: (y for y in x), "new generator"),
    ],
)
def test_what_cannot_be_repeated_is_refused_with_the_users_line(function, cause):
    with pytest.raises(TraceError, match=rf"(?s){cause}.*test_freshness.py\", line \d+"):
        an.jit(function)(X.copy())


def test_changing_a_container_among_the_arguments_is_refused():
    for log in ([], [1], [X], {"a": X}):
        with pytest.raises(TraceError, match="changed"):
            an.jit(lambda log, x: log.popitem() if type(log) is dict else log.append(x))(log, X)


def test_a_refused_function_has_changed_no_tensor():
    w = Parameter(1.0)

    def function():
        w.backward()
        w.assign(w * 5)
        return bool(w > 0)

    with pytest.raises(TraceError):
        an.jit(function)()
    assert (w.item(), w.grad, (w * 2).item()) == (1, None, 2)


def test_after_a_refusal_the_plain_function_works_as_if_it_came_first():
    w, model = Parameter(0.0), types.SimpleNamespace(last=None)
    opt = an.optim.SGD([w], lambda step: step + 1)

    def step():
        w.backward()
        opt.step()
        model.last = w + an.rand()
        return w.item()

    an.seed(0)
    with pytest.raises(TraceError):
        an.jit(step)()
    assert model.last is None
    assert step() == -1
    an.seed(0)
    assert model.last.item() == an.rand().item() - 1


def test_a_shape_that_depends_on_the_data_is_checked():
    compiled = an.jit(lambda x: x[x > 0].mean())
    assert (compiled(np.array([1.0, -2.0])), compiled(np.array([-1.0, 3.0]))) == (1, 3)
    with pytest.raises(TraceError, match=r"(?s)depends on the data.*x\[x > 0\]"):
        compiled(X)


def test_the_cache_is_bounded_and_says_when_it_churns():
    compiled = an.jit(lambda x: x + 1)
    with pytest.warns(UserWarning, match="keeps being compiled") as caught:
        for size in [*range(1, 35), 1]:
            assert compiled(np.zeros(size)).sum() == size
    assert len(caught) == 1
    assert "traced 35 times" in compiled.report()


def test_what_a_step_has_counted_is_never_read_stale():
    w = Parameter(1.0)
    opt = an.optim.SGD([w], lambda step: 1 / (1 + step))
    rate = an.jit(lambda: (opt.step(), opt.next_lr)[1])
    assert [rate(), rate(), rate()] == [1 / 2, 1 / 3, 1 / 4]
    with pytest.raises(TraceError, match="optimiser's state after changing it"):
        an.jit(lambda: (opt.step(), opt.state_dict()))()
    assert opt.next_lr == 1 / 4
