"""PyTorch's spellings either work, or raise an error that quotes their row of the table."""

import pickle
import re

import numpy as np
import pytest

import autonn as an
from autonn import nn, optim
from autonn.core.spellings import SPELLINGS
from autonn.nn import functional as F
from docs import list_spellings

ATTRIBUTES = [
    (owner, name, ours)
    for theirs, ours in SPELLINGS.items()
    for owner, name in re.findall(r"`(\w+)\.(\w+)", theirs)
]
# These exist, with NumPy's meaning or with other arguments.
OURS = {"t.transpose", "t.size", "t.flatten", "t.repeat", "torch.save", "torch.load"}


def test_the_page_is_current():
    assert list_spellings.PAGE.read_text(encoding="utf-8") == list_spellings.updated_page()


@pytest.mark.parametrize(("owner", "name", "ours"), ATTRIBUTES)
def test_a_missing_attribute_gives_our_spelling(owner, name, ours):
    tensors, models = [an.randn(2), an.Parameter(1.0)], [nn.ReLU(), nn.MLP([1, 1]), nn.ModuleDict()]
    packages = {"torch": [an], "nn": [nn], "optim": [optim], "schedule": [optim.cosine(1, 1)]}
    for thing in {"t": tensors, "model": models, **packages}[owner]:
        if f"{owner}.{name}" in OURS:
            assert hasattr(thing, name)
        else:
            with pytest.raises(AttributeError, match=f"'{name}'.*{re.escape(ours)}"):
                getattr(thing, name)


# The calls that the table advises. Those on files and pictures have tests of their own.
REMEDIES = [
    code
    for ours in SPELLINGS.values()
    for code in re.findall(r"`((?:t|np|an|nn|model)[.\[ ][^`]*[)\]])`", ours)
    if not re.search("path|draw|explain|jit", code)
]


@pytest.mark.parametrize("code", REMEDIES)
def test_a_remedy_can_be_followed(code):
    shape = (1, 2, 3) if re.search("swapaxes|transpose", code) else (2, 3)
    t, i = an.Parameter(np.ones(shape)), np.zeros((2, 1), int)
    names = {"np": np, "an": an, "nn": nn, "t": t, "u": t, "i": i, "mask": t > 0, "parts": [t]}
    numbers = dict.fromkeys(["n", "k", "a", "b", "v", "values", "data"], 2)
    exec(code, names | numbers | {"model": nn.Linear(1, 1), "dtype": np.float32})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t.sum(dim=1, keepdim=True), "axis=.*keepdims="),
        (lambda t: t.argmax(dim=1), "axis="),
        (lambda t: t.softmax(dim=1), "axis="),
        (lambda t: t.std(unbiased=False), "ddof="),
        (lambda t: t.flatten(start_dim=1), r"reshape\(len\(t\), -1\)"),
        (lambda t: t.flatten(1), r"reshape\(len\(t\), -1\)"),
        (lambda t: setattr(t, "data", t), "assign"),
        (lambda t: an.stack, "np.stack"),
        (lambda t: F.mse_loss(t, t, "sum"), "reduction="),
        (lambda t: nn.BCELoss(size_average=False), "reduction="),
        (lambda t: nn.MSELoss(t, t), r"MSELoss\(\)\(input, target\)"),
        (lambda t: nn.L1Loss(beta=1), "takes the options.*beta="),
    ],
)
def test_other_mistakes_give_our_spelling(mistake, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        mistake(an.randn(2, 2))


@pytest.mark.parametrize(
    "name",
    [
        "abs", "sign", "exp", "expm1", "log", "log1p", "sqrt", "square", "sin", "cos", "tanh",
        "sigmoid", "relu", "softmax", "log_softmax", "logsumexp", "pow",
    ],
)  # fmt: skip
def test_methods_are_the_functions(name):
    t, function = (
        an.Parameter([[0.5, 2.0], [1.0, 3.0]]),
        getattr(np, name, None) or getattr(an, name),
    )
    arguments = (0,) if "max" in name or "sum" in name else (3,) if name == "pow" else ()
    found, expected = getattr(t, name)(*arguments), function(t, *arguments)
    assert type(found) is type(expected) and found.tolist() == expected.tolist()


def test_completion_offers_only_what_is_there():
    for thing in (an.randn(2, 2), nn.Linear(1, 1)):
        assert "to" not in dir(thing) and all(hasattr(thing, name) for name in dir(thing))


def test_a_module_may_use_those_names_itself():
    model = nn.Module()
    model.to = nn.Linear(1, 1)
    assert list(model.state_dict()) == ["to.weight", "to.bias"]


@pytest.mark.parametrize("name", F.__all__)
def test_a_functional_form_pickles(name):
    assert pickle.loads(pickle.dumps(getattr(F, name))) is getattr(F, name)
