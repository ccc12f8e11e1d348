"""Layers under `vmap` and `remat`."""

import numpy as np
import pytest

import autonn as an
from autonn import nn
from autonn.ops.compose import plain
from tests.nn.cases import CASES, Autonn, build, inputs_of, numbers, outputs_of

# Under vmap, these could not update their running statistics.
TRACKING = (
    "batch norm",
    "batch norm, cumulative",
    "batch norm 2d",
    "batch norm 3d",
    "instance norm 2d",
)


@pytest.mark.parametrize("name", [name for name in CASES if name not in TRACKING])
def test_vmap_of_a_gradient_is_a_loop(name):
    layer, (args, kwargs, _) = build(Autonn, CASES[name]), inputs_of(Autonn, CASES[name])
    first = args[0].numpy()

    def score(scale, x):
        return (outputs_of(layer(x, *args[1:], **kwargs))[0] * scale).sum() ** 2

    slopes = an.grad(score, (0, 1) if first.dtype.kind == "f" else (0,))
    rows = np.stack([first, first[::-1]])
    found = an.vmap(slopes, (None, 0))(0.5, rows)
    for batched, looped in zip(
        found, zip(*(slopes(0.5, row) for row in rows), strict=True), strict=True
    ):
        np.testing.assert_allclose(plain(batched), plain(np.stack(looped)), 1e-9, 1e-9)


@pytest.mark.parametrize(
    "transform", [an.remat, an.vmap, lambda m: an.remat(an.jit(m)), lambda m: an.jit(an.remat(m))]
)
def test_a_model_finds_the_layers_inside_a_transform(transform):
    layer = nn.Linear(2, 2)
    model = nn.Sequential(transform(layer)).eval()
    model(np.ones((3, 2))).sum().backward()
    assert list(model.state_dict()) == ["0.weight", "0.bias"] and model.children() == [layer]
    assert layer.bias.grad.tolist() == [3, 3] and not layer.training


@pytest.mark.parametrize("name", TRACKING)
def test_running_statistics_refuse_vmap_and_stay_as_they_were(name):
    layer, (x,) = build(Autonn, CASES[name]), CASES[name].inputs[0]
    before = [buffer.tolist() for buffer in layer.buffers()]
    with pytest.raises(TypeError, match=r"(?s)batch norm.*eval\(\)"):
        an.vmap(layer)(np.stack([x, x]))
    assert [buffer.tolist() for buffer in layer.buffers()] == before


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: an.jit(f, strict=True)])
def test_batch_norm_updates_once_under_remat(wrap):
    def after_three_steps(transform):
        layer, x = nn.BatchNorm1d(2, dtype=np.float64), an.Parameter(numbers(1, 5, 2))
        forward = transform(layer)
        step = wrap(lambda x: (forward(x) ** 3).sum().backward())
        for _ in range(3):
            step(x)
        return np.concatenate([t.numpy().ravel() for t in (x.grad, *layer.buffers())])

    found = after_three_steps(an.remat)
    np.testing.assert_allclose(found, after_three_steps(lambda layer: layer), 1e-10)
    assert found[-1] == 3
