import numpy as np
import pytest

import autonn as an
from autonn import nn
from tests.viz.graphs import painted, texts


def test_lines_show_the_sign_and_size_of_their_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    layer = nn.Linear(3, 1)
    layer.weight.assign([[2, -1, 0.1]])
    layer.bias.assign(0.25)
    picture = an.draw_network(layer, tmp_path / "network.svg")
    edges = sorted(painted(picture)[2], key=lambda edge: edge["tail"])
    assert [edge["color"][:7] for edge in edges] == ["#0072B2", "#C25400", "#0072B2"]
    widths = [float(edge["penwidth"]) for edge in edges]
    assert widths[0] > widths[1] > widths[2]
    assert {"+2", "−1", "+0.1", "0.25"} <= set(texts(picture))
    assert (tmp_path / "network.svg").read_bytes().startswith(b"<?xml")


def test_wide_layers_are_elided():
    picture = an.draw_network(nn.MLP([784, 300, 10], output="sigmoid"))
    assert {"⋮ 774 more", "⋮ 290 more", "Linear + ReLU", "784 units"} <= set(texts(picture))
    assert len(painted(picture)[2]) == 200


class Pair(nn.Module):
    def __init__(self, width):
        self.hidden, self.out = nn.Linear(2, 3), nn.Linear(width, 1, bias=False)


def test_modules_of_the_user_and_spoilt_weights_are_drawn():
    model = Pair(3)
    model.out.weight.assign(np.nan)
    assert {"hidden: 3 units", "⚠ Among the parameters: 3 NaN"} <= set(
        texts(an.draw_network(model))
    )


def test_other_models_are_refused():
    with pytest.raises(ValueError, match="hidden has 3 outputs, but layer out has 4 inputs"):
        an.draw_network(Pair(4))
    with pytest.raises(ValueError, match="has none"):
        an.draw_network(nn.ReLU())
    with pytest.raises(TypeError, match="use draw"):
        an.draw_network(an.Parameter(1.0))
