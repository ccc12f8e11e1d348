"""The transforms, layers, losses and optimisers compile, and give what they give without jit."""

import functools

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn, optim
from tests.compiler.twins import same_with_jit, tell

X = np.array([0.5, -1.0, 2.0])


def bowl(x):
    return np.sum(np.tanh(x) * x[::-1] ** 2)


TRANSFORMS = {
    "grad": an.grad(bowl),
    "value_and_grad": lambda x: an.value_and_grad(lambda p: bowl(p["a"]) * p["b"])(
        {"a": x, "b": 2}
    ),
    "third order": lambda x: an.grad(an.grad(an.grad(np.sin)))(x[0]),
    "jacobian": an.jacobian(lambda x: np.cumsum(x) * x[0]),
    "hessian": an.hessian(bowl),
    "vjp": lambda x: an.vjp(np.exp, x)[1](x),
    "jvp": lambda x: an.jvp(np.exp, (x,), (x,)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_inside(name):
    tell(lambda jit: map(jit(TRANSFORMS[name]), (X, X + 1)), traces=1)


@same_with_jit(traces=2)
def test_transforms_outside(jit):
    function = jit(bowl)
    for x in (X, X + 1):
        yield an.grad(function)(x), an.hessian(function)(x), an.jvp(function, (x,), (X,))
        yield an.jacobian(jit(an.grad(bowl)))(x)


def training(model, opt, loss_of, jit, batches, between=lambda number: None):
    @jit
    def step(x):
        opt.zero_grad()
        loss = loss_of(model, x)
        loss.backward()
        optim.clip_grad_norm(model.parameters(), 0.5)
        opt.step()
        return loss

    for number, batch in enumerate(batches):
        yield step(batch), model.state_dict()
        between(number)


@same_with_jit(traces=1)
def test_a_loss_on_the_second_derivative(jit):
    def residual(model, points):
        x = an.Tensor(points, requires_grad=True)
        [slope] = an.gradients(model(x).sum(), [x], create_graph=True)
        [curvature] = an.gradients(slope.sum(), [x], create_graph=True)
        return nn.mse_loss(curvature, np.sin(points))

    model = nn.MLP([1, 4, 1], "tanh", dtype=float)
    batches = [X[:, None] + i for i in range(3)]
    for loss, weights in training(model, optim.Adam(model.parameters()), residual, jit, batches):
        yield loss, weights, an.gradients(loss, model.parameters())


def attend(layer, x):
    return layer(x, x, x, attn_mask=np.triu(np.ones((5, 5), bool), 1))[0]


def first(layer, x):
    return layer(x)[0]


# How to make each, the shape of its input, and how to call it.
LAYERS = {
    "dense": (
        lambda: nn.Sequential(
            nn.Linear(4, 5), nn.BatchNorm1d(5), nn.GELU(), nn.Dropout(0.3), nn.LayerNorm(5),
            nn.ELU(), nn.SiLU(), nn.LeakyReLU(), nn.Identity(), nn.Softmax(-1),
        ),
        (6, 4),
    ),
    "images": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2),
            nn.AvgPool2d(2, 1), nn.Flatten(),
        ),
        (3, 2, 6, 7),
    ),
    "signals": (lambda: nn.Conv1d(2, 4, 3, stride=2, groups=2), (3, 2, 9)),
    "embedding": (lambda: nn.Embedding(3, 4), (2, 5), lambda layer, x: layer((x * 3).astype(int))),
    "attention": (lambda: nn.MultiheadAttention(4, 2, 0.2, batch_first=True), (2, 5, 4), attend),
    "rnn": (lambda: nn.RNN(2, 3, 2, batch_first=True), (2, 3, 2), first),
    "gru": (lambda: nn.GRU(2, 3, bidirectional=True, batch_first=False), (2, 3, 2), first),
    "lstm": (lambda: nn.LSTM(2, 3, batch_first=True), (2, 3, 2), first),
}  # fmt: skip


@pytest.mark.parametrize("name", LAYERS)
def test_layers_train(name):
    make, shape, call = (*LAYERS[name], nn.Module.__call__)[:3]

    def loss_of(model, x):
        y = call(model, x)
        return (y * np.cos(np.arange(y.size, dtype="f")).reshape(y.shape)).mean()

    def story(jit):
        model, batches = make(), [an.rand(shape, dtype="f").numpy() for _ in range(4)]
        opt = optim.SGD(model.parameters(), 0.1)
        return training(model, opt, loss_of, jit, batches, lambda number: model.train(number != 2))

    tell(story, traces=2)


@same_with_jit(traces=1)
def test_losses(jit):
    w = Parameter(np.eye(3) + X)

    @jit
    def function(target, labels):
        losses = [
            f(w, target) for f in (nn.l1_loss, nn.huber_loss, nn.binary_cross_entropy_with_logits)
        ]
        losses += [nn.binary_cross_entropy(an.sigmoid(w), target), nn.cross_entropy(w, labels)]
        return losses, an.gradients(sum(losses), [w])

    return (function(an.rand(3, 3).numpy(), np.array([i, 0, 2])) for i in range(3))


OPTIMISERS = {
    "momentum": lambda p: optim.SGD(p, optim.cosine(0.1, 5), 0.9, 0.1, 0.01),
    "nesterov": lambda p: optim.SGD(p, optim.step_decay(0.1, 2), 0.9, nesterov=True),
    "adam": lambda p: optim.Adam(p, optim.warmup(0.1, 3), weight_decay=0.1, amsgrad=True),
    "adamw": lambda p: optim.AdamW([{"params": p[:1], "lr": 0.1}, {"params": p[1:]}], 0.01),
    "rmsprop": lambda p: optim.RMSprop(p, 0.01, momentum=0.5, centered=True),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_optimisers_groups_and_schedules(name):
    def story(jit):
        model = nn.Linear(3, 2)
        opt = OPTIMISERS[name](model.parameters())

        def between(number):
            if number == 3:
                opt.param_groups[-1]["lr"] = 0.2

        return training(model, opt, lambda model, x: bowl(model(x)), jit, [X] * 6, between)

    tell(story, traces=1)


@same_with_jit(traces=1)
def test_a_scan_over_captured_arrays_that_fills_new_ones(jit):
    matrix = np.eye(3)

    def slope(y):
        result = np.zeros(3)
        result[0], result[1:] = y[1], -y[:2]
        return result + np.array([y[0], 0, 1]) @ matrix

    function = jit(lambda y: an.scan(lambda y, _: (y + 0.1 * slope(y), y[0]), y, length=5))
    for matrix[0, 1] in range(3):
        yield function(X)


def counting(x):
    seen, count = [], 0

    def body(total, row):
        nonlocal count
        count += 1
        seen.append(row)
        return total + row, None

    return an.scan(body, np.float64(0), x), seen, count


def filling(x):
    array, tensor = np.zeros(1), an.Tensor(0.0)
    an.scan(lambda _, row: (None, np.add(array, row, out=array)), None, x)
    an.scan(lambda _, row: (None, tensor.assign(tensor + row) * 1), None, x)
    return array, tensor


def append_to(seen, carry, row):
    return carry, seen.append(row)


def appending(x):
    seen = []
    return an.scan(functools.partial(append_to, seen), None, x), seen


def branching(x):
    return an.scan(lambda c, row: (c + row if row > 0 else c * row, c), np.float64(1), x)


def selecting(x):
    return an.scan(lambda _, row: (None, x[x > row].sum()), None, x)


@pytest.mark.parametrize("function", [counting, filling, appending, branching, selecting])
def test_a_scan_whose_steps_differ_runs_plain(function):
    [warning] = tell(lambda jit: map(jit(function), (X, X + 1)), strict=False)
    assert "an.scan" in warning
