"""Running the functions of `fit` and `predict` compiled where they can be, and else as they are."""

import warnings
from collections.abc import Iterator, Sequence

from autonn.compiler import jit
from autonn.core.types import Array
from autonn.ops.sparse import is_sparse
from autonn.train.batches import Block
from autonn.train.steps import Step


class Compiler:
    def __init__(self, caller: str, is_on: bool) -> None:
        self.caller, self.is_on = caller, is_on

    def __call__(self, function: Step) -> Step:
        compiled = jit(function, on_fallback=self._warn)

        def call(*batch: Array) -> tuple[Array, ...]:
            is_compiled = self.is_on and not any(map(is_sparse, batch))
            return compiled(*batch) if is_compiled else function(*batch)

        return call

    def _warn(self, message: str) -> None:
        if self.is_on:
            self.is_on = False
            warnings.warn(
                f"{self.caller} cannot compile this, and runs it eagerly. {message}", stacklevel=2
            )


def calls(step: Step, count: int, block: Block) -> Iterator[Sequence[Array]]:
    """The reports of `count` calls, stacked some at a time. The block starts over at its end."""
    for call in range(count):
        yield [item[None] for item in step(*[stack[call % len(stack)] for stack in block])]
