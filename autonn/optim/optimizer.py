"""What all optimisers share.

All that a step changes is in tensors, or comes through a host input. So `jit` compiles a step as
it stands.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from autonn.compiler import jit
from autonn.core.context import context
from autonn.core.tensor import Tensor
from autonn.optim.group import Group, Rate, Rule, State, listed, unique_parameters

# NumPy takes some fifteen passes over memory for an update with state, where a kernel takes one.
# So from this many elements on, even an eager step runs the rule compiled.
LARGE = 2**16


class Optimizer:
    """The base class of optimisers.

    `params` is a list of tensors, or of groups: dicts of "params" and any options of their own.
    `lr` is a number, or a function of the step, counted from 0.
    """

    def __init__(self, params: Iterable[Any], lr: Rate, rule: Rule) -> None:
        given = listed(params)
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
        params = unique_parameters(options.pop("params"))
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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.param_groups))})"

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the parameters' gradients, which would otherwise add up from step to step."""
        for group in self.param_groups:
            for parameter, _ in group.members:
                if set_to_none:
                    parameter._grad = None
                elif parameter._grad is not None:
                    parameter.grad = np.zeros(parameter.shape)

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        for group in self.param_groups:
            rate, rule = group._next_rate(), group.rule
            for parameter, state in group.members:
                if not parameter._tracks or parameter._grad is None:
                    continue
                if not state:
                    gradient = parameter._grad_value()
                    parameter._set_value(rule.update(parameter._value, gradient, rate))
                elif parameter.size < LARGE or context.tracer:
                    _update(rule, rate, parameter, *state)
                else:
                    _compiled_update(type(rule), parameter.shape)(rule, rate, parameter, *state)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the options. Parameters go by their position in `params`."""
        numbers = {parameter: number for number, parameter in enumerate(self.params)}
        state = {
            numbers[parameter]: {name: tensor.detach() for name, tensor in kept.items()}
            for parameter, kept in self.state.items()
        }
        groups = [
            dict(group, params=[numbers[p] for p in group["params"]], steps=group._steps_taken)
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the state and the options from `state_dict()`: all or, on an error, none."""
        saved = state_dict["param_groups"]
        sizes = [
            [len(group["params"]) for group in groups] for groups in (saved, self.param_groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(
                "The saved optimiser has groups of {} parameters, but this one has {}. "
                "Build it as it was built then.".format(*sizes)
            )
        pairs = list(zip(self.param_groups, saved, strict=True))
        loaded = [group._loaded(options, state_dict["state"]) for group, options in pairs]
        for group, source in zip(self.param_groups, loaded, strict=True):
            group._copy_from(source)


def _update(rule: Rule, rate: float, parameter: Tensor, *state: Tensor) -> None:
    old_state = [tensor._value for tensor in state]
    results = rule.update(parameter._value, parameter._grad_value(), rate, *old_state)
    for tensor, result in zip((parameter, *state), results, strict=True):
        tensor._set_value(result)


@functools.lru_cache(maxsize=256)
def _compiled_update(kind: type, shape: tuple[int, ...]) -> Any:
    """One for each kind of rule and shape, as a compiled function keeps only so many programs."""
    return jit(_update)
