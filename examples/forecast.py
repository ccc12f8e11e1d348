"""An LSTM forecasts next year's sunspot number, and is scored on years that it never saw."""

from pathlib import Path

import numpy as np

import autonn as an
from autonn import nn, optim

YEARS, SUNSPOTS = np.loadtxt(Path(__file__).with_name("sunspots.csv"), delimiter=",").T
MEMORY, SCALE = 12, 100  # years, a little over one solar cycle; and a typical peak


class Forecaster(nn.Module):
    def __init__(self):
        self.lstm, self.head = nn.LSTM(1, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, past):
        outputs, _ = self.lstm(past[..., None])
        return past[:, -1] + self.head(outputs[:, -1])[:, 0]  # it learns the change


def main(picture="forecast_loss.png", seed=0):
    rows = np.lib.stride_tricks.sliding_window_view(SUNSPOTS / SCALE, MEMORY + 1)
    # Split by time, so that nothing is learned from the future.
    parts = np.split(rows, np.searchsorted(YEARS[MEMORY:], [1900, 1950]))
    training, validation, (past, actual) = ((part[:, :-1], part[:, -1]) for part in parts)

    an.seed(seed)
    model = Forecaster()
    history = an.fit(
        model, *training, loss=nn.mse_loss, optimizer=optim.Adam(model.parameters(), lr=0.01),
        epochs=200, batch_size=32, validation=validation, patience=25,
    )  # fmt: skip
    history.plot(picture)

    guesses = an.predict(model, past), past[:, -1]
    errors = [SCALE * nn.mse_loss(guess, actual).item() ** 0.5 for guess in guesses]
    print(f"{history}, drawn in {picture}")
    print(
        "RMS error from 1950 on: {:.1f} sunspots; repeating the last year: {:.1f}".format(*errors)
    )
    return errors


if __name__ == "__main__":
    main()
