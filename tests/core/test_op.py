import numpy as np
import pytest

import autonn as an
from autonn import Op, Parameter, Tensor


def test_given_no_tensor_an_op_returns_what_numpy_would():
    assert type(an.sigmoid([0.0, 1.0])) is np.ndarray
    assert an.add(np.float32(1), 0.5).dtype == np.float32
    with pytest.warns(RuntimeWarning):
        assert an.divide(1, 0) == np.inf


def test_params_reach_the_rule_as_forward_saw_them():
    weigh = Op("weigh", lambda x, by: x * by, lambda g, out, x, by: g * by)
    x, by = Parameter([1.0, 1.0]), np.array([2.0, 3.0])
    y = weigh(x, by=by).sum()
    by[:] = 0
    y.backward()
    assert x.grad.tolist() == [2, 3]
    with pytest.raises(TypeError, match="by keyword would cut the graph"):
        weigh(x, by=x)


def test_none_stops_the_gradient():
    first = Op("first", lambda a, b: a + b, lambda g, out, a, b: g, None)
    a, b = Parameter(1.0), Parameter(2.0)
    first(a, b * 3).backward()
    assert (a.grad.item(), b.grad) == (1, None)


def test_a_rule_cannot_edit_a_gradient_that_others_share():
    def rule(g, out, x):
        g *= 2
        return g

    x, y = Parameter([1.0, 1.0]), Parameter([1.0, 1.0])
    with pytest.raises(ValueError, match="read-only"):
        np.sum(Op("double", lambda x: 2 * x, rule)(x) + y).backward()
    assert (x.grad, y.grad) == (None, None)


def test_forward_cannot_edit_its_operand():
    x = Parameter([1.0])
    with pytest.raises(ValueError, match="read-only"):
        Op("double", lambda x: np.multiply(x, 2, out=x), None)(x)
    assert x.tolist() == [1]


@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda g, out, x: g.T, r"bad returned shape \(3, 2\)"), (lambda g, out, x: None, "None")],
)
def test_a_malformed_rule_is_named(rule, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Op("bad", lambda x: x, rule)(Parameter(np.ones((2, 3)))).sum().backward()


@pytest.mark.parametrize(
    "op", [an.add, an.sub, an.hadamard, an.divide, an.power, an.scale, an.matmul]
)
def test_a_shape_error_names_the_op_and_both_shapes(op):
    with pytest.raises(ValueError, match=rf"{op.name} failed on \(2, 3\) and \(4,\)"):
        op(Tensor(np.ones((2, 3))), np.ones(4))


def test_wrong_declarations_and_calls_are_refused():
    with pytest.raises(TypeError, match="one function or None per operand"):
        Op("f", np.exp)
    with pytest.raises(TypeError, match="add takes 2"):
        an.add(1)
    with pytest.raises(TypeError, match="real numbers"):
        Op("fft", np.fft.fft, None)(Parameter([1.0, 2.0]))


@pytest.mark.parametrize("part", [lambda buffer: buffer[:], lambda buffer: buffer])
def test_an_op_that_reuses_a_buffer_cannot_change_earlier_results(part):
    buffer = np.empty((1, 2))[0]  # a view, and all that holds its memory
    double = Op(
        "double",
        lambda x: np.multiply(x, 2, part(buffer)),
        lambda g, out, x: np.multiply(g, 2, part(buffer)),
    )
    x = Parameter([1.0, 2.0])
    result = double(x)
    result.backward([1, 1])
    double(Parameter([5.0, 5.0]))
    assert (result.tolist(), x.grad.tolist()) == ([2, 4], [2, 2])


@pytest.mark.parametrize("shape", [(), (5000,)])
def test_a_rule_that_reuses_a_buffer_cannot_change_an_earlier_share(shape):
    def slopes(buffer):
        total = Op("total", np.sum, lambda g, out, x: np.multiply(g, 1, buffer))
        gradients = an.grad(lambda x, y: 3 * total(x) + 5 * total(y), (0, 1))
        return [gradient[0] for gradient in gradients(np.ones(5000), np.ones(5000))]

    assert slopes(np.empty((1, *shape)).reshape(shape)) == [3, 5]
    with pytest.raises(ValueError, match="read-only"):
        slopes(np.empty(shape))


def polar(calls):
    def rule(g, out, x, y):
        calls.append(g)
        (g_radius, g_angle, _), radius = g, out[0]
        return (
            g_radius * x / radius - g_angle * y / radius**2,
            g_radius * y / radius + g_angle * x / radius**2,
        )

    return Op("polar", lambda x, y: (np.hypot(x, y), np.arctan2(y, x), x > 0), backward=rule)


def test_one_rule_runs_once_for_all_results_and_operands():
    calls, x, y = [], Parameter([3.0, 3.0]), Parameter(4.0)
    radius, angle, is_right = polar(calls)(x, y)
    (radius + 25 * angle).sum().backward()
    assert (len(calls), is_right.requires_grad) == (1, False)
    assert (x.grad.tolist(), y.grad.item()) == (pytest.approx([-3.4, -3.4]), pytest.approx(7.6))
    assert type(polar(calls)(3.0, 4.0)[0]) is np.float64


def test_an_unused_result_gets_zeros_and_second_derivatives_work():
    calls = []
    curvature = an.grad(an.grad(lambda x: polar(calls)(x, 4.0)[0]))
    assert curvature(3.0) == pytest.approx(16 / 125)
    assert calls[0][1] == 0


def test_a_joint_rule_may_give_none_and_must_give_one_for_each():
    a, b = Parameter(1.0), Parameter(2.0)
    Op("first", np.add, backward=lambda g, out, a, b: (g, None))(a, b).backward()
    assert (a.grad.item(), b.grad) == (1, None)
    with pytest.raises(TypeError, match=r"1 gradient\(s\) for 2 operand"):
        Op("short", np.add, backward=lambda g, out, a, b: (g,))(a, b).backward()
    with pytest.raises(TypeError, match="either"):
        Op("both", np.exp, None, lambda g, out, x: g, backward=lambda g, out, x: g)


def test_one_number_is_no_gradient_for_an_array_of_results():
    x = Parameter([1.0, 2.0])
    with pytest.raises(ValueError, match=r"shape \(\).*shape \(2,\)"):
        Op("square", np.square, lambda g, out, x: np.dot(g, 2 * x))(x).sum().backward()
    Op("step", np.sign, lambda g, out, x: 0)(x).sum().backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("declared", "rule"),
    [(True, lambda g, out, z: g * np.conj(2 * z)), ("holomorphic", lambda g, out, z: g * 2 * z)],
)
def test_a_complex_op_must_say_so(declared, rule):
    z = Parameter(1 + 2j)
    Op("square", np.square, rule, complex=declared)(z).backward(1)  # of Re z² = x² − y²
    assert z.grad.item() == 2 - 4j
    with pytest.raises(TypeError, match="complex=True"):
        Op("square", np.square, rule)(z)
    with pytest.raises(TypeError, match=r"np\.real"):
        z.backward()
