"""Machine code on disk, so that another process need not have LLVM make it again.

A file is named after a digest of all that its code was made from. It starts with a digest of that
name and the code. Since the code will be run, nothing is read that another user could have written.
The cache is never needed, so any trouble with it only means that the code is made anew.
"""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES, MOST_FILES = 128 * 2**20, 1000  # the files that have gone unused longest make room
SUFFIX = ".autonn-code"
_DIGEST_BYTES = 32


def place_for(*sources: object) -> Path | None:
    """The file for the code that is made from `sources`, or None if there is no cache to trust."""
    setting = os.environ.get("AUTONN_CACHE")
    if setting and setting.lower() in ("off", "0"):
        return None
    with suppress(OSError, RuntimeError):  # the second: there is no home folder
        folder = Path(setting or platformdirs.user_cache_dir("autonn", False)).expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_ours_alone(folder.stat()):
            recipe = Path(__file__).with_name("native.py").read_bytes()  # it may have been edited
            name = hashlib.sha256(recipe + "\0".join(map(str, sources)).encode()).hexdigest()
            return folder.absolute() / (name + SUFFIX)
    return None


def read(path: Path) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        if _is_ours_alone(os.fstat(file.fileno())):
            digest, code = file.read(_DIGEST_BYTES), file.read()
            if digest == _digest(path, code):
                os.utime(path)
                return code
    return None


def write(path: Path, code: bytes) -> None:
    """Other processes see the whole file or none. What a crash leaves is removed in its turn."""
    with suppress(OSError):
        handle, unfinished = tempfile.mkstemp(SUFFIX, dir=path.parent)
        with open(handle, "wb") as file:
            file.write(_digest(path, code) + code)
        os.replace(unfinished, path)
    with suppress(OSError):
        _make_room(path.parent)


def _make_room(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob(f"*{SUFFIX}")]
    files.sort(key=lambda file: file[0].st_mtime, reverse=True)
    size = 0
    for count, (status, path) in enumerate(files, 1):
        size += status.st_size
        if size > MOST_BYTES or count > MOST_FILES:
            path.unlink(missing_ok=True)


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _is_ours_alone(status: os.stat_result) -> bool:
    """Whether we can write to it, and nobody else. On Windows, a user's folders are private."""
    if os.name == "nt":
        return bool(status.st_mode & stat.S_IWUSR)
    writers = status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.geteuid() and writers == stat.S_IWUSR
