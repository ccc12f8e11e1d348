"""From steps to machine code. Steps that are alike share a kernel, which is written only once."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from autonn.compiler.kernels.codegen import elementwise
from autonn.compiler.kernels.codegen.kernel import Kernel, lanes_for
from autonn.compiler.kernels.codegen.matrices import MatrixKernel
from autonn.compiler.kernels.codegen.products import Product
from autonn.compiler.kernels.codegen.registers import RegisterLoop
from autonn.compiler.kernels.machine import native, threads
from autonn.compiler.kernels.machine.builder import Target
from autonn.compiler.kernels.machine.scalar_math import CYCLES
from autonn.compiler.kernels.planning.bodies import with_bodies
from autonn.compiler.kernels.planning.fuse import Step

# Without optimisation, a kernel takes half as long to compile and four times as long to run. That
# suits a minor kernel: one under MINOR_CYCLES with 32-byte vectors, or MINOR_SHARE of the total.
MINOR_CYCLES, MINOR_SHARE = 60, 0.001
MINOR_REGISTERS = 5  # for small tiles, which make short code
MOST_MODULES, KERNELS_IN_A_MODULE = 4, 4  # each module costs LLVM 2 ms and 2 MB

_WRITERS: dict[str, type[Kernel]] = {
    "fused": elementwise.Fused,
    "transpose": elementwise.Transpose,
    "mix": elementwise.Mix,
    "take": elementwise.Take,
    "put": elementwise.Put,
    "check": elementwise.Check,
    "mend": elementwise.Check,
    "product": Product,
    "matrix": MatrixKernel,
    "scan": RegisterLoop,
}


class Group(NamedTuple):
    """Steps that share one kernel."""

    steps: list[Step]
    cycles: float  # for all of them
    parts: int


class Kernels:
    """The machine code for `steps`. It is freed with this object."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.code: list[native.Code] = []
        self._kernels: dict[Step, tuple[native.Code, str, int]] = {}
        target = native.target()
        groups = _grouped(steps, target)
        total = sum(group.cycles for group in groups)
        least = max(MINOR_CYCLES * 32 / target.vector_bytes, MINOR_SHARE * total)
        major = [group for group in groups if group.cycles >= least]
        # LLVM compiles each module on a thread of its own, while the next one is written.
        count = min(threads.limit(), MOST_MODULES, math.ceil(len(major) / KERNELS_IN_A_MODULE))
        for start in range(count):
            self._add_module(major[start::count], target, is_optimised=True)
        if minor := [group for group in groups if group.cycles < least]:
            self._add_module(minor, target._replace(registers=MINOR_REGISTERS), is_optimised=False)

    def _add_module(self, groups: list[Group], target: Target, is_optimised: bool) -> None:
        kernels = {}
        for number, (steps, _, parts) in enumerate(groups, len(self._kernels)):
            _choose_literals(steps)
            kernels[f"kernel{number}"] = kernel = _WRITERS[steps[0].kind](steps[0], target, parts)
            kernel.write()
        text = "".join(kernel.code.definition(name) for name, kernel in kernels.items())
        self.code.append(code := native.load(text, native.processor(), is_optimised))
        for group, (name, kernel) in zip(groups, kernels.items(), strict=True):
            self._kernels |= dict.fromkeys(group.steps, (code, name, kernel.parts))

    def entry(self, step: Step) -> tuple[int, int]:
        """The address of the kernel of `step`, and the number of parts to run it in."""
        code, name, parts = self._kernels[step]
        return code.address(name), parts


def _grouped(steps: Sequence[Step], target: Target) -> list[Group]:
    alike, times = defaultdict(list), dict(with_bodies(steps))
    for step in times:
        alike[_signature(step)].append(step)
    groups = list(alike.values())
    cycles = [_cycles(group[0], target) for group in groups]
    # Threads cannot share the passes of a loop, nor a kernel that may stop the run.
    is_shared = [group[0].kind not in ("scan", "matrix") for group in groups]
    parts = threads.parts_for(list(map(operator.mul, cycles, is_shared)))
    return [
        Group(group, each * sum(times[step] for step in group), count)
        for group, each, count in zip(groups, cycles, parts, strict=True)
    ]


def _cycles(step: Step, target: Target) -> float:
    """A rough guess at the time that `step` takes."""
    lanes = lanes_for(step, target)
    if step.kind == "scan":
        scan = step.values[0].detail
        return scan.length * sum(x.size for x in scan.values if x.kind != "view")
    if step.kind == "matrix":
        return 100 + step.loads[0].size * step.loads[0].shape[-1]
    if step.kind == "product":
        return step.values[0].operands[0].size / lanes / 2
    arithmetic = sum(CYCLES.get(x.detail, 0.5) for x in step.values if x.kind == "map")
    arrays = sum(not array.is_literal for array in step.arrays)
    return (arithmetic + 2 * arrays) * math.prod(step.shape) / lanes


def _signature(step: Step) -> object:
    """All that a kernel's code depends on, so that the repeated steps of a loop share one."""
    if step.kind in ("check", "mend"):
        return "check"
    if step.kind == "matrix":
        operands, stores = step.values[0].operands, [x.detail for x in step.stores]
        layouts = [(x.shape, x.strides, x.is_literal, step.loads.index(x)) for x in operands]
        return step.values[0].detail.name, *layouts, *stores
    places = {value: place for place, value in enumerate(step.loads + step.values)}
    return (
        *((x.shape, x.strides, x.dtype, x.is_literal) for x in step.loads),
        *(
            (x.kind, x.detail, x.shape, x.dtype, x in step.stores, *map(places.get, x.operands))
            for x in step.values
        ),
    )


def _choose_literals(steps: list[Step]) -> None:
    """A constant goes into the code if it is the same in all `steps`. Otherwise it is loaded."""
    for loads in zip(*(step.loads for step in steps), strict=False):
        if loads[0].is_literal and len({load.base for load in loads}) == 1:
            for step, load in zip(steps, loads, strict=True):
                step.literals.append(load)
