"""Writing terms as text and as LaTeX."""

import re
import unicodedata
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from autonn.viz.equations.terms import Call, Term, is_number
from autonn.viz.graph.names import Name
from autonn.viz.graph.summaries import number, printable

_HAT = "\N{COMBINING CIRCUMFLEX ACCENT}"

# How tightly each kind of term binds. A product of matrices is bracketed among other products.
SUM, NEGATIVE, PRODUCT, MATRIX_PRODUCT, POWER, ATOM = range(6)

# Each has its binding, then its form in text and in LaTeX.
_INFIX = {
    "add": (SUM, " + ", " + "),
    "subtract": (SUM, " − ", " - "),
    "multiply": (PRODUCT, " ⊙ ", r" \odot "),
    "scale": (PRODUCT, " · ", r" \cdot "),
    "divide": (PRODUCT, " / ", " / "),
    "matmul": (MATRIX_PRODUCT, " ", r" \, "),
}
# In square brackets, a condition is 1 where it holds and 0 elsewhere.
_CONDITIONS = {
    "less": ("<", "<"),
    "less_equal": ("≤", r"\le"),
    "greater": (">", ">"),
    "greater_equal": ("≥", r"\ge"),
    "equal": ("=", "="),
    "not_equal": ("≠", r"\ne"),
    "bitwise_and": ("and", r"\land"),
    "bitwise_or": ("or", r"\lor"),
}


class Text:
    """Plain Unicode. `Latex` overrides what differs."""

    column = 0
    functions: ClassVar[dict[str, str]] = {"sigmoid": "σ", "sigmoid′": "σ′"}

    def __call__(self, term: Term, binding: int = SUM) -> str:
        """`term`, in brackets if it binds less tightly than `binding`."""
        text, own = self._call(term) if isinstance(term, Call) else self._simple(term)
        return text if own >= binding else f"({text})"

    def _call(self, call: Call) -> tuple[str, int]:
        name, args = call.function, call.args
        if not call.options and len(args) == 2:
            if name in _INFIX:
                return self._infix(name, *args)
            if name in _CONDITIONS:
                return f"[{self(args[0])} {_CONDITIONS[name][self.column]} {self(args[1])}]", ATOM
            if name == "power":
                return self.power(self(args[0], ATOM), args[1]), POWER
            if name == "index":
                parts = args[1] if type(args[1]) is tuple and args[1] else [args[1]]
                return f"{self(args[0], ATOM)}[{', '.join(map(self, parts))}]", ATOM
        if not call.options and len(args) == 1:
            if name == "negative":
                return self.signed("−") + self(args[0], PRODUCT), NEGATIVE
            if name == "T":
                return self(args[0], ATOM) + ("ᵀ", r"^\top")[self.column], POWER
        options = [
            f"{self.literal(key)}={self(value)}"
            for key, value in call.options.items()
            if not (key == "keepdims" and value is False)
        ]
        function = self.functions.get(name) or self.literal(name)
        return f"{function}({', '.join([*map(self, args), *options])})", ATOM

    def _infix(self, name: str, left: Term, right: Term) -> tuple[str, int]:
        if name == "add" and isinstance(right, Call) and right.function == "negative":
            name, right = "subtract", right.args[0]
        if name == "add" and is_number(right) and right < 0:
            name, right = "subtract", -right
        binding, *signs = _INFIX[name]

        def side(term: Term, least: int) -> str:
            is_matrix_product = isinstance(term, Call) and term.function == "matmul"
            return self(term, POWER if is_matrix_product and binding == PRODUCT else least)

        is_associative = isinstance(right, Call) and {name, right.function} <= {"multiply", "scale"}
        right_binding = binding if is_associative else max(binding + 1, PRODUCT)
        return side(left, binding) + signs[self.column] + side(right, right_binding), binding

    def _simple(self, term: Term) -> tuple[str, int]:
        if isinstance(term, Name):
            return self.name(term), ATOM
        if is_number(term) and np.asarray(term).dtype.kind in "fiu":
            return self._number(np.asarray(term)[()])
        if isinstance(term, np.ndarray):
            return self(term.tolist()), ATOM
        if isinstance(term, list):
            return f"[{', '.join(map(self, term))}]", ATOM
        if isinstance(term, tuple):
            return f"({', '.join(map(self, term))}{',' * (len(term) == 1)})", ATOM
        if isinstance(term, slice):
            bounds = ["" if x is None else self(x) for x in (term.start, term.stop, term.step)]
            return ("{:}" if self.column else ":").join(bounds[: 3 if bounds[2] else 2]), ATOM
        if isinstance(term, type):
            term = term.__name__
        text = repr(term) if isinstance(term, str) else "..." if term is ... else str(term)
        return self.literal(text), ATOM

    def _number(self, x: Any) -> tuple[str, int]:
        digits = number(float(str(x)), 10)  # through text, so that a float32's 0.1 stays 0.1
        if len(digits) > 6 and np.isfinite(x):
            ratio = Fraction(float(x)).limit_denominator(10**6)
            if abs(ratio.numerator) < 1000 and x.dtype.type(float(ratio)) == x:
                sign = self.signed("−") * int(x < 0)
                text = sign + self.fraction(abs(ratio.numerator), ratio.denominator)
                return text, NEGATIVE if x < 0 else PRODUCT
        return self.signed(digits), NEGATIVE if x < 0 else PRODUCT if "e" in digits else ATOM

    def name(self, name: Name) -> str:
        base = self.literal(name.base)
        is_plain = re.fullmatch(rf"[^\W\d][\w.{_HAT}]*", base)
        return str(name._replace(base=base if is_plain else f"“{base}”"))

    def literal(self, text: str) -> str:
        return printable(text)

    def signed(self, digits: str) -> str:
        return digits

    def fraction(self, above: int, below: int) -> str:
        return f"{above}/{below}"

    def power(self, base: str, exponent: Term) -> str:
        text = self(exponent, ATOM)
        return base + {"2": "²", "3": "³"}.get(text, f"^{text}")


_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
# All in maths mode, where TeX and the notebooks' MathJax agree on how to escape.
_ESCAPES = {
    **{c: f"\\{c}" for c in "#$%&_{} "},
    **{c: f"{{{c}}}" for c in "<>|:;,=+*/[]!?"},
    **{c: f"\\text{{{c}}}" for c in "-'`"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # TeX uses the Latin shapes
    **{c: f"{{}}_{unicodedata.normalize('NFKC', c)}" for c in "₀₁₂₃₄₅₆₇₈₉₊ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ"},
    **{c: f"{{}}^{unicodedata.normalize('NFKC', c)}" for c in "⁰¹²³⁴⁵⁶⁷⁸⁹⁺ⁱˡⁿᵀ"},
    **{
        unicodedata.lookup(
            f"GREEK {'SMALL' if letter.islower() else 'CAPITAL'} LETTER "
            + letter.upper().replace("LAMBDA", "LAMDA")
        ): f"{{\\{letter}}}"
        for letter in _GREEK.split()
    },
    '"': r'\texttt{"}', "\\": r"{\backslash}", "^": r"{\hat{\ }}", "~": r"{\sim}",
    "\n": r"{\hookleftarrow}", "×": r"{\times}", "∇": r"{\nabla}", "∂": r"{\partial}",
    "′": r"{}^\prime", "−": "{-}", "ς": r"{\varsigma}", "…": r"{\ldots}",
    "ℓ": r"{\ell}", "ϵ": r"{\epsilon}", "ϕ": r"{\phi}", "ϑ": r"{\vartheta}", "ħ": r"{\hbar}",
    "₋": "{}_-", "⁻": "{}^-",
}  # fmt: skip


class Latex(Text):
    column = 1
    functions: ClassVar[dict[str, str]] = {
        "sigmoid": r"\sigma",
        "sigmoid′": r"\sigma'",
        "Σ": r"\textstyle\sum",
        "Σ_rows": r"\textstyle\sum_\text{rows}",
    }

    def name(self, name: Name) -> str:
        base, digits = name.base, str(name.number or "")
        if not digits and (numbered := re.fullmatch(r"([^\W\d_])([1-9][0-9]*)", base)):
            base, digits = numbered.groups()
        text = self.literal(base) if len(base) > 1 else self._escaped(base)
        if base[1:] == _HAT:
            text = rf"\hat{{{self._escaped(base[0])}}}"
        return r"\nabla " * bool(name.prefix) + text + (f"_{{{digits}}}" if digits else "")

    def _escaped(self, text: str) -> str:
        text = "\n".join(map(printable, text.split("\n")))
        return "".join(_ESCAPES.get(c, c if c.isascii() else f"\\text{{{c}}}") for c in text)

    def literal(self, text: str) -> str:
        return f"\\mathrm{{{self._escaped(text)}}}"

    def signed(self, digits: str) -> str:
        digits = re.sub(r"e(.*)", r" \\cdot 10^{\1}", digits.replace("−", "-"))
        return digits.replace("inf", r"\infty").replace("NaN", r"\mathrm{NaN}")

    def fraction(self, above: int, below: int) -> str:
        return f"\\tfrac{{{above}}}{{{below}}}"

    def power(self, base: str, exponent: Term) -> str:
        return f"{base}^{{{self(exponent)}}}"


as_text, as_latex = Text(), Latex()
