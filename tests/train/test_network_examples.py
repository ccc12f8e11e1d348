import numpy as np
from joblib.externals.loky import get_reusable_executor

from examples import characters, digits, forecast, physics, sweep


def test_digits():
    dense, convolutional = digits.main(quick=True)
    assert dense >= 0.97 and convolutional >= 0.98


def test_characters():
    loss, bigram, written = characters.main(quick=True)
    assert loss < bigram
    assert len(written) == 100 and 5 < written.count(" ") < 35


def test_forecast(tmp_path):
    error, last_value = forecast.main(tmp_path / "loss.png")
    assert error < 0.85 * last_value


def test_physics():
    assert physics.main(quick=True) < 0.01


def test_a_sweep_gives_the_same_models_in_a_process_pool_as_in_one_process():
    try:
        pooled = sweep.main(quick=True, n_jobs=2)
    finally:
        get_reusable_executor().shutdown()
    serial = sweep.main(quick=True, n_jobs=1)
    for (accuracy, model, opt), (expected, twin, _) in zip(pooled, serial, strict=True):
        assert (accuracy, model[0].weight.tolist()) == (expected, twin[0].weight.tolist())
        assert set(opt.params) == set(model.parameters())
    slow, fast = np.reshape([accuracy for accuracy, _, _ in pooled], (2, 2))
    assert slow.max() < 0.9 < fast.min()
