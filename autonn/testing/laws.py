"""The laws that every op obeys, checked on one call."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autonn.compiler import jit
from autonn.core.context import Recording
from autonn.core.tensor import Tensor, tracks
from autonn.core.trees import leaves
from autonn.core.values import Array
from autonn.ops.compose import plain
from autonn.testing.checker.functions import check_function
from autonn.testing.checker.subject import finite
from autonn.testing.isolation import Isolation
from autonn.testing.verdict import GradientMismatch

LAWS = (
    "untouched", "value", "gradient", "linearity", "broadcasting", "dtype", "second order",
    "compiled",
)  # fmt: skip
_IF_UNNEEDED = {
    "second order": "If first derivatives are all that you need, leave it out: "
    "laws=set(an.testing.LAWS) - {'second order'}."
}


def check_call(function: Callable[..., Any], *arrays: Any, laws: Collection[str] = LAWS) -> None:
    """Run `laws` on one call. `function` takes arrays or tensors, and returns one or several.

    A broken law raises an `AssertionError` that names it.

    >>> an.testing.check_call(np.divide, [1.0, 2.0], 4.0, laws=["value", "gradient"])
    """
    with Isolation() as isolation, Recording(True), np.errstate(all="ignore"):
        call = _Call(function, [plain(array) for array in arrays], isolation)
        for law in in_order(laws):
            note = f"That breaks the law {law!r}. {_IF_UNNEEDED.get(law, '')}".strip()
            try:
                getattr(call, law.replace(" ", "_"))()
            except AssertionError as error:
                error.add_note(note)
                raise
            except Exception as error:
                raise AssertionError(f"{type(error).__name__}: {error}\n{note}") from error


def in_order(laws: Collection[str]) -> list[str]:
    if not laws or set(laws) - set(LAWS):
        raise ValueError(f"laws is a list of some of {LAWS}, not {laws!r}.")
    return [law for law in LAWS if law in laws]


class _Call:
    """A method for each law."""

    def __init__(self, function: Callable[..., Any], arrays: list[Array], isolation: Isolation):
        self.function, self.arrays, self.isolation = function, arrays, isolation

    def untouched(self) -> None:
        """Neither `forward` nor a rule writes to its arguments."""
        try:  # these views are read-only, as a graph's values are
            self._call(self.function, [np.broadcast_to(x, x.shape) for x in self.arrays])
            self._gradients(self.arrays)
        except ValueError as error:
            if "read-only" in str(error):
                raise AssertionError(f"{error}. Write x = x + 1, not x += 1.") from error
            raise

    def value(self) -> None:
        """Tensors give the values that plain arrays give."""
        expected = self._call(self.function, [array.copy() for array in self.arrays])
        results = self._call(self.function, _tensors(self.arrays))
        _require_close(results, expected, "A result on tensors and on arrays", AssertionError)

    def gradient(self, order: int = 1) -> None:
        """The gradient equals finite differences."""
        if any(array.size for array in self.arrays):
            check_function(self.function, self.arrays, order, is_quick=True)

    def linearity(self) -> None:
        """The gradient for g = a − b is that for a, less that for b, at any scale."""
        arrays = _as_type(self.arrays, np.float64)
        parts = [self._gradients(arrays, weigh) for weigh in (np.cos, np.sin)]
        expected = [a - b for a, b in zip(*parts, strict=True)]
        for size in (2.0**40, -(2.0**-60)):  # these show a rule that clips or rounds g
            mixed = self._gradients(arrays, lambda n, size=size: size * (np.cos(n) - np.sin(n)))
            what = f"The gradient for g = {size:.0e} (a − b), scaled back, and that for a less b's"
            _require_close([gradient / size for gradient in mixed], expected, what)

    def broadcasting(self) -> None:
        """Where operands broadcast, each one's gradient is the sum over its copies."""
        arrays = _as_type(self.arrays, np.float64)
        try:
            full = [np.array(array) for array in np.broadcast_arrays(*arrays)]
            results = (self._call(self.function, _tensors(each)) for each in (full, arrays))
            _require_close(next(results), next(results), "")
        except Exception:  # the function does not broadcast these operands, as matmul does not
            return
        summed = self._gradients(
            arrays,
            function=lambda *xs: self.function(*(x + np.zeros(full[0].shape, x.dtype) for x in xs)),
        )
        what = "The gradient of a broadcast operand and the sum over its copies"
        _require_close(self._gradients(arrays), summed, what)

    def dtype(self) -> None:
        """float32 stays float32, and float64 stays float64."""
        for dtype in (np.float32, np.float64):
            arrays = _as_type(self.arrays, dtype)
            for result in filter(tracks, self._call(self.function, _tensors(arrays))):
                if result.dtype != dtype:
                    raise AssertionError(
                        f"Operands of {dtype.__name__} gave {result.dtype}. Use Python numbers as "
                        "constants, and make new arrays with dtype=x.dtype."
                    )
            self._gradients(arrays)

    def second_order(self) -> None:
        """The rules can be differentiated, and that too equals finite differences."""
        self.gradient(order=2)

    def compiled(self) -> None:
        """`jit` gives the same values and gradients, also for data that it was not traced on."""
        step = _with_backward(self.function, np.cos)
        compiled, batches = jit(step), [self.arrays]
        others = [np.array(np.flip(x) * 0.97, x.dtype) if _is_float(x) else x for x in self.arrays]
        with suppress(ValueError):  # the function may not take them
            self._call(self.function, _tensors(others))
            batches.append(others)
        for arrays in batches:
            found, expected = (self._call(f, _tensors(arrays)) for f in (compiled, step))
            _require_close(found, expected, "A compiled and an eager result", AssertionError)

    def _call(self, function: Callable[..., Any], operands: list[Any]) -> list[Any]:
        self.isolation.rewind_generators()
        return [result for result in leaves(function(*operands)) if result is not None]

    def _gradients(
        self, arrays: list[Array], weigh: Any = np.cos, function: Any = None
    ) -> list[Array]:
        tensors = _tensors(arrays)
        self._call(_with_backward(function or self.function, weigh), tensors)
        return [
            tensor.grad.numpy() for tensor in filter(tracks, tensors) if tensor.grad is not None
        ]


def _with_backward(function: Callable[..., Any], weigh: Any) -> Callable[..., Any]:
    """`function`, also returning its gradients. The n-th element of g is `weigh(n)`."""

    def step(*operands: Any) -> Any:
        results = leaves(function(*operands))
        for first, result in enumerate(filter(tracks, results), start=1):
            result.backward(weigh(first + np.arange(result.size).reshape(result.shape)))
        return results, [operand.grad for operand in filter(tracks, operands)]

    return step


def _require_close(
    found: Sequence[Any], expected: Sequence[Any], what: str, error: Any = GradientMismatch
) -> None:
    if len(found) != len(expected):
        raise error(f"{what} differ: there are {len(found)} and {len(expected)} of them.")
    for ours, theirs in zip(map(plain, found), map(plain, expected), strict=True):
        is_close = (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if is_close and _is_float(ours):
            # Two thirds of the digits, since sums may be added in another order, and may cancel.
            allowed = np.finfo(ours.dtype).eps ** (2 / 3) * np.abs(finite(theirs)).max(initial=1)
            is_close = np.allclose(ours, theirs, 0, allowed, equal_nan=True)
        elif is_close:
            is_close = np.array_equal(ours, theirs)
        if not is_close:
            raise error(f"{what} differ:\n{ours!r}\n{theirs!r}")


def _is_float(array: Array) -> bool:
    return array.dtype.kind == "f"


def _as_type(arrays: list[Array], dtype: Any) -> list[Array]:
    return [array.astype(dtype) if _is_float(array) else array for array in arrays]


def _tensors(arrays: list[Array]) -> list[Any]:
    return [Tensor(array, True) if _is_float(array) else array for array in arrays]
