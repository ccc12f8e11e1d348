"""Running a function once, to get a program, its guards and its effects.

docs/compiler.md follows one function through these files. In the order in which they build up:

source, places      generated Python; the globals, cells, attributes and items that hold state
libraries           the allow-list of pure code
tracers, trace      objects that compute and record, and the record that they make
calls, writes       recording one NumPy call; one write into an array
patches             the functions that would not notice a tracer, such as np.asarray
state               finds the places that the code can reach, from the names that it `mentions`
watcher             sees each line just before it runs
tensors             finds the tensors that the function reads and writes
inputs              decides what is an input of the program, and what is a constant with a guard
hooks               what the engine calls: `ops` with their `journal`, `hosts`, and `loops`
results             rebuilds what the function returned, with `graphs` and `lazy_nodes`
traced_call         sets all this up and takes it down, with `one_trace`, `signals`, `contents`
replay, guards      the Python function and the machine code that make a compiled call
"""

import importlib
from typing import Any

from autonn.compiler.kernels.loading import llvm_lock


def __getattr__(name: str) -> Any:
    """Most of the front end is imported on first use, since many programs never need it."""
    if name not in ("History", "Replay", "TracedCall"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with llvm_lock:  # which `fork` waits for; a child would wait for ever for half an import
        return getattr(importlib.import_module(f"{__name__}.replay"), name)
