"""Named arrays and text in a safetensors file."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from io import BufferedReader
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from autonn.core.types import Array

# safetensors has no complex128, so such an array gets a last axis of two, and is listed here.
_PAIRS = "autonn.complex128"

_DTYPES = {
    "BOOL": "?", "U8": "u1", "U16": "<u2", "U32": "<u4", "U64": "<u8", "I8": "i1", "I16": "<i2",
    "I32": "<i4", "I64": "<i8", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8",
    "C64": "<c8",
}  # fmt: skip


def write(path: Path, arrays: Mapping[str, Array], text: Mapping[str, str]) -> None:
    # safetensors ignores strides, and would scramble a transposed array.
    arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    if pairs := [key for key, array in arrays.items() if array.dtype == np.complex128]:
        arrays |= {key: arrays[key][..., None].view(np.float64) for key in pairs}
        text = {**text, _PAIRS: json.dumps(pairs)}
    write_atomically(path, safetensors.numpy.save(arrays, dict(text)))


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens meanwhile, `path` holds either the whole old file or the whole new one."""
    path = path.resolve()
    # A rename within one folder is atomic, so the content goes to a neighbour first.
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        # Unlike a write, a rename would replace a read-only file, a pipe or a device.
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise OSError(errno.EACCES, "Not a file that may be written to")
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, so nothing was saved", str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


class Reader:
    """An open file: its `text`, its `keys`, and their arrays on demand.

    Each array is a copy. A view of the mapped file could live on in a traceback, and Windows
    does not let a mapped file be replaced.
    """

    def __init__(self, path: Path, file: BufferedReader) -> None:
        try:  # safetensors checks the layout, but cannot give bfloat16
            with safetensors.safe_open(path, "numpy"):
                pass
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{path} is cut off, damaged or not a safetensors file ({error}). Nothing was "
                "loaded. From PyTorch, write it with safetensors.torch.save_model, and not with "
                "torch.save."
            ) from None
        self._entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        self._file, self._start = file, file.tell()
        self.text: dict[str, str] = self._entries.pop("__metadata__", None) or {}
        self.keys: list[str] = list(self._entries)
        self._pairs = set(json.loads(self.text.get(_PAIRS, "[]")))

    def array(self, key: str) -> Array:
        entry = self._entries[key]
        if entry["dtype"] not in _DTYPES:
            raise ValueError(
                f"{key!r} is stored as {entry['dtype']}, which NumPy lacks. Save it as float32."
            )
        array = np.empty(entry["shape"], _DTYPES[entry["dtype"]])
        self._file.seek(self._start + entry["data_offsets"][0])
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        if entry["dtype"] == "BF16":  # which is the upper half of a float32
            return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
        return array.view("<c16")[..., 0] if key in self._pairs else array
