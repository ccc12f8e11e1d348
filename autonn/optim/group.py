"""A group of parameters: their options, their state and their learning rate."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np

from autonn.core.access import set_value, value_of
from autonn.core.context import host_input
from autonn.core.tensor import Tensor
from autonn.core.types import Array
from autonn.optim.checks import checked_count, checked_rate
from autonn.optim.schedules import Rate, plateau_in

State = dict[Tensor, dict[str, Tensor]]


class Rule(Protocol):
    """An optimiser's options, as a named tuple, with the update that they define."""

    def _asdict(self) -> dict[str, Any]: ...

    def _replace(self, *args: Any, **options: Any) -> Self: ...

    def checked(self) -> Self:
        """These options as plain Python numbers, or an error."""

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        """The name of each tensor to keep for a parameter, and the number that it starts from.

        "step" is a single number, and the others have the parameter's shape. `kept` is what the
        parameter has so far, if the options change during a run.
        """

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        """The new value, and then the new state.

        It must treat each element alone, since it may get several parameters joined into one.
        """


class NoRule:
    """For an optimiser that defines `step` itself: it has no options, and may have state."""

    def __init__(self, state_names: Iterable[str]) -> None:
        self._names = (state_names,) if isinstance(state_names, str) else tuple(state_names)

    def _asdict(self) -> dict[str, Any]:
        return {}

    def _replace(self, *args: Any, **options: Any) -> Self:
        return self

    def checked(self) -> Self:
        return self

    def first_state(self, kept: Mapping[str, Tensor]) -> dict[str, float]:
        return dict.fromkeys(self._names, 0)

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> list[Array]:
        raise NotImplementedError("A subclass of Optimizer must define step().")


class Group:
    """Parameters that share their options. Read and set those by name: `group["lr"] = 0.1`."""

    # A compiled step uses these on every call, and slots are the quickest attributes.
    __slots__ = ("__dict__", "__weakref__", "_lr", "steps_taken")
    _lr: Rate

    def __init__(self, params: Iterable[Tensor], rule: Rule, lr: Rate, steps_taken: int) -> None:
        self.state: State = {parameter: {} for parameter in params}
        self._set_rule(rule)
        self.steps_taken = steps_taken
        self["lr"] = lr

    def keys(self) -> list[str]:
        return ["params", "lr", *self.rule._asdict()]

    def __getitem__(self, name: str) -> Any:
        if name == "params":
            return tuple(self.state)
        return self._lr if name == "lr" else self.rule._asdict()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            self._lr = value if callable(value) else checked_rate(value)
        elif name in self.rule._asdict():
            self._set_rule(self.rule._replace(**{name: value}))
        else:
            raise ValueError(f"Cannot set {name!r}. The options are {self.keys()[1:]}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={self[name]!r}" for name in self.keys()[1:])
        return f"Group({len(self.members)} parameters, {options})"

    def _set_rule(self, rule: Rule) -> None:
        """Keep the state that `rule` still needs, and add what it needs besides."""
        self.rule = rule.checked()
        self.state_names = tuple(self.rule.first_state({}))
        for parameter, kept in self.state.items():
            state = {
                name: kept[name] if name in kept else _new_state(name, parameter, number)
                for name, number in self.rule.first_state(kept).items()
            }
            kept.clear()  # the optimiser's `state` holds this very dict
            kept.update(state)
        # The same as tuples, which a compiled step need not check item by item.
        self.members = tuple((p, tuple(kept.values())) for p, kept in self.state.items())

    # The rate. A compiled step asks Python for it on every call.

    @host_input
    def peek_rate(self) -> float:
        return checked_rate(self._lr(self.steps_taken)) if callable(self._lr) else self._lr

    @host_input
    def next_rate(self) -> float:
        """The rate for this step, which then counts as taken."""
        rate = self._lr
        if callable(rate):
            rate = checked_rate(rate(self.steps_taken))
        self.steps_taken += 1
        return rate

    # Saving and loading

    def described(self) -> dict[str, Any]:
        """The options, and how far the schedule has come."""
        description = dict(self, steps=self.steps_taken)
        if plateau := plateau_in(self._lr):
            description["plateau"] = plateau.progress
        return description

    def loaded(self, saved: Mapping[str, Any], state: Mapping[Any, Mapping[str, Any]]) -> "Group":
        """A new group of these parameters, as `saved` describes it. This one does not change."""
        if differing := (saved.keys() - {"plateau"}) ^ {*self.keys(), "steps"}:
            raise ValueError(
                f"The saved options differ from this optimiser's in {sorted(differing)}. "
                "Load them into the kind of optimiser that saved them."
            )
        rule = self.rule._replace(**{name: saved[name] for name in self.rule._asdict()})
        steps = checked_count("The number of steps", saved["steps"], least=0)
        # The user holds our plateau, and goes on calling its step().
        lr = self._lr if "plateau" in saved and plateau_in(self._lr) else saved["lr"]
        group = Group(self["params"], rule, lr, steps)
        for key, tensors in zip(saved["params"], group.state.values(), strict=True):
            values = {name: value_of(value) for name, value in state.get(key, {}).items()}
            found, wanted = ({n: np.shape(v) for n, v in d.items()} for d in (values, tensors))
            if found != wanted:
                raise ValueError(
                    f"The optimiser's state for parameter {key!r} must have the keys and shapes "
                    f"{wanted}, but the saved one has {found}. Nothing was loaded."
                )
            for name, tensor in tensors.items():
                tensor.assign(values[name])
        return group

    def copy_from(self, other: "Group") -> None:
        """Keeps the tensors and the rule where it can, so that compiled steps stay valid."""
        if other.rule != self.rule:
            self._set_rule(other.rule)
        self._lr, self.steps_taken = other._lr, other.steps_taken
        for (_, tensors), (_, sources) in zip(self.members, other.members, strict=True):
            for tensor, source in zip(tensors, sources, strict=True):
                set_value(tensor, value_of(source))


def state_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """At least float32, since in float16 both `eps` and a small gradient's square round to 0."""
    return np.promote_types(dtype, np.float32)


def _new_state(name: str, parameter: Tensor, number: float) -> Tensor:
    if name == "step":
        return Tensor(float(number))
    element = complex(number, number) if parameter.dtype.kind == "c" else number
    return Tensor(np.full(parameter.shape, element, state_dtype(parameter.dtype)))
