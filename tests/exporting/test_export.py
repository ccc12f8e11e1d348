import json
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings

import autonn as an
from autonn import nn
from autonn.testing.strategies import programs
from tests.exporting.runtime import assert_exports, normal, run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def tokens(rows):
    return (np.random.default_rng(rows).integers(0, 11, (rows, 7)),)


def test_an_mlp_is_exported_in_eval_mode_and_keeps_its_own(path):
    model = nn.Sequential(nn.MLP([4, 7, 5], "gelu"), nn.Dropout(), nn.Softmax(1))
    an.export(model, path, [[1, 2, 3, 4]])
    assert model.training and run(path, np.ones((9, 4), int))[0].shape == (9, 5)
    assert_exports(path, model, normal(4))
    graph = onnx.load(path).graph
    sizes = [x.type.tensor_type.shape.dim[0].dim_param for x in (*graph.input, *graph.output)]
    assert (graph.input[0].name, graph.output[0].name, sizes) == ("input", "output", ["batch"] * 2)


class Block(nn.Module):
    def __init__(self, before, after, stride):
        self.path = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(),
            nn.Conv2d(after, after, 3, padding=2, dilation=2, groups=2), nn.BatchNorm2d(after),
        )  # fmt: skip
        self.skip = nn.Conv2d(before, after, 1, stride)

    def forward(self, x):
        return an.relu(self.path(x) + self.skip(x))


def test_a_resnet_uses_onnxs_own_convolutions_and_pooling(path):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 5, 2, 2), nn.MaxPool2d(3, 2, 1), Block(4, 4, 1), Block(4, 6, 2),
        nn.ConvTranspose2d(6, 4, 4, 3, 1, 2), nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3),
    )  # fmt: skip
    model(*normal(3, 21, 18)(5))  # which gives batch norm statistics
    ops = assert_exports(path, model, normal(3, 21, 18))
    assert {"Conv", "ConvTranspose", "MaxPool", "AveragePool"} <= ops and "Einsum" not in ops


def test_an_lstm_is_a_loop_whatever_its_length(path):
    model = nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True)
    assert "Loop" in assert_exports(path, model, normal(4, 3))
    nodes = len(onnx.load(path).graph.node)
    assert_exports(path, model, normal(60, 3), sizes=[3])
    assert len(onnx.load(path).graph.node) == nodes


class Transformer(nn.Module):
    def __init__(self):
        self.embed, self.places = nn.Embedding(11, 8), nn.Embedding(7, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(8, 11)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens) + self.places(np.arange(7))
        future = np.triu(np.ones((7, 7), bool), 1)
        x = self.encoder(x, future, src_key_padding_mask=tokens == 0)
        return {"all": self.head(x), "last": x[np.arange(len(x)), tokens.argmax(axis=1)]}


def test_a_transformer_with_masks_and_tied_weights(path):
    assert_exports(path, Transformer(), tokens, tolerance=1e-4)


def overwritten(x):
    y = an.Tensor(x).copy()
    y[:, 1:3, ::2] *= 2
    y[:, [0, 2], [1, 3]] = x[:, 0, :1]
    return y


def nested_scan(x):
    def outer(total, row):
        inner, _ = an.scan(lambda c, item: (np.tanh(c + item * total), None), total, row.T)
        return inner, (inner > 0, row)

    return an.scan(outer, np.zeros(len(x)), x.swapaxes(0, 1), reverse=True)


def test_a_unets_layers_and_attention_without_weights(path):
    class Model(nn.Module):
        def __init__(self):
            self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.GroupNorm(2, 4), an.silu)
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

        def forward(self, x):
            x = nn.functional.interpolate(self.up(x), (3, 5), mode="bilinear")
            x = x.reshape(len(x), 4, -1).swapaxes(1, 2)
            return self.attention(x, x, x, need_weights=False)

    assert_exports(path, Model(), normal(4, 2, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, x, np.ones(3), np.ones((len(x), 2)), x.sum(0) / len(x), x / float(x.size)),
        lambda x: (x[0], x[-1:], x[::-1], x[:, None, ..., -1], x[:, 3:0:-2, -9:9], x[:, 5:]),
        lambda x: (x[:, [0, -1], [[1], [2]]], x[0, :, [1, 1]], x[..., [0], None, [2]]),
        lambda x: (x[:, np.array([True, False, True])], np.eye(4)[x.argmin(axis=2)]),
        lambda x: x.reshape(-1, 4)[np.repeat(np.arange(len(x)), 3), np.tile([0, 1, 3], len(x))],
        lambda x: (x[:, None, 0] * x[None, :, 1], np.concatenate([x, x]), np.stack([x, x], -1)),
        lambda x: (x // 0.3, x % -0.7, (9 * x).astype(int) // 2, (9 * x).astype(np.int8) % -3),
        lambda x: ((x > 0) & ~(x > 1), np.any(x > 2, axis=1), (x > 0).sum()),
        lambda x: (np.where(x, x > 0, True), np.clip(x, -1, None), np.moveaxis(x, 0, -1)),
        lambda x: (np.log1p(1e-9 * x) * 1e9, np.expm1(1e-9 * x) * 1e9, np.isfinite(x / (x > 0))),
        lambda x: (np.sort(x, 1), np.argsort(x), an.topk(an.Tensor(x), 2), np.cumsum(x, 0)),
        lambda x: an.grad(lambda t: np.sum(np.sin(t[:, [0, 0, 1]]) * t[:, ::-1]))(x),
        lambda x: an.vmap(lambda row: row @ row.T)(x),
        lambda x: ((x - x.mean()) / x.std(axis=1, keepdims=True), *np.split(x, 2, axis=2)),
        lambda x: (x[0].T @ np.arange(3.0), np.linalg.norm(x, axis=1), np.diagonal(x, 1, 1, 2)),
        lambda x: (np.tile(x, 2), np.repeat(x[:, :1], len(x), 1), np.einsum("...i,ji", x, x[0])),
        lambda x: np.pad(x, ((0, 0), (5, 1), (1, 0)), "reflect"),
        lambda x: nn.max_pool2d(nn.functional.pad(-abs(x[:, None]), (1, 1, 1, 1)), 3),
        lambda x: (np.take_along_axis(x, x.argsort(1), 1), np.flip(x), np.tensordot(x, x[0])),
        lambda x: (np.round(x, 1), np.round(x)),
        overwritten,
        nested_scan,
    ],
)  # fmt: skip
def test_any_forward_exports_for_any_batch_size(path, function):
    assert_exports(path, function, normal(3, 4, dtype=np.float64), tolerance=1e-9)


def test_several_inputs_and_one_without_a_batch(path):
    def inputs(rows):
        return *normal(3)(rows), *tokens(rows), np.arange(3, dtype=np.float16)

    assert_exports(path, lambda x, t, bias: x * t[:, :3] + bias * bias, inputs)


@settings(max_examples=40)
@given(programs(dtype=np.float64, max_ops=6))
def test_random_programs(tmp_path_factory, program):
    def inputs(rows):
        return tuple(
            np.stack([x * (1 + row / 1000) for row in range(rows)]) for x in program.inputs
        )

    for_each_row = an.vmap(program.function)

    def function(*arrays):
        return for_each_row(*map(an.Tensor, arrays))

    path = tmp_path_factory.getbasetemp() / "program.onnx"
    with np.errstate(all="ignore"):
        assert_exports(path, function, inputs, sizes=[3], tolerance=1e-4)


def in_pieces(x):
    return np.concatenate([x[start : start + 32] for start in range(0, len(x), 32)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.linalg.svd(x, compute_uv=False), "svd cannot be exported"),
        (lambda x: x[1:] * 2, "getitem cannot be exported.*not in proportion"),
        (lambda x: x * (1 / len(x)), "multiply cannot be exported.*not in proportion"),
        (lambda x: x * np.linspace(0, 1, len(x))[:, None], "other constants"),
        (lambda x: sum(row for row in x), "other calls"),
        (lambda x: x if x.sum() > 0 else -x, "branch"),
        (lambda x: x + an.randn(3), "random|draw"),
        (lambda x: abs(x * 1j), "complex|real numbers"),
        (in_pieces, "cuts the batch"),
    ],
)
def test_what_cannot_be_exported_names_the_line_and_leaves_no_file(path, function, message):
    with pytest.raises(an.TraceError, match=rf'(?s)({message}).*test_export.py", line \d+'):
        an.export(function, path, np.ones((2, 3)))
    assert not list(path.parent.iterdir())


def test_a_branch_for_one_row_is_refused(path):
    with pytest.raises(an.TraceError, match="batch of one row"):
        an.export(lambda x: 2 * x if len(x) == 1 else 3 * x, path, np.ones((1, 3)))
    assert not path.exists()


def test_the_columns_are_checked_and_noted_in_the_file(path):
    model, frame = nn.Linear(2, 1), pd.DataFrame({"a": [1.0], "b": [2.0]})
    model.input_columns = (("a", "b"),)
    with pytest.raises(ValueError, match="same order"):
        an.export(model, path, frame[["b", "a"]])
    an.export(model, path, frame)
    assert json.loads(onnx.load(path).metadata_props[0].value) == [["a", "b"]]


def test_without_onnx_the_error_names_the_extra():
    code = "import sys; sys.modules['onnx'] = None; import autonn; autonn.export"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert "extra `onnx`" in result.stderr
