"""The base class of layers and models, and how it finds what it holds."""

from __future__ import annotations

import functools
import reprlib
import textwrap
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from autonn.compiler.compiled import CompiledObject
from autonn.core.access import is_leaf, set_value, value_of
from autonn.core.context import context
from autonn.core.spellings import teaches
from autonn.core.tensor import Parameter, Tensor, gradient_of
from autonn.core.types import Operand
from autonn.nn.columns import require_columns
from autonn.nn.loading import Mismatch, match
from autonn.nn.summary import ShapeNote, Summary, summarise
from autonn.ops import random
from autonn.transforms.running import Transformed

Hook = Callable[["Module", tuple[Any, ...], Any], Any]
Members = Iterable[tuple[object, object]]  # names or positions, with what they hold
Part = TypeVar("Part")


@teaches("model")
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
    # For each input, the columns of the DataFrame that `fit` saw, or None for an array.
    input_columns: tuple[tuple[str, ...] | None, ...] = ()
    _buffers: Mapping[str, bool] = {}  # their names, and whether each is saved
    _hooks: tuple[HookHandle, ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        vars(module)["training"] = True  # here, so that a subclass need not call our __init__
        return module

    def __init__(self, *args: object, **kwargs: object) -> None:
        if args or kwargs:  # in a class with a __new__, object's own __init__ would ignore them
            stray = ", ".join([*map(repr, args), *(f"{name}=" for name in kwargs)])
            raise TypeError(f"{type(self).__name__} does not take {stray}. Leave that out.")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.input_columns:
            require_columns(self.input_columns, args)
        # The nodes that `forward` records note this scope, and a picture groups them by it.
        outer = context.scope
        context.scope = (outer, type(self).__name__, weakref.ref(self))
        try:
            output = self.forward(*args, **kwargs)
        finally:
            context.scope = outer
        for handle in self._hooks:
            replacement = handle.hook(self, args, output)
            output = output if replacement is None else replacement
        return output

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

    def add_module(self, name: str, module: Module) -> None:
        """Hold `module` under `name`."""
        setattr(self, name, module)

    def register_buffer(self, name: str, tensor: Operand | None, persistent: bool = True) -> None:
        """Set an attribute to a tensor that is not trained, but is in `state_dict`."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def register_forward_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(module, inputs, output)` after each call. It may return another output.

        >>> layer = nn.Linear(4, 8)
        >>> with layer.register_forward_hook(lambda module, inputs, output: print(output.shape)):
        ...     _ = layer(np.ones((2, 4)))
        (2, 8)
        """
        handle = HookHandle(self, hook)
        self._hooks = (*self._hooks, handle)
        return handle

    # What is inside. As in PyTorch, a module's own tensors come before those of its children.

    def named_parameters(self, *, recurse: bool = True) -> list[tuple[str, Parameter]]:
        """Each parameter once, with its path, such as "0.weight"."""
        return _once(_gather(_holders(self, recurse), _own_parameters))

    def named_buffers(self, *, recurse: bool = True) -> list[tuple[str, Tensor]]:
        """Each buffer once, with its path, such as "1.running_mean"."""
        return _once(_gather(_holders(self, recurse), _own_buffers))

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, whose path is "", and then each one inside it, once."""
        return [(path, part) for path, part in _holders(self) if isinstance(part, Module)]

    def named_children(self) -> list[tuple[str, Module]]:
        """Each module that this one holds directly, once, with its name."""
        found = _once(_gather(_holders(self, recurse=False), _own_modules))
        return [(name, child) for name, child in found if child is not self]

    def parameters(self, recurse: bool = True) -> list[Parameter]:
        """Each parameter once, however many layers share it."""
        return [parameter for _, parameter in self.named_parameters(recurse=recurse)]

    def buffers(self, recurse: bool = True) -> list[Tensor]:
        """Each buffer once."""
        return [buffer for _, buffer in self.named_buffers(recurse=recurse)]

    def modules(self) -> list[Module]:
        """This module, and then each one inside it, once."""
        return [module for _, module in self.named_modules()]

    def children(self) -> list[Module]:
        """Each module that this one holds directly, once."""
        return [child for _, child in self.named_children()]

    # Changing all that is inside. These call the `named_` methods, since a model may well have
    # a list of its own that is called `modules` or `children`.

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of all parameters, or else set them to zero."""
        for _, parameter in self.named_parameters():
            keeps_one = not set_to_none and parameter.grad is not None
            parameter.grad = np.zeros(parameter.shape) if keeps_one else None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze all parameters, with False, or let them train again."""
        for _, parameter in self.named_parameters():
            parameter.requires_grad = requires_grad
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` on this module and on all those inside it."""
        if mode not in (True, False):
            raise TypeError(f"mode is True or False, not {mode!r}. Or call eval().")
        modules = [module for _, module in self.named_modules()]
        for module in modules:
            module.training = mode
        for module in reversed(modules[1:]):  # inner ones first, so that an outer override wins
            if type(module).train is not Module.train:
                module.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` once on each module: on the children in order, and then on this one."""
        seen = set()

        def visit(module: Module) -> None:
            seen.add(id(module))
            for _, child in module.named_children():
                if id(child) not in seen:
                    visit(child)
            function(module)

        visit(self)
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the floating parameters, their gradients and the buffers, in place.

        >>> nn.Linear(2, 3).astype(np.float64).weight.dtype
        dtype('float64')
        """
        dtype = np.dtype(dtype)
        if dtype.kind != "f":
            raise TypeError(f"A module's dtype is float16, float32 or float64, not {dtype}.")
        dtypes: dict[Tensor, DTypeLike] = {tensor: dtype for _, tensor in self.named_parameters()}
        for _, module in self.named_modules():
            dtypes |= {tensor: module._buffer_dtype(dtype) for _, tensor in _own_buffers(module)}
        for tensor, new in dtypes.items():
            if tensor.dtype.kind == "f":
                gradient = gradient_of(tensor)
                set_value(tensor, np.array(value_of(tensor), new))
                tensor.grad = None if gradient is None else gradient.astype(new)
        return self

    def _buffer_dtype(self, dtype: DTypeLike) -> DTypeLike:
        return dtype

    # Saving and restoring

    def state_dict(self) -> dict[str, Tensor]:
        """The present values of all parameters and buffers, which later training leaves alone.

        A shared one is listed under each of its paths.

        >>> list(nn.MLP([2, 3, 1]).state_dict())
        ['0.weight', '0.bias', '2.weight', '2.bias']
        """
        return {path: tensor.detach() for path, tensor in saved_tensors(self).items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Tensor | ArrayLike], strict: bool = True
    ) -> Mismatch:
        """Take the values in `state_dict`: all of them or, on an error, none.

        With `strict=False`, missing and unexpected keys are returned and are no error.
        """
        pairs, mismatch = match(saved_tensors(self), state_dict, strict)
        for tensor, value in pairs:
            set_value(tensor, value)
        return mismatch

    # Printing

    def summary(self, *inputs: Any, **options: Any) -> Summary:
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
        shapes = _output_shapes(self, inputs, options) if inputs or options else {}
        layers = {
            path: (type(module).__name__, module.extra_repr(), shapes.get(id(module), ""))
            for path, module in self.named_modules()
        }
        return summarise(layers, self.named_parameters())

    def extra_repr(self) -> str:
        """What `repr` shows first between the brackets."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = "".join(f"{name}: {part!r}\n" for name, part in self._shown())
        body = f"\n{textwrap.indent(lines, '  ')}" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{body})"

    def _shown(self) -> Members:
        return self.named_children()

    def _members(self) -> Members:
        return vars(self).items()


class HookHandle:
    """A registered hook. `remove()` takes it off, and so does the end of a `with` block."""

    def __init__(self, module: Module, hook: Hook) -> None:
        self.module, self.hook = module, hook

    def remove(self) -> None:
        self.module._hooks = tuple(other for other in self.module._hooks if other is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@contextmanager
def in_mode(model: Module, training: bool) -> Iterator[None]:
    """Call `model.train(training)` for a while, and then give each module its own mode back."""
    modes = [(module, module.training) for _, module in model.named_modules()]
    does_more = any(type(module).train is not Module.train for module, _ in modes)
    try:
        if does_more:
            model.train(training)
        else:  # which saves searching the model twice more
            for module, _ in modes:
                module.training = training
        yield
    finally:
        if does_more:
            model.train(modes[0][1])
        for module, mode in modes:
            module.training = mode


def _output_shapes(
    model: Module, inputs: tuple[object, ...], options: dict[str, object]
) -> dict[int, str]:
    """What each module returns in a call of `model`, by its id. The call changes nothing."""
    modules = [module for _, module in model.named_modules()]
    notes = {id(module): ShapeNote() for module in modules}
    handles = [module.register_forward_hook(notes[id(module)]) for module in modules]
    state = random.get_state()
    try:
        with in_mode(model, training=False):
            model(*inputs, **options)
    finally:
        random.set_state(state)
        for handle in handles:
            handle.remove()
    return {key: str(note) for key, note in notes.items()}


def saved_tensors(model: Module) -> dict[str, Tensor]:
    """The tensors of the state dict themselves, each under all of its paths."""

    def own(holder: object) -> Iterable[tuple[object, Tensor]]:
        yield from _own_parameters(holder)
        if isinstance(holder, Module):
            yield from ((name, t) for name, t in _own_buffers(holder) if holder._buffers[name])

    return dict(_gather(_holders(model, every_path=True), own))


def stray_tensors(model: Module) -> list[tuple[str, Tensor]]:
    """The leaves in `model` that track gradients, but are no `Parameter` and so never train."""
    return [
        (path, part)
        for path, part in _gather(_holders(model), _members)
        if isinstance(part, Tensor) and not isinstance(part, Parameter)
        if part.requires_grad and is_leaf(part)
    ]


# Finding the parts of a model. A holder is a module, or a list, tuple or dict inside one.

_HOLDERS = (Module, CompiledObject, Transformed, Mapping, list, tuple, deque)
# With a cache, since asking whether a class is a Mapping is slow.
_is_holder: Callable[[type], bool] = functools.lru_cache(lambda kind: issubclass(kind, _HOLDERS))


def _holders(
    root: Module, recurse: bool = True, every_path: bool = False
) -> Iterator[tuple[str, object]]:
    """The holders in `root`, depth first, with their paths. Without `recurse`, no other module.

    Each comes once or, with `every_path`, under each of its paths that does not go in a circle.
    """
    seen: set[int] = set()
    stack: list[tuple[str, object, tuple[int, ...]]] = [("", root, ())]
    while stack:
        path, holder, ancestors = stack.pop()
        if id(holder) in (ancestors if every_path else seen):
            continue
        seen.add(id(holder))
        yield path, holder
        inner = [(key, part) for key, part in _members(holder) if _is_holder(type(part))]
        for key, part in reversed(inner):
            if recurse or not isinstance(_unwrapped(part), Module):
                stack.append((_joined(path, key), _unwrapped(part), (*ancestors, id(holder))))


def _members(holder: object) -> Members:
    if isinstance(holder, Module):
        return holder._members()
    if isinstance(holder, Mapping):
        return holder.items()
    return enumerate(holder) if isinstance(holder, list | tuple | deque) else ()


def _own_parameters(holder: object) -> list[tuple[object, Parameter]]:
    return [(key, part) for key, part in _members(holder) if isinstance(part, Parameter)]


def _own_modules(holder: object) -> list[tuple[object, Module]]:
    members = ((key, _unwrapped(part)) for key, part in _members(holder))
    return [(key, part) for key, part in members if isinstance(part, Module)]


def _own_buffers(holder: object) -> list[tuple[str, Tensor]]:
    names = holder._buffers if isinstance(holder, Module) else ()
    members = ((name, vars(holder).get(name)) for name in names)
    return [(name, t) for name, t in members if t is not None and not isinstance(t, Parameter)]


def _gather(
    holders: Iterable[tuple[str, object]], own: Callable[[object], Iterable[tuple[object, Part]]]
) -> list[tuple[str, Part]]:
    """What `own` finds in each of the holders, with its whole path."""
    return [(_joined(path, key), part) for path, holder in holders for key, part in own(holder)]


def _once(found: list[tuple[str, Part]]) -> list[tuple[str, Part]]:
    """Each part under the first of its paths."""
    first: dict[int, tuple[str, Part]] = {}
    for path, part in found:
        first.setdefault(id(part), (path, part))
    return list(first.values())


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _unwrapped(part: object) -> object:
    """The module inside `an.jit(module)`, `an.remat(module)` and the like."""
    while isinstance(part, CompiledObject | Transformed):
        part = part.__wrapped__
    return part
