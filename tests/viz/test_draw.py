import gc
import itertools
import re
import sys

import graphviz
import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn
from autonn.core.trees import leaves
from tests.viz.graphs import (
    Block,
    Residual,
    Transformer,
    chain,
    network,
    normal,
    painted,
    pixels_on_a_slide,
    places,
    recurrence,
    tangle,
    texts,
    wiring,
    words,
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
        (lambda: nn.Conv1d(5, 6, 3, padding=1), (9, 5, 8), {"x": "data"}),
        (lambda: nn.Conv1d(5, 6, 3), (9, 5, 8), {"x": "data"}),
        (lambda: nn.LayerNorm(5), (9, 5), {"x": "normalised data"}),
        (lambda: nn.Sequential(nn.Linear(5, 6), nn.Dropout()), (9, 5), {"x": "data", "k": "mask"}),
        (lambda: nn.RNN(5, 6, batch_first=True), (9, 1, 5), {"x": "data", "k": "constant"}),
    ],
)
def test_only_data_is_called_data(build, shape, given):
    model = build()
    total = leaves(model(normal(*shape)))[0].sum()
    lines = re.findall(r"(\S+) +\S+, (?!parameter)(.*)", str(an.explain(total)).split("Forward")[0])
    assert dict(lines) == given
    assert {*given, *given.values()} <= set(texts(an.draw(total, depth=9)))


def test_a_closed_module_shows_its_results_and_hides_its_constants():
    class Five(nn.Module):
        def forward(self, x):
            return [(x * k).named(name) for k, name in enumerate("pqrs")] + [nn.dropout(x)]

    picture = an.draw(np.stack(Five()(Parameter(normal(5)))).sum(), depth=0)
    assert {("Five", "r"), ("Five", "s"), ("r", "Loss"), ("Five", "Loss")} <= set(wiring(picture))
    assert "also p, q" in texts(picture)
    assert "k" not in texts(picture)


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
    arrows = wiring(an.draw(op(b, a)))
    assert {("b", op.name, "1st"), ("a", op.name, "2nd")} <= set(arrows)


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


def transformer():
    return Transformer()([[1, 2, 3]]).mean()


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


def lstm(*args, **options):
    return nn.LSTM(5, 8, *args, **options, batch_first=True)


@pytest.mark.parametrize("letter", [0.45, 0.62])  # narrower than Arial, and wider than DejaVu Sans
@pytest.mark.parametrize(
    ("build", "loops"),
    [
        (recurrence, {"×30"}),
        (lambda: chain(10_000), {"×5,000"}),
        (transformer, {"×6"}),
        (nested, {"×12", "×20"}),
        (long_body, {"×7"}),
        (lambda: network([4, 9, 8, 7, 6, 3])[1], set()),
    ],
)
def test_loops_fold_and_text_stays_legible(build, loops, letter, use_font):
    use_font(letter)
    picture = an.draw(build())
    assert loops <= set(texts(picture))
    assert len(painted(picture)[0]) <= 60
    assert pixels_on_a_slide(picture) >= 12


def test_the_loops_of_an_opened_layer_fold():
    result = lstm(2, bidirectional=True)(normal(6, 9, 5))[0].sum()
    assert "×9" not in texts(an.draw(result))
    assert {"×2", "×9"} <= set(texts(an.draw(result, open="LSTM")))


def test_a_pass_of_a_loop_starts_where_the_program_starts_it():
    w = Parameter(normal(6), name="w")
    h = (w + 1).named("start")  # an add, as at the end of each pass
    for _ in range(9):
        h = an.tanh(h) * w + h
    lines = str(an.explain(h * chain(200))).split("last pass:\n")[1].split("End of")[0].splitlines()
    assert ["tanh" in lines[0], "⊙" in lines[1], "+" in lines[2]] == [True] * 3


def test_a_module_that_is_used_again_has_one_box_of_parameters():
    critic, maker = nn.MLP([4, 8, 1]), nn.MLP([2, 8, 4])
    real, fake = critic(normal(8, 4)), critic(maker(normal(8, 2)))
    picture = an.draw(real.sum() - fake.sum(), depth=0)
    assert texts(picture).count("W₁ … b₂") == 1
    assert wiring(picture).count(("W₁ … b₂", "MLP#1")) == 2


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
def test_any_graph_has_few_boxes_and_none_overlap(count, seed, use_font):
    use_font(None)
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
    with pytest.raises(an.TraceError):
        an.jit(lambda w: look(w * w), strict=True)(Parameter(1.0))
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


def test_a_missing_pygraphviz_is_named_and_equations_do_without(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    result = Parameter(2.0) ** 2
    for look in (an.draw, an.explore):
        with pytest.raises(ImportError, match=r"need pygraphviz.*Windows on ARM, musl"):
            look(result)
    assert "Backward" in str(an.explain(result))
    assert "NaN" in str(an.diagnose(result))


@pytest.mark.parametrize("tracks", [False, True])
def test_a_residual_block_has_a_box_for_each_layer_and_a_skip_arrow(tracks):
    block, x = Residual(), normal(2, 3, 6, 6)
    picture = an.draw(block(Parameter(x, name="x", dtype="float32") if tracks else x).mean())
    assert {("x", "conv"), ("x", "add")} <= set(wiring(picture))
    shown = texts(picture)
    assert [shown.count(word) for word in ("x", "Conv2d", "BatchNorm2d", "MaxPool2d")] == [1] * 4
    assert not {"reshape", "scatter_add", "concatenate"} & set(shown)


@pytest.mark.parametrize("kind", [np.asarray, np.ndarray.tolist, an.Tensor])
def test_one_input_of_three_layers_is_one_box(kind):
    layers, x = [nn.Linear(5, 6) for _ in range(3)], kind(normal(7, 5))
    assert wiring(an.draw(sum(layer(x) for layer in layers))).count(("x", "matmul", "1st")) == 3


def test_data_that_differs_only_slightly_stays_apart():
    w, x = Parameter(normal(5)), normal(5)
    assert {"x₁", "x₂"} <= set(texts(an.draw(w * x + w * (x + 1e-12))))


def test_a_diamond_has_its_branches_side_by_side_and_a_slope_on_every_edge():
    a, b = Parameter(2.0, name="a"), Parameter(3.0, name="b")
    picture = an.draw((a * b).named("p") * (a + b).named("s"))
    assert {arrow for arrow in wiring(picture) if arrow[2:]} == {
        ("a", "multiply", "×3"), ("b", "multiply", "×2"), ("a", "add", "×1"), ("b", "add", "×1"),
        ("p", "multiply", "×5"), ("s", "multiply", "×6"),
    }  # fmt: skip
    (px, py), (sx, sy) = (places(picture)[name] for name in "ps")
    assert abs(px - sx) < 60 < abs(py - sy)


@pytest.mark.parametrize("repeats", [False, True])
def test_an_expression_in_numbers_is_drawn_whole(repeats):
    x = Parameter(0.5)
    for pick in [0] * 25 if repeats else np.random.default_rng(1).integers(0, 4, 25):
        x = (np.sin, np.cos, an.tanh, np.negative)[pick](x)
    assert len(painted(an.draw(x))[0]) == 51


def test_a_frame_shows_the_bias_of_its_own_neuron():
    def neuron(j):
        products = (Parameter(0.1, name=f"w{j}{k}") * (k + 2.0) for k in range(6))
        return an.tanh(sum(products, Parameter(0.2, name=f"bias{j}")))

    shown = texts(an.draw(np.stack([neuron(j) for j in range(5)]).sum()))
    assert {"×5", "w45"} <= set(shown)
    assert [word for word in shown if word.startswith("bias")] == ["bias4"]


def test_a_loop_says_which_weights_its_passes_share():
    shared, h = Parameter(normal(5, 5), name="S"), normal(7, 5)
    weights = [Parameter(normal(5, 5), name=f"own{k}") for k in range(20)]
    for weight in weights:
        h = an.tanh(h @ shared @ weight)
    picture = an.draw(h.sum() + weights[0].sum())
    cards = {words(x["label"])[0]: words(x["label"]) for x in painted(picture)[0]}
    assert "in 20 passes" in cards["S"]
    assert "this pass only" in cards["own19"]
    assert [arrow[1] for arrow in wiring(picture) if arrow[0] == "own0"] == ["sum"]


def test_opened_layers_have_the_names_of_a_textbook():
    cell, model = nn.LSTMCell(3, 4), Transformer()
    state = cell(normal(2, 3), (normal(2, 4), normal(2, 4)))
    assert "i" not in texts(an.draw(state))
    assert set("ifgoch") <= set(texts(an.draw(state, open=cell)))
    loss = model([[1, 2, 3]]).mean()
    shown = texts(an.draw(loss, open="blocks.2.attention"))
    assert {"Q₃", "K₃", "V₃", "A₃", "a loop, with pass 3 shown"} <= set(shown)
    assert "Q₆" in texts(an.draw(loss, open=nn.MultiheadAttention))
    both = texts(an.draw(loss, open=["blocks.0.attention", model.blocks[4].attention]))
    assert {"Q₁", "Q₅"} <= set(both)
    assert "blocks.5.attention" in texts(an.draw(loss, open="blocks"))
    with pytest.raises(ValueError, match=r"open names 'block.2'.*blocks\.0\.norm"):
        an.draw(loss, open="block.2")


def test_several_tensors_make_one_picture():
    w = Parameter([1.0, 2.0], name="w")
    shown = texts(an.draw({"twice": w * 2, "total": w.sum(), "absent": None}))
    assert {"twice", "Forward and backward pass of total = 3"} <= set(shown)
    assert shown.count("w") == 1
    shown = texts(an.draw((w.sum(), [w.max(), an.Tensor([5.0], name="label")])))
    assert "Forward pass of u₁, u₂, label" in shown


def test_stored_gradients_show_a_forgotten_zero_grad():
    w, fresh = Parameter(3.0, name="w"), Parameter(0.0, name="fresh")
    for _ in range(7):
        (w * w).backward()
    result = w * w + fresh
    assert {"42", ".grad is None"} <= set(texts(an.draw(result, grads="stored")))
    assert "42" not in texts(an.draw(result))
    with pytest.raises(ValueError, match="'stored'"):
        an.draw(result, grads="kept")


def test_data_that_a_norm_reads_first_is_still_one_box():
    block = Block()
    arrows = wiring(an.draw(block(normal(2, 5, 8)).sum()))
    assert {("x", "norm"), ("x", "add")} <= set(arrows)


def test_an_op_with_several_results_is_one_box():
    def rule(g, out, a, b):
        return g[0] * b + g[1], g[0] * a + g[1]

    both = an.Op("both", lambda a, b: (a * b, a + b), backward=rule)
    a, b = Parameter(2.0, name="a"), Parameter(3.0, name="b")
    product, total = both(a, b)
    picture = an.draw(product.named("p") * total.named("s"))
    assert {("a", "both", "1st"), ("both", "p"), ("both", "s")} <= set(wiring(picture))
    assert texts(picture).count("both") == 1
    assert {"21", "16"} <= set(texts(picture))


def test_scan_and_remat_are_drawn_from_inside():
    w, xs = Parameter(normal(5, 5) / 3, name="W"), normal(30, 5)

    def step(h, x):
        return an.tanh(h @ w + x).named("h"), None

    def run(xs):
        return an.scan(step, np.ones(5), xs)[0].sum()

    compiled = an.jit(run, strict=True)
    compiled(xs)
    for result in (run(xs), compiled(xs), an.remat(run)(xs)):
        assert {"×30", "tanh", "h₃₀", "in 30 passes"} <= set(texts(an.draw(result)))
        assert "h₃₀ = tanh(z₃₀)" in str(an.explain(result))


def test_complex_numbers_are_drawn():
    z = Parameter(1 + 2j, name="z")
    assert {"1+2i", "2+4i"} <= set(texts(an.draw(abs(z) ** 2)))
    assert "|·| 1" in texts(an.draw(np.exp(1j * Parameter(normal(9)))))


def test_a_released_graph_names_the_remedy():
    w, losses = Parameter(1.0), []
    for _ in range(4):
        losses.append(w * w)
        losses[-1].backward()
        w.assign(w * 0.9)
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        an.draw(losses[0])


def test_an_input_that_tracks_is_not_boxed_with_the_weights():
    layer = nn.Conv1d(2, 3, 2)
    picture = an.draw(layer(Parameter(normal(1, 2, 5), name="image", dtype="float32")))
    assert {("image", "Conv1d"), ("W, b", "Conv1d")} <= set(wiring(picture))
    assert places(picture)["image"][1] == pytest.approx(places(picture)["Conv1d"][1], abs=2)


def test_each_loss_has_its_own_target():
    real, fake = (Parameter(normal(6, 1), name=name) for name in ("real", "fake"))
    loss = nn.binary_cross_entropy_with_logits
    picture = an.draw(loss(real, np.ones((6, 1))) + loss(fake, np.zeros((6, 1))))
    sources = [arrow[0] for arrow in wiring(picture) if arrow[1].startswith("binary")]
    assert sorted(sources) == ["fake", "real", "y₁", "y₂"]
