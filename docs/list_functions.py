"""Rewrite the list in functions.md from the dispatch tables."""

import re
from pathlib import Path

import numpy as np

from autonn.core.dispatch import GRADIENT_FREE, IMPLEMENTATIONS, name_of

PAGE = Path(__file__).with_name("functions.md")


def is_numpys(function):
    """The tables also hold the engine's hooks and, once they are loaded, SciPy's ufuncs."""
    namesake = np
    for name in name_of(function).split("."):
        namesake = getattr(namesake, name, None)
    return namesake == function and not isinstance(function, type)


def kind_of(function):
    if function in GRADIENT_FREE:
        return "no gradient to lose"
    if isinstance(function, np.ufunc) and not function.signature:
        return "ufuncs"
    if name_of(function).startswith("linalg."):
        return "linear algebra"
    if name_of(function).startswith("fft."):
        return "Fourier transforms"
    return "methods of ufuncs" if hasattr(function, "__self__") else "other functions"


def updated_page():
    kinds = ["ufuncs", "methods of ufuncs", "other functions", "linear algebra"]
    rows = {kind: [] for kind in [*kinds, "Fourier transforms", "no gradient to lose"]}
    for function in filter(is_numpys, {*IMPLEMENTATIONS, *GRADIENT_FREE}):
        rows[kind_of(function)].append(f"`{name_of(function)}`")
    table = "".join(f"| {kind} | {' '.join(sorted(names))} |\n" for kind, names in rows.items())
    pattern = r"(?<=\| Kind \| After `np.` \|\n\|---\|---\|\n)(\|.*\n)*"
    return re.sub(pattern, table, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(updated_page(), encoding="utf-8")
