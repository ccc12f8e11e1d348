"""`save`, `load` and `metadata`: what goes into a checkpoint, and how it is put back."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from autonn.checkpoint import files, optimizers
from autonn.core.access import set_value
from autonn.core.tensor import Tensor, wrap
from autonn.core.types import Array
from autonn.nn.columns import Columns
from autonn.nn.loading import Mismatch, match
from autonn.nn.module import Module, saved_tensors
from autonn.ops import random
from autonn.optim import Optimizer

VERSION = "1"

FilePath = str | os.PathLike[str]


def save(
    path: FilePath,
    model: Module,
    optimizer: Optimizer | None = None,
    *,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write the model's `state_dict()` to one file, with your own text as `metadata`.

    With `optimizer`, add all that a run needs to go on as if it had never stopped. Whatever
    happens meanwhile, `path` holds either the whole old file or the whole new one.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> trained, fresh = nn.Linear(2, 1), nn.Linear(2, 1)
    >>> an.save(path, trained)
    >>> an.load(path, fresh)
    >>> fresh.weight.tolist() == trained.weight.tolist()
    True
    """
    _require_arguments("save", path, model, optimizer)
    tensors, text = model.state_dict(), {**_checked_text(metadata), "autonn.version": VERSION}
    modules = model.named_modules()
    if columns := {name: part.input_columns for name, part in modules if part.input_columns}:
        text["autonn.columns"] = json.dumps(columns)
    if optimizer is not None:
        names = optimizers.parameter_names(optimizer, saved_tensors(model))
        state, description = optimizers.describe(optimizer, names)
        tensors |= state
        text["autonn.optimizer"] = json.dumps(description)
        text["autonn.generator"] = json.dumps(random.get_state())
    files.write(Path(path), {key: tensor.numpy() for key, tensor in tensors.items()}, text)


def load(
    path: FilePath, model: Module, optimizer: Optimizer | None = None, *, strict: bool = True
) -> Mismatch | None:
    """Read a file from `save`, or a PyTorch state dict in safetensors, into `model`.

    With `optimizer`, restore that and the random generator too. With `strict=False`, load the keys
    that the model and the file share, and return the missing and the unexpected ones. On an error
    nothing changes. See `save` for an example.
    """
    _require_arguments("load", path, model, optimizer)
    tensors = saved_tensors(model)
    with _opened(path) as file:
        has_optimizer = "autonn.optimizer" in file.text
        if optimizer is not None and not has_optimizer:
            raise ValueError(f"{path} holds no optimiser. Load the model alone: load(path, model).")
        state_keys = {k for k in file.keys if has_optimizer and k.startswith(optimizers.PREFIX)}
        state = {key: file.array(key) for key in state_keys if optimizer is not None}
        # What the model has no place for is only named, and need not be read.
        weights = {
            k: k in tensors and _frozen(file.array(k)) for k in file.keys if k not in state_keys
        }
    pairs, mismatch = match(tensors, weights, strict)
    columns = _saved_columns(path, file.text)
    if optimizer is not None:  # the last thing that can fail
        pairs += _resume(path, file.text, state, optimizer, tensors)
    for tensor, value in pairs:
        set_value(tensor, value)
    for name, module in model.named_modules():
        if name in columns or (strict and module.input_columns):
            module.input_columns = columns.get(name, ())
    return None if strict else mismatch


def metadata(path: FilePath) -> dict[str, str]:
    """The text that `save` was given as `metadata`. No weights are read.

    >>> path = getfixture("tmp_path") / "model.safetensors"
    >>> an.save(path, nn.Linear(2, 1), metadata={"classes": "cat, dog"})
    >>> an.metadata(path)
    {'classes': 'cat, dog'}
    """
    with _opened(path) as file:
        return {
            key: text for key, text in sorted(file.text.items()) if not key.startswith("autonn.")
        }


@contextmanager
def _opened(path: FilePath) -> Iterator[files.Reader]:
    with Path(path).open("rb") as stream:
        file = files.Reader(Path(path), stream)
        if (version := file.text.get("autonn.version", VERSION)) != VERSION:
            raise ValueError(
                f"{path} has format version {version}, which is newer than the {VERSION} that this "
                "autonn reads. Upgrade autonn."
            )
        yield file


def _resume(
    path: FilePath,
    text: Mapping[str, str],
    state: dict[str, Array],
    optimizer: Optimizer,
    tensors: Mapping[str, Tensor],
) -> list[tuple[Tensor, Array]]:
    """Load the optimiser and the generator. Returns new values for parameters outside the model."""
    try:
        description = json.loads(text["autonn.optimizer"])
        np.random.PCG64().state = generator = json.loads(text["autonn.generator"])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise _damaged(path, error) from error
    try:
        names = optimizers.parameter_names(optimizer, tensors, description)
        state_dict = optimizers.state_dict_from(description, state, optimizer, names)
        pairs, _ = match(optimizers.outside_the_model(names), state)
        optimizer.load_state_dict(state_dict)
    except (LookupError, TypeError) as error:
        raise _damaged(path, error) from error
    random.set_state(generator)
    return pairs


def _saved_columns(
    path: FilePath, text: Mapping[str, str]
) -> dict[str, tuple[Columns | None, ...]]:
    """`input_columns`, by the path of each module that had some."""
    try:
        return {
            name: tuple(columns and tuple(columns) for columns in inputs)
            for name, inputs in json.loads(text.get("autonn.columns", "{}")).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise _damaged(path, error) from error


def _frozen(array: Array) -> Tensor:
    """A tensor's value never changes, so loading need not copy it again."""
    array.setflags(write=False)
    return wrap(array)


def _damaged(path: FilePath, error: Exception) -> ValueError:
    return ValueError(f"The metadata of {path} is damaged, so nothing was loaded: {error!r}.")


def _require_arguments(function: str, path: object, model: object, optimizer: object) -> None:
    given = (isinstance(path, str | os.PathLike), hasattr(model, "named_buffers"))
    if not (all(given) and isinstance(optimizer, Optimizer | None)):
        kinds = ", ".join(type(argument).__name__ for argument in (path, model, optimizer))
        raise TypeError(f"{function} takes a path, a module and perhaps an optimiser, not {kinds}.")


def _checked_text(given: Mapping[str, str] | None) -> Mapping[str, str]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"metadata is a dict of texts, such as {{'note': 'run 3'}}, not {given!r}.")
    for key, text in (given or {}).items():
        if not (isinstance(key, str) and isinstance(text, str)):
            raise TypeError(
                f"metadata holds only text, but has {key!r}: {text!r}. Use str() or json.dumps()."
            )
        if key.startswith("autonn."):
            raise ValueError(
                f"Keys that start with 'autonn.' are the format's own. Rename {key!r}."
            )
    return given or {}
