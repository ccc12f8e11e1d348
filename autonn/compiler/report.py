"""The text of `.report()`."""

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from autonn.core.helpers import counted


class Compiled(Protocol):
    steps: list[tuple[str, str]]  # where each runs, and what it does
    native_calls: int


def describe(
    name: str, traces: Counter[str], plain_calls: Counter[str], latest: Compiled | None
) -> str:
    """`traces` and `plain_calls` are counted by their reasons."""
    lines = [f"{name}: traced {_times(traces.total())}" if traces else f"{name}: not compiled yet"]
    lines += [f"  {count}× {reason}" for reason, count in traces.items()]
    if plain_calls:
        lines.append(f"It ran as plain Python {_times(plain_calls.total())}:")
        lines += [f"  {count}× {cause}" for cause, count in plain_calls.items()]
    return "\n".join(lines + (_program(latest) if latest else []))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _program(compiled: Compiled) -> list[str]:
    kernels, calls, hosts = (
        [text for place, text in compiled.steps if place == wanted]
        for wanted in ("kernel", "numpy", "host")
    )
    native_calls = counted(compiled.native_calls, "native call")
    return [
        f"The latest program has {counted(len(kernels), 'kernel')}, in {native_calls}:",
        *(f"  {text}" for text in _tallied(map(_shortened, kernels))),
        f"Steps through NumPy: {', '.join(_tallied(calls)) or 'none'}",
        *[f"Inputs from Python: {', '.join(_tallied(hosts))}"] * bool(hosts),
    ]


def _shortened(kernel: str) -> str:
    """Name each function of a kernel once."""
    result, colon, functions = kernel.partition(": ")
    return result + colon + ", ".join(_tallied(functions.split(", ")))


def _tallied(texts: Iterable[str]) -> list[str]:
    return [text + f" (×{count})" * (count > 1) for text, count in Counter(texts).items()]
