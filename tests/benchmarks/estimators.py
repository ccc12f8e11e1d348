"""`Classifier` against scikit-learn's `MLPClassifier`.

    python tests/benchmarks/estimators.py [fit] [epochs] [accuracy]

fit        both with their defaults, compiling included
epochs     both for 50 epochs, so that they do the same work
accuracy   cross-validated scores with the defaults; it runs only if it is named
"""

import math
import sys
import warnings

import numpy as np
from timing import Job, Workers, race


def data_set(name):
    from sklearn import datasets

    if name == "synthetic":
        return datasets.make_classification(2000, 50, n_informative=20, n_classes=5, random_state=0)
    return getattr(datasets, f"load_{name}")(return_X_y=True)


def estimator(library, kind, seed=0, epochs=None):
    warnings.filterwarnings("ignore", "Stochastic Optimizer")  # that it has not converged
    if library == "autonn":
        import autonn.sklearn

        return getattr(autonn.sklearn, kind)(random_state=seed, epochs=epochs)
    from sklearn import neural_network

    options = {"max_iter": epochs, "n_iter_no_change": math.inf} if epochs else {}
    return getattr(neural_network, f"MLP{kind}")(random_state=seed, **options)


def fit(library, name, epochs):
    """The two must roughly agree on their accuracy, though their rates differ."""
    from sklearn.preprocessing import scale

    x, y = data_set(name)
    x, model = scale(x), estimator(library, "Classifier", epochs=epochs)
    return Job(lambda: model.fit(x, y), read=lambda fitted: fitted.score(x, y))


def report(label, figures, goal):
    (_, ours), (peer, theirs) = figures.items()
    print(
        f"{label:22} {ours['time'] * 1e3:8.2f} ms, {peer} {theirs['time'] * 1e3:8.2f} ms: "
        f"{theirs['time'] / ours['time']:5.2f}x (goal {goal}x); "
        f"first call {ours['first call']:.3f} s against {theirs['first call']:.3f} s",
        flush=True,
    )


def race_fits(workers, label, epochs):
    for name in ("iris", "breast_cancer", "digits", "synthetic"):
        entrants = {who: [("estimators.fit", who, name, epochs)] for who in ("autonn", "sklearn")}
        report(f"{label}/{name}", race(workers, entrants, 0.01, 0.15), goal=4)


def compare_scores():
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.preprocessing import scale

    def score(library, kind, x, y, seed):
        folds = KFold(4, shuffle=True, random_state=seed)
        return cross_val_score(estimator(library, kind, seed), x, y, cv=folds).mean()

    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes", "linnerud"):
        kind = "Regressor" if name in ("diabetes", "linnerud") else "Classifier"
        x, y = data_set(name)
        for form, features in (("raw", x), ("scaled", scale(x))):
            ours, theirs = (
                np.mean([score(library, kind, features, y, seed) for seed in range(3)])
                for library in ("autonn", "sklearn")
            )
            print(f"{name + ', ' + form:22} {ours:7.3f}, MLP{kind} {theirs:7.3f}", flush=True)


if __name__ == "__main__":
    chosen, workers = sys.argv[1:] or ["fit", "epochs"], Workers()
    for label, epochs in (("fit", None), ("epochs", 50)):
        if label in chosen:
            race_fits(workers, label, epochs)
    workers.close()
    if "accuracy" in chosen:
        compare_scores()
