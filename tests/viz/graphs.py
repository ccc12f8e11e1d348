"""Graphs to look at, and ways to read a picture."""

import json
from xml.etree import ElementTree

import numpy as np

import autonn as an
from autonn import Parameter, nn


def texts(picture):
    svg = ElementTree.fromstring(picture.pipe("svg"))
    return [x.text.replace("\xa0", " ").strip() for x in svg.iterfind(".//{*}text")]


def painted(picture):
    """The nodes, clusters and edges, as Graphviz placed them."""
    graph = json.loads(picture.pipe("json0"))
    objects = graph.get("objects", [])
    nodes = [thing for thing in objects if "pos" in thing]
    return nodes, [thing for thing in objects if "bb" in thing], graph.get("edges", [])


def pixels_on_a_slide(picture):
    """The size of the smallest text, when the picture fills 1920×1080."""
    svg = ElementTree.fromstring(picture.pipe("svg"))
    *_, width, height = map(float, svg.get("viewBox").split())
    smallest = min(float(x.get("font-size")) for x in svg.iterfind(".//{*}text"))
    return smallest * min(1920 / width, 1080 / height)


def normal(*shape):
    return an.randn(*shape).numpy()


def network(sizes=(4, 8, 3), activation="sigmoid", rows=150):
    model = nn.MLP(sizes, activation, "sigmoid", dtype=float)
    return model, nn.mse_loss(model(normal(rows, sizes[0])), an.rand(rows, sizes[-1]))


def recurrence(steps=30):
    w, u = Parameter(normal(6, 6) / 5, name="W"), Parameter(normal(5, 6) / 5, name="U")
    h = an.Tensor(np.zeros((7, 6)), name="start")
    for x in normal(steps, 7, 5):
        h = an.tanh(h @ w + x @ u).named("h")
    return (h * h).sum()


def chain(length):
    x = Parameter(0.5, name="x")
    for _ in range(length // 2):
        x = an.tanh(x * 1.01)
    return x


def tangle(count, seed=0):
    """Ops on operands from anywhere before them, in no pattern."""
    generator = np.random.default_rng(seed)
    values = [Parameter(generator.normal(size=5), name=f"p{k}") for k in range(count // 10 + 2)]
    ops = [np.add, np.multiply, lambda a, b: an.tanh(a - b), lambda a, b: an.sigmoid(a) / 2]
    for _ in range(count):
        a, b = (values[k] for k in generator.integers(0, len(values), 2))
        values.append(ops[generator.integers(4)](a, b))
    return sum(value.sum() for value in values[-count // 4 :])
