"""One LLVM module for a program: its kernels, and the entry points that Python calls.

An entry point has the signature of a built-in function and reads the arrays' headers itself, since
asking Python for their addresses and shapes would take longer than a small network's whole step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autonn.compiler.builder import Builder, Target
from autonn.compiler.fuse import Step
from autonn.compiler.loops import Loop, is_literal
from autonn.compiler.primitives import is_python_float
from autonn.compiler.products import write_product
from autonn.compiler.program import Value
from autonn.compiler.source import ABSENT, Fact

# Offsets in bytes, from the public C structs of CPython and NumPy.
_BODY = object.__basicsize__  # where a float keeps its number, and an array its data pointer
_TYPE, _RANK, _SHAPE, _DTYPE, _FLAGS = _BODY - 8, _BODY + 8, _BODY + 16, _BODY + 40, _BODY + 48
_DTYPE_LETTERS = _BODY + 9  # of a dtype: its `char`, then its `byteorder`
_TUPLE_ITEMS = tuple.__basicsize__
_C_ORDER_AND_ALIGNED = 0x101

LEAST_WORK_WITHOUT_GIL = (
    100_000  # elements; for less, handing the GIL over costs more than it gives
)

_PYTHON_API = f"""
declare ptr @PyBool_FromLong(i64)
declare ptr @PyLong_FromLong(i64)
declare i64 @PyDict_GetItem(ptr, i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define internal i64 @look_up(i64 %kind, ptr %container, i64 %key) {{
  switch i64 %kind, label %length [i64 1, label %item  i64 2, label %entry]
length:
  %length_field = getelementptr i8, ptr %container, i64 {_BODY}
  %size = load i64, ptr %length_field
  ret i64 %size
item:
  %items_field = getelementptr i8, ptr %container, i64 {_BODY + 8}
  %items = load ptr, ptr %items_field
  %place = getelementptr ptr, ptr %items, i64 %key
  %object = load i64, ptr %place
  ret i64 %object
entry:
  %value = call i64 @PyDict_GetItem(ptr %container, i64 %key)
  ret i64 %value
}}
"""


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.entry_points: list[str] = []
        self._definitions: list[str] = []
        self._declarations: set[str] = set()
        self._kernels: dict[Any, str] = {}

    def text(self) -> str:
        return "\n".join([_PYTHON_API, *sorted(self._declarations), *self._definitions])

    def add_run(self, steps: Sequence[Step], locate: Callable[[Value], tuple[int, int]]) -> str:
        """An entry point that runs `steps`. `locate` gives a value's argument and byte offset."""
        code = Builder()
        is_long = sum(v.size for step in steps for v in step.loads) >= LEAST_WORK_WITHOUT_GIL
        thread = code.assign("call ptr @PyEval_SaveThread()") if is_long else None
        for step in steps:
            loads = [x for x in step.loads if step.kind == "matmul" or not is_literal(x)]
            arrays, pointers = loads + step.stores, []
            for array in arrays:
                argument, offset = locate(array.base)
                data = code.address(_argument(code, argument), "i8", [(_BODY, 1)])
                if not is_python_float(array.base):
                    data = code.assign(f"load ptr, ptr {data}")
                offset += array.offset * array.dtype.itemsize
                pointers.append(f"ptr {code.address(data, 'i8', [(offset, 1)])}")
            code.line(f"call void @{self._kernel(step, arrays)}({', '.join(pointers)})")
            label = code.label()  # LLVM is slow on long blocks
            code.line(f"br label %{label}\n{label}:")
        if thread:
            code.line(f"call void @PyEval_RestoreThread(ptr {thread})")
        return self._entry_point(code)

    def add_input_check(self, inputs: Sequence[Value]) -> str:
        """An entry point that says whether its arguments are just what the kernels expect."""
        code = Builder()
        for position, value in enumerate(inputs):
            array = _argument(code, position)
            _require(code, "i64", _field(code, array, "i64", _TYPE), id(np.ndarray))
            dtype = _field(code, array, "ptr", _DTYPE)
            for index, letter in enumerate(value.dtype.char + value.dtype.byteorder):
                _require(code, "i8", _field(code, dtype, "i8", _DTYPE_LETTERS + index), ord(letter))
            _require(code, "i32", _field(code, array, "i32", _RANK), len(value.shape))
            flags = code.assign(
                f"and i32 {_field(code, array, 'i32', _FLAGS)}, {_C_ORDER_AND_ALIGNED}"
            )
            _require(code, "i32", flags, _C_ORDER_AND_ALIGNED)
            shape = _field(code, array, "ptr", _SHAPE)
            for axis, size in enumerate(value.shape):
                _require(code, "i64", _field(code, shape, "i64", 8 * axis), size)
        return self._entry_point(code)

    def add_fact_check(self, facts: Sequence[Fact]) -> tuple[str, Any]:
        """An entry point that gives the number of the first false fact, or 0, and its argument."""
        code, table = Builder(), np.array([_row(fact) for fact in facts], np.int64)
        rows = _field(code, _argument(code, 0), "ptr", _BODY)
        with code.loop(len(facts)) as index:
            row = code.address(rows, "i64", [(index, 4)])
            kind, key, expected = (_field(code, row, "i64", offset) for offset in (0, 16, 24))
            container = _field(code, row, "ptr", 8)
            found = code.assign(f"call i64 @look_up(i64 {kind}, ptr {container}, i64 {key})")
            is_true = code.assign(f"icmp eq i64 {found}, {expected}")
            code.line(f"br i1 {is_true}, label %true, label %false\nfalse:")
            number = code.assign(f"add i64 {index}, 1")
            code.line(f"ret ptr {code.assign(f'call ptr @PyLong_FromLong(i64 {number})')}\ntrue:")
        return self._entry_point(code, success=0), table

    def add_sharing_check(self, count: int) -> str:
        """An entry point that says whether a tuple holds the only references to its items."""
        code = Builder()
        items = code.address(_argument(code, 0), "i8", [(_TUPLE_ITEMS, 1)])
        if count:
            with code.loop(count) as index:
                item = _field(code, code.address(items, "ptr", [(index, 1)]), "ptr", 0)
                _require(code, "i64", _field(code, item, "i64", 0), 1)
        return self._entry_point(code)

    def _kernel(self, step: Step, arrays: list[Value]) -> str:
        signature = _signature(step)
        if signature not in self._kernels:
            code = Builder()
            pointers = {array: f"%p{position}" for position, array in enumerate(arrays)}
            if step.kind == "matmul":
                write_product(code, step.values[0], pointers, self.target)
            else:
                Loop(code, step, pointers, self.target).write()
            code.line("ret void")
            name = self._kernels[signature] = f"kernel{len(self._kernels)}"
            parameters = ", ".join(f"ptr noalias {pointer}" for pointer in pointers.values())
            self._definitions.append(f"define internal void @{name}({parameters}) {code.body()}")
            self._declarations |= code.declarations
        return self._kernels[signature]

    def _entry_point(self, code: Builder, success: int = 1) -> str:
        for label, answer in (("", success), ("no:", 0)):
            code.line(label)
            code.line(f"ret ptr {code.assign(f'call ptr @PyBool_FromLong(i64 {answer})')}")
        name = f"entry{len(self.entry_points)}"
        self.entry_points.append(name)
        self._definitions.append(f"define ptr @{name}(ptr %self, ptr %args, i64 %n) {code.body()}")
        return name


def _signature(step: Step) -> Any:
    """All that a kernel's code depends on, so that the repeated steps of a loop share one."""
    loads = step.loads
    places = {value: place for place, value in enumerate(loads + step.values)}
    return (
        *((x.shape, x.strides, x.dtype, is_literal(x) and x.base.detail.tobytes()) for x in loads),
        *(
            (x.kind, x.detail, x.dtype, x in step.stores, *map(places.get, x.operands))
            for x in step.values
        ),
    )


def _row(fact: Fact) -> tuple[int, int, int, int]:
    """A list's length is always checked before its items, so no index is out of range."""
    if fact.kind == "length":
        return 0, id(fact.container), 0, fact.expected
    if fact.kind == "item":
        return 1, id(fact.container), fact.key, id(fact.expected)
    return 2, id(fact.container), id(fact.key), 0 if fact.expected is ABSENT else id(fact.expected)


def _field(code: Builder, pointer: str, type: str, offset: int) -> str:
    return code.assign(f"load {type}, ptr {code.address(pointer, 'i8', [(offset, 1)])}")


def _argument(code: Builder, position: int) -> str:
    return _field(code, "%args", "ptr", 8 * position)


def _require(code: Builder, type: str, found: str, expected: int) -> None:
    is_right, label = code.assign(f"icmp eq {type} {found}, {expected}"), code.label()
    code.line(f"br i1 {is_right}, label %{label}, label %no\n{label}:")
