"""scikit-learn's side of `fit`."""

import math
import warnings

from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from timing import fitting
from workloads import RATES


def fit(workload, batches, epochs):
    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = workload.data_set(batches)
    model = MLPClassifier(
        workload.sizes[1:-1], workload.activation, alpha=0, batch_size=workload.batch,
        learning_rate_init=RATES["Adam"], max_iter=1, shuffle=False, warm_start=True,
        n_iter_no_change=math.inf,
    ).fit(x, y)  # fmt: skip

    def train(epochs):
        # A fitted model can be given weights, and each further fit starts Adam anew.
        model.coefs_ = [weight.T.copy() for weight, _ in workload.weights()]
        model.intercepts_ = [bias for _, bias in workload.weights()]
        return model.set_params(max_iter=epochs).fit(x, y).loss_curve_[-epochs:]

    return fitting(train, batches, epochs)
