"""Right rules must pass and wrong ones fail, at any scale, with nothing to tune."""

import functools
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import autonn as an
from autonn import nn
from autonn.testing import GradientMismatch, Inconclusive, gradcheck
from tests.testing import trials


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def sine(factor=1.0, size=1.0, offset=0.0):
    """offset + size · sin x, with a rule that is `factor` times the right one."""
    return an.Op(
        "sine", lambda x: offset + size * np.sin(x), lambda g, out, x: g * size * np.cos(x) * factor
    )


def spoilt_at(index, factor):
    def rule(g, out, x):
        factors = np.ones(x.shape)
        factors[index] = factor
        return g * factors

    return an.Op("spoilt", lambda x: x * 1, rule)


def relu_with(slope_at_0):
    return an.Op(
        "ramp",
        lambda x: np.maximum(x, 0),
        lambda g, out, x: g * np.where(x == 0, slope_at_0, x > 0),
    )


def maximum_with(share):
    return an.Op("top", np.max, lambda g, out, x: g * share(x == out))


def smooth(name, function, slope):
    return lambda factor: an.Op(name, function, lambda g, out, x: g * slope(x) * factor)


def in_single(x):
    return np.sin(x.astype(np.float32)).astype(float)


log = smooth("log", np.log, lambda x: 1 / x)
square = smooth("square", np.square, lambda x: 2 * x)
steep = smooth("steep", lambda x: np.exp(20 * x), lambda x: 20 * np.exp(20 * x))
fast = smooth("fast", lambda x: np.sin(1e5 * x), lambda x: 1e5 * np.cos(1e5 * x))
softplus = smooth("softplus", lambda x: np.log(1 + np.exp(x)), lambda x: 1 / (1 + np.exp(-x)))

# Each makes a function from the factor that its rule is off by.
SCALED = {
    "plain": (sine, normal(3, 4)),
    "scalar": (sine, 0.5),
    "float32": (sine, normal(5).astype(np.float32)),
    "broadcast view": (sine, np.broadcast_to(normal(3), (4, 3))),
    "list": (sine, [[0.1, 2], [3, 4]]),
    "integers alone": (sine, [1, 2, 3]),
    "at zero": (sine, np.zeros(3)),
    "tiny inputs": (sine, 1e-30 * normal(4)),
    "far out": (sine, 1e6 + normal(4)),
    "faint": (lambda k: sine(k, size=1e-7), normal(4)),
    "very faint": (lambda k: sine(k, size=1e-200), normal(4)),
    "very loud": (lambda k: sine(k, size=1e200), normal(4)),
    "on an offset": (lambda k: sine(k, offset=1e7), normal(4)),
    "faint on an offset": (lambda k: sine(k, size=1e-7, offset=1), normal(4)),
    "faint beside loud": (lambda k: lambda x: np.sum(1e6 * x**2 + sine(k, 1e-9)(x)), normal(4)),
    "a faint output": (lambda k: lambda x: (1e12 * x, sine(k)(x)), normal(4)),
    "cancelling": (lambda k: lambda x: (sine(k)(x) + 1e7) - 1e7, normal(4)),
    "through float32": (lambda k: lambda x: sine(k)(x).astype(np.float32), normal(4)),
    "float32 inside": (smooth("single", in_single, np.cos), np.array([0.3, -0.5, 3.0])),
    "squares at 1e6": (lambda k: lambda x: np.sum(square(k)(x)), 1e6 + normal(50)),
    "squares at 1e100": (lambda k: lambda x: np.sum(square(k)(x)), 1e100 * normal(5)),
    "squares of all sizes": (lambda k: lambda x: np.sum(square(k)(x)), np.logspace(-9, 9, 19)),
    "steep": (steep, np.linspace(-3, 3, 13)),
    "steep, summed": (lambda k: lambda x: np.sum(steep(k)(x)), np.linspace(-10, 10, 2000)),
    "fast": (fast, normal(4)),
    "log at 1e-6": (log, np.array([1e-6, 2e-6])),
    "log at 1e-100": (log, 1e-100),
    "log of all sizes": (log, np.logspace(-30, 30, 5000)),
    "noisy tail": (softplus, np.linspace(-40, 40, 81)),
    "behind a kink": (lambda k: lambda x: sine(k)(np.abs(x)), np.array([0.0, 1, -2])),
    "before a kink": (lambda k: lambda x: an.relu(sine(k)(x)), np.array([0.0, 1, -2])),
    "near a kink": (lambda k: lambda x: an.relu(sine(k)(x)), np.array([1e-7, -1e-12, 1e-15])),
    "saturated": (smooth("flat", np.tanh, lambda x: 1 / np.cosh(x) ** 2), 12.0),
    "compiled": (lambda k: an.jit(sine(k)), normal(3)),
}


@pytest.mark.parametrize("name", SCALED)
def test_a_right_rule_passes(name):
    make, x = SCALED[name]
    assert "agrees" in str(gradcheck(make(1.0), x))


@pytest.mark.parametrize("factor", [1.001, 0.999, -1, 0, 1e9])
@pytest.mark.parametrize("name", SCALED)
def test_a_rule_off_by_a_factor_fails(name, factor):
    make, x = SCALED[name]
    with pytest.raises(GradientMismatch, match=r"(?s)input 0.*The rule of [a-z]+ for operand 0"):
        gradcheck(make(factor), x)


def test_a_failure_names_the_place_both_values_and_the_op():
    with pytest.raises(GradientMismatch) as failure:
        gradcheck(lambda a, b: np.sum(a * spoilt_at((1, 2), 1.5)(b)), 2.0, np.ones((3, 4)))
    assert "input 1 at index (1, 2) is 3 by backward, and 2 ±" in str(failure.value)
    assert "The rule of spoilt for operand 0 is wrong" in str(failure.value)


def test_a_transposed_rule_fails():
    matrix = normal(3, 3)
    with pytest.raises(GradientMismatch, match="rule of times"):
        gradcheck(an.Op("times", lambda x: matrix @ x, lambda g, out, x: matrix @ g), normal(3))


def test_a_faint_slope_counts_beside_a_large_one_of_the_same_element():
    with pytest.raises(GradientMismatch, match="is 0 by backward, and 1e-07"):
        gradcheck(an.Op("leak", lambda x: x + 1e-7 * x[::-1], lambda g, out, x: g), [1.0, 2.0])


@pytest.mark.parametrize(("op", "x"), [(an.tanh, 12.0), (an.sigmoid, 25.0), (an.exp, 709.7)])
def test_a_lone_point_at_the_limit_of_floats_is_decided(op, x):
    gradcheck(op, x)
    with pytest.raises(GradientMismatch, match="rule of spoilt"):
        gradcheck(lambda x: op(spoilt_at((), 1.001)(x)), x)


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (an.tanh, 15.0),
        (an.sigmoid, [30.0, 33]),
        (an.elu, -33.0),
        (an.arctan, 1e13),
        (lambda x: nn.cross_entropy(x, [0]), [[33.0, 0]]),
    ],
)
def test_a_saturated_op_passes(op, x):
    gradcheck(op, x, order=2)
    with pytest.raises(GradientMismatch, match="rule of spoilt"):
        gradcheck(lambda x: op(spoilt_at(..., 1.001)(x)), x)


@pytest.mark.parametrize("factor", [1.001, lambda x: x < 10, lambda x: 1 + (x > 10)])
def test_saturation_excuses_no_wrong_rule(factor):
    def slope(x):
        return (factor(x) if callable(factor) else factor) / np.cosh(x) ** 2

    with pytest.raises((GradientMismatch, Inconclusive), match="flat"):
        gradcheck(smooth("flat", np.tanh, slope)(1), 15.0)


def stuck_gate(tilt, factor):
    """Gives a gated value and a 1. The gate's tanh stands still from 18 to 20, as JAX's does."""

    def tanh(x):
        return np.where(abs(x) < 20, np.clip(np.tanh(x), -1 + 8e-16, 1 - 8e-16), np.sign(x))

    def cell(x, bias):
        return np.stack([(1 + tanh(x + bias)) * (4 + tilt * x), np.ones_like(x)])

    def for_bias(g, out, x, bias):
        return g[0] * factor * (1 - tanh(x + bias) ** 2) * (4 + tilt * x)

    def for_x(g, out, x, bias):
        return for_bias(g, out, x, bias) + g[0] * tilt * (1 + tanh(x + bias))

    return an.Op("cell", cell, for_x, for_bias)


@pytest.mark.parametrize("tilt", [0, 1e-15, 1e-10, 1e-4, 0.1, 1])
def test_a_gate_that_stands_still_beside_a_moving_factor_passes(tilt):
    gradcheck(stuck_gate(tilt, 1), 0.0, -19.0)
    with pytest.raises(GradientMismatch, match="rule of cell"):
        gradcheck(stuck_gate(tilt, 1.001), 0.0, -9.0)
    with pytest.raises((GradientMismatch, Inconclusive), match="cell"):
        gradcheck(stuck_gate(tilt, 1.001), 0.0, -19.0)


@pytest.mark.parametrize("x", [0.3, normal(3)])
@pytest.mark.parametrize("use", [lambda g: 1, np.abs, np.sign])
def test_a_rule_that_mistreats_g_fails(x, use):
    with pytest.raises(GradientMismatch, match="rule of deaf"):
        gradcheck(an.Op("deaf", np.exp, lambda g, out, x: use(g) * out), x)


@pytest.mark.parametrize("factor", [1.001, 0])
@pytest.mark.parametrize("size", [1, 1e-12])
def test_one_wrong_element_of_10_000_is_found(factor, size):
    sizes = np.where(np.arange(10_000) == 7321, size, 1)
    with pytest.raises(GradientMismatch, match=r"input 0 at index \(7321,\)"):
        gradcheck(lambda x: np.sum(np.tanh(spoilt_at(7321, factor)(x)) * sizes), normal(10_000))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_gradient_of_a_smooth_function_fails(bad):
    with pytest.raises(GradientMismatch, match=r"(?s)index \(2,\) is -?(nan|inf).*rule of spoilt"):
        gradcheck(lambda x: np.exp(spoilt_at(2, bad)(x)), normal(4))
    with pytest.raises(GradientMismatch, match="rule of sqrt"):
        gradcheck(lambda x: np.sqrt(x**4), 0.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * x.detach(),
        lambda x: np.sin(x.numpy()),
        lambda x: x + 1e-5 * x.detach(),
        lambda x: an.relu(x) + x.detach() ** 2,
        lambda x: np.where(x > 1.5, x.detach(), x),
        lambda x: np.where(x > 1.5, (y := an.relu(x)).detach(), y),
        lambda x: np.where(x > 1.5, (y := np.maximum(x, -1)).detach(), y),
    ],
)
def test_a_cut_graph_fails(f):
    with pytest.raises(GradientMismatch, match="detach"):
        gradcheck(f, np.array([0.0, 1, 2]))


def test_a_missing_rule_fails():
    with pytest.raises(GradientMismatch, match="rule of times for operand 1 is None"):
        gradcheck(an.Op("times", np.multiply, lambda g, out, a, b: g * b, None), 2.0, 3.0)


def test_a_rule_that_is_right_for_all_that_f_gives_it_passes():
    lower = an.Op("lower", lambda a: a[1, 0], lambda g, out, a: g * (1 - np.eye(2)) / 2)
    gradcheck(lambda a: lower(a + a.T), normal(2, 2))
    with pytest.raises(GradientMismatch):
        gradcheck(lower, normal(2, 2))


def test_a_rule_may_refuse_a_g_that_f_never_sends():
    gradcheck(trials.null_space, normal(3, 1))


middle = an.Op(
    "middle", np.median, lambda g, out, x: g * (np.arange(3) == np.argsort(x, kind="stable")[1])
)


@pytest.mark.parametrize(
    ("f", "x", "kinks"),
    [
        (an.relu, 0.0, {"relu": 1}),
        (np.abs, [0.0, 1, 0], {"absolute": 2}),
        (an.relu, np.zeros(5000), {"relu": 5000}),
        (lambda x: an.relu(x) - 2 * an.relu(-x), 0.0, {"relu": 2}),
        (lambda x: 1e-9 * an.relu(x - 1e6), [1e6, 2e6], {"relu": 1}),
        (relu_with(0.5), [0.0, 1], {"ramp": 1}),
        (relu_with(1), [0.0, 1], {"ramp": 1}),
        (maximum_with(lambda tied: tied / tied.sum()), [2.0, 2, 2, 1], {"top": 1}),
        (maximum_with(lambda tied: tied / tied.sum()), np.full(300, 1e9), {"top": 1}),
        (maximum_with(lambda tied: tied & (np.cumsum(tied) == 1)), [2.0, 2, 2], {"top": 1}),
        (middle, [1.0, 1, 1], {"middle": 1}),
        (lambda x: x * (x > 0), [0.0, 1], {"f": 1}),
        (lambda x: np.minimum(x, x)[1:], [0.4, 1.5, 1.8], {"minimum": 2}),
        (an.relu, [1.0, -1], {}),
    ],
)
def test_kinks_pass_and_are_reported(f, x, kinks):
    report = gradcheck(f, x)
    assert report.kinks == kinks
    assert ("kink" in str(report)) == bool(kinks)


@pytest.mark.parametrize(
    ("op", "x"),
    [
        (relu_with(1.001), [0.0, 1]),
        (relu_with(-0.001), np.zeros(100)),
        (relu_with(np.nan), 0.0),
        (relu_with(5 * (np.arange(1000) == 77)), np.zeros(1000)),
        (maximum_with(lambda tied: tied), [2.0, 2, 2]),
        (maximum_with(lambda tied: tied * (tied.sum() == 1)), [2.0, 2, 1]),
        (an.Op("l1", lambda x: abs(x).sum(), lambda g, out, x: g * np.sign(x) * 1.001), [0.0, 1]),
        (an.Op("size", np.abs, lambda g, out, x: g * np.sign(x) * (x != 1)), [0.0, 1]),
        (an.Op("l1", lambda x: abs(x).sum(), lambda g, out, x: g * np.sign(x) * (x != 1)), [0, 1]),
        (an.Op("same", lambda x: x * 1, lambda g, out, x: g * (x != 0)), 0.0),
        (an.Op("same", lambda x: x * 1, lambda g, out, x: g * (x > 0)), 0.0),
        (an.Op("same", lambda x: x * 1, lambda g, out, x: g * (x < 0)), 0.0),
    ],
)
def test_a_kink_excuses_only_slopes_between_its_sides(op, x):
    with pytest.raises(GradientMismatch, match=f"rule of {op.name}"):
        gradcheck(op, x)


@pytest.mark.parametrize(
    ("f", "x", "reason"),
    [
        (sine(offset=1e15), 1.0, "sine rounds"),
        (sine(1.001, offset=1e15), 1.0, "sine rounds"),
        (sine(0, offset=1e20), 1.0, "sine rounds"),
        (sine(1.001, size=1e-15, offset=1), 1.0, "sine rounds"),
        (lambda x: 1e20 + x.detach(), 1.0, "off the graph"),
        (lambda x: 1e9 + 1e-9 * x * x.detach(), 1.0, "off the graph"),
        (lambda x: x + (x > 0), 0.0, "jumps"),
        (lambda x: an.relu(x) + (x > 0), 0.0, "jumps"),
        (np.sin, 1e17, "cannot decide"),
        (np.sqrt, 0.0, "no finite slope"),
        (np.log, -1.0, "NaN or inf"),
        (lambda x: x * np.random.default_rng().normal(), 1.0, "different results"),
    ],
)
def test_what_the_numbers_cannot_decide_is_not_a_pass(f, x, reason):
    with pytest.raises(Inconclusive, match=reason):
        gradcheck(f, x)


def test_a_gradient_that_is_only_rounding_passes():
    x = np.array([[0.84281], [1.44428], [1.81209]])
    gradcheck(lambda x: np.var(np.ones(3) * x, -1), x)
    gradcheck(lambda x: np.var(np.sum(x / x * (x / x), -1) * x, -1), x)
    gradcheck(np.corrcoef, normal(3))


def test_chaos_is_left_to_the_check_of_each_op():
    def logistic(x):
        return functools.reduce(lambda x, _: 3.9 * x * (1 - x), range(80), x)

    assert gradcheck(logistic, 0.3).by_ops == 1


def test_neither_verdict_catches_the_other():
    assert GradientMismatch.__bases__ == Inconclusive.__bases__ == (AssertionError,)


@pytest.mark.parametrize("f", [np.tanh, an.sigmoid, lambda x: x - x, lambda x: 0 * x + 5])
def test_saturated_and_constant_functions_pass(f):
    gradcheck(f, [-1000.0, -40, -15, 0.5, 15, 40, 1000])
    gradcheck(f, [-1000.0, 1000])


@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_a_minimum_or_maximum_passes(size):
    gradcheck(lambda x: size * np.cos(x), np.pi)
    gradcheck(lambda x: size * (5 + np.sum((x - 0.1 - 0.2) ** 2)), np.full(3, 0.3))


def test_second_and_third_derivatives():
    assert "order 3" in str(
        gradcheck(lambda a, b: np.tanh(a @ b), normal(2, 3), normal(3), order=3)
    )
    assert gradcheck(lambda x: an.relu(x) * x, [0.0, 1, -1], order=2).kinks == {"relu": 1}


def frozen(x):
    return x.detach() if isinstance(x, an.Tensor) else x


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g * 3 * frozen(x) ** 2,
        lambda g, out, x: g * 3 * x * (0.999 * x + 0.001 * frozen(x)),
        lambda g, out, x: frozen(g) * 3 * x**2,
        lambda g, out, x: g * 3 * square(1.001)(x),
    ],
)
def test_a_wrong_second_derivative_fails_at_order_2_only(rule):
    cube = an.Op("cube", lambda x: x**3, rule)
    gradcheck(cube, normal(3))
    with pytest.raises(GradientMismatch, match=r"(?s)order 2.*rules of cube"):
        gradcheck(cube, normal(3), order=2)


def test_integer_inputs_structures_and_several_outputs():
    def f(parts, rows, mode, op):
        return {"picked": parts["table"][rows], "rest": (op(parts["more"][1]), rows, None)}

    parts = {"table": normal(3, 2), "more": [normal(2), an.Tensor(normal(3))]}
    report = gradcheck(f, parts, np.array([0, 2, 0]), "text", sine())
    assert (len(report.checked), report.constants) == (3, ["input 1"])
    with pytest.raises(GradientMismatch, match=r"output 1 at .* input 0\['more'\]\[1\]"):
        gradcheck(f, parts, [0, 2, 0], "text", sine(1.001))


def test_targets_that_cannot_move_stay_constant():
    targets = np.array([0.0, 1, 1])
    assert gradcheck(nn.cross_entropy, normal(3, 2), targets).constants == ["input 1"]
    loss = nn.binary_cross_entropy_with_logits
    assert gradcheck(loss, normal(3), targets, order=2).constants == ["input 1"]
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(lambda x, y: loss(x, y) + sine(1.001)(y), normal(3), targets)


def test_one_tensor_given_twice_and_a_captured_result():
    w = an.Parameter([1.0, 2.0])
    doubled = 2 * w
    assert len(gradcheck(lambda a, b: a * b * w * doubled, w, w).checked) == 1
    np.sum(doubled).backward()
    assert w.grad.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gradcheck(np.exp, 1.0, order=0), "order is"),
        (lambda: gradcheck(lambda: 1.0), "nothing to check"),
        (lambda: gradcheck(lambda x: None, 1.0), "returned nothing"),
    ],
)
def test_a_check_of_nothing_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def network(*middle):
    layers = [nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.3), *middle]
    return nn.Sequential(*layers, nn.Linear(6, 3))


def state_of(model):
    tensors = [*model.parameters(), *model.buffers()]
    grads = [None if t.grad is None else t.grad.tolist() for t in tensors]
    legacy = np.random.get_state()[1].tolist(), np.random.get_state()[2]  # noqa: NPY002
    generators = an.ops.random.get_state(), legacy, random.getstate()
    return [(t.dtype, t.tolist(), t.requires_grad) for t in tensors], grads, generators


@pytest.mark.parametrize("wrap", [lambda f: f, an.jit])
@pytest.mark.parametrize("is_training", [True, False])
def test_a_model_passes_and_is_left_as_it_was(wrap, is_training):
    model, x, labels = network().train(is_training), normal(8, 4), np.arange(8) % 3
    model[0].bias.requires_grad = False
    loss = wrap(lambda x, labels: nn.cross_entropy(model(x), labels))
    loss(x, labels).backward()
    before = state_of(model)
    with an.no_grad():
        report = gradcheck(loss, x.astype(np.float32), labels)
    assert state_of(model) == before
    assert [name.split()[0] for name, _ in report.checked] == 5 * ["parameter"] + ["input"]
    assert ("parameter 4.weight", (3, 6)) in report.checked
    assert loss(x, labels).dtype == np.float32


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_all_is_put_back_when_f_raises(calls):
    model, count = network(), iter(range(1, 100))
    optimiser = an.optim.Adam(model.parameters())

    def step(x):
        np.sum(model(x) * np.random.rand() * random.random()).backward()  # noqa: NPY002
        optimiser.step()
        if next(count) == calls:
            raise KeyError
        return model(x)

    before = state_of(model)
    with pytest.raises(KeyError):
        gradcheck(step, normal(8, 4))
    assert state_of(model) == before
    assert "__getattribute__" not in vars(an.Tensor)


def test_threads_may_check_one_model():
    model, reports = network(), []
    before, together = state_of(model), threading.Barrier(3)

    def check():
        together.wait()
        reports.append(gradcheck(model, normal(8, 4)))

    threads = [threading.Thread(target=check) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(reports), state_of(model)) == (3, before)


@pytest.mark.parametrize("wrap", [lambda f: f, an.jit])
def test_the_padding_row_of_an_embedding_is_held(wrap):
    layer, words = nn.Embedding(4, 2, padding_idx=1), np.array([0, 1, 1, 3])
    tied = wrap(lambda words: np.tanh(layer(words) @ layer.weight.T))
    assert "padding row of parameter weight" in str(gradcheck(tied, words))
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(lambda: sine(1.001)(tied(words)))


@pytest.mark.parametrize("words", [[0, 1, 1, 3], 1])
@pytest.mark.parametrize("table", [lambda w: w, lambda w: w / np.linalg.norm(w, axis=1)[:, None]])
def test_so_is_that_of_the_function(words, table):
    def f(weight, op=np.sin):
        return op(nn.embedding(words, table(weight), padding_idx=1)) + op(weight[0])

    assert gradcheck(f, normal(4, 2), order=2).constants == ["the padding row of input 0"]
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(f, normal(4, 2), sine(1.001))


def test_a_users_module_keeps_its_plain_state():
    class Noisy(nn.Module):
        def __init__(self):
            self.calls, self.mean, self.generator = 0, np.zeros(3), np.random.default_rng(0)

        def forward(self, x):
            self.calls, self.latest = self.calls + 1, x
            self.mean += x.numpy()
            return x * self.calls * self.generator.normal() * np.random.rand()  # noqa: NPY002

    module = Noisy()
    gradcheck(module, normal(3))
    assert (module.calls, module.mean.any(), hasattr(module, "latest")) == (0, False, False)
    assert module.generator.normal() == np.random.default_rng(0).normal()


def test_a_fault_is_found_through_layers():
    model = network(sine(1.001))
    before = state_of(model)
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(model, normal(8, 4))
    assert state_of(model) == before


def test_a_deep_network_with_vanishing_gradients():
    model = nn.MLP([4] * 30, "sigmoid")
    gradcheck(model, normal(3, 4))
    with pytest.raises(GradientMismatch, match="rule of sine"):
        gradcheck(lambda x: model(sine(1.001)(x)), normal(3, 4))


def test_a_quarter_of_a_million_parameters_with_a_fault_in_one():
    model, x, labels = nn.MLP([500, 500, 10]), normal(8, 500), np.arange(8)

    def loss(factor):
        weight = spoilt_at((417, 333), factor)(model[0].weight)
        return nn.cross_entropy(model[1:](nn.linear(x, weight, model[0].bias)), labels)

    gradcheck(lambda: loss(1))
    with pytest.raises(GradientMismatch, match=r"0.weight at index \(417, 333\)"):
        gradcheck(lambda: loss(1.001))


def test_only_the_strategies_need_hypothesis():
    code = (
        "import sys; sys.modules['hypothesis'] = None\n"
        "import autonn as an\n"
        "from autonn.testing import *\n"
        "print(gradcheck(an.tanh, 1.0))\n"
        "check_op(an.tanh)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "agrees" in run.stdout
    assert "pip install hypothesis" in run.stderr


def test_a_users_own_detached_choice_is_not_taken_for_a_padding_row():
    def f(x):
        rest = x[1:]
        return np.where([True, False], rest.detach(), rest)

    with pytest.raises(an.testing.GradientMismatch):
        an.testing.gradcheck(f, np.array([1.0, 2.0, 3.0]))
