"""What a selection leaves out contributes exactly zero, whatever its own slope."""

import numpy as np
import pytest

import autonn as an

pytestmark = pytest.mark.filterwarnings(
    "ignore:.* encountered in (log|divide|exp|multiply|subtract)$"
)


def test_where_guards_a_root(gradients):
    def guarded(x):
        r = np.sqrt(np.sum(x**2))
        return np.where(r > 0.5, r, 1)

    assert gradients(guarded, [0, 0]) == [[0, 0]]
    assert an.hessian(guarded)(np.zeros(2)).tolist() == [[0, 0], [0, 0]]


def put_zero_first(y):
    y[0] = 0
    return y


@pytest.mark.parametrize(
    "drop_first",
    [
        lambda y: np.where([False, True], y, 0),
        lambda y: np.select([np.array([False, True])], [y]),
        lambda y: np.where([[False], [True]], y[:, None] + np.zeros((2, 1)), 0),
        lambda y: np.stack([y, y]).T.mean(1)[1],
        lambda y: np.concatenate([y[::-1], y])[0],
        lambda y: y[[False, True]],
        lambda y: np.maximum(y, 1),
        lambda y: np.clip(y, 1, 9),
        lambda y: an.relu(y - 1),
        lambda y: np.outer(y, [1.0, 7.0])[1, 0],
        lambda y: np.outer([np.inf, 1.0], y)[1, 1],
        lambda y: np.gradient(np.concatenate([y, [0.0, 0.0]]))[2] * -2,
        lambda y: np.concatenate([np.diff(y[:, None]).ravel(), y[1:]]),
        an.Op("positive", lambda y: y * (y > 0), lambda g, out, y: g * (y > 0), kind="selects"),
        np.max,
        put_zero_first,
    ],
)
def test_every_kind_of_selection(gradients, drop_first):
    assert gradients(lambda x: drop_first(np.sqrt(x) * 2), [0, 4]) == [[0, 0.5]]


def test_through_a_chain_and_into_a_broadcast_operand(gradients):
    def entropy(p, scale):
        return np.where(p > 0, -scale * p * np.log(p), 0)

    assert gradients(entropy, [0, 1], 2) == [[0, -2], 0]
    assert gradients(lambda x: np.where(x < 9, np.exp(x) / x, 0), [1e3, 1]) == [[0, 0]]


def test_an_element_that_is_used_elsewhere_keeps_its_infinite_slope(gradients):
    def twice(x):
        root = np.sqrt(x)
        return np.where(x > 0, root, 0) + root[0]

    assert gradients(twice, [0, 0]) == [[np.inf, 0]]


def test_uses_of_opposite_sign_do_not_cancel(gradients):
    assert gradients(lambda x: np.diff(np.sqrt(x))[1:], [0, 1, 4]) == [[0, -0.5, 0.25]]
    with np.errstate(invalid="ignore"):
        assert np.isnan(gradients(lambda x: np.diff(np.sqrt(x))[:2], [1, 0, 4])[0][1])
        assert np.isnan(gradients(lambda x: np.outer(np.sqrt(x), [1, -1])[0], [0, 4])[0][0])
        assert np.isnan(gradients(lambda x: np.gradient(np.sqrt(x))[::2], [1, 0, 4])[0][1])


def test_a_used_infinite_slope_still_warns_behind_a_selection():
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert an.grad(lambda x: np.sqrt(x)[:2].sum())(np.array([0.0, 4.0]))[0] == np.inf


def test_a_jacobian_is_finite_beside_an_infinite_entry():
    assert an.jacobian(np.sqrt)(np.array([0.0, 4.0])).tolist() == [[np.inf, 0], [0, 0.25]]


def test_a_custom_op_can_be_elementwise(gradients):
    root = an.Op("root", np.sqrt, lambda g, out, x: g / (2 * out), kind="elementwise")
    assert gradients(lambda x: root(x)[1], [0, 4]) == [[0, 0.25]]


@pytest.mark.parametrize("reduce", [np.std, np.var, np.prod, np.linalg.norm, an.logsumexp])
def test_a_reduced_row_that_is_left_out(gradients, reduce):
    def total(centre, rows):
        return np.nansum(reduce(np.array(rows) * centre, axis=1))

    [found] = gradients(lambda centre: total(centre, [[np.nan, 1], [3, 4]]), [1, 2])
    assert found == pytest.approx(gradients(lambda centre: total(centre, [[3, 4]]), [1, 2])[0])


def test_differences_and_clip_beside_nan(gradients):
    assert gradients(lambda x: np.nansum(np.diff(np.log(x))), [1, 2, np.nan]) == [[-1, 0.5, 0]]
    assert gradients(np.clip, np.nan, 0, 1) == [1, 0, 0]
