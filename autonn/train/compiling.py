"""Running the functions of `fit` and `predict` compiled where they can be, and else as they are."""

import inspect
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from autonn.compiler import jit
from autonn.compiler.dispatcher import Programs
from autonn.compiler.frontend.libraries import Attachment
from autonn.compiler.repeat import repeat
from autonn.core.types import Array
from autonn.ops.sparse import is_sparse

Result = TypeVar("Result")


class Compiler(Attachment):
    """Compiles the functions of one caller, with one warning at most for all of them."""

    def __init__(self, caller: str, is_on: bool = True) -> None:
        self.caller, self.is_on, self.has_warned = caller, is_on, False
        self._programs: list[Programs] = []
        self._made_from: Sequence[object] = ()

    def __call__(self, function: Callable[..., Result], shapes: int = 1) -> "BatchFunction[Result]":
        """So many `shapes` are compiled at once, and any others when they have earned it."""
        if not self.is_on:
            return BatchFunction(function)
        compiled = jit(function, on_fallback=self._warn)
        compiled.programs.shapes_at_once = shapes
        self._programs.append(compiled.programs)
        return BatchFunction(function, compiled)

    def keep_in(self, holder: object, made_from: Sequence[object]) -> None:
        """Leave the programs for the next call, and start with those that the last one left.

        Those fit only if their functions were `made_from` the very same objects.
        """
        last, self._made_from = vars(holder).get("_compiler"), made_from
        is_alike = last and len(last._made_from) == len(made_from)
        if last and is_alike and all(map(operator.is_, last._made_from, made_from)):
            for programs, older in zip(self._programs, last._programs, strict=False):
                programs.inherit(older)
        vars(holder)["_compiler"] = self

    def _warn(self, cause: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            modules = [frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0)]
            level = [not name.startswith("autonn.") for name in modules].index(True) + 1
            remedy = f"To silence this, pass compiled=False to {self.caller}."
            warnings.warn(f"{cause}\n{remedy}", stacklevel=level)


class BatchFunction(Generic[Result]):
    """A function of a batch. A sparse batch runs plain, since only SciPy can compute with it."""

    def __init__(
        self, plain: Callable[..., Result], compiled: Callable[..., Result] | None = None
    ) -> None:
        self.plain, self.compiled = plain, compiled

    def __call__(self, *batch: Array) -> Result:
        if self.compiled and not any(map(is_sparse, batch)):
            return self.compiled(*batch)
        return self.plain(*batch)


Step = BatchFunction[tuple[Array, ...]]


def calls(
    step: Step, count: int, block: Sequence[Sequence[Array] | Array]
) -> Iterator[Sequence[Array]]:
    """The results of `count` calls, stacked some at a time. The block starts over at its end."""
    if step.compiled and not any(isinstance(stack, list) for stack in block):
        return repeat(step.compiled, count, *block)  # type: ignore[arg-type]
    batches = ([stack[call % len(stack)] for stack in block] for call in range(count))
    return ([item[None] for item in step.plain(*batch)] for batch in batches)
