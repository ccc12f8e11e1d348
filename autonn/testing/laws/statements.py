"""The op laws. Each raises if it is broken, and returns the reason if it does not apply."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autonn.compiler import TraceError, jit
from autonn.core.access import tracks, value_of
from autonn.core.tensor import Tensor, node_of
from autonn.core.types import Array, Value
from autonn.ops import random
from autonn.ops.compose import plain
from autonn.testing.checker.crashes import run_backward
from autonn.testing.checker.functions import check_function
from autonn.testing.checker.subject import finite, joined
from autonn.testing.isolation import in_precision, is_inexact, precision_of
from autonn.testing.laws.call import Call, Function, results_of, tensors, weighted_sum
from autonn.testing.verdict import (
    BrokenLaw,
    ChangedInPlace,
    GradientMismatch,
    Inconclusive,
    NotChecked,
)
from autonn.transforms import scan, vmap


def untouched(call: Call) -> None:
    """Neither `forward` nor a rule writes to its arguments."""
    try:  # these views are read-only, as a graph's values are
        call.run(call.function, [np.broadcast_to(x, x.shape) for x in call.arrays])
        total = weighted_sum(call.values(call.arrays))
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise ChangedInPlace(
            "The forward function changes an input in place. Write x = x + 1, not x += 1."
        ) from error
    if isinstance(total, Tensor):
        run_backward(node_of(total), np.ones((), total.dtype))


def value(call: Call) -> None:
    """Tensors give the values that plain arrays give."""
    expected = call.run(call.function, [array.copy() for array in call.arrays])
    _require_close(
        call.values(call.arrays), expected, "A result on tensors and on arrays", BrokenLaw
    )


def gradient(call: Call, order: int = 1, arrays: Sequence[Array] | None = None) -> str | None:
    """The gradient equals finite differences."""
    if not (call.parameters or any(x.size for x in call.arrays)):
        return "the operands are empty"
    call.values(call.arrays)  # which also undoes what the laws before have changed
    check_function(call.function, arrays or call.arrays, order, is_quick=True)
    return None


def linearity(call: Call) -> None:
    """The gradient for g = a − b is that for a, less that for b, at any scale."""
    arrays = _in_precision(call.arrays, np.float64)
    parts = [call.gradients(arrays, weigh) for weigh in (np.cos, np.sin)]
    expected = [a - b for a, b in zip(*parts, strict=True)]
    for size in (2.0**40, -(2.0**-60)):  # these show a rule that clips or rounds g
        mixed = call.gradients(arrays, lambda n: np.cos(n) - np.sin(n), size)
        what = f"The gradient for g = {size:.0e} (a − b), scaled back, and that for a less b's"
        _require_close(mixed, expected, what, noisy=call)


def broadcasting(call: Call) -> str | None:
    """Where operands broadcast, each one's gradient is the sum over its copies."""
    arrays = _in_precision(call.arrays, np.float64)
    if len({x.shape for x in arrays}) < 2:
        return "no operand is broadcast"

    def of_copies(*operands: Tensor) -> Any:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        return call.function(*(x + np.zeros(shape, x.dtype) for x in operands))

    try:
        _require_close(call.run(of_copies, tensors(arrays)), call.values(arrays), "")
        summed = call.gradients(arrays, function=of_copies)
    except Exception:  # the op does not take its operands copied out, as matmul does not
        return "no operand is broadcast"
    what = "The gradient of a broadcast operand and the sum over its copies"
    _require_close(call.gradients(arrays), summed, what, noisy=call)
    return None


def dtype(call: Call) -> str | None:
    """float32 stays float32 and float64 stays float64, and both give the same gradient."""
    single = _in_precision(call.arrays, np.float32)
    double = _in_precision(single, np.float64)
    results = []
    for precision, arrays in (("float32", single), ("float64", double)):
        results.append(call.values(arrays))
        for result in filter(tracks, results[-1]):
            if arrays and np.finfo(result.dtype).dtype != precision:
                raise BrokenLaw(
                    f"Operands of {precision} gave {result.dtype}. Use Python numbers as "
                    "constants, and make new arrays with dtype=x.dtype."
                )
    rough, exact = map(joined, results)
    if not np.allclose(rough, exact, 0, 1e-2 * np.abs(finite(exact)).max(initial=1)):
        return "float32 cannot compute the result"
    pairs = zip(call.gradients(single), call.gradients(double), strict=True)
    for which, (rough, exact) in enumerate(pairs):
        if _is_off(rough, exact, 0.0) and _is_off(rough, exact, call.scatter(single, 1e-4)[which]):
            raise GradientMismatch(
                f"A gradient in float32 and in float64 differ:\n{rough!r}\n{exact!r}"
            )
    return None


def _is_off(rough: Array, exact: Array, scatter: Array | float) -> bool:
    """Whether a gradient in float32 is wrong in its first two digits, for no fault of rounding."""
    largest = np.abs(exact).max(initial=0)
    if not largest < 1e30:  # too near float32's end, or not finite
        return False
    # A faint slope may well round to zero, as 1 − tanh² does. But it keeps its sign.
    faint = 0 if np.allclose(rough, -exact, 1e-2, 0) else 1e-5
    return not np.all(
        np.abs(rough - exact) <= 1e-2 * largest + faint + 4 * np.max(scatter, initial=0)
    )


def second_order(call: Call) -> str | None:
    """The rules can be differentiated, and that too equals finite differences."""
    return gradient(call, order=2)


def complex_operands(call: Call) -> str | None:
    """If the op takes complex operands, its gradient is right for both of their parts."""
    if any(x.dtype.kind == "c" for x in call.arrays):
        return gradient(call)
    if call.uses_foreign_op():  # which takes them whether or not it was written for them
        return "the operands are real"
    generator, count = np.random.default_rng(0), len(call.arrays)
    turned = [x * np.exp(1j * generator.uniform(0.2, 0.6, x.shape)) for x in call.arrays]
    # All are complex, and then each one alone, since a real operand's rule needs conjugates too.
    choices = [range(count), *([i] for i in range(count) if count > 1)]
    reasons: list[str | None] = []
    for chosen in choices:
        arrays = [np.asarray(turned[i]) if i in chosen else x for i, x in enumerate(call.arrays)]
        try:
            call.values(arrays)
        except (TypeError, ValueError):
            reasons.append("the op refuses complex operands")
            continue
        try:
            reasons.append(gradient(call, _order(call) if len(chosen) == count else 1, arrays))
        except Inconclusive:
            reasons.append("complex operands gave no verdict")
        except GradientMismatch as error:
            raise type(error)(f"With complex operands {arrays}:\n{error}") from error
    return None if None in reasons else reasons[0]


def vmapped(call: Call) -> str | None:
    """`vmap` equals a loop whose results are stacked, in values and in derivatives."""
    if reason := _why_rows_interact(call):
        return reason
    count, batch = len(call.arrays), _batch(call)
    # All operands have rows, and then only one of them.
    alone = sum(x.size for x in call.arrays) % count
    for mapped in [range(count), *[[alone]] * (count > 1)]:
        axes = tuple(0 if i in mapped else None for i in range(count))

        def looped(*operands: Tensor, axes: tuple[int | None, ...] = axes) -> list[Value]:
            pairs = list(zip(operands, axes, strict=True))
            rows = [[x if axis is None else x[row] for x, axis in pairs] for row in range(2)]
            return _stacked([results_of(call.function(*row)) for row in rows])

        arrays = [rows if i in mapped else rows[0] for i, rows in enumerate(batch)]
        batched = vmap(lambda *row: results_of(call.function(*row)), axes)
        try:
            _require_like_loop(call, batched, looped, arrays, "vmap")
        except TypeError as error:  # as it does a function that branches on its values
            raise NotChecked(f"vmap refuses it: {error}") from error
    return None


def scanned(call: Call) -> str | None:
    """`scan` equals a Python loop, in values and in derivatives. With "compiled", under `jit`."""
    if reason := _why_rows_interact(call):
        return reason

    start = np.zeros((), precision_of(call.arrays))

    def body(carry: Value, row: Sequence[Value]) -> tuple[Value, list[Value]]:
        results = results_of(call.function(*row))
        sizes = [x.real.sum().astype(carry.dtype) for x in results if is_inexact(x)]
        return np.sin(carry + sum(sizes) / 64), results

    def looped(*operands: Tensor) -> object:
        carry: Value = start
        rows = []
        for row in range(2):
            carry, results = body(carry, [x[row] for x in operands])
            rows.append(results)
        return carry, _stacked(rows)

    is_native = "compiled" in call.laws and not call.uses_foreign_op()
    _require_like_loop(
        call, lambda *xs: scan(body, start, xs), looped, _batch(call), "scan", is_native
    )
    return None


def compiled(call: Call) -> str | None:
    """`jit` compiles the op, and gives the same values and gradients, also for new data."""
    if call.uses_foreign_op():
        return "jit does not compile other libraries' code"
    step = call.with_derivatives(call.function)
    fast = _compiled(step)
    for arrays in (call.arrays, call.other_arrays()):
        found, expected = (call.run(f, tensors(arrays)) for f in (fast, step))
        _require_close(found, expected, "A compiled and an eager result", BrokenLaw)
    return None


LAWS: dict[str, Callable[[Call], str | None]] = {
    "untouched": untouched,
    "value": value,
    "gradient": gradient,
    "linearity": linearity,
    "broadcasting": broadcasting,
    "dtype": dtype,
    "second order": second_order,
    "compiled": compiled,
    "complex": complex_operands,
    "vmap": vmapped,
    "scan": scanned,
}


def _order(call: Call) -> int:
    return 2 if "second order" in call.laws else 1


def _compiled(function: Function) -> Function:
    """Strictly, since a function that fell back to plain Python would agree with itself."""
    fast = jit(function, strict=True)

    def run(*operands: Tensor) -> Any:
        try:
            return fast(*operands)
        except TraceError as error:
            raise NotChecked(
                f"jit would run it as plain Python: {error}".splitlines()[0]
            ) from error

    return run


def _why_rows_interact(call: Call) -> str | None:
    if not call.arrays:
        return "no operand has a gradient"
    call.run(lambda *_: None, call.arrays)
    state, before = random.get_state(), list(map(value_of, call.isolation.tensors()))
    call.function(*tensors(call.arrays))
    after = map(value_of, call.isolation.tensors())
    if any(a is not b for a, b in zip(before, after, strict=True)):
        return "the op changes state"
    if random.get_state() != state and not call.uses_foreign_op():
        return "the op draws random numbers"
    return None


def _batch(call: Call) -> list[Array]:
    return [np.stack(rows) for rows in zip(call.arrays, call.other_arrays(), strict=True)]


def _stacked(rows: list[list[Value]]) -> list[Value]:
    return [np.stack(parts) for parts in zip(*rows, strict=True)]


def _require_like_loop(
    call: Call,
    transformed: Function,
    looped: Function,
    arrays: list[Array],
    name: str,
    is_compiled: bool = False,
) -> None:
    ours, theirs = (call.with_derivatives(f, _order(call)) for f in (transformed, looped))
    found = call.run(_compiled(ours) if is_compiled else ours, tensors(arrays))
    what = f"A value or a derivative by {name} and by a loop"
    _require_close(found, call.run(theirs, tensors(arrays)), what, BrokenLaw)


def _require_close(
    found: Sequence[Value],
    expected: Sequence[Value],
    what: str,
    error: type[AssertionError] = GradientMismatch,
    noisy: Call | None = None,
) -> None:
    """With `noisy`, these are that call's gradients, whose rounding is measured if they differ."""
    if len(found) != len(expected):
        raise error(f"{what} differ: there are {len(found)} and {len(expected)} of them.")
    for i, (ours, theirs) in enumerate(zip(map(plain, found), map(plain, expected), strict=True)):
        if _are_close(ours, theirs):
            continue
        if noisy:
            scatter = noisy.scatter(_in_precision(noisy.arrays, np.float64), 0)[i]
            if _are_close(ours, theirs, 30 * scatter.max(initial=0)):
                continue
        raise error(f"{what} differ:\n{ours!r}\n{theirs!r}")


def _are_close(ours: Array, theirs: Array, noise: float = 0) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if not is_inexact(ours):
        return np.array_equal(ours, theirs)
    # Two thirds of the digits, since sums may be added in another order, and may cancel.
    allowed = np.finfo(ours.dtype).eps ** (2 / 3) * np.abs(finite(theirs)).max(initial=1)
    return np.allclose(ours, theirs, 0, allowed + noise, equal_nan=True)


def _in_precision(arrays: Sequence[Array], precision: type) -> list[Array]:
    return [in_precision(array, precision) for array in arrays]
