"""`check_op`: the op laws, on calls that Hypothesis draws and shrinks."""

import itertools
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autonn.core.trees import leaves
from autonn.core.types import Array, Params, Shape, Value
from autonn.ops.compose import plain
from autonn.testing.arguments import as_arrays, count_operands, is_array, map_arrays
from autonn.testing.checker.crashes import describe_error
from autonn.testing.isolation import Isolation, is_inexact
from autonn.testing.laws.call import Call, Function, results_of
from autonn.testing.laws.one_call import LAWS, LawReport, chosen, in_order, isolated_call, run_laws
from autonn.testing.reproduce import with_code
from autonn.testing.verdict import (
    VERDICTS,
    BrokenLaw,
    Inconclusive,
    NotFiniteAtKink,
    gives_verdict,
)

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

LEAST_CHECKED = 0.1  # of the calls drawn, unless this many were:
PLENTY = 20
# These depend little on the values, and take long. So each runs on this part of the calls.
SLOW_LAWS = {"vmap": 0.2, "compiled": 0.1, "scan": 0.03}
EXTREMES = (1e-5, -1e-5, 30.0, -30.0, 100.0, -100.0)  # exp(100) overflows float32
MOST_SHRINKS = 40  # each is a failing check, which takes several times as long as a pass
REFUSALS = (ValueError, IndexError, TypeError, RuntimeError, AssertionError)  # of a shape, say
NOT_FINITE = "the result holds NaN or inf"


@gives_verdict
def check_op(
    op: Function,
    /,
    *operands: object,
    domain: str | tuple[float, float] | None = None,
    laws: Collection[str] = LAWS,
    max_examples: int | None = None,
    reference: Function | None = None,
    **params: object,
) -> LawReport:
    """Run all the op laws on `op(*operands, **params)`, and raise at the simplest call that fails.

    `operands` are strategies, each for one operand or for a tuple of them. Without any, they are
    tensors from `domain`, in shapes that broadcast or multiply. With `reference`, a function of
    the same arguments, the op must also give its values. The report says which calls were skipped.

    >>> cube = an.Op("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    >>> an.testing.check_op(cube, max_examples=10, reference=lambda x: x * x * x).skipped
    0
    """
    from autonn.testing.strategies import operands as strategies  # it explains a missing Hypothesis

    if operands and domain is not None:
        raise TypeError("domain= is for the default operands. Pass it to your strategies instead.")
    has_domain = domain is not None or any(map(strategies.has_own_domain, operands))
    trial = _Trial(op, params, in_order(laws), reference, bool(operands), has_domain)
    if operands:
        trial.draw(strategies.calls(operands), max_examples)
    else:
        count = count_operands(op, params)
        numbers = strategies.all_values(domain) if domain else (1.0, 2.0, 0.5, 0.2)
        trial.sweep(count, numbers)
        trial.draw(strategies.any_calls(count, domain), max_examples)
        trial.try_extremes(count, (min(numbers), max(numbers)) if domain else EXTREMES, numbers[0])
    trial.require_forward_to_work()
    trial.require_enough_checked()
    return trial.report


class _Skip(NamedTuple):
    """A call at which the forward function raised, or was not finite."""

    operands: Sequence[object]
    reason: str


class _Trial:
    """Runs the laws on many calls, and keeps account of those that it has to skip."""

    def __init__(
        self,
        op: Function,
        params: Params,
        laws: list[str],
        reference: Function | None,
        has_strategies: bool,
        has_domain: bool,
    ) -> None:
        self.op, self.params, self.laws, self.reference = op, params, laws, reference
        self.has_strategies, self.has_domain = has_strategies, has_domain  # from the user
        self.report = LawReport()
        self.skips: list[_Skip] = []
        self.taken: set[tuple[Shape, ...]] = set()  # the shapes at which forward has returned
        self.latest = ""  # why the latest call was skipped, in full
        self.has_slow_failure = False

    def sweep(self, count: int, numbers: Sequence[float]) -> None:
        """Run forward alone on single numbers and on vectors, so that luck has no part in this."""

        def run() -> None:
            for tried, values in enumerate([numbers[:2], numbers[2:4], *numbers]):
                operands = [np.array(values) for _ in range(count)]
                try:
                    self._note(operands, self.op(*operands, **self.params))
                except Exception as error:  # the calls that are drawn will judge it
                    self.skips.append(_Skip(operands, describe_error(error)))
                    if tried > 4 and _shapes(operands) not in self.taken:  # it takes no numbers
                        return

        with Isolation(seed=0) as isolation, np.errstate(all="ignore"):
            isolation.meet(run)

    def draw(self, calls: "SearchStrategy[Sequence[object]]", max_examples: int | None) -> None:
        import hypothesis

        most = max_examples or hypothesis.settings().max_examples
        slow_laws = [law for law in self.laws if law in SLOW_LAWS]
        quotas = {law: max(round(SLOW_LAWS[law] * most), min(2, most)) for law in slow_laws}
        failures: list[Exception] = []

        @hypothesis.settings(
            max_examples=most,
            derandomize=True,
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        )
        @hypothesis.given(calls)
        def check(operands: Sequence[object]) -> None:
            if len(failures) > MOST_SHRINKS:
                return
            number = self.report.checked
            # Slow laws are spread evenly over the calls. Shrinking needs one only if it failed.
            due = [law for law, quota in quotas.items() if number * quota % most < quota]
            slow = (list(quotas) if self.has_slow_failure else []) if failures else due
            try:
                counts = self._check(operands, slow)
            except Exception as error:
                failures.append(self._with_code(error, operands))
                raise _Failed from None
            hypothesis.assume(counts)

        with suppress(hypothesis.errors.Unsatisfiable, hypothesis.errors.Flaky, _Failed):
            check()
        if failures:
            raise failures[-1]  # Hypothesis runs the simplest one last

    def try_extremes(self, count: int, extremes: Sequence[float], usual: float) -> None:
        """Hypothesis seldom draws very large or very small numbers, where rules tend to break."""
        if ((2,),) * count in self.taken:
            for position, extreme in itertools.product(range(count), extremes):
                operands = [np.full(2, usual) for _ in range(count)]
                operands[position][0] = extreme
                try:
                    self._check(operands, slow_laws=[])
                except VERDICTS as error:
                    raise self._with_code(error, operands) from None

    def _check(self, operands: Sequence[object], slow_laws: list[str]) -> bool:
        """Whether this call counts towards `max_examples`."""
        with ExitStack() as stack:
            try:
                call = stack.enter_context(isolated_call(self.op, operands, self.params, self.laws))
                results = call.run(call.function, [array.copy() for array in call.arrays])
            except Exception as error:
                return self._refused(operands, error)
            if expected := self._expected(operands):
                _require_agreement(results, expected)
                self.report.held["reference"] += 1
            if not self._note(operands, results):
                return self._skip(NOT_FINITE)
            try:
                run_laws(call, [law for law in self.laws if law not in SLOW_LAWS], self.report)
                self._run_slow(call, slow_laws)
            except Inconclusive as error:
                self._skip("the numbers cannot decide", error)
                return True  # such a call is slow, so it is not drawn again
            except NotFiniteAtKink as error:
                # A rule need not be defined where there is no slope, unless the user went there.
                if self.has_strategies or self.has_domain:
                    raise
                return self._skip("the gradient is NaN or inf at a kink", error)
        self.report.checked += 1
        return True

    def _run_slow(self, call: Call, laws: list[str]) -> None:
        try:
            run_laws(call, laws, self.report)
        except Exception:
            self.has_slow_failure = True
            raise

    def _note(self, operands: Sequence[object], returned: object) -> bool:
        """Note that forward has returned, and say whether its result is finite."""
        self.taken.add(_shapes(operands))
        is_finite = all(np.isfinite(plain(result)).all() for result in results_of(returned))
        if not is_finite:
            self.skips.append(_Skip(operands, NOT_FINITE))
        return is_finite

    def _refused(self, operands: Sequence[object], error: Exception) -> bool:
        if isinstance(error, VERDICTS):
            raise error
        if not isinstance(error, REFUSALS) or (self.has_strategies and self._expected(operands)):
            words = f"The forward function fails with {describe_error(error)}"
            raise BrokenLaw(words) from error
        self.skips.append(_Skip(operands, describe_error(error)))
        return self._skip(f"the op raises {type(error).__name__}", describe_error(error))

    def _skip(self, reason: str, detail: object = None) -> bool:
        self.report.reasons[reason] += 1
        self.latest = str(detail or reason)
        return False

    def _expected(self, operands: Sequence[object]) -> list[Array]:
        """The reference's results. There are none if it is missing, or refuses these operands."""
        if self.reference:
            with suppress(*REFUSALS), np.errstate(all="ignore"):
                returned = self.reference(*as_arrays(operands), **self.params)
                return map_arrays(lambda data, _: plain(data), results_of(returned))
        return []

    def require_forward_to_work(self) -> None:
        """Skipping is for calls that do not suit the op, and must not hide a broken one."""
        skips = sorted(self.skips, key=lambda skip: sum(map(np.prod, _shapes(skip.operands))))
        for skip in skips:
            shapes = _shapes(skip.operands)
            # Strategies that never suit the op are only inconclusive.
            is_promised = self.has_domain and (self.report.checked or not self.has_strategies)
            if is_promised and shapes in self.taken:
                problem = f"Inside the domain that you gave, {_describe(skip)}"
            elif _are_vectors(shapes) and self._takes_only_single_numbers():
                problem = f"The op takes single numbers, but on every vector {_describe(skip)}"
            else:
                continue
            raise self._with_code(BrokenLaw(f"{problem}\n{self.report}"), skip.operands)

    def _takes_only_single_numbers(self) -> bool:
        is_single = [all(shape in ((), (1,)) for shape in shapes) for shapes in self.taken]
        return any(is_single) and not any(map(_are_vectors, self.taken))

    def require_enough_checked(self) -> None:
        checked, drawn = self.report.checked, self.report.checked + self.report.skipped
        if checked <= LEAST_CHECKED * drawn and checked < PLENTY:
            raise Inconclusive(
                f"Only {checked} of {drawn} calls could be checked. Pass a domain=, or strategies "
                f"for the operands. The last one: {self.latest}"
            )
        if self.reference and not self.report.held["reference"]:
            raise Inconclusive("The reference raised on every call. It gets the op's arguments.")
        self.report.require_something_held()

    def _with_code(self, error: Exception, operands: Sequence[object]) -> Exception:
        if not isinstance(error, VERDICTS):
            return error
        options = self.params | chosen(self.laws)
        if self.reference:  # which only check_op takes, and it takes fixed operands too
            return with_code(
                error, "check_op", self.op, operands, options | {"reference": self.reference}
            )
        return with_code(error, "check_call", self.op, operands, options)


class _Failed(Exception):
    """Makes Hypothesis shrink. The verdict is raised outside, free of its frames and notes."""


def _describe(skip: _Skip) -> str:
    is_raised = skip.reason != NOT_FINITE
    return f"the forward function fails with {skip.reason}" if is_raised else f"{NOT_FINITE}."


def _shapes(operands: Sequence[object]) -> tuple[Shape, ...]:
    """Those of the operands that hold floats."""
    arrays = [plain(x) for x in leaves(operands) if is_array(x)]
    return tuple(array.shape for array in arrays if is_inexact(array))


def _are_vectors(shapes: tuple[Shape, ...]) -> bool:
    """Whether the operands are vectors of one length, and perhaps some single numbers."""
    others = set(shapes) - {()}
    return len(others) == 1 and all(len(shape) == 1 and shape[0] > 1 for shape in others)


def _require_agreement(results: list[Value], expected: list[Array]) -> None:
    found = list(map(plain, results))
    if len(found) != len(expected) or not all(map(_agrees, found, expected)):
        shown = (f"{x[0] if len(x) == 1 else x!r}" for x in (found, expected))
        raise BrokenLaw("\n".join(["The op's value and the reference's differ:", *shown]))


def _agrees(ours: Array, theirs: Array) -> bool:
    """To half the digits, since two formulas round differently. The reference may be undefined."""
    if ours.shape != theirs.shape:
        return False
    epsilon = max((np.finfo(x.dtype).eps for x in (ours, theirs) if is_inexact(x)), default=0)
    is_known = np.isfinite(theirs)
    sizes = np.abs(1.0 * theirs[is_known])
    allowed = np.sqrt(epsilon) * sizes + epsilon ** (2 / 3) * sizes.max(initial=1)
    return bool(np.all(np.abs(1.0 * ours[is_known] - theirs[is_known]) <= allowed))
