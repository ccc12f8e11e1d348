from examples import characters, digits, forecast, physics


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
