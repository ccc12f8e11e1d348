"""Every case against PyTorch's recorded results, finite differences, and its compiled form."""

import functools
import pickle
import re

import numpy as np
import pytest

import autonn as an
from autonn import nn
from autonn.core.node import history
from autonn.core.tensor import node_of
from autonn.core.trees import map_leaves
from autonn.ops import window
from tests.nn.cases import CASES, Autonn, assert_as_recorded, build, inputs_of, outputs_of, results

# Here PyTorch's gradient is on purpose not the slope of the function.
BY_CONVENTION = ("bce, certain",)
NESTED = re.compile("coder|entropy class|logits class")  # their reprs leave out layers or weights
WINDOWED = re.compile("conv|pool", re.IGNORECASE)


@pytest.mark.parametrize("name", CASES)
def test_outputs_gradients_and_statistics_are_pytorchs(name):
    assert_as_recorded(name, results(Autonn, CASES[name]), 1e-10)


def twice(run):
    """The first call of a compiled function traces it, and only the second runs its program."""
    return lambda *args: [run(*args), run(*args)][1]


@pytest.mark.parametrize("name", CASES)
def test_compiled_they_are_the_same(name):
    found = results(Autonn, CASES[name], lambda run: twice(an.jit(run, strict=True)))
    for key, expected in results(Autonn, CASES[name], twice).items():
        np.testing.assert_allclose(found[key], expected, 1e-10, 1e-10, False, key, strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if name not in BY_CONVENTION])
def test_first_and_second_derivatives_match_finite_differences(name):
    layer, (args, kwargs, tracked) = build(Autonn, CASES[name]), inputs_of(Autonn, CASES[name])

    def function(*inputs):
        swapped = dict(zip(map(id, tracked), inputs, strict=True))
        given, named = map_leaves(lambda part: swapped.get(id(part), part), (args, kwargs))
        return np.concatenate([out.ravel() for out in outputs_of(layer(*given, **named))])

    an.testing.gradcheck(function, *[x.numpy() for x in tracked], order=2)


@pytest.mark.parametrize("name", CASES)
def test_a_picture_can_close_it_into_one_box(name):
    layer, (args, kwargs, _) = build(Autonn, CASES[name]), inputs_of(Autonn, CASES[name])
    ops = [node for node in history(node_of(outputs_of(layer(*args, **kwargs))[0])) if node.op]
    boxes = {id(outermost_box(node.scope) or node) for node in ops}
    assert len(boxes) == {"linear": 2, "encoder": 3}.get(name, 1)


def outermost_box(scope):
    if scope is None:
        return None
    outer, _, module = scope
    is_box = module() is None or getattr(module(), "is_one_box", False)
    return outermost_box(outer) or (scope if is_box else None)


def test_every_layer_and_loss_has_a_case():
    covered = {case.name for case in CASES.values()}
    layers = {
        name for name in nn.__all__ if name[0].isupper() or "loss" in name or "entropy" in name
    }
    containers = {"MLP", "Module", "ModuleDict", "ModuleList", "Parameter", "Sequential"}
    assert layers - covered - containers == {"Dropout", "Dropout2d", "Identity"}


@pytest.mark.parametrize(
    "name",
    [name for name, case in CASES.items() if not case.name.islower() and not NESTED.search(name)],
)
def test_a_layer_pickles_and_its_repr_builds_it_again(name):
    layer = build(Autonn, CASES[name])
    twin, rebuilt = pickle.loads(pickle.dumps(layer)), eval(repr(layer), vars(nn))
    rebuilt.train(layer.training).load_state_dict(layer.state_dict())
    args, kwargs, _ = inputs_of(Autonn, CASES[name])
    expected, copied, single = (outputs_of(f(*args, **kwargs))[0] for f in (layer, twin, rebuilt))
    assert copied.tolist() == expected.tolist()
    assert single.dtype == (np.float32 if layer.parameters() else np.float64)
    np.testing.assert_allclose(single.numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "name", "bound"),
    [
        (lambda: nn.Conv2d(8, 64, 5, groups=2), "weight", 0.1),
        (lambda: nn.Conv1d(25, 900, 4), "bias", 0.1),
        (lambda: nn.LSTM(3, 100, batch_first=True), "weight_ih_l0", 0.1),
        (lambda: nn.MultiheadAttention(150, 2, batch_first=True), "in_proj_weight", 0.1),
        (lambda: nn.MultiheadAttention(100, 2, kdim=500, batch_first=True), "k_proj_weight", 0.1),
        (lambda: nn.MultiheadAttention(100, 2, batch_first=True), "out_proj.weight", 0.1),
        (lambda: nn.MultiheadAttention(4, 2, batch_first=True), "out_proj.bias", 0),
        (lambda: nn.MultiheadAttention(4, 2, batch_first=True), "in_proj_bias", 0),
    ],
)
def test_weights_start_in_pytorchs_range(make, name, bound):
    values = make().state_dict()[name].numpy()
    assert (values.min(), values.max()) == pytest.approx((-bound, bound), rel=0.02)


def test_an_embedding_starts_normal_but_for_its_padding():
    weight = nn.Embedding(100, 50, padding_idx=-1).weight.numpy()
    assert (weight[:-1].std(), weight[-1].any()) == (pytest.approx(1, abs=0.03), False)


def test_dropout_keeps_the_mean_and_draws_the_same_masks_compiled():
    layer, ones, masks = nn.Dropout(0.3), an.Tensor(np.ones(4000, np.float32)), []
    for function in (layer, an.jit(layer)):
        an.seed(1)
        masks.append([function(ones).tolist() for _ in range(2)])
    assert masks[0] == masks[1] and masks[0][0] != masks[0][1]
    assert (np.mean(masks), np.mean(np.equal(masks, 0))) == pytest.approx((1, 0.3), abs=0.02)
    assert layer.eval()(ones) is ones
    assert not nn.dropout(ones, 1).any()


@pytest.mark.parametrize(
    ("module", "inputs"),
    [
        (nn.Dropout(), 1),
        (nn.GRU(3, 2, 2, dropout=0.5, batch_first=True), 1),
        (nn.MultiheadAttention(3, 1, 0.5, batch_first=True), 3),
    ],
)
def test_layers_with_dropout_are_random_and_differentiable(module, inputs):
    def layer(x):
        return outputs_of(module(*[x] * inputs))[0]

    x = an.randn(2, 3, 3)
    assert layer(x).tolist() != layer(x).tolist()
    an.testing.gradcheck(layer, x.numpy(), order=2)


@pytest.mark.parametrize("wrap", [lambda f: f, an.jit])
def test_norms_are_accurate_far_from_zero(wrap):
    x, expected = np.float32([10000, 10001, 10002]), [-1.2247, 0, 1.2247]
    assert wrap(nn.LayerNorm(3))(x).tolist() == pytest.approx(expected, abs=1e-4)
    assert wrap(nn.BatchNorm1d(1))(x[:, None]).ravel().tolist() == pytest.approx(expected, abs=1e-4)


def test_batch_norm_refuses_one_row_and_keeps_its_statistics():
    layer = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match=r"BatchNorm1d\(2\).*\(1, 2\)"):
        layer([[3, 4]])
    assert [buffer.tolist() for buffer in layer.buffers()] == [[0, 0], [1, 1], 0]
    assert layer.eval()([[3, 4]]).shape == (1, 2)


def test_causal_attention_needs_no_mask():
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), an.randn(2, 3, 4)
    masked, _ = layer(x, x, x, attn_mask=~np.tri(3, dtype=bool))
    assert layer(x, x, x, is_causal=True)[0].tolist() == masked.tolist()


def test_a_sequence_that_is_all_padding_gives_no_nan():
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), an.Parameter(np.ones((1, 3, 4)))
    out, weights = layer(x, x, x, np.ones((1, 3), bool))
    out.sum().backward()
    assert not (out.any() or weights.any() or x.grad.any())


def test_an_empty_batch_passes_through():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Flatten())
    out = model(an.Parameter(np.ones((0, 1, 6, 6))))
    out.sum().backward()
    assert (out.shape, model[0].weight.grad.any()) == ((0, 2), False)


@pytest.mark.parametrize("wrap", [lambda f: f, an.jit])
@pytest.mark.parametrize("index", [-1, 3, 0.5, np.nan])
def test_an_index_or_label_out_of_range_is_named(index, wrap):
    for function in (nn.Embedding(3, 2), functools.partial(nn.cross_entropy, an.randn(2, 3))):
        function, good = wrap(function), np.array([0, 2], type(index))
        assert function(good).tolist() == function(good.astype(np.uint8)).tolist()
        with pytest.raises(IndexError, match=f"(index|label) {index},"):
            function(np.array([0, index]))


def test_losses_at_the_edges():
    logit = an.Parameter([0.0])
    nn.binary_cross_entropy_with_logits(logit, [0]).backward()
    assert logit.grad.item() == 0.5
    logits = an.Parameter([[0.0, -np.inf, 0.0]], dtype=np.float32)
    for label, value, gradient in [(0, np.log(2), [-0.5, 0, 0.5]), (-100, 0, [0, 0, 0])]:
        loss = nn.cross_entropy(logits, [label])
        assert (loss.dtype, loss.item()) == (np.float32, pytest.approx(value))
        assert an.gradients(loss, [logits])[0].tolist() == [pytest.approx(gradient)]


ones = np.ones


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.MLP([4, 2])(ones((5, 3))), r"Linear\(4, 2\).*\(\.\.\., 4\).*\(5, 3\)"),
        (lambda: nn.Conv2d(3, 2, 3)(ones((1, 8, 8, 3))), r"Conv2d.*batch, 3, h.*\(1, 8, 8, 3\)"),
        (lambda: nn.Conv1d(1, 1, 5)(ones((1, 1, 4))), r"Conv1d.*at least \(5,\).*\(1, 1, 4\)"),
        (lambda: nn.conv2d(ones((1, 3, 3)), ones((2, 2))), r"conv2d.*a weight.*\(2, 2\)"),
        (lambda: nn.conv1d(ones((1, 3)), ones((2, 1, 1)), ones(1)), r"a bias of shape \(2,\)"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups must divide"),
        (lambda: nn.Conv2d(3, 4, 3, stride=0), "stride"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="mirror"), "reflect"),
        (lambda: nn.MaxPool2d(2)(ones((4, 4))), r"MaxPool2d\(2\).*\(4, 4\)"),
        (lambda: nn.AvgPool2d(3)(ones((1, 2, 4))), r"AvgPool2d\(3\).*at least \(3, 3\)"),
        (lambda: nn.MaxPool2d(2, padding=2), "at most half"),
        (lambda: nn.MaxPool2d(2, return_indices=True), "return_indices"),
        (lambda: nn.LayerNorm(4)(ones((4, 3))), r"LayerNorm.*\(\.\.\., 4\).*\(4, 3\)"),
        (lambda: nn.BatchNorm2d(4)(ones((2, 4))), r"BatchNorm2d\(4\).*height.*\(2, 4\)"),
        (lambda: nn.Flatten()(ones(3)), r"Flatten.*\(3,\)"),
        (lambda: nn.Dropout(50), "from 0 to 1"),
        (lambda: nn.Embedding(3, 2, 3), "padding_idx"),
        (
            lambda: nn.LSTM(2, 3, batch_first=True)(ones((1, 4, 5))),
            r"LSTM\(2, 3.*time, 2.*\(1, 4, 5\)",
        ),
        (
            lambda: nn.LSTM(2, 3, batch_first=True)(ones((1, 4, 2)), ones((2, 1, 1, 3))),
            r"pair, \(h, c\)",
        ),
        (
            lambda: nn.GRU(2, 3, batch_first=True)(ones((4, 5, 2)), ones((1, 1, 3))),
            r"\(1, 4, 3\).*\(1, 1, 3\)",
        ),
        (lambda: nn.LSTM(2, 3, proj_size=1, batch_first=True), "proj_size"),
        (lambda: nn.MultiheadAttention(6, 4, batch_first=True), "must divide"),
        (
            lambda: nn.MultiheadAttention(4, 2, batch_first=True)(*ones((3, 1, 2, 5))),
            r"Multihead.*4\).*\(1, 2, 5\)",
        ),
        (
            lambda: nn.MultiheadAttention(4, 2, batch_first=True)(*ones((3, 1, 2, 4)), ones(2)),
            r"\(1, 2\).*\(2,\)",
        ),
        (
            lambda: nn.MultiheadAttention(4, 2, batch_first=True)(*ones((3, 1, 4)), [1]),
            r"astype\(bool\)",
        ),
        (lambda: nn.scaled_dot_product_attention(*ones((4, 2, 3))), r"mask.*\(2, 2\).*\(2, 3\)"),
        (lambda: nn.scaled_dot_product_attention(ones((2, 1, 1)), *ones((2, 3, 1, 1))), "a key"),
        (lambda: nn.cross_entropy(ones((1, 2)), [0], ones(2)), "by keyword"),
        (lambda: nn.cross_entropy(ones((4, 3)), ones((4, 1), int)), r"\(4, 3\).*\(4, 1\)"),
        (lambda: nn.cross_entropy(ones((4, 3)), [0] * 4, weight=[1, 2]), "3 classes"),
        (lambda: nn.cross_entropy(ones((2, 2)), [[0.0, 2.0]] * 2), r"\[0, 1\].*2\.0"),
        (lambda: nn.binary_cross_entropy([1.5], [1]), "1.5.*with_logits"),
        (lambda: nn.binary_cross_entropy_with_logits([0.5], [-1]), r"target.*-1"),
        (lambda: nn.binary_cross_entropy([0.5], [1], weight=ones((2, 1))), r"\(2, 1\)"),
        (lambda: nn.l1_loss(ones(3), ones((3, 1))), r"l1_loss.*\(3,\).*\(3, 1\)"),
        (lambda: nn.huber_loss([1], [1], delta=0), "delta"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_a_model_may_call_its_list_of_layers_modules():
    model = nn.Module()
    model.modules = [nn.Dropout(), nn.Linear(1, 1)]
    assert not model.eval().modules[0].training
    assert "2 parameters" in model.summary()


def test_a_tuple_of_one_size_stands_for_every_axis():
    assert nn.Conv2d(1, 1, 3, stride=(2,))(np.ones((1, 7, 7))).shape == (1, 3, 3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Tanh(inplace=True), "Tanh does not take inplace="),
        (lambda: nn.ReLU().train("eval"), "True or False"),
        (
            lambda: nn.Sequential(nn.GRU(1, 1, batch_first=True), nn.Linear(1, 1))([[[1]]]),
            r"(?s)Linear.*pair\[0\]",
        ),
        (lambda: nn.cross_entropy(np.eye(2), np.eye(2), ignore_index=0), "needs labels"),
        (lambda: nn.cross_entropy(np.eye(2), np.ones((2, 2), bool)), "marks 2 classes"),
        (lambda: nn.cross_entropy(np.eye(2), [[0], [1]]), "drop the target's last axis"),
        (lambda: nn.mse_loss([[0], [1]], [0, 1]), "make the target a column"),
        (lambda: nn.Linear(1, 1, False).load_state_dict({"weight": [[1e300]]}), "too large"),
    ],
)
def test_slips_are_named_with_their_remedy(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if WINDOWED.search(case.name)])
def test_many_samples_are_laid_out_otherwise_and_give_the_same(name, monkeypatch):
    monkeypatch.setattr(window, "FEW_SAMPLES", 0)
    assert_as_recorded(name, results(Autonn, CASES[name], lambda run: run), 1e-10)


@pytest.mark.parametrize("shape", [(200_000, 2), (100, 2, 2000)])
def test_batch_norm_in_float32_does_not_drift_over_many_rows(shape):
    x = np.random.default_rng(0).normal(1000, 1, shape[::-1]).astype(np.float32)
    for layout in (x.T, x.T.copy()):
        layer = nn.BatchNorm1d(2, momentum=1)
        out = layer(layout).numpy().astype(float)
        assert (out.mean(), out.std()) == pytest.approx((0, 1), abs=1e-4)
        assert layer.running_var.tolist() == pytest.approx([1, 1], abs=0.02)


def test_cross_entropy_in_float16_counts_any_number_of_rows():
    loss = nn.cross_entropy(an.Tensor(np.zeros((70_000, 2), np.float16)), np.zeros(70_000))
    assert (loss.dtype, loss.item()) == (np.float16, pytest.approx(np.log(2), abs=1e-3))
