"""What changes from call to call becomes an input, and needs no new program."""

import collections
import dataclasses
import functools
import math
import threading
import tracemalloc
import types

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
from scipy.special import logsumexp

import autonn as an
import autonn.numpy as anp
from autonn import Parameter, Tensor, TraceError, nn, optim
from tests.compiler.twins import same_when_plain, same_with_jit, tell

X = np.array([1.0, 2.0, 3.0], np.float32)


@dataclasses.dataclass
class Batch:
    x: object
    scale: float = 1.0


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenBatch:
    x: object
    scale: float = 1.0


class PlainBatch:
    def __init__(self, x, scale):
        self.x, self.scale = x, scale


@same_with_jit(traces=2)
def test_numbers_fed_back(jit):
    add, total = jit(lambda b, i: b + i), 0
    for i in range(5):
        yield (total := add(total, i))


USES = {
    "python": lambda i, t: (
        i // 2,
        -i % 3,
        2**i * 10**30,
        i / 4,
        divmod(i, 3),
        i << 2,
        ~i,
        +t,
        abs(-t),
    ),
    "rounding": lambda i, t: (round(t), round(t, 1), math.floor(t), math.trunc(i)),
    "math": lambda i, t: X * math.cos(math.pi * i / 7) * math.sqrt(t),
    "weak floats": lambda i, t: (X * t, t - X, X**t, Tensor(X) / t, np.float32(2) * t, t < X),
    "weak integers": lambda i, t: (X * i, np.int8([1, 2]) + i, np.int8([1]) * t, (X > 1) * i),
    "numpy on numbers": lambda i, t: (np.exp(t), X * np.sqrt(i), np.add(i, 1), an.sigmoid(t)),
    "choices": lambda i, t: (np.where(X > 2, X, t), np.clip(X, 0, t), np.maximum(Tensor(X), t)),
    "constructors": lambda i, t: (Tensor(t), Tensor([i, t]), np.array(i), np.full(2, t, "f")),
    "indices": lambda i, t: (X[i % 3], X[i % 2 : i % 2 + 2], Tensor(X)[i % 3 - 1]),
    "types": lambda i, t: (isinstance(t, float), isinstance(i, int), np.isscalar(t)),
    "transforms": lambda i, t: (an.grad(lambda x: x**3 * i)(t),),
}


@pytest.mark.parametrize("name", USES)
def test_a_number_acts_as_in_python_and_numpy(name):
    def story(jit):
        function = jit(USES[name])
        return (function(i, i * 0.3 + 0.05) for i in range(1, 9))

    tell(story, traces=2)


SCALAR_USES = {
    "math": lambda i, t: (X * math.exp(-t), i.item() % 3, t.item(), round(t), t.shape),
    "promotion": lambda i, t: (X * t, Tensor(X) * t, X.astype("i1") + i, t.astype("f") * i),
    "numpy": lambda i, t: (np.stack([t, X[0]]), np.array([i, t]), np.clip(X, None, t), np.sin(t)),
    "indices": lambda i, t: (X[i % 3], X[i % 2 : i % 2 + 2], Tensor(X)[i % 3]),
    "methods": lambda i, t: (t.reshape(1) * X, t[None], i[...], t.clip(1, 2), t.real, i.sum()),
    "no sequence": lambda i, t: (np.iterable(t), np.zeros(i // 9 + 1), np.ndim(i)),
    "integers as data": lambda i, t: (
        (np.take(X, i % 3), np.roll(X, i), np.append(X, i), np.stack([i, X[0]])),
        (np.clip(X, None, i), np.isclose(X, i), np.add(X, i, dtype="f")),
    ),
    "branches": lambda i, t: X * min(t, 9.0) if i > 0 else None,
    "transforms": lambda i, t: (an.grad(lambda x: x**3 * i)(t), np.isscalar(i)),
}


@pytest.mark.parametrize("name", SCALAR_USES)
def test_a_numpy_scalar_is_a_number_too(name):
    def story(jit):
        function = jit(SCALAR_USES[name])
        return map(function, np.arange(1, 6), np.linspace(0.5, 3, 5))

    tell(story, traces=2)


@same_with_jit(traces=2)
def test_a_changing_float_in_any_numpy_function(jit):
    function = jit(lambda t: (np.clip(X, None, t), np.percentile(X, t), np.interp(t, X, -X)))
    return map(function, (0.5, 1.5, 2.5, 3.5))


@same_with_jit()
def test_a_float_or_a_numpy_integer_may_set_a_shape(jit):
    resize = an.Op("resize", lambda x, scale: np.array(x.tolist() * int(scale)), None)
    for use in (lambda t: resize(X, scale=t), lambda t: np.split(X.repeat(2), t)):
        yield from map(jit(use), (1.0, 2.0, 3.0))
    yield from map(jit(lambda x, k: np.take(x, k, k)), [np.ones((3, 4, 5))] * 3, np.arange(3))


@same_when_plain
def test_numpy_functions_of_numbers_give_numbers(jit):
    w = Parameter(X)
    opt = optim.SGD([w])

    @jit
    def step(i):
        opt.lr = max(0.01, 1 + np.cos(i / 10)) * np.interp(i, [0, 9], [1, 0])
        w.sum().backward()
        opt.step()

    w.sum().backward()
    return ((step(i), w) for i in range(5))


@same_with_jit(traces=1)
def test_arrays_made_inside_take_traced_data(jit):
    @jit
    def function(x, labels):
        slopes, total, one_hot = np.empty(3), np.zeros(3, "f"), np.full((2, 3), 0.1)
        head = slopes[:2]
        slopes[0], slopes[1:] = x[1], -x[:2]
        total += x
        one_hot[np.arange(2), labels] = 1
        return head, total, one_hot, np.eye(3)[labels], np.array([5, 6, 7])[labels]

    return (function(X + i, np.array([i, 1])) for i in range(3))


@same_with_jit(traces=2)
def test_an_array_of_changing_numbers_takes_traced_data(jit):
    @jit
    def function(x, t):
        state = np.array([t, 0.0])
        state[1] = x[0]
        return state

    return (function(X + t, t) for t in (0.5, 1.5, 2.5))


@same_with_jit(traces=1)
def test_a_write_keeps_the_order_in_memory(jit):
    @jit
    def function(x):
        table = np.zeros((2, 3), order="F")
        table[0] = x
        copy, view = table.ravel(), table.T.ravel()
        table[1] = -x
        return copy + 0, view + 0

    return (function(X + i) for i in range(2))


@same_with_jit(traces=4)
def test_each_branch_on_a_number_compiles_once(jit):
    function = jit(lambda x, step: x * min(step / 5, 1.0) if step else -x)
    return (function(X, step) for step in [*range(12), 0, 3])


@same_with_jit()
def test_a_number_that_sets_a_shape_or_a_text_is_checked(jit):
    def function(x, n):
        total = sum(x * i for i in range(n))
        return (
            total,
            x[:n],
            np.zeros(n),
            x.reshape(3, 1).sum(n % 2),
            f"{n}",
            {1: "a"}.get(n),
            [0] * n,
        )

    return map(functools.partial(jit(function), X), (1, 2, 3, 1, 2))


@same_when_plain
def test_numbers_that_change_type_or_raise(jit):
    def function(x, t):
        try:
            return x * (1 / t), (t - 3) ** 0.5, np.int8([1]) > t * 100
        except ZeroDivisionError:
            return None

    return map(functools.partial(jit(function), X), (4, 5, 2, 0, 4.0, -0.5, 0.0, 10**20, 6))


@same_with_jit(traces=2)
def test_gradients_through_changing_numbers(jit):
    w, data = Parameter(np.arange(1, 9, dtype="f")), np.arange(8, dtype="f")
    opt = optim.SGD([w], 1)

    @jit
    def step(i, rate):
        opt.zero_grad()
        loss = (w[i : i + 2] * data[i : i + 2] * rate).sum() + w[i] ** (1 + rate)
        loss.backward()
        opt.step()
        return loss

    for i in range(6):
        yield step(i, 0.1 / (i + 1)), w


@same_when_plain
def test_a_rate_that_is_set_and_then_read(jit):
    opt = optim.SGD([Parameter(X)], 1)

    @jit
    def warm_up(i):
        opt.lr = i / 10
        opt.step()
        return opt.lr

    @jit
    def decay():
        opt.lr *= 0.9
        return opt.next_lr

    return ((warm_up(i), decay()) for i in range(5))


@same_with_jit()
def test_options_of_layers_and_optimisers(jit):
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Dropout(0.5))
    opt = optim.Adam(model.parameters(), weight_decay=0.1)

    @jit
    def step(x):
        opt.zero_grad()
        (model(x) * x[0]).sum().backward()
        opt.step()

    for i in range(1, 6):
        model[1].eps, opt.param_groups[0]["betas"] = i / 10, (i / 10, 0.9)
        step(X)
        yield model.state_dict()


@same_with_jit(traces=1)
def test_captured_arrays_are_inputs(jit):
    table, pair, listed = np.eye(3), (X.copy(), 1), [X.copy()]

    @jit
    def function(index, default=pair[0] * 2):
        return table[index] - table.mean() + np.linalg.inv(table)[0] + pair[0] * listed[0] + default

    for i in range(4):
        table[0, 1], pair[0][0], listed[0][1] = i, -i, 2 * i
        yield function(np.array([i % 3]))


@same_with_jit(traces=2)
def test_a_place_that_gets_new_arrays_and_tensors(jit):
    state = types.SimpleNamespace()
    function = jit(lambda: state.array * state.tensor + state.pair[0])
    for i in range(5):
        state.array, state.tensor, state.pair = X + i, Tensor(X * i), (Tensor(i), None)
        yield function()


@same_with_jit()
def test_captured_data_may_set_branches_and_shapes(jit):
    sizes, mask = np.array([1, 2]), np.array([True, False, True])

    @jit
    def function(x):
        chosen = x[mask] if sizes.sum() > 3 else x[: sizes[0]]
        return chosen, sizes.tolist(), np.unique(sizes), f"{sizes}"

    for sizes[0], mask[1] in [(1, False), (2, False), (2, True), (1, True)]:
        yield function(X)


@same_when_plain
def test_a_captured_array_where_no_tracer_will_do(jit):
    data = np.zeros(2, np.uint8)
    function = jit(lambda x: x * memoryview(data)[0])
    for data[0] in range(3):
        yield function(X)


@pytest.mark.parametrize(
    "make",
    [Batch, FrozenBatch, PlainBatch, lambda x, scale: types.SimpleNamespace(x=x, scale=scale)],
)
def test_a_new_record_as_an_argument(make):
    def story(jit):
        function = jit(lambda batch: (batch.x * batch.scale, batch))
        for i in range(5):
            batch = make(X + i, i / 2)
            result, same = function(batch)
            yield result, same is batch, batch.x, batch.scale

    tell(story, traces=2)


@same_when_plain
def test_objects_keep_their_identity(jit):
    default, other = Batch(X), X.copy()
    function = jit(lambda batch, a, b: (batch is default, a is b, a is X))
    for batch in (Batch(X + 1), Batch(X + 2), default, Batch(X + 3)):
        for a, b in [(other, X + 0), (other, other), (X, other)]:
            yield function(batch, a, b)


@same_with_jit(traces=2)
def test_new_dicts_and_lists_of_numbers(jit):
    function = jit(lambda batch, row: Tensor(X) * row * batch["x"])
    for i in range(5):
        yield function(collections.OrderedDict(x=X + i), [1.0, i / 2, 3.0])


@same_when_plain
def test_any_other_use_of_a_data_frame_is_checked(jit):
    function = jit(lambda frame: X * frame.a.median() + (frame * 2).values.sum())
    return (function(pd.DataFrame({"a": [1.0, i]})) for i in (0, 1, 0))


@same_with_jit(traces=1)
def test_an_op_may_use_an_object_that_cannot_be_checked(jit):
    local = threading.local()
    op = an.Op("scaled", lambda x: x * local.scale, None)
    function = jit(lambda x: op(x) + 1)
    for local.scale in (1, 2, 3):
        yield function(X)


def branchy(x, other):
    return an.Op("branchy", lambda a: a if a.sum() > 0 else a * other, None)(x)


@same_with_jit()
def test_a_number_in_the_closure_of_an_op_that_runs_whole(jit):
    function = jit(branchy)
    return (function(X * sign, k) for k, sign in [(1, 1), (2, 1), (3, -1), (4, -1)])


@same_when_plain
def test_a_record_that_is_replaced_or_changed(jit):
    advance = jit(lambda batch: dataclasses.replace(batch, x=batch.x * batch.scale))

    @jit
    def change(batch):
        batch.x, batch.scale = batch.x + 1, batch.scale * 2

    batch = Batch(X, 0.5)
    for _ in range(4):
        batch = advance(batch)
        yield change(batch), batch


@same_with_jit(traces=1)
def test_numbers_that_leave_the_program_and_come_back(jit):
    @jit
    def function(x):
        total = Tensor(x).sum().item()
        return total, x * (total / 2 - 1), math.sqrt(total), x.argmax().item() + 1, 1 / total

    return (function(X + i) for i in range(3))


@same_with_jit(traces=1)
def test_scipys_functions_are_steps(jit):
    @jit
    def function(x):
        matrix = scipy.linalg.expm(np.outer(x, x) / 100)
        return scipy.special.gammaln(x), logsumexp(x), matrix, scipy.stats.norm.logpdf(x, 1)

    return (function(X + i) for i in range(3))


@same_with_jit(traces=1)
def test_complex_arrays(jit):
    w = Parameter(X * 1j + 1)

    @jit
    def function(z):
        loss = np.sum(np.abs(np.fft.fft(z * w)) ** 2)
        return loss, an.gradients(loss, [w]), z.real, z.conj() * 2j

    return (function(X + 1j * i) for i in range(3))


@same_with_jit(traces=1)
def test_autonns_numpy(jit):
    def function(x):
        out = anp.zeros(2)
        out[0] = anp.sum(anp.array([x[0], 2.0]) * anp.asarray(x[:2]))
        return anp.sum(out * anp.linspace(1, 2, 2))

    both = jit(function), jit(an.grad(function))
    return (f(X + i) for i in range(3) for f in both)


@same_with_jit(traces=2)
def test_a_sparse_matrix(jit):
    matrix, w = scipy.sparse.csr_array(np.eye(3)), Parameter(X)
    function = jit(lambda: an.matmul(matrix, w))
    for matrix.data[0] in (1, 1, 2):
        yield function()


@same_with_jit(traces=1)
def test_an_array_inside_a_partial_or_a_default(jit):
    table = X.copy()
    function = jit(functools.partial(lambda a, x, b=table, *, c: a[x] * b * c, table, c=table))
    for table[0] in range(3):
        yield function(np.array([0]))


def test_a_large_captured_array_is_not_compared():
    table = np.ones((100_000, 10))
    compiled = an.jit(lambda index: table[index], strict=True)
    tracemalloc.start()
    compiled(np.array([0]))
    table[0] = 2
    assert compiled(np.array([0])).sum() == 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 2


def test_an_object_that_cannot_be_checked_matters_only_on_the_lines_that_run():
    generator = np.random.default_rng(0)

    @an.jit(strict=True)
    def function(x, is_noisy):
        if is_noisy:
            return x + generator.random()
        return x * 2

    assert function(X, False).tolist() == [2, 4, 6]
    with pytest.raises(TraceError, match="random numbers with generator"):
        function(X, True)
    assert function(X, False).tolist() == [2, 4, 6]
