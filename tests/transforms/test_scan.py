"""`scan` is a Python loop, eagerly and compiled. `remat(f)` is `f`."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autonn as an
from autonn import nn
from autonn.transforms.structure import leaves

RANDOM = np.random.default_rng(0)
XS = RANDOM.normal(size=(6, 2))
W = RANDOM.normal(size=(2, 2)) / 2


def compiled(f):
    """`f` under jit. The result is that of a second call, which runs the program."""
    fast = an.jit(f, strict=True)
    return lambda *args: (fast(*(x * 0.5 for x in args)), fast(*args))[1]


both_ways = pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])


def python_scan(f, init, xs, reverse=False):
    carry, ys = init, [None] * len(xs)
    for number in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[number] = f(carry, xs[number])
    return carry, np.stack(ys)


def recurrence(scan, w, xs, reverse):
    def step(state, x):
        h, older, count = state
        new = np.tanh(h @ w + x) * np.where(older > 0, older, np.exp(w[0])) / (count + 1)
        return (new, h, count + 1), np.sin(h * x).sum()

    (h, older, _), ys = scan(step, (np.ones(2), np.zeros(2), 0), xs, reverse=reverse)
    return h @ older + ys @ np.arange(6.0)


@both_ways
@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_derivatives_to_third_order(wrap, reverse):
    def derivatives(scan):
        first = an.grad(lambda w, xs: recurrence(scan, w, xs, reverse), (0, 1))
        second = an.grad(lambda w, xs: sum(np.sin(g).sum() for g in first(w, xs)))
        third = an.grad(lambda w, xs: second(w, xs)[0, 1])
        return lambda w, xs: [recurrence(scan, w, xs, reverse), *first(w, xs), third(w, xs)]

    expected = derivatives(python_scan)(W, XS)
    for found, wanted in zip(wrap(derivatives(an.scan))(W, XS), expected, strict=True):
        assert_allclose(found, wanted, 1e-9, strict=True)


ROWS = np.array([0, 1, 1, 0, 1, 0])
ODD_STEPS = {
    "lookup": lambda w, xs: an.scan(lambda c, i: (c * w[i] + xs[i], c[i]), np.ones(2), ROWS),
    "carry overwritten": lambda w, xs: an.scan(lambda c, x: (np.ones(2), c * x), w[1], xs),
    "same at every step": lambda w, xs: an.scan(lambda c, x: (w[0] ** 2, (w, c)), np.ones(2), xs),
    "swap": lambda w, xs: an.scan(lambda c, x: ((c[1], c[0] * x), c[0]), (w[0], np.ones(2)), xs),
    "becomes an integer": lambda w, xs: an.scan(lambda c, x: (np.argmax(x), c * w), 0.5, xs),
    "flag": lambda w, xs: an.scan(lambda c, x: (c | (x[0] > 0), np.where(c, w @ x, 0)), False, xs),
    "several results": lambda w, xs: an.scan(
        lambda c, x: (c + np.outer(x, x), np.linalg.eigh(c)[0]), w @ w.T, xs
    ),
    "mapped start": lambda w, xs: an.vmap(
        lambda h: an.scan(lambda c, x: ((c[0] @ w + x, c[1] + c[0][0]), c[1]), (h, 0.0), xs)
    )(xs),
    "remat that closes over x": lambda w, xs: an.scan(
        lambda c, x: (an.remat(lambda c: np.tanh(c @ w + x) * (x > 0))(c), None), np.ones(2), xs
    ),
}


@pytest.mark.parametrize("name", ODD_STEPS)
def test_compiling_changes_nothing(name):
    def total(w, xs):
        return sum(np.sin(part * 1.0).sum() for part in leaves(ODD_STEPS[name](w, xs)))

    both = an.value_and_grad(total, (0, 1))
    for found, expected in zip(leaves(compiled(both)(W, XS)), leaves(both(W, XS)), strict=True):
        assert_allclose(found, expected, atol=1e-12, strict=True)


def test_the_graph_of_a_compiled_scan_outlives_the_call():
    def loss(w):
        return recurrence(an.scan, w, XS, reverse=False)

    fast = an.jit(loss, strict=True)
    for w in (W, 2 * W):
        assert_allclose(an.hessian(fast)(w), an.hessian(loss)(w))


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    time: float = 0.0
    label: str = "ball"


@both_ways
def test_nests(wrap):
    def step(state, x):
        moved = State(state.position + x["push"], state.time + 0.5, state.label)
        return moved, {"time": moved.time, "nothing": None, "one": [1.0]}

    def run(xs):
        last, ys = an.scan(step, State(np.zeros(2)), {"push": xs, "none": None})
        return last.position, last.time, ys

    position, time, ys = wrap(run)(XS)
    assert_allclose(position, XS.sum(0))
    assert (time, ys["time"][2], ys["nothing"], ys["one"][0].tolist()) == (3, 1.5, None, [1] * 6)


@both_ways
def test_a_python_number_takes_the_dtype_that_a_loop_gives_it(wrap):
    xs = XS[:, 0].astype(np.float32)
    for init in (0, 0.0):
        total, _ = wrap(lambda xs, init=init: an.scan(lambda c, x: (c + x, None), init, xs))(xs)
        assert total.dtype == np.float32
        assert_allclose(total, xs.sum(), 1e-5)


@both_ways
def test_each_scan_keeps_the_variables_that_it_ran_with(wrap):
    def layers(scan, weights):
        xs = XS
        for w in weights:
            _, xs = scan(lambda h, x: (np.tanh(h @ w + x),) * 2, np.zeros(2), xs)  # noqa: B023
        return xs.sum()

    weights = np.stack([W, -2 * W.T])
    expected = an.grad(lambda weights: layers(python_scan, weights))(weights)
    assert_allclose(wrap(an.grad(lambda weights: layers(an.scan, weights)))(weights), expected)


def test_random_draws_are_those_of_a_loop():
    def walk(scan, w):
        return scan(lambda c, x: (nn.dropout(c @ w + x) + an.randn(2), c), np.ones(2), XS)[1].sum()

    fast = an.jit(an.grad(lambda w: walk(an.scan, w)), strict=True)
    found = [fast(W) for _ in range(3)]
    an.seed(0)
    assert_allclose(found, [an.grad(lambda w: walk(python_scan, w))(W) for _ in range(3)])


def test_a_step_that_cannot_be_compiled_runs_once_for_each_row():
    seen = []

    def step(c, x, w):
        seen.append(float(x[0]))
        return np.tanh(c @ w + x), c

    slope = an.grad(lambda w, xs: an.scan(lambda c, x: step(c, x, w), np.ones(2), xs)[1].sum())
    with pytest.warns(Warning, match="plain"):
        found = an.jit(slope)(W, XS)
    assert seen == XS[:, 0].tolist()
    assert_allclose(found, slope(W, XS))


def test_a_million_steps_stay_compiled():
    slope = an.grad(lambda a: an.scan(lambda c, _: (c * a, None), 1.0, length=10**6)[0])
    assert an.jit(slope, strict=True)(np.float64(1)) == 10**6


def test_a_changing_number_leaves_float32_alone():
    def loss(xs, rate):
        return an.scan(lambda c, x: (np.tanh(c * rate + x), None), xs[0], xs)[0].sum()

    xs, fast = XS.astype(np.float32), an.jit(an.grad(loss), strict=True)
    for rate in (0.5, 0.6, 0.7, 0.8):
        assert_allclose(fast(xs, rate), an.grad(loss)(xs, rate), 1e-4, strict=True)


def test_no_steps():
    last, ys = an.scan(lambda c, x: (c + x, np.outer(x, 1 / x)), np.ones(2), XS[:0])
    assert (last.tolist(), ys.shape) == ([1, 1], (0, 2, 2))
    last += 1


def add_in_place(carry, x):
    carry += x
    return carry, None


def clear(carry, x):
    x[0] = 0
    return carry, None


@pytest.mark.parametrize(
    ("step", "arguments", "error", "message"),
    [
        (lambda c, x: ({"v": x}, 0), ({"v": 0.0}, XS), ValueError, r"carry\['v'\].*\(2,\).*start"),
        (lambda c, x: ((c, c), 0), (0.0, XS), TypeError, "same structure"),
        (lambda c, x: (c[:1], 0), ((0.0, 0.0), XS), TypeError, "same structure"),
        (lambda c, x: (c, np.ones(x)), (0.0, range(3)), ValueError, "y with shape"),
        (lambda c, x: c + x, (np.ones(2), XS), TypeError, r"\(carry, None\)"),
        (lambda c, x: (c, x), (0.0, (XS, W)), ValueError, r"xs\[0\] has 6, xs\[1\] has 2"),
        (lambda c, x: (c, x), (0.0, XS, 5), ValueError, "length has 5, xs has 6"),
        (lambda c, x: (c, x), (0.0, [1.0, 2.0]), ValueError, r"np\.array"),
        (lambda c, x: (c, x), (0.0,), ValueError, "length="),
        (lambda c, x: (c, x), (0.0, None, -1), ValueError, "0 or more"),
        (add_in_place, (np.ones(2), XS), ValueError, "may not write"),
        (add_in_place, (an.Tensor(np.ones(2)), XS), ValueError, "may not write"),
        (clear, (0.0, XS), ValueError, "may not write"),
        (clear, (0.0, an.Tensor(XS)), ValueError, "may not write"),
    ],
)
def test_mistakes_are_named(step, arguments, error, message):
    with pytest.raises(error, match=message):
        an.scan(step, *arguments)


# remat


def diffused(rate, u, blocks, steps):
    def step(u, _):
        return u + rate * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) * np.linspace(1, 2, 1000), None

    block = an.remat(lambda u, _: an.scan(step, u, length=steps)) if blocks > 1 else None
    return np.sum(an.scan(block or step, u, length=blocks if block else steps)[0] ** 2)


@both_ways
def test_remat_in_scan_keeps_one_block_at_a_time(wrap):
    u = RANDOM.normal(size=1000)
    slope = wrap(an.grad(lambda rate, u: diffused(rate, u, 30, 30)))
    slope(np.float64(0.1), u)
    tracemalloc.start()
    found = slope(np.float64(0.1), u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 900 * u.nbytes
    assert_allclose(found, an.grad(diffused)(0.1, u, 1, 900))


@pytest.mark.parametrize(
    "transform",
    [an.grad, an.hessian, lambda f: an.vmap(an.grad(f)), lambda f: compiled(an.grad(f))],
    ids=["grad", "hessian", "vmap", "compiled"],
)
def test_remat_reuses_its_random_draws(transform):
    def noisy(x):
        return np.sin(nn.dropout(x) * an.randn(*x.shape)).sum()

    expected = transform(noisy)(XS)
    an.seed(0)
    assert_allclose(transform(an.remat(noisy))(XS), expected)


def test_batch_norm_updates_once_and_later_changes_do_not_count():
    plain, again = (nn.Sequential(nn.BatchNorm1d(2), nn.Tanh()) for _ in range(2))
    for model, run in ((plain, plain), (again, an.remat(again))):
        loss = (run(XS) ** 3).sum()
        model.eval()[0].weight.assign(5)
        loss.backward()
    assert again[0].num_batches_tracked.item() == 1
    assert_array_equal(again[0].running_var, plain[0].running_var)
    assert_array_equal(again[0].weight.grad, plain[0].weight.grad)


def test_remat_computes_again_and_ignores_unused_results():
    calls = []
    sine = an.Op("sine", lambda x: calls.append(1) or np.sin(x), lambda g, out, x: g * np.cos(x))
    assert an.grad(lambda x: an.remat(lambda x: (sine(x), np.sqrt(x), 3))(x)[0])(0.0) == 1
    assert len(calls) == 2


def test_a_view_stays_one_through_remat():
    def f(x):
        y = x * 1
        an.remat(lambda y: y[0])(y)[...] = 0
        return y.sum()

    assert an.grad(f)(W).tolist() == [[0, 0], [1, 1]]


def test_an_op_that_draws_inside_is_refused():
    noisy = an.Op("noisy", lambda x: x * RANDOM.normal(size=x.shape), lambda g, out, x: g * out / x)
    with pytest.raises(RuntimeError, match="draw them outside"):
        an.grad(lambda x: an.remat(noisy)(x).sum())(XS)
