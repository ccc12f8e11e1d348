"""Graphs to look at, and ways to read a picture."""

import html
import json
import re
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
    """The size of the smallest text when the picture fills 1920×1080, by the DOT's numbers."""
    places = " ".join(re.findall(r'\b(?:pos|bb)="([^"]*)"', picture.source))
    xs, ys = np.array(re.findall(r"([\d.]+),([\d.]+)", places), float).T
    smallest = min(map(int, re.findall(r'point-size="(\d+)"', picture.source)))
    return smallest * min(1920 / xs.max(), 1080 / (ys.max() + 140))


def words(label):
    return [html.unescape(x).strip() for x in re.findall(r">([^<>]+)<", label) if x.strip()]


def wiring(picture):
    """For each forward arrow, the first words of the boxes at its ends, and its own words."""
    nodes, _, edges = painted(picture)
    names = {node["_gvid"]: words(node["label"])[0] for node in nodes}
    return [
        (names[edge["tail"]], names[edge["head"]], *words(edge.get("label", "")))
        for edge in edges
        if edge.get("constraint") != "false"
    ]


def places(picture):
    """The middle of each box, by its first words. y counts upwards."""
    nodes = painted(picture)[0]
    return {words(x["label"])[0]: tuple(map(float, x["pos"].split(","))) for x in nodes}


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


class Block(nn.Module):
    def __init__(self, width=8):
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.MLP([width, 2 * width, width], "gelu"))

    def forward(self, x):
        h = self.norm(x)
        x = x + self.attention(h, h, h)[0]
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self):
        self.embedding, self.blocks = nn.Embedding(9, 8), [Block() for _ in range(6)]

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return x


class Residual(nn.Module):
    def __init__(self):
        self.conv, self.norm = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.pool = nn.MaxPool2d(3, stride=1, padding=1)

    def forward(self, x):
        return x + self.pool(self.norm(self.conv(x)))


class TwoHeads(nn.Module):
    def __init__(self):
        self.body, self.left, self.right = nn.Linear(2, 3), nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        h = an.tanh(self.body(x))
        return self.left(h), self.right(h)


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
