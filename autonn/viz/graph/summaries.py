"""Arrays, numbers and names in a few characters."""

import cmath

import numpy as np

from autonn.core.types import Array

MOST_SHOWN = 4  # along each axis


def number(x: complex, digits: int = 3) -> str:
    """To `digits` digits, but whole where that is no longer than the exponent: 143, not 1.4e2."""
    if isinstance(x, complex | np.complexfloating):
        return f"{number(x.real, digits)}{'−' if x.imag < 0 else '+'}{number(abs(x.imag), digits)}i"
    x = float(x) + 0.0  # the sum turns −0 into 0
    text = f"{x:.{digits}g}"
    if "e+" in text and abs(x) < 10**6:
        text = f"{x:.0f}"
    text = text.replace("e+0", "e").replace("e-0", "e-").replace("e+", "e")
    return text.replace("-", "−").replace("nan", "NaN")


def printable(text: str) -> str:
    """With an escape such as \\n for each character that would not show."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shape_text(value: Array) -> str:
    """One size alone would read as a value, so a vector's is in brackets."""
    return f"({value.size},)" if value.ndim == 1 else "×".join(map(str, value.shape))


def is_small(array: Array) -> bool:
    """Whether to show it whole."""
    return array.ndim <= 2 and array.size > 0 and max(array.shape, default=1) <= MOST_SHOWN


def joined(arrays: list[Array]) -> Array:
    return np.concatenate(arrays or [np.empty(0)], axis=None)


def is_finite(value: Array) -> bool:
    return cmath.isfinite(value) if np.ndim(value) == 0 else bool(np.isfinite(value).all())


def real(array: Array) -> Array:
    """Complex numbers have no order, so they are summarised by their moduli."""
    return np.abs(array) if array.dtype.kind == "c" else array


def flaws_text(value: Array) -> str:
    """Such as "2 NaN, 1 inf". It is empty where all is finite."""
    if is_finite(value):
        return ""
    value = real(value)
    counts = {"NaN": np.isnan(value), "inf": value == np.inf, "−inf": value == -np.inf}
    return ", ".join(f"{where.sum():,} {flaw}" for flaw, where in counts.items() if where.any())


def range_text(value: Array, digits: int = 3) -> str:
    """The range of the finite elements. It is empty where there are none."""
    if value.dtype.kind == "c":
        return (moduli := range_text(real(value), digits)) and f"|·| {moduli}"
    finite = value if is_finite(value) else value[np.isfinite(value)]
    if finite.size == 0:
        return "" if value.size else "empty"
    low, high = number(finite.min(), digits), number(finite.max(), digits)
    return low if low == high else f"{low} … {high}"
