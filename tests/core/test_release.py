"""Keeping a loss must not keep the weights that it was computed from."""

import tracemalloc

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, nn, optim

WRAPS = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: an.jit(f, strict=True)], ids=["eager", "compiled"]
)


def training(wrap, sizes=(2, 3, 1), **options):
    model = nn.MLP(list(sizes))
    opt, x, y = optim.SGD(model.parameters(), 0.01), np.ones((4, sizes[0])), np.ones((4, sizes[-1]))

    @wrap
    def step(x, y):
        opt.zero_grad()
        prediction = model(x)
        loss = nn.mse_loss(prediction, y)
        loss.backward(**options)
        opt.step()
        return loss, prediction

    return lambda: step(x, y)


@WRAPS
def test_kept_results_keep_no_weights(wrap):
    step, kept, total = training(wrap, (784, 256, 10)), [], 0
    step(), step()
    tracemalloc.start()
    for number in range(60):
        loss, prediction = step()
        kept.append(loss if number % 2 else prediction)
        total += loss * (number % 3) if number % 3 else 0
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 10 * 784 * 256 * 8


@WRAPS
def test_a_graph_is_released_two_steps_later(wrap):
    step = training(wrap)
    first, second, third = (step()[0] for _ in range(3))
    assert (first + 1).item() == first.numpy() + 1
    for use in (first.backward, (first * 2).backward, lambda: an.draw(first)):
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            use()
    second.backward()
    third.backward()


@WRAPS
def test_a_retained_graph_stays(wrap):
    step = training(wrap, retain_graph=True)
    losses = [step()[0] for _ in range(5)]
    losses[0].backward()
    assert "mse" in an.draw(losses[0]).source.lower()


def test_a_graph_stays_until_a_leaf_is_stepped():
    w = Parameter(3.0)
    first = w * w
    for loss in (first, w * 1, w * 1, w * 1, first):
        loss.backward()
    assert w.grad.item() == 15


def test_what_later_steps_still_use_stays():
    w, frozen = Parameter(1.0), Parameter(2.0)
    target, features = w * 5, [frozen * number for number in range(4)]
    for step in range(12):
        w.grad = None
        (w * features[step % 4] + target).backward()
        w.assign(w + 1)
    assert w.grad.item() == 6 + 5


def test_passes_without_a_step_leave_nothing_behind():
    w = Parameter(1.0)
    tracemalloc.start()
    for _ in range(5000):
        (w * 2).backward()
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 20_000
