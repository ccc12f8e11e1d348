"""Whatever a function reads, a compiled call sees its present state."""

import collections
import dataclasses
import datetime
import decimal
import functools
import logging
import operator
import os
import sys
import time
import types

import numpy as np
import pandas as pd
import pytest
import sklearn

import autonn as an
from autonn import Parameter, Tensor
from tests.compiler.twins import same_with_jit, tell

FACTOR, SCALE = 2.0, 1.0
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
    "array's method": (lambda: np.ones(2).sum, lambda s: s(), lambda s: s.__self__.fill(1.5)),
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


def test_what_a_step_has_counted_is_never_read_stale():
    w = Parameter(1.0)
    opt = an.optim.SGD([w], lambda step: 1 / (1 + step))
    rate = an.jit(lambda: (opt.step(), opt.next_lr)[1])
    assert [rate(), rate(), rate()] == [1 / 2, 1 / 3, 1 / 4]
    count = an.jit(lambda: (opt.step(), opt.param_groups[0].steps_taken)[1])
    with pytest.warns(UserWarning, match="steps_taken"):
        assert [count(), count(), count()] == [4, 5, 6]


def scale_in_a_class():
    class Inner:
        scale = SCALE

    return Inner.scale


@pytest.mark.parametrize("read", [scale_in_a_class, lambda: sys.modules[__name__].SCALE])
def test_a_global_that_is_read_indirectly(read, monkeypatch):
    compiled = an.jit(lambda x: x * read(), on_fallback=lambda message: None)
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


@pytest.mark.parametrize("make", [Tensor, np.array])
def test_the_identity_of_an_argument(make):
    def story(jit):
        first, second = make(X), make(X)
        rates = {id(first): 2.0, id(second): 3.0}
        by_id = jit(lambda x: x * rates[id(x)])
        by_is = jit(lambda x: x * (2.0 if operator.is_(x, second) else 3.0))
        for x in (first, second, first):
            yield by_id(x), by_is(x)

    tell(story, strict=False)


@same_with_jit()
def test_changing_numbers_beyond_64_bits(jit):
    function = jit(lambda x, n: (x * np.float32(n), Tensor(x) * n, n * n % 7))
    return (function(X, n) for n in (1, 2, 2**63, 2**70, -(2**70)))


def installed(name, text, monkeypatch):
    """A module that lies in site-packages, and does not import autonn."""
    module = types.ModuleType(name)
    module.__file__ = os.path.join(os.path.dirname(np.__path__[0]), f"{name}.py")
    exec(compile(text, module.__file__, "exec"), vars(module))
    monkeypatch.setitem(sys.modules, name, module)
    return module


def test_a_constant_of_an_installed_package(monkeypatch):
    text = "RATE, TABLE = 2, {'shift': 0}\ndef scaled(x): return x * RATE + TABLE['shift']"
    package = installed("package", text, monkeypatch)
    compiled = an.jit(lambda x: package.scaled(x), strict=True)
    assert compiled(X)[0] == 2
    package.RATE = 3
    assert compiled(X)[0] == 3
    package.TABLE["shift"] = 1
    assert compiled(X)[0] == 4


def test_the_generator_of_an_installed_package(monkeypatch):
    text = "import random\ngenerator = random.Random()\ndef draw(): return generator.random()"
    package = installed("package", text, monkeypatch)
    compiled = an.jit(lambda x: x + package.draw())
    with pytest.warns(UserWarning, match=r"(?s)random numbers.*test_freshness.py.*package.draw"):
        assert len({compiled(X)[0] for _ in range(3)}) == 3


def set_precision(value):
    decimal.getcontext().prec = value


LOGGER = logging.getLogger("settings")
SETTINGS = {
    "decimal": (lambda: len(str(decimal.Decimal(1) / 3)) - 2, set_precision),
    "decimal's context": (lambda: decimal.getcontext().prec, set_precision),
    "a logger's level": (lambda: LOGGER.getEffectiveLevel(), LOGGER.setLevel),
    "isEnabledFor": (lambda: sum(not LOGGER.isEnabledFor(i) for i in range(99)), LOGGER.setLevel),
    "scikit-learn": (
        lambda: sklearn.get_config()["working_memory"],
        lambda value: sklearn.set_config(working_memory=value),
    ),
    "NumPy": (lambda: np.get_printoptions()["precision"], np.set_printoptions),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_librarys_settings(name):
    read, change = SETTINGS[name]
    compiled = an.jit(lambda x: x * read(), on_fallback=lambda message: None)
    with decimal.localcontext(), sklearn.config_context(), np.printoptions():
        for value in (5, 5, 5, 7, 7, 9):
            change(value)
            assert compiled(X)[0] == value


@pytest.mark.parametrize(
    "clock",
    [
        lambda: pd.Timestamp.now().value,
        lambda: datetime.datetime.now().timestamp(),
        lambda: next(map(operator.call, [time.perf_counter_ns])),
        functools.partial(time.time_ns),
        lambda: np.datetime64("now").astype(int),
        lambda: np.array("now", "datetime64[s]").astype(int),
    ],
)
def test_the_clock_is_never_compiled(clock):
    with pytest.raises(an.TraceError, match=r"test_freshness\.py"):
        an.jit(lambda x: x + clock(), strict=True)(X)


@same_with_jit(traces=1)
def test_a_returned_closure_shares_its_variables(jit):
    scale = 1
    make = jit(lambda x: lambda: x * scale)
    for scale in range(3):  # noqa: B007
        yield make(X)()


def test_an_object_that_raises_when_it_is_looked_into():
    class Touchy:
        scale = 2

        @property
        def __class__(self):
            raise RuntimeError("not yet")

    touchy = Touchy()
    with pytest.warns(UserWarning, match="not yet"):
        assert an.jit(lambda x: x * touchy.scale)(X).tolist() == [2, 4]
