"""`check_call`: the op laws on one call, and the report of what was checked."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from autonn.core.console import encodable
from autonn.core.context import Recording
from autonn.core.helpers import counted
from autonn.core.types import Params
from autonn.ops.compose import plain
from autonn.testing.arguments import map_arrays
from autonn.testing.checker.crashes import describe_error
from autonn.testing.isolation import Isolation
from autonn.testing.laws import statements
from autonn.testing.laws.call import Call, Function
from autonn.testing.reproduce import shrunk, with_code
from autonn.testing.verdict import (
    VERDICTS,
    BrokenLaw,
    BrokenRule,
    ChangedInPlace,
    GradientMismatch,
    Inconclusive,
    NotChecked,
    gives_verdict,
)

LAWS = tuple(statements.LAWS)


@dataclass(repr=False)
class LawReport:
    """What `check_op` or `check_call` has checked, and what it could not."""

    checked: int = 0  # calls
    reasons: Counter[str] = field(default_factory=Counter)  # why calls were skipped
    held: Counter[str] = field(default_factory=Counter)  # on how many calls, for each law
    not_checked: dict[str, str] = field(default_factory=dict)  # why, for each such law
    do_not_apply: dict[str, str] = field(default_factory=dict)  # why, for some call at least

    @property
    def skipped(self) -> int:
        return self.reasons.total()

    def __repr__(self) -> str:
        lines = [f"{counted(self.checked, 'call')} checked, {self.skipped:,} skipped."]
        lines += [f"  {count:,} skipped: {reason}" for reason, count in self.reasons.most_common()]
        for law in ("reference", *LAWS):
            if law in self.not_checked:
                lines.append(f"  {law}: not checked. {self.not_checked[law]}")
            elif law in self.held:
                lines.append(f"  {law}: holds on {counted(self.held[law], 'call')}")
            elif law in self.do_not_apply:
                lines.append(f"  {law}: does not apply, as {self.do_not_apply[law]}")
        return encodable("\n".join(lines))

    def require_something_held(self) -> None:
        if not self.held:
            raise NotChecked(f"No law could be checked. {self}")


@gives_verdict
def check_call(
    function: Function, /, *operands: object, laws: Collection[str] = LAWS, **params: object
) -> LawReport:
    """Run `laws` on `function(*operands, **params)`, which takes arrays or tensors.

    Returns a report. A broken law raises an `AssertionError` that names it.

    >>> an.testing.check_call(np.divide, [1.0, 2.0], 4.0, laws=["value", "gradient"])
    1 call checked, 0 skipped.
      value: holds on 1 call
      gradient: holds on 1 call
    """
    laws = in_order(laws)

    def run(operands: Sequence[object]) -> LawReport:
        report = LawReport(checked=1)
        with isolated_call(function, operands, params, laws) as call:
            run_laws(call, laws, report)
        report.require_something_held()
        return report

    try:
        return run(operands)
    except (GradientMismatch, BrokenLaw) as error:
        smallest = shrunk(operands, run, type(error))
        raise with_code(error, "check_call", function, smallest, params | chosen(laws)) from None


def chosen(laws: list[str]) -> Params:
    """The keyword that asks for these laws."""
    return {} if laws == list(LAWS) else {"laws": laws}


def in_order(laws: Collection[str]) -> list[str]:
    if not laws or set(laws) - set(LAWS):
        raise ValueError(f"laws is a list of some of {LAWS}, not {laws!r}.")
    return [law for law in LAWS if law in laws]


@contextmanager
def isolated_call(
    op: Function, operands: Sequence[object], params: Params, laws: Collection[str]
) -> Iterator[Call]:
    """Its random draws depend on the operands alone, so the verdict is the same on every run."""
    data: list[bytes] = []
    map_arrays(lambda array, _: data.append(plain(array).tobytes()), operands)
    isolation = Isolation(seed=zlib.crc32(b"".join(data)))
    with isolation, Recording(True), np.errstate(all="ignore"):
        yield Call(op, operands, params, laws, isolation)


def run_laws(call: Call, laws: Sequence[str], report: LawReport) -> None:
    """Raise at the first law that is broken. If none is, count them in `report`."""
    held = []
    for law in laws:
        call.laws -= report.not_checked.keys()
        if law not in call.laws:
            continue
        try:
            reason = statements.LAWS[law](call)
        except NotChecked as error:
            report.not_checked[law] = str(error)
            del report.held[law]
        except Inconclusive:
            raise
        except Exception as error:
            raise _failure(error, law) from error
        else:
            if reason:
                report.do_not_apply[law] = reason
            else:
                held.append(law)
    report.held.update(held)


def _failure(error: Exception, law: str) -> Exception:
    if not isinstance(error, VERDICTS):
        error = BrokenLaw(describe_error(error))
    law = "untouched" if isinstance(error, ChangedInPlace) else law
    # A rule that cannot run at all is found by the first law, but has nothing to do with it.
    if not (isinstance(error, BrokenRule) and law == "untouched"):
        words = f"{error}\nThat breaks the law {law!r}."
        if law == "second order":
            words += " If first derivatives are all that you need, leave it out: "
            words += "laws=set(an.testing.LAWS) - {'second order'}."
        error = type(error)(words)
    return error
