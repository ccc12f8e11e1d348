"""`repeat` against the plain calls that it stands for."""

import numpy as np
import pytest

import autonn as an
from autonn import nn, optim
from autonn.compiler import repeat as module

X = np.random.default_rng(0).normal(size=(5, 6, 3))
LABELS = np.random.default_rng(1).integers(0, 2, (5, 6))


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    monkeypatch.setattr(module, "FEWEST_STEPS", 1)
    monkeypatch.setattr("autonn.compiler.kernels.runtime.repeater.MOST_RUNS", 5)


def repeat(step, count, *stacks):
    return np.concatenate([losses for [losses] in module.repeat(step, count, *stacks)])


def trainer(zeroes_gradients=True, finish=lambda logits: logits):
    an.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 2))
    optimizer = optim.Adam(model.parameters(), lr=lambda step: 0.1 / (1 + step))

    @an.jit
    def step(x, y):
        if zeroes_gradients:
            optimizer.zero_grad()
        loss = nn.cross_entropy(finish(model(x)), y)
        loss.backward()
        optimizer.step()
        return (loss.detach(),)

    def state():
        gradients = [p.grad is None or p.grad.tolist() for p in model.parameters()]
        return [value.tolist() for value in model.state_dict().values()], gradients

    return step, state


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {}),
        (2, {}),
        (13, {}),
        (13, {"zeroes_gradients": False}),
        (13, {"finish": lambda logits: np.cumprod(logits, 1)}),
    ],
)
def test_it_gives_exactly_what_plain_calls_give(count, options):
    step, state = trainer(**options)
    expected = (
        [step(X[i % 5], LABELS[i % 5])[0].item() for i in range(count)],
        state(),
        an.rand().item(),
    )
    step, state = trainer(**options)
    assert (repeat(step, count, X, LABELS).tolist(), state(), an.rand().item()) == expected
    if count > 1 and not options:
        assert step.programs.replays[0].repeater


@pytest.mark.parametrize(
    "fixed",
    [X[0, :2].T, X[0, ::2, :2], X[0, :3].astype(">f8"), an.Tensor(X[0, :2]).T, X.reshape(3, -1)],
    ids=["transposed", "strided", "byte-swapped", "a tensor's view", "the stack's own memory"],
)
def test_each_step_gets_its_own_rows_whatever_else_it_reads(fixed):
    step = an.jit(lambda x: (np.sum(an.Tensor(x) @ fixed),))
    expected = [step(X[i % 5])[0].item() for i in range(9)]
    assert repeat(step, 9, X).tolist() == expected
    assert step.programs.replays[0].repeater


def test_a_bad_label_stops_it_where_plain_calls_stop():
    labels = LABELS.copy()
    labels[3, 2] = 2
    outcomes = []
    for is_plain in (True, False):
        step, state = trainer()
        with pytest.raises(IndexError, match="label 2"):
            list(map(step, X, labels)) if is_plain else repeat(step, 5, X, labels)
        outcomes.append((state(), step(X[0], labels[0])[0].item(), state()))
    assert outcomes[0] == outcomes[1]


def test_the_steps_before_a_schedule_fails_are_kept():
    w = an.Parameter(0.0)
    optimizer = optim.SGD([w], lr=lambda step: [1.0, 2.0, 3.0][step])

    @an.jit
    def step(x):
        optimizer.zero_grad()
        loss = w * x
        loss.backward()
        optimizer.step()
        return (loss.detach(),)

    with pytest.raises(IndexError):
        repeat(step, 9, np.ones(4))
    assert w.item() == -6


def test_state_that_is_read_after_its_update_or_across_elements_is_not_overwritten():
    def results(run):
        a, b = an.Tensor(np.arange(100.0)), an.Tensor(np.ones((10, 10)))

        @an.jit
        def step(x):
            old = b.numpy()
            a.assign(a[::-1] * 0.5 + x)
            b.assign(b * 0.5 + x)
            return (an.Tensor(np.sum(old @ b.numpy())),)

        return list(run(step, np.arange(9.0))), a.tolist(), b.tolist()

    expected = results(lambda step, xs: [step(xs[i, ...])[0].item() for i in range(9)])
    assert results(lambda step, xs: repeat(step, 9, xs)) == expected


def test_later_epochs_give_the_same_though_other_calls_come_between():
    def results(run):
        step, state = trainer()
        epochs = [(run(step), step(X[0, :4], LABELS[0, :4])[0].item()) for _ in range(3)]
        return epochs, state()

    expected = results(lambda step: [step(x, y)[0].item() for x, y in zip(X, LABELS, strict=True)])
    assert results(lambda step: repeat(step, 5, X, LABELS).tolist()) == expected


def test_several_results_of_any_shape_and_a_branch():
    w = an.Tensor(0.0)

    @an.jit(strict=True)
    def step(x):
        w.assign(w + 1)
        return w.detach(), x * 2 if w < 9 else -x

    counts, rows = map(np.concatenate, zip(*module.repeat(step, 13, X), strict=True))
    assert counts.tolist() == list(range(1, 14))
    assert rows.tolist() == [(X[i % 5] * (2 if i < 8 else -1)).tolist() for i in range(13)]


def test_a_step_that_runs_plain():
    seen = []
    step = an.jit(lambda x: (seen.append(x) or x,), on_fallback=lambda message: None)
    assert repeat(step, 40, np.arange(3.0)).tolist() == seen == [i % 3 for i in range(40)]


def test_a_result_that_is_the_same_in_every_call():
    step = an.jit(lambda x: (np.arange(2.0), x.sum(), an.Tensor(7), np.float64(len(x))))
    pairs, sums, sevens, lengths = map(np.concatenate, zip(*module.repeat(step, 9, X), strict=True))
    assert (pairs.tolist(), sevens.tolist(), lengths.tolist()) == ([[0, 1]] * 9, [7] * 9, [6] * 9)
    np.testing.assert_allclose(sums, [X[i % 5].sum() for i in range(9)])
    assert step.programs.replays[0].repeater


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (nn.mse_loss, X[0, :, :2]),
        (nn.MSELoss(reduction="sum"), X[0, :, :2]),
        (nn.cross_entropy, LABELS[0]),
        (lambda prediction, target: abs(prediction - target).mean(), X[0, :, :2]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"max_grad_norm": 1.0}])
def test_fit_runs_nearly_all_of_its_steps_in_blocks(loss, target, options, monkeypatch):
    lengths, run_block = [], module._run_block

    def counted(*arguments):
        results = run_block(*arguments)
        lengths.append(len(results[0]))
        return results

    monkeypatch.setattr(module, "_run_block", counted)
    model = nn.Linear(3, 2)
    optimizer = optim.Adam(model.parameters())
    an.fit(model, X[0], target, loss=loss, optimizer=optimizer, epochs=40, **options)
    assert sum(lengths) >= 37
