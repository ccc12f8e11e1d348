"""Containers, hooks, orders and loading, where PyTorch's behaviour is the reference."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import autonn as an
from autonn import nn
from autonn.nn.module import stray_tensors


class Model(nn.Module):
    def __init__(self):
        self.body = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU())
        self.register_buffer("shift", np.zeros(2, np.float32))
        self.scale = an.Parameter(2.0, dtype=np.float32)
        self.heads = nn.ModuleDict({"left": nn.Linear(2, 1, bias=False)})

    def forward(self, x):
        return self.heads.left(self.body(x) + self.shift) * self.scale


def kinds(modules):
    return " ".join(type(module).__name__ for module in modules)


def test_orders_are_pytorchs():
    model, seen = Model(), []
    inner = ["body.0.weight", "heads.left.weight"]
    assert list(dict(model.named_parameters())) == ["scale", *inner]
    assert list(model.state_dict()) == ["scale", "shift", *inner]
    assert list(dict(model.named_children())) == ["body", "heads"]
    assert model.parameters(recurse=False) == [model.scale]
    assert kinds(model.modules()) == "Model Sequential Linear ReLU ModuleDict Linear"
    model.apply(seen.append)
    assert kinds(seen) == "Linear ReLU Sequential Linear ModuleDict Model"


def test_children_are_found_in_plain_lists_and_come_once():
    model, layer = nn.Module(), nn.ReLU()
    model.parts, model.compiled = [layer, {"again": layer}], an.jit(nn.Tanh())
    assert set(dict(model.named_children())) == {"parts.0", "compiled"}


def keys(sequential):
    return [key.removesuffix(".weight") for key in sequential.state_dict()]


def test_a_sequential_keeps_its_keys_as_pytorchs_does():
    model = nn.Sequential(*(nn.PReLU() for _ in range(4)))
    assert keys(model[2:]) == ["2", "3"] and keys(model[1:][::-2]) == ["3", "1"]
    assert keys(model[2:].append(nn.PReLU())) == ["2", "3", "4"]
    assert keys(nn.Sequential(*model[2:])) == keys(model[:1] + model[3:]) == ["0", "1"]
    del model[1]
    assert keys(model) == ["0", "1", "2"]


def test_the_layers_of_a_sequential_may_have_names():
    model = nn.Sequential({"first": nn.PReLU(), "last": nn.PReLU()})
    model.add_module("extra", nn.PReLU(init=2))
    model.last = nn.PReLU(init=8)
    model = pickle.loads(pickle.dumps(model))
    assert keys(model) == ["first", "last", "extra"] and model.last is model[1]
    assert model([-1]).item() == -4


def test_a_layer_that_a_sequential_would_never_run_is_refused():
    class Net(nn.Sequential):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(2, 2)

    with pytest.raises(TypeError, match=r"add_module\('head'"):
        Net()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_containers_act_as_lists_and_dicts(clone):
    layers = nn.ModuleList([nn.PReLU()])
    layers += [nn.ReLU()]
    layers.insert(0, nn.Tanh())
    assert kinds(clone(layers)[::-1]) == "ReLU PReLU Tanh" and keys(layers) == ["1"]
    parts = nn.ModuleDict(one=nn.PReLU())
    parts.two, parts["three"] = nn.PReLU(), nn.ReLU()
    parts = clone(parts)
    assert list(parts) == ["one", "two", "three"] and parts.two is parts["two"]
    assert keys(parts) == ["one", "two"] and not hasattr(parts, "four") and parts in {parts}


@pytest.mark.parametrize("kind", [nn.Sequential, nn.ModuleDict])
def test_any_key_may_name_a_layer(kind):
    names = ["layers", "training", "keys", "to"]
    assert keys(kind({name: nn.PReLU() for name in names}).eval()) == names


def test_a_module_list_iterates_over_named_layers():
    layers = nn.ModuleList()
    layers.add_module("first", nn.PReLU())
    assert list(layers) == [layers.first] and keys(layers) == ["first"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(2, 3), lambda: nn.Embedding(3, 2, 1), lambda: nn.ConvTranspose1d(2, 3, 2),
        lambda: nn.LSTM(2, 3, 2, batch_first=True), lambda: nn.GRUCell(2, 3), lambda: nn.PReLU(2),
        lambda: nn.BatchNorm1d(2), lambda: nn.RMSNorm(2), lambda: nn.GroupNorm(1, 2),
    ],
)  # fmt: skip
def test_reset_parameters_starts_afresh(make):
    """PyTorch programs call it only if it is there, so its absence would go unnoticed."""
    layer = make()
    first = layer.state_dict()
    layer.load_state_dict({key: tensor + 1 for key, tensor in first.items()})
    an.seed(0)
    layer.reset_parameters()
    assert all(np.array_equal(tensor, first[key]) for key, tensor in layer.state_dict().items())


def test_a_compiled_model_follows_its_containers_and_hooks():
    model, x = Model(), np.ones(2, np.float32)
    model.body[0].weight.assign(1)
    compiled = an.jit(model, strict=True)
    for change in (
        lambda: None,
        lambda: model.heads.update(left=nn.Linear(2, 1)),
        lambda: model.body.append(nn.Sigmoid()),
        lambda: model.body.register_forward_hook(lambda module, inputs, output: 3 * output),
    ):
        change()
        for _ in range(2):
            assert compiled(x).item() == pytest.approx(model(x).item(), 1e-5)


def test_hooks_see_and_replace_outputs_until_removed():
    layer, seen = nn.ReLU(), []
    doubling = layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    with layer.register_forward_hook(lambda *call: seen.append(call)):
        assert layer(3.0) == 6
    doubling.remove()
    assert layer(3.0) == 3 and seen == [(layer, (3.0,), 6)]


def test_astype_converts_in_place():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    weight = model[0].weight
    model(np.eye(2)).sum().backward()
    assert model.astype(np.float64) is model and model[0].weight is weight
    assert [t.dtype.name for t in model.state_dict().values()] == ["float64"] * 6 + ["int64"]
    assert weight.grad.dtype == model(np.eye(2)).dtype == np.float64
    with pytest.raises(TypeError, match="float32"):
        model.astype(int)


def test_freezing_and_zeroing():
    model = Model()
    model.body.requires_grad_(False)
    model(np.ones(2)).backward()
    model.zero_grad(set_to_none=False)
    assert (model.body[0].weight.grad, model.scale.grad.item()) == (None, 0)


def test_tensors_that_would_never_train_are_found():
    model = Model()
    model.body.extra, model.cached = [an.Tensor(1.0, requires_grad=True)], 2 * model.scale
    assert [path for path, _ in stray_tensors(model)] == ["body.extra.0"]


def test_a_model_refuses_other_columns_than_it_was_trained_on():
    model, frame = Model(), pd.DataFrame({"a": [1.0], "b": [2.0]})
    model.input_columns = (("a", "b"),)
    assert model(frame).item() == model(frame.to_numpy()).item()
    with pytest.raises(ValueError, match=r"\['a', 'b'\].*\['b', 'a'\]"):
        model(frame[["b", "a"]])


@pytest.mark.parametrize(
    ("dtype", "fits", "misfit"),
    [
        ("i1", -128, 300), ("u1", 255, -1), ("?", 1, 2), ("i8", 1, np.uint64(2**63)),
        ("u8", 1, -1), ("f2", 65_504, 70_000), ("f4", np.inf, 1e39), ("i8", True, 0.5),
    ],
)  # fmt: skip
def test_a_number_that_does_not_fit_loads_nothing(dtype, fits, misfit):
    model = nn.PReLU()
    model.register_buffer("count", np.zeros((), dtype))
    with pytest.raises(ValueError, match=r"(?s)nothing was loaded.*'count' holds"):
        model.load_state_dict({"weight": [1], "count": misfit})
    assert (model.weight.item(), model.count.item()) == (0.25, 0)
    model.load_state_dict({"weight": [1], "count": fits})
    assert model.count.item() == fits


def test_a_state_dict_may_lack_the_count_of_batches():
    model = nn.Sequential(nn.BatchNorm1d(1))
    model([[1], [2]])
    state = {key: np.full(1, 7) for key in model.state_dict() if "batches" not in key}
    assert model.load_state_dict(state) == ([], [])
    assert (model[0].running_mean.item(), model[0].num_batches_tracked.item()) == (7, 1)


def test_a_subclass_of_sequential_prints_the_layers_in_its_attributes_too():
    class Gated(nn.Sequential):
        def forward(self, x):
            return super().forward(x) * self.gate(x)

    model = Gated(nn.ReLU())
    model.gate = nn.Sigmoid()
    assert repr(model) == "Gated(\n  0: ReLU()\n  gate: Sigmoid()\n)"
