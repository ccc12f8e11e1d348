"""The gradients of ODE solutions, against closed forms."""

import numpy as np
import pytest

import autonn as an
import autonn.numpy as anp
from autonn.scipy import linalg
from autonn.scipy.integrate import odeint, solve_ivp

A, START, TIMES = np.array([[-0.3, 2.0], [-1.5, -0.1]]), np.array([1.0, 0.5]), [0.2, 0.7, 1.0, 2.5]
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def exact(a, y0, t):
    return np.stack([linalg.expm(a * (time - t[0])) @ y0 for time in t])


SOLVERS = {
    "args": lambda a, y0, t: odeint(lambda y, t, a: a @ y, y0, t, (a,)),
    "closure": lambda a, y0, t: odeint(lambda t, y: [a[0] @ y, a[1] @ y], y0, t, tfirst=True),
    "nested closures": lambda a, y0, t, half=0.5: (
        lambda b: odeint(lambda y, t: (b + a * half) @ y, y0, t)
    )(a * half),
    **{
        method: lambda a, y0, t, method=method: (
            solve_ivp(lambda t, y, a: a @ y, (t[0], 3), y0, method, t, args=[a], **TIGHT).y.T
        )
        for method in ("RK45", "DOP853", "Radau")
    },
}


def gradients(solve, times=TIMES):
    loss = lambda *args: np.sum(np.sin(solve(*args) + np.arange(2)))  # noqa: E731
    return np.concatenate(an.grad(loss, (0, 1, 2))(A, START, np.array(times)), None)


@pytest.mark.parametrize("name", SOLVERS)
def test_gradients_for_parameters_first_state_and_times(name):
    np.testing.assert_allclose(gradients(SOLVERS[name]), gradients(exact), atol=2e-6)


def test_backward_in_time():
    times = TIMES[::-1]
    np.testing.assert_allclose(gradients(SOLVERS["args"], times), gradients(exact, times), 1e-5)


def test_the_end_of_the_span_with_the_solvers_own_steps():
    def last(a, y0, t):
        return solve_ivp(lambda t, y: a @ y, (t[0], t[-1]), y0, **TIGHT).y[:, -1]

    expected = gradients(lambda *args: exact(*args)[-1])
    np.testing.assert_allclose(gradients(last), expected, atol=1e-6)


def test_a_stiff_equation_and_a_faint_gradient():
    def loss(rates):
        def slope(y, t):
            return anp.array([-rates[0] * y[0], rates[0] * y[0] - rates[1] * y[1]])

        return 1e-20 * odeint(slope, [1.0, 0.0], [0, 2])[-1, 1]

    def closed_form(k):
        return 1e-20 * k[0] / (k[0] - k[1]) * (np.exp(-2 * k[1]) - np.exp(-2 * k[0]))

    rates = np.array([500.0, 1.0])
    np.testing.assert_allclose(an.grad(loss)(rates), an.grad(closed_form)(rates), 1e-3)


def test_a_parameter_that_only_a_later_branch_reads():
    dose = an.Parameter(2.0)
    odeint(lambda y, t: dose if t > 1 else 0.0, 0.0, [0, 1, 4], tcrit=[1.0])[-1].backward()
    assert dose.grad.item() == pytest.approx(3, rel=1e-5)


def test_a_function_that_has_changed_is_refused():
    rates = an.Parameter([1.0, 2.0])
    ends = [odeint(lambda y, t: -rates[i] * y, 1.0, [0, 1])[-1] for i in range(2)]  # noqa: B023
    with pytest.raises(RuntimeError, match="`args`"):
        sum(ends).backward()
    ends = [odeint(lambda y, t, k: -k * y, 1.0, [0, 1], (rates[i],))[-1] for i in range(2)]
    rates.assign(0)
    sum(ends).backward()
    np.testing.assert_allclose(rates.grad, -np.exp([-1, -2]), 1e-6)


def decay(rate):
    return odeint(lambda y, t: -rate * y, 1.0, np.arange(4.0))[:, 0]


def test_jacobians_batches_and_jit():
    t, rates = np.arange(4.0), np.array([0.5, 1.0])
    np.testing.assert_allclose(an.jacobian(decay)(0.5), -t * np.exp(-0.5 * t), atol=1e-6)
    slope = an.grad(lambda rate: decay(rate)[1])
    np.testing.assert_allclose(an.vmap(slope)(rates), -np.exp(-rates), 1e-6)
    compiled = an.jit(slope)
    with pytest.warns(Warning, match="plain Python"):
        np.testing.assert_allclose(
            [compiled(np.array(rate)) for rate in rates], -np.exp(-rates), 1e-6
        )


def test_what_has_no_derivative_is_refused():
    with pytest.raises(TypeError, match="only first derivatives"):
        an.grad(an.grad(lambda rate: decay(rate)[1]))(1.0)
    with pytest.raises(TypeError, match="t_eval"):
        solve_ivp(lambda t, y: -y, (0, 1), an.Parameter([1.0]), dense_output=True)


def test_with_no_tensor_the_results_are_scipys():
    def ground(t, y, g):
        return y[0]

    ground.terminal = True
    result = solve_ivp(lambda t, y, g: [y[1], -g], (0, 9), [5.0, 0], events=ground, args=(10,))
    assert result.t_events[0] == pytest.approx([1])
    assert type(decay(1.0)) is np.ndarray
