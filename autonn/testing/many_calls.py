"""`check_op`: the laws, on calls that Hypothesis draws and shrinks."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autonn.core.op import Op
from autonn.core.trees import leaves
from autonn.ops.compose import constant, plain
from autonn.testing.laws import LAWS, check_call, in_order
from autonn.testing.verdict import Inconclusive, NotFiniteAtKink

LEAST_DECIDED = 0.1  # of the calls drawn


def check_op(
    op: Callable[..., Any],
    *operands: Any,
    domain: str | tuple[float, float] | None = None,
    laws: Collection[str] = LAWS,
    max_examples: int | None = None,
    **params: Any,
) -> None:
    """Run all the op laws on `op(*operands, **params)`, and raise at the simplest call that fails.

    `operands` are strategies, each for one operand or for a tuple of them. Without any, they are
    tensors from `domain`, in shapes that broadcast or multiply. Calls at which the op fails or is
    not finite are left out.

    >>> cube = an.Op("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    >>> an.testing.check_op(cube, max_examples=10)
    """
    from autonn.testing.strategies import operands as strategies  # it explains a missing Hypothesis

    if operands and domain is not None:
        raise TypeError("domain= is for the default operands. Pass it to your strategies instead.")
    calls = strategies.calls(operands) if operands else strategies.any_calls(_count(op), domain)
    laws = in_order(laws)
    # A rule need not be defined where there is no derivative, unless the user chose to go there.
    skips = (Inconclusive,) if operands or domain else (Inconclusive, NotFiniteAtKink)
    run = functools.partial(_run, op, params, calls, skips, max_examples)
    if quick_laws := [law for law in laws if law != "compiled"]:
        run(quick_laws, share=1)
    if "compiled" in laws:  # compiling is slow, and depends little on the values
        run(["compiled"], share=0.1)


def _count(op: Callable[..., Any]) -> int:
    if isinstance(op, Op):
        return len(op.vjps)
    if isinstance(op, np.ufunc):
        return op.nin
    parameters = inspect.signature(op).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) or 1


def _run(
    op: Any,
    params: Any,
    calls: Any,
    skips: Any,
    max_examples: int | None,
    laws: list[str],
    share: float,
) -> None:
    import hypothesis

    skipped: list[str] = []
    decided = 0

    @hypothesis.settings(
        max_examples=max(round(share * (max_examples or hypothesis.settings().max_examples)), 3),
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=[hypothesis.HealthCheck.filter_too_much],
        phases=set(hypothesis.settings().phases) - {hypothesis.Phase.explain},
    )
    @hypothesis.given(calls)
    def check(operands: Sequence[Any]) -> None:
        nonlocal decided
        try:
            _check_one(op, operands, params, laws)
        except skips as error:
            skipped.append(str(error))
            hypothesis.reject()
        decided += 1

    with suppress(hypothesis.errors.Unsatisfiable):
        check()
    if decided <= LEAST_DECIDED * share * (decided + len(skipped)):
        raise Inconclusive(
            f"Only {decided} of {decided + len(skipped)} calls could be checked. Pass a domain=, "
            f"or strategies for the operands. The last one: {''.join(skipped[-1:])}"
        )


def _check_one(op: Any, operands: Sequence[Any], params: Any, laws: list[str]) -> None:
    given = {i: constant(x) for i, x in enumerate(operands)}
    floats = {i: np.asarray(x) for i, x in given.items() if np.asarray(x).dtype.kind == "f"}
    # The rest are constants: operands without a rule, and integers, such as an axis.
    rules = dict(enumerate(op.vjps)) if isinstance(op, Op) else {}
    variables = {i: array for i, array in floats.items() if rules.get(i, True)}
    if not variables:
        raise TypeError("There is nothing to check. Give the op an operand of floats, with a rule.")

    def function(*values: Any) -> Any:
        constants = {i: array.astype(values[0].dtype) for i, array in floats.items()}
        moved = dict(zip(variables, values, strict=True))
        return op(*(given | constants | moved).values(), **params)

    try:
        with np.errstate(all="ignore"):
            results = leaves(function(*(array.copy() for array in variables.values())))
    except (ValueError, IndexError) as error:
        raise Inconclusive(str(error)) from error
    if not all(np.isfinite(plain(result)).all() for result in results):
        raise Inconclusive("The result holds NaN or inf.")
    check_call(function, *variables.values(), laws=laws)
