"""What a compiled function returns, and the steps that it leaves to NumPy."""

import collections
import gc
import itertools
import math
import tracemalloc
import weakref

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor, nn
from autonn.compiler.kernels.machine import native
from autonn.core.node import history
from autonn.core.tensor import node_of

Pair = collections.namedtuple("Pair", "first second")


def test_results_have_the_types_of_the_plain_function():
    w = Parameter([1.0, 2.0])

    def function(batch, scale=1):
        x = batch["x"][0]
        return {
            "pair": Pair(x * scale, x.sum()),
            "rest": [w, w * x, Tensor(x), None, np.ones(1), x.shape],
        }

    compiled = an.jit(function)
    for values in ([1.0, 2.0], [3.0, 4.0]):
        found, expected = (f({"x": [np.array(values)]}, scale=2) for f in (compiled, function))
        assert repr(found) == repr(expected)
        assert found["rest"][0] is w
        found["pair"].first[:] = found["rest"][4][:] = 0  # they are the caller's own


def test_backward_from_outside_reaches_parameters_and_earlier_graphs():
    model, start = nn.MLP([2, 3, 2], "tanh", dtype=np.float64), Parameter([1.0, 2.0])

    def gradients(f):
        model.zero_grad()
        start.grad = None
        f(f(f(start * 2))[[1, 1]]).sum().backward()
        return np.concatenate([p.grad.numpy().ravel() for p in (start, *model.parameters())])

    compiled = an.jit(model)
    for _ in range(3):
        np.testing.assert_allclose(gradients(compiled), gradients(model), 1e-12)


def test_the_graph_of_a_result_is_a_snapshot_and_can_be_drawn():
    w, x, index = Parameter([1.0, 2.0], name="w"), np.array([3.0, 4.0]), np.array([1, 1])

    def function(x, index):
        return (w * x).named("product")[index].sum()

    result, picture = an.jit(function)(x, index), an.draw(function(x, index))
    x[:], index[:] = 0, 0
    result.backward()
    assert w.grad.tolist() == [0, 8]
    assert an.draw(result).source == picture.source


def test_no_grad_outside_is_followed():
    compiled, w = an.jit(lambda w: w * 2), Parameter(1.0)
    assert compiled(w).requires_grad
    with an.no_grad():
        assert not compiled(w).requires_grad


def test_a_custom_op_in_plain_numpy_becomes_machine_code():
    softplus = an.Op(
        "softplus", lambda x: np.log(1 + np.exp(x)), lambda g, out, x: g * an.sigmoid(x)
    )
    compiled, x = an.jit(lambda x: softplus(x).backward()), Parameter(0.0)
    compiled(x)
    assert x.grad.item() == 0.5
    assert "NumPy: none" in compiled.report()


def test_an_op_that_cannot_be_traced_runs_between_kernels():
    op = an.Op(
        "branchy",
        lambda x: math.sin(x) if x > 0 else float(x),
        lambda g, out, x: g * (math.cos(x) if x > 0 else 1),
    )

    def function(x):
        y = op(x * 2) * 3
        y.backward()
        return y

    compiled = an.jit(function)
    for value in (1.0, -1.0, 2.0):
        ours, theirs = Parameter(value), Parameter(value)
        assert (compiled(ours).item(), ours.grad.item()) == (
            function(theirs).item(),
            theirs.grad.item(),
        )
    assert "traced once" in compiled.report()
    assert "NumPy: branchy, the gradient of branchy" in compiled.report()


def test_any_numpy_function_works_on_arrays():
    def function(x):
        assert isinstance(x, np.ndarray)
        values, vectors = np.linalg.eigh(x @ x.T)
        total = np.zeros_like(x)
        total[0] = np.sort(np.concatenate([values, x[0]]))[::2]
        total += np.sum(x, where=x > 0.5) + x.argmax() + x.astype(np.float16).max()
        return total * abs(vectors), np.flip(x)

    compiled = an.jit(function)
    inputs = [an.rand(3, 3).numpy() for _ in range(3)]
    for found, x in zip([compiled(x) for x in inputs], inputs, strict=True):
        np.testing.assert_allclose(found, function(x), 1e-9)
    assert "eigh" in compiled.report()


def test_names_never_become_code():
    name = '"); raise SystemExit #\n@x = {0}'
    op, table = an.Op(name, lambda x: np.asarray(x), None), {name: 2.0}
    compiled = an.jit(lambda **kw: {name: op(kw[name] * table[name]).named(name)})
    assert compiled(**{name: Parameter(1.0)})[name].name == name


def test_repeated_steps_compile_in_reasonable_size():
    w = Parameter(np.eye(3) * 0.9)

    def function(x):
        for _ in range(1000):
            x = np.tanh(x @ w) + 0.1
        x.sum().backward()
        return w.grad.numpy()

    found, w.grad = an.jit(function)(np.ones((2, 3))), None
    np.testing.assert_allclose(found, function(np.ones((2, 3))), 1e-10)


def test_an_op_may_leave_something_for_its_rule():
    def exponential(x):
        saved = {}

        def forward(x):
            saved["out"] = np.float64(math.exp(x))
            return saved["out"]

        return an.Op("exponential", forward, lambda g, out, x: g * saved["out"])(x)

    compiled = an.jit(lambda x: exponential(x).backward(), on_fallback=lambda message: None)
    for x in (Parameter(0.0), Parameter(1.0)):
        compiled(x)
        assert x.grad.item() == math.exp(x.item())


def test_code_is_freed_safely_by_the_cycle_collector():
    for size in range(1, 6):
        cycle = [an.jit(lambda x: x + 1)]
        cycle.append(cycle)
        assert cycle[0](np.zeros(size)).sum() == size
        native.load.cache_clear()
        del cycle
        gc.collect()


def test_a_program_holds_neither_the_first_batch_nor_itself():
    w, x = Parameter([1.0, 2.0]), np.ones(2)
    opt = an.optim.SGD([w])
    compiled = an.jit(
        lambda x: [opt.zero_grad(), loss := (w * x).sum(), loss.backward(), opt.step()][1]
    )
    compiled(x)
    batch, program = weakref.ref(x), weakref.ref(compiled.programs.latest)
    del x
    assert batch() is None
    compiled = None
    gc.collect()
    assert program() is None


def test_the_results_of_a_training_step_share_the_nodes_that_they_have_in_common():
    w = Parameter(0.5)

    def step(x):
        states = list(itertools.accumulate(x, lambda state, row: np.tanh(state * w + row)))
        outputs = [state * 2 for state in states]
        sum(outputs).backward()
        return outputs

    found, expected = (sum(f(np.ones(600))) for f in (an.jit(step), step))
    assert (
        len(history(node_of(found))) - len(history(node_of(expected))) < 600
    )  # w has a leaf per use
    assert an.gradients(found, w)[0].item() == pytest.approx(an.gradients(expected, w)[0].item())


@pytest.mark.parametrize(
    "views",
    [
        lambda x: ((a := np.arange(4.0))[:2], a[::-1]),
        lambda x: (a := np.ones((2, 3), order="F"), a[1], a.T.ravel()),
        lambda x: (a := x.T * 2, a.T.ravel(), a.ravel()),
    ],
    ids=["constant", "constant in Fortran order", "traced in Fortran order"],
)
def test_results_share_memory_as_without_jit(views):
    compiled = an.jit(views)
    for factor in (1, 2, 3):
        x = factor * np.arange(6.0).reshape(2, 3)
        found, expected = compiled(x), views(x)
        for results in (found, expected):
            results[0][...] += 100
        assert [part.tolist() for part in found] == [part.tolist() for part in expected]


def training_step(sizes, does_step=True, **options):
    model = nn.MLP(sizes)
    opt, x = an.optim.SGD(model.parameters()), np.ones((32, sizes[0]), "f")

    @an.jit(strict=True)
    def step(x):
        opt.zero_grad()
        loss = model(x).mean()
        loss.backward(**options)
        if does_step:
            opt.step()
        return loss

    return lambda: (step(x), does_step or opt.step())[0], model


@pytest.mark.parametrize("does_step", [True, False])
@pytest.mark.parametrize("keep", [lambda kept, loss: [*kept, loss], lambda kept, x: [kept[0] + x]])
def test_keeping_losses_keeps_no_weights(keep, does_step):
    step, _ = training_step([784, 256, 10], does_step)
    kept = [step()]
    tracemalloc.start()
    for _ in range(200):
        kept = keep(kept, step())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # the weights of all steps take 160 MB


@pytest.mark.parametrize("sizes", [[2, 2], [300, 300]], ids=["small", "large"])
@pytest.mark.parametrize("is_drawn", [False, True])
def test_a_graph_is_released_two_steps_later(sizes, is_drawn):
    step, model = training_step(sizes)
    first = step()
    expected = an.gradients(first, model.parameters())[0] if is_drawn else model[0].weight.grad
    second = step()
    np.testing.assert_allclose(an.gradients(second, model.parameters())[0], expected, 1e-5)
    value, _ = first.item(), step()
    assert (first * 1).item() == value
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        first.backward()
    second.backward()


def test_retain_graph_keeps_it():
    step, model = training_step([2, 2], retain_graph=True)
    first, *_ = [step() for _ in range(5)]
    assert an.gradients(first, model.parameters())[1].tolist() == [0.5, 0.5]


def test_a_graph_whose_weights_are_not_stepped_is_kept():
    w = Parameter(np.ones(100_000))
    step = an.jit(lambda x: [loss := (w * x).sum(), loss.backward()][0], strict=True)
    first, *_ = [step(np.array(i + 1.0)) for i in range(6)]
    assert an.gradients(first, [w])[0].numpy()[0] == 1


def test_a_large_result_is_the_callers_own():
    compiled = an.jit(lambda x: (y := x * 2, Tensor(y), y + 0), strict=True)
    results = [compiled(np.full(2000, i * 1.0)) for i in range(4)]
    results[0][0][:] = results[1][2][:] = -1
    assert [[part[0] for part in map(np.asarray, parts)] for parts in results] == [
        [-1, 0, 0], [2, 2, -1], [4, 4, 4], [6, 6, 6],
    ]  # fmt: skip
