"""The base class of layers and models."""

import reprlib
import textwrap
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from autonn.compiler.compiled import CompiledObject
from autonn.core.context import context
from autonn.core.tensor import Parameter, Tensor
from autonn.nn.loading import Mismatch, match
from autonn.nn.summary import summarise
from autonn.ops import random


class Module:
    """Something with parameters and a `forward` method. Calling the module calls `forward`.

    Parameters and other modules are found in attributes, and in lists, tuples and dicts of them.

    >>> class Line(nn.Module):
    ...     def __init__(self):
    ...         self.slope = an.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.slope * x
    >>> Line()(3.0).item()
    6.0
    >>> [name for name, _ in Line().named_parameters()]
    ['slope']
    """

    training: bool
    _buffers: Mapping[str, bool] = {}  # their names, and whether each is saved

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, so that a subclass need not call our __init__
        vars(module)["training"] = True
        return module

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:  # beside a __new__, object's own __init__ would ignore them
            stray = ", ".join([*map(repr, args), *(f"{name}=" for name in kwargs)])
            raise TypeError(f"{type(self).__name__} does not take {stray}. Leave that out.")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Nodes recorded meanwhile carry this label, which is how a picture groups them.
        outer = context.scope
        context.scope = (outer, type(self).__name__, weakref.ref(self))
        try:
            return self.forward(*args, **kwargs)
        finally:
            context.scope = outer

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            if value.name is None:
                value.named(name)
        elif value is not None and isinstance(vars(self).get(name), Parameter):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, and would silently stop training "
                f"if it were replaced by a {type(value).__name__}. Use .{name}.assign(values)."
            )
        elif value is not None and name in self._buffers and not isinstance(value, Tensor):
            value = Tensor(value, name=name)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Set an attribute to a tensor that is not trained, but is in `state_dict`."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    # What is inside

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, with its path, such as "0.weight"."""
        return [(path, part) for path, part in _walk(self) if isinstance(part, Parameter)]

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        """Each buffer once, with its path, such as "1.running_mean"."""
        return [(path, part) for path, part in _walk(self) if _is_buffer(part)]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, whose path is "", and then each one inside it, once."""
        return [(path, part) for path, part in _walk(self) if isinstance(part, Module)]

    def parameters(self) -> list[Parameter]:
        """Each parameter once, however many layers share it."""
        return [parameter for _, parameter in self.named_parameters()]

    def buffers(self) -> list[Tensor]:
        """Each buffer once."""
        return [buffer for _, buffer in self.named_buffers()]

    def modules(self) -> list["Module"]:
        """This module, and then each one inside it, once."""
        return [module for _, module in self.named_modules()]

    # Changing all that is inside

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Set `training` on this module and on all those inside it."""
        if mode not in (True, False):
            raise TypeError(f"mode is True or False, not {mode!r}. Or call eval().")
        modules = Module.modules(self)  # a model may well call a list of its layers `modules`
        for module in modules:
            module.training = mode
        for module in modules[:0:-1]:  # an override has its say, and an outer one the last
            if type(module).train is not Module.train:
                module.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def apply(self, function: Callable[["Module"], Any]) -> Self:
        """Call `function` once on each of `modules()`, from last to first: inner before outer."""
        for module in reversed(Module.modules(self)):
            function(module)
        return self

    # Saving and restoring

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of all parameters and buffers, which later training leaves alone.

        A shared one is listed under each of its paths.

        >>> list(nn.MLP([2, 3, 1]).state_dict())
        ['0.weight', '0.bias', '2.weight', '2.bias']
        """
        return {path: tensor.detach() for path, tensor in self._saved_tensors().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Mismatch:
        """Take the values in `state_dict`: all of them or, on an error, none.

        With `strict=False`, missing and unexpected keys are returned and are no error.
        """
        pairs, mismatch = match(self._saved_tensors(), state_dict, strict)
        for tensor, value in pairs:
            tensor._set_value(value)
        return mismatch

    def _saved_tensors(self) -> dict[str, Tensor]:
        parts = _walk(self, for_saving=True)
        return {path: part for path, part in parts if isinstance(part, Tensor)}

    # Printing

    def summary(self, *inputs: Any, **options: Any) -> str:
        """A table of the layers and their parameters, with their outputs for `self(*inputs)`.

        >>> nn.MLP([4, 8, 3]).summary(np.ones((32, 4)))
        Layer              Output   Parameters
        ──────────────────────────────────────
        MLP                (32, 3)
        ├─ 0 Linear(4, 8)  (32, 8)          40
        ├─ 1 ReLU()        (32, 8)
        └─ 2 Linear(8, 3)  (32, 3)          27
        ──────────────────────────────────────
        67 parameters, 268 B
        """
        state = random.get_state()
        try:  # so that the run leaves no mark on statistics, or on later random draws
            with in_mode(self, training=False):
                return summarise(self, inputs, options)
        finally:
            random.set_state(state)

    def extra_repr(self) -> str:
        """What `repr` shows first between the brackets."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = "".join(f"{path}: {part!r}\n" for path, part in self._children())
        body = f"\n{textwrap.indent(lines, '  ')}" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{body})"

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def _children(self) -> Iterable[tuple[Any, Any]]:
        inner = _walk(self, enter_modules=False)
        return [(path, part) for path, part in inner if isinstance(part, Module) and path]


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    """Call `model.train(training)` for a while, and then give each module its own mode back."""
    modes = [(module, module.training) for _, module in model.named_modules()]
    try:
        model.train(training)
        yield
    finally:
        model.train(modes[0][1])  # for a subclass whose `train` does more than set flags
        for module, mode in modes:
            module.training = mode


_FOUND_ANYWHERE = (Parameter, Module, CompiledObject, Mapping, list, tuple, deque)


def _is_buffer(part: Any) -> bool:
    return isinstance(part, Tensor) and not isinstance(part, Parameter)


def _walk(
    root: Module, enter_modules: bool = True, for_saving: bool = False
) -> Iterator[tuple[str, Any]]:
    """The modules, containers, parameters and buffers in `root`, depth first, with their paths.

    Each comes once, but for saving it comes under every path that does not go in a circle.
    """
    seen: set[int] = set()
    stack: list[tuple[str, Any, tuple[int, ...]]] = [("", root, ())]
    while stack:
        path, part, holders = stack.pop()
        if isinstance(part, CompiledObject):
            part = part.__wrapped__
        if id(part) in (holders if for_saving else seen):
            continue
        seen.add(id(part))
        yield path, part
        if enter_modules or part is root or not isinstance(part, Module):
            prefix, holders = path and f"{path}.", (*holders, id(part))
            inner = _contents(part, for_saving)
            stack += reversed([(f"{prefix}{key}", item, holders) for key, item in inner])


def _contents(part: Any, for_saving: bool) -> list[tuple[Any, Any]]:
    members: Iterable[tuple[Any, Any]] = ()
    buffers = []
    if isinstance(part, Module):
        members = part._members()
        buffers = [name for name, is_saved in part._buffers.items() if is_saved or not for_saving]
    elif isinstance(part, Mapping):
        members = part.items()
    elif isinstance(part, list | tuple | deque):
        members = enumerate(part)
    return [
        (key, item) for key, item in members if isinstance(item, _FOUND_ANYWHERE) or key in buffers
    ]
