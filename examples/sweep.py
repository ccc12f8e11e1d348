"""Choose a learning rate by cross-validation on scikit-learn's digits, in parallel with joblib.

For a cluster, connect a `dask.distributed.Client`, and call `main` inside
`with joblib.parallel_config(backend="dask"):`.
"""

import numpy as np
from joblib import Parallel, delayed
from sklearn.datasets import load_digits

import autonn as an
from autonn import nn, optim


def train(rate, x, y, is_held_out, epochs, seed):
    """One job. It seeds itself, so its result is the same on whichever worker it runs."""
    an.seed(seed)
    model = nn.MLP([64, 32, 10])
    opt = optim.Adam(model.parameters(), rate)
    an.fit(
        model, x[~is_held_out], y[~is_held_out], loss=nn.cross_entropy, optimizer=opt,
        epochs=epochs, batch_size=64, progress=False,
    )  # fmt: skip
    accuracy = np.mean(an.predict(model, x[is_held_out]).argmax(axis=1) == y[is_held_out])
    return accuracy, model, opt  # in one pickle, so the optimiser still holds this model's weights


def main(quick=False, n_jobs=-1):
    rates, folds, epochs = ([1e-4, 1e-2], 2, 5) if quick else ([1e-4, 1e-3, 1e-2, 1e-1], 5, 30)
    x, y = load_digits(return_X_y=True)
    fold_of_row = np.random.default_rng(0).permutation(len(x)) % folds
    results = Parallel(n_jobs)(
        delayed(train)(rate, x / 16, y, fold_of_row == fold, epochs, seed=fold)
        for rate in rates
        for fold in range(folds)
    )
    accuracies = np.reshape([accuracy for accuracy, _, _ in results], (len(rates), folds))
    for rate, row in zip(rates, accuracies, strict=True):
        print(f"lr {rate:<7g} accuracy {row.mean():.1%} ± {row.std():.1%}")
    return results


if __name__ == "__main__":
    main()
