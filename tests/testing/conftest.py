from contextlib import ExitStack

import pytest

from tests.testing.trials import with_rules


@pytest.fixture
def plant():
    """Gives a built-in op other rules, until the test ends."""
    with ExitStack() as stack:
        yield lambda op, rules: stack.enter_context(with_rules(op, rules))
