"""Train a 4-8-3 network on Iris, check its gradients in three ways, and draw its graph."""

from pathlib import Path

import numpy as np

import autonn as an
from autonn import nn, optim

TABLE = np.loadtxt(Path(__file__).with_name("iris.csv"), delimiter=",")
FEATURES, SPECIES = TABLE[:, :4], TABLE[:, 4].astype(int)


def split(seed):
    """120 rows to train on and 30 to test on, scaled by the training rows alone."""
    order = np.random.default_rng(seed).permutation(len(TABLE))
    train, test = order[:120], order[120:]
    scaled = (FEATURES - FEATURES[train].mean(axis=0)) / FEATURES[train].std(axis=0)
    return scaled[train], np.eye(3)[SPECIES[train]], scaled[test], SPECIES[test]


def train(x, y):
    model = nn.MLP([4, 8, 3], activation="sigmoid", output="sigmoid")
    opt = optim.SGD(model.parameters(), lr=2.0)

    @an.jit
    def step(x, y):
        opt.zero_grad()
        loss = nn.mse_loss(model(x), y)
        loss.backward()
        opt.step()
        return loss

    for _ in range(3000):
        step(x, y)
    return model


def main(picture="iris.svg"):
    an.seed(0)
    accuracies = []
    for seed in range(10):
        x, y, x_test, species = split(seed)
        model = train(x, y)
        accuracies.append(np.mean(model(x_test).argmax(axis=1) == species))
    print(f"Mean test accuracy over ten splits: {np.mean(accuracies):.1%}\n")
    print(an.testing.check_equations(model, x, y))

    prediction = model(an.Tensor(x, name="x")).named("prediction")
    loss, page = nn.mse_loss(prediction, an.Tensor(y, name="y")), Path(picture).with_suffix(".html")
    an.draw(loss.named("loss"), picture)
    an.draw(loss, page)
    print(f"\nThe graph is in {picture}. To step through it, open {page} in a browser.")
    return np.mean(accuracies)


if __name__ == "__main__":
    main()
