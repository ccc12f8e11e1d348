import numpy as np
import pytest

import autonn as an
from autonn import optim


def test_a_parameter_listed_twice_steps_once():
    w = an.Parameter(1.0)
    opt = optim.SGD([w, w], 0.1)
    (w**2).backward()
    opt.step()
    assert w.item() == 0.8


def test_frozen_and_unused_parameters_are_skipped():
    frozen, unused = an.Parameter(1.0), an.Parameter(1.0)
    frozen.backward()
    frozen.requires_grad = False
    optim.SGD([frozen, unused], 0.1).step()
    assert frozen.item() == unused.item() == 1


def test_the_rate_may_be_any_number_or_a_schedule():
    w = an.Parameter(0.0, dtype=np.float32)
    opt, seen = optim.SGD([w]), []
    w.backward()
    for opt.lr in (np.float64(1), 0, lambda step: 10**step):
        opt.step()
        seen.append(w.item())
    assert (seen, w.dtype) == ([-1, -1, -101], np.float32)


@pytest.mark.parametrize(
    ("params", "rate", "message"),
    [
        ([], 0.1, "no parameters"),
        (iter([]), 0.1, "used up"),
        (an.Parameter([1.0]), 0.1, r"\[tensor\]"),
        ([np.ones(2)], 0.1, "ndarray"),
        ([an.Parameter(1.0) * 2], 0.1, "leaf"),
        ([an.Parameter(1.0)], -1, "learning rate"),
        ([an.Parameter(1.0)], np.nan, "learning rate"),
    ],
)
def test_mistakes_are_explained(params, rate, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        optim.SGD(params, rate)


@pytest.mark.parametrize("wrap", [lambda f: f, an.jit], ids=["eager", "compiled"])
def test_the_next_rate_of_a_schedule_can_be_read(wrap):
    w = an.Parameter(1.0)
    opt = an.optim.SGD([w], lr=lambda step: 1 / (step + 1))

    @wrap
    def step():
        scaled = w * 0 + opt.next_lr
        opt.step()
        return scaled

    assert [step().item() for _ in range(3)] + [opt.next_lr] == [1, 1 / 2, 1 / 3, 1 / 4]
