import functools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import autonn as an
import autonn.sklearn
from autonn import nn
from autonn.ops import random
from autonn.sklearn import Classifier, Regressor

IRIS = load_iris(as_frame=True)
X, NAMES = IRIS.data, pd.Series(IRIS.target_names[IRIS.target])


@parametrize_with_checks([Classifier(epochs=30), Regressor(epochs=30)])
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    # The checks fit hundreds of tiny data sets, for which compiling takes most of the time.
    monkeypatch.setattr(autonn.sklearn, "fit", functools.partial(an.fit, compiled=False))
    check(estimator)


def test_a_search_in_parallel_over_a_pipeline_with_a_table_and_text_labels():
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), Classifier())
    grid = {"classifier__lr": [1e-6, 0.01], "classifier__random_state": [0]}
    try:
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(X, NAMES)
    finally:
        get_reusable_executor().shutdown()
    assert search.best_params_["classifier__lr"] == 0.01 and search.best_score_ > 0.93
    twin = pickle.loads(pickle.dumps(search))
    assert np.mean(twin.predict(X) == NAMES) > 0.96
    assert twin.predict_proba(X).tolist() == search.predict_proba(X).tolist()
    with pytest.raises(ValueError, match="same order"):
        twin.best_estimator_[-1].predict(X.iloc[:, ::-1])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_regressor_needs_no_scaling_of_features_or_targets():
    x, x_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
    scores = [
        Regressor(random_state=0).fit(a * x, b * y + c).score(a * x_test, b * y_test + c)
        for a, b, c in [(1, 1, 0), (1e6, 1e-5, 7)]
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
    assert scores[0] > MLPRegressor(random_state=0, max_iter=200).fit(x, y).score(x_test, y_test)


def test_four_rows_are_enough_to_learn_xor():
    x = [[0, 0], [0, 1], [1, 0], [1, 1]]
    probabilities = Classifier(random_state=0).fit(x, [0, 1, 1, 0]).predict_proba(x)
    assert probabilities[:, 1] == pytest.approx([0, 1, 1, 0], abs=0.2)


def test_sparse_and_dense_features_give_one_model_and_the_generator_is_left_alone():
    x, before = X.to_numpy() * (X.to_numpy() > 2), random.get_state()
    models = [Classifier(epochs=5, random_state=0).fit(d, NAMES) for d in (x, sparse.csr_array(x))]
    assert models[0].predict_proba(sparse.csr_array(x)) == pytest.approx(models[1].predict_proba(x))
    assert random.get_state() == before


def test_any_module_is_copied_and_a_function_is_given_the_sizes():
    module = nn.Sequential(nn.Flatten(), nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
    before, images = module[1].weight.tolist(), X.to_numpy().reshape(-1, 2, 2)
    is_setosa = NAMES == "setosa"
    assert Classifier(module).fit(images, is_setosa).score(images, is_setosa) == 1
    assert module[1].weight.tolist() == before
    with pytest.raises(ValueError, match="y has 3 classes"):
        Classifier(module).fit(images, NAMES)
    model = Classifier(nn.Linear, validation=0.2, patience=2, epochs=9).fit(X, NAMES)
    assert model.module_.weight.shape == (3, 4) and model.history_.val_loss


def test_without_scikit_learn_the_error_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import autonn.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert "extra `sklearn`" in result.stderr
