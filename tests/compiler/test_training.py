"""A compiled step against an eager twin, through everything that can happen between calls."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autonn as an
from autonn import nn, optim
from tests.compiler.twins import same_with_jit


class Trainer:
    def __init__(self, model):
        self.model, self.opt = model, optim.SGD(model.parameters(), 0.1)

    def eager(self, x, y, clear=True):
        if clear:
            self.opt.zero_grad()
        loss = nn.mse_loss(self.model(x), y)
        loss.backward()
        self.opt.step()
        return loss

    compiled = an.jit(eager)


def data(rows=6, inputs=3, outputs=2, dtype=np.float64):
    return [an.randn(rows, size, dtype=dtype).numpy().copy() for size in (inputs, outputs)]


def twins(sizes=(3, 4, 2), activation="tanh", dtype=np.float64):
    trainer = Trainer(nn.MLP(sizes, activation, dtype=dtype))
    return trainer, copy.deepcopy(trainer), an.jit(trainer.eager)


def assert_same_state(ours, theirs, tolerance=1e-12):
    for found, expected in zip(ours.model.parameters(), theirs.model.parameters(), strict=True):
        assert (found.grad is None) == (expected.grad is None)
        for a, b in [(found, expected)] + [(found.grad, expected.grad)] * (found.grad is not None):
            np.testing.assert_allclose(a.numpy(), b.numpy(), tolerance, tolerance, strict=True)


@settings(max_examples=settings().max_examples // 3)
@given(
    st.lists(st.integers(1, 20), min_size=2, max_size=5),
    st.integers(1, 40),
    st.sampled_from(["sigmoid", "tanh", "relu", None]),
    st.sampled_from([np.float32, np.float64]),
)
def test_any_dense_network_trains_in_one_native_call(sizes, rows, activation, dtype):
    an.seed(rows)
    ours, theirs, step = twins(sizes, activation, dtype)
    tolerance = 100 * float(np.finfo(dtype).eps)
    for _ in range(4):
        batch = data(rows, sizes[0], sizes[-1])
        assert step(*batch).item() == pytest.approx(
            theirs.eager(*batch).item(), tolerance, tolerance
        )
    assert_same_state(ours, theirs, tolerance)
    assert all(text in step.report() for text in ("traced once", "1 native call", "NumPy: none"))


def new_layer():
    an.seed(1)
    return nn.Linear(4, 2, dtype=np.float64)


# Each with whether it may need a new program.
CHANGES = {
    "rate": (lambda t: setattr(t.opt, "lr", 0.5), False),
    "zero rate": (lambda t: setattr(t.opt, "lr", 0), False),
    "schedule": (lambda t: setattr(t.opt, "lr", lambda step: 1 / (1 + step)), False),
    "assign": (lambda t: t.model[0].weight.assign(np.ones((3, 4)).T), False),
    "eager step": (lambda t: t.eager(np.ones((2, 3)), np.ones((2, 2))), False),
    "unrelated attribute": (lambda t: setattr(t.model[0], "in_features", 7), False),
    "freeze": (lambda t: setattr(t.model[0].bias, "requires_grad", False), True),
    "new parameter": (lambda t: setattr(t.model[2], "weight", new_layer().weight), True),
    "new layer": (lambda t: t.model.__setitem__(2, new_layer()), True),
    "new activation": (lambda t: t.model.__setitem__(1, nn.ReLU()), True),
    "extra layer": (lambda t: t.model.layers.append(nn.Sigmoid()), True),
    "new optimiser": (lambda t: setattr(t, "opt", optim.SGD([t.model[0].bias], 1)), True),
    "patched forward": (lambda t: setattr(t.model[1], "forward", an.sigmoid), True),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect_on_the_next_step(name):
    (change, may_trace), (ours, theirs, step), batch = CHANGES[name], twins(), data()
    for count in range(6):
        if count == 3:
            change(ours)
            change(theirs)
        step(*batch)
        theirs.eager(*batch)
        assert_same_state(ours, theirs)
    assert may_trace or "traced once" in step.report()


def test_gradients_accumulate_without_zero_grad():
    ours, theirs, step = twins()
    for clear in (False, False, False, True, False):
        batch = data()
        step(*batch, clear=clear)
        theirs.eager(*batch, clear=clear)
        assert_same_state(ours, theirs)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def test_shapes_dtypes_and_strides_are_checked_on_every_call():
    ours, theirs, step = twins()
    forms = [
        np.copy,
        np.asfortranarray,
        lambda x: x[::-1],
        lambda x: x.repeat(2, axis=1)[:, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f8"),
        unaligned,
        lambda x: x[:3],
        lambda x: x[0],
        lambda x: x.astype(np.float32),
        lambda x: x.astype(int),
        np.ndarray.tolist,
        an.Tensor,
    ]
    for form in forms * 2:
        batch = [form(array) for array in data()]
        assert step(*batch).item() == pytest.approx(theirs.eager(*batch).item(), 1e-12)
    assert_same_state(ours, theirs)
    assert "float64[6, 3] to float64[3, 3]" in step.report()


def test_nothing_that_was_handed_out_is_overwritten():
    ours, _, step = twins()
    weight, kept = ours.model[0].weight, []
    for _ in range(8):
        loss = step(*data())
        held = [loss, weight.numpy()[1:], weight.grad, weight.detach()]
        kept.append((held, [thing.tolist() for thing in held]))
    assert all([thing.tolist() for thing in held] == values for held, values in kept)


def test_an_earlier_graph_keeps_the_weights_that_it_saw():
    ours, _, step = twins()
    step(*data())
    x = an.Parameter(np.ones(3))
    result, expected = ours.model[0](x).sum(), ours.model[0].weight.numpy().sum(axis=0)
    for _ in range(4):
        step(*data())
    result.backward()
    np.testing.assert_allclose(x.grad.numpy(), expected)


def test_a_step_that_fails_is_not_counted():
    table = an.Parameter(np.ones(3))
    opt = optim.SGD([table], lambda step: step + 1)

    @an.jit
    def step(index):
        opt.zero_grad()
        table[index].sum().backward()
        opt.step()

    step(np.array([0]))
    with pytest.raises(IndexError):
        step(np.array([3]))
    step(np.array([1]))
    assert table.tolist() == [0, -1, 1]


def test_one_compiled_method_on_two_instances():
    pairs = [twins()[:2] for _ in range(2)]
    for ours, theirs in pairs * 3:
        batch = data()
        ours.compiled(*batch)
        theirs.eager(*batch)
        assert_same_state(ours, theirs)


def test_threads_share_a_compiled_module():
    model = nn.MLP([3, 200, 2], dtype=np.float64)
    compiled, batches = an.jit(model), [data(rows)[0] for rows in [300, 7] * 100]
    with ThreadPoolExecutor(4) as pool:
        for found, x in zip(
            pool.map(an.no_grad()(lambda x: compiled(x)), batches), batches, strict=True
        ):
            np.testing.assert_allclose(found.numpy(), model(x).numpy(), atol=1e-12)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_compiled_module_acts_as_the_module(clone):
    model = an.jit(nn.Linear(1, 1))
    model(np.ones(1))
    twin = clone(model)
    twin.weight.assign(2)
    twin.bias = None
    assert twin(np.ones(1)).item() == 2 != model(np.ones(1)).item()


def test_an_update_written_by_hand_compiles():
    def train(wrap):
        w, velocity = an.Parameter([1.0, 2.0]), an.Tensor([0.0, 0.0])

        @wrap
        def step(x):
            nonlocal w, velocity
            ((w * x) ** 2).sum().backward()
            with an.no_grad():
                w.grad *= 0.5
                velocity *= 0.9
                velocity += w.grad
                w -= 0.1 * velocity
            w.grad = None

        for x in range(5):
            step(np.array(x / 4))
        return w.tolist() + velocity.tolist()

    assert train(an.jit) == pytest.approx(train(lambda f: f), 1e-12)


def test_a_large_product_runs_in_numpy_between_kernels(monkeypatch):
    monkeypatch.setattr("autonn.compiler.kernels.lowering.arithmetic.LARGEST_PRODUCT", 1000)
    (ours, theirs, step), batch = twins((300, 200, 2)), data(50, 300)
    for _ in range(4):
        step(*batch)
        theirs.eager(*batch)
    assert_same_state(ours, theirs)
    assert "NumPy: matmul" in step.report()


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_rates_set_inside_the_function(is_made_inside):
    def train(wrap):
        w = an.Parameter(0.0)
        outer = optim.SGD([w], 1)

        @wrap
        def steps():
            opt = optim.SGD([w], 1) if is_made_inside else outer
            for opt.lr in (0.5, lambda step: 10.0**step, 1):
                opt.zero_grad()
                w.backward()
                opt.step()

        for _ in range(3):
            steps()
        return w.item()

    assert train(an.jit(on_fallback=lambda message: None)) == train(lambda f: f)


def test_ordinary_habits_in_a_model_compile_once():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer0, self.layer1 = nn.Linear(3, 4), nn.Linear(4, 2)

        def forward(self, x):
            self.train()
            for index in range(2):
                x = getattr(self, f"layer{index}")(x)
            return x

    ours = Trainer(Model())
    theirs, step, batch = copy.deepcopy(ours), an.jit(ours.eager), data()
    for _ in range(3):
        step(*batch)
        theirs.eager(*batch)
    assert_same_state(ours, theirs, 1e-6)
    assert "traced once" in step.report()


@same_with_jit(traces=2)
def test_a_step_compiles_though_its_model_looks_its_layers_up_by_name(jit):
    class Model(nn.Module):
        def __init__(self):
            self.first, self.last, self.scale = nn.Linear(3, 4), nn.Linear(4, 2), 1.0

        def forward(self, x):
            for name in ("first", "last"):
                x = getattr(self, name)(x)
            name = "elacs"[::-1]
            return x * getattr(self, name)

    trainer = Trainer(Model())
    step = jit(trainer.eager)
    for trainer.model.scale in (1.0, 1.0, 2.0, 2.0):
        yield step(*data())
