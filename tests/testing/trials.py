"""Can the kit fail, and does it fail only when it should?

    python -m tests.testing.trials [mutants] [programs]

The tests run a sample of both trials.
"""

import contextlib
import itertools
import sys
from collections import Counter, defaultdict
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings

import autonn as an
from autonn import nn
from autonn.core.gradients import Sparse
from autonn.core.node import history
from autonn.core.op import result
from autonn.core.rules import one_for_each
from autonn.core.tensor import node_of
from autonn.core.trees import leaves
from autonn.testing import GradientMismatch, Inconclusive, gradcheck, strategies
from tests.nn import cases as layers
from tests.op_cases import CASES, REAL_ONLY


def sample(strategy, count):
    drawn = []

    @seed(0)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example):
        drawn.append(example)

    collect()
    return drawn


# Correct programs


def verdicts(count):
    """What gradcheck says of random programs. A third have zeros and ties among their inputs."""
    found = Counter()
    for domain, part in ((None, count - count // 3), ("real", count // 3)):
        for program in sample(strategies.programs(domain=domain), part):
            try:
                kinks = gradcheck(program, *program.inputs).kinks
                found["passed at a kink" if kinks else "passed"] += 1
            except Inconclusive:
                found["inconclusive"] += 1
            except GradientMismatch as error:
                is_wrong = is_really_wrong(program)
                found["rightly failed" if is_wrong else "false alarm"] += 1
                print("Rightly failed:" if is_wrong else "False alarm:", program, error)
    return found


def is_really_wrong(program):
    """Whether backward misses a slope on which both sides agree, as it does where kinks cancel.

    This is written with plain arrays and a fixed step, to be independent of the checker.
    """
    value, step = np.ravel(program(*program.inputs)), 1e-7
    jacobians = an.jacobian(program, tuple(range(len(program.inputs))))(*program.inputs)
    for which, (x, jacobian) in enumerate(zip(program.inputs, jacobians, strict=True)):
        for element, by_backward in enumerate(np.reshape(jacobian, (value.size, -1)).T):
            slopes = []
            for side in (-step, step):
                moved = list(program.inputs)
                moved[which] = x + side * (np.arange(x.size) == element).reshape(x.shape)
                slopes.append((np.ravel(program(*moved)) - value) / side)
            if np.any(abs(by_backward - slopes[0]) > 1e-5 + 100 * abs(slopes[0] - slopes[1])):
                return True
    return False


# Spoilt rules


class Call(NamedTuple):
    function: object
    arrays: list
    order: int = 1

    def total(self):
        """The leaves, and a number whose gradient holds the derivatives of this order."""
        an.seed(0)
        operands = [an.Parameter(array) for array in self.arrays]
        total = weighted_sum(self.function(*operands))
        nodes = history(node_of(total)) if total.requires_grad else []
        variables = [node.owner() for node in nodes if node.tracks and not node.op]
        if self.order == 2 and variables:
            total = weighted_sum(an.gradients(total, variables, create_graph=True))
        return variables, total

    def ops(self):
        return {
            (node.op, position)
            for node in history(node_of(self.total()[1]))
            for position, source in enumerate(node.sources)
            if source and source.tracks and node.op.rules[position]
        }

    def derivatives(self):
        variables, total = self.total()
        return np.concatenate([g.numpy() for g in an.gradients(total, variables)], axis=None)


# An op of our own, since a spoilt `sum` or `*` here would count as a change in the call.
weigh = an.Op(
    "weigh",
    lambda total, x: total + np.vdot(weights_like(x), x).real,
    lambda g, out, total, x: g,
    lambda g, out, total, x: g * weights_like(x),
    complex=True,
)


def weights_like(x):
    turns = np.exp(1j * np.arange(np.size(x))).reshape(np.shape(x))
    return turns if x.dtype.kind == "c" else turns.real


def weighted_sum(results):
    total = an.Tensor(0.0)
    for each in (x for x in leaves(results) if isinstance(x, an.Tensor)):
        total = weigh(total, each)
    return total


NO_GRADIENT = ("bce, certain",)  # on its domain's edge, so it fails with the right rules too


def null_space(a):
    """The projection on it, which is the same for any basis that `qr` may choose."""
    basis = np.linalg.qr(a, "complete")[0][:, 1:]
    return basis @ basis.T


def layer_call(case):
    layer, (args, kwargs, _) = (
        layers.build(layers.Autonn, case),
        layers.inputs_of(layers.Autonn, case),
    )
    return Call(lambda: layer(*args, **kwargs), [])


def calls_by_rule(draws):
    """For each rule of each op, the calls whose graphs use it."""
    calls = [
        Call(
            call.function,
            call.arrays(number, complex if number % 2 and name not in REAL_ONLY else float),
        )
        for name, strategy in CASES.items()
        for number, call in enumerate(sample(strategy, draws))
    ]
    calls += [layer_call(case) for name, case in layers.CASES.items() if name not in NO_GRADIENT]
    calls += [
        Call(nn.dropout, [np.ones(9)]),
        Call(null_space, [np.sin(np.arange(1.0, 4))[:, None]]),
    ]
    calls.append(Call(np.clip, [np.linspace(-2, 2, 30), np.full(30, -1.0), np.ones(30)]))
    found = defaultdict(list)
    for order in (1, 2):  # some ops appear only inside the rules of others
        known = set(found)
        for call in (call._replace(order=order) for call in calls):
            for op, position in sorted(call.ops() - known, key=lambda key: (key[0].name, key[1])):
                if op not in (weigh, result):
                    found[op, position].append(call)
    return found


def with_mutant(op, position, mutant):
    """A context in which the operand at `position` gets its gradient from `mutant`."""
    if op.vjps:
        rules = (*op.vjps[:position], mutant, *op.vjps[position + 1 :])
        return mock.patch.object(op, "vjps", rules)
    right = op.backward

    def backward(g, out, *operands, **params):
        found = list(one_for_each(right(g, out, *operands, **params), len(operands), op.name))
        found[position] = mutant(g, out, *operands, **params)
        return found

    return mock.patch.object(op, "backward", backward)


def mutants(op, position):
    rule = op.rules[position]

    def changed(change):
        def mutant(*arguments, **params):
            found = rule(*arguments, **params)
            is_sparse = isinstance(found, Sparse)
            return found._replace(values=change(found.values)) if is_sparse else change(found)

        return mutant

    yield "sign", changed(lambda gradient: -gradient)
    yield "1.001", changed(lambda gradient: 1.001 * gradient)
    if op.complex:
        yield "conjugated", changed(lambda x: np.conj(x) if np.iscomplexobj(x) else x)
    if len(op.vjps) > 1:
        yield "swapped", lambda g, out, a, b, *rest, **params: rule(g, out, b, a, *rest, **params)


def fate(call, op, position, mutant):
    """What becomes of a mutant on one call, or None if it changes no derivative there."""
    right = call.derivatives()
    with with_mutant(op, position, mutant), np.errstate(all="ignore"):
        wrong = None
        with contextlib.suppress(Exception):
            wrong = call.derivatives()
        if wrong is None:
            return "crashed"
        if np.allclose(wrong, right, 0, 1e-9 * np.abs(right).max(initial=1)):
            return None
        try:
            gradcheck(call.function, *call.arrays, order=call.order)
        except GradientMismatch as error:
            return "caught" if f"rule of {op.name} " in str(error) else "blamed on another op"
        except Inconclusive:
            return "inconclusive"
    return "missed"


FAILURES = ["missed", "inconclusive", "blamed on another op"]


def mutation(draws, calls_per_mutant, every=1):
    """The names of mutants, by the worst that became of each on the calls that it changes."""
    found, worst_first = defaultdict(list), [*FAILURES, "caught", "crashed"]
    for (op, position), calls in list(calls_by_rule(draws).items())[::every]:
        # The largest first, since a single number is its own transpose and mean.
        calls = sorted(calls, key=lambda call: -sum(array.size for array in call.arrays))
        for name, mutant in mutants(op, position):
            fates = filter(None, (fate(call, op, position, mutant) for call in calls[: 10 * draws]))
            fates = itertools.islice(fates, calls_per_mutant)
            worst = min(fates, key=worst_first.index, default="changed nothing")
            found[worst].append(f"{op.name} {position} {name}")
    return found


def main(trials):
    is_bad = False
    if "mutants" in trials:
        fates = mutation(draws=20, calls_per_mutant=5)
        print({name: len(names) for name, names in fates.items()})
        print(*(f"{x}: {', '.join(fates[x])}" for x in fates if x != "caught"), sep="\n")
        is_bad = any(name in fates for name in FAILURES)
    if "programs" in trials:
        found = verdicts(10_000)
        print(dict(found))
        is_bad = is_bad or found["false alarm"] > 0 or found["inconclusive"] >= 100
    return is_bad


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["mutants", "programs"]))
