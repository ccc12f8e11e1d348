"""Saving and loading, as safetensors. docs/checkpoints.md describes the format."""

import errno
import json
import mmap
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from autonn.core.tensor import Tensor
from autonn.nn.loading import match
from autonn.nn.module import Module
from autonn.ops import random
from autonn.optim.optimizer import Optimizer

VERSION = "1"
_PREFIX = "optimizer/"

Arrays = dict[str, Any]


def save(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Write the model's `state_dict()` to one file. With `optimizer`, add all that a run needs
    to go on as if it had never stopped.

    Whatever happens meanwhile, `path` holds either the whole old file or the whole new one.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> trained, fresh = nn.Linear(2, 1), nn.Linear(2, 1)
    >>> an.save(path, trained)
    >>> an.load(path, fresh)
    >>> fresh.weight.tolist() == trained.weight.tolist()
    True
    """
    _require_arguments("save", path, model, optimizer)
    tensors, metadata = model.state_dict(), {"autonn.version": VERSION}
    if optimizer is not None:
        state, description = _describe(optimizer, model)
        tensors |= state
        metadata["autonn.optimizer"] = json.dumps(description)
        metadata["autonn.generator"] = json.dumps(random.get_state())
    # safetensors ignores strides, and would scramble a transposed array.
    arrays = {key: np.asarray(tensor.numpy(), order="C") for key, tensor in tensors.items()}
    _write_atomically(Path(path).resolve(), safetensors.numpy.save(arrays, metadata))


def load(path: str | os.PathLike[str], model: Module, optimizer: Optimizer | None = None) -> None:
    """Read a file from `save`, or a PyTorch state dict in safetensors, into `model`.

    With `optimizer`, restore that and the random generator too. On an error nothing changes.
    See `save` for an example.
    """
    _require_arguments("load", path, model, optimizer)
    arrays, metadata = _read(Path(path))
    state_keys = [key for key in arrays if key.startswith(_PREFIX)]
    state = {key: arrays.pop(key) for key in state_keys if "autonn.optimizer" in metadata}
    tensors = model._saved_tensors()
    if optimizer is None:
        pairs, _ = match(tensors, arrays)
    else:
        description, generator = _read_run(path, metadata)
        state_dict, outside = _state_dict(optimizer, model, description, state)
        pairs, _ = match(tensors | outside, arrays | state)
        optimizer.load_state_dict(state_dict)  # the last thing that can fail
        random.set_state(generator)
    for tensor, value in pairs:
        tensor._set_value(value)


def _require_arguments(function: str, path: Any, model: Any, optimizer: Any) -> None:
    given = (isinstance(path, str | os.PathLike), hasattr(model, "_saved_tensors"))
    if not (all(given) and isinstance(optimizer, Optimizer | None)):
        kinds = ", ".join(type(argument).__name__ for argument in (path, model, optimizer))
        raise TypeError(f"{function} takes a path, a module and perhaps an optimiser, not {kinds}.")


# The file


def _write_atomically(path: Path, content: bytes) -> None:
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


def _read(path: Path) -> tuple[Arrays, dict[str, str]]:
    """The arrays are views of the file, so that each is copied only once, into its tensor."""
    with path.open("rb") as file:
        try:  # safetensors checks the layout, but would copy each array, and cannot give bfloat16
            safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{path} is cut off, damaged or not a safetensors file ({error}). Nothing was "
                "loaded. From PyTorch, write it with safetensors.torch.save_model, and not with "
                "torch.save."
            ) from error
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[file.tell() :]
    metadata = header.pop("__metadata__", None) or {}
    if (version := metadata.get("autonn.version", VERSION)) != VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than the {VERSION} that this "
            "autonn reads. Upgrade autonn."
        )
    return {key: _array(key, entry, content) for key, entry in header.items()}, metadata


def _array(key: str, entry: dict[str, Any], content: memoryview) -> Any:
    dtype, shape, data = entry["dtype"], entry["shape"], content[slice(*entry["data_offsets"])]
    if dtype == "BF16":  # which NumPy lacks: it is the upper half of a float32
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    kind, bits = dtype[0].lower(), dtype[1:]
    if dtype != "BOOL" and not (kind in "fiu" and bits in ("8", "16", "32", "64")):
        raise ValueError(f"{key!r} is stored as {dtype}, which NumPy lacks. Save it as float32.")
    return np.frombuffer(data, bool if kind == "b" else f"<{kind}{int(bits) // 8}").reshape(shape)


# The optimiser. Its parameters go by their paths in the model, so that their order is free.


def _names(optimizer: Optimizer, model: Module) -> dict[Tensor, str]:
    paths = {tensor: path for path, tensor in reversed(model._saved_tensors().items())}
    return {p: paths.get(p, f"#{number}") for number, p in enumerate(optimizer.params)}


def _outside(names: dict[Tensor, str]) -> dict[str, Tensor]:
    """The parameters that are optimised but are no part of the model, by their keys."""
    return {f"{_PREFIX}{name}/value": p for p, name in names.items() if name.startswith("#")}


def _describe(optimizer: Optimizer, model: Module) -> tuple[dict[str, Tensor], Any]:
    names, saved = _names(optimizer, model), optimizer.state_dict()
    by_number = list(names.values())
    state = {
        f"{_PREFIX}{by_number[number]}/{name}": tensor
        for number, tensors in saved["state"].items()
        for name, tensor in tensors.items()
    }
    for group in saved["param_groups"]:
        group["params"] = [by_number[number] for number in group["params"]]
        if callable(group["lr"]):
            group["lr"] = None  # a schedule is code, which a checkpoint never holds
    description = {"class": type(optimizer).__name__, "groups": saved["param_groups"]}
    return state | _outside(names), description


def _read_run(path: Any, metadata: dict[str, str]) -> tuple[Any, Any]:
    """The description of the optimiser, and the generator's state."""
    if "autonn.optimizer" not in metadata:
        raise ValueError(f"{path} holds no optimiser. Load the model alone: load(path, model).")
    try:
        description = json.loads(metadata["autonn.optimizer"])
        np.random.PCG64().state = generator = json.loads(metadata["autonn.generator"])
        groups = [dict(g, params=sorted(g["params"]), lr=g["lr"]) for g in description["groups"]]
        return {"class": description["class"], "groups": groups}, generator
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"The metadata of {path} is damaged: {error!r}.") from error


def _state_dict(
    optimizer: Optimizer, model: Module, description: Any, arrays: Arrays
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """What `optimizer.load_state_dict` takes, which leaves `arrays`, and `_outside`."""
    if description["class"] != type(optimizer).__name__:
        raise ValueError(
            f"The file holds the state of {description['class']}, not of "
            f"{type(optimizer).__name__}. Use that optimiser, or load the model alone."
        )
    names, groups = _names(optimizer, model), description["groups"]
    ours = [[names[p] for p in group["params"]] for group in optimizer.param_groups]
    if list(map(sorted, ours)) != (theirs := [group["params"] for group in groups]):
        raise ValueError(
            f"The saved optimiser has the groups {theirs}, but this one has {ours}. "
            "Build it as it was built then, or load the model alone."
        )
    for saved, params, group in zip(groups, ours, optimizer.param_groups, strict=True):
        if saved["lr"] is None and not callable(group["lr"]):
            raise ValueError(
                "The saved optimiser followed a schedule, which is code and is not in the file. "
                "Give this one its schedule before loading: it goes on from the saved step."
            )
        saved.update(params=params, lr=group["lr"] if saved["lr"] is None else saved["lr"])
    state: dict[str, Arrays] = {name: {} for name in names.values()}
    outside = _outside(names)
    for key in arrays.keys() - outside.keys():
        owner, _, name = key.removeprefix(_PREFIX).rpartition("/")
        if owner in state:
            state[owner][name] = arrays.pop(key)
    return {"state": state, "param_groups": groups}, outside
