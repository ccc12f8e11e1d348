"""The table that `Module.summary` gives."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from autonn.core.context import host_input
from autonn.core.trees import leaves

if TYPE_CHECKING:
    from autonn.nn.module import Module


class Summary(str):
    """Text that shows as itself, without quotes, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


class _Witness:
    """Takes the place of a module's `forward`, and notes the shapes that come out."""

    __slots__ = ("_forward", "_shapes")

    def __init__(self, forward: Any) -> None:
        self._forward, self._shapes = forward, ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._forward(*args, **kwargs)
        self._note(" ".join(str(leaf.shape) for leaf in leaves(result) if hasattr(leaf, "shape")))
        return result

    @host_input  # a part of the model may be compiled
    def _note(self, shapes: str) -> None:
        self._shapes = shapes


def _output_shapes(modules: list[Module], inputs: Any, options: Any) -> list[str]:
    """What each module last returned, in a call of the first."""
    witnesses = [_Witness(module.forward) for module in modules]
    overrides = [vars(module).get("forward") for module in modules]
    try:
        for module, witness in zip(modules, witnesses, strict=True):
            vars(module)["forward"] = witness
        if inputs or options:
            modules[0](*inputs, **options)
    finally:
        for module, override in zip(modules, overrides, strict=True):
            vars(module).pop("forward", None)
            if override:
                vars(module)["forward"] = override
    return [witness._shapes for witness in witnesses]


def _owner(path: str, modules: dict[str, Module]) -> str:
    """The path of the innermost module around `path`."""
    while (path := path.rpartition(".")[0]) not in modules:
        pass
    return path


def _labels(modules: dict[str, Module]) -> list[str]:
    """One line of a tree for each module."""
    last_child = {_owner(path, modules): path for path in modules if path}
    labels, stems = [], {"": ""}
    for path, module in modules.items():
        arguments = module.extra_repr()
        label = type(module).__name__
        if arguments or path not in last_child:
            label += f"({arguments})"
        if path:
            owner = _owner(path, modules)
            branch, stem = ("└─ ", "   ") if last_child[owner] == path else ("├─ ", "│  ")
            stems[path] = stems[owner] + stem
            label = f"{stems[owner]}{branch}{path[len(owner) :].lstrip('.')} {label}"
        labels.append(label)
    return labels


def _totals(model: Module) -> str:
    parameters = model.parameters()
    count = sum(p.size for p in parameters)
    frozen = sum(p.size for p in parameters if not p.requires_grad)
    size = sum(p.size * p.dtype.itemsize for p in parameters)
    unit = min((len(str(size)) - 1) // 3, 3)
    memory = f"{size / 1000**unit:.{1 if unit else 0}f} {['B', 'kB', 'MB', 'GB'][unit]}"
    return f"{count:,} parameters{f' ({frozen:,} frozen)' if frozen else ''}, {memory}"


def summarise(model: Module, inputs: Any, options: Any) -> Summary:
    modules = dict(model.named_modules())
    counts: Counter[str] = Counter()
    for path, parameter in model.named_parameters():
        counts[_owner(path, modules)] += parameter.size
    columns = [
        ["Layer", *_labels(modules)],
        ["Output", *_output_shapes(list(modules.values()), inputs, options)],
        ["Parameters", *(f"{counts[path]:,}" if counts[path] else "" for path in modules)],
    ]
    left, middle, right = (max(map(len, column)) for column in columns)
    head, *rows = (
        f"{label:{left}}  {shapes:{middle}}  {count:>{right}}".rstrip()
        for label, shapes, count in zip(*columns, strict=True)
    )
    rule = "─" * len(head)
    return Summary("\n".join([head, rule, *rows, rule, _totals(model)]))
