"""Random programs. Each is built as Python source, so what it prints is what it runs."""

import functools
import itertools
import keyword
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autonn as an
from autonn.core.op import Op
from autonn.core.types import Array, Shape
from autonn.testing.arguments import count_operands
from autonn.testing.strategies.operands import Domain, Dtypes, as_strategy, values
from autonn.testing.strategies.vocabulary import STEPS

LARGEST_VALUE = 1e3
MOST_ELEMENTS = 20_000


@dataclass(repr=False)
class Program:
    """A function and inputs for it. It prints as a script that defines `f` and `inputs`."""

    lines: list[str]
    names: list[str]
    inputs: list[Array]
    namespace: dict[str, Any]

    @property
    def source(self) -> str:
        body = [*self.lines, f"return {self.lines[-1].partition(' = ')[0]}"]
        return "\n    ".join([f"def f({', '.join(self.names)}):", *body])

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """Takes arrays or tensors like `inputs`, and returns one."""
        namespace = {"__name__": "program", **self.namespace}
        exec(self.source, namespace)
        return namespace["f"]

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __repr__(self) -> str:
        arrays = "".join(f"    np.array({x.tolist()}, np.{x.dtype}),\n" for x in self.inputs)
        imports = "import numpy as np\nimport autonn as an"
        return f"\n{imports}\n\n{self.source}\n\ninputs = [\n{arrays}]\n"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))  # Hypothesis would list the fields


class _Choice(NamedTuple):
    """One step. Any choice fits any program, so Hypothesis can delete steps as it shrinks."""

    template: str
    age: int  # of the first operand: 0 is the latest value
    partner: int  # 0 for a new input, or else the age of an earlier value
    variant: int  # picks among axes and shapes


def programs(
    ops: Sequence[Op | str] | None = None,
    *,
    extra_ops: Sequence[Op | str] = (),
    max_ops: int = 10,
    max_dims: int = 3,
    max_side: int = 4,
    domain: Domain | None = None,
    dtype: Dtypes = np.float64,
) -> st.SearchStrategy[Program]:
    """Random expression graphs with shared nodes, finite at their `inputs`.

    `ops` replaces the built-in steps, and `extra_ops` joins them. Each is an `Op` or a template,
    such as "np.hypot({a}, {b})". Inputs come from `domain` as in `tensors`; by default they are
    random numbers of either sign near 1.

    >>> from hypothesis import find
    >>> print(find(an.testing.strategies.programs([an.tanh]), lambda program: True).source)
    def f(x0):
        v0 = an.tanh(x0)
        return v0
    """
    namespace = {"np": np, "an": an}
    groups = [
        [op if isinstance(op, str) else _template_of(op, namespace) for op in group]
        for group in (*(STEPS if ops is None else [ops]), extra_ops)
        if group
    ]
    if not groups:
        raise ValueError("A program needs at least one op. Leave ops= out for the built-in ones.")
    # Hypothesis deletes at most five draws at once, so a step must take no more, with the list's.
    choices = st.builds(
        lambda template, ages, variant: _Choice(template, ages[0], ages[1], variant),
        st.one_of([st.sampled_from(group) for group in groups]),
        st.sampled_from(list(itertools.product([0, 0, 0, 0, 1, 2], [0, 0, 1, 2, 3, 4]))),
        st.integers(0, 23),
    )
    shapes = st.one_of(
        [hnp.array_shapes(min_dims=n, max_dims=n, max_side=max_side) for n in range(max_dims + 1)]
    )

    @st.composite
    def drawn(draw: st.DrawFn) -> Program | None:
        steps = draw(st.lists(choices, min_size=1, max_size=max_ops))
        shape = draw(shapes)
        generator = np.random.default_rng(draw(st.integers(0, 2**32)))
        kind = draw(as_strategy(dtype))

        def new_array(shape: Shape) -> Array:
            if domain is not None:
                return draw(values(int(np.prod(shape)), domain)).reshape(shape).astype(kind)
            signs = generator.choice([1, 1, -1], shape)
            return np.array(generator.uniform(0.2, 2, shape).round(5) * signs, kind)

        builder = _Builder(namespace, new_array, {"x0": new_array(shape)})
        for choice in steps:
            builder.add(choice)
        return builder.program() if builder.lines else None

    return drawn().filter(bool)  # type: ignore[return-value]


def _template_of(op: Op, namespace: dict[str, Any]) -> str:
    name = f"an.{op.name}"
    if vars(an).get(op.name) is not op:
        name = re.sub(r"\W|^(?=\d)|^$", "_", op.name)
        is_reserved = keyword.iskeyword(name) or re.fullmatch(r"f|inputs|[xv]\d+", name)
        name += "_" * bool(is_reserved)
        while namespace.setdefault(name, op) is not op:
            name += "_"
    return f"{name}({', '.join(['{a}'] + ['{b}'] * (count_operands(op) - 1))})"


@dataclass
class _Builder:
    """Runs each step as it is added, and leaves out those that do not suit the values."""

    namespace: dict[str, Any]
    new_array: Callable[[Shape], Array]
    values: dict[str, Array]  # by name, the oldest first
    lines: dict[str, str] = field(default_factory=dict)

    def add(self, choice: _Choice) -> None:
        names = list(self.values)[::-1]
        first = names[choice.age % len(names)]
        partners = [names[choice.partner % len(names)]] if choice.partner else []
        fresh = f"x{len(self.values) - len(self.lines)}"
        shape = np.shape(self.values[first])
        if "{axis}" in choice.template and not shape:
            return
        blanks = {"a": first, **_arguments(shape, choice.variant)}
        if "{b}" not in choice.template:
            self._try(choice.template.format(**blanks), {})
        elif not any(self._try(choice.template.format(b=b, **blanks), {}) for b in partners):
            for fitting in _partner_shapes(shape, choice.variant):
                array = self.new_array(fitting)
                if self._try(choice.template.format(b=fresh, **blanks), {fresh: array}):
                    break

    def _try(self, expression: str, new_inputs: dict[str, Array]) -> bool:
        known = self.values | new_inputs
        operands = {name: known[name] for name in _names_in(expression)}

        def shifted(shift: float) -> Array:
            moved = enumerate(operands.items(), start=1)
            return eval(expression, self.namespace | {k: x + i * shift for i, (k, x) in moved})

        try:
            with np.errstate(all="ignore"):
                value = shifted(0)
                # A jump, a pole or the edge of a domain has no gradient to test. A kink has.
                is_tame = all(np.all(abs(shifted(s) - value) < 5e-3) for s in (1e-6, -1e-6))
        except (ValueError, IndexError, TypeError):  # the shapes do not fit
            return False
        if not (is_tame and 0 < value.size <= MOST_ELEMENTS and abs(value).max() <= LARGEST_VALUE):
            return False
        name = f"v{len(self.lines)}"
        self.values |= {**new_inputs, name: value}
        self.lines[name] = expression
        return True

    def program(self) -> Program:
        """The steps that lead to the last one."""
        needed = {list(self.lines)[-1]}
        for name, expression in reversed(self.lines.items()):
            if name in needed:
                needed.update(_names_in(expression))
        lines = [f"{name} = {line}" for name, line in self.lines.items() if name in needed]
        names = [name for name in self.values if name in needed and name not in self.lines]
        return Program(lines, names, [self.values[name] for name in names], self.namespace)


def _names_in(expression: str) -> list[str]:
    return re.findall(r"\b[xv]\d+\b", expression)


def _arguments(shape: Shape, variant: int) -> dict[str, Any]:
    """What fills a template's blanks, beside its operands."""
    axes = [*range(len(shape)), *range(-len(shape), 0)] or [0]
    return {"axis": axes[variant % len(axes)], "keepdims": variant % 5 > 2, "shape": shape}


def _partner_shapes(shape: Shape, variant: int) -> list[Shape]:
    """Shapes for a new second operand: one that broadcasts, the same, and two for products."""
    stretched = tuple(1 if axis % 2 == variant % 2 else size for axis, size in enumerate(shape))
    broadcasting = [shape, shape[1:], stretched, ()][variant % 4]
    return [broadcasting, shape, (*shape[-1:], 1 + variant % 5), (1 + variant % 5, *shape[:1])]
