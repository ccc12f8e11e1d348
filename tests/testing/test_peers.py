"""`from_torch` and `from_jax`. These run where the extra `benchmark` is installed."""

import numpy as np
import pytest

import autonn as an
from autonn.testing import (
    GradientMismatch,
    Inconclusive,
    check_call,
    check_op,
    from_jax,
    from_torch,
    gradcheck,
    strategies,
)

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
jnp = jax.numpy

X = np.random.default_rng(0).normal(size=(4, 3))
Z = X[0] + 1j * X[1]


def in_torch(forward, backward, wrap=lambda backward: backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

    Custom.backward = staticmethod(wrap(lambda ctx, g: backward(g, *ctx.saved_tensors)))
    return from_torch(Custom)


def in_jax(forward, backward):
    function = jax.custom_vjp(forward)
    function.defvjp(lambda x: (forward(x), x), lambda x, g: (backward(g, x),))
    return from_jax(function)


both = pytest.mark.parametrize("make", [in_torch, in_jax])


def cube(x):
    return x**3


@both
def test_a_differentiable_rule_is_checked_to_second_order(make):
    report = check_call(make(cube, lambda g, x: g * 3 * x**2), X)
    assert report.held["second order"] == report.held["vmap"] == 1
    assert "not checked" not in str(report)
    frozen = torch.detach if make is in_torch else jax.lax.stop_gradient
    with pytest.raises(GradientMismatch, match="order 2"):
        check_call(make(cube, lambda g, x: g * 3 * x * frozen(x)), X)


class KeepsSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(3 * x**2)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def by_callback(g, x):
    return jax.pure_callback(lambda g, x: g * 3 * x**2, x, g, x)


@pytest.mark.parametrize(
    "op",
    [
        in_torch(cube, lambda g, x: g * 3 * x**2, torch.autograd.function.once_differentiable),
        in_torch(cube, lambda g, x: torch.as_tensor(g.numpy() * 3 * x.numpy(force=True) ** 2)),
        in_torch(cube, lambda g, x: g.detach() * 3 * x.detach() ** 2),
        from_torch(KeepsSlope.apply),
        in_jax(cube, by_callback),
    ],
)
def test_any_other_rule_is_not(op):
    report = check_call(op, X)
    assert report.held["gradient"]
    assert "second order: not checked" in str(report)
    with pytest.raises(Inconclusive):
        gradcheck(op, X, order=2)


@both
@pytest.mark.parametrize(
    ("backward", "cause"),
    [
        (lambda g, x: g * x**2, "constant factor: 0.33333"),
        (lambda g, x: 3 * x**2, "ignores g"),
        (lambda g, x: (g * 3 * x**2).T, "transposed"),
    ],
)
def test_a_wrong_rule_gets_its_cause(make, backward, cause):
    with pytest.raises(GradientMismatch, match=f"(?s){cause}.*an.testing.gradcheck"):
        gradcheck(make(cube, backward), X)


def test_changes_in_place_are_named():
    with pytest.raises(GradientMismatch, match="changes g in place"):
        check_op(in_torch(cube, lambda g, x: g.mul_(3 * x**2)))
    with pytest.raises(GradientMismatch, match="changes input 0 in place"):
        check_op(in_torch(lambda x: x.mul_(2) + 0, lambda g, x: 2 * g))


def test_each_library_keeps_its_own_complex_convention():
    check_call(in_torch(cube, lambda g, z: g * 3 * z.conj() ** 2), Z)
    check_call(in_jax(cube, lambda g, z: g * 3 * z**2), Z)
    check_call(from_jax(lambda x, z: (jnp.abs(z) * x, jnp.fft.fft(x) * z)), X[2], Z)
    check_call(from_torch(lambda x, z: (z.abs() * x, torch.fft.fft(x) * z.conj())), X[2], Z)
    for wrong in (
        in_torch(cube, lambda g, z: g * 3 * z**2),
        in_jax(cube, lambda g, z: g * 3 * z.conj() ** 2),
    ):
        with pytest.raises(GradientMismatch, match="conjugate"):
            gradcheck(wrong, Z)


def test_integers_keywords_and_several_outputs():
    labels, loss = np.array([0, 2, 1, 1]), from_torch(torch.nn.functional.cross_entropy)
    check_call(loss, X, labels, weight=np.array([1.0, 2, 3]), reduction="sum")
    check_call(from_torch(torch.topk), X, 2, dim=0)
    check_call(from_jax(jax.lax.top_k), X, 2)
    gradcheck(from_torch(torch.add), torch.ones(3, requires_grad=True), 0.5)
    gradcheck(from_jax(lambda p, rows: p["table"][rows]), {"table": jnp.ones((3, 2))}, labels)
    check_op(from_torch(torch.sin), max_examples=5)
    check_op(from_torch(torch.softmax), strategies.tensors((2, 3)), dim=1, max_examples=5)


def test_a_module_is_checked_by_name_and_left_as_it_was():
    layers = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(), torch.nn.LSTM(4, 2)
    model = torch.nn.Sequential(*layers)
    model[0].bias.requires_grad = False
    before, state = str(model.state_dict()), torch.get_rng_state()
    op = from_torch(model)
    names = [name for name, _ in gradcheck(op, X).checked]
    assert names[:2] == ["parameter 0.weight", "parameter 1.weight"]
    check_call(from_torch(model[:3]), X.astype(np.float32))
    assert str(model.state_dict()) == before
    assert all(p.grad is None and p.dtype == torch.float32 for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)
    assert (torch.get_default_dtype(), jnp.ones(1).dtype) == (torch.float32, np.float32)
    torch.nn.init.zeros_(model[0].weight)
    with pytest.raises(RuntimeError, match="changed since"):
        op(X)


def test_a_wrong_gradient_of_a_parameter_is_named():
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x * self.gain * self.gain.detach()

    with pytest.raises(GradientMismatch, match="parameter gain"):
        gradcheck(from_torch(Scale()), X)


single = torch.tensor(X, dtype=torch.float32)


@pytest.mark.parametrize(
    "op",
    [
        from_torch(lambda x: torch.softmax(x @ single.T, 1)),
        from_torch(lambda x: torch.tanh(x.float()).double() * x),
        from_torch(lambda x: torch.nn.functional.layer_norm(x.float(), (3,))),
        from_jax(lambda x: jax.nn.log_softmax(x.astype(np.float32))),
    ],
)
def test_float32_alone_gets_no_false_alarm(op):
    try:
        check_op(op, strategies.tensors((2, 3)), max_examples=4)
    except Inconclusive as error:
        assert "calls could be checked" in str(error)


def test_they_work_in_any_graph():
    expected = an.hessian(lambda x: np.sum(np.sin(x) * x))(X[0])
    for op in from_torch(torch.sin), from_jax(jnp.sin):
        np.testing.assert_allclose(an.hessian(lambda x, op=op: np.sum(op(x) * x))(X[0]), expected)
