"""What all optimisers share: groups of parameters, their state, and the learning rate.

All that a step changes is in tensors, or comes through a host input. So `jit` compiles a step as
it stands.
"""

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

BLOCK = 2**15  # elements, so that the dozen temporaries of an update stay in the cache


class Rule(Protocol):
    """An optimiser's options, as a named tuple, with the update that they define."""

    def _asdict(self) -> dict[str, Any]: ...

    def _replace(self, **options: Any) -> Self: ...

    def checked(self) -> Self:
        """These options as plain Python numbers, or an error."""

    def state_names(self) -> tuple[str, ...]:
        """What is kept for each parameter. All start at zero; "step" is a single number."""

    def update(self, value: Array, gradient: Array, rate: float, *state: Array) -> Array:
        """The new value or, if there is state, a tuple of the new value and the new state."""


class Group:
    """Parameters that share their options. Read and set those by name: `group["lr"] = 0.1`."""

    # A compiled step uses these on every call, and slots are the quickest attributes.
    __slots__ = ("__dict__", "_lr", "_steps_taken")

    def __init__(self, params: list[Tensor], rule: Rule, lr: Rate, steps_taken: int) -> None:
        self._set_rule(rule, {parameter: {} for parameter in params})
        self._steps_taken = steps_taken
        self["lr"] = lr

    def keys(self) -> list[str]:
        return ["params", "lr", *self.rule._asdict()]

    def __getitem__(self, name: str) -> Any:
        if name == "params":
            return [parameter for parameter, _ in self.members]
        return self._lr if name == "lr" else self.rule._asdict()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            self._set_rate(value if callable(value) else checked_rate(value))
        elif name in self.rule._asdict():
            self._set_rule(self.rule._replace(**{name: value}), self._state())
        else:
            raise ValueError(f"Cannot set {name!r}. The options are {self.keys()[1:]}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={self[name]!r}" for name in self.keys()[1:])
        return f"Group({len(self.members)} parameters, {options})"

    def _state(self) -> State:
        names = self.rule.state_names()
        return {p: dict(zip(names, tensors, strict=True)) for p, tensors in self.members}

    def _set_rule(self, rule: Rule, state: State) -> None:
        """What `rule` needs and `state` lacks starts at zero."""
        self.rule = rule.checked()
        names = self.rule.state_names()
        # Tuples, which a compiled step need not check item by item.
        self.members = tuple(
            (p, tuple(kept[name] if name in kept else zero_state(name, p) for name in names))
            for p, kept in state.items()
        )

    @host_input
    def _set_rate(self, rate: Rate) -> None:
        self._lr = rate

    @host_input
    def _next_rate(self) -> float:
        rate: Any = self._lr
        if type(rate) is not float:
            rate = checked_rate(rate(self._steps_taken))
        self._steps_taken += 1
        return rate


class Optimizer:
    """The base class of optimisers.

    `params` is a list of tensors, or of groups: dicts of "params" and any options of their own.
    `lr` is a number, or a function of the step, counted from 0.
    """

    def __init__(self, params: Iterable[Any], lr: Rate, rule: Rule) -> None:
        given = _listed(params)
        self._defaults = lr, rule.checked()
        self.param_groups: tuple[Group, ...] = ()
        is_grouped = all(isinstance(item, Mapping | Group) for item in given)
        for group in given if is_grouped else [{"params": given}]:
            self.add_param_group(group)
        if not self.params:
            raise ValueError(
                "The optimiser got no parameters. Pass model.parameters(); if you passed a "
                "generator, it has been used up."
            )

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Optimise `param_group["params"]` too, with the options in its other entries."""
        options = dict(param_group)
        if "params" not in options:
            raise ValueError(f"A group needs the key 'params', but has only {list(options)}.")
        params = _parameters(options.pop("params"))
        if not set(params).isdisjoint(self.params):
            raise ValueError("A parameter is in two groups. Leave it out of one.")
        lr, rule = self._defaults
        if unknown := options.keys() - {"lr", *rule._asdict()}:
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)!r}.")
        lr = options.pop("lr", lr)
        steps_taken = self.param_groups[0]._steps_taken if self.param_groups else 0
        self.param_groups += (Group(params, rule._replace(**options), lr, steps_taken),)

    @property
    def params(self) -> list[Tensor]:
        """The parameters of all groups."""
        return [parameter for group in self.param_groups for parameter in group["params"]]

    @property
    def state(self) -> State:
        """What is kept for each parameter, by name, such as Adam's "exp_avg"."""
        return {p: kept for group in self.param_groups for p, kept in group._state().items()}

    @property
    def lr(self) -> Rate:
        """The first group's learning rate. Setting it sets every group's, compiled or not."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, rate: Rate) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    def zero_grad(self) -> None:
        """Forget the parameters' gradients, which would otherwise add up from step to step."""
        for group in self.param_groups:
            for parameter, _ in group.members:
                parameter._grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        for group in self.param_groups:
            rate, update = group._next_rate(), group.rule.update
            for parameter, state in group.members:
                if not parameter._tracks or parameter._grad is None:
                    continue
                if state:
                    _update_with_state(update, parameter, rate, state)
                else:
                    parameter._set_value(update(parameter._value, parameter._grad_value(), rate))


def _update_with_state(update: Any, parameter: Tensor, rate: float, state: Any) -> None:
    value = parameter._value
    operands = [value, parameter._grad_value(), rate, *[tensor._value for tensor in state]]
    is_large = type(value) is np.ndarray and value.size > 2 * BLOCK
    results = _in_blocks(update, operands) if is_large else update(*operands)
    for tensor, result in zip((parameter, *state), results, strict=True):
        tensor._set_value(result)


def _in_blocks(update: Any, operands: list[Any]) -> list[Array]:
    """`update(*operands)`, a block of elements at a time."""
    flat = [x.ravel() if np.ndim(x) else x for x in operands]
    wholes: list[Array] = []
    for start in range(0, operands[0].size, BLOCK):
        block = slice(start, start + BLOCK)
        parts = update(*[x[block] if getattr(x, "ndim", 0) else x for x in flat])
        wholes = wholes or [np.empty(operands[0].shape, x.dtype) if x.ndim else x for x in parts]
        for whole, part in zip(wholes, parts, strict=True):
            if part.ndim:
                whole.ravel()[block] = part
    return wholes


def zero_state(name: str, parameter: Tensor) -> Tensor:
    return Tensor(0.0 if name == "step" else np.zeros(parameter.shape, parameter.dtype))


def _listed(params: Any) -> list[Any]:
    if isinstance(params, Tensor) or not isinstance(params, Iterable):
        raise TypeError("An optimiser takes a list, such as model.parameters() or [tensor].")
    return [params] if isinstance(params, Mapping) else list(params)


def _parameters(params: Any) -> list[Tensor]:
    given = [params] if isinstance(params, Tensor) else _listed(params)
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
