import cProfile
import gc
import pickle
import subprocess
import sys
import weakref
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autonn as an
from autonn import optim
from autonn.optim import updates
from tests.nn.cases import OPTIMISERS, Autonn, assert_as_recorded, numbers, ten_steps

both_ways = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: an.jit(f, strict=True)], ids=["eager", "compiled"]
)
STATEFUL = ["sgd, nesterov", "adam, everything", "rmsprop, everything"]


def make(name, params):
    kind, options = OPTIMISERS[name]
    return getattr(optim, kind)(params, **options)


def descend(opt, steps=3):
    for _ in range(steps):
        opt.zero_grad()
        sum(np.sum(p**3) for p in opt.params).backward()
        opt.step()
    return [p.tolist() for p in opt.params]


@both_ways
@pytest.mark.parametrize("name", OPTIMISERS)
def test_ten_steps_are_pytorchs(name, wrap):
    assert_as_recorded(name, ten_steps(Autonn, *OPTIMISERS[name], wrap), 1e-8)


@pytest.mark.parametrize("name", OPTIMISERS)
def test_float32_stays_float32(name):
    w = an.Parameter([0.5, -0.2], dtype=np.float32)
    exact = descend(make(name, [an.Parameter([0.5, -0.2])]))[0]
    assert (descend(make(name, [w]))[0], w.dtype) == (pytest.approx(exact, abs=1e-6), np.float32)


@both_ways
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "build",
    [
        lambda params: optim.SGD(params, momentum=0.6),
        lambda params: optim.Adam(params, betas=(0.6, 0.6)),
        lambda params: optim.RMSprop(params, alpha=0.6, momentum=0.6, centered=True),
    ],
)
def test_state_never_decays_into_denormals(build, dtype, wrap):
    w = an.Parameter([1.0, 0.0], dtype=dtype)
    opt, smallest = build([w]), np.finfo(dtype).smallest_normal
    step, w.grad = wrap(opt.step), [smallest**0.45, 0]
    for _ in range(1000 if dtype is np.float64 else 200):
        step()
        w.grad = [0, 0]
        sizes = np.abs(np.hstack([tensor.numpy() for tensor in opt.state[w].values()]))
        assert np.all((sizes == 0) | (sizes >= smallest))
    assert w[1].item() == 0  # and what never had a gradient never moves


@pytest.mark.parametrize("name", STATEFUL)
def test_a_pickle_or_a_state_dict_goes_on_as_the_original_does(name):
    opt = make(name, [an.Parameter([0.5, -0.2]), an.Parameter(0.3)])
    opt.lr = optim.warmup(optim.cosine(0.05, 4), 2)
    descend(opt)
    twin, saved = pickle.loads(pickle.dumps(opt)), opt.state_dict()
    fresh = getattr(optim, OPTIMISERS[name][0])([an.Parameter(p.numpy()) for p in opt.params])
    expected = descend(opt)
    fresh.load_state_dict(saved)
    assert descend(twin) == descend(fresh) == expected


@pytest.mark.parametrize("name", STATEFUL)
def test_a_large_parameter_steps_as_its_rows_do_and_resumes_bit_for_bit(name):
    values = numbers(0, 4, updates.LARGE // 4).astype(np.float32) + 2
    whole, rows = make(name, [an.Parameter(values)]), make(name, list(map(an.Parameter, values)))
    whole.lr = rows.lr = optim.cosine(0.01, 10)
    np.testing.assert_allclose(descend(whole)[0], descend(rows), 1e-5)
    twin, expected = pickle.loads(pickle.dumps(whole)), descend(whole)
    assert descend(twin) == expected


@pytest.mark.parametrize("name", OPTIMISERS)
def test_parameters_step_together_exactly_as_each_does_alone(name):
    """Whatever their shapes, orders and dtypes, and also when some have missed a step."""
    shapes = [(3, 2), (2,), (), (0, 2), (4,), (2, 3), (150, 150), (120, 120), (5,), (1,)]
    dtypes = [np.float32] * 4 + [np.float64] * 6
    values = [numbers(0, *s).astype(dtype) for s, dtype in zip(shapes, dtypes, strict=True)]
    together, alone = ([an.Parameter(value) for value in values] for _ in range(2))
    optimisers = [make(name, together), *(make(name, [parameter]) for parameter in alone)]
    for step in range(4):
        for opt in optimisers:
            opt.zero_grad()
        for params in (together, alone):
            used = [p for number, p in enumerate(params) if (number, step) not in [(1, 0), (5, 2)]]
            sum(np.sum(np.sin(p.T)) for p in used).backward()
        for opt in optimisers:
            opt.step()
    for ours, theirs, opt in zip(together, alone, optimisers[1:], strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
        for key, kept in optimisers[0].state[ours].items():
            np.testing.assert_array_equal(kept.numpy(), opt.state[theirs][key].numpy(), strict=True)


def test_a_logged_value_does_not_keep_its_neighbours_alive():
    params = [an.Parameter(np.ones(size)) for size in (3, 1000)]
    descend(optim.Adam(params))
    assert params[0].numpy().base.size == 3


def large(rows=1):
    w = an.Parameter(np.zeros((rows, updates.LARGE), np.float32))
    w.grad = np.ones(w.shape)
    return w


def at_a_debuggers_prompt(function):
    before = sys.gettrace()
    sys.settrace(lambda *event: function())  # a debugger runs commands inside its hook
    try:
        (lambda: None)()
    finally:
        sys.settrace(before)


def in_a_thread(function):
    with ThreadPoolExecutor() as pool:
        pool.submit(function).result()


@pytest.mark.parametrize("run", [at_a_debuggers_prompt, cProfile.Profile().runcall, in_a_thread])
def test_a_large_parameter_steps_wherever_a_small_one_does(run):
    w = large()
    run(optim.Adam([w], 0.5).step)
    np.testing.assert_allclose(w.numpy(), -0.5, 1e-6)


@pytest.mark.filterwarnings("error")
def test_options_of_a_large_parameter_may_change_at_every_step():
    w, small = large(), an.Parameter(0.0)
    opt, small.grad = optim.SGD([w, small], 0.1, momentum=0.5), 1.0
    for step in range(40):
        opt.param_groups[0]["momentum"] = 0.5 + step / 100
        opt.param_groups[0]["weight_decay"] = step % 3 / (step + 100)
        opt.step()
    np.testing.assert_allclose(w.numpy(), small.item(), 1e-5)


def test_the_kernels_of_a_large_parameter_go_with_its_optimiser():
    opt = optim.Adam([large()])
    opt.step()
    (kernel,) = map(weakref.ref, updates._compiled_updates[opt.param_groups[0]].values())
    del opt
    gc.collect()
    assert kernel() is None


class Heavy(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, lr, state=["velocity"])

    def step(self):
        for parameter, rate, velocity in self.begin_step():
            velocity.assign(0.9 * velocity + parameter.grad)
            parameter.assign(parameter - rate * velocity)


@both_ways
def test_an_optimiser_of_ones_own_follows_schedules_and_resumes(wrap, tmp_path):
    def new_run(kind, **options):
        an.seed(0)
        model = an.nn.Linear(2, 1, dtype=np.float64)
        model.bias.requires_grad = False
        return model, kind(model.parameters(), optim.cosine(0.1, 6), **options)

    runs = new_run(Heavy), new_run(Heavy), new_run(optim.SGD, momentum=0.9)
    (model, first), (resumed, second), (_, built_in) = runs
    first.step, second.step = wrap(first.step), wrap(second.step)
    descend(first)
    an.save(tmp_path / "run", model, first)
    an.load(tmp_path / "run", resumed, second)
    for ours, expected in zip(descend(second), descend(built_in, 6), strict=True):
        np.testing.assert_allclose(ours, expected, 1e-12)


@both_ways
def test_a_subclass_may_keep_state_its_own_way(wrap):
    class Plain(optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, lr)
            self.state = {p: an.Tensor(0.0) for p in self.params}

        @an.no_grad()
        def step(self):
            for p in self.params:
                self.state[p].assign(self.state[p] + p.grad)
                p -= self.lr * self.state[p]

    w = an.Parameter(0.0)
    opt, w.grad = Plain([w], 1), 1.0
    step = wrap(opt.step)
    for opt.lr in (1, 1, 10):
        step()
    assert w.item() == -33
    (fresh := Plain([w], 1)).load_state_dict(opt.state_dict())
    assert fresh.state[w].item() == 3
    with pytest.raises(NotImplementedError, match="define step"):
        optim.Optimizer([w], 1).step()


class ByHand(optim.Optimizer):
    """It keeps its state in all the ways that people do, and lists none of it."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.count, self.scale, self.squash = 0, np.float32(1), np.tanh
        self.means = [np.zeros(p.shape) for p in self.params]
        self.squares, self.recent = defaultdict(float), deque(maxlen=2)

    def step(self):
        self.count, self.scale = self.count + 1, self.scale / 2
        for p, mean in zip(self.params, self.means, strict=True):
            mean += p.grad.numpy()
            self.squares[id(p)] += p.grad.numpy() ** 2
            self.recent.append(p.grad.sum())
            self.state[p]["last"] = self.state[p].get("last", 0) + sum(self.recent) * self.scale
            change = mean / self.count + self.squares[id(p)] + self.state[p]["last"]
            p.assign(p - self.lr * self.squash(change / 50))


def test_attributes_of_a_subclass_are_saved_and_it_resumes(tmp_path):
    def new_run():
        model = an.nn.Linear(2, 2, dtype=np.float64)
        return model, ByHand(model.parameters(), 0.1)

    (model, first), (other, second) = new_run(), new_run()
    descend(first)
    an.save(tmp_path / "run", model, first)
    snapshot, expected = first.state_dict(), descend(first)
    an.load(tmp_path / "run", other, second)
    assert descend(second) == expected
    assert snapshot["attributes"]["layouts"]["count"] == 3
    with pytest.raises(ValueError, match="Build it as it was"):  # `means` goes by position
        an.load(tmp_path / "run", other, ByHand(other.parameters()[::-1], 0.1))
    first.mixed = [np.ones(2), print]
    with pytest.warns(UserWarning, match="ByHand.mixed are left out"):
        first.state_dict()


ALL = [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Adadelta]


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("size", [3, updates.LARGE])
def test_float16_steps_as_float32_does(kind, size):
    gradient = np.resize(np.array([0, 1e-4, 300], np.float16), size)
    half, other, single = (an.Parameter(np.zeros(size, t)) for t in ("f2", "f2", "f4"))
    half.grad = other.grad = single.grad = gradient
    opt = kind([half, other, single], 0.01)
    opt.step()
    np.testing.assert_array_equal(half.numpy(), single.numpy().astype("f2"), strict=True)
    assert half[0].item() == 0 and half[2].item() < 0
    assert all(t.dtype == np.float32 for t in opt.state[half].values() if t.ndim)


def test_the_state_follows_a_model_that_changes_its_dtype():
    model = an.nn.Linear(2, 2)
    opt = optim.Adam(model.parameters())
    for dtype, state_dtype in [("f8", "f8"), ("f2", "f4"), ("f4", "f4")]:
        model.astype(dtype)
        descend(opt, 1)
        assert (model.bias.dtype, opt.state[model.bias]["exp_avg"].dtype) == (dtype, state_dtype)


def test_a_small_clipping_factor_does_not_vanish_in_float16():
    w = an.Parameter(np.zeros(10_000, np.float16))
    w.grad = np.full(w.shape, 60_000)
    optim.clip_grad_norm(w, 0.1)
    assert w.grad[0].item() == pytest.approx(0.001, rel=1e-3)


def test_any_step_takes_a_closure():
    w = an.Parameter(1.0)

    def closure():
        (loss := w * w).backward()
        return loss

    with an.no_grad():
        assert (optim.SGD([w], 0.1).step(closure).item(), w.item()) == (1, 0.8)


def test_lbfgs_leaves_frozen_parameters_and_undoes_a_step_that_fails():
    w, frozen = an.Parameter([1.0, 2.0], dtype=np.float32), an.Parameter(3.0)
    frozen.grad, frozen.requires_grad = 1.0, False
    opt, budget = optim.LBFGS([w, frozen]), iter(range(2))

    def closure():
        w.grad = None
        (loss := np.sum([1, 9] * (w - frozen) ** 2)).backward()
        return loss

    with pytest.raises(StopIteration):
        opt.step(lambda: (next(budget), closure())[1])
    assert (w.tolist(), opt.param_groups[0].steps_taken) == ([1, 2], 0)
    opt.step(closure)
    assert (w.tolist(), w.dtype, frozen.item()) == (pytest.approx([3, 3], abs=1e-4), "f4", 3)


def test_a_plateau_sees_that_a_negative_loss_has_stalled():
    schedule = optim.plateau(1.0, patience=0)
    for loss in (-1.0, an.Parameter(-1.0)):
        schedule.step(loss)
    assert schedule(0) == 0.1


def test_following_the_advice_for_a_scaled_parameter_learns():
    values = np.ones(2)
    with pytest.raises(RuntimeError, match=r"Parameter\(values \* 0.01\)"):
        optim.SGD([an.Parameter(values) * 0.01])
    with pytest.raises(TypeError, match=r"never learn.*Parameter\(values\)"):
        optim.SGD([(an.Parameter(values) * 0.01).detach()])
    for given in (values, an.Tensor(values)):
        assert descend(optim.SGD([an.Parameter(given * 0.01)], 1))[0][0] < 0.0095


@pytest.mark.parametrize("name", STATEFUL)
@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_a_gradient_that_is_a_constant_compiles(name, weight_decay):
    def step(opt):
        opt.zero_grad()
        opt.params[0].mean().backward()  # as for the last bias of a critic
        opt.step()

    eager, compiled = (make(name, [an.Parameter([1.0, 2.0])]) for _ in range(2))
    for opt, run in ((eager, step), (compiled, an.jit(step))):
        opt.param_groups[0]["weight_decay"] = weight_decay
        run(opt)
        run(opt)
    np.testing.assert_allclose(compiled.params[0].numpy(), eager.params[0].numpy(), 1e-12)


def test_options_set_later_take_effect_in_a_compiled_step():
    w = an.Parameter(0.0)
    opt, w.grad, seen = optim.SGD([w], 1), 1.0, []
    step = an.jit(opt.step)
    for name, value in [("lr", 1), ("lr", 2), ("momentum", 0.5), ("lr", 4)]:
        opt.param_groups[0][name] = value
        step()
        seen.append(w.item())
    assert seen == [-1, -3, -5, -11]
    assert "traced 2 times" in step.report()


def test_groups_have_rates_of_their_own_until_lr_is_set():
    a, b = an.Parameter(0.0), an.Parameter(0.0)
    opt, a.grad, b.grad = optim.SGD([a], 1), 1.0, 1.0
    opt.step()
    opt.add_param_group({"params": b, "lr": lambda step: 10 * step})
    opt.step()
    opt.lr = 0
    opt.step()
    assert (a.item(), b.item()) == (-2, -10)


def test_gradients_can_be_zeroed_and_not_forgotten():
    used, unused = an.Parameter(1.0), an.Parameter(1.0)
    used.backward()
    optim.SGD([used, unused]).zero_grad(set_to_none=False)
    assert (used.grad.item(), unused.grad) == (0, None)


def test_clipping_survives_gradients_whose_squares_overflow():
    w, small = an.Parameter([0, 0], dtype=np.float32), an.Parameter(0.0)
    w.grad, small.grad = [3e25, 4e25], 0.5
    assert optim.clip_grad_norm([w, w], 1).item() == pytest.approx(5e25)
    optim.clip_grad_norm(small, 1)
    assert (w.grad.tolist(), small.grad.item()) == (pytest.approx([0.6, 0.8]), 0.5)


w = an.Parameter([1.0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: optim.Adam([w], betas=(0.9, 1)), "betas.*below 1"),
        (lambda: optim.Adam([w], betas=0.9), "pair"),
        (lambda: optim.Adam([w], fused=True), "fused"),
        (lambda: optim.SGD([w], nesterov=True), "momentum"),
        (lambda: optim.RMSprop([w], weight_decay=-1), "weight_decay"),
        (lambda: optim.SGD([{"params": [w], "rate": 1}]), "no option 'rate'"),
        (lambda: optim.SGD([{"params": [w]}, {"params": [w]}]), "two groups"),
        (lambda: optim.SGD([{"lr": 1}]), "'params'"),
        (lambda: optim.SGD([w]).param_groups[0].__setitem__("rate", 1), "'rate'"),
        (lambda: optim.SGD([w]).load_state_dict(optim.Adam([w]).state_dict()), "kind of optimiser"),
        (lambda: optim.cosine(0.1, 0), "steps"),
        (lambda: optim.one_cycle(0.1, 10, pct_start=1), "pct_start"),
        (lambda: optim.plateau(optim.SGD([w])), "learning rate"),
        (lambda: optim.plateau(0.1, factor=2), "factor"),
        (lambda: optim.Adadelta([w], rho=1.5), "rho"),
        (lambda: optim.LBFGS([w]).step(), "closure"),
        (lambda: optim.LBFGS([w], line_search_fn="wolfe"), "strong_wolfe"),
        (lambda: optim.LBFGS([{"params": [w]}, {"params": [an.Parameter(1)]}]), "one group"),
        (lambda: optim.clip_grad_norm(iter([]), 1), "used up"),
        (lambda: optim.clip_grad_norm([w], -1), "max_norm"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()


def test_without_llvmlite_a_large_parameter_steps_silently_and_fit_warns_once():
    code = """if True:
        import sys
        sys.modules["llvmlite"] = None
        import numpy as np, autonn as an
        model, x = an.nn.Linear(300, 300), np.eye(300)
        opt = an.optim.Adam(model.parameters())
        model(x).sum().backward()
        opt.step()
        print("stepped", file=sys.stderr)
        options = {"loss": an.nn.mse_loss, "epochs": 3, "progress": False, "validation": 0.1}
        print(an.fit(model, x, x, optimizer=opt, **options).best_epoch)"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert result.stderr.startswith("stepped") and result.stderr.count("Warning") == 1
    assert result.stdout.strip().isdigit()
