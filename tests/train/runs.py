"""A small data set and network, and `fit` with the options that most tests want."""

import numpy as np
import pytest

import autonn as an
from autonn import nn, optim

X = np.random.default_rng(0).integers(-4, 5, (23, 3)).astype(np.float32)
Y = X.argmax(axis=1)

both_ways = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])


def network():
    an.seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 3))


def line(outputs=3):
    an.seed(0)
    return nn.Linear(3, outputs, dtype=np.float64)


def fit(model, x=X, y=Y, *, lr=0.1, **options):
    usual = {"loss": nn.cross_entropy, "epochs": 2, "compiled": False, "progress": False}
    usual |= {"optimizer": optim.SGD(model.parameters(), lr)}
    usual |= {} if y is None else {"batch_size": 10}
    return an.fit(model, x, y, **usual | options)


def state(model):
    return np.hstack([tensor.numpy().ravel() for tensor in model.state_dict().values()]).tolist()
