"""What the latest traces of a function found in each place, which tells what keeps changing."""

import operator
from collections import ChainMap
from collections.abc import Callable
from typing import Any

REMEMBERED_TRACES = 32
_VARIES = object()


class History:
    def __init__(self) -> None:
        self._found: ChainMap[Any, Any] = ChainMap()

    def start_trace(self) -> None:
        self._found = ChainMap({}, *self._found.maps[:REMEMBERED_TRACES])

    @property
    def is_first_trace(self) -> bool:
        return not any(self._found.maps[1:])

    def has_changed(
        self, key: Any, content: Any, is_same: Callable[[Any, Any], bool] = operator.is_
    ) -> bool:
        """Note what is at `key` now. Once that has changed, it counts as changing for good."""
        has_changed = not is_same(self._found.get(key, content), content)
        self._found[key] = _VARIES if has_changed else content
        return has_changed

    def expect_change(self, key: Any) -> None:
        self._found[key] = _VARIES
