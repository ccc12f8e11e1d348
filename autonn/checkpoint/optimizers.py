"""An optimiser in a checkpoint. Its parameters go by their paths in the model, in any order."""

from collections.abc import Mapping
from typing import Any

from autonn.core.tensor import Tensor
from autonn.core.types import Array
from autonn.optim import Optimizer

PREFIX = "optimizer/"
_ATTRIBUTES = "#attributes"  # in place of a parameter's name, for a subclass's own tensors

Description = dict[str, Any]  # what goes into the file as JSON


def parameter_names(
    optimizer: Optimizer, tensors: Mapping[str, Tensor], saved: Description | None = None
) -> dict[Tensor, str]:
    """Each parameter's path among a model's `tensors`, or else its position, as "#3".

    A tied parameter has several paths. It gets the one that was `saved`, or else its first.
    """
    used = [name for group in saved["groups"] for name in group["params"]] if saved else []
    paths = {tensors[path]: path for path in [*reversed(list(tensors)), *used] if path in tensors}
    return {p: paths.get(p, f"#{number}") for number, p in enumerate(optimizer.params)}


def outside_the_model(names: Mapping[Tensor, str]) -> dict[str, Tensor]:
    """The parameters that are optimised but are no part of the model, by their keys."""
    return {f"{PREFIX}{name}/value": p for p, name in names.items() if name.startswith("#")}


def describe(
    optimizer: Optimizer, names: Mapping[Tensor, str]
) -> tuple[dict[str, Tensor], Description]:
    """The optimiser's tensors by their keys, and the rest of its `state_dict()`."""
    saved, by_number = optimizer.state_dict(), list(names.values())
    owners = {by_number[number]: tensors for number, tensors in saved["state"].items()}
    for group in saved["param_groups"]:
        group["params"] = [by_number[number] for number in group["params"]]
        if callable(group["lr"]):
            group["lr"] = None  # a schedule is code, which a checkpoint never holds
    description = {"class": type(optimizer).__name__, "groups": saved["param_groups"]}
    if "attributes" in saved:
        description["attributes"] = saved["attributes"]["layouts"]
        owners[_ATTRIBUTES] = dict(enumerate(saved["attributes"]["tensors"]))
    state = {
        f"{PREFIX}{owner}/{name}": tensor
        for owner, tensors in owners.items()
        for name, tensor in tensors.items()
    }
    return state | outside_the_model(names), description


def state_dict_from(
    description: Description,
    arrays: dict[str, Array],
    optimizer: Optimizer,
    names: Mapping[Tensor, str],
) -> dict[str, Any]:
    """What `optimizer.load_state_dict` takes. The state that goes into it leaves `arrays`."""
    if description["class"] != type(optimizer).__name__:
        raise ValueError(
            f"The file holds the state of {description['class']}, not of "
            f"{type(optimizer).__name__}. Use that optimiser, or load the model alone."
        )
    groups = _matched_groups(description, optimizer, names)
    state: dict[str, dict[str, Array]] = {name: {} for name in [*names.values(), _ATTRIBUTES]}
    for key in arrays.keys() - outside_the_model(names).keys():
        owner, _, name = key.removeprefix(PREFIX).rpartition("/")
        if owner in state:
            state[owner][name] = arrays.pop(key)
    tensors = {int(position): array for position, array in state.pop(_ATTRIBUTES).items()}
    attributes = {"layouts": description.get("attributes", {}), "tensors": tensors}
    return {"state": state, "param_groups": groups, "attributes": attributes}


def _matched_groups(
    description: Description, optimizer: Optimizer, names: Mapping[Tensor, str]
) -> list[dict[str, Any]]:
    """The saved groups, with this optimiser's order of parameters, and with its schedules."""
    ours = [[names[p] for p in group["params"]] for group in optimizer.param_groups]
    theirs = [group["params"] for group in description["groups"]]
    # A subclass's own attributes may go by the position of a parameter.
    arrange: Any = list if "attributes" in description else sorted
    if list(map(arrange, ours)) != list(map(arrange, theirs)):
        raise ValueError(
            f"The saved optimiser has the groups {theirs}, but this one has {ours}. "
            "Build it as it was built then, or load the model alone."
        )
    groups = []
    for saved, params, group in zip(
        description["groups"], ours, optimizer.param_groups, strict=True
    ):
        if saved["lr"] is None and not callable(group["lr"]):
            raise ValueError(
                "The saved optimiser followed a schedule, which is code and is not in the file. "
                "Give this one its schedule before loading: it goes on from the saved step."
            )
        groups.append(
            dict(saved, params=params, lr=group["lr"] if saved["lr"] is None else saved["lr"])
        )
    return groups
