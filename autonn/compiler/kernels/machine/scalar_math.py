"""Elementwise functions in machine code, by NumPy's names and with its NaN, inf and −0.0.

exp, log and their relatives are polynomials after a reduction of range, so that they vectorise.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autonn.compiler.kernels.graph import DType, Value
from autonn.compiler.kernels.machine.builder import Variable, Vector, element_type

Functions = dict[str, Callable[..., Vector]]


class Format(NamedTuple):
    integer: str  # the integer type of the same width
    fraction_bits: int
    bias: int
    log_terms: int  # the series is cut where the next term is lost in rounding
    wave_terms: int
    exp_limit: float  # past ± this, exp is inf or 0
    ln2: tuple[float, float]  # in two parts; the first is short, so its multiples are exact


FORMATS = {
    "float": Format("i32", 23, 127, 4, 11, 105.0, (0.693359375, -2.1219444005469057e-4)),
    "double": Format("i64", 52, 1023, 10, 18, 750.0, (0.6931471803691238, 1.9082149292705877e-10)),
}

# π/2 in parts, of which all but the last are short, so that their multiples are exact.
HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32)

# (exp(r) − 1 − r) / r² for |r| ≤ ln 2 / 2: its Chebyshev series, which needs a term less than
# Taylor's, cut off and multiplied out.
EXP_SERIES = {
    "float": (0.5, 0.16666576, 0.041666467, 0.008363175, 0.0013933644),
    "double": (
        0.5, 0.16666666666666669, 0.04166666666666668, 0.008333333333326136,
        0.0013888888888879075, 0.0001984126987480218, 2.480158733642268e-05,
        2.755725542387983e-06, 2.755726330017863e-07, 2.5105207064644226e-08,
        2.0918129886599284e-09,
    ),
}  # fmt: skip


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def at_most(x: Vector, limit: Vector | float) -> Vector:
    return x.where(x.compare("ule", limit), limit)  # "unordered or", so that NaN stays


def at_least(x: Vector, limit: Vector | float) -> Vector:
    return x.where(x.compare("uge", limit), limit)


def _split_exp(x: Vector, offset: int) -> tuple[Vector, Vector]:
    """For exp(x) = 2**n * (1 + p): an integer whose low bits are n + offset, and the small p."""
    form = FORMATS[x.element]
    # Adding so large a number rounds to an integer, and leaves that integer in the low bits.
    large = 1.5 * 2.0**form.fraction_bits + offset
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), large)
    n, rest = shifted - large, x
    for part in form.ln2:
        rest = n.intrinsic("fmuladd", -part, rest)
    series = _polynomial(rest, EXP_SERIES[x.element])
    return shifted.cast("bitcast", form.integer), series.intrinsic("fmuladd", rest * rest, rest)


def exp(x: Vector) -> Vector:
    form = FORMATS[x.element]
    bits, p = _split_exp(at_least(at_most(x, form.exp_limit), -form.exp_limit), 2 * form.bias)
    # 2**n may be out of range when the result is not, so it comes in two halves. Shifting a
    # biased exponent into its field makes a power of two.
    half = bits.binary("lshr", 1).binary("shl", form.fraction_bits)
    rest = bits.binary("shl", form.fraction_bits) - half
    first, second = half.cast("bitcast", x.element), rest.cast("bitcast", x.element)
    return p.intrinsic("fmuladd", first, first) * second


def _near_expm1(x: Vector) -> Vector:
    """exp(x) − 1, for |x| ≤ 40."""
    form = FORMATS[x.element]
    bits, p = _split_exp(x, form.bias)
    scale = bits.binary("shl", form.fraction_bits).cast("bitcast", x.element)
    return p.intrinsic("fmuladd", scale, scale - 1.0)


def tanh(x: Vector) -> Vector:
    """e / (e + 2), where e = exp(2|x|) − 1 is formed without cancellation."""
    e = _near_expm1(2.0 * at_most(x.intrinsic("fabs"), 20.0))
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


def expm1(x: Vector) -> Vector:
    """2**n * p + (2**n − 1), which does not cancel. Far from 0, the 1 hardly matters."""
    result = _near_expm1(at_least(at_most(x, 40.0), -40.0)).intrinsic("copysign", x)
    return result.where(x.compare("ule", 40.0), exp(x))


def log1p(x: Vector) -> Vector:
    """log(1 + x), corrected for what the sum lost in rounding."""
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total
    is_ordinary = total.compare("ogt", 0.0).binary("and", total.compare("olt", math.inf))
    return (log(total) + lost.where(is_ordinary, 0.0)).where(total.compare("une", 1.0), x)


def logaddexp(a: Vector, b: Vector) -> Vector:
    """The larger one, plus what the smaller adds. Two equal infinities are no distance apart."""
    distance = (a - b).intrinsic("fabs").where(a.compare("une", b), 0.0)
    return at_least(a, b) + log1p(exp(-1.0 * distance))


def _extreme(predicate: str) -> Callable[[Vector, Vector], Vector]:
    """maximum or minimum: the second operand in a tie, and NaN if either is."""
    return lambda a, b: a.where(a.compare(predicate, b), b).where(b.compare("ord", b), b)


def _sign(x: Vector) -> Vector:
    unit = x.like(1.0).intrinsic("copysign", x)
    return unit.where(x.compare("one", 0.0), x.intrinsic("fabs"))


def _intrinsic(name: str) -> Callable[..., Vector]:
    return lambda x, *others: x.intrinsic(name, *others)


def _binary(instruction: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.binary(instruction, b)


def _comparisons(prefix: str, equal: str, not_equal: str) -> Functions:
    predicates = {"equal": equal, "not_equal": not_equal}
    for name, letter in (("less", "l"), ("greater", "g")):
        predicates |= {name: f"{prefix}{letter}t", f"{name}_equal": f"{prefix}{letter}e"}
    return {name: lambda a, b, p=p: a.compare(p, b) for name, p in predicates.items()}


def _library(name: str) -> Callable[..., Vector]:
    """The C library's function, one lane at a time."""

    def function(*operands: Vector) -> Vector:
        code, element, lanes = operands[0].code, operands[0].element, operands[0].lanes
        places = [code.allocate(operand.type) for operand in operands]
        for operand, place in zip(operands, places, strict=True):
            code.store(operand, place)
        with code.loop(lanes) as lane:
            pointers = [code.address(place, element, lane) for place in places]
            first, *others = (code.load(pointer, element, 1) for pointer in pointers)
            code.store(first.intrinsic(name, *others), pointers[0])
        return code.load(places[0], element, lanes)

    return function


def _wave(name: str, quarter_turns: int) -> Callable[[Vector], Vector]:
    """sin or cos. With x = nπ/2 + r, it is ±sin r or ±cos r, by Taylor's series."""

    def function(x: Vector) -> Vector:
        form, rest, large = FORMATS[x.element], x.cast("fpext", "double"), 1.5 * 2.0**52
        shifted = rest.intrinsic("fmuladd", 2 / math.pi, large)
        for part in HALF_PI:
            rest = (shifted - large).intrinsic("fmuladd", -part, rest)
        r = rest.cast("fptrunc", x.element)
        series = [(-1) ** (k // 2) / math.factorial(k) for k in range(2, form.wave_terms)]
        sine = (r * r * _polynomial(r * r, series[1::2])).intrinsic("fmuladd", r, r)
        cosine = (r * r).intrinsic("fmuladd", _polynomial(r * r, series[::2]), 1.0)
        n = shifted.cast("bitcast", "i64").cast("trunc", form.integer) + quarter_turns
        y = cosine.where(n.binary("and", 1).compare("ne", 0), sine.where(x.compare("une", 0.0), x))
        result = Variable((-1.0 * y).where(n.binary("and", 2).compare("ne", 0), y))
        is_far = x.intrinsic("fabs").compare("ugt", 1e6)  # where n times a part is no longer exact
        with x.code.when(is_far.any()):
            result.set(_library(name)(x).where(is_far, result.get()))
        return result.get()

    return function


_ARITHMETIC: Functions = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "square": lambda x: x * x,
    "positive": lambda x: x,
}

FLOAT_FUNCTIONS: Functions = {
    **_ARITHMETIC,
    **_comparisons("o", "oeq", "une"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    **{function.__name__: function for function in (exp, expm1, log, log1p, logaddexp, tanh)},
    "sin": _wave("sin", 0),
    "cos": _wave("cos", 1),
    "power": _library("pow"),
    "divide": operator.truediv,
    "reciprocal": lambda x: 1.0 / x,
    "negative": lambda x: x.derive(f"fneg {x}"),
    "absolute": _intrinsic("fabs"),
    "sign": _sign,
    "maximum": _extreme("ugt"),
    "minimum": _extreme("ult"),
    "isnan": lambda x: x.compare("uno", x),
    "isinf": lambda x: x.intrinsic("fabs").compare("oeq", math.inf),
    "isfinite": lambda x: x.intrinsic("fabs").compare("olt", math.inf),
}


def _whole_number_functions(sign: str) -> Functions:
    """What booleans and integers share. `sign` is "s" for signed ones, and else "u"."""
    return {
        **_comparisons(sign, "eq", "ne"),
        **{f"bitwise_{name}": _binary(name) for name in ("and", "or", "xor")},
        "invert": lambda x: x.binary("xor", -1),
        "maximum": _intrinsic(f"{sign}max"),
        "minimum": _intrinsic(f"{sign}min"),
    }


_FUNCTIONS: dict[str, Functions] = {
    "f": FLOAT_FUNCTIONS,
    "i": _whole_number_functions("s") | _ARITHMETIC | {"negative": lambda x: 0 - x},
    "u": _whole_number_functions("u") | _ARITHMETIC,
    "b": {
        **_whole_number_functions("u"),
        **{f"logical_{name}": _binary(name) for name in ("and", "or", "xor")},
        "logical_not": lambda x: x.binary("xor", 1),
        "add": _binary("or"),
        "multiply": _binary("and"),
    },
}

UFUNCS = sorted({name for functions in _FUNCTIONS.values() for name in functions})

# About how long one vector takes. Any other function takes half a cycle.
CYCLES = {"divide": 4, "reciprocal": 4, "sqrt": 5, "exp": 8, "tanh": 10, "log": 12, "log1p": 16}
CYCLES |= {"expm1": 16, "sin": 16, "cos": 16, "logaddexp": 24, "power": 200}


def functions_for(dtype: DType) -> Functions:
    return {} if dtype.char in "eg" else _FUNCTIONS.get(dtype.kind, {})


def evaluate(value: Value, operands: list[Vector]) -> Vector:
    """The map `value`, of the vectors that hold its operands."""
    source = value.operands[0].dtype
    if value.detail == "convert":
        return _convert(operands[0], source, value.dtype)
    if value.detail == "where":
        return operands[1].where(operands[0], operands[2])
    return functions_for(source)[value.detail](*operands)


def _convert(x: Vector, source: DType, target: DType) -> Vector:
    element, is_wider = element_type(target), target.itemsize >= source.itemsize
    if source == target:
        return x
    if target.kind == "b":
        return x.compare("une" if source.kind == "f" else "ne", 0)
    if target.kind == "f" and source.kind == "f":
        return x.cast("fpext" if is_wider else "fptrunc", element)
    if target.kind == "f":
        return x.cast("sitofp" if source.kind == "i" else "uitofp", element)
    if source.kind == "f":  # out of range, whatever the processor makes of it, as in NumPy
        return x.derive(f"freeze {x.cast('fptosi', element)}", element)
    return x.cast(("sext" if source.kind == "i" else "zext") if is_wider else "trunc", element)
