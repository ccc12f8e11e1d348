"""The cache of machine code on disk."""

import os
import subprocess
import sys

import numpy as np
import pytest

import autonn as an
from autonn.compiler.kernels.machine import cache, native

X = np.array([0.5, 2.0, 1e9])
needs_posix = pytest.mark.skipif(os.name == "nt", reason="it needs owners and modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTONN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Calls a function as a new process would, and says whether LLVM had to compile it."""
    texts, engine_for = [], native._engine_for
    monkeypatch.setattr(native, "_engine_for", lambda *x: texts.append(x[0]) or engine_for(*x))

    def call(function=lambda x: np.sin(x) + 1):
        native.load.cache_clear()
        texts.clear()
        np.testing.assert_allclose(an.jit(function, strict=True)(X), function(X), 1e-14)
        return any("@kernel" in text for text in texts)

    return call


SCRIPT = """
import numpy as np
import autonn as an
from autonn.compiler.kernels.machine import native

texts, engine_for = [], native._engine_for
native._engine_for = lambda *x: texts.append(x[0]) or engine_for(*x)
an.seed(0)
model = an.nn.MLP([64, 256, 3])
optimizer = an.optim.Adam(model.parameters())

@an.jit(strict=True)
def step(x):
    optimizer.zero_grad()
    loss = np.sin(1e7 * model(x)).sum()
    loss.backward()
    optimizer.step()
    return loss

print([step(np.ones((256, 64), "f")).item() for _ in range(3)])
print(any("define i64 @kernel" in text for text in texts))
"""


def test_a_second_process_compiles_no_kernel_and_gives_the_same_bits(folder):
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT], text=True, env=os.environ | {"PYTHONHASHSEED": seed}
        ).splitlines()
        for seed in "12"
    )
    assert (first[1], second) == ("True", [first[0], "False"])


def test_the_key_covers_the_program_the_versions_and_the_processor(folder, compiles, monkeypatch):
    assert [compiles(), compiles(), compiles(lambda x: np.sin(x) + 2)] == [True, False, True]
    changes = [
        (an, "__version__", "0"),
        (native.llvm, "llvm_version_info", (0, 0, 0)),
        (native, "processor", lambda: native.host()._replace(name="generic")),
    ]
    for change in changes:
        monkeypatch.setattr(*change)
        assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:99] + x[100::-1]])
def test_a_damaged_file_is_replaced(folder, compiles, damage):
    compiles()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_the_code_of_another_program_is_not_taken(folder, compiles):
    compiles(lambda x: x + 1)
    (other,) = folder.iterdir()
    compiles(lambda x: x + 2)
    (own,) = set(folder.iterdir()) - {other}
    other.replace(own)
    assert compiles(lambda x: x + 2)


@needs_posix
def test_only_the_owner_can_write(folder, compiles):
    before = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in [folder, *folder.iterdir()]} == {0o700, 0o600}


@needs_posix
@pytest.mark.parametrize("mode", [0o720, 0o702, 0o500])
def test_a_folder_that_others_can_write_to_or_that_we_cannot_is_ignored(folder, compiles, mode):
    compiles()
    files = list(folder.iterdir())
    folder.chmod(mode)
    assert compiles()
    assert compiles(lambda x: x + 3)
    folder.chmod(0o700)
    assert list(folder.iterdir()) == files


@needs_posix
def test_a_file_that_others_can_write_to_and_another_users_folder(folder, compiles, monkeypatch):
    compiles()
    for path in folder.iterdir():
        path.chmod(0o666)
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert compiles()


def test_a_file_in_the_folders_place_and_a_failed_write_do_no_harm(folder, compiles, monkeypatch):
    folder.touch()
    assert [compiles(), compiles()] == [True, True]
    folder.unlink()
    monkeypatch.setattr(os, "replace", lambda *paths: os.stat(folder / "missing"))
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("limit", [("MOST_FILES", 2), ("MOST_BYTES", 2500)])
def test_the_file_that_has_gone_unused_longest_makes_room(folder, monkeypatch, limit):
    monkeypatch.setattr(cache, *limit)
    used, unused, new = map(cache.place_for, "abc")
    (notes := folder / "notes.txt").write_bytes(bytes(5000))
    for age, path in enumerate([used, unused]):
        cache.write(path, bytes(1000))
        os.utime(path, (age, age))
    assert cache.read(used) == bytes(1000)
    cache.write(new, bytes(1000))
    assert set(folder.iterdir()) == {used, new, notes}


def test_the_variable_turns_it_off_and_the_default_is_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name, author: tmp_path / name)
    assert cache.place_for("a") is None  # as for all other tests
    monkeypatch.delenv("AUTONN_CACHE")
    assert cache.place_for("a").parent == tmp_path / "autonn"
