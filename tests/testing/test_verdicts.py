"""No wrong verdict: a pass means that something was checked, and a failure says what is wrong."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autonn as an
from autonn import nn
from autonn.testing import (
    GradientMismatch,
    Inconclusive,
    check_call,
    check_op,
    finite_difference,
    gradcheck,
    strategies,
)

X = np.random.default_rng(0).normal(size=(4, 3))


# Kinks


def logistic_loss(z):
    return an.relu(z) - z + np.log1p(np.exp(-np.abs(z)))


@pytest.mark.parametrize(
    ("f", "x", "kinks"),
    [
        (logistic_loss, 0.0, "absolute and relu"),
        (lambda x: an.relu(x) - an.relu(-x), [1.0, 0, 2], "relu"),
        (lambda w: np.mean(logistic_loss(X @ w)), np.zeros(3), "absolute and relu"),
        (
            lambda x: np.sum(logistic_loss(x[:1])) + np.sum(np.abs(x[1:])),
            np.zeros(50),
            "absolute and relu",
        ),
        (lambda x: (np.abs(x), an.relu(x) - an.relu(-x)), 0.0, "(absolute and )?relu"),
    ],
)
def test_kinks_that_cancel_excuse_nothing(f, x, kinks):
    with pytest.raises(GradientMismatch, match=f"the kinks of {kinks} cancel"):
        gradcheck(f, x)


def test_the_remedy_for_kinks_that_cancel_works():
    gradcheck(lambda z: an.softplus(-z), 0.0)
    gradcheck(lambda x: np.where(x > 0, x, x), 0.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: an.relu(x) + np.where(y == 0, y.detach(), y),
        lambda x, y: np.abs(x) * 100 + np.where(np.abs(y.numpy()) < 1e-4, 0 * y + y.numpy(), y),
        lambda x, y: np.abs(x) + (y if y.numpy().all() else y.detach()),
        an.Op(
            "both",
            lambda x, y: np.maximum(x, 0) + y,
            lambda g, out, x, y: g * (x > 0),
            lambda g, out, x, y: g * (x != 0),
        ),
    ],
)
def test_a_kink_in_one_input_excuses_no_other(f):
    with pytest.raises(GradientMismatch, match="for input 1") as failure:
        gradcheck(f, np.zeros(3), np.zeros(3))
    assert "cancel" not in str(failure.value)


def test_a_network_that_sits_on_all_of_its_kinks_passes():
    model = nn.MLP([3, 8, 8, 2], "relu")
    for layer in model[::2]:
        layer.bias.assign(0)
    assert gradcheck(model, np.r_[np.zeros((2, 3)), X]).kinks["relu"] >= 16


# Steps


@pytest.mark.parametrize("tolerance", [1e-14, 1e-9])
def test_a_solver_is_only_run_near_its_point(tolerance):
    def solve(a, start):
        if abs(a - 2) > 0.1 or abs(start - 1.4) > 0.1:
            pytest.fail("Here it would never return.")
        while abs(start * start - a) > tolerance:
            start = (start + a / start) / 2
        return start

    def root(factor):
        return an.Op("root", solve, lambda g, out, a, start: factor * g / (2 * out), lambda *_: 0)

    gradcheck(root(1), 2.0, 1.4)
    assert finite_difference(solve, 2.0, 1.4)[0] == pytest.approx(8**-0.5)
    with pytest.raises(GradientMismatch, match="constant factor"):
        gradcheck(root(1.01), 2.0, 1.4)


@pytest.mark.parametrize("size", [6, 10])
def test_an_ill_conditioned_function_is_not_said_to_jump(size):
    hilbert = 1 / (1 + np.add.outer(range(size), range(size)))
    try:
        gradcheck(lambda a: np.linalg.slogdet(a)[1], hilbert)
    except Inconclusive as error:
        assert size > 6
        assert "ill-conditioned" in str(error)


# Several results, views and complex numbers


def polar(factor):
    def backward(g, out, x, y):
        (of_r, of_angle), r = g, out[0]
        return of_r * x / r - of_angle * y / r**2, of_r * y / r + factor * of_angle * x / r**2

    return an.Op("polar", lambda x, y: (np.hypot(x, y), np.arctan2(y, x)), backward=backward)


def test_a_joint_rule_with_several_results():
    check_call(polar(1), X, X[0])
    gradcheck(lambda x, y: polar(1.001)(x, y)[0], X, X[0])
    with pytest.raises(GradientMismatch, match=r"(?s)rule of polar for operand 1.*output 1"):
        gradcheck(polar(1.001), X, X[0])


def test_writes_through_views():
    def f(x, op=np.sin):
        y = x * 1
        for row in y[1:]:
            row *= op(y[0].copy())
        return y.T

    whole = an.Parameter(np.c_[X, X])
    view = whole[:, :3]
    gradcheck(f, view, order=2)
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(f, view, an.Op("sine", np.sin, lambda g, out, x: g))
    np.sum(view).backward()
    assert whole.grad.tolist() == [[1, 1, 1, 0, 0, 0]] * 4


@pytest.mark.parametrize(
    "transform",
    [
        an.remat,
        an.vmap,
        lambda f: an.jit(lambda x: an.scan(lambda c, row: (f(c + row), c), x[0], x), strict=True),
    ],
)
def test_a_wrong_rule_is_named_inside_a_transform(transform):
    gradcheck(transform(lambda x: np.sin(2 * x)), X)
    wrong = an.Op("sine", np.sin, lambda g, out, x: g * np.cos(x) * 1.01)
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(transform(lambda x: wrong(2 * x)), X)


@pytest.mark.parametrize("transform", [an.vmap, an.jit])
def test_a_parameter_that_is_used_only_inside_a_transform_is_checked(transform):
    layer = nn.RNN(3, 2, batch_first=True)
    report = gradcheck(transform(lambda x: layer(x.reshape(1, -1, 3))[0]), X)
    assert len(report.checked) == 5


def product(conjugate, **options):
    rules = lambda g, out, a, b: g * conjugate(b), lambda g, out, a, b: g * conjugate(a)
    return an.Op("product", np.multiply, *rules, **options)


def test_a_missing_conjugate_cannot_pass():
    for right in (product(np.conj, complex=True), product(lambda x: x, complex="holomorphic")):
        assert check_call(right, X[0], 2.0, laws=["complex", "second order"]).held["complex"]
    for wrong in (product(lambda x: x, complex=True), product(np.conj, complex="holomorphic")):
        with pytest.raises(GradientMismatch, match=r"(?s)A conjugate is missing.*law 'complex'"):
            check_call(wrong, X[0], 2.0, laws=["gradient", "complex"])
        with pytest.raises(GradientMismatch, match="imaginary part of input"):
            gradcheck(wrong, 1 + 2j, [3j, 1])


def test_finite_differences_of_a_complex_input():
    assert finite_difference(lambda z: abs(z) ** 2, 1 + 2j)[0] == pytest.approx(2 + 4j)


# check_op


@pytest.mark.parametrize(
    "op",
    [
        an.Op("logistic", an.sigmoid, lambda g, out, x: g * np.exp(-x) / (1 + np.exp(-x)) ** 2),
        an.Op("twice", lambda x: 2 * x, lambda g, out, x: g * (2 if x.dtype == float else -2)),
        an.Op(
            "faint", lambda x: 1e-9 * x, lambda g, out, x: g * (1e-9 if x.dtype == float else -1e-9)
        ),
    ],
)
def test_a_rule_that_is_wrong_only_in_float32_fails(op):
    with pytest.raises(GradientMismatch, match="in float32 and in float64"):
        check_op(op, laws=["dtype"])


@pytest.mark.parametrize(
    "f", [np.tanh, an.softplus, an.log_softmax, lambda x: np.max(np.cos(x)), np.std, np.power]
)
def test_rounding_in_float32_is_no_fault(f):
    check_op(f, laws=["dtype"], max_examples=50)


@pytest.mark.parametrize("examples", [1, 20])
@pytest.mark.parametrize("forward", [lambda x: x if x > 0 else -x, math.fabs])
def test_a_forward_function_that_crashes_on_vectors_fails(forward, examples):
    op = an.Op("size", forward, lambda g, out, x: g * np.sign(x))
    with pytest.raises(AssertionError, match=r"on every vector.*(ambiguous|scalar)"):
        check_op(op, laws=["gradient"], max_examples=examples)


@pytest.mark.parametrize(
    ("f", "domain"),
    [
        (np.log, (-1, 1)),
        (lambda x: np.log(1 + np.exp(x)), (0, 720)),
        (lambda x: np.sqrt(np.abs(x - 0.737) - 0.002), (0, 1)),
        (an.Op("ln", np.vectorize(math.log), lambda g, out, x: g / x), (0, 1)),
    ],
)
def test_a_forward_function_must_work_all_over_a_given_domain(f, domain):
    with pytest.raises(AssertionError, match="Inside the domain that you gave"):
        check_op(f, domain=domain, laws=["value"], max_examples=3)


def test_so_must_it_in_the_domain_of_a_strategy():
    with pytest.raises(AssertionError, match="Inside the domain that you gave"):
        check_op(np.log, strategies.tensors((), domain="real"), laws=["value"], max_examples=20)


def test_the_report_counts_what_was_skipped_and_is_the_same_on_every_run():
    first, second = (
        check_op(lambda x: np.log(np.trace(x)), laws=["gradient"], max_examples=10) for _ in "12"
    )
    assert (first.checked, first.held["gradient"]) == (10, 10)
    assert "the result holds NaN or inf" in first.reasons
    assert f"10 calls checked, {first.skipped} skipped" in str(first)
    assert "the op raises" in str(first)
    assert str(first) == str(second)


def test_a_reference_checks_the_values():
    cube = an.Op("cube", lambda x: x**2, lambda g, out, x: g * 2 * x)
    assert check_op(cube, reference=np.square, laws=["value"], max_examples=5).held["reference"]
    with pytest.raises(AssertionError, match="the reference's differ"):
        check_op(cube, reference=lambda x: x**3, laws=["value"])
    with pytest.raises(AssertionError, match="forward function fails with ValueError"):
        square_only = an.Op("double", lambda x: x + x.reshape(len(x), len(x)), lambda g, *_: 2 * g)
        check_op(
            square_only,
            strategies.matmul_operands(matrices=True).map(lambda pair: pair[0]),
            reference=lambda x: 2 * x,
            laws=["value"],
        )
    with pytest.raises(Inconclusive, match="reference raised on every call"):
        check_op(cube, reference=lambda: 0, laws=["value"], max_examples=5)


@pytest.mark.parametrize("make", [lambda: nn.Linear(3, 2), lambda: nn.BatchNorm1d(3)])
def test_a_float32_layer_passes_and_is_left_as_it_was(make):
    layer = make()
    before = {name: value.tolist() for name, value in layer.state_dict().items()}
    check_call(layer, X.astype(np.float32))
    check_op(
        layer,
        strategies.tensors((4, 3), domain="smooth"),
        max_examples=3,
        laws=["dtype", "linearity"],
    )
    assert {name: value.tolist() for name, value in layer.state_dict().items()} == before
    assert all(p.grad is None and p.dtype == np.float32 for p in layer.parameters())


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda g, out, x: {}["slope"], r"KeyError: 'slope'\n  test_verdicts.py:\d+: "),
        (lambda g, out, x: None, "returned None"),
        (lambda g, x: g, r"(?s)takes 2 positional arguments.*rule\(g, out, \*operands\)"),
    ],
)
def test_a_rule_that_cannot_run_is_said_to(rule, words):
    with pytest.raises(GradientMismatch, match=words) as failure:
        check_op(an.Op("twice", lambda x: 2 * x, rule))
    assert str(failure.value).startswith("The rule of twice fails")
    assert "untouched" not in str(failure.value)


def test_the_last_line_of_a_failure_repeats_it():
    def f(x, shift, axis):
        return an.Op("total", np.sum, lambda g, out, x, axis: np.ones(x.shape))(
            x + shift, axis=axis
        )

    with pytest.raises(GradientMismatch) as failure:
        check_op(f, strategies.tensors((2, 2), dtype=np.float32), 3, axis=0, laws=["gradient"])
    with pytest.raises(GradientMismatch) as again:
        exec(str(failure.value).splitlines()[-1].strip())
    assert str(again.value).splitlines()[0] == str(failure.value).splitlines()[0]


def test_a_function_that_would_fall_back_does_not_pass_as_compiled():
    def f(x):
        print(end="")
        return x if x.sum() > 0 else -x

    assert check_call(f, X).not_checked.keys() == {"compiled", "vmap"}
    with pytest.raises(Inconclusive, match="plain Python"):
        check_call(f, X, laws=["compiled"])


def test_a_parameter_that_is_used_in_another_thread_is_checked():
    w = an.Parameter(2.0, name="w")
    with ThreadPoolExecutor(1) as pool, pytest.raises(GradientMismatch, match="parameter w"):
        gradcheck(lambda x: pool.submit(lambda: x * w * w.detach()).result(), 1.0)


# finite_difference


def test_finite_differences_treat_a_model_as_gradcheck_does():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 1))

    def loss(*_):
        return np.mean(model(X) ** 2)

    an.seed(1)
    [found] = finite_difference(loss, model.parameters())
    assert not model[1].running_mean.numpy().any()
    loss().backward()
    for gradient, parameter in zip(found, model.parameters(), strict=True):
        np.testing.assert_allclose(gradient, parameter.grad.numpy(), atol=1e-5)


def test_finite_differences_are_nested_as_the_inputs_are():
    [found] = finite_difference(lambda p: np.sum(p["w"][0] * p["w"][1]), {"w": (X, 2.0)})
    np.testing.assert_allclose(found["w"][0], 2)
    np.testing.assert_allclose(found["w"][1], X.sum())


# Output


def test_everything_prints_into_a_pipe_that_lacks_greek():
    code = """if True:
        import numpy as np, autonn as an
        from autonn.testing import *
        model, x = an.nn.MLP([2, 2, 1], "tanh"), an.Tensor(np.eye(2), name="θ")
        print(check_equations(model, x, [[0], [1]]), gradcheck(model, x), an.diagnose(model(x)))
        network = [[[2.0]]], [[1.0]], [None], [[3.0]], [[5.0]]
        print(check_backprop(*network, deltas=[[[4]]]))
        clipped = an.Op("σ", lambda x: x, lambda g, out, x: np.clip(g, -9, 9))
        wrong = lambda: check_backprop(*network, deltas=[[[1]]])
        for check in wrong, lambda: check_call(clipped, 1.0):
            try:
                check()
            except GradientMismatch as error:
                print(error)
    """
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    text = subprocess.check_output([sys.executable, "-c", code], env=environment, encoding="cp1252")
    for words in ("dC/dW", "(theta)", "delta of layer 1", "Equation 1", "'linearity'"):
        assert words in text
