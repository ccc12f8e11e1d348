"""The built-in functions that a compiled call makes. They are compiled once, for all programs.

They read the arrays' headers themselves, since asking Python for addresses and shapes would take
longer than a small network's whole step. Each is bound to a table of words that says what to do.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autonn.compiler import native
from autonn.compiler.builder import Builder, Word
from autonn.compiler.program import Value
from autonn.compiler.source import ABSENT, Fact

# Offsets in bytes, from the public C structs of CPython and NumPy.
_BODY = object.__basicsize__  # where a float keeps its number, and an array its data pointer
_TYPE, _RANK, _SHAPE, _DTYPE, _FLAGS = _BODY - 8, _BODY + 8, _BODY + 16, _BODY + 40, _BODY + 48
_DTYPE_LETTERS = _BODY + 9  # of a dtype: its `char`, then its `byteorder`
_TUPLE_ITEMS = tuple.__basicsize__
_C_ORDER_AND_ALIGNED = 0x101


def runner(rows: list[list[int]], frees_gil: bool, code: native.Code) -> Callable[..., int]:
    """A function that runs a plan on its arguments. It returns 0, or which step failed, from 1."""
    return _bind("run", rows, frees_gil, code)


def input_check(inputs: Sequence[Value]) -> Callable[..., int]:
    """A function that says whether its arguments are just what the kernels expect."""
    rows = []
    for value in inputs:
        letters = (value.dtype.char + value.dtype.byteorder).encode()
        rows.append([int.from_bytes(letters, "little"), len(value.shape), *value.shape])
    return _bind("check_inputs", rows)


def sharing_check() -> Callable[[tuple[Any, ...]], int]:
    """A function that says whether a tuple holds the only references to its items."""
    return _bind("is_unshared", [])


def fact_check(facts: Sequence[Fact]) -> Callable[[], int]:
    """A function that gives the number of the first false fact, or 0."""
    return _bind("check_facts", [_fact_row(fact) for fact in facts])


def _fact_row(fact: Fact) -> list[int]:
    """A list's length is always checked before its items, so no index is out of range."""
    if fact.kind == "length":
        return [0, id(fact.container), 0, fact.expected]
    if fact.kind == "item":
        return [1, id(fact.container), fact.key, id(fact.expected)]
    expected = 0 if fact.expected is ABSENT else id(fact.expected)
    return [2, id(fact.container), id(fact.key), expected]


def _write_check_facts() -> str:
    code, table, _, _ = _builtin()
    with code.loop(table[0]) as index:
        kind, container, key, expected = map(_row(table, index).__getitem__, range(4))
        look_ups: tuple[Callable[[], Word], ...] = (
            lambda: container.field(_BODY),
            lambda: container.field(_BODY + 8)[key],
            lambda: code.call(native.python_api(code, "PyDict_GetItem"), container, key),
        )
        for number, look_up in enumerate(look_ups):
            with code.when(kind.compare("eq", number)):
                _return_if(code, look_up().compare("ne", expected), index + 1)
    _return_if(code, "true", 0)
    return code.definition("check_facts")


def _bind(name: str, rows: list[list[int]], option: int = 0, keep: Any = None) -> Any:
    width = max(map(len, rows), default=0)
    padded = (word for row in rows for word in row + [0] * (width - len(row)))
    table = np.array([len(rows), 8 * width, option, *padded], np.int64)
    return _code().builtin(name, table, keep)


@functools.cache
def _code() -> native.Code:
    writers = (
        _write_run_plan,
        _write_run,
        _write_check_inputs,
        _write_is_unshared,
        _write_check_facts,
    )
    return native.Code("".join(write() for write in writers), native.host())


def _builtin() -> tuple[Builder, Word, Word, Word]:
    """The start of a built-in function: its table, its arguments and their number."""
    code = Builder(3)
    bound, arguments, count = code.parameters
    return code, bound.field(_TUPLE_ITEMS).field(_BODY), arguments, count


def _return_if(code: Builder, condition: str, number: Word | int) -> None:
    with code.when(condition):
        code.return_if("true", code.call(native.python_api(code, "PyLong_FromSsize_t"), number))


def _row(table: Word, index: Word | int) -> Word:
    return table + 3 * 8 + table[1] * index


def _write_run_plan() -> str:
    code = Builder(2)
    plan, addresses = code.parameters
    with code.loop(plan[0]) as index:
        row = _row(plan, index)
        code.return_if(code.call(row[0], addresses, row, 0).compare("ne", 0), index + 1)
    return code.definition("run_plan")


def _write_run() -> str:
    code, plan, arguments, count = _builtin()
    addresses = code.word(f"ptrtoint ptr {code.assign(f'alloca i64, i64 {count}')} to i64")
    with code.loop(count) as index:
        thing = arguments[index]
        addresses[index] = thing.field(_BODY)
        with code.when(thing.field(_TYPE).compare("eq", id(float))):
            addresses[index] = thing + _BODY
    _return_if(
        code, "true", _maybe_without_gil(plan, lambda: code.call("run_plan", plan, addresses))
    )
    return code.definition("run")


def _maybe_without_gil(plan: Word, write: Callable[[], Word]) -> Word:
    code = plan.code
    with code.when(plan[2].compare("ne", 0)):
        thread = code.call(native.python_api(code, "PyEval_SaveThread"))
        outcome = write()
        code.call(native.python_api(code, "PyEval_RestoreThread"), thread)
        _return_if(code, "true", outcome)
    return write()


def _write_check_inputs() -> str:
    code, table, arguments, count = _builtin()

    def require(found: Word, expected: Word | int) -> None:
        with code.when(found.compare("ne", expected)):
            code.line(f"br label %no\n{code.label()}:")

    with code.when(count.compare("ne", 0)), code.loop(count) as index:
        array, row = arguments[index], _row(table, index)
        require(array.field(_TYPE), id(np.ndarray))
        require(array.field(_DTYPE).field(_DTYPE_LETTERS, "i16"), row[0])
        require(array.field(_FLAGS, "i32") & _C_ORDER_AND_ALIGNED, _C_ORDER_AND_ALIGNED)
        require(array.field(_RANK, "i32"), row[1])
        with code.when(row[1].compare("ne", 0)), code.loop(row[1]) as axis:
            require(array.field(_SHAPE)[axis], row[axis + 2])
    _return_if(code, "true", 1)
    code.line("br label %no\nno:")
    _return_if(code, "true", 0)
    return code.definition("check_inputs")


def _write_is_unshared() -> str:
    code, _, arguments, _ = _builtin()
    items, count = arguments[0] + _TUPLE_ITEMS, arguments[0].field(_BODY)
    with code.when(count.compare("ne", 0)), code.loop(count) as index:
        _return_if(code, items[index][0].compare("ne", 1), 0)  # its count of references
    _return_if(code, "true", 1)
    return code.definition("is_unshared")
