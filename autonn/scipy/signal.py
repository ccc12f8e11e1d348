"""Convolution and correlation from `scipy.signal`, on tensors.

>>> from autonn.scipy import signal
>>> an.grad(lambda kernel: signal.convolve([1.0, 2.0, 4.0], kernel, "valid").sum())(np.ones(2))
array([6., 3.])
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from autonn.core.op import Op
from autonn.core.types import Array, Operand, Value
from autonn.ops.complex_numbers import conj
from autonn.ops.compose import number_or_operand, operand, traceable
from autonn.ops.elementwise import cast

_BOUNDARIES = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def __getattr__(name: str) -> Any:
    return getattr(scipy.signal, name)


@traceable
def _convolution(signal: Array, kernel: Array, mode: str, method: str) -> Array:
    """In mode "valid", the signal is the larger of the two."""
    is_finite = np.isfinite(signal).all() and np.isfinite(kernel).all()
    # Through an FFT, one NaN would spread to every element.
    method = "direct" if method == "auto" and not is_finite else method
    return scipy.signal.convolve(signal, kernel, mode, method)


def _signal_rule(g: Value, out: Value, signal: Value, kernel: Value, mode: str, method: str) -> Any:
    return _convolve(g, np.flip(kernel), mode="valid" if mode == "full" else "full", method=method)


def _kernel_rule(g: Value, out: Value, signal: Value, kernel: Value, mode: str, method: str) -> Any:
    larger, smaller = (g, np.flip(signal)) if mode == "full" else (np.flip(signal), g)
    return _convolve(larger, smaller, mode="valid", method=method)


_convolve: Op = Op("convolve", _convolution, _signal_rule, _kernel_rule, complex="holomorphic")


def convolve(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Value:
    """The convolution of two arrays with the same number of axes."""
    signal, kernel = _pair(in1, in2, mode)
    if signal.ndim == 0:
        return signal * kernel
    if mode == "valid":
        if not all(np.greater_equal(signal.shape, kernel.shape)):
            signal, kernel = kernel, signal
        return _convolve(signal, kernel, mode="valid", method=method)
    full = _convolve(signal, kernel, mode="full", method=method)
    starts = [(size - 1) // 2 for size in kernel.shape]
    return _cropped(full, starts, signal) if mode == "same" else full


def correlate(in1: Operand, in2: Operand, mode: str = "full", method: str = "auto") -> Value:
    """The cross-correlation of two arrays with the same number of axes."""
    return convolve(in1, conj(np.flip(operand(in2))), mode, method)


def convolve2d(
    in1: Operand, in2: Operand, mode: str = "full", boundary: str = "fill", fillvalue: Operand = 0
) -> Value:
    """The convolution of two matrices. `boundary` says what lies beyond the edges of the first."""
    image, kernel = _pair(in1, in2, mode)
    starts = [(size - 1) // 2 for size in kernel.shape]
    return _in_two_dimensions(image, kernel, mode, boundary, fillvalue, starts)


def correlate2d(
    in1: Operand, in2: Operand, mode: str = "full", boundary: str = "fill", fillvalue: Operand = 0
) -> Value:
    """The cross-correlation of two matrices, with the options of `convolve2d`."""
    image, kernel = _pair(in1, in2, mode)
    starts = [size // 2 for size in kernel.shape]  # SciPy centres an even kernel differently here
    result = _in_two_dimensions(image, conj(np.flip(kernel)), mode, boundary, fillvalue, starts)
    # Of complex inputs, SciPy conjugates the smaller one in this mode, and not the second.
    return conj(result) if mode == "valid" and kernel.size > image.size else result


def _in_two_dimensions(
    image: Value, kernel: Value, mode: str, boundary: str, fillvalue: Any, starts: list[int]
) -> Value:
    if image.ndim != 2:
        raise ValueError(f"Both inputs must be matrices, but they have {image.ndim} axes.")
    if boundary not in ("fill", "pad", *_BOUNDARIES):
        raise ValueError(f"boundary is 'fill', 'wrap' or 'symm', not {boundary!r}.")
    if mode == "valid":
        return convolve(image, kernel, mode)
    widths = [(size - 1, size - 1) for size in kernel.shape]
    if boundary in _BOUNDARIES:
        padded = np.pad(image, widths, _BOUNDARIES[boundary])  # type: ignore[call-overload]
    else:
        is_inside = np.pad(np.ones(image.shape, bool), widths)
        padded = np.where(is_inside, np.pad(image, widths), number_or_operand(fillvalue))
    full = convolve(padded, kernel, "valid")
    return _cropped(full, starts, image) if mode == "same" else full


def _pair(in1: Operand, in2: Operand, mode: str) -> tuple[Value, Value]:
    first, second = operand(in1), operand(in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode is 'full', 'same' or 'valid', not {mode!r}.")
    if first.ndim != second.ndim:
        raise ValueError(f"Shapes {first.shape} and {second.shape} must have as many axes.")
    dtype = np.result_type(first.dtype, second.dtype)
    return cast(first, dtype), cast(second, dtype)


def _cropped(full: Value, starts: list[int], like: Value) -> Value:
    pairs = zip(starts, like.shape, strict=True)
    return full[tuple(slice(start, start + size) for start, size in pairs)]
