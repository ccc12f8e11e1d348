"""SciPy's ODE solvers, with first derivatives for the first state, the times, and every tensor
that the function reads, from `args` or from outside.

>>> from autonn.scipy.integrate import odeint
>>> def left_after_a_second(rate):
...     return odeint(lambda y, t: -rate * y, [1.0], [0, 1])[-1, 0]
>>> float(an.grad(left_after_a_second)(2.0).round(5))
-0.13534
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from autonn.core.access import tracks
from autonn.core.tensor import handle
from autonn.core.trees import map_leaves
from autonn.core.types import Operand, Value
from autonn.ops.compose import constant, operand, plain
from autonn.scipy.adjoint import Equation, differentiable

_EXPLICIT = ("RK23", "RK45", "DOP853")


def __getattr__(name: str) -> Any:
    return getattr(scipy.integrate, name)


def odeint(
    func: Callable[..., Any],
    y0: Operand,
    t: Operand,
    args: tuple[Any, ...] = (),
    Dfun: Callable[..., Any] | None = None,
    *,
    tfirst: bool = False,
    **options: Any,
) -> Value | tuple[Value, dict[str, Any]]:
    """The solution of y′ = func(y, t, *args), with a row for each of the times `t`."""
    first, times, args = np.atleast_1d(operand(y0)), operand(t), _as_they_are_now(args)

    def time_first(function: Callable[..., Any]) -> Callable[[float, Any], Any]:
        return lambda t, y: function(t, y, *args) if tfirst else function(y, t, *args)

    equation, jacobian = Equation(time_first(func)), Dfun and _plainly(time_first(Dfun))
    wants_report = options.pop("full_output", False)
    states, report = scipy.integrate.odeint(
        equation, plain(first), plain(times), (), jacobian, tfirst=True, full_output=True, **options
    )
    tolerances = [options.get(name) for name in ("rtol", "atol")]
    rtol, atol = (1.49012e-8 if each is None else each for each in tolerances)
    settings = _for_the_gradient("LSODA", rtol, atol, options.get("hmax") or np.inf)
    result = differentiable(equation, first, times, states, settings)
    if tracks(result) and not report["message"].startswith(("Integration successful", "Nothing")):
        raise RuntimeError(f"odeint failed, so it has no gradient: {report['message']}")
    return (result, report) if wants_report else result


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Operand,
    y0: Operand,
    method: str = "RK45",
    t_eval: Operand | None = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Sequence[Any] | None = None,
    **options: Any,
) -> Any:
    """SciPy's result for y′ = fun(t, y, *args), in which `.y` can be differentiated."""
    first, span, args = operand(y0), operand(t_span), _as_they_are_now(tuple(args or ()))

    def slope(t: float, y: Value) -> Any:
        return fun(t, y[:, None] if vectorized else y, *args)

    equation = Equation(slope)
    if callable(jacobian := options.get("jac")):
        options["jac"] = _plainly(lambda t, y: jacobian(t, y, *args))
    events = events and map_leaves(lambda event: _with_arguments(event, args), events)
    wanted = None if t_eval is None else operand(t_eval)
    result = scipy.integrate.solve_ivp(
        equation,
        plain(span),
        plain(first),
        method,
        constant(wanted),
        dense_output,
        events,
        **options,
    )
    if not (equation.captured or any(map(tracks, (first, span, wanted)))) or not len(result.t):
        return result
    if dense_output or events:
        raise TypeError(
            "solve_ivp has no gradient for events or dense_output. Pass the times as t_eval."
        )
    if wanted is None:  # the solver chose them, but for the two ends
        end = span[1:] if result.status == 0 else result.t[-1:]
        wanted = np.concatenate([span[:1], result.t[1:-1], end])
    times = np.concatenate([span[:1], wanted[: len(result.t)]])
    states = np.concatenate([plain(first)[None], result.y.T])
    tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6)
    settings = _for_the_gradient(method, *tolerances, options.get("max_step", np.inf))
    result.y = differentiable(equation, first, times, states, settings)[1:].T
    result.t = times[1:] if tracks(times) else result.t
    return result


def _for_the_gradient(method: str, rtol: Any, atol: Any, max_step: float) -> dict[str, Any]:
    """The solver's settings in the backward pass, which are never looser than these."""
    return {
        "method": method if method in _EXPLICIT else "LSODA",
        "rtol": min(np.min(rtol), 1e-6),
        "atol": min(np.min(atol), 1e-9),
        "max_step": max_step,
    }


def _as_they_are_now(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The backward pass calls the function again, and it must see the same arguments."""
    return map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else handle(x), args)


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a Jacobian or an event, which steer the solver and need no gradient."""
    return lambda t, y: plain(function(t, y))


def _with_arguments(event: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    function = _plainly(lambda t, y: event(t, y, *args))
    vars(function).update(getattr(event, "__dict__", {}))  # `terminal` and `direction`
    return function
