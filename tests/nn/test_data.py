"""Layers and losses on awkward data: float16, NaN under a mask, pandas, and easy mistakes."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import autonn as an
from autonn import nn
from autonn.nn import functional as F
from autonn.nn.losses import tallying
from tests.nn.cases import numbers

both_ways = pytest.mark.parametrize(
    "wrap", [lambda f: f, functools.partial(an.jit, strict=True)], ids=["eager", "compiled"]
)
LARGE = np.tile([500.0, -500.0, 300.0, -100.0], 1024).reshape(1, 1, 64, 64)
ZEROS = np.zeros(LARGE.shape)
OUTLIER = np.where(np.arange(4096) == 0, 900.0, 0).reshape(LARGE.shape)

IN_FLOAT16 = {
    "layer norm": (lambda x: nn.layer_norm(x, 64), LARGE),
    "rms norm": (lambda x: F.rms_norm(x, 64), LARGE),
    "group norm": (lambda x: F.group_norm(x, 1), LARGE),
    "batch norm": (nn.BatchNorm2d(1, affine=False, dtype=np.float16), LARGE),
    "instance norm": (F.instance_norm, LARGE),
    "normalize": (lambda x: F.normalize(x, dim=-1), LARGE),
    "cosine": (lambda x: F.cosine_similarity(x, abs(x), -1), LARGE),
    "average pool": (lambda x: nn.avg_pool2d(x, 64), LARGE),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(100 * abs(x), (3, 1)), LARGE),
    "area": (lambda x: F.interpolate(100 * abs(x), 5, mode="area"), LARGE),
    "attention": (lambda x: nn.scaled_dot_product_attention(x, x, x / 500), LARGE),
    "softmax": (lambda x: F.log_softmax(x, 0), np.zeros(70_000)),
    "mse": (lambda x: nn.mse_loss(x, ZEROS), OUTLIER),
    "huber": (lambda x: nn.huber_loss(x, ZEROS, delta=500), OUTLIER),
    "smooth l1": (lambda x: nn.smooth_l1_loss(x, ZEROS, beta=1000), OUTLIER),
    "l1": (lambda x: nn.l1_loss(x, 100 * OUTLIER), ZEROS),
    "bce": (lambda x: nn.binary_cross_entropy(x, [0, 1]), np.array([0.0, 1.0])),
}


@pytest.mark.parametrize("name", IN_FLOAT16)
def test_float16_is_float64_rounded(name):
    function, data = IN_FLOAT16[name]
    half, double = an.Parameter(data, dtype=np.float16), an.Parameter(data)
    found, expected = function(half), function(double)
    assert found.dtype == np.float16
    np.testing.assert_allclose(found.numpy(), expected.numpy(), 2e-3, 1e-3)
    if name != "attention":  # whose true gradient is too large for float16
        for out in (found, expected):
            out.backward(numbers("seed", *out.shape) / 8)
        np.testing.assert_allclose(half.grad.numpy(), double.grad.numpy(), 1e-2, 2e-2)


@pytest.mark.parametrize(
    "make", [lambda: nn.BatchNorm1d(1, dtype=np.float16), lambda: nn.BatchNorm1d(1).astype("f2")]
)
def test_running_statistics_of_float16_do_not_overflow(make):
    layer = make()
    layer.momentum = 1
    layer([[500], [-500]])
    assert layer.eval()([[707]]).item() == pytest.approx(1, abs=1e-3)


@both_ways
@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize("as_floats", [False, True])
def test_a_forbidden_key_counts_for_nothing(wrap, junk, as_floats):
    layer = nn.MultiheadAttention(4, 2, batch_first=True, dtype=np.float64)
    is_padding = np.array([[False, False, True], [False, True, True]])
    forbids, allows = is_padding, ~is_padding[:, None]
    if as_floats:
        forbids, allows = np.where(forbids, -np.inf, 0), np.where(allows, 0, -np.inf)

    @wrap
    def run(query, key):
        out, weights = layer(query, key, key, forbids)
        out = out + nn.scaled_dot_product_attention(query, key, key, allows)
        return out, weights, *an.gradients((out**2).sum(), [query, key, *layer.parameters()])

    query, key = an.Parameter(numbers(1, 2, 5, 4)), numbers(2, 2, 3, 4)
    expected = run(query, an.Parameter(key))
    found = run(query, an.Parameter(np.where(is_padding[..., None], junk, key)))
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]


@both_ways
def test_nan_spoils_only_the_queries_that_see_it(wrap):
    layer = nn.MultiheadAttention(4, 2, batch_first=True)
    clean = numbers(1, 2, 4, 4)
    spoiled = clean.copy()
    spoiled[1, 2, 0] = np.nan
    for function in (
        wrap(lambda x: layer(x, x, x, is_causal=True)[0]),
        wrap(lambda x: nn.scaled_dot_product_attention(an.Tensor(clean), x, x, is_causal=True)),
    ):
        expected = function(an.Tensor(clean)).numpy().copy()
        expected[1, 2:] = np.nan
        np.testing.assert_array_equal(function(an.Tensor(spoiled)).numpy(), expected)


def test_a_forbidden_score_may_overflow():
    query, keys = np.float32([[1e20]]), np.float32([[0], [1e20]])
    with np.errstate(over="ignore"):
        assert nn.scaled_dot_product_attention(query, keys, [[1], [2]], [True, False]) == 1


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.nll_loss, nn.CrossEntropyLoss()])
@pytest.mark.parametrize("target", [[0, 0, 0], [0, 1, 0], [[0], [1], [0]], [[0.0], [1.0], [0.0]]])
def test_one_class_is_refused(loss, target):
    with pytest.raises(ValueError, match=r"binary_cross_entropy_with_logits.*transpose"):
        loss(an.randn(3, 1), target)


@pytest.mark.parametrize("target", [[1, 0, 1], [1.0, 0.0, 1.0], [0.0, 0.0, 0.0]])
def test_yes_or_no_labels_are_not_taken_for_a_distribution(target):
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        nn.cross_entropy(an.randn(3), target)


@both_ways
def test_one_hot_rows_are_as_good_as_labels(wrap):
    logits, labels = an.randn(4, 3), np.array([2, 0, 1, 0])
    expected = pytest.approx(nn.cross_entropy(logits, labels).item())
    for rows in (F.one_hot(labels), F.one_hot(an.Tensor(labels), 3), pd.get_dummies(labels).values):
        assert wrap(nn.cross_entropy)(logits, rows).item() == expected


@both_ways
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_rows_that_all_weigh_nothing_give_nan_as_in_pytorch(wrap, smoothing):
    loss = wrap(nn.CrossEntropyLoss(weight=[0.0, 1.0], label_smoothing=smoothing))
    found = [loss(an.randn(2, 2), np.array(y)).item() for y in ([0, 0], [0, -100], [-100, -100])]
    np.testing.assert_array_equal(found, [np.nan, np.nan, 0])


def test_a_tally_gives_the_denominator_of_the_mean():
    logits, labels = an.randn(4, 3), [2, 0, -100, 2]
    with tallying() as tallies:
        mean = nn.CrossEntropyLoss(weight=[1.0, 2.0, 3.0])(logits, labels)
        total = nn.cross_entropy(logits, labels, "sum", weight=[1, 2, 3])
        nn.mse_loss(logits, logits)
        nn.kl_div(logits, np.ones((4, 3)) / 3, "batchmean")
    assert [np.sum(tally.counts) for tally in tallies] == [7, 7, 12, 4]
    assert tallies[0].result is mean and mean.item() == pytest.approx(total.item() / 7)


@pytest.mark.parametrize(
    "function",
    [
        nn.Linear(3, 2), nn.LayerNorm(3), nn.BatchNorm1d(3), nn.RMSNorm(3), nn.GroupNorm(1, 3),
        nn.PReLU(3), nn.ReLU(inplace=True), nn.GELU(), nn.Softplus(), nn.Softmax(1), nn.Flatten(),
        nn.Unflatten(1, (3, 1)), nn.Dropout().eval(), nn.Embedding(12, 2), nn.GRUCell(3, 2),
        nn.Conv1d(4, 1, 2), nn.MaxPool1d(2), nn.ConvTranspose1d(4, 1, 2), F.normalize,
        nn.TransformerEncoderLayer(3, 1, 2, 0.0, batch_first=True),
        lambda x: nn.GRU(3, 2, batch_first=True).apply(fixed)(x)[0],
        lambda x: F.pad(x, (1, 1)),
        lambda x: nn.linear(np.ones(3), an.Tensor(np.ones((4, 3))), x.sum(axis=1)),
        lambda x: nn.mse_loss(an.Parameter(np.ones((4, 3))), x),
        lambda x: nn.l1_loss(x, an.Parameter(np.ones((4, 3)))),
        lambda x: nn.kl_div(an.Parameter(np.ones((4, 3))), x / 11),
        lambda x: nn.nll_loss(an.Tensor(np.eye(4, 3)), x.min(axis=1) % 3, weight=x.sum(axis=0)),
        lambda x: nn.BCEWithLogitsLoss(x, pos_weight=x.sum(axis=0))(an.Tensor(np.eye(4, 3)), x > 4),
    ],
)  # fmt: skip
def test_pandas_objects_go_by_position(function):
    array = np.arange(12.0).reshape(4, 3)
    frame = pd.DataFrame(array, index=[3, 1, 2, 0], columns=list("cab"))
    assert function(frame).tolist() == function(array).tolist()


def fixed(module):
    for parameter in module.parameters():
        parameter.assign(0.1)


@pytest.mark.parametrize(
    "function",
    [
        nn.Linear(2, 1), nn.Conv1d(1, 1, 1), nn.LayerNorm(2), nn.GRUCell(2, 1), nn.PReLU(),
        lambda z: nn.mse_loss(z, z, "sum"), lambda z: nn.l1_loss(z.real, z),
    ],
)  # fmt: skip
def test_imaginary_parts_are_never_dropped(function):
    for z in (np.array([[1j, 2]]), an.Tensor([[1j, 2]])):
        with pytest.raises(TypeError, match="imaginary"):
            function(z)


def test_a_linear_layer_takes_sparse_rows():
    layer, rows = nn.Linear(4, 2), np.eye(3, 4, dtype=np.int64)
    outputs = [layer(x) for x in (scipy.sparse.csr_array(rows), rows)]
    gradients = [an.gradients(out.sum(), [layer.weight])[0].tolist() for out in outputs]
    assert outputs[0].dtype == np.float32 and outputs[0].tolist() == outputs[1].tolist()
    assert gradients[0] == gradients[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.embedding(1, x.reshape(4, 2)),
        lambda x: nn.embedding(an.Tensor(1), x.reshape(4, 2)),
        lambda x: F.pad(x, (0, 0)),
        lambda x: F.pad(x, (-1, 0)),
        lambda x: F.interpolate(x, scale_factor=1),
        lambda x: F.interpolate(x, scale_factor=1, mode="linear"),
        lambda x: F.interpolate(x[..., :1], scale_factor=2),
        lambda x: F.adaptive_avg_pool1d(x, 4),
        lambda x: F.max_pool1d(x, 1),
        lambda x: nn.GRU(4, 4, batch_first=False)(x, x)[1],
        lambda x: nn.mse_loss(x, 0 * x, "none"),
    ],
)
def test_changing_a_result_leaves_the_input_alone(function):
    x = an.Tensor(numbers(1, 1, 2, 4))
    out = function(x)
    out += 1
    assert x.tolist() == numbers(1, 1, 2, 4).tolist()


def test_the_last_state_is_no_view_of_the_outputs():
    outputs, h = nn.RNN(2, 3, batch_first=True)(np.ones((1, 4, 2)))
    before = h.tolist()
    outputs *= 0
    assert h.tolist() == before


@both_ways
def test_inplace_changes_the_input_as_in_pytorch(wrap):
    def run(x, activation):
        hidden = 2 * x
        return an.gradients((activation(hidden) + hidden).sum(), [x])[0]

    x = an.Parameter([-1.0, 1.0])
    assert wrap(run)(x, nn.ReLU(inplace=True)).tolist() == [0, 4]
    assert wrap(run)(x, nn.ReLU()).tolist() == [2, 4]


@pytest.mark.parametrize(
    "kind",
    [
        nn.RNN, nn.GRU, nn.LSTM, nn.MultiheadAttention, nn.TransformerEncoderLayer,
        nn.TransformerDecoderLayer,
    ],
)  # fmt: skip
def test_the_layout_of_sequences_is_never_guessed(kind):
    layouts = r"\(batch, time, features\).*\(time, batch, features\)"
    with pytest.raises(TypeError, match=f"{kind.__name__} .*batch_first=True.*{layouts}"):
        kind(4, 2)


def test_a_transposed_convolution_is_the_adjoint():
    weight, x, y = numbers(1, 6, 2, 3, 2), numbers(2, 2, 4, 9, 8), numbers(3, 2, 6, 5, 3)
    options = {"stride": (2, 3), "padding": (1, 0), "groups": 2}
    forth, back = nn.conv2d(x, weight, **options), F.conv_transpose2d(y, weight, **options)
    assert np.sum(forth * y) == pytest.approx(np.sum(x * back), 1e-13)


def test_dropout2d_drops_whole_channels():
    out = nn.Dropout2d(0.25)(np.ones((50, 40, 2, 3)))
    assert np.all(out == out[..., :1, :1]) and set(np.unique(out)) == {0, 4 / 3}
    assert np.mean(out == 0) == pytest.approx(0.25, abs=0.03)


def test_resizing_keeps_nan_local():
    x = np.where(np.arange(7) == 0, np.nan, 1.0)[None, None]
    for mode in ("nearest", "area", "linear"):
        assert np.isnan(F.interpolate(x, 5, mode=mode)).ravel().tolist() == [1, 0, 0, 0, 0]
