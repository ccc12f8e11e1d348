"""Modules that hold other modules: in a list, in a dict, or in a chain that they run."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from autonn.nn.module import Members, Module

Step = Callable[..., Any]  # a layer, or any function


class _Listed(Module, MutableSequence[Any]):
    """A module that acts as the list `layers`. Its paths are positions, as in "0.weight", or the
    names that it was given for its layers."""

    layers: list[Any]
    _keys: tuple[str, ...] = ()  # of the first layers; the others go by their positions

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __setitem__(self, index: int | slice, layer: Any) -> None:
        self.layers[index] = layer

    def __delitem__(self, index: int | slice) -> None:
        del self.layers[index]
        self._keys = ()  # as in PyTorch, the layers that are left are numbered afresh

    def insert(self, index: int, layer: Any) -> None:
        """Add a layer before the one at `index`. Unless that is the end, all are renumbered."""
        keys = self._keys if index >= len(self) else ()
        self.layers.insert(index, self._checked(layer))
        self._keys = keys

    def append(self, layer: Any) -> Self:  # type: ignore[override]
        """Add a layer at the end."""
        self.insert(len(self), layer)
        return self

    def add_module(self, name: str, module: Step) -> None:
        """Replace the layer that is called `name`, or else add one of that name at the end."""
        layers = dict(self._named_layers()) | {name: self._checked(module)}
        self._keys, self.layers = tuple(layers), list(layers.values())

    def __getattr__(self, name: str) -> Any:
        if name in self._keys:
            return self.layers[self._keys.index(name)]
        return object.__getattribute__(self, name)  # which raises the usual error

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._keys and name not in ("layers", "training"):
            return self.add_module(name, value)
        if isinstance(value, Module) and type(self).forward in (Module.forward, Sequential.forward):
            raise TypeError(
                f"An attribute of a {type(self).__name__} is not one of its layers, so {name} "
                f"would be skipped. Use .add_module({name!r}, layer), or .append(layer)."
            )
        return super().__setattr__(name, value)

    def _checked(self, layer: Any) -> Any:
        return layer

    def _named_layers(self) -> list[tuple[str, Any]]:
        numbers = map(str, itertools.count(len(self._keys)))
        keys = itertools.chain(self._keys, (key for key in numbers if key not in self._keys))
        return list(zip(keys, self.layers, strict=False))

    def _shown(self) -> Members:
        """A layer may be a plain function, and a subclass may keep modules in attributes too."""
        return (dict(self._named_layers()) | dict(self.named_children())).items()

    def _members(self) -> Members:
        others = [(name, part) for name, part in vars(self).items() if name != "layers"]
        return self._named_layers() + others


class ModuleList(_Listed):
    """A list that is also a module, and so has `parameters()`, `train()` and the rest.

    >>> list(nn.ModuleList(nn.Linear(2, 2, bias=False) for _ in range(2)).state_dict())
    ['0.weight', '1.weight']
    """

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        self.layers = [] if modules is None else list(modules)

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __add__(self, other: Iterable[Any]) -> "ModuleList":
        return ModuleList([*self, *other])

    def __radd__(self, other: Iterable[Any]) -> "ModuleList":
        return ModuleList([*other, *self])


class Sequential(_Listed):
    """Layers applied one after another. Index, slice and iterate over it as over a list.

    A dict gives the layers names, which are attributes too. A slice keeps its layers' keys.

    >>> nn.Sequential(nn.Linear(2, 4), nn.ReLU())[1:]
    Sequential(
      1: ReLU()
    )
    >>> nn.Sequential({"hidden": nn.Linear(2, 4), "activation": nn.ReLU()}).hidden
    Linear(2, 4)
    """

    def __init__(self, *layers: Step | Mapping[str, Step]) -> None:
        given: Iterable[object] = layers
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            self._keys, given = tuple(map(str, layers[0])), layers[0].values()
        self.layers = list(map(self._checked, given))

    def forward(self, x: Any) -> Any:
        try:
            for layer in self.layers:
                x = layer(x)
        except (TypeError, ValueError) as error:
            if type(x) is tuple:
                error.add_note(
                    f"{layer!r} got a tuple, such as the (outputs, state) of a recurrent layer. "
                    "Put `lambda pair: pair[0]` before it."
                )
            raise
        return x

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(self._named_layers()[index]))
        return self.layers[index]

    def __add__(self, other: Iterable[Step]) -> "Sequential":
        return Sequential(*self, *other)

    def _checked(self, layer: object) -> Step:
        if isinstance(layer, type | ModuleList) or not callable(layer):
            raise TypeError(
                f"Sequential takes layers one by one, not {layer!r}. "
                "Write Sequential(Linear(2, 4), ReLU()), or Sequential(*layers) for a list."
            )
        return layer


class ModuleDict(Module, MutableMapping[str, Any]):
    """A dict that is also a module. Its keys are attributes too.

    >>> parts = nn.ModuleDict({"head": nn.Linear(2, 1)})
    >>> parts.head is parts["head"], list(parts.state_dict())
    (True, ['head.weight', 'head.bias'])
    """

    _entries: dict[str, Any]
    __eq__, __hash__ = object.__eq__, object.__hash__  # as a module's, and not as a dict's

    def __init__(
        self, modules: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None, **named: Any
    ) -> None:
        self._entries = dict(modules or (), **named)

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __setitem__(self, key: str, module: Any) -> None:
        self._entries[key] = module

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __getattr__(self, name: str) -> Any:
        if name != "_entries" and name in self._entries:
            return self._entries[name]
        return object.__getattribute__(self, name)  # which raises the usual error

    def __setattr__(self, name: str, value: Any) -> None:
        is_key = name != "training" and name in vars(self).get("_entries", ())
        if is_key or isinstance(value, Module):
            self._entries[name] = value
        else:
            super().__setattr__(name, value)

    def _members(self) -> Members:
        others = [(name, part) for name, part in vars(self).items() if name != "_entries"]
        return [*self._entries.items(), *others]
