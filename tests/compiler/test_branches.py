"""A branch on a value is a guard, and each path has a program of its own."""

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor, TraceError, nn, optim
from autonn.compiler import dispatcher
from tests.compiler.twins import same_with_jit, tell

X = np.array([1.0, -2.0, 3.0])


def halved_until_small(x):
    while np.abs(x).max() > 2:
        x = x / 2
    return x


BRANCHES = {
    "if": lambda x: x if x.sum() > 0 else -x,
    "a tensor": lambda x: x if Tensor(x)[0] > 0 else -x,
    "item": lambda x: x if Tensor(x).sum().item() > 0 else -x,
    "max": lambda x: max(x[0], x[1]),
    "a bool": lambda x: (np.allclose(x, X) is True, np.array_equal(x, -X)),
    "while": halved_until_small,
    "an index": lambda x: ["first", "second", "third"][x.argmax()],
    "a count": lambda x: [x[i] for i in range((x > 0).sum())],
    "a slice": lambda x: x[: x.argmax()],
    "a mask": lambda x: (x[x > 0], Tensor(x)[x > 0].mean(), np.nonzero(x > 0)),
    "assert": lambda x: 1 if np.isfinite(x).all() else 1 / 0,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_each_path_compiles_once(name):
    tell(lambda jit: map(jit(BRANCHES[name]), [X, -X, X * 3, X, -X * 3, X * 3] * 2), traces=3)


@same_with_jit(traces=2)
def test_a_failed_guard_has_changed_nothing(jit):
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout()).astype(
        float
    )
    opt = optim.Adam(model.parameters(), optim.cosine(0.1, 9))

    @jit
    def step(x):
        opt.zero_grad()
        loss = (model(x) ** 2).sum() + an.rand()
        loss.backward()
        opt.step()
        return loss * 2 if x[0, 0] > 0 else loss

    for sign in (1, -1, 1, 1, -1, -1, 1):
        yield step(sign * np.eye(3)), model[1].running_mean, opt.next_lr, an.rand()


@same_with_jit(traces=2)
def test_gradients_follow_the_path(jit):
    w = Parameter(X)
    function = jit(lambda x: (w**2 if (w * x).sum() > 0 else w * x).sum())
    for x in (X, -X, 2 * X, -2 * X):
        yield an.gradients(function(x), [w])


def test_there_is_a_bound_on_the_paths(monkeypatch):
    monkeypatch.setattr(dispatcher, "MOST_PROGRAMS", 3)
    compiled, strict = an.jit(halved_until_small), an.jit(halved_until_small, strict=True)
    with pytest.warns(UserWarning, match=r"again and again, as the branch at line \d+.*np\.where"):
        assert [compiled(X * 2**i)[2] for i in range(9)] == [1.5] * 9
    with pytest.raises(TraceError, match="again and again"):
        [strict(X * 2**i) for i in range(9)]
