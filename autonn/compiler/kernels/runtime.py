"""The built-in functions that a compiled call makes. They are compiled once, for all programs.

They read the arrays' headers themselves, since asking Python for addresses and shapes would take
longer than a small network's whole step. Each is bound to a table of words that says what to do.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autonn.compiler.kernels import native
from autonn.compiler.kernels.builder import Builder, Word
from autonn.compiler.kernels.program import Value

# Offsets in bytes, from the public C structs of CPython and NumPy.
_BODY = object.__basicsize__  # where a float keeps its number, and an array its data pointer
_TYPE, _RANK, _SHAPE, _DTYPE, _FLAGS = _BODY - 8, _BODY + 8, _BODY + 16, _BODY + 40, _BODY + 48
_DTYPE_LETTERS = _BODY + 9  # of a dtype: its `char`, then its `byteorder`
_TUPLE_ITEMS = tuple.__basicsize__
_C_ORDER_AND_ALIGNED = 0x101


def runner(rows: list[list[int]], frees_gil: bool, code: Any) -> Callable[..., int]:
    """A function that runs a plan on its arguments. It returns 0, or which step failed, from 1."""
    return _bind("run", rows, frees_gil, code)


def repeater(rows: list[list[int]], code: Any) -> Callable[[Any], int]:
    """A function that runs a plan for each row of an array of addresses, until one fails."""
    return _bind("repeat", rows, keep=code)


def addresses(arrays: Sequence[Any]) -> list[int]:
    """Where the data of each array is. `.ctypes` would take several times as long."""
    return [ctypes.c_int64.from_address(id(array) + _BODY).value for array in arrays]


def word_check(rows: list[list[int]], keep: Any) -> Callable[[], int]:
    """A function that gives the number of the first row that no longer holds, or 0. See `facts`."""
    return _bind("check_words", rows, keep=keep)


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


def _bind(name: str, rows: list[list[int]], option: int = 0, keep: Any = None) -> Any:
    width = max(map(len, rows), default=0)
    padded = (word for row in rows for word in row + [0] * (width - len(row)))
    table = np.array([len(rows), 8 * width, option, *padded], np.int64)
    return _CODE.builtin(name, table, keep)


def _builtin() -> tuple[Builder, Word, Word, Word]:
    """The start of a built-in function: its table, its arguments and their number."""
    code = Builder(3)
    bound, arguments, count = code.parameters
    return code, bound.field(_TUPLE_ITEMS).field(_BODY), arguments, count


def _return(code: Builder, number: Word | int) -> None:
    """Return `number` as a Python int."""
    code.give(native.call_python(code, "PyLong_FromSsize_t", number))


def _allocate(count: Word) -> Word:
    """Room for `count` words on the stack."""
    return count.code.word(f"ptrtoint ptr {count.code.assign(f'alloca i64, i64 {count}')} to i64")


@contextmanager
def _each(count: Word) -> Iterator[Word | int]:
    """A loop that may run no times."""
    with count.code.when(count.compare("ne", 0)), count.code.loop(count) as index:
        yield index


def _row(table: Word, index: Word | int) -> Word:
    return table + 3 * 8 + table[1] * index


def _write_run_plan() -> str:
    code = Builder(2)
    plan, arguments = code.parameters
    addresses = _allocate(plan[1] // 8)
    with code.loop(plan[0]) as index:
        row = _row(plan, index)
        with code.loop(row[3]) as position:
            pair = row + 16 * position
            addresses[position] = arguments[pair[4]] + pair[5]
        with code.when(code.call(row[0], addresses, 0, row).compare("ne", 0)):
            code.give(index + 1)
    return code.definition("run_plan")


def _write_run() -> str:
    code, plan, arguments, count = _builtin()
    addresses = _allocate(count)
    with code.loop(count) as index:
        thing = arguments[index]
        addresses[index] = thing.field(_BODY)
        with code.when(thing.field(_TYPE).compare("eq", id(float))):
            addresses[index] = thing + _BODY
    with code.when(plan[2].compare("eq", 0)):
        _return(code, code.call("run_plan", plan, addresses))
    _return(code, code.call("run_without_gil", plan, addresses, 1, 0))
    return code.definition("run")


def _write_repeat() -> str:
    code, plan, arguments, _ = _builtin()
    addresses, shape = arguments[0].field(_BODY), arguments[0].field(_SHAPE)
    _return(code, code.call("run_without_gil", plan, addresses, shape[0], shape[1]))
    return code.definition("repeat")


def _write_run_without_gil() -> str:
    code = Builder(4)
    plan, addresses, count, width = code.parameters
    thread = native.call_python(code, "PyEval_SaveThread")
    with code.loop(count) as index:
        failed = code.call("run_plan", plan, addresses + 8 * width * index)
        code.jump_if(failed.compare("ne", 0), "end")
    code.place("end")
    native.call_python(code, "PyEval_RestoreThread", thread)
    code.give(failed)
    return code.definition("run_without_gil")


def _write_check_words() -> str:
    """A row is an address, the word there, and look-ups that excuse a change of that word."""
    code, table, _, _ = _builtin()
    with code.loop(table[0]) as index:
        row = _row(table, index)
        found = row[0][0]
        with code.when(found.compare("ne", row[1])):
            code.jump_if(row[3].compare("eq", 0), "false")
            with code.loop(row[3]) as number:
                entry = row[2] + 3 * 8 * number
                item = native.call_python(code, "PyDict_GetItem", entry[0], entry[1])
                code.jump_if(item.compare("ne", entry[2]), "false")
            with code.when(found.compare("ne", 0)):
                row[1] = found  # a version stamp, so next time the look-ups are skipped
    _return(code, 0)
    code.place("false")
    _return(code, index + 1)
    return code.definition("check_words")


def _write_check_inputs() -> str:
    code, table, arguments, count = _builtin()

    def require(found: Word, expected: Word | int) -> None:
        code.jump_if(found.compare("ne", expected), "no")

    with _each(count) as index:
        array, row = arguments[index], _row(table, index)
        require(array.field(_TYPE), id(np.ndarray))
        require(array.field(_DTYPE).field(_DTYPE_LETTERS, "i16"), row[0])
        require(array.field(_FLAGS, "i32") & _C_ORDER_AND_ALIGNED, _C_ORDER_AND_ALIGNED)
        require(array.field(_RANK, "i32"), row[1])
        with _each(row[1]) as axis:
            require(array.field(_SHAPE)[axis], row[axis + 2])
    _return(code, 1)
    code.place("no")
    _return(code, 0)
    return code.definition("check_inputs")


def _write_is_unshared() -> str:
    code, _, arguments, _ = _builtin()
    items, count = arguments[0] + _TUPLE_ITEMS, arguments[0].field(_BODY)
    with _each(count) as index:
        references = items[index][0]
        with code.when(references.compare("ne", 1)):
            _return(code, 0)
    _return(code, 1)
    return code.definition("is_unshared")


# LLVM works on these while the rest of the compiler is imported, and the first function is traced.
_RUNNING = _write_run_plan() + _write_run() + _write_repeat() + _write_run_without_gil()
_CHECKING = _write_check_words() + _write_check_inputs() + _write_is_unshared()
_CODE = native.Code(_RUNNING + _CHECKING, native.host())
