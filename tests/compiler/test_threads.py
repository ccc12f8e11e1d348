"""The helper threads: the same bits from any number of them, and none busy while Python waits."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

import autonn as an
from autonn import nn
from autonn.compiler.kernels.machine import native, threads, tiling

X = np.random.default_rng(0).normal(size=(8, 1, 12, 12)).astype(np.float32)
A = np.random.default_rng(1).normal(size=(300, 200)).astype(np.float32)


def heavy(a):
    b = np.tanh(a @ a.T)
    return b.T @ a + np.sum(b) + np.sum(a * a, 0)


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(threads, "limit", lambda: 4)
    function = an.jit(heavy)
    function(A)
    return function


@pytest.fixture
def cgroup(monkeypatch, tmp_path):
    """64 cores, with no limits so far."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "CGROUP", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "cpu").mkdir()
    return tmp_path


def test_any_number_of_threads_gives_the_same_bits(compiled, monkeypatch):
    monkeypatch.setattr(threads, "limit", lambda: 1)
    expected = an.jit(heavy)(A)
    np.testing.assert_allclose(expected, heavy(A), atol=0.05)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(compiled, [A] * 60):
            np.testing.assert_array_equal(found, expected)


def test_idle_helpers_sleep(compiled):
    time.sleep(0.3)  # BLAS's own threads spin for a while after the trace
    compiled(A)
    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_old_programs_and_new_ones(compiled):
    expected = compiled(A)

    def check():
        assert np.array_equal(compiled(A), expected)
        assert np.array_equal(an.jit(heavy)(A), expected)

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_llvm_is_at_work_leaves_the_child_whole_code():
    text = "".join(f"define i64 @f{n}() {{ ret i64 {n} }}\n" for n in range(300))
    code = native.Code(text, native.host())

    def check():
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(code.address("f299"))() == 299

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0


FORKS = """
import os, signal, threading
import numpy as np
import autonn as an

def compile_something(size):
    assert an.jit(lambda x: np.tanh(x) @ x, strict=True)(np.zeros(size)) == 0

def keep_compiling():
    for size in range(1, 10**6):
        compile_something(size)
        if is_over.is_set():
            return

is_over = threading.Event()
workers = [threading.Thread(target=keep_compiling) for _ in range(2)]
for worker in workers:
    worker.start()
try:
    for size in range(1000, 1012):
        if not (child := os.fork()):
            signal.alarm(60)
            compile_something(size)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
finally:
    is_over.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_forks_while_other_threads_compile_from_the_very_first_call():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS], check=True, timeout=200)


IMPORTS = """
import sys
import numpy as np
import autonn as an
from autonn.compiler.kernels.loading import llvm_lock

def note(event, details):
    if event == "import" and not llvm_lock._is_owned():
        print(details[0])

sys.addaudithook(note)
an.jit(lambda x: np.tanh(x) @ x, strict=True)(np.zeros(3))
"""


def test_a_first_call_imports_only_under_the_lock_that_a_fork_waits_for():
    assert subprocess.check_output([sys.executable, "-c", IMPORTS], text=True) == ""


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs signals for threads")
def test_ctrl_c_leaves_llvms_thread_for_forks_and_the_exit_to_wait_for(monkeypatch):
    finalize, may_finish, makers = native._finalize, threading.Event(), []

    def interrupt(engine):
        makers.append(threading.current_thread())
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_finish.wait(20)
        finalize(engine)

    monkeypatch.setattr(native, "_finalize", interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    with pytest.raises(KeyboardInterrupt):
        native.Code("define i64 @f() { ret i64 1 }", native.host()).address("f")
    signal.signal(signal.SIGINT, handler)
    is_alive = makers[0].is_alive()
    may_finish.set()
    assert is_alive


@pytest.mark.parametrize(("setting", "most"), [("1", 1), ("2,4", 2), ("0", 1), ("many", 16)])
def test_the_limit_follows_the_environment(setting, most, cgroup, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.limit() == most


@pytest.mark.parametrize(
    ("files", "most"),
    [
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_limit_follows_a_containers_quota(files, most, cgroup):
    for name, text in files.items():
        (cgroup / name).write_text(text + "\n")
    assert threads.limit() == most


@pytest.mark.parametrize(
    ("triple", "processor"),
    [
        ("aarch64-linux-gnu", ("generic", "+neon")),
        ("x86_64-linux-gnu", ("skylake-avx512", "+avx,+avx512f")),
    ],
)
def test_code_can_be_made_for_processors_that_are_not_here(triple, processor, monkeypatch):
    modules, tiles, load = [], native.target, native.load
    with monkeypatch.context() as patch:
        patch.setattr(native, "TRIPLE", triple)
        patch.setattr(native, "processor", lambda: processor)
        target = tiles()
    monkeypatch.setattr(native, "target", lambda: target)
    monkeypatch.setattr(native, "load", lambda text, *how: modules.append(text) or load(text, *how))
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.GELU(), nn.MaxPool2d(2), nn.Flatten())
    an.jit(lambda x, y: nn.cross_entropy(np.sin(model(x))[y], y).backward())(X, np.arange(8))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(*processor)
    assembly = machine.emit_assembly(llvm.parse_assembly("".join(modules)))
    assert ("fmla" if "aarch64" in triple else "zmm") in assembly


@pytest.mark.parametrize("triple", ["arm64-apple-darwin24.0.0", "aarch64-pc-windows-msvc"])
def test_tiles_use_32_registers_on_arm_even_where_llvm_lists_no_features(triple, monkeypatch):
    monkeypatch.setattr(native, "TRIPLE", triple)
    monkeypatch.setattr(native, "processor", lambda: native.Processor("apple-m2", ""))
    assert native.target() == (16, 32)
    tile = tiling.best_tile(240, 240, 240, None, 4, native.target())
    assert tile.height * tile.width // 4 > 16  # totals, each in a register of four lanes
