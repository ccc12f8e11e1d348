from xml.etree import ElementTree

import graphviz
import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn


@pytest.fixture(autouse=True)
def _no_dot_on_path(monkeypatch):
    monkeypatch.setenv("PATH", "")


def texts(picture):
    svg = ElementTree.fromstring(picture.pipe("svg"))
    return [element.text.replace("\xa0", " ") for element in svg.iterfind(".//{*}text")]


def loss():
    model = nn.MLP([4, 8, 3], "sigmoid")
    return model, nn.mse_loss(model(an.Tensor(np.ones((5, 4)), name="x")), np.ones((5, 3)))


def test_it_shows_names_ops_shapes_values_and_gradients():
    w = Parameter([1.0, 2.0, 3.0, 4.0, 5.0], name="w")
    result = (w * 2).sum().named("total")
    assert {"w", "total", "hadamard", "sum", "(5,)", "1 … 5", "30", "‖∇‖ 4.47"} <= set(
        texts(an.draw(result))
    )
    bare = texts(an.draw(result, values=False, grads=False))
    assert "w" in bare
    assert not {"30", "‖∇‖ 4.47"} & set(bare)


def test_it_shows_what_an_op_was_asked_for():
    result = Parameter(np.ones((3, 3)))[1:, ::2].sum(axis=-1)[0]
    assert {"index=(1:, ::2)", "axis=(1)", "index=0"} <= set(texts(an.draw(result)))


def test_a_network_shows_its_layers():
    assert {"x", "weight", "8×4", "Linear", "matmul", "add", "mse"} <= set(
        texts(an.draw(loss()[1]))
    )


@pytest.mark.parametrize(
    ("suffix", "start"),
    [("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")],
)
def test_it_writes_one_file_and_prints_nothing(tmp_path, capfd, suffix, start):
    an.draw(loss()[1], tmp_path / f"graph.{suffix}")
    [written] = tmp_path.iterdir()
    assert written.read_bytes().startswith(start)
    assert capfd.readouterr() == ("", "")


def test_it_is_a_digraph_that_notebooks_show(tmp_path):
    picture = an.draw(loss()[1])
    picture.attr(label="restyled")
    assert isinstance(picture, graphviz.Digraph)
    assert "restyled" in picture._repr_mimebundle_()["image/svg+xml"]
    picture.render("a", tmp_path, format="svg")
    picture.render(outfile=tmp_path / "b.png", cleanup=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "a.svg", "b.png"]


@pytest.mark.parametrize(
    "name", ['<b>&"{}|:', "\\N\\n\\", "&amp;&#65;", "δ层", "two\nlines", "]]>--"]
)
def test_names_stay_text(name):
    op = an.Op(name, lambda x: x, lambda g, out, x: g)
    shown = texts(an.draw(op(Parameter(1.0, name=name))))
    assert all(shown.count(line) == 2 for line in name.split("\n"))


def test_one_node_for_a_tensor_and_an_edge_for_each_use():
    a = Parameter(3.0)
    source = an.draw(a * a).source
    assert (source.count("<table"), source.count("n1 -> n0")) == (2, 2)
    assert {"1st", "2nd"} <= set(texts(an.draw(a - 1)))


def test_drawing_changes_nothing_and_nothing_changes_the_drawing():
    model, result = loss()
    before = an.draw(result).source
    assert all(p.grad is None for p in model.parameters())
    result.backward()
    assert an.draw(result).source == before


def test_nan_and_empty_values_are_drawn():
    result = (Parameter([np.nan, np.inf, 1, 1, 1]).sum()) + Parameter(np.ones(0)).sum()
    assert {"1 NaN, 1 inf", "empty"} <= set(texts(an.draw(result)))


def test_what_cannot_be_drawn_is_explained(tmp_path):
    long = Parameter(1.0)
    with pytest.raises(ValueError, match=r"\.svg, \.png"):
        an.draw(long, tmp_path / "graph.jpg")
    with pytest.raises(ValueError, match="no_grad"):
        an.draw(an.Tensor(1.0) * 2)
    for _ in range(1000):
        long = long + 1
    with pytest.raises(ValueError, match="at most 1,000"):
        an.draw(long)
