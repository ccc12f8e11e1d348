"""Draws from the library's generator, and `topk`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autonn as an
from autonn.ops import random


def draws():
    chances = an.rand(2, 5)
    picks = an.multinomial(chances, 3), an.multinomial(chances, 9, replacement=True)
    return an.randint(-5, 5, (4,)), an.randperm(7), *picks


def as_lists(tensors):
    return [each.tolist() for each in tensors]


def test_draws_repeat_after_a_seed_and_under_jit():
    def two_rounds(function):
        an.seed(3)
        return as_lists(function()), as_lists(function())

    first, second = two_rounds(draws)
    assert first != second
    assert two_rounds(an.jit(draws, strict=True)) == (first, second)


def test_randint_takes_numpys_and_pytorchs_arguments():
    assert set(an.randint(3, (200,)).tolist()) == set(an.randint(3, size=200).tolist()) == {0, 1, 2}
    assert set(an.randint(-1, 1, 200).tolist()) == {-1, 0}
    assert an.randint(5).shape == ()


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_in_proportion(replacement):
    weights = an.Parameter(np.tile([1.0, 0, 3, 4, 0], (4000, 1)))
    picks = an.multinomial(weights, 2, replacement).numpy()
    shares = np.bincount(picks[:, 0], minlength=5) / len(picks)
    assert shares == pytest.approx([0.125, 0, 0.375, 0.5, 0], abs=0.03)
    assert not np.isin(picks, [1, 4]).any()
    assert (picks[:, 0] == picks[:, 1]).any() == replacement


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("weights", "cause"),
    [([1, -1, 1], "negative"), ([1, np.nan, 1], "finite"), ([1, 0, 0], "too few")],
)
def test_multinomial_names_a_bad_weight(weights, cause, compiled):
    def draw(weights):
        return an.multinomial(weights, 2)

    draw = an.jit(draw, strict=True) if compiled else draw
    draw(np.ones(3))
    with pytest.raises(ValueError, match=cause):
        draw(np.array(weights, float))


def test_topk_prefers_the_earlier_of_equal_elements():
    x = np.uint8([2, 7, 0, 7, 0])
    assert an.topk(x, 3).indices.tolist() == [1, 3, 0]
    assert an.topk(x, 2, largest=False).indices.tolist() == [2, 4]
    with pytest.raises(ValueError, match="6 of the 5"):
        an.topk(x, 6)


def test_other_generators_leave_the_shared_one_alone():
    def job(seed):
        an.seed(seed)
        return [an.rand().item() for _ in range(50)]

    expected = [job(1), job(2)]
    before = random.get_state()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(job, [1, 2])) == expected
    with random.using(np.random.default_rng(1)):
        assert an.rand().item() == expected[0][0]
    assert random.get_state() == before
