"""Slices, transposes and reshapes act as NumPy's views."""

import operator
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autonn as an
from autonn import Parameter, Tensor, optim
from autonn.core.helpers import collector_paused


def rows_divided(x):
    y = x * 1
    for row in y:
        row /= 4
    return y.sum()


def inner_raised(x):
    u = x * 1
    inner = u[1:-1]
    inner += 1
    return u.sum()


def unpacked(x):
    s = x * 1
    a, b = s
    b -= a
    return s.sum()


def read_after_the_base_changed(x):
    y = x * 1
    head = y[:1]
    y *= 3
    return head.sum()


def item_of_a_row(x):
    y = x * 1
    y[0][1] = 5
    return y.sum()


def through_flat(x):
    y = x.T * 1
    y.flat[1:] = x[0]
    first = y.flat[:1]
    first *= 100
    return (y * [[1, 2], [3, 4]]).sum()


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: an.jit(f, strict=True)])
@pytest.mark.parametrize(
    ("function", "x", "slopes"),
    [
        (rows_divided, np.ones((2, 3)), np.full((2, 3), 0.25)),
        (inner_raised, np.zeros(5), np.ones(5)),
        (unpacked, [[1.0, 2], [5, 7]], [[0, 0], [1, 1]]),
        (read_after_the_base_changed, [2.0, 4], [3, 0]),
        (item_of_a_row, np.ones((2, 2)), [[1, 0], [1, 1]]),
        (through_flat, [[1.0, 2], [3, 4]], [[7, 3], [0, 0]]),
    ],
)
def test_a_change_shows_under_every_name(wrap, function, x, slopes):
    x, differentiated = np.array(x), wrap(an.value_and_grad(function))
    for _ in range(2):
        value, gradient = differentiated(x)
        assert value == function(x)
        np.testing.assert_array_equal(gradient, slopes)


# Random programs. Each step picks arrays from a list, and takes a view or changes one in place.


def sliced(x, numbers):
    parts = [0, -1, slice(1, None), slice(None, -1), slice(None, None, -2), slice(None), None]
    index = [parts[number % len(parts)] for number in numbers[: x.ndim]]
    return tuple(slice(None) if part is None and x.ndim > 2 else part for part in index)


def reshaped(x, numbers):
    rows = [size for size in range(1, x.size + 1) if x.size % size == 0]
    return x.reshape(rows[numbers[0] % len(rows)], -1, order="CCF"[numbers[1] % 3])


TAKE = [
    lambda x, numbers: x[sliced(x, numbers)],
    lambda x, numbers: x[sliced(x, numbers[:1])],
    lambda x, numbers: x.T,
    lambda x, numbers: x.swapaxes(numbers[0] % x.ndim, numbers[1] % x.ndim),
    reshaped,
    lambda x, numbers: x.reshape(-1),
    lambda x, numbers: x.ravel(),
    lambda x, numbers: np.flip(x, numbers[0] % x.ndim),
    lambda x, numbers: list(x)[numbers[0] % len(x)],
    lambda x, numbers: x[[0, -1]],
    lambda x, numbers: x.copy("CK"[numbers[0] % 2]),
    lambda x, numbers: np.sin(x),
]


def like(x, other):
    """Something of `other` that can be written into `x`."""
    fitting = [y for y in (other, other.T) if y.shape == x.shape]
    return fitting[0] if fitting else np.sin(other).mean()


def each_row(x, other, numbers):
    for row in x:
        row *= 0.5


def one_part(x, other, numbers):
    index = sliced(x, numbers)
    x[index] -= like(x[index], other)


CHANGE = [
    lambda x, other, numbers: operator.iadd(x, like(x, other)),
    lambda x, other, numbers: operator.imul(x, np.cos(like(x, other))),
    lambda x, other, numbers: operator.setitem(
        x, sliced(x, numbers), like(x[sliced(x, numbers)], other).copy()
    ),
    each_row,
    one_part,
]

NUMBERS = st.integers(0, 83)
STEP = st.tuples(st.sampled_from(TAKE + CHANGE * 2), NUMBERS, NUMBERS, st.tuples(*[NUMBERS] * 4))


def run(steps, x):
    arrays = [x * 1]
    for step, first, second, numbers in steps:
        chosen, other = arrays[~(first % len(arrays))], arrays[second % len(arrays)]
        if step in CHANGE:
            step(chosen, other, numbers)
        elif (taken := step(chosen, numbers)).ndim and taken.size:
            arrays.append(taken)
    weighted = (y * np.cos(np.arange(y.size) + i).reshape(y.shape) for i, y in enumerate(arrays))
    return sum(np.sum(y) for y in weighted)


def check(steps, x, differentiated):
    value, gradient = differentiated(x)
    assert value == pytest.approx(run(steps, x), rel=1e-10, abs=1e-10)
    direction = np.empty_like(x)
    direction[...] = np.sin(np.arange(x.size) * 2.3 + 1).reshape(x.shape)
    slope = run(steps, x + 1e-20j * direction).imag * 1e20  # a difference with no rounding error
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-9, abs=1e-9)


def start(shape, order):
    return np.array(np.random.default_rng(0).uniform(-1, 1, shape), order=order)


PROGRAM = st.lists(STEP, min_size=3, max_size=12)
SHAPE = st.sampled_from([(6,), (3, 3), (4, 2), (2, 3, 2), (40, 36)])


@settings(max_examples=5 * settings().max_examples)
@given(PROGRAM, SHAPE, st.sampled_from("CF"))
def test_random_programs_give_numpys_value_and_its_slope(steps, shape, order):
    check(steps, start(shape, order), an.value_and_grad(lambda x: run(steps, x)))


@settings(max_examples=settings().max_examples // 3)
@given(PROGRAM, SHAPE.filter(lambda shape: shape[0] < 40))
def test_random_programs_compiled(steps, shape):
    compiled = an.jit(an.value_and_grad(lambda x: run(steps, x)), strict=True)
    for order in "CCF":
        check(steps, start(shape, order), compiled)


@given(PROGRAM, SHAPE)
def test_random_programs_on_tensors_that_track_nothing(steps, shape):
    x = start(shape, "C")
    assert run(steps, Tensor(x)).item() == pytest.approx(run(steps, x), rel=1e-10, abs=1e-10)


# Where a view and its base part ways


def test_earlier_graphs_and_copies_keep_the_old_values():
    x = Parameter([[1.0, 2.0]])
    y = x * 1
    row = y[0]
    earlier = (row * row).sum()
    copies = [row.copy(), row.detach(), row.numpy(), pickle.loads(pickle.dumps(row))]
    y *= 10
    earlier.backward()
    assert (row.tolist(), x.grad.tolist()) == ([10, 20], [[2, 4]])
    assert [each.tolist() for each in copies] == [[1, 2]] * 4


def stepped(p):
    p.grad = np.ones(p.shape)
    optim.SGD([p], 1.0).step()


@pytest.mark.parametrize(
    "renew", [lambda p: p.assign(p.numpy() - 1), stepped, an.no_grad()(lambda p: p.__isub__(1))]
)
def test_a_whole_new_value_leaves_earlier_views_as_they_were(renew):
    p = Parameter([[1.0, 2.0], [3.0, 4.0]])
    row = p[0]
    with an.no_grad():
        p[0, 0] = 5
    renew(p)
    with an.no_grad():
        p[0, 1] = 9
        assert (row.tolist(), p[0].tolist()) == ([5, 2], [4, 9])
        with pytest.raises(RuntimeError, match="Take the view again"):
            row *= 0


def test_a_view_taken_under_no_grad_reaches_a_leaf_and_never_tracks():
    p = Parameter([[1.0, 2.0], [3.0, 4.0]])
    result = p * 2
    with an.no_grad():
        of_leaf, of_result = p[0], result[0]
    of_leaf *= 0
    p[1].assign(7)
    result += 1
    assert (p.tolist(), p.requires_grad, of_result.tolist()) == ([[0, 0], [7, 7]], True, [3, 5])
    assert not (of_leaf.requires_grad or of_result.requires_grad)
    with pytest.raises(RuntimeError, match="cut the graph"):
        of_result += 1
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        of_leaf += result[0]
    with pytest.raises(RuntimeError, match="no_grad"):
        p[0] += 1
    assert (p.tolist(), result.tolist()) == ([[0, 0], [7, 7]], [[3, 5], [7, 9]])


def test_a_real_tensor_is_its_own_conjugate():
    t = Tensor([1.0, 2.0])
    t.conj()[0] = np.conj(t)[1] = 5
    assert t.tolist() == [5, 2]


def test_a_view_of_data_tracks_once_the_data_does():
    x, buffer = Parameter(2.0), Tensor(np.zeros(3))
    tail = buffer[1:]
    buffer[2] = x * x
    tail.sum().backward()
    assert x.grad.item() == 4


@pytest.mark.parametrize(
    "view", [lambda t: np.broadcast_to(t, (3, 2, 2)), np.diagonal, lambda t: np.diag(t)[:1]]
)
def test_a_read_only_view_refuses_writes_and_shows_changes(view):
    t = Tensor(np.ones((2, 2)))
    taken = view(t)
    with pytest.raises(ValueError, match=r"read-only.*\.copy\(\)"):
        taken += 1
    t *= 3
    assert taken.min().item() == taken.max().item() == 3


@pytest.mark.parametrize("dtype", [float, int])
def test_a_single_element_is_a_copy(dtype):
    t = Tensor([1, 2], dtype=dtype)
    element = t[0]
    element += 1
    for change in (lambda: t[0].assign(5), lambda: t[0].__setitem__(..., 5)):
        with pytest.raises(TypeError, match=r"t\[i\] = v"):
            change()
    assert t.tolist() == [1, 2]


def test_a_gradient_can_be_changed_through_a_reshape():
    w = Parameter(np.ones((2, 3)))
    (w.T * np.arange(6.0).reshape(3, 2)).sum().backward()
    w.grad.reshape(-1)[:3] = 0
    assert w.grad.tolist() == [[0, 0, 0], [1, 3, 5]]


def test_a_long_chain_of_views_needs_no_recursion_and_no_cycle_collector():
    base = view = Tensor(np.zeros(5001))
    for _ in range(5000):
        view = view[1:]
    base += 1
    assert view.tolist() == [1]
    gone = weakref.ref(base)
    with collector_paused():
        del base, view
        assert gone() is None


def by_index(y):
    for i in range(len(y)):
        y[i] /= 2


def by_column(y):
    for i in range(len(y)):
        y[:, i] = y[:, i] / 2


def by_row(y):
    for row in list(y):
        row /= 2


def by_transposed_row(y):
    for row in y.T:
        row /= 2


def by_row_of_a_slice(y):
    y[0] /= 2
    for row in list(y[1:]):
        row /= 2


@pytest.mark.parametrize(
    "halve", [by_index, by_column, by_row, by_transposed_row, by_row_of_a_slice]
)
def test_changing_each_row_takes_memory_for_a_few_copies(halve):
    x = Parameter(np.ones((200, 200)))
    tracemalloc.start()
    y = x * 1
    halve(y)
    y.sum().backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.all(x.grad == 0.5)
    assert peak < 20 * x.nbytes
