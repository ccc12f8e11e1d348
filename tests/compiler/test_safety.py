"""Living with `jit`: Ctrl-C, signals, other threads, and machines on which it cannot compile."""

import inspect
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
import types

import numpy as np
import pytest

import autonn as an
from autonn import Parameter, Tensor, nn, optim
from autonn.compiler import kernels
from autonn.compiler.frontend import hooks
from autonn.ops import random
from tests.compiler.twins import described

X = np.array([1.0, 2.0, 3.0])
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it uses fork or SIGUSR1")


def interrupted(function, moment):
    """Call `function`, with a Ctrl-C before that instruction. Returns whether there was one."""
    moments, outer = itertools.count(moment, -1), sys.gettrace()

    def hook(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(moments) == 0:
            raise KeyboardInterrupt
        return hook

    try:
        sys.settrace(hook)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(outer)
    return False


def test_an_interrupted_step_has_happened_wholly_or_not_at_all():
    model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.1))
    opt = optim.Adam(model.parameters(), optim.cosine(0.1, 10_000))
    counter = Tensor(0.0)

    @an.jit(strict=True)
    def step():
        opt.zero_grad()
        loss = model(X).sum()
        loss.backward()
        opt.step()
        counter.assign(counter + 1)
        return loss

    def parts():
        tensors = [*model.parameters(), *(t for s in opt.state.values() for t in s.values())]
        arrays = [tensor.numpy() for tensor in (counter, *tensors)]
        return [*(a.ctypes.data for a in arrays), opt.next_lr, random.get_state()], arrays

    step()
    outcomes = set()
    for moment in itertools.count():
        before, _held = parts()
        if not interrupted(step, moment):
            break
        changed = {a != b for a, b in zip(before, parts()[0], strict=True)}
        assert len(changed) == 1, moment
        outcomes |= changed
    assert outcomes == {False, True}


@pytest.mark.parametrize("moment", range(0, 3000, 101))
def test_an_interrupted_trace_leaves_nothing_behind(moment):
    state, w = types.SimpleNamespace(table=X.copy()), Parameter(X)
    before, table, calls = dict(vars(Tensor)), state.table, itertools.count(moment, -1)

    def interrupt(frame, event, argument):
        if (
            event == "call"
            and frame.f_globals.get("__name__", "").startswith("autonn.")
            and not frame.f_code.co_flags & inspect.CO_GENERATOR
            and next(calls) == 0
        ):
            raise KeyboardInterrupt

    compiled = an.jit(lambda x: w.assign(np.asarray(x) * state.table))
    try:
        sys.setprofile(interrupt)
        compiled(X)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    assert dict(vars(Tensor)) == before
    assert state.table is table
    assert type(np) is types.ModuleType
    assert type(w.numpy()) is np.ndarray
    assert compiled(X + 1).tolist() == [2, 6, 12]


@pytest.fixture
def midway(monkeypatch):
    """Makes something happen in the middle of a trace, unseen by it: when it first meets an op."""

    def arrange(action):
        original, actions = hooks.Hooks.through, [action]

        def through(self, *args):
            while actions:
                self.trace.unwatched(actions.pop())
            return original(self, *args)

        renamed = types.FunctionType(through.__code__, vars(hooks), closure=through.__closure__)
        monkeypatch.setattr(hooks.Hooks, "through", renamed)

    return arrange


def in_a_thread(action):
    def run():
        thread = threading.Thread(target=action)
        thread.start()
        thread.join()

    return run


def in_a_handler(action):
    signal.signal(signal.SIGUSR1, lambda number, frame: action())
    return lambda: signal.raise_signal(signal.SIGUSR1)


@pytest.mark.parametrize("where", [in_a_thread, pytest.param(in_a_handler, marks=needs_posix)])
@pytest.mark.parametrize("is_read", [False, True])
def test_anothers_write_is_never_repeated(where, is_read, midway):
    state, flag = types.SimpleNamespace(scale=1.0, other=0), Tensor(0.0)

    def write():
        flag.assign(5)
        setattr(state, "scale" if is_read else "other", 2.0)

    midway(where(write))
    compiled = an.jit(lambda x: state.scale * (Tensor(x) + 0), strict=True)
    compiled(X)
    assert (flag.item(), state.scale + state.other) == (5, 3 - is_read)
    for state.scale in (3.0, 3.0):
        state.other = flag.assign(0).item()
        assert compiled(X).tolist() == [3, 6, 9]
        assert (state.scale, state.other, flag.item()) == (3, 0, 0)
    assert compiled.programs.replays


def test_other_threads_see_plain_data_during_a_trace(midway):
    options, argument = {"scale": 0.0}, {"shift": 0.0}
    table, w, seen = X.copy(), Parameter(X), []

    def look():
        table[0] = 4
        seen.extend([json.dumps([options, argument]), (table * 2).tolist(), np.zeros(1), w * 2])

    compiled = an.jit(lambda x, a: options["scale"] * table * (w + x) + a["shift"])
    compiled(X, argument)
    options["scale"] = argument["shift"] = 1.0  # so that both count as changing
    midway(in_a_thread(look))
    assert compiled(X, argument).tolist() == [9, 9, 19]
    expected = ['[{"scale": 1.0}, {"shift": 1.0}]', [8.0, 4.0, 6.0], np.zeros(1), w * 2]
    np.testing.assert_equal(described(seen), described(expected))


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_trace(midway):
    table, codes = X.copy(), []

    def fork():
        if (child := os.fork()) == 0:
            try:
                total = an.jit(lambda x: (Tensor(x) * table).sum(), strict=True)(X).item()
                os._exit(int(total) * (type(table) is np.ndarray))
            finally:
                os._exit(0)
        codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    midway(in_a_thread(fork))
    assert an.jit(lambda x: table * (Tensor(x) + 0))(X).tolist() == [1, 4, 9]
    assert codes == [14]


@needs_posix
def test_the_error_of_a_signal_handler_is_not_swallowed():
    def time_out(number, frame):
        raise TimeoutError

    w, is_due = Parameter(1.0), [False]
    opt = optim.SGD([w], lambda step: (is_due.pop() and signal.raise_signal(signal.SIGUSR1)) or 1)
    step = an.jit(lambda: (opt.zero_grad(), w.backward(), opt.step()), strict=True)
    step()
    is_due += [False, True]
    signal.signal(signal.SIGUSR1, time_out)
    with pytest.raises(TimeoutError):
        step()
    assert w.item() == 0


def test_a_functions_programs_share_their_memory():
    model = nn.MLP([64, 512, 512, 1])
    opt = optim.SGD(model.parameters())

    def step(x):
        opt.zero_grad()
        model(x).mean().backward()
        opt.step()

    def peak(step):
        tracemalloc.start()
        for rows in [*range(2000, 2008)] * 2:
            step(np.ones((rows, 64), "f"))
        found = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return found

    assert peak(an.jit(step, strict=True))[0] < 1.5 * peak(step)[1]


def test_a_fault_of_the_compiler_is_no_fault_of_the_call():
    w = Parameter(X)
    compiled = an.jit(lambda x: w.assign(w + x))
    compiled.programs.compile = lambda program, memory: 1 / 0
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert [compiled(X).tolist()[0] for _ in range(3)] == [2, 3, 4]


def test_a_failed_self_test(monkeypatch):
    monkeypatch.setattr(kernels.internals, "self_test", lambda: "a dict")
    with pytest.warns(UserWarning, match="does not lay out a dict"):
        assert an.jit(lambda x: x * 2)(X).tolist() == [2, 4, 6]


WITHOUT_LLVM = """
import sys, warnings
sys.modules["llvmlite"] = None
import numpy as np, autonn as an
model = an.nn.Linear(300, 300)
options = dict(loss=an.nn.mse_loss, optimizer=an.optim.Adam(model.parameters()), progress=False)
double = an.jit(lambda x: x * 2)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(sum(double(np.ones(1))[0] for _ in range(20)), len(caught))
    an.fit(model, np.ones((2, 300)), np.ones((2, 300)), epochs=40, **options)
print(len(caught), all("pip install llvmlite" in str(x.message) for x in caught))
"""


def test_without_llvm_everything_works():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_LLVM], encoding="utf-8")
    assert output.split() == ["40.0", "1", "2", "True"]


def deep_step():
    w = Parameter(np.ones(1000))

    def step(x):
        w.grad = None
        for _ in range(10):
            x = np.tanh(x * w)
        loss = x.sum()
        loss.backward()
        w.assign(w - 1e-3 * w.grad)
        return loss

    return step, w


def test_the_first_run_does_not_need_the_memory_of_the_trace_as_well():
    def peak(step):
        x = np.ones((200, 1000))
        tracemalloc.start()
        step(x)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    an.jit(np.tanh)(X)  # which loads the compiler
    assert peak(an.jit(deep_step()[0], strict=True)) < 1.2 * peak(deep_step()[0])


def test_a_large_step_whose_first_run_stops_has_still_happened():
    (step, w), (plain, expected), x = deep_step(), deep_step(), np.ones((200, 1000))
    compiled = an.jit(step)
    stopping = types.SimpleNamespace(steps=[], native_calls=0, run=lambda *inputs: 1 / 0)
    compiled.programs.compile = lambda program, memory: stopping
    assert compiled(x).item() == plain(x).item()
    np.testing.assert_allclose([w.numpy(), w.grad], [expected.numpy(), expected.grad], 1e-13)
