import numpy as np
import pytest

import autonn as an
from autonn import nn
from tests.viz.graphs import Residual, Transformer, TwoHeads, normal, painted, places, texts, wiring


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

    def forward(self, x):
        return self.out(an.relu(self.hidden(x)))


def test_modules_of_the_user_and_spoilt_weights_are_drawn():
    model = Pair(3)
    model.out.weight.assign(np.nan)
    assert {"hidden: 3 units", "Linear + relu", "⚠ Among the parameters: 3 NaN"} <= set(
        texts(an.draw_network(model))
    )


def test_other_models_are_refused():
    with pytest.raises(ValueError, match=r"runs the model.*example=x"):
        an.draw_network(Pair(4))
    with pytest.raises(ValueError, match="has none"):
        an.draw_network(nn.ReLU())
    with pytest.raises(TypeError, match="use draw"):
        an.draw_network(an.Parameter(1.0))


def test_a_list_of_matrices_is_a_network():
    assert "A 2–3–1 network" in texts(an.draw_network([np.ones((3, 2)), [[1, 2, 3]]]))
    with pytest.raises(ValueError, match=r"out × in.*\(2, 3\), \(3, 1\)"):
        an.draw_network([np.ones((2, 3)), np.ones((3, 1))])


def test_layers_are_drawn_in_the_order_in_which_they_run():
    class Reversed(nn.Module):
        def __init__(self):
            self.last, self.first = nn.Linear(5, 1), nn.Linear(2, 5)

        def forward(self, x):
            return self.last(self.first(x))

    assert "A 2–5–1 network" in texts(an.draw_network(Reversed()))


@pytest.mark.parametrize("example", [None, np.ones((4, 2)), [[0, 1]]])
def test_parallel_heads_are_no_chain(example):
    assert sorted(wiring(an.draw_network(TwoHeads(), example=example))) == [
        ("body", "left"), ("body", "right"), ("input", "body"), ("left", "output"),
        ("right", "output"),
    ]  # fmt: skip


def test_a_skip_is_an_arrow_and_a_norm_joins_its_layer():
    picture = an.draw_network(Residual(), example=normal(1, 3, 8, 8))
    assert sorted(wiring(picture)) == [
        ("+", "output"), ("conv", "+"), ("input", "+"), ("input", "conv"),
    ]  # fmt: skip
    assert {"Conv2d 3×3", "BatchNorm2d", "MaxPool2d", "3×8×8"} <= set(texts(picture))


def test_a_stack_folds_and_tokens_reach_their_embedding():
    picture = an.draw_network(Transformer(), example=[[1, 2, 3]])
    assert {("input", "embedding"), ("embedding", "+"), ("attention", "+")} <= set(wiring(picture))
    assert {"×6", "Block"} <= set(texts(picture))
    assert texts(picture).count("MultiheadAttention") == 1


def test_a_u_net_is_a_u_of_blocks_sized_by_their_shapes():
    class UNet(nn.Module):
        def __init__(self):
            self.top, self.bottom = nn.Conv2d(1, 4, 1), nn.Conv2d(4, 8, 2, stride=2)
            self.up, self.end = nn.ConvTranspose2d(8, 4, 2, stride=2), nn.Conv2d(8, 1, 1)

        def forward(self, x):
            x = self.top(x)
            return self.end(np.concatenate([x, self.up(self.bottom(x))], 1))

    picture = an.draw_network(UNet(), example=normal(1, 1, 16, 16))
    heights = {name: y for name, (_, y) in places(picture).items()}
    assert heights["top"] == pytest.approx(heights["end"], abs=2)
    assert heights["bottom"] < heights["top"] - 30
    _, top, bottom, *_ = painted(picture)[0]
    assert float(bottom["height"]) < float(top["height"])


def test_the_trial_run_leaves_no_mark():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    model[0].weight.requires_grad = model[0].bias.requires_grad = False
    state = {path: x.numpy() for path, x in model.state_dict().items()}
    an.seed(1)
    with an.no_grad():
        shown = texts(an.draw_network(model, example=np.ones((1, 3))))
    after = normal(3)
    an.seed(1)
    np.testing.assert_equal(after, normal(3))
    assert (shown.count("Linear"), shown.count("Dropout")) == (2, 1)
    np.testing.assert_equal({path: x.numpy() for path, x in model.state_dict().items()}, state)
    assert [x.requires_grad for x in model.parameters()] == [False] * 2 + [True] * 4
    assert all(module.training for module in model.modules())


def test_equal_tokens_reach_their_own_embeddings_and_positions_are_no_input():
    class Pairs(nn.Module):
        def __init__(self):
            self.first, self.second, self.places = (nn.Embedding(9, 4) for _ in range(3))

        def forward(self, a, b):
            return self.second(b) * self.first(a[:, ::-1]) + self.places(np.arange(5))

    a, b = (an.Tensor(np.arange(5)[None], name=name) for name in "ab")
    arrows = wiring(an.draw_network(Pairs(), example=(a, b)))
    assert {arrow for arrow in arrows if arrow[0] in "ab"} == {("a", "first"), ("b", "second")}


def test_each_input_of_one_layer_has_its_arrow():
    x, h, c = (an.Tensor(normal(2, 4), name=name) for name in "xhc")
    arrows = wiring(an.draw_network(nn.LSTMCell(4, 4), example=(x, (h, c))))
    assert sorted(source for source, target in arrows if target == "LSTMCell") == ["c", "h", "x"]
