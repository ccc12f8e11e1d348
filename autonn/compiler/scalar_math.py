"""Elementwise functions in machine code, by NumPy's names and with its NaN, inf and −0.0.

exp, log and tanh are polynomials after a reduction of range, so that they vectorise.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.builder import Vector, element_type


class Format(NamedTuple):
    integer: str  # the integer type of the same width
    fraction_bits: int
    bias: int
    exp_terms: int  # the series are cut where the next term is lost in rounding
    log_terms: int
    exp_limit: float  # past ± this, exp is inf or 0
    ln2: tuple[float, float]  # in two parts; the first is short, so its multiples are exact


FORMATS = {
    "float": Format("i32", 23, 127, 5, 4, 105.0, (0.693359375, -2.1219444005469057e-4)),
    "double": Format("i64", 52, 1023, 11, 10, 750.0, (0.6931471803691238, 1.9082149292705877e-10)),
}


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _at_most(x: Vector, limit: Vector | float) -> Vector:
    return x.where(x.compare("ule", limit), limit)  # "unordered or", so that NaN stays


def _at_least(x: Vector, limit: Vector | float) -> Vector:
    return x.where(x.compare("uge", limit), limit)


@functools.cache
def _exp_coefficients(count: int) -> list[Any]:
    """(exp(r) − 1 − r) / r² for |r| ≤ ln 2 / 2. Cutting its Chebyshev series saves a term."""
    taylor = np.polynomial.Polynomial([1 / math.factorial(k) for k in range(2, 20)])
    half_range = math.log(2) / 2
    series = taylor.convert([-half_range, half_range], np.polynomial.Chebyshev)
    return series.truncate(count).convert(kind=np.polynomial.Polynomial).coef.tolist()


def _split_exp(x: Vector, offset: int) -> tuple[Vector, Vector]:
    """For exp(x) = 2**n * (1 + p): an integer whose low bits are n + offset, and the small p."""
    form = FORMATS[x.element]
    # Adding so large a number rounds to an integer, and leaves that integer in the low bits.
    large = 1.5 * 2.0**form.fraction_bits + offset
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), large)
    n, rest = shifted - large, x
    for part in form.ln2:
        rest = n.intrinsic("fmuladd", -part, rest)
    series = _polynomial(rest, _exp_coefficients(form.exp_terms))
    return shifted.cast("bitcast", form.integer), series.intrinsic("fmuladd", rest * rest, rest)


def exp(x: Vector) -> Vector:
    form = FORMATS[x.element]
    bits, p = _split_exp(_at_least(_at_most(x, form.exp_limit), -form.exp_limit), 2 * form.bias)
    # 2**n may be out of range when the result is not, so it comes in two halves. Shifting a
    # biased exponent into its field makes a power of two.
    half = bits.binary("lshr", 1).binary("shl", form.fraction_bits)
    rest = bits.binary("shl", form.fraction_bits) - half
    first, second = half.cast("bitcast", x.element), rest.cast("bitcast", x.element)
    return p.intrinsic("fmuladd", first, first) * second


def tanh(x: Vector) -> Vector:
    """e / (e + 2), where e = exp(2|x|) − 1 is formed without cancellation."""
    form = FORMATS[x.element]
    bits, p = _split_exp(2.0 * _at_most(x.intrinsic("fabs"), 20.0), form.bias)
    scale = bits.binary("shl", form.fraction_bits).cast("bitcast", x.element)
    e = p.intrinsic("fmuladd", scale, scale - 1.0)
    return (e / (e + 2.0)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    """With x = 2**n * (1 + f) and s = f / (2 + f), log(1 + f) is 2s + 2s³/3 + 2s⁵/5 + ..."""
    form = FORMATS[x.element]
    is_denormal = x.compare("olt", 2.0 ** (1 - form.bias))
    bits = (x * 2.0**form.fraction_bits).where(is_denormal, x).cast("bitcast", form.integer)
    lowest = x.like(math.sqrt(0.5)).cast("bitcast", form.integer)
    n = (bits - lowest).binary("ashr", form.fraction_bits)
    f = (bits - n.binary("shl", form.fraction_bits)).cast("bitcast", x.element) - 1.0
    count = (n - form.fraction_bits).where(is_denormal, n).cast("trunc", "i32")
    count = count.cast("sitofp", x.element)
    s = f / (2.0 + f)
    tail = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    small = f - (s * (f - tail) - count * form.ln2[1])  # 2s is f − sf, and f is exact
    result = count.intrinsic("fmuladd", form.ln2[0], small)
    result = result.where(x.compare("olt", math.inf), x).where(x.compare("une", 0.0), -math.inf)
    return result.where(x.compare("uge", 0.0), math.nan)


def _extreme(predicate: str) -> Callable[[Vector, Vector], Vector]:
    """maximum or minimum: the second operand in a tie, and NaN if either is."""
    return lambda a, b: a.where(a.compare(predicate, b), b).where(b.compare("ord", b), b)


def _sign(x: Vector) -> Vector:
    unit = x.like(1.0).intrinsic("copysign", x)
    return unit.where(x.compare("one", 0.0), x.intrinsic("fabs"))


def _comparison(predicate: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.compare(predicate, b)


FLOAT_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": lambda x: x.derive(f"fneg {x}"),
    "square": lambda x: x * x,
    "absolute": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "sign": _sign,
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "maximum": _extreme("ugt"),
    "minimum": _extreme("ult"),
    "less": _comparison("olt"),
    "less_equal": _comparison("ole"),
    "greater": _comparison("ogt"),
    "greater_equal": _comparison("oge"),
    "equal": _comparison("oeq"),
    "not_equal": _comparison("une"),
}

LOGIC_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "bitwise_and": lambda a, b: a.binary("and", b),
    "bitwise_or": lambda a, b: a.binary("or", b),
    "invert": lambda x: x.binary("xor", 1),
}

FUNCTIONS = FLOAT_FUNCTIONS | LOGIC_FUNCTIONS | {"where": lambda mask, a, b: a.where(mask, b)}


def convert(x: Vector, source: np.dtype[Any], target: np.dtype[Any]) -> Vector:
    """`x` as a boolean, as a float, or unchanged."""
    if source == target:
        return x
    if target.kind == "b":
        return x.compare("une" if source.kind == "f" else "ne", 0)
    if source.kind == "f":
        instruction = "fpext" if target.itemsize > source.itemsize else "fptrunc"
    else:
        instruction = "sitofp" if source.kind == "i" else "uitofp"
    return x.cast(instruction, element_type(target))
