"""A group of parameters: their options, their state and their learning rate."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np

from autonn.core.context import host_input
from autonn.core.tensor import Tensor
from autonn.core.values import Array

Rate = float | Callable[[int], float]
State = dict[Tensor, dict[str, Tensor]]


class Rule(Protocol):
    """An optimiser's options, as a named tuple, with the update that they define."""

    def _asdict(self) -> dict[str, Any]: ...

    def _replace(self, **options: Any) -> Self: ...

    def checked(self) -> Self:
        """These options as plain Python numbers, or an error."""

    def state_names(self) -> tuple[str, ...]:
        """What is kept for each parameter. All start at zero; "step" is a single number."""

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> Array:
        """The new value or, if there is state, a tuple of the new value and the new state.

        It must treat each element alone, since it may get several parameters joined into one.
        """


class NoRule:
    """For an optimiser that defines `step` itself: it has no options, and may have state."""

    def __init__(self, state_names: Iterable[str]) -> None:
        self._names = (state_names,) if isinstance(state_names, str) else tuple(state_names)

    def _asdict(self) -> dict[str, Any]:
        return {}

    def _replace(self, **options: Any) -> Self:
        return self

    def checked(self) -> Self:
        return self

    def state_names(self) -> tuple[str, ...]:
        return self._names

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> Array:
        raise NotImplementedError("A subclass of Optimizer must define step().")


class Group:
    """Parameters that share their options. Read and set those by name: `group["lr"] = 0.1`."""

    # A compiled step uses these on every call, and slots are the quickest attributes.
    __slots__ = ("__dict__", "__weakref__", "_lr", "_steps_taken")
    _lr: Rate

    def __init__(self, params: Iterable[Tensor], rule: Rule, lr: Rate, steps_taken: int) -> None:
        self.state: State = {parameter: {} for parameter in params}
        self._set_rule(rule)
        self._steps_taken = steps_taken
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
        """What `rule` needs and the state lacks starts at zero."""
        self.rule = rule.checked()
        names = self.rule.state_names()
        for parameter, kept in self.state.items():
            old = {name: kept.pop(name) for name in list(kept)}
            kept.update({n: old[n] if n in old else _zero_state(n, parameter) for n in names})
        # The same as tuples, which a compiled step need not check item by item.
        self.members = tuple((p, tuple(kept.values())) for p, kept in self.state.items())

    def _loaded(self, saved: Mapping[str, Any], state: Mapping[Any, Mapping[str, Any]]) -> "Group":
        """A new group of these parameters, as `saved` describes it."""
        if differing := saved.keys() ^ {*self.keys(), "steps"}:
            raise ValueError(
                f"The saved options differ from this optimiser's in {sorted(differing)}. "
                "Load them into the kind of optimiser that saved them."
            )
        rule = self.rule._replace(**{name: saved[name] for name in self.rule._asdict()})
        steps = int(checked_number("The number of steps", saved["steps"]))
        group = Group(self["params"], rule, saved["lr"], steps)
        for key, tensors in zip(saved["params"], group.state.values(), strict=True):
            values = state.get(key, {})
            found, wanted = ({n: np.shape(v) for n, v in d.items()} for d in (values, tensors))
            if found != wanted:
                raise ValueError(
                    f"The optimiser's state for parameter {key!r} must have the keys and shapes "
                    f"{wanted}, but the saved one has {found}. Nothing was loaded."
                )
            for name, tensor in tensors.items():
                tensor.assign(values[name])
        return group

    def _copy_from(self, other: "Group") -> None:
        """Keeps the tensors and the rule where it can, so that compiled steps stay valid."""
        if other.rule != self.rule:
            self._set_rule(other.rule)
        self._lr, self._steps_taken = other._lr, other._steps_taken
        for (_, tensors), (_, sources) in zip(self.members, other.members, strict=True):
            for tensor, source in zip(tensors, sources, strict=True):
                tensor._set_value(source._value)

    @host_input
    def _peek_rate(self) -> float:
        return checked_rate(self._lr(self._steps_taken)) if callable(self._lr) else self._lr

    @host_input
    def _next_rate(self) -> float:
        rate: Any = self._lr
        if type(rate) is not float:
            rate = checked_rate(rate(self._steps_taken))
        self._steps_taken += 1
        return rate


def _zero_state(name: str, parameter: Tensor) -> Tensor:
    return Tensor(0.0 if name == "step" else np.zeros(parameter.shape, parameter.dtype))


def listed(params: Any) -> list[Any]:
    if isinstance(params, Tensor) or not isinstance(params, Iterable):
        raise TypeError("An optimiser takes a list, such as model.parameters() or [tensor].")
    return [params] if isinstance(params, Mapping) else list(params)


def unique_parameters(params: Any) -> list[Tensor]:
    given = [params] if isinstance(params, Tensor) else listed(params)
    for parameter in given:
        if not isinstance(parameter, Tensor):
            kind = type(parameter).__name__
            raise TypeError(f"Cannot optimise a {kind}. Pass model.parameters().")
        parameter._require_leaf("An optimiser")
    return list(dict.fromkeys(given))  # one that is listed twice still steps once


def checked_rate(rate: Any) -> float:
    return checked_number("The learning rate", rate)


def checked_number(name: str, value: Any, below: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below):
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be a number, 0 or more and {limit}, not {value!r}.")
    return float(value)  # a NumPy float64 would turn float32 parameters into float64
