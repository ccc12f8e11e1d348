"""Finding the loops that a graph came from: stretches of a sequence that repeat back to back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autonn.core.types import Array

FEWEST_SAVED = 5  # ops; a frame that hides fewer is more clutter than they are
_GUESSES = 8  # periods to try for each length of pattern


class Run(NamedTuple):
    start: int
    period: int
    passes: int
    slack: int  # items after the last pass that begin another, so it could start that much later

    @property
    def stop(self) -> int:
        return self.start + self.period * self.passes


def best_runs(kinds: Sequence[int], bounds: Sequence[int]) -> list[Run]:
    """The runs of the one period that hides most ops. Item i is the ops from `bounds[i]` on."""
    sequence = np.array(kinds)

    def saved(run: Run) -> int:
        return bounds[run.stop] - bounds[run.start + run.period]

    def is_worthwhile(run: Run) -> bool:  # two short passes are more often chance than a loop
        return saved(run) >= FEWEST_SAVED * (2 if run.passes == 2 else 1)

    choices = [
        [run for run in _runs(sequence, period) if is_worthwhile(run)]
        for period in _likely_periods(sequence)
    ]
    return max(choices, key=lambda runs: sum(map(saved, runs)), default=[])


def _likely_periods(sequence: Array) -> list[int]:
    """The commonest distances from a pattern of 1, 2, 4, … items to its next occurrence.

    Trying every period would take quadratic time.
    """
    periods: set[int] = set()
    patterns, length = sequence, 1
    while len(patterns) > length and length <= 1024:
        order = np.argsort(patterns, kind="stable")
        distances, counts = np.unique(
            np.diff(order)[np.diff(patterns[order]) == 0], return_counts=True
        )
        if not counts.size:  # so no longer pattern comes twice either
            break
        periods.update(distances[np.argsort(-counts, kind="stable")[:_GUESSES]].tolist())
        # A hash of two patterns side by side. A collision only wastes a guess.
        patterns = patterns[:-length] * (1_000_003 + 2 * length) + patterns[length:]
        length *= 2
    return sorted(periods)


def _runs(sequence: Array, period: int) -> list[Run]:
    repeats = np.concatenate([[False], sequence[period:] == sequence[:-period], [False]])
    spans = np.flatnonzero(np.diff(repeats)).reshape(-1, 2)
    runs: list[Run] = []
    for start, stop in spans[spans[:, 1] - spans[:, 0] >= period].tolist():
        start = max(start, runs[-1].stop + runs[-1].slack if runs else 0)
        passes, slack = divmod(stop + period - start, period)
        if passes > 1:
            runs.append(Run(start, period, passes, slack))
    return runs
