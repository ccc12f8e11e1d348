import copy
import math
import pickle

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor


def test_data_is_copied_and_keeps_numpys_dtype():
    data = np.arange(3)
    t = Tensor(data)
    data[0] = 9
    assert (t.tolist(), t.dtype, Tensor([1.5]).dtype) == ([0, 1, 2], np.int64, np.float64)
    assert Tensor(np.ones(2, ">f4")).dtype == np.float32


def test_integers_that_track_become_float64():
    x = Tensor(3, requires_grad=True)
    (x / 2).backward()
    assert (x.dtype, x.grad.item()) == (np.float64, 0.5)
    with pytest.raises(TypeError, match="floating dtype"):
        Parameter(3, dtype=int)


@pytest.mark.parametrize("data", ["1", [1, None], {1}, np.ma.masked_array([1, 2], [0, 1])])
def test_data_that_is_not_real_numbers_is_refused(data):
    with pytest.raises(TypeError, match=r"real numbers|Masked"):
        Tensor(data)
    with pytest.raises(TypeError, match=r"real numbers|Masked"):
        Parameter([1.0, 2.0]) * data


def test_a_second_number_is_not_taken_for_requires_grad():
    with pytest.raises(TypeError, match="one argument"):
        Tensor(1.0, 2.0)


def test_numpy_is_read_only_and_never_changes():
    p = Parameter([1.0, 2.0])
    before = p.numpy()
    with pytest.raises(ValueError, match="WRITEABLE"):
        before.flags.writeable = True
    with an.no_grad():
        p -= 1
        p[0] = 7
    assert (before.tolist(), p.tolist(), p.requires_grad) == ([1, 2], [7, 1], True)


CUTS = [
    float,
    int,
    math.exp,
    np.asarray,
    Tensor,
    np.i0,
    np.spacing,
    lambda t: np.array([t, t]),
    lambda t: np.subtract.reduce(t),
    lambda t: np.exp(t, where=True, out=np.empty(())),
    lambda t: np.ones(2).__iadd__(t),
]


@pytest.mark.parametrize("cut", CUTS)
def test_cutting_the_graph_is_refused_only_while_it_matters(cut):
    with pytest.raises(TypeError, match=r"cut the graph.*\.detach\(\)"):
        cut(Parameter(2.0))
    with an.no_grad():
        assert np.array_equal(cut(Parameter(2.0)), cut(Tensor(2.0)))


def test_reading_a_tracking_tensor_always_works():
    t = Parameter([0.5, 2.0])
    assert (t > 1).tolist() == [False, True]
    assert (bool(t[0]), f"{t[0]:.3f}", f"{t:.1f}") == (True, "0.500", "[0.5 2.0]")
    assert (t.argmax(), np.shape(t), len(t), [x.item() for x in t]) == (1, (2,), 2, [0.5, 2])
    assert len({t, t, Parameter([0.5, 2.0])}) == 2


@pytest.mark.parametrize("other", [np.float64(2), np.array([[2.0]]), 2, [[2]]])
def test_arrays_and_numbers_work_on_either_side(other):
    t = Parameter([[3.0]])
    (other * t + t * other - other / t + other**t + np.array([[2.0]]) @ t).backward()
    assert t.grad.item() == pytest.approx(4 + 2 / 9 + 8 * math.log(2) + 2)


def test_numpy_cannot_write_into_a_tensor():
    with pytest.raises(TypeError, match="assign"):
        np.add(1, 2, out=Tensor(0.0))


def test_in_place_changes_the_handle_and_is_differentiable():
    x = Parameter([1.0, 2.0], dtype=np.float32)
    t = same = x * 1
    earlier = t * t
    t *= np.array([3.0, 4.0])
    t[0] += x[1]
    (t + earlier).sum().backward()
    assert (same.tolist(), t.dtype, x.grad.tolist()) == ([5, 8], np.float32, [5, 9])


def test_a_named_tensor_keeps_the_gradient_of_its_present_value():
    t = (Parameter(1.0) * 1).named("t")
    t *= 5
    (t * 2).backward()
    assert (t.name, t.grad.item()) == ("t", 2)


def test_in_place_keeps_shape_and_dtype():
    with pytest.raises(ValueError, match=r"\(2,\) cannot become \(3, 2\)"):
        Tensor([1.0, 2.0]).__iadd__(np.ones((3, 2)))
    with pytest.raises(TypeError, match="cannot hold"):
        Tensor([1, 2]).__iadd__(0.5)
    with pytest.raises(TypeError, match="cannot hold"):
        Tensor([1, 2])[0] = Parameter(0.5)


def test_a_tracking_leaf_cannot_change_while_recording():
    p, frozen = Parameter([1.0]), Parameter([1.0])
    frozen.requires_grad = False
    for change in (lambda: p.__isub__(1), lambda: p.__setitem__(0, 1), lambda: frozen.__iadd__(p)):
        with pytest.raises(RuntimeError, match="no_grad"):
            change()
    assert p.tolist() == frozen.tolist() == [1]


def test_assign_checks_before_it_changes_anything():
    p = Parameter([1.0, 2.0], dtype=np.float32)
    with pytest.raises(ValueError, match="shape"):
        p.assign([1, 2, 3])
    with pytest.raises(RuntimeError, match="leaf"):
        (p * 2).assign([1, 2])
    assert (p.tolist(), p.assign(0).tolist(), p.dtype) == ([1, 2], [0, 0], np.float32)


def test_grad_can_be_assigned_and_edited():
    p = Parameter([1.0, 2.0], dtype=np.float32)
    p.grad = [1, 2]
    gradient = p.grad
    gradient *= 2
    p.grad[0] = 7
    assert (p.grad.tolist(), p.grad.dtype) == ([7, 4], np.float32)
    with pytest.raises(ValueError, match="shape"):
        p.grad = [1, 2, 3]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_the_copy_of_a_leaf_is_a_new_leaf(clone):
    p = Parameter([1.0, 2.0], name="p")
    (p * p).sum().backward()
    twin = clone(p)
    twin.sum().backward()
    assert (type(twin), twin.name) == (Parameter, "p")
    assert (twin.grad.tolist(), p.grad.tolist()) == ([3, 5], [2, 4])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda t: copy.deepcopy([t])[0]])
def test_the_copy_of_a_result_stays_on_the_graph(clone):
    assert an.grad(lambda x: x * clone(x * 1))(3.0) == 6


def test_an_unpickled_result_has_its_value_and_refuses_a_gradient():
    def sent(t):
        return pickle.loads(pickle.dumps(t))

    assert (sent(sent(Parameter(3.0) * 2)) + 1).item() == 7
    with pytest.raises(RuntimeError, match=r"pickled.*\.detach\(\)"):
        an.grad(lambda x: x * sent(sent(x)))(3.0)
    assert an.grad(lambda x: x * sent(x).detach())(3.0) == 3


def test_printing():
    p = Parameter([[1, 2], [3, 4.5]], name="w")
    assert repr(p) == (
        "Parameter([[1. , 2. ],\n           [3. , 4.5]], name='w', shape=(2, 2), dtype=float64)"
    )
    assert str(p.sum()) == "Tensor(10.5, shape=(), dtype=float64, op=sum)"


def test_in_place_under_no_grad_cannot_cut_a_graph():
    h = Parameter([1.0, 2.0]) * 2
    with an.no_grad(), pytest.raises(RuntimeError, match="cut the graph"):
        h += 1


def test_operators_without_a_rule_work_on_data():
    t = same = Tensor([7, 9])
    t //= 2
    assert (same.tolist(), (7 % t).tolist(), round(t[0] / 7, 2)) == ([3, 4], [1, 3], 0.43)


def test_a_table_with_columns_of_mixed_types_is_data():
    class Frame:
        def __array__(self, dtype=None, copy=None):
            return np.array([[1.5, True, 2]], object)

    assert Tensor(Frame()).tolist() == [[1.5, 1, 2]]


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 2), (0, 1)), ((2, 2), (-2, -1)), ((2, 3, 4), (1, 2))]
)
def test_a_transpose_that_pytorch_reads_differently_is_refused(shape, axes):
    with pytest.raises(ValueError, match=r"swapaxes.*\.T"):
        Tensor(np.ones(shape)).transpose(*axes)


def test_other_transposes_are_numpys():
    m = Tensor(np.ones((2, 3)))
    assert (m.transpose((0, 1)).shape, np.transpose(m, (0, 1)).shape) == ((2, 3), (2, 3))
    assert m.transpose(1, 0).shape == m.transpose(-1, -2).shape == (3, 2)


def test_the_advice_for_an_update_by_hand_works():
    w = Parameter([1.0])
    with pytest.raises(RuntimeError, match=r"no_grad.*w\.assign\(w - 0\.1 \* w\.grad\)"):
        w -= 1
    for step in range(100):
        w.grad = None
        ((w - 3) ** 2).sum().backward()
        if step % 2:
            w.assign(w - 0.1 * w.grad)
        else:
            with an.no_grad():
                w -= 0.1 * w.grad
    assert w.item() == pytest.approx(3)


def test_a_list_of_tensors_is_an_operand():
    a, b = Parameter(2.0), Parameter(3.0)
    (Tensor([[1.0, 10.0]]) * [[a, 1], (b, a)]).sum().backward()
    assert (a.grad.item(), b.grad.item()) == (11, 1)
