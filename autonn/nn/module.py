"""The base class of layers and models."""

import reprlib
import textwrap
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from autonn.compiler.compiled import CompiledObject
from autonn.core.context import context
from autonn.core.tensor import Parameter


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

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, so that a subclass need not call our __init__
        vars(module)["training"] = True
        return module

    def __init__(self) -> None:
        pass  # beside a __new__, object's own __init__ would ignore stray arguments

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
        if isinstance(value, Parameter) and value.name is None:
            value.named(name)
        elif isinstance(vars(self).get(name), Parameter) and not (
            value is None or isinstance(value, Parameter)
        ):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, and would silently stop training "
                f"if it were replaced by a {type(value).__name__}. Use .{name}.assign(values)."
            )
        super().__setattr__(name, value)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, with its path, such as "0.weight"."""
        return [(path, part) for path, part in _walk(self) if isinstance(part, Parameter)]

    def parameters(self) -> list[Parameter]:
        """Each parameter once, however many layers share it."""
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Set `training` on this module and on all those inside it."""
        for _, part in _walk(self):
            if isinstance(part, Module):
                part.training = mode
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def _members(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def _children(self) -> Iterable[tuple[Any, Any]]:
        inner = _walk(self, enter_modules=False)
        return [(path, part) for path, part in inner if isinstance(part, Module)]

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = "".join(f"{path}: {part!r}\n" for path, part in self._children())
        body = f"\n{textwrap.indent(lines, '  ')}" if lines else ""
        return f"{type(self).__name__}({body})"


def _walk(root: Module, enter_modules: bool = True) -> Iterator[tuple[str, Any]]:
    """Each thing in `root` once, depth first, with its dotted path."""
    seen = set()
    stack: list[tuple[str, Any]] = [("", root)]
    while stack:
        path, part = stack.pop()
        if isinstance(part, CompiledObject):
            part = part.__wrapped__
        if id(part) in seen:
            continue
        seen.add(id(part))
        if enter_modules or part is not root:
            yield path, part
        members: Iterable[tuple[Any, Any]] = ()
        if isinstance(part, Module) and (enter_modules or part is root):
            members = part._members()
        elif isinstance(part, Mapping):
            members = part.items()
        elif isinstance(part, list | tuple | deque):
            members = enumerate(part)
        stack += reversed([(f"{path}.{key}" if path else str(key), item) for key, item in members])
