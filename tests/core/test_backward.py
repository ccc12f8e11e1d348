import asyncio
import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor, nn, optim


def test_a_shared_node_is_visited_once():
    visits = []
    spy = an.Op("spy", lambda x: x, lambda g, out, x: visits.append(float(g)) or g)
    a = Parameter(1.0)
    b = spy(a + a)
    (b + b).backward()
    assert (a.grad.item(), visits) == (4, [2.0])


def test_a_second_backward_adds_the_same_again():
    a, b, d = Parameter(3.0), Parameter(2.0), Parameter(1.0)
    total = (a + b).named("total")
    e = total * d
    e.backward()
    first = a.grad
    e.backward()
    assert (a.grad.item(), d.grad.item(), total.grad.item(), first.item()) == (2, 10, 2, 1)


def test_broadcasting_is_undone():
    a, b = Parameter([[1], [2]]), Parameter([[1, 2, 3]])
    np.sum(a * b).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[6], [6]], [[3, 3, 3]])


def test_only_leaves_and_named_tensors_keep_a_gradient():
    x, data = Parameter(2.0), Tensor(5.0)
    unnamed = x * data
    named_late = unnamed * 3
    result = named_late * named_late
    named_late.named("z")
    result.backward()
    assert (unnamed.grad, data.grad, named_late.grad.item()) == (None, None, 60)


def test_a_seed_weights_the_outputs_and_is_copied():
    x, seed = Parameter([1.0, 2.0]), np.array([1.0, 10.0])
    (x + 0).backward(seed)
    seed[:] = 0
    assert x.grad.tolist() == [1, 10]
    with pytest.raises(ValueError, match=r"shape \(2,\) needs a seed"):
        (x * x).backward()
    with pytest.raises(ValueError, match=r"\(3,\), but must have \(2,\)"):
        (x * x).backward([1, 2, 3])


def test_backward_without_a_graph_says_why():
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        (Tensor(1.0) * 2).backward()


def test_a_gradient_has_the_dtype_of_its_tensor():
    x = Parameter([1, 2], dtype=np.float32)
    (x * np.array([0.5, 0.25])).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (np.float32, [0.5, 0.25])


def test_the_gradient_belongs_to_the_values_that_forward_saw():
    x, c, index = Parameter([2.0, 3.0]), np.array([5.0, 7.0]), np.array([0, 0])
    y = np.sum((x * x * c)[index])
    c[:], index[:] = 0, 1
    x.assign([100, 100])
    y.backward()
    assert x.grad.tolist() == [40, 0]


def test_freezing_after_forward_still_withholds_the_gradient():
    x = Parameter(1.0)
    y = x * 2
    x.requires_grad = False
    y.backward()
    assert x.grad is None


def test_a_chain_of_a_million_ops_is_differentiated_and_freed():
    x = y = Parameter(1.0)
    for _ in range(1_000_000):
        y = y + 1.0
    y.backward()
    del y
    assert x.grad.item() == 1


@pytest.mark.parametrize("wrap", [lambda f: f, an.jit], ids=["eager", "compiled"])
def test_training_needs_no_cycle_collector(wrap):
    model = nn.MLP([2, 3, 1])
    opt, x, y = optim.SGD(model.parameters(), 0.01), np.ones((4, 2)), np.ones((4, 1))

    @wrap
    def step(x, y):
        opt.zero_grad()
        loss = nn.mse_loss(model(x).named("prediction"), y)
        loss.backward()
        opt.step()
        return loss

    step(x, y)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10_000):
            step(x, y)
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert grown < 100_000


def test_a_graph_does_not_keep_its_tensors_alive():
    x = Parameter(1.0)
    y, gone = x * 2, weakref.ref(x)
    del x
    y.backward()
    assert gone() is None


def test_no_grad_nests_and_recovers_from_errors():
    x = Parameter(1.0)

    @an.no_grad()
    def fails():
        assert not (x * 2).requires_grad
        raise KeyError

    block = an.no_grad()
    with block, block:
        with pytest.raises(KeyError):
            fails()
        assert not (x * 2).requires_grad
    assert (x * 2).requires_grad


def test_no_grad_belongs_to_one_thread():
    x, seen = Parameter(1.0), []
    thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
    with an.no_grad():
        thread.start()
        thread.join()
    assert seen == [True]


@pytest.mark.parametrize("form", [lambda i: i, lambda i: (i, ...), lambda i: ([i], None)])
@pytest.mark.parametrize("kind", [np.array, list])
def test_an_index_may_be_overwritten_before_backward(form, kind):
    x, index = Parameter([2.0, 3.0]), kind([0, 0])
    y = x[form(index)].sum()
    index[0] = 1
    y.backward()
    assert x.grad.tolist() == [2, 0]


def test_a_generator_under_no_grad_has_a_mode_of_its_own():
    x, at_the_end = Parameter(1.0), []

    @an.no_grad()
    def predictions():
        try:
            with an.no_grad():
                factor = yield x * 2
            yield x * factor
        finally:
            at_the_end.append(x * 2)

    running = predictions()
    first, between, second = next(running), x * 2, running.send(3)
    running.close()
    tracking = [t.requires_grad for t in (first, between, second, *at_the_end, x * 2)]
    assert (tracking, second.item()) == ([False, True, False, False, True], 3)


def test_a_coroutine_under_no_grad_has_a_mode_of_its_own():
    x = Parameter(1.0)

    async def tracks():
        await asyncio.sleep(0)
        return (x * 2).requires_grad

    async def both():
        return await asyncio.gather(an.no_grad()(tracks)(), tracks())

    assert asyncio.run(both()) == [False, True]
