"""Patches: what the function sees in place of NumPy, SciPy and `math` while it is traced.

Ufuncs and most of NumPy's functions hand a call over to a tracer by themselves. Others do not, such
as np.asarray, math.cos and scipy.linalg.expm. And np.zeros must give a tracer, so that traced data
can be written into its result. The libraries themselves are never changed.
"""

import operator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autonn.compiler.frontend.libraries import Role, is_distribution, is_trusted, role_of_module
from autonn.compiler.frontend.trace import Trace
from autonn.compiler.frontend.tracers import Function, flattened, is_traced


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


class BlankPatch(Patch):
    """For autonn.numpy, which takes tracers as it is. Only its new arrays must become tracers."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(map(is_traced, flattened((args, kwargs)))):
            return self.concrete(*args, **kwargs)
        return super().__call__(*args, **kwargs)


class PatchedModule:
    """Acts as `concrete`, which is a module, a distribution or np.r_, but has patches."""

    def __init__(self, patches: "Patches", concrete: object) -> None:
        vars(self).update(_patches=patches, concrete=concrete)

    __class__ = property(lambda self: type(self.concrete))

    def __getattr__(self, name: str) -> Any:
        thing = getattr(self.concrete, name)
        if callable(thing) and not is_trusted(thing):  # its name may have been computed
            self._patches.trace.cannot_record(f"uses {name}", "Do that outside the function")
        return self._patches.patched(thing)

    def __setattr__(self, name: str, content: object) -> None:
        setattr(self.concrete, name, content)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.concrete(*args, **kwargs)

    def __getitem__(self, key: object) -> Any:
        return self.__getattr__("__getitem__")(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.concrete,), 0)


class Patches:
    """The patches of one trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._made: dict[int, Patch | PatchedModule] = {}

    def patched(self, thing: Any) -> object:
        """The patch for `thing`, or `thing` itself if it needs none."""
        if id(thing) not in self._made and (patch := self._patch_for(thing)) is not None:
            self._made[id(thing)] = patch
        return self._made.get(id(thing), thing)

    def _patch_for(self, thing: Any) -> Patch | PatchedModule | None:
        kind = type(thing)
        is_routine = kind in _ROUTINES or thing is np.linspace or "cython_f" in kind.__name__
        is_holder = kind is ModuleType or is_distribution(thing) or thing is np.r_ or thing is np.c_
        if not (is_routine or is_holder):
            return None
        # A decorator of NumPy's, such as errstate, leaves a function in the module that it is from.
        module = str(thing.__name__ if kind is ModuleType else thing.__module__)
        is_ours = module.startswith("autonn.numpy")
        if not (is_ours or role_of_module(module) is Role.NUMERICAL):
            return None
        if not is_routine:
            return PatchedModule(self, thing)
        return (BlankPatch if is_ours else Patch)(self.trace, thing)


_ROUTINES = (FunctionType, BuiltinFunctionType, MethodType)
