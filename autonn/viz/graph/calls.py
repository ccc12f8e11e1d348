"""The calls of modules that recorded a graph, and the paths of modules and parameters."""

import inspect
from collections import Counter
from collections.abc import Callable, Container
from typing import TypeAlias

from autonn import nn
from autonn.core.node import Node
from autonn.nn import Module

# One call, as each node notes it: the call around it, the name of the class or function that was
# called, and a weak reference to the module.
Scope: TypeAlias = tuple["Scope | None", str, Callable[[], Module | None]]


def scopes_beyond(scope: Scope | None, known: Container[int]) -> tuple[list[Scope], Scope | None]:
    """The calls at and around `scope` with new ids, outermost first, and the call around those."""
    calls = []
    while scope and id(scope) not in known:
        calls.append(scope)
        scope = scope[0]
    return calls[::-1], scope


def callee(scope: Scope) -> object:
    """The module. For a function of `nn`, or a module that is gone, whatever has its name there."""
    module = scope[2]()
    if module is not None:
        return module
    return getattr(nn, scope[1], None) or getattr(nn.functional, scope[1], None)


def is_one_box(scope: Scope | None) -> bool:
    """Whether this is a call of a built-in layer or function that is closed until it is opened."""
    called = callee(scope) if scope else None
    if isinstance(called, Module | type):
        return getattr(called, "is_one_box", False)
    return called is not None


def is_function(scope: Scope | None) -> bool:
    """Whether this is a call of a function of `nn`, such as a loss, and not of a module."""
    return scope is not None and inspect.isfunction(callee(scope))


def calls_of(ops: list[Node]) -> list[Scope]:
    """Each call that recorded one of `ops`, outer ones before inner ones."""
    calls: dict[int, Scope] = {}
    for node in ops:
        for scope in scopes_beyond(node.scope, calls)[0] if node.scope else ():
            calls[id(scope)] = scope
    return list(calls.values())


def models_of(calls: list[Scope]) -> list[Module]:
    """The outermost modules that are alive and have parameters."""
    models: list[Module] = []
    seen: set[int] = set()
    for module in (scope[2]() for scope in calls):
        if module is not None and id(module) not in seen:
            seen.update(id(inner) for _, inner in module.named_modules())
            models += [module] * bool(module.named_parameters())
    return models


def paths_in(models: list[Module]) -> dict[int, str]:
    """Attribute paths, by the id of a module or parameter."""
    paths, kinds = {}, Counter(type(model).__name__ for model in models)
    for number, model in enumerate(models, 1):
        # Two models may both have a "0.weight".
        kind = type(model).__name__
        prefix = "" if kinds.total() == 1 else kind if kinds[kind] == 1 else f"{kind}#{number}"
        for path, part in [*model.named_modules(), *model.named_parameters()]:
            paths[id(part)] = f"{prefix}.{path}".strip(".")
    return paths
