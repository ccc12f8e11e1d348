import copy
import pickle

import numpy as np
import pytest

import autonn as an
from autonn import nn


def names(model):
    return [name for name, _ in model.named_parameters()]


class Nested(nn.Module):
    def __init__(self):
        self.listed = [nn.Linear(2, 2), (nn.Linear(2, 2, bias=False),)]
        self.keyed = {"scale": an.Parameter(1.0), "data": an.Tensor(1.0)}
        self.listed[1][0].weight = self.listed[0].weight
        self.itself = self


def test_parameters_are_found_everywhere_and_once():
    assert names(Nested()) == ["listed.0.weight", "listed.0.bias", "keyed.scale"]
    assert names(nn.MLP([2, 3, 1])) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert names(nn.Sequential(an.jit(nn.Linear(1, 1)), an.tanh)) == ["0.weight", "0.bias"]


def test_modes_and_zero_grad_reach_every_layer():
    model = Nested()
    model.listed[0].weight.sum().backward()
    model.eval().zero_grad()
    assert (model.listed[1][0].training, model.listed[0].weight.grad) == (False, None)
    assert model.train().listed[1][0].training


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_independent_and_stays_tied(clone):
    model = Nested()
    model.listed[0](np.ones(2)).sum().backward()
    twin = clone(model)
    twin.listed[0].weight.assign(0)
    assert twin.listed[1][0].weight is twin.listed[0].weight
    assert model.listed[0].weight.numpy().all()


def test_linear_starts_as_pytorchs_does():
    layer = nn.Linear(100, 50)
    assert (layer.weight.shape, layer.weight.dtype) == ((50, 100), np.float32)
    assert 0.099 < np.abs(layer.weight.numpy()).max() <= 0.1001


@pytest.mark.parametrize(
    "held_as",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        an.Tensor,
        lambda x: x.astype(">f8"),
        lambda x: x.repeat(2, 1)[:, ::2],
    ],
)
def test_data_in_any_form_gives_the_same_loss(held_as):
    model, x = nn.MLP([3, 4, 3]), np.arange(12).reshape(4, 3)
    loss = nn.mse_loss(model(held_as(x)), held_as(x))
    assert (loss.dtype, loss.item()) == (np.float32, nn.mse_loss(model(x.astype("f4")), x).item())


def test_mse_reductions():
    a, y = an.Tensor([1, 2]), [0.5, 4]
    found = [nn.mse_loss(a, y, how).tolist() for how in ("mean", "sum", "none")]
    assert found == [2.125, 4.25, [0.25, 4]]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.mse_loss(np.ones(3), np.ones((3, 1))), r"\(3,\).*\(3, 1\)"),
        (lambda: nn.mse_loss(np.ones(3), np.ones(3), "avg"), "'avg'"),
        (lambda: nn.Linear(4, 8)(np.ones((5, 3))), r"\(5, 3\).*\(8, 4\)"),
        (lambda: nn.Linear(4, 0.5), "positive integers"),
        (lambda: nn.MLP([4]), "two sizes"),
        (lambda: nn.MLP([4, 2], "softmax"), "Choose from"),
        (lambda: nn.Sequential([nn.ReLU()]), "one by one"),
        (lambda: nn.Sequential(nn.ReLU), "one by one"),
        (lambda: setattr(nn.Linear(1, 1), "weight", an.Tensor([[1.0]])), "assign"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_a_sequential_prints_and_pickles_every_layer():
    shared = nn.ReLU()
    model = pickle.loads(pickle.dumps(nn.Sequential(shared, an.tanh, shared)))
    assert repr(model) == "Sequential(\n  0: ReLU()\n  1: Op('tanh')\n  2: ReLU()\n)"


def test_a_state_dict_is_a_snapshot_with_every_path_of_a_tied_weight():
    model = Nested()
    model.register_buffer("count", 0)
    model.register_buffer("cache", 0, persistent=False)
    best, before = model.state_dict(), model.listed[0].weight.tolist()
    assert list(best) == [
        "count",
        "listed.0.weight",
        "listed.0.bias",
        "listed.1.0.weight",
        "keyed.scale",
    ]
    assert [name for name, _ in model.named_buffers()] == ["count", "cache"]
    model.listed[0].weight.assign(0)
    model.count += 1
    del best["listed.0.weight"]  # one of its paths is enough
    model.load_state_dict(best)
    assert (model.listed[0].weight.tolist(), model.count.item()) == (before, 0)


def test_loading_that_is_not_strict_reports_the_keys():
    model = nn.Linear(1, 1)
    assert model.load_state_dict({"bias": [7], "other": 1}, strict=False) == (["weight"], ["other"])
    assert (model.bias.item(), model.bias.dtype) == (7, np.float32)


def test_an_inner_module_may_override_train():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(nn.Dropout(), Frozen(nn.Dropout())).train()
    assert [module.training for module in model.modules()] == [True, True, False, False]


def test_apply_reaches_each_module_once_and_the_outermost_last():
    model, seen = Nested(), []
    model.listed[0].owner = model
    model.apply(seen.append)
    assert set(seen) == set(model.modules()) and (len(seen), seen[-1]) == (3, model)


def test_a_summary_shows_the_tree_and_changes_nothing():
    inner = an.jit(nn.Sequential(nn.Linear(3, 400), nn.Dropout()))
    model = nn.Sequential(nn.BatchNorm1d(3), inner, nn.GRUCell(400, 2))
    model[0].bias.requires_grad = False
    assert repr(model.summary(np.ones((5, 3)))).splitlines() == [
        "Layer                   Output    Parameters",
        "─" * 44,
        "Sequential              (5, 2)",
        "├─ 0 BatchNorm1d(3)     (5, 3)             6",
        "├─ 1 Sequential         (5, 400)",
        "│  ├─ 0 Linear(3, 400)  (5, 400)       1,600",
        "│  └─ 1 Dropout()       (5, 400)",
        "└─ 2 GRUCell(400, 2)    (5, 2)         2,424",
        "─" * 44,
        "4,030 parameters (3 frozen), 16.1 kB",
    ]
    assert (model[0].num_batches_tracked.item(), model[0].training) == (0, True)
    assert not any(module._hooks for module in model.modules())
