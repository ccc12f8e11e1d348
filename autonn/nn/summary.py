"""The table that `Module.summary` gives."""

from collections import Counter
from collections.abc import Container

from autonn.core.context import host_input
from autonn.core.tensor import Parameter
from autonn.core.trees import leaves

# For each module's path: its class's name, its arguments, and the shapes that it returned.
Layers = dict[str, tuple[str, str, str]]


class Summary(str):
    """Text that shows as itself, without quotes, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


class ShapeNote:
    """A forward hook, whose text is the shapes that its module last returned."""

    __slots__ = ("_text",)

    def __init__(self) -> None:
        self._text = ""

    def __call__(self, module: object, inputs: object, output: object) -> None:
        self._note(" ".join(str(leaf.shape) for leaf in leaves(output) if hasattr(leaf, "shape")))

    @host_input  # so that a compiled part of the model stays compiled
    def _note(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def summarise(layers: Layers, parameters: list[tuple[str, Parameter]]) -> Summary:
    counts: Counter[str] = Counter()
    for path, parameter in parameters:
        counts[_owner(path, layers)] += parameter.size
    columns = [
        ["Layer", *_labels(layers)],
        ["Output", *(shapes for _, _, shapes in layers.values())],
        ["Parameters", *(f"{counts[path]:,}" if counts[path] else "" for path in layers)],
    ]
    left, middle, right = (max(map(len, column)) for column in columns)
    head, *rows = (
        f"{label:{left}}  {shapes:{middle}}  {count:>{right}}".rstrip()
        for label, shapes, count in zip(*columns, strict=True)
    )
    rule, totals = "─" * len(head), _totals([parameter for _, parameter in parameters])
    return Summary("\n".join([head, rule, *rows, rule, totals]))


def _owner(path: str, modules: Container[str]) -> str:
    """The path of the innermost module around `path`."""
    while (path := path.rpartition(".")[0]) not in modules:
        pass
    return path


def _labels(layers: Layers) -> list[str]:
    """One line of a tree for each module."""
    last_child = {_owner(path, layers): path for path in layers if path}
    labels, stems = [], {"": ""}
    for path, (label, arguments, _) in layers.items():
        if arguments or path not in last_child:
            label += f"({arguments})"
        if path:
            owner = _owner(path, layers)
            branch, stem = ("└─ ", "   ") if last_child[owner] == path else ("├─ ", "│  ")
            stems[path] = stems[owner] + stem
            label = f"{stems[owner]}{branch}{path[len(owner) :].lstrip('.')} {label}"
        labels.append(label)
    return labels


def _totals(parameters: list[Parameter]) -> str:
    count = sum(p.size for p in parameters)
    frozen = sum(p.size for p in parameters if not p.requires_grad)
    size = sum(p.size * p.dtype.itemsize for p in parameters)
    unit = min((len(str(size)) - 1) // 3, 3)
    memory = f"{size / 1000**unit:.{1 if unit else 0}f} {['B', 'kB', 'MB', 'GB'][unit]}"
    return f"{count:,} parameters{f' ({frozen:,} frozen)' if frozen else ''}, {memory}"
