import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autonn as an
from autonn import Parameter, Tensor
from autonn.transforms.jacobians import CHUNK

X = np.array([0.5, -1.0, 2.0])


def test_nested_derivatives_do_not_mix():
    assert an.grad(lambda x: x * an.grad(lambda y: x + y)(1))(5) == 1
    assert an.grad(lambda x: an.grad(lambda y: x * y * y)(x))(3.0) == 12
    assert an.grad(lambda x: x * an.grad(lambda y: x * y * y)(1.0))(3.0) == 12


def test_results_are_plain_arrays_that_the_caller_owns():
    value, (first, second) = an.value_and_grad(lambda a, b: np.sum(a + b), (0, 1))(X, Tensor(X))
    assert (type(value), type(first), type(second)) == (np.float64, np.ndarray, np.ndarray)
    first += 1
    assert second.tolist() == [1, 1, 1]
    assert an.grad(np.sum)(X.astype("f4")).dtype == np.float32


def test_trees_of_arguments():
    def f(p, unused):
        return p["w"] @ X + p["rest"][0] * p["rest"][1]

    found, unused = an.grad(f, (0, -1))({"w": X, "rest": (2, 3.0)}, [X])
    assert (found["w"].tolist(), found["rest"], unused[0].tolist()) == (X.tolist(), (3, 2), [0] * 3)


def test_a_result_that_depends_on_a_parameter_stays_on_the_graph():
    w = Parameter(3.0)
    slope = an.grad(lambda x: w * x * x)
    slope(2.0).backward()
    assert w.grad.item() == 4
    assert type(an.grad(lambda x: w + x * x)(2.0)) is np.float64
    assert an.grad(lambda x: x**3)(w).requires_grad
    with an.no_grad():
        assert type(slope(2.0)) is type(an.grad(slope)(w)) is np.float64
        assert an.grad(slope)(w) == 6


def test_the_function_may_change_its_argument():
    def f(x):
        x[0] = 0
        x *= x
        return x.sum()

    x = X.copy()
    assert (an.grad(f)(x).tolist(), x.tolist()) == ([0, -2, 4], X.tolist())


@pytest.mark.parametrize("rows", [2, 40], ids=["by rows", "by columns"])
@pytest.mark.parametrize("wrap", [lambda f: f, an.jit], ids=["eager", "compiled"])
def test_a_jacobian_has_the_output_axes_first(rows, wrap):
    a = np.random.default_rng(0).normal(size=(rows, 2, 3))
    for_x, for_c = wrap(an.jacobian(lambda x, c: c * np.sin(a @ x), (0, 1)))(X, np.float64(2))
    assert_allclose(for_x, 2 * np.cos(a @ X)[..., None] * a, strict=True)
    assert_allclose(for_c, np.sin(a @ X), strict=True)


def test_jacobians_nest():
    third = an.jacobian(an.hessian(lambda x: np.sum(x**3)))(X)
    assert_allclose(third, 6 * np.einsum("ij,jk->ijk", np.eye(3), np.eye(3)))
    assert_allclose(an.grad(lambda x: an.jacobian(lambda y: y * np.ones(20) * x)(x).sum())(2.0), 20)
    (xx, xy), (yx, yy) = an.hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0)
    assert (xx, xy, yx, yy) == (6, 4, 4, 0)
    assert an.hessian(np.sum)(X).tolist() == np.zeros((3, 3)).tolist()
    assert an.jacobian(np.sin)(np.ones(0)).shape == (0, 0)


@pytest.mark.parametrize("size", [600, 3000])
def test_a_jacobian_takes_its_own_memory_and_that_of_a_few_chunks(size):
    tracemalloc.start()
    result = an.jacobian(np.cumsum)(np.ones(size))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 4 * CHUNK


@pytest.mark.parametrize("transform", [an.jacobian, an.hessian])
def test_a_huge_jacobian_is_refused(transform):
    with pytest.raises(MemoryError, match=r"GiB.*vjp.*jvp"):
        transform(np.sin)(np.ones(10**6))


def test_vjp_and_jvp_are_the_jacobians_products():
    def f(x, c):
        return {"a": np.cumsum(x * c), "b": np.prod(x)}

    jacobian, v = an.jacobian(f)(X, 2.0), np.array([1.0, 2, 3])
    out, pullback = an.vjp(f, X, 2.0)
    assert_allclose(out["a"], f(X, 2)["a"])
    assert_allclose(pullback({"b": 5, "a": v})[0], v @ jacobian["a"] + 5 * jacobian["b"])
    _, tangent = an.jvp(f, (X, 2.0), (v, 0))
    assert_allclose([*tangent["a"], tangent["b"]], [*jacobian["a"] @ v, jacobian["b"] @ v])


def test_seeds_are_differentiable():
    _, pullback = an.vjp(np.square, X)
    assert_allclose(an.grad(lambda v: pullback(v)[0].sum())(X), 2 * X)
    assert_allclose(an.grad(lambda v: an.jvp(np.square, (X,), (v,))[1].sum())(X), 2 * X)
    assert an.jvp(lambda x: an.jvp(np.sin, (x,), (1,))[1], (0.5,), (1,))[1] == -np.sin(0.5)


def test_gradients_of_any_tensors_touch_no_grad():
    x, unused = Parameter(2.0), Parameter([1.0])
    y = (x * x).named("y")
    found = an.gradients(y * y, [y, x, unused], seed=2)
    assert [each.tolist() for each in found] == [16, 64, [0]]
    assert x.grad is y.grad is None
    assert not found[0].requires_grad


def test_gradients_follow_a_leaf_that_has_changed_since():
    x = Parameter(2.0)
    y = x * x
    x.assign(5)
    assert an.gradients(y + x, x)[0].item() == 5


def test_a_constant_gradient_can_be_differentiated():
    x = Parameter(2.0)
    [slope] = an.gradients(3 * x, [x], create_graph=True)
    assert an.gradients(slope, [x])[0].item() == 0


def test_only_what_leads_to_the_inputs_is_visited():
    broken = an.Op("broken", np.sin, lambda g, out, x: 1 / 0)
    x, w = Parameter(2.0), Parameter(1.0)
    assert an.gradients(x * broken(w), [x])[0].item() == np.sin(1)


def test_a_rule_that_edits_its_gradient_harms_no_other():
    def rule(g, out, x):
        g *= 2
        return g

    double = an.Op("double", lambda x: 2 * x, rule)
    assert an.grad(an.grad(lambda x: (x + double(x)) ** 2))(1.0) == 18


def test_a_rule_that_needs_arrays_gives_first_derivatives_and_explains_the_rest():
    wave = an.Op("wave", np.sin, lambda g, out, x: np.asarray(g) * np.cos(np.asarray(x)))
    assert_allclose(an.jacobian(lambda x: wave(x * np.ones(9)))(0.0), 1)
    with pytest.raises(TypeError, match="The rules of wave were given tensors"):
        an.grad(an.grad(wave))(1.0)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: an.grad(np.sin)(X), ValueError, r"\(3,\).*jacobian"),
        (lambda: an.grad(lambda x: (x, x))(1.0), ValueError, "one number"),
        (lambda: an.grad(lambda x: None)(1.0), TypeError, "returned None"),
        (lambda: an.grad(np.sin)([None]), TypeError, "by a NoneType"),
        (lambda: an.grad(np.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: an.jvp(np.sin, X, X), TypeError, "tuples"),
        (lambda: an.jvp(np.sin, (X,), (1.0,)), ValueError, "tangent has shape"),
        (lambda: an.vjp(lambda x: (x, x), X)[1](X), ValueError, "nested like"),
        (lambda: an.gradients(Parameter(1.0), [Tensor(1.0)]), RuntimeError, "An input does not"),
        (lambda: an.gradients((x := Parameter(X)).sum(), [x[0]]), ValueError, "after the output"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_overlapping_slices_are_not_all_held_at_once():
    x = Parameter(np.ones(20_000))
    total = sum(x[lag:] @ x[:-lag] for lag in range(1, 200))
    tracemalloc.start()
    total.backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x.nbytes
    assert x.grad[[0, 10_000]].tolist() == [199, 398]


def test_only_the_rows_with_nan_are_done_again():
    calls = []
    counted = an.Op("counted", lambda x: x * 1, lambda g, out, x: calls.append(1) or g)
    with np.errstate(divide="ignore"):
        found = an.jacobian(lambda p: (np.arange(100.0) / counted(p)[0]) ** p[1])(X[::-2])
    assert (found.shape, len(calls)) == ((100, 2), 2)


@pytest.mark.parametrize("copies", [1, 30], ids=["by rows", "by columns"])
@pytest.mark.parametrize("wrap", [lambda f: f, an.jit, an.vmap], ids=["eager", "jit", "vmap"])
def test_an_infinite_slope_stays_in_its_own_entry(copies, wrap):
    x = np.array([0.0, 4.0])
    with np.errstate(divide="ignore"):
        found = wrap(an.jacobian(lambda x: np.tile(np.sqrt(x), copies)))(
            x[None] if wrap is an.vmap else x
        )
    assert found.reshape(-1, 2).tolist() == [[np.inf, 0], [0, 0.25]] * copies


@pytest.mark.parametrize("rows", [5, 40], ids=["by rows", "by columns"])
def test_chunks_change_nothing(rows, monkeypatch):
    a = np.random.default_rng(0).normal(size=(rows, 7))
    x, jacobian = np.linspace(0, 1, 7), an.jacobian(lambda x: np.sin(a @ x))

    def all_ways():
        fast = an.jit(jacobian, strict=True)
        return jacobian(x), fast(x), fast(x + 1), an.grad(lambda x: jacobian(x).sum())(x)

    whole = all_ways()
    for rows_in_a_chunk in (2, 1 / 8):  # eagerly, and with the larger chunks of jit
        chunk = int(rows_in_a_chunk * 8 * max(rows, 7))
        monkeypatch.setattr("autonn.transforms.jacobians.CHUNK", chunk)
        for found, expected in zip(all_ways(), whole, strict=True):
            assert_allclose(found, expected)


def test_a_jacobian_by_the_parts_of_its_argument():
    t = np.linspace(0, 1, 30)

    def curve(p):
        return p[0] * np.exp(p[1] * t) + np.sin(t[:, None] * p[2:]).sum(1) + p[0]

    def by_hand(p):
        rise = np.exp(p[1] * t)
        return np.column_stack([rise + 1, p[0] * t * rise, t[:, None] * np.cos(t[:, None] * p[2:])])

    p = np.array([2.0, -1.0, 0.5, 3.0])
    assert_allclose(an.jacobian(curve)(p), by_hand(p))
    assert_allclose(an.jacobian(an.jacobian(curve))(p), an.jacobian(by_hand)(p))
