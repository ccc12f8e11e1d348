"""What a check returns or raises."""

from dataclasses import dataclass
from typing import NamedTuple


class GradientMismatch(AssertionError):
    """Two ways of computing a gradient disagree by more than rounding can explain."""


class NotFiniteAtKink(GradientMismatch):
    """A gradient is NaN or inf at a kink, as the textbook rule of a norm is at 0."""


class Inconclusive(AssertionError):
    """The numbers cannot tell whether a gradient is right, which is not a pass."""


@dataclass(frozen=True, repr=False)
class Report:
    """What `gradcheck` found to be right."""

    order: int
    checked: list[tuple[str, tuple[int, ...]]]  # the name and shape of each input and parameter
    kinks: dict[str, int]  # for each op that has some
    faint: int  # elements that agree only as far as can be told beside much larger ones
    by_ops: int  # elements that rest on the check of each op alone
    constants: list[str]

    def __repr__(self) -> str:
        what = "The gradient agrees"
        if self.order > 1:
            what = f"Derivatives up to order {self.order} agree"
        width = max(len(name) for name, _ in self.checked)
        lines = [f"{what} with finite differences."]
        lines += [f"  {name:{width}}  {shape}" for name, shape in self.checked]
        kinks = ", ".join(f"{count:,} in {name}" for name, count in self.kinks.items())
        notes = {
            "Held constant": ", ".join(self.constants),
            "At a kink, and judged by the slopes on both sides": kinks,
            "Elements too faint to check beside the others": self.faint,
            "Elements that only the check of each op could decide": self.by_ops,
        }
        return "\n".join(lines + [f"{label}: {note}" for label, note in notes.items() if note])


class Comparison(NamedTuple):
    """The engine against another method. Errors are relative to the size of the gradient."""

    error: float
    agrees: bool
    compared: int  # elements

    def __str__(self) -> str:
        return f"{self.error:.0e}" if self.compared else "-"


class Row(NamedTuple):
    layer: int
    quantity: str
    shape: tuple[int, ...]
    largest: tuple[float, float, float]  # one element, by the engine and by the two other methods
    equations: Comparison
    differences: Comparison

    @property
    def agrees(self) -> bool:
        return self.equations.agrees and self.differences.agrees

    @property
    def verdict(self) -> str:
        if not self.agrees:
            return "MISMATCH"
        return "ok" if self.equations.error <= 1e-6 else "unclear"


@dataclass(frozen=True, repr=False)
class Table:
    """The result of `check_equations`. Print it, or read its `rows`."""

    rows: list[Row]
    notes: list[str]

    def __repr__(self) -> str:
        headings = ["layer", "", "shape", "engine", "equations", "differences"]
        cells = [[*headings, "vs eq.", "vs diff.", ""]] + [
            [
                str(row.layer),
                row.quantity,
                "×".join(map(str, row.shape)),
                *(f"{number:.5e}" if number == number else "-" for number in row.largest),
                str(row.equations),
                str(row.differences),
                row.verdict,
            ]
            for row in self.rows
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, line, widths)).rstrip() for line in cells]
        return "\n".join(lines + self.notes)
