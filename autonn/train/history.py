"""What `fit` returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(repr=False)
class History:
    """The loss and the metrics of each epoch, in training and on any validation data.

    Each curve is a list, which is both an attribute and an item, as in `history["val_accuracy"]`.

    >>> history = an.History([0.9, 0.5, 0.4], [0.8, 0.6, 0.7], {"accuracy": [0.5, 0.7, 0.8]})
    >>> history
    History(3 epochs, loss 0.4, accuracy 0.8, val_loss 0.7, best 0.6 at epoch 2)
    >>> history.accuracy
    [0.5, 0.7, 0.8]
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    metrics: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, metrics: Sequence[str], is_validated: bool) -> "History":
        """An empty history, with a curve for each of these metrics."""
        prefixes = ("", "val_") if is_validated else ("",)
        return cls(metrics={prefix + name: [] for prefix in prefixes for name in metrics})

    def __getitem__(self, name: str) -> list[float]:
        return getattr(self, name) if name in ("loss", "val_loss") else self.metrics[name]

    def __getattr__(self, name: str) -> list[float]:
        metrics = vars(self).get("metrics", {})  # which pickle has not set yet when it first asks
        if name not in metrics:
            raise AttributeError(f"This History has no {name!r}. Its metrics are {list(metrics)}.")
        return metrics[name]

    def curves(self) -> dict[str, list[float]]:
        """Every curve that is not empty, by name, with those of training first."""
        names = sorted(["loss", "val_loss", *self.metrics], key=lambda n: n.startswith("val_"))
        return {name: self[name] for name in names if self[name]}

    @property
    def best_epoch(self) -> int | None:
        """The first epoch with the lowest validation loss, counted from 1."""
        return self.val_loss.index(min(self.val_loss)) + 1 if self.val_loss else None

    def __repr__(self) -> str:
        parts = [f"{len(self.loss)} epoch{'s' * (len(self.loss) != 1)}"]
        parts += [f"{name} {curve[-1]:.4g}" for name, curve in self.curves().items()]
        if self.val_loss:
            parts.append(f"best {min(self.val_loss):.4g} at epoch {self.best_epoch}")
        return f"History({', '.join(parts)})"

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Axes":
        """Draw the losses, with each metric below them, and return matplotlib's axes of the losses.

        With `path`, write a file such as .png or .svg. Without, the figure is pyplot's: a notebook
        shows it, and so does `plt.show()`.
        """
        try:
            from matplotlib import pyplot
            from matplotlib.figure import Figure
        except ImportError as error:
            raise ImportError(
                "plot() needs matplotlib. Install autonn with its extra `plot`, or "
                "`pip install matplotlib`."
            ) from error
        validated = {f"val_{name}" for name in self.metrics}
        names = ["loss", *(name for name in self.metrics if name not in validated)]
        size = (6.4, 1.6 + 2.2 * len(names))
        figure = (pyplot.figure if path is None else Figure)(figsize=size, layout="constrained")
        panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(panels, names, strict=True):
            self._draw_curves(axes, name)
        self._mark_best(panels[0])
        panels[-1].set_xlabel("epoch")
        panels[-1].locator_params(axis="x", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        if path is not None:
            figure.savefig(path, dpi=150)
        return panels[0]

    def _draw_curves(self, axes: "Axes", name: str) -> None:
        for prefix, label, colour in ("", "training", "#2b6cb0"), ("val_", "validation", "#dd6b20"):
            if curve := self.curves().get(prefix + name):
                marker = "." if len(curve) <= 30 else ""
                axes.plot(range(1, len(curve) + 1), curve, c=colour, marker=marker, label=label)
        axes.set_ylabel(name, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")

    def _mark_best(self, axes: "Axes") -> None:
        if self.best_epoch:
            lowest = min(self.val_loss)
            label = f"best: {lowest:.4g} at epoch {self.best_epoch}"
            axes.plot(self.best_epoch, lowest, "o", c="0.2", fillstyle="none", ms=9, label=label)
            axes.legend(frameon=False)
        losses = self.loss + self.val_loss
        if losses and 0 < 20 * min(losses) < max(losses):
            axes.set_yscale("log")
