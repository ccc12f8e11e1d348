"""What all optimisers share.

All that a step changes is in tensors, or comes through a host input. So `jit` compiles a step as
it stands.
"""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from autonn.core.tensor import Tensor
from autonn.core.trees import leaves
from autonn.optim.group import Group, NoRule, Rate, Rule, State, listed, unique_parameters
from autonn.optim.updates import update_group


class Optimizer:
    """The base class of optimisers.

    `params` is a list of tensors, or of groups: dicts of "params" and any options of their own.
    `lr` is a number, or a function of the step, counted from 0.

    A subclass defines `step`, and lists in `state` what it keeps for each parameter. The built-in
    ones pass a `rule` instead, which holds their options and their arithmetic.

    >>> class SignDescent(optim.Optimizer):
    ...     def step(self):
    ...         for parameter, rate in self.begin_step():
    ...             parameter.assign(parameter - rate * np.sign(parameter.grad))
    >>> w = an.Parameter(1.0)
    >>> (3 * w).backward()
    >>> SignDescent([w], lr=0.25).step()
    >>> w.item()
    0.75
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: Rate,
        *,
        state: Iterable[str] = (),
        rule: Rule | None = None,
    ) -> None:
        given = listed(params)
        self._defaults = lr, (rule or NoRule(state)).checked()
        self.param_groups: tuple[Group, ...] = ()
        self.state: State = {}  # what is kept for each parameter, by name, such as "exp_avg"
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
        group = Group(params, rule._replace(**options), lr, steps_taken)
        self.param_groups += (group,)
        self.state |= group.state

    @property
    def params(self) -> tuple[Tensor, ...]:
        """The parameters of all groups. `add_param_group` adds more."""
        return tuple(parameter for group in self.param_groups for parameter, _ in group.members)

    @property
    def lr(self) -> Rate:
        """The first group's learning rate. Setting it sets every group's, compiled or not."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, rate: Rate) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    @property
    def next_lr(self) -> float:
        """The number that the first group's next step will use, also under a schedule."""
        return self.param_groups[0]._peek_rate()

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

    def begin_step(self) -> list[tuple[Any, ...]]:
        """Count a step, and list what it should update, as (parameter, rate, *state)."""
        rates = [group._next_rate() for group in self.param_groups]
        return [
            (parameter, rate, *state)
            for group, rate in zip(self.param_groups, rates, strict=True)
            for parameter, state in group.members
            if parameter._tracks and parameter._grad is not None
        ]

    def step(self) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        for group in self.param_groups:
            update_group(group)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the options. Parameters go by their position in `params`."""
        self._warn_of_unlisted_state()
        numbers = {parameter: number for number, parameter in enumerate(self.params)}
        state = {
            numbers[p]: {n: t.detach() for n, t in zip(group.rule.state_names(), kept, strict=True)}
            for group in self.param_groups
            for p, kept in group.members
        }
        groups = [
            dict(group, params=[numbers[p] for p in group["params"]], steps=group._steps_taken)
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def _warn_of_unlisted_state(self) -> None:
        known = {id(leaf) for group in self.param_groups for leaf in leaves(group.members)}
        for name, content in vars(self).items():
            if any(
                isinstance(x, Tensor | np.ndarray) and id(x) not in known for x in leaves(content)
            ):
                warnings.warn(
                    f"{type(self).__name__}.{name} holds values that are not saved. To resume "
                    "with them, list them in Optimizer.__init__(params, lr, state=[...]).",
                    stacklevel=3,
                )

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
