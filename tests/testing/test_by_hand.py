"""Backward passes by hand: `from_pair`, the likely causes, and the examples for courses."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import autonn as an
from autonn.testing import (
    GradientMismatch,
    Inconclusive,
    check_call,
    check_op,
    from_pair,
    gradcheck,
)
from examples import hand_backprop
from tests.testing.textbook import LAYERS, WRONG_RULES


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


@pytest.mark.parametrize(("name", "bug"), WRONG_RULES[::3])
def test_a_textbook_mistake_is_caught(name, bug):
    layer = LAYERS[name]
    generator = np.random.default_rng(0)
    inputs = [generator.integers(-2, 3, shape) / 16 for shape in layer.shapes(3, 3)]  # with ties
    with pytest.raises(GradientMismatch):
        check_call(layer.as_op(np, bug), *inputs, laws=["gradient"])


@pytest.mark.parametrize("name", LAYERS)
def test_the_right_rule_passes_and_second_order_is_not_claimed(name):
    report = check_op(LAYERS[name].as_op(np, None), LAYERS[name].operands(), max_examples=3)
    assert report.held["gradient"] == 3
    assert "second order" not in report.held
    assert "second order: not checked" in str(report)


@pytest.mark.parametrize("z", [-28.0, -32.0, -35.0, -36.5])
def test_a_gate_that_rounds_to_stairs_gets_no_false_alarm(z):
    """1 + tanh(z / 2) keeps few digits, and stands still while the factor beside it moves."""
    weights = np.array([[0, 0, 1, z], [0, 0, 0, 0]])
    gradcheck(LAYERS["LSTM cell"].as_op(np, None), *np.ones((3, 1, 1)), weights)


@pytest.mark.parametrize("x", [[-0.01, -9.99], [2.0, -8.8], [0.3, 7.0]])
def test_float32_behind_a_float64_result_gets_no_false_alarm(x):
    def forward(x):
        squashed = np.tanh(x.astype(np.float32))
        return squashed * x, (x, squashed)

    def backward(g, cache):
        x, squashed = cache
        return g * (squashed + x * (1 - squashed**2))

    with suppress(Inconclusive):
        gradcheck(from_pair(forward, backward), x)
    with pytest.raises(GradientMismatch):
        gradcheck(from_pair(forward, lambda g, cache: 1.01 * backward(g, cache)), x)


def test_second_order_alone_is_no_pass():
    square = from_pair(lambda x: (x * x, x), lambda g, x: 2 * g * x)
    with pytest.raises(Inconclusive, match="no derivative of its own"):
        gradcheck(square, 1.0, order=2)
    with pytest.raises(Inconclusive, match="not checked"):
        check_call(square, 1.0, laws=["second order"])


def dense(x, w, b):
    return x @ w + b, (x, w)


def in_place(array):
    array *= 2
    return array / 2


@pytest.mark.parametrize(
    ("backward", "cause"),
    [
        (lambda g, x, w: (2 * g @ w.T, x.T @ g, g.sum(0)), "constant factor: 2 times"),
        (lambda g, x, w: (g @ w.T, x.T @ g, g.mean(0)), "a mean over [24] elements"),
        (lambda g, x, w: (g @ w.T, -x.T @ g, g.sum(0)), "The sign is wrong"),
        (lambda g, x, w: (g @ w.T, g.T @ x, g.sum(0)), "The gradient is transposed"),
        (lambda g, x, w: (g @ w, x.T @ g, g.sum(0)), "A transpose of one operand"),
        (lambda g, x, w: ((g @ w.T).T, x.T @ g, g.sum(0)), "The gradient is transposed"),
        (lambda g, x, w: (g @ w.T, x.T @ g, g), "A sum over the batch"),
        (lambda g, x, w: (g @ w.T, x.T @ g, g.sum(0, keepdims=True)), "An axis of length 1"),
        (lambda g, x, w: (g @ w.T, np.outer(x[-1], g[-1]), g.sum(0)), "only the last entry"),
        (lambda g, x, w: (np.ones(g.shape) @ w.T, x.T @ g, g.sum(0)), "ignores g"),
        (lambda g, x, w: (g @ w.T, x.T @ g, None), "zero, or None"),
        (lambda g, x, w: (g @ w.T, x.T @ g, in_place(g).sum(0)), "changes g in place"),
        (lambda g, x, w: (g @ w.T, in_place(x).T @ g, g.sum(0)), "changes input 0 in place"),
        (lambda g, x, w: (g @ w.T, x.T @ g), r"2 gradient\(s\) for 3 input"),
        (lambda g, x, w: None, "backward returned None"),
    ],
)
def test_a_failure_gives_its_likely_cause_and_a_small_call(backward, cause):
    op = from_pair(dense, lambda g, cache: backward(g, *cache))
    with pytest.raises(GradientMismatch, match=cause) as failure:
        gradcheck(op, normal(4, 3), normal(3, 3), normal(3))
    code = str(failure.value).splitlines()[-1].strip()
    assert code.startswith("an.testing.gradcheck(op, ")
    assert len(code) < 200
    with pytest.raises(GradientMismatch):
        exec(code)


def test_a_network_by_hand_may_sit_on_its_kinks():
    def backward(g, x):
        return (g @ v.T * (x @ w > 0)) @ w.T

    w, v = np.array([[-1.0, 2, 3]]), np.array([[-1.0], [1], [2]])  # slopes of 1 and 8
    gradcheck(from_pair(lambda x: (np.maximum(x @ w, 0) @ v, x), backward), np.zeros((2, 1)))
    with pytest.raises(GradientMismatch, match="at this very point"):
        gradcheck(
            LAYERS["max pooling"].as_op(np, "every tied element gets it all"), np.ones((1, 2))
        )


def test_no_cause_is_made_up():
    with pytest.raises(GradientMismatch) as failure:
        gradcheck(from_pair(lambda x: (np.sin(x), x), lambda g, x: g * np.sin(x)), 0.4)
    assert "Likely cause" not in str(failure.value)


def test_a_rule_that_multiplies_by_the_jacobian_itself():
    running = from_pair(lambda x: (np.cumsum(x), None), lambda g, _: np.cumsum(g))
    with pytest.raises(GradientMismatch, match="A transpose is missing"):
        gradcheck(running, normal(4))


def test_integers_settings_keywords_nests_and_several_outputs():
    def forward(parts, rows, times, eps, *, shift):
        assert (type(times), type(eps)) == (int, float)
        picked = parts["table"][rows] * parts["scale"] * times + eps + shift
        return {"picked": picked, "rows": rows}, (parts, rows, times)

    def backward(g, cache):
        parts, rows, times = cache
        table = np.zeros_like(parts["table"])
        np.add.at(table, rows, g["picked"] * parts["scale"] * times)
        return {"scale": np.sum(g["picked"] * parts["table"][rows], 0) * times, "table": table}

    op, parts = from_pair(forward, backward), {"table": normal(3, 2), "scale": normal(2)}
    inputs = parts, np.array([2, 0, 2]), 3, 0.5
    assert len(gradcheck(lambda *x: op(*x[:3], 0.5, shift=normal(2)), *inputs[:3]).checked) == 2
    assert check_call(op, *inputs, shift=normal(2)).held["vmap"]
    assert op(*inputs, shift=0)["rows"].tolist() == [2, 0, 2]
    with pytest.raises(TypeError, match="Pass that tensor by position"):
        op(*inputs, shift=an.Parameter(0.0))["picked"].sum().backward()


def test_complex_numbers_follow_our_convention():
    z = normal(3) + 1j * normal(1, 3)[0]
    check_call(from_pair(lambda z: (z * z, z), lambda g, z: g * 2 * z.conj()), z)
    with pytest.raises(GradientMismatch, match="conjugate"):
        gradcheck(from_pair(lambda z: (z * z, z), lambda g, z: g * 2 * z), z)


def test_both_passes_get_the_same_draws_and_leave_the_generator_alone():
    def forward(x):
        mask = np.random.rand(*x.shape) < 0.5  # noqa: NPY002
        return x * mask, mask

    dropout, x = from_pair(forward, lambda g, mask: g * mask), an.Parameter(np.ones(64))
    before = np.random.get_state()[1:3]  # noqa: NPY002
    first, second = dropout(x), dropout(x)
    first.sum().backward()
    assert x.grad.tolist() == first.tolist() != second.tolist()
    gradcheck(dropout, x)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


def test_draws_that_cannot_be_repeated_give_no_wrong_gradient():
    generator = np.random.default_rng(0)
    noisy = from_pair(lambda x: (x * (m := generator.random(3)), m), lambda g, m: g * m)
    with pytest.raises(Inconclusive, match="different results"):
        noisy(an.Parameter(np.ones(3))).sum().backward()


@pytest.mark.parametrize("name", ["softmax", "layer norm"])
def test_a_function_that_works_only_in_float32_gets_no_false_alarm(name):
    forward, backward = LAYERS[name].as_pair(np, None)

    def single(factor):
        return from_pair(
            lambda *inputs: forward(*(x.astype(np.float32) for x in inputs)),
            lambda g, cache: backward(factor * g.astype(np.float32), cache),
        )

    check_call(single(1), *(normal(*shape) for shape in LAYERS[name].shapes(2, 3)))
    with pytest.raises(GradientMismatch):
        gradcheck(
            lambda *x: single(1.1)(*x), *(normal(*shape) for shape in LAYERS[name].shapes(2, 3))
        )


@pytest.mark.filterwarnings("ignore:.*plain Python")
@pytest.mark.parametrize("wrap", [lambda f: f, an.jit])
def test_it_works_in_any_graph(wrap):
    op = from_pair(dense, lambda g, c: (g @ c[1].T, c[0].T @ g, g.sum(0)))
    slopes = wrap(an.grad(lambda w, x: np.sum(np.tanh(op(x, w, np.ones(2))))))
    for x in (normal(4, 3), 2 * normal(4, 3)):
        expected = an.grad(lambda w, x: np.sum(np.tanh(x @ w + 1)))(normal(3, 2), x)
        np.testing.assert_allclose(slopes(normal(3, 2), x), expected)
    assert op(*(x.astype(np.float32) for x in (x, normal(3, 2), normal(2)))).dtype == np.float32


def test_the_example_goes_from_the_failure_to_the_fix():
    [failure] = hand_backprop.main()
    assert failure.startswith("Equation 2 is wrong at layer 1")
    assert failure.endswith("The factor σ′(z) is missing.")


def test_under_pytest_a_verdict_shows_once_and_without_our_frames():
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "pytest", "-rN", "-p", "no:cacheprovider", "examples/grading"]
    text = subprocess.run(command, cwd=root, capture_output=True, errors="replace").stdout
    assert "1 failed, 2 passed" in text
    assert text.count("Is there a mean over 2 elements") == 1
    assert "autonn/testing" not in text.replace("\\", "/")
    assert "site-packages" not in text
