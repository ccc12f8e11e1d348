"""The private parts of a tensor, for the compiler and for nothing else.

A trace must see each field being read or written, and a compiled step must update a parameter by
storing a few pointers. They know the fields by the names in this file alone.
"""

from autonn.core.tensor import Tensor
from autonn.core.views import Memory, View, _source_of

VALUE, NODE, TRACKS, GRAD, NAME = "_value", "_node", "_tracks", "_grad", "_name"
VIEW, MEMORY, PASSES = "_view", "_memory", "_passes"

# The descriptors that store the fields. A trace has no interest in the passes.
SLOTS = {name: vars(Tensor)[name] for name in (VALUE, NODE, TRACKS, GRAD, NAME, VIEW, MEMORY)}

# The method that gives a tensor another value, node and `tracks`, such that its views follow.
# Storing into VALUE and NODE instead leaves them as they were, as an optimiser's step does.
BECOME = "_become"
become = Tensor._become


def move_view(view: View, old: Memory, tensor: Tensor) -> None:
    """If `view` follows `old`, let it follow what the other views of `tensor` do."""
    source = _source_of(tensor)
    while view.memory is old:
        view.memory = source.memory if isinstance(source, View) else source
        view.version, view.layout = -1, None  # so that it is taken again
        if isinstance(view.parent, Memory):
            view.parent = source
        else:
            view = view.parent
