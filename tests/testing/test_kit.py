"""The strategies, the laws, and a sample of the trials."""

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import autonn as an
from autonn.core.values import Tracer
from autonn.testing import (
    GradientMismatch,
    Inconclusive,
    check_call,
    check_equations,
    check_op,
    gradcheck,
    strategies,
)
from examples import wrong_op
from tests.testing import trials

few = settings(max_examples=settings().max_examples // 4)
until_found = settings(max_examples=1000, phases=[Phase.generate, Phase.shrink])
dtypes = st.sampled_from([np.float32, np.float64])


@pytest.mark.parametrize(
    ("domain", "holds"),
    [
        ("positive", lambda x: x > 0),
        ("negative", lambda x: x < 0),
        ("unit", lambda x: (x > 0) & (x < 1)),
        ("nonzero", lambda x: x != 0),
        ("wide", lambda x: (abs(x) > 9e-6) & (abs(x) <= 300)),
        ("smooth", lambda x: np.diff(np.sort(abs(x)), prepend=0) > 5e-4),
        ((1e-9, 3.3e-9), lambda x: (x >= 1e-9) & (x <= 3.3e-9)),
    ],
)
@few
@given(data=st.data())
def test_operands_keep_to_their_domain(domain, holds, data):
    operands = data.draw(strategies.broadcastable(3, domain=domain))
    np.broadcast_shapes(*(x.shape for x in operands))
    assert holds(np.concatenate([x.numpy() for x in operands], axis=None)).all()


@few
@given(strategies.tensors((70, 70), dtype=np.float32), strategies.matmul_operands(dtype=dtypes))
def test_shapes_and_dtypes_are_as_asked(x, pair):
    assert (x.shape, x.dtype, x.requires_grad) == ((70, 70), np.float32, True)
    assert np.matmul(*pair).dtype == pair[0].dtype


def test_an_unknown_domain_is_explained():
    with pytest.raises(ValueError, match="domain is one of"):
        check_op(an.tanh, domain="posative")


@few
@given(strategies.networks(dtype=dtypes))
def test_networks_pass_both_checks(network):
    model, x, y = network
    assert all(row.agrees for row in check_equations(*network).rows)
    report = gradcheck(lambda: an.nn.mse_loss(model(x), y))
    assert len(report.checked) == len(model.parameters())


@few
@given(strategies.programs(dtype=dtypes))
def test_a_program_prints_as_what_it_runs(program):
    pasted = {}
    exec(str(program), pasted)
    result = program(*map(an.Parameter, program.inputs))
    assert result.requires_grad
    assert np.isfinite(result.numpy()).all()
    np.testing.assert_array_equal(
        pasted["f"](*pasted["inputs"]), program(*program.inputs), strict=True
    )


def test_programs_share_nodes():
    program = find(strategies.programs(), lambda program: program.source.count("v0") > 2)
    assert len(program.lines) <= 3


def fails(program):
    try:
        gradcheck(program, *program.inputs)
    except Inconclusive:
        return False
    except GradientMismatch:
        return True
    return False


@pytest.mark.parametrize("op", [an.tanh, an.divide, an.matmul])
def test_a_planted_fault_shrinks_to_a_tiny_program(op, monkeypatch):
    *others, rule = op.vjps
    monkeypatch.setattr(op, "vjps", (*others, lambda *arguments: 1.001 * rule(*arguments)))
    program = find(strategies.programs(), fails, settings=until_found)
    assert len(program.lines) <= 2
    assert max(x.size for x in program.inputs) <= 2


def test_programs_take_a_users_op_by_any_name():
    op = an.Op("2 x's", lambda x: 2 * x, lambda g, out, x: g)
    program = find(strategies.programs(extra_ops=[op]), fails, settings=until_found)
    assert program.lines == ["v0 = _2_x_s(x0)"]


def doubling(forward=lambda x: 2 * x, rule=lambda g, out, x: 2 * g):
    return an.Op("double", forward, rule)


def double_in_place(x):
    x *= 2
    return x


def product(second_rule):
    return an.Op("product", np.multiply, lambda g, out, a, b: g * b, second_rule)


def averaging_rule(g, out, a, b):
    return np.mean(g * a) if b.ndim == 0 else g * a


@pytest.mark.parametrize(
    ("law", "op"),
    [
        ("untouched", doubling(forward=double_in_place)),
        ("untouched", doubling(rule=lambda g, out, x: double_in_place(g))),
        ("value", lambda x: x * (2 if isinstance(x, an.Tensor) else 3)),
        ("gradient", doubling(rule=lambda g, out, x: g * np.where(x < 0, 2.002, 2))),
        ("gradient", product(averaging_rule)),
        ("linearity", doubling(rule=lambda g, out, x: 2 * np.clip(g, -100, 100))),
        ("linearity", doubling(rule=lambda g, out, x: 2 * g + 1e-15)),
        ("dtype", doubling(forward=lambda x: x * np.float64(2))),
        ("second order", doubling(rule=lambda g, out, x: 2 * np.asarray(g))),
        ("compiled", doubling(forward=lambda x: x * (3 if isinstance(x, Tracer) else 2))),
    ],
)
def test_each_law_can_fail(law, op):
    with pytest.raises(AssertionError, match=f"breaks the law '{law}'"):
        check_op(op, max_examples=50)


@pytest.mark.parametrize("is_wrong", [lambda x: x == 0, lambda x: x > 50, lambda x: abs(x) < 1e-3])
def test_the_default_operands_reach_zero_and_far_from_1(is_wrong):
    with pytest.raises(GradientMismatch, match="rule of double"):
        check_op(doubling(rule=lambda g, out, x: g * (2 + is_wrong(x))), laws=["gradient"])


def test_nan_at_a_kink_fails_only_in_a_domain_that_was_asked_for():
    size = an.Op("size", np.abs, lambda g, out, x: g * x / out)
    check_op(size, max_examples=15)
    with pytest.raises(GradientMismatch, match="nan"):
        check_op(size, domain="real")
    with pytest.raises(GradientMismatch, match="nan"):
        check_op(an.Op("sine", np.sin, lambda g, out, x: g * out / np.tan(x)))


def test_the_broadcasting_law_alone_can_fail():
    with pytest.raises(GradientMismatch, match="sum over its copies"):
        check_call(product(averaging_rule), [1.0, 2.0], 3.0, laws=["broadcasting"])


@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        (an.Op("ln", np.log, lambda g, out, x: g / x), (), {}),
        (an.matmul, (), {}),
        (an.softmax, (), {"axis": -1}),
        (np.maximum, (), {"domain": "real"}),
        (an.Op("scaled", np.multiply, lambda g, out, x, c: g * c, None), (), {}),
        (np.split, (strategies.tensors(4), 2), {}),
        (np.matmul, (strategies.matmul_operands(),), {}),
        (an.nn.dropout, (), {"p": 0.5}),
    ],
)
def test_right_ops_pass(op, operands, options):
    check_op(op, *operands, max_examples=15, **options)


def test_an_op_that_no_call_suits_is_not_a_pass():
    with pytest.raises(Inconclusive, match=r"0 of \d+ calls.*Pass a domain"):
        check_op(an.log, strategies.tensors((), domain="negative"), max_examples=10)


def test_an_unknown_law_is_refused():
    with pytest.raises(ValueError, match="laws is a list"):
        check_op(an.exp, laws=["gradients"])


def test_the_example_ends_at_one_negative_number():
    assert wrong_op.main().endswith("an.testing.check_call(wrong, np.array(-1.0))")


def test_mutants_are_caught():
    fates = trials.mutation(draws=2, calls_per_mutant=1, every=8)
    assert [fates[name] for name in trials.FAILURES] == [[], [], []]
    assert len(fates["caught"]) > 50


def test_correct_programs_raise_no_false_alarm():
    found = trials.verdicts(300)
    assert found["false alarm"] == 0
    assert found["inconclusive"] < 0.01 * found.total()
