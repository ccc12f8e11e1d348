"""What a compiled function returns, and the steps that it leaves to NumPy."""

import collections
import gc
import itertools
import math
import weakref

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor, TraceError, nn
from autonn.compiler.kernels import native
from autonn.core.node import history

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


def test_a_graph_that_is_out_of_reach_is_an_error_and_not_a_zero():
    w = Parameter(1.0)

    @an.jit
    def step(x):
        loss = w * x
        loss.backward()
        return loss

    step(np.array(2.0))
    with pytest.raises(TraceError, match="recorded outside"):
        step(w * 2)
    assert w.grad.item() == 2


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

    compiled = an.jit(lambda x: exponential(x).backward())
    for x in (Parameter(0.0), Parameter(1.0)):
        compiled(x)
        assert x.grad.item() == math.exp(x.item())
    with pytest.raises(TraceError, match="Define the op outside"):
        an.jit(exponential)(x)


def test_code_is_freed_safely_by_the_cycle_collector():
    for size in range(1, 6):
        cycle = [an.jit(lambda x: x + 1)]
        cycle.append(cycle)
        assert cycle[0](np.zeros(size)).sum() == size
        native.load.cache_clear()
        del cycle
        gc.collect()


def test_an_endless_loop_is_refused(monkeypatch):
    def endless(x):
        while True:
            x = x + 1

    monkeypatch.setattr("autonn.compiler.tracing.trace.LONGEST_TRACE", 500)
    with pytest.raises(TraceError, match="passed 500 ops"):
        an.jit(endless)(np.ones(2))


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
    assert len(history(found._node)) - len(history(expected._node)) < 600  # w has a leaf per use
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


def test_an_array_cannot_change_while_a_library_holds_a_view_of_it():
    def windows(x, is_kept):
        a = np.zeros(4)
        view = np.lib.stride_tricks.as_strided(a[1:], (2,), (16,))[:1]
        view = view if is_kept else view.copy()
        a[1] = x[0]
        return view + a

    assert an.jit(windows)(np.ones(1), False).tolist() == [0, 1, 0, 0]
    with pytest.raises(an.TraceError, match="holds a view"):
        an.jit(windows)(np.ones(1), True)
