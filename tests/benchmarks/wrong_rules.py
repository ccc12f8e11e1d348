"""Wrong backward passes in three forms, and the verdicts of our checker, PyTorch's and JAX's.

python tests/benchmarks/wrong_rules.py               the table in docs/other-gradients.md
python tests/benchmarks/wrong_rules.py --right 1000  the right rules, on that many drawn calls
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.test_util import check_grads

sys.path.insert(0, str(Path(__file__).parents[2]))

from autonn.testing import (
    LAWS,
    GradientMismatch,
    check_op,
    from_jax,
    from_torch,
    gradcheck,
)
from tests.testing.textbook import LAYERS, WRONG_RULES

POINTS = 5  # random points, for the checkers that take one


def in_torch(layer, bug):
    forward, backward = layer.as_pair(torch, bug)

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            out, ctx.cache = forward(*inputs)
            return out

        @staticmethod
        def backward(ctx, *g):
            return backward(g if len(g) > 1 else g[0], ctx.cache)

    return Layer.apply


def in_jax(layer, bug):
    forward, backward = layer.as_pair(jnp, bug)
    function = jax.custom_vjp(lambda *inputs: forward(*inputs)[0])
    function.defvjp(forward, lambda cache, g: backward(g, cache))
    return jax.jit(function)


FORMS = {
    "pair": lambda layer, bug: layer.as_op(np, bug),
    "torch": lambda layer, bug: from_torch(in_torch(layer, bug)),
    "jax": lambda layer, bug: from_jax(in_jax(layer, bug)),
}


def fails(check, *arguments, error=GradientMismatch, **options):
    try:
        check(*arguments, **options)
    except error:
        return True
    return False


def at_random_points(layer, bug):
    """At how many points each checker fails the rule."""
    counts, generator = Counter(), np.random.default_rng(0)
    ours, by_torch, by_jax = FORMS["torch"](layer, bug), in_torch(layer, bug), in_jax(layer, bug)
    for _ in range(POINTS):
        arrays = [generator.normal(size=shape) for shape in layer.shapes(4, 4)]
        tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
        counts["ours"] += fails(gradcheck, lambda *inputs: ours(*inputs), *arrays)
        counts["torch"] += not torch.autograd.gradcheck(by_torch, tensors, raise_exception=False)
        for name, is_double in (("jax", False), ("jax64", True)):
            with jax.enable_x64(is_double):
                inputs = list(map(jnp.asarray, arrays))
                # Its default modes include forward mode, which a custom_vjp refuses.
                counts[name] += fails(check_grads, by_jax, inputs, 1, ["rev"], error=AssertionError)
    return list(counts.values())


@mock.patch("autonn.testing.laws.many_calls.MOST_SHRINKS", 0)  # only the verdicts are needed
def table():
    print("| Layer | Mistake | `check_op` | `gradcheck` | PyTorch | JAX | JAX, float64 |")
    print("|---|---|---|---|---|---|---|")
    for name, bug in [*WRONG_RULES, *((name, None) for name in LAYERS)]:
        layer = LAYERS[name]
        caught = sum(
            fails(check_op, make(layer, bug), layer.operands(), laws=["gradient"])
            for make in FORMS.values()
        )
        cells = [name, bug or "none", caught, *at_random_points(layer, bug)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def right_rules(calls, forms, laws):
    for form in forms:
        for name, layer in LAYERS.items():
            op = FORMS[form](layer, None)
            try:
                report = check_op(op, layer.operands(), max_examples=calls, laws=laws)
                verdict = f"{report.checked} pass; skipped: {dict(report.reasons)}"
            except AssertionError as error:
                verdict = f"FALSE ALARM\n{error}"
            print(f"{form}, {name}: {verdict}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--right", type=int)
    parser.add_argument("--forms", nargs="+", default=FORMS)
    parser.add_argument("--laws", nargs="+", default=LAWS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    right_rules(options.right, options.forms, options.laws) if options.right else table()
