"""What Python does during a run: NumPy calls, host calls, and the errors of failed checks.

Each function here returns a function of the run's frame, for the `driver` to call. That returns
None if the run may go on, and otherwise a `Mismatch`.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from autonn.compiler.kernels.graph import DType, Redo
from autonn.compiler.program import Guard, HostCall, Mismatch
from autonn.compiler.program.interpreter import read_only
from autonn.core.types import Array, Shape
from autonn.ops.checks import require

Frame: TypeAlias = list[Any]
Action: TypeAlias = Callable[[Frame], Mismatch | None]


class Location(NamedTuple):
    """Where an array is: in the frame's `slot`, whole or as a view. Offsets are in bytes."""

    slot: int
    view: tuple[Shape, DType, int, Shape] | None  # shape, dtype, offset and strides

    def find(self, frame: Frame) -> Array:
        whole = np.asarray(frame[self.slot])  # it may be a scalar
        if self.view is None:
            return whole
        shape, dtype, offset, strides = self.view
        return np.ndarray(shape, dtype, whole, offset, strides)


def computing(
    compute: Callable[[list[Array]], Sequence[Array]],
    operands: Sequence[Location],
    results: dict[int, int],
    freed: Sequence[int],
    may_keep: bool,
) -> Action:
    """`results` has the slot of each needed result, by its position. `freed` slots are emptied.

    `may_keep` says that `compute` might hold on to its results, and change them later.
    """

    def action(frame: Frame) -> Mismatch | None:
        arrays = [operand.find(frame) for operand in operands]
        try:
            computed = compute(arrays)
        except Mismatch as mismatch:
            return mismatch.with_traceback(None)
        for position, slot in results.items():
            result = computed[position]
            # It must not share memory with the workspace, which is reused, or with an argument.
            is_new = result.base is None and all(result is not array for array in arrays)
            is_ours = is_new and not may_keep and result.flags.c_contiguous
            frame[slot] = read_only(result if is_ours else result.copy())
        for slot in freed:
            frame[slot] = None
        return None

    return action


def redoing(redo: Redo, operands: Sequence[Location], results: dict[int, Location]) -> Action:
    """After a kernel has stopped, have NumPy raise the error or else fill in the results."""
    compute = redo.compute

    def action(frame: Frame) -> Mismatch | None:
        try:
            with np.errstate(all="ignore"):
                computed = compute([operand.find(frame) for operand in operands])
        except Mismatch as mismatch:
            return mismatch.with_traceback(None)
        for position, location in results.items():
            place, result = location.find(frame), np.ascontiguousarray(computed[position])
            ctypes.memmove(place.ctypes.data, result.ctypes.data, place.nbytes)  # it is read-only
        return None

    return action


def drawing(call: HostCall, slot: int | None) -> Action:
    """Make a host call, and put what it gives into `slot`, if any."""
    function, args = call.function, call.args

    def call_only(frame: Frame) -> None:
        function(*args)

    if slot is None:
        return call_only
    (shape, dtype), place = call.results[0].spec, slot

    def draw_float(frame: Frame) -> None:  # a learning rate; kernels read a float where it is
        frame[place] = float(function(*args))

    def draw_array(frame: Frame) -> None:
        frame[place] = read_only(np.array(function(*args), dtype, order="C").reshape(shape))

    return draw_float if call.results[0].type is float else draw_array


def failing(cause: Any, operands: Sequence[Location]) -> Action:
    """After a failed check. `cause` is a `Guard`, or else makes the error as for `require`."""

    def action(frame: Frame) -> Mismatch | None:
        if isinstance(cause, Guard):
            return Mismatch(cause.reason, cause)
        is_valid, values = (operand.find(frame) for operand in operands)
        require(is_valid, values, cause)
        return None

    return action
