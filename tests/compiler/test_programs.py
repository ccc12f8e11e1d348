"""Plain, interpreted and native, in values and gradients: random programs, and every function.

If the interpreter differs from the plain function, the fault is in the tracing. If only the machine
code does, it is in the kernels. AUTONN_PROGRAMS=20000 sets the number of random programs.
"""

import os

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import autonn as an
from autonn.compiler.program import Interpreter
from autonn.core.trees import leaves, map_leaves
from autonn.testing.strategies import programs
from tests.compiler.twins import tell
from tests.op_cases import CASES, X

FLOATS = st.sampled_from([np.float32, np.float64])
PROGRAMS = programs(dtype=FLOATS, max_side=19, max_dims=3, max_ops=12)


def with_gradients(function):
    """`function`, and then its backward pass from a seed that tells the elements apart."""

    def both(*tensors):
        outputs = leaves(function(*tensors))
        for output in outputs:
            if isinstance(output, an.Tensor) and output.requires_grad:
                output.backward(np.cos(np.arange(output.size)).reshape(output.shape))
        return outputs

    return both


def interpreted(function):
    compiled = an.jit(function, strict=True)
    compiled.programs.compile = lambda program, memory: Interpreter(program)
    return compiled


def native(function):
    return an.jit(function, strict=True)


def outcome(function, inputs):
    tensors = [an.Parameter(array) for array in inputs]
    with np.errstate(all="ignore"):
        outputs = function(*tensors) + [
            tensor.grad for tensor in tensors if tensor.grad is not None
        ]
    return [x.numpy() if isinstance(x, an.Tensor) else np.asarray(x) for x in outputs]


def with_rounding(program, generator):
    """The program, with the result of each step and its gradient moved by about one ulp."""

    def moved(x):
        return x * (1 + generator.normal(size=x.shape) * np.finfo(x.dtype).eps).astype(x.dtype)

    namespace = {**program.namespace, "moved": an.Op("moved", moved, lambda g, out, x: moved(g))}
    body = [
        f"{line}; {name} = moved({name})" for line in program.lines for name in line.split()[:1]
    ]
    body = [*(f"{name} = moved({name})" for name in program.names), *body]
    exec(
        "\n    ".join(
            [program.source.splitlines()[0], *body, program.source.splitlines()[-1].strip()]
        ),
        namespace,
    )
    return with_gradients(namespace["f"])


def assert_close(found, expected, noise=0):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    eps = np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    scale = 1 + np.abs(expected * 1.0).max(initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(found * 1.0, expected * 1.0, 0, 64 * eps * scale + 8 * noise)


def check(program, *readers):
    plain = with_gradients(program.function)
    expected = outcome(plain, program.inputs)
    for reader in readers:
        note(f"comparing the {reader.__name__} program")
        assert_as_close_as_rounding_allows(
            program, outcome(reader(plain), program.inputs), expected
        )


def assert_as_close_as_rounding_allows(program, found, expected):
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        try:
            assert_close(ours, theirs)
        except AssertionError:  # then the program must be one that magnifies rounding as much
            rounded = with_rounding(program, np.random.default_rng(0))
            runs = [outcome(rounded, program.inputs)[position] for _ in range(20)]
            with np.errstate(all="ignore"):
                spread = np.abs(np.array(runs) - theirs)
            is_stable = np.isfinite(spread).all(axis=0) | np.isnan(runs).all(axis=0) & np.isnan(
                theirs
            )
            noise = spread.max(initial=0, where=np.isfinite(spread))
            assert_close(ours[is_stable], theirs[is_stable], noise)


@settings(max_examples=int(os.environ.get("AUTONN_PROGRAMS", 100)))
@given(PROGRAMS)
def test_random_programs(program):
    check(program, interpreted, native)


@pytest.mark.usefixtures("machine")
@settings(max_examples=20)
@given(PROGRAMS)
def test_random_programs_on_other_machines(program):
    check(program, native)


def as_function(call):
    """As `call.function`, in code that `jit` compiles."""
    target, arguments = (
        call.target,
        map_leaves(lambda x: X if isinstance(x, X) else x, call.arguments),
    )

    def function(*operands):
        remaining = list(operands)
        args, kwargs = map_leaves(lambda x: remaining.pop(0) if x is X else x, arguments)
        return target(*args, **kwargs)

    return function


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=max(1, settings().max_examples // 50), phases=[Phase.generate])
@given(st.data())
def test_every_function(name, data):
    """On tensors, and on plain arrays."""
    call = data.draw(CASES[name])
    function = as_function(call)
    plain = with_gradients(function)
    for compiled in (interpreted(plain), native(plain)):
        for seed in range(2):
            inputs = call.arrays(seed)
            for pair in zip(outcome(compiled, inputs), outcome(plain, inputs), strict=True):
                assert_close(*pair, noise=1e-11)
        assert "traced once" in compiled.report()
    if name not in ("piecewise", "reshape"):  # on arrays, a callback and order="A" run plain
        tell(lambda jit: map(jit(lambda arrays: function(*arrays)), map(call.arrays, range(2))), 1)


SCALARS = {
    name: function
    for name, function in {**vars(np), **vars(an)}.items()
    if (
        name in CASES
        and isinstance(function, np.ufunc)
        and function.nin == 2
        and not function.signature
        and name != "ldexp"  # its second operand is an integer
    )
    or (isinstance(function, an.Op) and len(function.rules) == 2 and name != "matmul")
}


def test_a_changing_number_adapts_to_float32_in_every_op_of_two_operands():
    x = an.Parameter([0.5, 1.5], dtype=np.float32)

    def story(jit):
        @jit
        def function(number):
            outputs = leaves([f(x, number) for f in SCALARS.values()])
            tracking = [y for y in outputs if isinstance(y, an.Tensor) and y.requires_grad]
            return outputs, [an.gradients(y.sum(), [x]) for y in tracking]

        return map(function, (1.1, 1.2, 1.3))

    tell(story, traces=2)
