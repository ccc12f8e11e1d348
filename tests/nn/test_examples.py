from examples import fine_tune, unet


def test_unet(tmp_path):
    on_digits, on_background = unet.main(tmp_path / "unet.png", quick=True)
    assert on_digits > 0.5 and on_background > 0.98


def test_the_resnet_has_the_published_keys_and_size():
    state = fine_tune.resnet18().state_dict()
    assert len(state) == 122 and state["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)
    assert sum(t.size for key, t in state.items() if key.endswith(("weight", "bias"))) == 11_689_512
