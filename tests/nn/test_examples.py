import numpy as np

from examples import fine_tune, unet


def test_unet(tmp_path):
    on_digits, on_background = unet.main(tmp_path / "unet.png", quick=True)
    assert on_digits > 0.5 and on_background > 0.98


def test_the_resnet_has_the_published_keys_and_size():
    state = fine_tune.resnet18().state_dict()
    assert len(state) == 122 and state["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)
    assert sum(t.size for key, t in state.items() if key.endswith(("weight", "bias"))) == 11_689_512


def test_fine_tuning_a_narrow_resnet_of_random_weights(tmp_path):
    model = fine_tune.resnet18(width=8)
    before = model.state_dict()
    accuracy, difference = fine_tune.main(model, str(tmp_path / "digits.onnx"), size=32, epochs=3)
    assert accuracy > 0.7 and difference < 1e-3
    changed = {key for key, t in model.state_dict().items() if not np.array_equal(t, before[key])}
    assert {key.partition(".")[0] for key in changed} == {"layer3", "layer4", "fc"}
