"""What `fit` returns."""

import os
from dataclasses import dataclass, field
from typing import Any


@dataclass(repr=False)
class History:
    """The mean loss of each epoch, in training and on the validation data if there was any.

    >>> an.History(loss=[0.9, 0.5, 0.4], val_loss=[0.8, 0.6, 0.7])
    History(3 epochs, loss 0.4, val_loss 0.7, best 0.6 at epoch 2)
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int | None:
        """The first epoch with the lowest validation loss, counted from 1."""
        return self.val_loss.index(min(self.val_loss)) + 1 if self.val_loss else None

    def __repr__(self) -> str:
        parts = [f"{len(self.loss)} epoch{'s' * (len(self.loss) != 1)}"]
        parts += [f"{name} {losses[-1]:.4g}" for name, losses in vars(self).items() if losses]
        if self.val_loss:
            parts.append(f"best {min(self.val_loss):.4g} at epoch {self.best_epoch}")
        return f"History({', '.join(parts)})"

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw the losses, and return matplotlib's axes.

        With `path`, write a file such as .png or .svg. Without, the figure is pyplot's: a notebook
        shows it, and so does `plt.show()`.
        """
        try:
            from matplotlib import figure, pyplot, ticker
        except ImportError as error:
            raise ImportError("plot() needs matplotlib: pip install matplotlib") from error
        new_figure: Any = pyplot.figure if path is None else figure.Figure
        axes = new_figure(figsize=(6.4, 3.8), layout="constrained").subplots()
        self._draw_curves(axes)
        ticks = ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        axes.xaxis.set_major_locator(ticks)
        axes.set(xlabel="epoch", ylabel="loss")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        if path is not None:
            axes.figure.savefig(path, dpi=150)
        return axes

    def _draw_curves(self, axes: Any) -> None:
        curves = ("training", self.loss, "#2b6cb0"), ("validation", self.val_loss, "#dd6b20")
        for label, losses, colour in curves:
            if losses:
                marker = "." if len(losses) <= 30 else ""
                axes.plot(range(1, len(losses) + 1), losses, c=colour, marker=marker, label=label)
        if self.val_loss:
            lowest = min(self.val_loss)
            label = f"best: {lowest:.4g} at epoch {self.best_epoch}"
            axes.plot(self.best_epoch, lowest, "o", c="0.2", fillstyle="none", ms=9, label=label)
            axes.legend(frameon=False)
        values = self.loss + self.val_loss
        if values and 0 < 20 * min(values) < max(values):
            axes.set_yscale("log")
