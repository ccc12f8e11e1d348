"""Programs built by hand, run by the interpreter and as machine code. No tracing is involved."""

import operator
import subprocess
import sys
import threading
import tracemalloc
import types

import numpy as np
import pytest

from autonn.compiler import kernels
from autonn.compiler.kernels import internals
from autonn.compiler.program import Interpreter, Mismatch, Origin, Program
from autonn.core.op import Op

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=[Interpreter, kernels.compile_program], ids=["interpreted", "native"])
def build(request):
    return request.param


def call(program, function, *args, **options):
    """Record a call, with ones as the data."""
    data = [x.typed(np.ones(x.shape, x.dtype)) if hasattr(x, "typed") else x for x in args]
    return program.call(function, args, {}, function(*data), **options)


def update(rate=lambda: 0.5, shape=X.shape):
    """w - rate * x, its sum, and a guard that the sum is negative."""
    program = Program()
    x, w = program.input(np.ones(shape, "f4")), program.input(np.ones(shape, "f4"), is_frozen=True)
    step = call(program, np.multiply, program.host_call(rate, (), 0.5), x)
    new = call(program, np.subtract, w, step)
    total = call(program, np.sum, new)
    program.guard(call(program, np.less, total, 0), True, "the sum is not negative")
    program.outputs = [new, total]
    return program


def test_the_printer_shows_every_kind_of_instruction():
    program, body = Program(), Program()
    x, rate = program.input(X), program.host_call(np.random.default_rng, (7,), 0.5)
    total, row = body.input(X[0]), body.input(X[0])
    body.origin = Origin(op=Op("add", np.add, None, None), is_gradient=True)
    body.outputs = [call(body, np.add, total, call(body, np.multiply, row, rate)), total]
    (last,), stacks = program.loop(body, [program.constant(X[1])], [x], length=2, reverse=True)
    program.guard(call(program, operator.getitem, last, (0, ...)), False, "")
    program.outputs = stacks
    assert str(program).splitlines() == [
        "def program(a: float32[2, 3]):",
        "    b: float = host default_rng(7)",
        "    c: float32[3] = <float32[3]>",
        "    def body(d: float32[3], e: float32[3]):",
        "        f: float32[3] = multiply(e, b)  # gradient of add",
        "        g: float32[3] = add(d, f)  # gradient of add",
        "        return g, d",
        "    h: float32[3], i: float32[2, 3] = loop(body, carry=[c], xs=[a], "
        "length=2, reverse=True)",
        "    j: float32[] = getitem(h, (0, ...))",
        "    guard not j",
        "    return i",
    ]


def test_a_body_that_does_not_fit_its_loop_is_refused():
    program, body = Program(), Program()
    body.outputs = [call(body, np.sum, body.input(X))]
    with pytest.raises(ValueError, match="does not fit"):
        program.loop(body, [program.input(X)], [], length=3)


@pytest.mark.parametrize("x", [X, X.T.copy().T, X.astype(">f4"), np.repeat(X, 2, 1)[:, ::2]])
def test_inputs_may_have_any_layout_and_a_python_float_adapts(build, x):
    new, total = build(update()).run(x, -X)
    np.testing.assert_array_equal(new, -1.5 * X, strict=True)
    np.testing.assert_array_equal(total, np.array(-22.5, "f4"), strict=True)
    assert not new.flags.writeable


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ((X.T, X), "an argument changed from float32[2, 3] to float32[3, 2]"),
        ((X, X.astype(int)), "a tensor changed from float32[2, 3] to int64[2, 3]"),
        ((X.tolist(), X), "an argument changed from float32[2, 3] to list"),
        ((np.ma.array(X), X), "an argument changed from float32[2, 3] to MaskedArray"),
        ((X, X), "the sum is not negative"),
    ],
)
def test_a_run_that_does_not_fit_says_why(build, inputs, reason):
    outcome = build(update()).run(*inputs)
    assert type(outcome) is Mismatch
    assert outcome.reason == reason


def test_python_numbers_as_inputs_and_outputs(build):
    program = Program()
    x, row, flag, small = map(program.input, (X, 1, True, X.astype("i1")))
    scaled = call(program, np.multiply, call(program, operator.getitem, x, row), row)
    program.outputs = [call(program, np.add, scaled, flag), row, call(program, np.add, small, row)]
    run = build(program).run
    scaled, row, _ = run(X, -1, True, X.astype("i1"))
    np.testing.assert_array_equal(scaled, 1 - X[1], strict=True)
    np.testing.assert_array_equal(row, np.array(-1), strict=True)
    assert type(run(X, 2**70, True, X.astype("i1"))) is Mismatch
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        run(X, 2, False, X.astype("i1"))


def test_a_result_of_another_shape_is_a_mismatch(build):
    program = Program()
    program.outputs = [call(program, np.flatnonzero, program.input(X))]
    run = build(program).run
    assert run(X + 1)[0].tolist() == [0, 1, 2, 3, 4, 5]
    assert run(X).instruction is program.instructions[0]


def test_nothing_with_an_effect_runs_after_a_guard_that_fails(build):
    program, log = Program(), []
    x = program.input(X)
    program.host_call(log.append, ("before",), None)
    program.guard(call(program, np.any, x), True, "")
    program.host_call(log.append, ("after",), None)
    program.call(log.append, (x,), {}, None, has_effects=True)
    run = build(program).run
    run(X * 0)
    assert log == ["before"]
    run(X)
    assert log[1:3] == ["before", "after"]
    assert not np.shares_memory(log[3], X)


def test_outputs_share_no_memory_with_arguments_or_with_later_runs(build):
    program, buffer = Program(), np.zeros_like(X)
    x = program.input(X)
    reused = call(program, lambda x: np.add(x, 1, out=buffer), x, has_effects=True)
    doubled = call(program, np.multiply, x, 2)
    viewed = call(program, np.rot90, call(program, np.negative, x))
    program.outputs = [x, call(program, np.transpose, x), reused, doubled, viewed]
    run, given = build(program).run, X.copy()
    kept = [output[:1] for output in run(given)]
    given += 100
    for _ in range(20):
        run(given)
    for found, expected in zip(kept, [X, X.T, X + 1, X * 2, np.rot90(-X)], strict=True):
        np.testing.assert_array_equal(found, expected[:1])


def test_a_writable_output_shares_no_memory():
    program, big = Program(), np.ones(300)
    w = program.input(big, is_frozen=True)
    doubled = [call(program, np.multiply, w, 2) for _ in range(3)]  # which become one instruction
    program.outputs, program.writable = [*doubled, w, program.constant(big.cumsum())], {0, 1, 3, 4}
    run = kernels.compile_program(program).run
    for _ in range(3):
        outputs = run(big)
        assert [x[0] for x in outputs] == [2, 2, 2, 1, 1]
        for position in program.writable:
            outputs[position][0] = 10 + position
        assert [x[0] for x in (*outputs, big)] == [10, 11, 2, 13, 14, 1]
        assert not outputs[2].flags.writeable


def test_buffers_are_reused_also_while_the_last_few_results_are_held():
    run, held, addresses = kernels.compile_program(update()).run, [], set()
    for _ in range(100):
        held = [*held[-5:], run(X, -X)]
        addresses.add(held[-1][0].ctypes.data)
    assert len(addresses) == 7


def test_a_run_inside_a_run_and_runs_in_threads_have_memory_of_their_own():
    def rate():
        if not getattr(local, "is_inside", False):
            local.is_inside = True
            run(x * 7, -x)
            local.is_inside = False
        return 0.5

    def work(scale):
        results = (run(x * scale, -x)[0] for _ in range(30))
        outcomes.append(all((result == -1 - scale / 2).all() for result in results))

    local, x, outcomes = threading.local(), np.ones(60_000, "f4"), []
    run = kernels.compile_program(update(rate, x.shape)).run
    workers = [threading.Thread(target=work, args=(scale,)) for scale in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert outcomes == [True] * 4


def test_programs_for_many_lengths_need_little_more_memory_than_the_longest():
    def peak(lengths):
        memory, runs = kernels.Memory(), []
        tracemalloc.start()
        for length in lengths:
            program = Program()
            y = call(program, np.exp, program.input(x[:length]))
            program.outputs = [call(program, np.subtract, y, call(program, np.sum, y))]
            runs.append(kernels.compile_program(program, memory).run)
            runs[-1](x[:length])
        held = tracemalloc.get_traced_memory()[0]
        memory.release()
        assert tracemalloc.get_traced_memory()[0] < held - x.nbytes / 2
        tracemalloc.stop()
        return held

    x = np.zeros(400_000)
    assert peak(range(380_000, 400_000, 2_000)) < 2.2 * peak([400_000])


def test_many_runs_in_one_call_give_what_single_runs_give():
    def runs(repeats):
        rates = iter(np.arange(1.0, 100).tolist())
        executable = kernels.compile_program(update(rates.__next__))
        if repeats:
            outputs, stacks = executable.repeater({1: 0}, [1]).run([X, -X], {0: batches}, picks)
            return outputs[0], *stacks
        states = [(-X, None)]
        for pick in picks:
            states.append(executable.run(batches[pick % 3], states[-1][0]))
        weights, totals = zip(*states[1:], strict=True)
        return weights[-1], totals

    batches, picks = np.stack([X, X[::-1], X * 2]), np.arange(2, 9)
    for found, expected in zip(runs(True), runs(False), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    repeater = kernels.compile_program(update()).repeater({1: 0}, [1])
    assert type(repeater.run([X, -X], {0: batches * [[[1]], [[-99]], [[1]]]}, picks)) is Mismatch


# Where machine code cannot run


def reason_in_a_new_process(setup):
    script = f"""{setup}
from autonn.compiler import kernels
from autonn.compiler.program import Program
try:
    kernels.compile_program(Program())
except kernels.Unavailable as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")
    if done.returncode == 77:
        pytest.skip("this system cannot deny executable memory")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_missing_llvmlite_is_named():
    reason = reason_in_a_new_process("import sys; sys.modules['llvmlite'] = None")
    assert "pip install llvmlite" in reason


@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's prctl")
def test_denied_executable_memory_is_found_without_a_crash():
    deny = "ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0)))"  # PR_SET_MDWE
    reason = reason_in_a_new_process(f"import ctypes, sys\nif {deny}: sys.exit(77)")
    assert "executable memory" in reason


@pytest.mark.parametrize("offset", ["LENGTH", "TUPLE_ITEMS", "RANK", "DTYPE", "FLAGS"])
def test_the_self_test_notices_another_layout(offset, monkeypatch):
    monkeypatch.setattr(internals, offset, getattr(internals, offset) - 8)
    monkeypatch.setattr(internals, "self_test", internals.self_test.__wrapped__)
    with pytest.raises(kernels.Unavailable, match="does not lay out"):
        kernels.start()


def test_llvmlites_public_method_compiles_where_the_private_one_is_gone(monkeypatch):
    from autonn.compiler.kernels.machine import native

    public_only = types.SimpleNamespace(ExecutionEngine=native.llvm.ExecutionEngine)
    monkeypatch.setattr(native, "_finalize", internals.finalizer(public_only))
    native.load.cache_clear()
    assert kernels.compile_program(update()).run(X, -X)[1] == -22.5
