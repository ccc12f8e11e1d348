"""What all optimisers share.

All that a step changes is in tensors, or comes through a host input. So `jit` compiles a step as
it stands.
"""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autonn.core.access import tracks
from autonn.core.context import Recording
from autonn.core.tensor import Parameter, Tensor, gradient_of
from autonn.core.trees import leaves
from autonn.optim import attributes
from autonn.optim.checks import listed, unique_parameters
from autonn.optim.group import Group, NoRule, Rule, State
from autonn.optim.schedules import Progress, Rate, plateau_in
from autonn.optim.updates import update_group

Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Closure = Callable[[], Tensor]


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
        self, params: Parameters, lr: Rate, *, state: Iterable[str] = (), rule: Rule | None = None
    ) -> None:
        given: list[Any] = listed(params)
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
        if not all(tracks(p) or isinstance(p, Parameter) for p in params):
            raise TypeError(
                "A tensor that tracks no gradients would never learn. Make it a Parameter(values), "
                "and use that parameter in the model too."
            )
        if not set(params).isdisjoint(self.params):
            raise ValueError("A parameter is in two groups. Leave it out of one.")
        lr, rule = self._defaults
        if unknown := options.keys() - {"lr", *rule._asdict()}:
            raise TypeError(f"{type(self).__name__} has no option {min(unknown)!r}.")
        lr = options.pop("lr", lr)
        steps_taken = self.param_groups[0].steps_taken if self.param_groups else 0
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
        return self.param_groups[0].peek_rate()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.param_groups))})"

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the parameters' gradients, which would otherwise add up from step to step."""
        for group in self.param_groups:
            for parameter, _ in group.members:
                if set_to_none:
                    parameter.grad = None
                elif gradient_of(parameter) is not None:
                    parameter.grad = np.zeros(parameter.shape)

    def begin_step(self) -> list[tuple[Any, ...]]:
        """Count a step, and list what it should update, as (parameter, rate, *state)."""
        rates = [group.next_rate() for group in self.param_groups]
        return [
            (parameter, rate, *state)
            for group, rate in zip(self.param_groups, rates, strict=True)
            for parameter, state in group.members
            if tracks(parameter) and gradient_of(parameter) is not None
        ]

    def step(self, closure: Closure | None = None) -> Tensor | None:
        """Update each parameter that has a gradient and is not frozen.

        A `closure` is called first, to compute the gradients, and its result is returned.
        """
        loss = Recording(True)(closure)() if closure else None
        for group in self.param_groups:
            update_group(group)
        return loss

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the options. Parameters go by their position in `params`."""
        numbers = {parameter: number for number, parameter in enumerate(self.params)}
        state = {
            numbers[p]: {n: t.detach() for n, t in zip(group.state_names, kept, strict=True)}
            for group in self.param_groups
            for p, kept in group.members
        }
        groups = [
            group.described() | {"params": [numbers[p] for p in group["params"]]}
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups} | self._own_attributes()

    def _own_attributes(self) -> dict[str, Any]:
        """What a subclass keeps besides the state that it has listed."""
        known = {id(tensor): position for position, tensor in enumerate(self._known_tensors())}
        names = vars(self).keys() - {"_defaults", "param_groups"}
        if all(id(leaf) in known for leaf in leaves(self.state)):
            names.remove("state")
        layouts = {}
        tensors: list[Tensor] = []
        for name in sorted(names):
            value = getattr(self, name)
            try:
                layouts[name] = attributes.encode(value, known, tensors)
            except TypeError as error:  # as for a model or a function, which is set up anew
                if any(isinstance(x, np.ndarray) or type(x) is Tensor for x in leaves(value)):
                    where = f"{type(self).__name__}.{name}"
                    warnings.warn(f"The values in {where} are left out. {error}", stacklevel=4)
        return {"attributes": {"layouts": layouts, "tensors": tensors}} if layouts else {}

    def _known_tensors(self) -> list[Tensor]:
        return leaves([group.members for group in self.param_groups])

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
        loaded = [group.loaded(options, state_dict["state"]) for group, options in pairs]
        plateaus = {
            plateau: Progress(*options["plateau"])
            for group, options in zip(loaded, saved, strict=True)
            if "plateau" in options and (plateau := plateau_in(group["lr"]))
        }
        own = state_dict.get("attributes", {"layouts": {}})
        values = {
            name: attributes.decode(layout, self._known_tensors(), own["tensors"])
            for name, layout in own["layouts"].items()
        }
        # Nothing can fail from here on.
        for group, source in zip(self.param_groups, loaded, strict=True):
            group.copy_from(source)
        for plateau, progress in plateaus.items():
            plateau.progress = progress
        for name, value in values.items():
            attributes.restore(self, name, value)
