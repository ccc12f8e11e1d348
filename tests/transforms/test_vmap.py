"""`vmap(f)` is a loop over the rows, stacked."""

import random
import tracemalloc
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autonn as an
from autonn import nn
from autonn.transforms.batched import Batch

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 3, 4))
W = RANDOM.normal(size=(4, 2))
ROWS = np.array([2, 0, 1, 1, 2])


def looped(f, *args):
    return np.stack([f(*row) for row in zip(*args, strict=True)])


@pytest.fixture
def no_loops(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("vmap fell back to a loop")

    monkeypatch.setattr(Batch, "by_rows", refuse)
    monkeypatch.setattr("autonn.transforms.batched_graph._in_a_loop", refuse)


def stencil(x):
    y = x * 1
    inner, first = y[1:, 1:-1], y[0, 0]
    inner += y[:-1, 2:]
    for row in y.T:
        row /= 2
    y.reshape(-1)[0] = 7
    y.T.reshape(-1)[1] = 9  # a copy
    y[y < 0] = 0
    np.linalg.matrix_transpose(y)[1, 2] = 4
    np.split(y, 3)[1][0, 0] = 5
    return y * first


def filled(x):
    y = np.zeros_like(x)
    y[[0, 2], 1] = x[1, :2]
    y[np.argmax(x[:, 0]), 2:] = 1
    return y


def chosen_row(x):
    y = x * 1
    row = y[np.argmax(x[:, 0])]
    row += 1
    return y


def through_rare_views(x):
    y = x * 1
    np.diff(y, 0)[0, 1] = 5
    np.real_if_close(y)[1, 1] = 3
    return y


BATCHED = [
    lambda x: np.tanh(x @ W).sum(0) * x[0, :2],
    lambda x: W.T @ x[0] + x[1] @ x[2] + (x[0, :3] @ x)[:2],
    lambda x: np.einsum("ij,kj,jl", x, x, W),
    lambda x: np.outer(x[0], x[:, 1]).T + np.dot(x, x[0])[:, None],
    lambda x: np.linalg.solve(x @ x.T + np.eye(3), x[:, 0]) * np.linalg.slogdet(x @ x.T)[1],
    lambda x: np.linalg.solve(W.T @ W, x[:2]) + np.linalg.norm(x, axis=0),
    lambda x: np.hstack([np.roll(x, 1), np.diff(x), np.ones((3, 1)), np.cumsum(x, 0)]),
    lambda x: np.where(x > 0, x**2, np.max(x)) + np.sort(x)[::-1] + np.std(x, 1, keepdims=True),
    lambda x: np.pad(np.diag(x[0]), 1) + np.trace(x),
    lambda x: x[np.argmax(x[:, 0])] + x[np.argsort(x[:, 1]), np.argmin(x[0])].sum(),
    lambda x: x[None, [0, 2], None, 1] + x[..., np.argsort(x[0])[:2]].sum(0),
    lambda x: an.softmax(x) * an.logsumexp(x) + an.gelu(x) * np.prod(x, 0),
    stencil,
    filled,
]


@pytest.mark.parametrize("f", BATCHED)
def test_values_and_gradients_to_second_order_with_no_loop(f, no_loops):
    assert_allclose(an.vmap(f)(X), looped(f, X), 1e-10, strict=True)

    def derivatives(run):
        slope = an.grad(lambda x: np.sin(run(x)).sum())
        return slope(X), an.grad(lambda x: np.sin(slope(x)).sum())(X)

    assert_allclose(derivatives(an.vmap(f)), derivatives(lambda x: looped(f, x)), 1e-7, 1e-9)
    slope = an.grad(lambda x: np.sin(f(x)).sum())
    assert_allclose(an.vmap(slope)(X), looped(slope, X), 1e-7, 1e-9)


@pytest.mark.parametrize(
    "f",
    [
        chosen_row,
        through_rare_views,
        lambda x: np.unwrap(x[0]),
        lambda x: np.array([x[0, 0], float(x[1, 1])]),
        lambda x: x[x > 0].sum(),
        lambda x: W[np.argmax(x[0])],
        lambda x: np.add(np.zeros(4), x[0], out=np.zeros(4)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1),
    ],
)
def test_what_has_no_batched_form_loops(f):
    assert_allclose(an.vmap(f)(X), looped(f, X), strict=True)


def test_random_indices_pick_and_write_what_they_do_in_one_row():
    x = RANDOM.normal(size=(2, 3, 3, 3, 3))
    own = RANDOM.integers(0, 3, (2, 2))
    parts = [slice(None), slice(1, None), None, ..., 1, [2, 0], np.array([True, False, True])]
    parts += ["own", "one own"]
    for _ in range(300):
        chosen = [parts[number] for number in RANDOM.integers(0, len(parts), RANDOM.integers(1, 5))]
        if sum(part is ... for part in chosen) > 1:
            continue

        def f(row, own, chosen=chosen):
            mine = {"own": own, "one own": own[0]}
            index = tuple(mine[part] if isinstance(part, str) else part for part in chosen)
            changed = row.copy()
            changed[index] = 2 * row[index]
            return row[index], changed

        for number, found in enumerate(an.vmap(f)(x, own)):
            assert_array_equal(found, looped(lambda *row: f(*row)[number], x, own), str(chosen))  # noqa: B023


def test_axes_and_nests():
    Pair = namedtuple("Pair", "scale shift")

    def f(pair, x, *, power):
        return {"y": (pair.scale * x + pair.shift) ** power, "same": pair.shift, "text": "a"}

    found = an.vmap(f, (Pair(0, None), -1), {"y": 1, "same": None, "text": 0})(
        Pair(np.arange(4.0), 2.0), X[0], power=np.array([1, 2, 1, 2])
    )
    assert_allclose(found["y"], (np.arange(4) * X[0] + 2) ** [1, 2, 1, 2])
    assert (found["same"], found["text"]) == (2.0, "a")
    assert an.vmap(lambda x: 1.5)(X).tolist() == [1.5] * 5
    assert an.vmap(lambda x: x @ W)(X[:0]).shape == (0, 3, 2)
    assert_allclose(an.vmap(np.sum)(pd.DataFrame(X[0], index=[7, 5, 6])), X[0].sum(1))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("order", "CF")
def test_a_reshape_is_a_view_where_one_rows_is(axis, order):
    def f(x):
        y = x * 1
        y.reshape(-1)[0] = 100
        y.T.ravel()[-1] = 200
        return y

    x = np.asarray(X, order=order)
    expected = looped(f, np.moveaxis(x, axis, 0))
    assert_array_equal(an.vmap(f, axis)(x), expected)
    assert_array_equal(an.vjp(an.vmap(f, axis), x)[0], expected)


def test_results_belong_to_the_caller():
    x = X.copy()
    an.vmap(lambda row: row[0])(x)[...] = 0
    assert_array_equal(x, X)


def test_each_row_draws_its_own_numbers():
    assert len(set(an.vmap(lambda x: an.rand() + x)(np.zeros(9)).tolist())) == 9
    dropped = an.vmap(an.vmap(nn.Dropout(0.5)))(np.ones((3, 3, 60))).reshape(9, 60)
    assert len(set(map(tuple, dropped.tolist()))) == 9


@pytest.mark.parametrize("source", [RANDOM, np.random, random, random.Random(0)])
def test_so_it_does_from_other_generators(source):
    def noise():
        return source.random()

    assert len(set(an.vmap(an.grad(lambda x: x * noise()))(np.zeros(9)).tolist())) == 9


def test_per_sample_gradients_of_a_module(no_loops):
    model = nn.Sequential(
        nn.Embedding(3, 4), nn.Conv1d(2, 2, 2), nn.MaxPool1d(2), nn.Flatten(0), nn.Linear(2, 3)
    ).astype(np.float64)
    tokens = RANDOM.integers(0, 3, (5, 2))

    def loss(model, tokens, label):
        return nn.cross_entropy(model(tokens), label)

    found = an.vmap(an.grad(loss), (None, 0, 0))(model, tokens, ROWS)
    for row in range(5):
        model.zero_grad()
        loss(model, tokens[row], ROWS[row]).backward()
        for name, parameter in model.named_parameters():
            assert_allclose(found[name][row].numpy(), parameter.grad, atol=1e-12)
    model.zero_grad()
    an.vmap(loss, (None, 0, 0))(model, tokens, ROWS).sum().backward()
    for name, parameter in model.named_parameters():
        assert_allclose(found[name].numpy().sum(0), parameter.grad, atol=1e-12)


@pytest.mark.parametrize(
    "layer",
    [
        lambda w, x: x @ w,
        lambda w, x: w @ x,
        lambda w, x: nn.linear(x, w),
        lambda w, x: np.einsum("ij,j", w, x),
        lambda w, x: w[np.argmax(x)],
    ],
)
def test_a_shared_weight_gets_its_sum_without_a_gradient_for_each_row(layer):
    w, x = RANDOM.normal(size=(2, 200, 200))
    tracemalloc.start()
    found = an.grad(lambda w: np.sum(an.vmap(layer, (None, 0))(w, x) ** 2))(w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * w.nbytes
    assert_allclose(found, an.grad(lambda w: sum(np.sum(layer(w, row) ** 2) for row in x))(w))


def test_what_is_left_out_gets_exactly_zero():
    x = np.array([[0.0, 4.0], [1.0, 0.0]])
    scaled = an.vmap(lambda row, c: np.sqrt(c * row))
    with np.errstate(divide="ignore"):
        for_x, for_c = an.grad(lambda x, c: np.where(x > 0, scaled(x, c), 0).sum(), (0, 1))(
            x, np.ones(2)
        )
    assert (for_x.tolist(), for_c.tolist()) == ([[0, 0.25], [0.5, 0]], [1, 0.5])


def test_nested_calls_may_map_any_of_the_operands():
    def f(a, b, c):
        return np.where(a > 0, np.exp(a * b) / c, b) * np.ones(2)

    def loops(a, b, c):
        return np.stack([np.stack([f(x, y, c) for y in b]) for x in a])

    mapped = an.vmap(an.vmap(f, (None, 0, None)), (0, None, None))
    for run in (lambda f: f, an.remat):
        found, expected = (
            an.hessian(lambda *args: np.sin(g(*args)).sum(), (0, 1, 2))(X[0, 0], W[:3, 0], 2.0)  # noqa: B023
            for g in (run(mapped), loops)
        )
        for block, wanted in zip(sum(found, ()), sum(expected, ()), strict=True):
            assert_allclose(block, wanted, atol=1e-12)


def test_an_op_that_branches_loops_alone():
    ramp = an.Op(
        "ramp",
        lambda x: x**2 if x > 0 else 0 * x,
        lambda g, out, x: g * 2 * x if x > 0 else 0 * g,
    )
    x, calls = np.array([-1.0, 2.0, 3.0]), []
    assert an.vmap(lambda x: calls.append(1) or ramp(x))(x).tolist() == [0, 4, 9]
    assert len(calls) == 1
    assert an.vmap(an.grad(ramp))(x).tolist() == [0, 4, 6]
    assert an.vmap(an.grad(an.grad(ramp)))(x).tolist() == [0, 2, 2]
    assert np.diag(an.hessian(lambda x: an.vmap(ramp)(x).sum())(x)).tolist() == [0, 2, 2]


def test_a_hessian_by_a_rule_that_branches_on_tensors():
    wave = an.Op("wave", np.sin, lambda g, out, x: g * np.cos(x) if g.sum() > 0 else np.cos(x) * g)
    third = an.jacobian(an.jacobian(lambda x: wave(W @ x)))(W[0])
    assert_allclose(third, -np.einsum("i,ij,ik->ijk", np.sin(W @ W[0]), W, W))


def test_a_rule_that_branches_on_its_gradient_gives_its_jacobian():
    wave = an.Op("wave", np.sin, lambda g, out, x: g * np.cos(x) if g.any() else g)
    assert_allclose(an.jacobian(wave)(X[0, 0]), np.diag(np.cos(X[0, 0])))


def test_batch_norm_keeps_its_statistics_and_names_the_remedy():
    layer = nn.BatchNorm1d(4)
    with pytest.raises(TypeError, match=r"batch norm.*model\.eval\(\)"):
        an.vmap(layer)(X)
    assert layer.running_mean.tolist() == [0] * 4
    assert layer.num_batches_tracked.item() == 0
    assert_allclose(an.vmap(layer.eval())(X).numpy(), looped(layer, X).numpy())


def add_one(x):
    x += 1
    return x


def through_a_view(x):
    x.T[0] = 1
    return x


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (
            lambda: an.vmap(lambda x, p: x)(X, {"w": W}),
            ValueError,
            r"x has 5, p\['w'\] has 4.*None",
        ),
        (lambda: an.vmap(lambda x, c: x)(X, 2.0), ValueError, r"of c, which has shape \(\).*None"),
        (lambda: an.vmap(lambda m, x: x)(nn.ReLU(), X), ValueError, "of m, which is a ReLU"),
        (lambda: an.vmap(np.add, (0, 0, 0))(X, X), ValueError, "one entry for each"),
        (lambda: an.vmap(np.sin, None)(X), ValueError, "nothing to take rows from"),
        (lambda: an.vmap(np.sin, 0, None)(X), ValueError, "out_axes is None for result"),
        (lambda: an.vmap(lambda v: v if v > 0 else -v)(ROWS), TypeError, r"of v\. .*np\.where"),
        (lambda: an.vmap(an.grad(lambda v: max(v, 0)))(ROWS), TypeError, "branches"),
        (lambda: an.vmap(lambda v: v or 1)(an.Tensor(ROWS)), TypeError, "branches"),
        (lambda: an.vmap(lambda x: x[x > 0])(X), ValueError, "another shape for each row"),
        (lambda: an.vmap(add_one)(X), ValueError, "may not write"),
        (lambda: an.vmap(add_one)(an.Tensor(X)), ValueError, "may not write"),
        (lambda: an.vmap(through_a_view)(an.Tensor(X)), ValueError, "may not write"),
        (lambda: an.vmap(lambda x, w: add_one(w), (0, None))(X, W), ValueError, "may not write"),
        (lambda: an.vmap(lambda x: x.sum().backward())(an.Parameter(X)), RuntimeError, "grad"),
        (lambda: an.vmap(lambda x: x @ x)(X), ValueError, "mismatch"),
        (lambda: an.vmap(lambda x: x[3])(X), IndexError, "axis 0"),
        (lambda: an.vmap(X), TypeError, "takes a function"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_value_that_escaped_says_so():
    kept = []
    an.vmap(kept.append)(X)
    with pytest.raises(RuntimeError, match="left over"):
        kept[0] + 1
