"""`fit` and `predict` on sparse features and on iterables of batches."""

import copy
import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import autonn as an
from autonn import nn
from tests.train.runs import X, Y, both_ways, fit, line, network, state

PAIRS = [(X[start : start + 10], Y[start : start + 10]) for start in (0, 10, 20)]


class Loader:
    """Like PyTorch's DataLoader, it yields lists. It also reuses its buffer."""

    def __iter__(self):
        buffer = np.empty((10, 3), np.float32)
        for x, y in PAIRS:
            buffer[: len(x)] = x
            yield [buffer[: len(x)], y]


@both_ways
@pytest.mark.parametrize("batches", [PAIRS, Loader(), Loader().__iter__])
def test_an_iterable_trains_as_its_arrays_do(batches, compiled):
    options = {"metrics": ["accuracy", nn.cross_entropy]}
    found = fit(model := line(), batches, None, validation=batches, compiled=compiled, **options)
    expected = fit(twin := line(), validation=(X, Y), shuffle=False, **options)
    for name, curve in expected.curves().items():
        assert found[name] == pytest.approx(curve)
    assert an.predict(model, batches, compiled=compiled) == pytest.approx(twin(X).numpy())


class Once:
    def __init__(self):
        self.batches = iter(PAIRS)

    def __iter__(self):
        return self.batches


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"x": iter(PAIRS)}, "used up"),
        (lambda: {"x": []}, "afresh"),
        (lambda: {"x": PAIRS, "validation": iter(PAIRS)}, "validation batches must come afresh"),
        (lambda: {"x": X[:, :2]}, "pass x as y too"),
        (lambda: {"x": [X, X]}, r"pair \(x, y\)"),
        (lambda: {"x": PAIRS, "batch_size": 4}, "batch_size"),
        (lambda: {"x": [*PAIRS, (X * np.nan, Y)]}, "(?s)NaN.*number 4 of the batches"),
        (lambda: {"x": [(pd.DataFrame(X), Y), (pd.DataFrame(X)[[1, 0, 2]], Y)]}, "same order"),
    ],
)
def test_mistakes_with_iterables_are_named_and_change_nothing(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model := line(), y=None, **options())
    assert state(model) == state(line())


def test_a_generator_serves_for_one_epoch_and_no_more():
    expected = fit(line(), PAIRS, None, epochs=1)
    assert fit(line(), iter(PAIRS), None, epochs=1) == expected
    with pytest.raises(ValueError, match="used up") as caught:
        fit(line(), Once(), None)
    assert caught.value.history == expected


def test_memory_does_not_grow_with_the_batches():
    def peak(count):
        batch = np.tile(X, (9, 1)), np.tile(Y, 9)
        tracemalloc.start()
        try:
            fit(
                line(),
                lambda: (copy.deepcopy(batch) for _ in range(count)),
                None,
                epochs=1,
                metrics="accuracy",
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(500) < peak(50) + 20 * 9 * (X.nbytes + Y.nbytes)  # of 450 more batches


class Sum(nn.Linear):
    def forward(self, a, b):
        return super().forward(a) + b, a


@pytest.mark.parametrize("batch", [((X, X), Y), [[X, X], Y], [X, X, Y]])
def test_a_batch_may_hold_several_inputs(batch):
    model, options = Sum(3, 3), {"loss": lambda out, y: nn.cross_entropy(out[0], y), "lr": 0}
    expected = fit(model, (X, X), **options).loss
    assert fit(model, [batch], None, **options).loss == pytest.approx(expected)
    for x in (iter([batch]), iter([(X, X)]), (X, X)):
        total, first = an.predict(model, x, batch_size=7, compiled=False)
        assert (total, first.tolist()) == (pytest.approx(model(X, X)[0].numpy()), X.tolist())


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
def test_sparse_features_train_and_predict_as_dense_ones(kind):
    options = {"validation": 0.2, "sample_weight": Y + 1}
    found = fit(model := line(), kind(X), compiled=True, **options)
    expected = fit(twin := line(), **options)
    assert found.loss + found.val_loss == pytest.approx(expected.loss + expected.val_loss)
    assert an.predict(model, kind(X), 5) == pytest.approx(twin(X).numpy())


def test_sparse_features_in_equal_batches_without_shuffling():
    options = {"y": Y[:20], "shuffle": False, "epochs": 3}
    found = fit(line(), sparse.csr_array(X[:20]), **options)
    assert found.loss == pytest.approx(fit(line(), X[:20], **options).loss)


def test_sparse_features_are_never_made_dense():
    x = sparse.eye_array(200_000, format="csr")  # which would take 320 GB
    fit(model := nn.Linear(200_000, 1), x, np.ones((200_000, 1)), loss=nn.mse_loss, batch_size=None)
    assert an.predict(model, x[:1000]).shape == (1000, 1)
    x.data[77] = np.nan
    with pytest.raises(ValueError, match="row 77"):
        an.predict(model, x)


def test_predict_is_eval_mode_and_puts_the_modes_back():
    fit(model := network())
    model[1].eval()
    before, expected = state(model), copy.deepcopy(model).eval()(X).numpy()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda size: an.predict(model, X.tolist(), size), [None, 8] * 4))
    for found in results:
        assert type(found) is np.ndarray and found.flags.writeable
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
    assert [m.training for m in model.modules()] == [True, True, False, True, True]
    assert state(model) == before


def test_rows_that_affect_each_other_are_not_split():
    x, lstm = np.tile(X, (14, 1))[:, None], nn.LSTM(3, 2, batch_first=False)
    for model in (
        nn.Sequential(lambda x: lstm(x)[0]),
        nn.Sequential(lambda x: np.eye(322) @ x[:, 0]),
    ):
        assert an.predict(model, x, compiled=False).tolist() == model(x).tolist()
    sizes = []
    an.predict(nn.Sequential(lambda x: sizes.append(len(x)) or 2 * x), x, compiled=False)
    assert sizes[-2:] == [256, 66]


def test_a_metric_is_not_misled_by_a_loader_that_reuses_its_targets():
    def batches():
        for x, y[:] in PAIRS[:2]:
            yield x, y

    y, metric = np.empty(10, int), {"mean": lambda prediction, target: target.mean()}
    assert fit(line(), batches, None, metrics=metric).mean[0] == pytest.approx(Y[:20].mean())


def test_a_sample_may_give_several_rows():
    model = nn.Sequential(lambda x: x.reshape(-1, 1))
    assert an.predict(model, X, 5, compiled=False).tolist() == X.reshape(-1, 1).tolist()


def test_an_output_that_is_none_stays_none():
    x, attention = X[:, None], nn.MultiheadAttention(3, 1, batch_first=True)
    model = nn.Sequential(lambda x: attention(x, x, x, need_weights=False))
    result, weights = an.predict(model, x, batch_size=10, compiled=False)
    assert (result, weights) == (pytest.approx(model(x)[0].numpy(), abs=1e-6), None)


def test_predict_follows_the_model_and_does_not_keep_it_alive():
    model = line()
    an.predict(model, X)
    twins = [copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for number, twin in enumerate([*twins, model]):
        twin.weight, twin.bias = an.Parameter(number * np.eye(3)), None
        assert an.predict(twin, X).tolist() == (number * X).tolist()
    reference = weakref.ref(model)
    del model, twin, twins
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((line(2), X[0]), r"x\[None\]"),
        ((line(), X, 0), "batch_size"),
        ((line(), iter([])), "no batches"),
        ((X, line()), "takes a module"),
    ],
)
def test_mistakes_in_predict_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        an.predict(*arguments, compiled=False)
