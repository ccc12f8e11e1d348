"""The lines of Python that a run executes before its kernels, one for each use of a proxy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autonn.compiler.kernels.calls import is_numeric_array
from autonn.compiler.origins import is_generator
from autonn.compiler.source import is_immutable
from autonn.compiler.tracing.places import ABSENT
from autonn.compiler.tracing.proxies import Opaque, Proxy, is_proxy, is_table
from autonn.core.context import context
from autonn.core.trees import builder_of, leaves

if TYPE_CHECKING:
    from autonn.compiler.tracing.binder import Binder, Input


class Prelude:
    """Makes proxies, and writes what is done to them into `source`."""

    def __init__(self, binder: Binder) -> None:
        self.binder, self.trace, self.source = binder, binder.trace, binder.source
        self._paths: dict[str, str] = {}  # by expression
        self._pinned: set[str] = set()

    def proxy(self, kind: type[Proxy], given: Input) -> Proxy:
        proxy, self.binder.has_guessed = kind(self, given.thing, given.expression), True
        self.source.alias(proxy, given.expression)
        self._paths[given.expression] = given.path
        return proxy

    def pin(self, proxy: Proxy) -> None:
        """Check in each run that `proxy` stands for what it does now."""
        expression, thing, path = proxy.expression, proxy.concrete, self._paths[proxy.expression]
        if expression in self._pinned or self.trace.is_over:
            return
        if context.trace and is_generator(thing):
            self.trace.refuse(
                f"The function draws from the random generator {path}, which a compiled call would "
                "not repeat. Use an.rand or an.randn, or pass the draws in."
            )
        if type(proxy) is not Opaque:
            self.source.require_same(expression, thing, path)
        elif not (context.trace or is_table(thing)):  # untraced code, which looks for itself
            self.source.require_same(expression, thing, path)
            return
        elif not self.binder.state.require_content(expression, thing, path):
            return
        self._pinned.add(expression)

    def derive(self, function: Callable[..., Any], args: Any, kwargs: Any, now: Any = None) -> Any:
        """Call `function` on what the proxies stand for: in each run, and `now` or itself here."""
        return self.trace.unobserved(self._derive, function, args, kwargs, now or function)

    def _derive(self, function: Callable[..., Any], args: Any, kwargs: Any, now: Any) -> Any:
        proxies: list[Proxy] = []
        spelled = [self._spelled(arg, proxies) for arg in args]
        options, options_text = self._spelled(kwargs, proxies)
        result: Any = ABSENT
        try:
            result = now(*(data for data, _ in spelled), **options)
        finally:  # an error, or an object that cannot vary, holds for these values alone
            is_constant = proxies and not _can_vary(result)
            for proxy in proxies if is_constant else ():
                self.pin(proxy)
        if is_constant:
            return result
        arguments = [text for _, text in spelled] + [f"**{options_text}"] * bool(kwargs)
        called = self.source.refer(self.trace.with_error_settings(function))
        expression = self.source.assign(f"{called}({', '.join(arguments)})")
        path = self._paths[proxies[0].expression] if proxies else f"{function.__name__}()"
        shown = self.binder.bind(
            result, expression, path, bool(proxies) or is_numeric_array(result)
        )
        self.binder.state.catch_up()
        return shown

    def _spelled(self, thing: Any, proxies: list[Proxy]) -> tuple[Any, str]:
        """`thing` with the real objects in place of its proxies, and the expression for that."""
        if is_proxy(thing):
            proxies.append(thing)
            return thing.concrete, thing.expression
        if type(thing) is dict:
            pairs, text = self._spelled(list(thing.items()), proxies)
            return dict(pairs), f"dict({text})"
        if type(thing) is slice:
            bounds, text = self._spelled([thing.start, thing.stop, thing.step], proxies)
            return slice(*bounds), f"slice(*{text})"
        if build := builder_of(thing):
            parts = [self._spelled(item, proxies) for item in thing]
            texts = ", ".join(text for _, text in parts)
            return build([data for data, _ in parts]), f"{self.source.refer(build)}([{texts}])"
        thing = self.trace.known(thing, "Traced data cannot be used here. Do this outside jit.")
        return thing, self.binder.varying.get(id(thing)) or self.source.refer(thing)


def _can_vary(thing: Any) -> bool:
    return all(is_immutable(x) or is_numeric_array(x) or is_table(x) for x in leaves(thing))
