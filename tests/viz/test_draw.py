import gc
import itertools
import re

import graphviz
import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn
from autonn.core.trees import leaves
from tests.viz.graphs import (
    chain,
    network,
    normal,
    painted,
    pixels_on_a_slide,
    recurrence,
    tangle,
    texts,
)


@pytest.fixture(autouse=True)
def _no_dot_on_path(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_it_shows_names_ops_shapes_values_and_gradients():
    w = Parameter([1.0, 2.0, 3.0, 4.0, 5.0], name="w")
    result = (w * 2).sum().named("total")
    assert {"w", "total", "hadamard", "sum", "(5,)", "1 … 5", "30", "4.5"} <= set(
        texts(an.draw(result))
    )
    bare = " ".join(texts(an.draw(result, values=False, grads=False)))
    assert "total" in bare
    assert not re.search("30|∇|1 … 5", bare)


def test_it_shows_what_an_op_was_asked_for():
    result = Parameter(np.ones((3, 3)))[1:, ::2].sum(axis=-1)[0]
    assert {"index=(1:, ::2)", "axis=1", "index=0"} <= set(texts(an.draw(result)))


def test_a_network_shows_its_layers_and_their_equations_and_suits_a_slide():
    _model, loss = network()
    picture = an.draw(loss)
    wanted = {"Layer 1", "Layer 2", "W₁", "0.weight", "2.bias", "8×4", "matmul", "add", "mse"}
    assert wanted | {"= (δ₂ W₂) ⊙ σ′(z₁)"} <= set(texts(picture))
    assert pixels_on_a_slide(picture) >= 12


def test_two_models_keep_their_parameters_apart():
    first, second = nn.MLP([2, 3]), nn.MLP([3, 1])
    shown = texts(an.draw(second(first(np.ones((5, 2)))).sum()))
    assert {"MLP#1.0.weight", "MLP#2.0.weight"} <= set(shown)


def test_a_model_that_is_gone_is_still_drawn():
    total = nn.Linear(2, 3)(np.ones(2)).sum()
    assert {"Linear", "W", "Linear.bias"} <= set(texts(an.draw(total)))


def test_a_frozen_parameter_is_marked_and_has_no_gradient():
    layer = nn.Linear(5, 5)
    layer.bias.requires_grad = False
    shown = texts(an.draw(layer(np.ones(5)).sum()))
    assert "bias frozen" in shown
    assert shown.count("‖∇‖") == 1


def frozen_start():
    model = nn.MLP([5, 6, 7])
    for parameter in model[0].parameters():
        parameter.requires_grad = False
    return model


@pytest.mark.parametrize(
    ("build", "shape", "given"),
    [
        (frozen_start, (9, 5), {"f": "from 1 frozen layer"}),
        (lambda: nn.Conv1d(5, 6, 3, padding=1), (9, 5, 8), {"x": "padded data"}),
        (lambda: nn.Conv1d(5, 6, 3), (9, 5, 8), {"x": "data"}),
        (lambda: nn.LayerNorm(5), (9, 5), {"x": "normalised data"}),
        (lambda: nn.Sequential(nn.Linear(5, 6), nn.Dropout()), (9, 5), {"x": "data", "k": "mask"}),
        (lambda: nn.RNN(5, 6), (9, 1, 5), {"x": "data", "k": "constant"}),
    ],
)
def test_only_data_is_called_data(build, shape, given):
    model = build()
    total = leaves(model(normal(*shape)))[0].sum()
    lines = re.findall(r"(\S+) +\S+, (?!parameter)(.*)", str(an.explain(total)).split("Forward")[0])
    assert dict(lines) == given
    assert {*given, *given.values()} <= set(texts(an.draw(total)))


def test_a_closed_module_names_its_other_results_and_hides_its_constants():
    class Three(nn.Module):
        def forward(self, x):
            return np.sin(x).named("s"), np.cos(x).named("c"), nn.dropout(x)

    shown = texts(an.draw(sum(Three()(Parameter(normal(5)))).sum(), depth=0))
    assert "also s, c" in shown
    assert "k" not in shown


def test_a_vanishing_gradient_is_a_staircase():
    _model, loss = network([8] * 11)
    bars = re.findall(r'bgcolor="#C25400" width="24" height="(\d+)"', an.draw(loss).source)
    assert len(bars) == 10
    assert all(int(a) < int(b) for a, b in itertools.pairwise(bars))


@pytest.mark.parametrize(
    ("suffix", "start"),
    [("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")],
)
def test_it_writes_one_file_and_prints_nothing(tmp_path, capfd, suffix, start):
    an.draw(network()[1], tmp_path / f"graph.{suffix}")
    [written] = tmp_path.iterdir()
    assert written.read_bytes().startswith(start)
    assert capfd.readouterr() == ("", "")


def test_it_is_a_digraph_that_notebooks_show(tmp_path):
    picture = an.draw(network()[1])
    picture.attr(label="restyled")
    picture.node("extra")
    picture.edge("extra", "n0")
    assert isinstance(picture, graphviz.Digraph)
    assert "restyled" in picture._repr_mimebundle_()["image/svg+xml"]
    assert picture.pipe("png", "cairo").startswith(b"\x89PNG")
    picture.render("a", tmp_path, format="svg")
    picture.render(outfile=tmp_path / "b.png", cleanup=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "a.svg", "b.png"]


@pytest.mark.parametrize(
    "name", ['<b>&"{}|:', "\\N\\n\\", "&amp;&#65;", "δ层", "two\nlines", "]]>--"]
)
def test_names_stay_text(name):
    op = an.Op(name, lambda x: x, lambda g, out, x: g)
    module = type(name, (nn.Module,), {"forward": lambda self, x: op(x)})()
    shown = texts(an.draw(module(Parameter(1.0, name=name))))
    assert all(shown.count(line) == 3 for line in name.split("\n"))


def test_one_node_for_a_tensor_and_an_edge_for_each_use():
    a = Parameter(3.0, name="a")
    nodes, _, edges = painted(an.draw(a * a))
    assert len(nodes) == 3
    assert [(edge["tail"], edge["head"]) for edge in edges].count((0, 1)) == 2
    assert len({edge["pos"] for edge in edges}) == len(edges)


@pytest.mark.parametrize("op", [an.sub, an.divide, an.matmul])
def test_operand_order_shows(op):
    a, b = Parameter(np.eye(2) + 1, name="a"), Parameter(np.eye(2) + 2, name="b")
    a + b  # so that a is the older one
    nodes, _, edges = painted(an.draw(op(b, a)))
    names = {node["_gvid"]: re.search("<b>(.)</b>", node["label"]) for node in nodes}
    assert {x["label"]: names[x["tail"]][1] for x in edges if x.get("label")} == {
        "1st": "b",
        "2nd": "a",
    }


@pytest.mark.parametrize("look", [lambda t: an.draw(t).source, an.explain, an.diagnose])
def test_looking_changes_nothing_and_nothing_changes_the_look(look):
    model, loss = network()
    values = [p.numpy().copy() for p in model.parameters()]
    before = str(look(loss))
    assert all(p.grad is None for p in model.parameters())
    loss.backward()
    gradients = [p.grad.numpy().copy() for p in model.parameters()]
    with an.no_grad():
        assert str(look(loss)) == before
    np.testing.assert_equal([p.grad.numpy() for p in model.parameters()], gradients)
    np.testing.assert_equal([p.numpy() for p in model.parameters()], values)


def test_nan_and_empty_values_are_drawn():
    result = (Parameter([np.nan, np.inf, 1, 1, 1]).sum()) + Parameter(np.ones(0)).sum()
    assert {"1 NaN, 1 inf", "empty"} <= set(texts(an.draw(result)))


def test_a_loop_shows_the_pass_that_made_the_first_nan():
    x = Parameter(40.5, name="x")
    with np.errstate(invalid="ignore"):
        for _ in range(100):
            x = np.square(np.sqrt(x - 1))
    assert {"×100", "a loop, with pass 41 shown", "⚠ starts here"} <= set(texts(an.draw(x)))


def test_a_lone_leaf_is_drawn():
    assert "w" in texts(an.draw(Parameter([1, 2], name="w")))


class Block(nn.Module):
    def __init__(self):
        self.norm, self.attention = nn.LayerNorm(8), nn.MultiheadAttention(8, 2)
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

    def forward(self, x):
        h = self.norm(x)
        x = x + self.attention(h, h, h)[0]
        return x + self.mlp(x)


def transformer():
    return nn.Sequential(nn.Embedding(9, 8), *(Block() for _ in range(6)))([[1, 2, 3]]).mean()


def nested():
    x = Parameter(normal(6))
    for _ in range(12):
        for _ in range(20):
            x = an.tanh(x * 2) + 0.3
        x = x - x.mean()
    return (x * x).sum()


def long_body():
    x, picks = Parameter(normal(6)), np.random.default_rng(0).integers(0, 4, 300)
    for _ in range(7):
        for pick in picks:
            x = (an.tanh, an.sigmoid, np.negative, np.absolute)[pick](x)
    return x.sum()


@pytest.mark.parametrize(
    ("build", "loops"),
    [
        (recurrence, {"×30"}),
        (lambda: chain(10_000), {"×5,000"}),
        (lambda: nn.LSTM(5, 8)(normal(6, 30, 5))[0].sum(), {"×30"}),
        (lambda: nn.GRU(5, 8)(normal(6, 30, 5))[0][:, -1].sum(), {"×30"}),
        (lambda: nn.LSTM(5, 8, 2, bidirectional=True)(normal(6, 9, 5))[0].sum(), {"×2", "×9"}),
        (transformer, {"×6"}),
        (nested, {"×12", "×20"}),
        (long_body, {"×7"}),
    ],
)
def test_loops_fold(build, loops):
    picture = an.draw(build())
    assert loops <= set(texts(picture))
    assert len(painted(picture)[0]) <= 60
    assert pixels_on_a_slide(picture) >= 12


def test_a_pass_of_a_loop_starts_where_the_program_starts_it():
    w = Parameter(normal(6), name="w")
    h = (w + 1).named("start")  # an add, as at the end of each pass
    for _ in range(9):
        h = an.tanh(h) * w + h
    lines = str(an.explain(h * chain(200))).split("last pass:\n")[1].split("End of")[0].splitlines()
    assert ["tanh" in lines[0], "⊙" in lines[1], "+" in lines[2]] == [True] * 3


def test_a_tag_names_all_the_parameters_of_a_module_that_is_used_again():
    critic, maker = nn.MLP([4, 8, 1]), nn.MLP([2, 8, 4])
    real, fake = critic(normal(8, 4)), critic(maker(normal(8, 2)))
    loss = sum(nn.binary_cross_entropy_with_logits(x, np.ones((8, 1))) for x in (real, fake))
    assert "b₂" not in texts(an.draw(loss, depth=0))
    assert "W₁ … b₂" in texts(an.draw(loss, depth=0))


def test_large_numbers_are_written_out():
    data = an.Tensor([123456, 7], name="n")
    shown = texts(an.draw((Parameter(np.full((5, 2), 143.2)) * data).sum()))
    assert {"123456", "143"} <= set(shown)


@pytest.mark.parametrize("look", [an.draw, an.explain, an.diagnose])
def test_looking_leaves_statistics_the_generator_and_the_collector_alone(look):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())
    loss = (model(normal(6, 3)) ** 2).sum()
    state = {path: x.numpy() for path, x in model.state_dict().items()}
    an.seed(1)
    look(loss)
    after = normal(3)
    an.seed(1)
    np.testing.assert_equal(after, normal(3))
    np.testing.assert_equal({path: x.numpy() for path, x in model.state_dict().items()}, state)
    with pytest.raises(TypeError):
        look(None)
    assert gc.isenabled()


def test_depth_opens_modules_and_then_loops():
    _model, loss = network([8] * 11)
    counts = [texts(an.draw(loss, depth=depth)).count("matmul") for depth in range(4)]
    assert counts == [0, 0, 1, 10]
    assert texts(an.draw(recurrence(), depth=1)).count("tanh") == 30
    assert "×5,000" in texts(an.draw(chain(10_000), depth=9))


@pytest.mark.parametrize("count", [3, 8, 15, 30, 60, 200, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_any_graph_has_few_boxes_and_none_overlap(count, seed):
    nodes, _, _ = painted(an.draw(tangle(count, seed)))
    assert len(nodes) <= 150
    for a, b in itertools.combinations(nodes, 2):
        (xa, ya), (xb, yb) = (map(float, node["pos"].split(",")) for node in (a, b))
        width, height = (36 * (float(a[side]) + float(b[side])) for side in ("width", "height"))
        assert abs(xa - xb) >= width or abs(ya - yb) >= height


@pytest.mark.parametrize("trains", [False, True])
def test_a_compiled_function_draws_as_the_plain_one(trains):
    model, x = nn.MLP([4, 8, 3], dtype=float), normal(9, 4)

    def step(x):
        loss = model(x).sum()
        if trains:
            model.zero_grad()
            loss.backward()
        return loss

    compiled = an.jit(step)
    compiled(x)
    assert an.draw(compiled(x)).source == an.draw(step(x)).source


@pytest.mark.parametrize("look", [an.draw, an.explain, an.diagnose])
def test_a_missing_graph_is_explained(look):
    with pytest.raises(an.TraceError, match="outside jit"):
        an.jit(lambda w: look(w * w))(Parameter(1.0))
    with pytest.raises(ValueError, match="no_grad"):
        look(an.Tensor(1.0) * 2)
    with pytest.raises(TypeError, match="takes a tensor"):
        look(np.ones(2))


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        an.draw(Parameter(1.0), tmp_path / "graph.jpg")
    with pytest.raises(ValueError, match="depth is"):
        an.draw(Parameter(1.0), depth=-1)
    with pytest.raises(ValueError, match=r"at most 250,000.*detach"):
        an.draw(chain(250_002))
