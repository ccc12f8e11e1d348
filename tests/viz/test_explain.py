import ast
import contextlib
import gc
import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import special

import autonn as an
from autonn import Parameter, nn
from tests.nn import cases as layer_cases
from tests.op_cases import CASES
from tests.viz.graphs import chain, network, normal, recurrence, tangle

SIGNS = {"−": "-", " ⊙ ": "*", " · ": "*", "ᵀ": ".mT", "²": "**2", "³": "**3", "^": "**"}
SIGNS |= {"≤": "<=", "≥": ">=", "≠": "!=", " = ": "==", " and ": "*", " or ": "|"}
NAMES = {"∇": "grad_", **{chr(ord("₀") + k): f"_{k}" for k in range(10)}}
BUILT_IN_OPS = {op.name: op for op in gc.get_objects() if type(op) is an.Op}


def python(text):
    """A printed formula as Python."""
    text = re.sub(r"(\w+)′\(([^)]*)\)", r"slope_\1_\2", text)
    for sign, code in (SIGNS | NAMES).items():
        text = text.replace(sign, code)
    return re.sub(r"('.*?')|(?<=[\w)\]]) (?=[\w(\[])", lambda found: found[1] or "@", text)


class Brackets(ast.NodeTransformer):
    """[condition] is 1 or 0, and any other list of numbers is an array."""

    def visit_List(self, node):
        is_numbers = not any(isinstance(x, ast.Name) for x in ast.walk(node))
        self.generic_visit(node)
        only = node.elts[0] if len(node.elts) == 1 else None
        is_fraction = is_numbers and isinstance(getattr(only, "op", None), ast.Div)
        is_condition = isinstance(only, ast.Compare | ast.BinOp) and not is_fraction
        if not (is_condition or (is_numbers and node.elts)):
            return node
        function = ast.Name("truth" if is_condition else "array", ast.Load())
        return ast.Call(function, node.elts if is_condition else [node], [])

    def visit_BinOp(self, node):
        self.generic_visit(node)
        node.op = ast.Add() if isinstance(node.op, ast.BitOr) else node.op
        return node


def scatter_add(*pieces, shape, index=None, indices=None):
    total = np.zeros(shape)
    for piece, place in zip(pieces, indices or [index], strict=True):
        np.add.at(total.reshape(-1), np.arange(total.size).reshape(shape)[place], piece)
    return total


def concatenate(*args, **options):  # the op takes its operands one by one
    return np.concatenate(args, **options) if options else np.concatenate(*args)


FUNCTIONS = {
    "Σ": np.sum, "Σ_rows": lambda x: x.sum(0), "σ": special.expit, "NaN": np.nan, "at": np.s_,
    "truth": lambda x: 1.0 * (x != 0), "invert": np.logical_not,
    "scatter_add": scatter_add, "concatenate": concatenate,
    "stack": lambda *x, axis: np.stack(x, axis),
    "einsum": lambda *x, subscripts: np.einsum(subscripts, *x),
}  # fmt: skip


class Scope(dict):
    """Any other function is NumPy's if that takes the arguments, and else the op of that name."""

    def __missing__(self, name):
        function, op = vars(np).get(name), BUILT_IN_OPS.get(name)
        if op is None:
            return function

        def call(*args, **options):
            axes = {"axis": tuple(range(np.ndim(args[0])))}
            for attempt, unsaid in (
                (function, {}),
                (op, {}),
                (op, axes),
                (op, {"keepdims": False}),
            ):
                with contextlib.suppress(TypeError):
                    return attempt(*args, **unsaid | options)
            return op(*args, keepdims=False, **axes | options)

        call.reduce = getattr(function, "reduce", None)  # as in maximum.reduce(x, axes)
        return call


def evaluate(explanation, ops=()):
    """Run the printed text, which sees nothing of the engine's backward pass."""
    scope = Scope(FUNCTIONS | {op.name: op for op in ops})
    scope.update({python(name): value for name, value in explanation.given.items()})
    for line in str(explanation).split("\nForward\n")[1].splitlines():
        if found := re.match(r" +(\S+) (\+?=) (.+?)(  |$)", line):
            tree = Brackets().visit(ast.parse(python(found[3]), mode="eval"))
            value = eval(compile(ast.fix_missing_locations(tree), line, "eval"), {}, scope)
            name = python(found[1])
            value = value + scope.get(name, 0) if found[2] == "+=" else value
            scope[name] = value if isinstance(value, tuple) else np.asarray(value)
    return scope


def assert_gives_the_gradients(result, leaves, ops=(), **options):
    explanation = an.explain(result, **options)
    scope = evaluate(explanation, ops)
    result.backward(np.ones(result.shape))
    for name, leaf in leaves.items():
        if leaf.grad is not None:
            printed = scope[python(f"∇{name}")]
            assert printed.shape == leaf.shape, explanation
            np.testing.assert_allclose(printed, leaf.grad.numpy(), 1e-7, 1e-8, err_msg=explanation)
    return str(explanation)


def weighted_sum(results):
    parts = results if isinstance(results, tuple | list) else [results]
    return sum((part * an.randn(*part.shape)).sum() for part in parts)


def test_a_network_gives_the_four_equations():
    model, loss = network()
    leaves = dict(zip(["W₁", "b₁", "W₂", "b₂"], model.parameters(), strict=True))
    text = assert_gives_the_gradients(loss, leaves)
    for line in (
        "parameter 0.weight",
        "z₁ = x W₁ᵀ + b₁",
        "δ₂ = ∇a₂ ⊙ σ′(z₂)",
        "δ₁ = (δ₂ W₂) ⊙ σ′(z₁)",
        "∇b₁ = Σ_rows(δ₁)",
        "∇W₂ = δ₂ᵀ a₁",
    ):
        assert line in text


def test_the_bias_of_a_single_unit_is_a_sum_over_rows_too():
    assert "∇b₂ = Σ_rows(δ₂)" in str(an.explain(network([2, 3, 1])[1]))


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings.default.max_examples // 20, phases=[Phase.generate])
@given(data=st.data())
def test_every_op_is_written_out_and_gives_the_gradients(name, data):
    call = data.draw(CASES[name])
    leaves = {f"p{k}": Parameter(x, name=f"p{k}") for k, x in enumerate(call.arrays(0))}
    cost = weighted_sum(call.function(*leaves.values()))
    if cost.requires_grad:
        assert ".vjps[" not in assert_gives_the_gradients(cost, leaves, depth=9)


@pytest.mark.parametrize("name", layer_cases.CASES)
def test_every_layer_is_written_out_and_gives_the_gradients(name):
    case = layer_cases.CASES[name]
    layer = layer_cases.build(layer_cases.Autonn, case)
    args, options, leaves = layer_cases.inputs_of(layer_cases.Autonn, case)
    leaves += layer.parameters() if isinstance(layer, nn.Module) else []
    named = {f"p{k}": leaf.named(f"p{k}") for k, leaf in enumerate(leaves)}
    cost = weighted_sum(layer_cases.outputs_of(layer(*args, **options)))
    assert ".vjps[" not in assert_gives_the_gradients(cost, named, depth=9)


def test_shared_and_tangled_values_give_the_gradients():
    for result in (recurrence(), tangle(60)):
        nodes = an.core.node.history(result._node)
        expected = dict(an.core.backward.backpropagate(nodes[-1], np.float64(1)))
        scope = evaluate(an.explain(result, depth=9))
        leaves = [node for node in expected if not node.op]
        assert len(leaves) >= 2
        for leaf in leaves:
            np.testing.assert_allclose(scope[f"grad_{leaf.name}"], expected[leaf], rtol=1e-8)


def in_place(g, out, x):
    slope = x * x
    slope *= 3
    return g * slope


def by_a_loop(g, out, x):
    return np.array([3 * float(a) ** 2 * b for a, b in zip(x, g, strict=True)])


def through_a_view(g, out, x):
    total = g * x * x
    view = total[:]
    view *= 3
    return total


def by_a_branch(g, out, x):
    return 3 * g * x**2 if (x != 0).any() else 0 * g


@pytest.mark.parametrize(
    ("rule", "line"),
    [
        (lambda g, out, x: g * 3 * x**2, "∇x = 3 · ∇y ⊙ x²"),
        (lambda g, out, x: 3 * g * special.cbrt(out) ** 2, "cbrt(y)²"),
        (lambda g, out, x: g * x, "∇x = ∇y ⊙ x "),  # wrong, and printed as it is
        (in_place, "∇x = ∇y ⊙ 3 · x ⊙ x"),
        (by_a_loop, "∇x = cube.vjps[0](∇y, y, x)"),
        (through_a_view, "∇x = cube.vjps[0](∇y, y, x)"),
        (by_a_branch, "∇x = cube.vjps[0](∇y, y, x)"),
    ],
)
def test_custom_ops_are_explained_by_their_own_rules(rule, line):
    cube, x = an.Op("cube", lambda x: x**3, rule), Parameter([1.0, -2.0, 3.0], name="x")
    text = assert_gives_the_gradients(cube(x).named("y"), {"x": x}, [cube])
    assert "y = cube(x)" in text
    assert line in text


def test_a_custom_op_with_a_built_in_name_keeps_its_own_rule():
    relu, x = an.Op("relu", abs, lambda g, out, x: x), Parameter([1.0, -2.0], name="x")
    assert_gives_the_gradients((relu(x) * 5).sum(), {"x": x}, [relu])


def test_letters_give_way_to_the_names_of_the_user():
    a, z, u = (Parameter(k + 1.0, name=name) for k, name in enumerate(["a", "z", "C"]))
    assert_gives_the_gradients(an.tanh(a * z + u) * a - 1, {"a": a, "z": z, "C": u})


def test_constants_of_layers_and_of_rules_have_names_of_their_own():
    t = Parameter(normal(9), name="t")
    result = np.where(np.arange(9) > 2, t[np.arange(9) // 2], 0).std()
    text = assert_gives_the_gradients(result, {"t": t})
    assert {"k", "k₂", "r₁"} <= set(text.split())


def test_long_graphs_fold():
    for result, remark in ((chain(10_000), "×5,000"), (recurrence(), "×30"), (tangle(2000), "ops")):
        text = str(an.explain(result))
        assert remark in text
        assert len(text.splitlines()) < 500


def test_a_stack_of_folded_passes_is_elided():
    text = str(an.explain(nn.RNN(3, 4)(normal(2, 200, 3))[0].sum()))
    assert "stack(a₁, ..., a₂₀₀, axis=1)" in text
    assert len(text.splitlines()) < 60


def test_depth_closes_modules():
    _model, loss = network()
    assert "MLP (6 ops) gives a₂" in str(an.explain(loss, depth=0))


def test_latex_has_the_equations():
    model = nn.MLP([4, 8, 3], "sigmoid")
    explanation = an.explain(model(normal(5, 4)).sum())
    latex = explanation.latex()
    assert r"{{\delta}_{1}} &= ({\delta}_{2} \, W_{2}) \odot \sigma'(z_{1})" in latex
    assert latex.isascii()
    assert explanation._repr_latex_() == latex
    assert latex in explanation.latex(document=True)


def test_names_stay_text():
    name = '\\input{x}$%#&_^~<"|\nβ层'
    explanation = an.explain(an.Op(name, abs, lambda g, out, x: g)(Parameter(1.0, name=name)))
    assert name.replace("\n", "\\n") in str(explanation)
    escaped = (
        r'{\backslash}input\{x\}\$\%\#\&\_{\hat{\ }}{\sim}{<}\texttt{"}{|}{\hookleftarrow}{\beta}'
    )
    assert explanation.latex().count(escaped + r"\text{层}") == 5
    assert "xeCJK" in explanation.latex(document=True)


def test_many_leaves_of_one_op_fold_until_depth_opens_them():
    leaves = {f"p{k}": Parameter([k, 1.0], name=f"p{k}") for k in range(40)}
    result = (np.concatenate(list(leaves.values())) ** 2).sum()
    assert "concatenate(p0, ..., p39" in str(an.explain(result))
    assert_gives_the_gradients(result, leaves, depth=1)


def test_small_raised_and_lowered_letters_become_plain_tex():
    assert an.explain(Parameter(1.0, name="hₜ₋₁") * Parameter(2.0, name="ℓ²")).latex().isascii()
