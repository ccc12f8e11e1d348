"""Patches: what the function sees in place of NumPy, SciPy and `math` while it is traced.

Ufuncs and most of NumPy's functions hand a call over to a tracer by themselves. Others do not, such
as np.asarray, math.cos and scipy.linalg.expm. And np.zeros must give a tracer, so that traced data
can be written into its result. The libraries themselves are never changed.
"""

import operator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autonn.compiler.frontend.libraries import Role, is_trusted, role_of_object
from autonn.compiler.frontend.trace import Trace
from autonn.compiler.frontend.tracers import Function


class Patch:
    """Has the trace record calls of the function `concrete`. Otherwise it acts as that function."""

    def __init__(self, owner: Trace, concrete: Function) -> None:
        self.owner, self.concrete = owner, concrete

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.owner.apply(self.concrete, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.concrete, name)

    def __eq__(self, other: object) -> bool:
        return self.concrete is (other.concrete if type(other) is Patch else other)

    def __hash__(self) -> int:
        return hash(self.concrete)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.concrete,), 0)


class PatchedModule:
    """Acts as the module `concrete`, but has patches for its functions."""

    def __init__(self, patches: "Patches", concrete: ModuleType) -> None:
        vars(self).update(_patches=patches, concrete=concrete)

    __class__ = ModuleType  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        thing = getattr(self.concrete, name)
        if callable(thing) and not is_trusted(thing):  # its name may have been computed
            self._patches.trace.cannot_record(f"uses {name}", "Do that outside")
        return self._patches.patched(thing)

    def __setattr__(self, name: str, content: object) -> None:
        setattr(self.concrete, name, content)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.concrete,), 0)


class Patches:
    """The patches of one trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._made: dict[int, Patch | PatchedModule] = {}

    def patched(self, thing: Any) -> object:
        """The patch for `thing`, or `thing` itself if it needs none."""
        is_routine = type(thing) in (FunctionType, BuiltinFunctionType) or thing is np.linspace
        is_cython = "cython_function" in type(thing).__name__
        if not (is_routine or is_cython or type(thing) is ModuleType):
            return thing
        if id(thing) not in self._made and role_of_object(thing) is Role.NUMERICAL:
            is_module = type(thing) is ModuleType
            patch = PatchedModule(self, thing) if is_module else Patch(self.trace, thing)
            self._made[id(thing)] = patch
        return self._made.get(id(thing), thing)
