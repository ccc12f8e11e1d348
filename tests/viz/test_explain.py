import ast
import contextlib
import gc
import io
import re
import sys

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
BUILT_IN_OPS = {op.name: op for op in gc.get_objects() if issubclass(type(op), an.Op)}


def python(text):
    """A printed formula as Python."""
    text = re.sub(
        r"(\w+)′\(([^)]*)\)", lambda x: re.sub(r"[^\w\u0302]", "_", f"slope_{x[0]}"), text
    )
    for sign, code in (SIGNS | NAMES).items():
        text = text.replace(sign, code)
    return re.sub(r"('.*?')|(?<=[\w\u0302)\]]) (?=[\w(\[])", lambda found: found[1] or "@", text)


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
    total = np.zeros(shape, np.result_type(*pieces))
    for piece, place in zip(pieces, indices or [index], strict=True):
        np.add.at(total.reshape(-1), np.arange(total.size).reshape(shape)[place], piece)
    return total


def concatenate(*args, **options):  # the op takes its operands one by one
    return np.concatenate(args, **options) if options else np.concatenate(*args)


FUNCTIONS = {
    "Σ": np.sum, "Σ_rows": lambda x: x.sum(0), "σ": special.expit, "NaN": np.nan, "Φ": special.ndtr,
    "φ": lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi), "softmax": an.softmax, "at": np.s_,
    "truth": lambda x: 1.0 * (x != 0), "invert": np.logical_not,
    "scatter_add": scatter_add, "concatenate": concatenate,
    "stack": lambda *x, axis: np.stack(x, axis),
    "einsum": lambda *x, **given: np.einsum(*given.values(), *x),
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


@np.errstate(all="ignore")  # a textbook's formula has no guard against log(0)
def evaluate(explanation, ops=()):
    """Run the printed text, which sees nothing of the engine's backward pass."""
    scope = Scope(FUNCTIONS | {op.name: op for op in ops})
    scope.update({python(name): value for name, value in explanation.given.items()})
    for line in str(explanation).split("\nForward\n")[1].splitlines():
        if found := re.match(r" +(\S+(?:, \S+)?) (\+?=) (.+?)(  |$)", line):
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
    assert an.explain(cost).latex().isascii()  # as pdflatex needs


def test_shared_and_tangled_values_give_the_gradients():
    for result in (recurrence(), tangle(60)):
        nodes = an.core.node.history(an.core.tensor.node_of(result))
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
    assert {"k", "k₂"} <= set(text.split())


def test_long_graphs_fold():
    for result, remark in ((chain(10_000), "×5,000"), (recurrence(), "×30"), (tangle(2000), "ops")):
        text = str(an.explain(result))
        assert remark in text
        assert len(text.splitlines()) < 500


def test_a_stack_of_folded_passes_is_elided():
    text = str(an.explain(nn.RNN(3, 4, batch_first=True)(normal(2, 200, 3))[0].sum()))
    assert "stack(h₁, ..., h₂₀₀, axis=0)" in text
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


def backward_text(result):
    return str(an.explain(result)).split("Backward")[1]


def test_formulas_are_the_textbooks_with_no_guards():
    v, matrix = Parameter(normal(5), name="v"), Parameter(normal(5, 5), name="A")
    text = assert_gives_the_gradients(v @ matrix @ v, {"v": v, "A": matrix})
    assert "∇v = u + A ∇u" in text
    assert "∇A = outer(v, ∇u)" in text
    assert "∇v = ∇u · v / u" in backward_text(np.linalg.norm(v) ** 2)
    p = Parameter([0.2, 0.7, 0.4, 0.9, 0.5], name="p")
    text = backward_text(nn.binary_cross_entropy(p, [0, 1, 1, 0, 1]))
    assert "(p − y) / (p ⊙ (1 − p))" in text


def test_a_guard_that_matters_is_printed():
    x = Parameter(np.zeros(5), name="x")
    assert_gives_the_gradients(np.linalg.norm(x), {"x": x})


@pytest.mark.parametrize(
    ("output", "loss", "target"),
    [
        (None, nn.cross_entropy, np.arange(6) % 3),
        (None, nn.CrossEntropyLoss(label_smoothing=0.1), np.arange(6) % 3),
        ("sigmoid", nn.binary_cross_entropy, np.eye(6, 3)),
        (None, nn.binary_cross_entropy_with_logits, np.eye(6, 3)),
    ],
)
def test_the_error_of_a_cross_entropy_is_output_less_target(output, loss, target):
    model = nn.MLP([4, 5, 3], "tanh", output, dtype=float)
    leaves = dict(zip(["W₁", "b₁", "W₂", "b₂"], model.parameters(), strict=True))
    cost = loss(model(normal(6, 4)), target)
    assert "δ₂ = (a₂ − y) / n" in assert_gives_the_gradients(cost, leaves)
    assert evaluate(an.explain(cost))["C"] == pytest.approx(cost.item())


def test_a_weighted_cross_entropy_is_not_passed_off_as_the_plain_one():
    z = Parameter(normal(6, 3), name="p")
    cost = nn.cross_entropy(z, np.arange(6) % 3, weight=[1.0, 2.0, 5.0])
    assert "− y) / n" not in assert_gives_the_gradients(cost, {"p": z})


def test_different_things_have_different_names():
    x = Parameter(normal(5), name="x")
    slopes = an.leaky_relu(x, 0.1) + an.leaky_relu(x, 0.2) + an.gelu(x) + an.gelu(x, "tanh")
    left_sides = re.findall(r"(\S+′\(.*?\)) =", backward_text(slopes.sum()))
    assert len(set(left_sides)) == 4
    twins = [an.Op("f", lambda x, k=k: k * x, lambda g, out, x, k=k: k * g) for k in (2, 3)]
    assert "f₂(u" in str(an.explain(twins[1](twins[0](x))))
    product = Parameter(1.0, name="h1") * Parameter(2.0, name="h") * Parameter(3.0, name="h")
    given = an.explain(product).latex().split("Forward")[0]
    assert re.findall(r"h_\{\d\}", given) == ["h_{1}", "h_{2}", "h_{3}"]


def test_layers_name_their_own_values():
    state = an.Tensor(normal(2, 4), name="before", dtype="float32")
    text = str(an.explain(nn.LSTMCell(3, 4)(normal(2, 3), (normal(2, 4), state))[0].sum()))
    assert {"c = f ⊙ before + i ⊙ g", "h = o ⊙ tanh(c)"} <= set(re.split(r"\s\s+", text))
    x = normal(2, 3, 4)
    text = str(an.explain(nn.MultiheadAttention(4, 2, batch_first=True)(x, x, x)[0].sum()))
    assert {"O = A V", "∇V = Aᵀ ∇O"} <= set(re.split(r"\s\s+", text))
    assert r"\hat{x}" in an.explain(nn.LayerNorm(4)(Parameter(x)).sum()).latex()


def test_the_text_can_be_piped_under_cp1252(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    print(an.explain(network()[1]), flush=True)
    assert b"grad W2 = delta2^T a1" in output.buffer.getvalue()


def test_a_well_trained_classifier_still_gets_the_short_formula():
    logits = Parameter(12 * np.eye(3), dtype="float32", name="p")
    assert "∇p = (a − y) / n" in backward_text(nn.cross_entropy(logits, [0, 1, 2]))


def test_complex_and_batched_formulas():
    z, w = Parameter(normal(5) + 1j * normal(5), name="p"), Parameter(normal(5) * 1j, name="q")
    text = assert_gives_the_gradients(abs(z * w).sum(), {"p": z, "q": w})
    assert "∇p = ∇u₁ ⊙ conjugate(q)" in text
    matrix = Parameter(normal(4, 4), name="A")
    text = str(an.explain(an.vmap(lambda x: an.tanh(matrix @ x))(normal(300, 4)).sum()))
    assert "tanh′(z) = 1 − a²" in text
    assert len(text) < 2000
