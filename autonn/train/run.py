"""The passes of `fit` over its batches: watched for NaN, summed up, and shown in the bar."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from tqdm import tqdm

from autonn.core.types import Array
from autonn.train.batches import Batches, Block
from autonn.train.compiling import Step, calls
from autonn.train.history import History
from autonn.train.metrics import Collector, Metrics
from autonn.train.restoring import Snapshots
from autonn.train.steps import NotFinite


class Run:
    """The state of one call of `fit`."""

    def __init__(
        self,
        history: History,
        metrics: Metrics,
        snapshots: Snapshots,
        bar: "tqdm[NoReturn]",
        allow_interrupt: Callable[[], None],
    ) -> None:
        self.history, self.metrics, self.snapshots = history, metrics, snapshots
        self.bar, self.allow_interrupt = bar, allow_interrupt
        self.steps = 0
        # A NaN gradient spoils the weights, and only shows in the next loss. So keep the last two.
        self.previous = self.latest = snapshots.take()
        self.previous_steps = 0

    def train_epoch(self, step: Step, batches: Batches) -> None:
        totals, done, first = Totals(self.metrics), len(self.history.loss), self.steps
        self.latest = self.snapshots.take()  # a callback may have changed the weights
        for block in batches.blocks():
            for reports in self._train(step, len(block[0]), block):
                totals.add(reports)
                fraction = min((self.steps - first) / batches.count, 1) if batches.count else 0
                self._show(done + fraction, totals)
        self._record("", totals.means())

    def train_epochs(self, step: Step, batches: Batches, epochs: int) -> None:
        """For batches that are one block. Then many epochs fit into one native call."""
        (block,) = batches.blocks()
        waiting = np.empty((0, 2 * len(self.metrics.names) + 2))  # of an unfinished epoch
        for reports in self._train(step, epochs * batches.count, block):
            numbers = np.concatenate([waiting, np.column_stack(reports)])
            whole, waiting = np.split(numbers, [len(numbers) - len(numbers) % batches.count])
            sums = whole.reshape(-1, batches.count, numbers.shape[1]).sum(axis=1)
            self._record("", [means.tolist() for means in _ratios(sums.T)])

    def validate(self, score: Step, batches: Batches) -> None:
        totals = Totals(self.metrics)
        try:
            for block in batches.blocks():
                for reports in calls(score, len(block[0]), block):
                    totals.add(reports)
                    self.allow_interrupt()
        except NotFinite as error:
            when = f"after step {self.steps}, in epoch {len(self.history.loss)}"
            raise self.diverged(f"The validation loss is {error} {when}") from None
        except Exception as error:
            error.add_note("fit met this in the validation data.")
            raise
        self._record("val_", totals.means())

    def _train(self, step: Step, count: int, block: Block) -> Iterator[Sequence[Array]]:
        """The reports of `count` steps, some at a time. A step that raises has not happened."""
        remaining = calls(step, count, block)
        while True:
            try:
                reports = next(remaining, None)
            except BaseException as error:
                self.snapshots.restore(self.latest)
                if not isinstance(error, NotFinite):
                    raise
                when = f"at step {self.steps + 1}, in epoch {len(self.history.loss) + 1}"
                raise self.diverged(f"The loss is {error} {when}") from None
            if reports is None:
                return
            self.previous, self.previous_steps = self.latest, self.steps
            self.latest, self.steps = self.snapshots.take(), self.steps + len(reports[0])
            yield reports
            self.allow_interrupt()

    def diverged(self, what: str) -> FloatingPointError:
        """The error for a NaN. If it has reached the weights, they go back to where it had not."""
        if self.snapshots.is_spoilt_since(self.previous):
            self.snapshots.restore(self.previous)
            what += f", as an update was not finite. fit went back to step {self.previous_steps}"
        return FloatingPointError(
            f"{what}. an.diagnose(loss(model(x), y)) can find the op that made it. A lower "
            "learning rate, scaled inputs or max_grad_norm often help."
        )

    def _record(self, prefix: str, columns: Sequence[Sequence[float]]) -> None:
        for name, numbers in zip(["loss", *self.metrics.names], columns, strict=True):
            self.history[prefix + name].extend(numbers)
        self._show(len(self.history.loss))

    def _show(self, epochs_done: float, totals: "Totals | None" = None) -> None:
        if self.bar.disable:
            return
        latest = {name: curve[-1] for name, curve in self.history.curves().items()}
        if totals:
            names = ["loss", *self.metrics.means]
            latest |= zip(names, _ratios(totals.sums), strict=True)
        text = ", ".join(f"{name}={number:.4g}" for name, number in latest.items())
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(epochs_done - self.bar.n)


class Totals:
    """The reports of one pass, added up."""

    def __init__(self, metrics: Metrics) -> None:
        self.sums = [0.0] * (2 * len(metrics.means) + 2)  # numerators and denominators take turns
        self.collector = Collector(list(metrics.functions.values()))

    def add(self, reports: Sequence[Array]) -> None:
        """`reports` has a stack for each item of a report."""
        for position in range(len(self.sums)):
            self.sums[position] += sum(reports[position].tolist())
        for batch in zip(*reports[len(self.sums) :], strict=True):
            self.collector.add(batch)

    def means(self) -> list[list[float]]:
        return [[mean] for mean in (*_ratios(self.sums), *self.collector.means())]


def _ratios(sums: Any) -> list[Any]:
    """Each numerator over the denominator that follows it, which acts as 1 if it is 0."""
    return [
        total / (count + (count == 0)) for total, count in zip(sums[::2], sums[1::2], strict=True)
    ]
