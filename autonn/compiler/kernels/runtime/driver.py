"""The machine code that makes one run of any program. It is compiled once, for all of them.

A run has a frame: a list of its inputs, buffers, constants and the results of its Python steps.
It also has a plan: a table with a row for each step. A row holds

    the function to call, the kernel, its number of parts, its number of arrays,

and then two words for each array: its slot in the frame, and an offset in bytes. The function
returns 0, or else 1 to say that Python must do this step. That is how a NumPy call runs between
kernels, and how a failed check raises its error.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autonn.compiler.kernels import internals as at
from autonn.compiler.kernels.buffers import Pool
from autonn.compiler.kernels.graph import is_storable
from autonn.compiler.kernels.machine import native
from autonn.compiler.kernels.machine.builder import Builder, Word
from autonn.compiler.kernels.machine.native import call_python
from autonn.compiler.kernels.runtime.python_steps import Action
from autonn.compiler.program import Mismatch, Variable
from autonn.core.types import Array


class Setup(NamedTuple):
    """What the driver knows of one program. It gets these as a tuple, in this order."""

    inputs: Array  # a table made by `input_table`
    conform: Callable[..., list[Array] | Mismatch]  # converts inputs that do not match that table
    template: list[object]  # the frame, with a `Pool` in the place of each buffer
    allocate: Callable[[Pool], Array]  # for a pool that has no free array
    plan: Array  # a table of steps
    in_python: list[Action | None]  # for each step, what Python does if the plan stops there
    outputs: Array  # a table of their slots
    frees_gil: bool


def table(rows: Sequence[Sequence[int]]) -> Array:
    """Rows of words for machine code to read. Their number and their width in bytes come first."""
    width = max(map(len, rows), default=0)
    padded = (word for row in rows for word in [*row, *[0] * (width - len(row))])
    return np.array([len(rows), 8 * width, *padded], np.int64)


def input_table(variables: Sequence[Variable]) -> Array:
    """For each input: the type of scalar that it may be, and the dtype, rank and shape."""
    rows = []
    for x in variables:
        is_scalar = x.type is not np.ndarray and is_storable(x.dtype)
        # The letter of a date, say, does not tell its unit. `conform` checks the whole dtype.
        letters = at.dtype_letters(x.dtype) if x.dtype.kind in "fiubc" else 0
        rows.append([id(x.type) if is_scalar else 0, letters, x.ndim, *x.shape])
    return table(rows)


def bind(name: str, *bound: object) -> Callable[..., Any]:
    """One of the built-in functions below, which will find `bound` in a tuple."""
    return _CODE.builtin(name, *bound)


def address(name: str) -> int:
    return _CODE.address(name)


# Reading tables and Python's objects


def _builtin() -> tuple[Builder, Word, Word, Word]:
    """Start a built-in function. It has the items that it is bound to, arguments, and a count."""
    code = Builder(3)
    bound, arguments, count = code.parameters
    return code, bound + at.TUPLE_ITEMS, arguments, count


def _setup(items: Word, field: str) -> Word:
    """One field of the `Setup` whose items start at `items`."""
    return items[Setup._fields.index(field)]


def _row(table: Word, index: Word | int) -> Word:
    return table + 2 * 8 + table[1] * index


@contextmanager
def _each(count: Word, start: Word | int = 0) -> Iterator[Word | int]:
    """A loop that may run no times."""
    with count.code.when(count.compare("ne", start)), count.code.loop(count, start) as index:
        yield index


def _stack_words(code: Builder, count: Word | int) -> Word:
    return code.word(f"ptrtoint ptr {code.assign(f'alloca i64, i64 {count}')} to i64")


def _owned(thing: Word) -> Word:
    """Count one more reference to `thing`."""
    return call_python(thing.code, "Py_NewRef", thing)


def _data_of(thing: Word) -> Word:
    """Where an array or a scalar keeps its data."""
    code, is_array = thing.code, thing.field(at.TYPE).compare("eq", id(np.ndarray))
    # None has no body to read, so any other object has its header read in vain.
    pointer = thing.field(code.word(f"select i1 {is_array}, i64 {at.DATA}, i64 0"))
    return code.word(f"select i1 {is_array}, i64 {pointer}, i64 {thing + at.BODY}")


# A plan


def _write_run_plan() -> str:
    """Run the steps from `start` on. Returns 0, or the number of the step after one that stops."""
    code = Builder(3)
    plan, slots, start = code.parameters
    addresses = _stack_words(code, plan[1] // 8)
    with _each(plan[0], start) as index:
        row = _row(plan, index)
        with _each(row[3]) as position:
            pair = row + 16 * position
            addresses[position] = slots[pair[4]] + pair[5]
        with code.when(code.call(row[0], addresses, 0, row).compare("ne", 0)):
            code.give(index + 1)
    return code.definition("run_plan")


def _write_run_loop() -> str:
    """The function in the row of a loop whose body is a plan. See `bodies` for its slots."""
    code = Builder(3)
    arrays, _, row = code.parameters
    plan, moves, length = _row(row[1], 0)[0], _row(row[1], 0)[1], row[2]
    slots = _stack_words(code, moves[0])
    with code.loop(moves[0]) as slot:
        move = _row(moves, slot)
        slots[slot] = arrays[move[0]] + move[1]
    with code.loop(length):
        code.give_if(code.call("run_plan", plan, slots, 0).compare("ne", 0), 1)
        with code.loop(moves[0]) as slot:
            move = _row(moves, slot)
            slots[slot] = slots[move[2]] + move[3]
    return code.definition("run_loop")


def _write_stop() -> str:
    """The function in the row of a step that always runs in Python."""
    code = Builder(3)
    code.give(1)
    return code.definition("stop")


def _write_run_without_gil() -> str:
    code = Builder(3)
    thread = call_python(code, "PyEval_SaveThread")
    stopped = code.call("run_plan", *code.parameters)
    call_python(code, "PyEval_RestoreThread", thread)
    code.give(stopped)
    return code.definition("run_without_gil")


def _write_run_many() -> str:
    """Bound to a plan. Runs it for each row of an array of addresses, and says if all finished."""
    code, bound, arguments, _ = _builtin()
    plan, addresses = bound[0].field(at.DATA), arguments[0].field(at.DATA)
    shape = arguments[0].field(at.SHAPE)
    thread = call_python(code, "PyEval_SaveThread")
    with code.loop(shape[0]) as index:
        stopped = code.call("run_plan", plan, addresses + 8 * shape[1] * index, 0)
        code.jump_if(stopped.compare("ne", 0), "end")
    code.place("end")
    call_python(code, "PyEval_RestoreThread", thread)
    code.give(call_python(code, "PyLong_FromSsize_t", stopped))
    return code.definition("run_many")


# A frame


def _write_inputs_match() -> str:
    code = Builder(3)
    expected, arguments, count = code.parameters

    def require(found: Word, wanted: Word | int) -> None:
        code.jump_if(found.compare("ne", wanted), "no")

    require(count, expected[0])
    overflow = _stack_words(code, 1)
    with _each(count) as index:
        array, row = arguments[index], _row(expected, index)
        with code.when(array.field(at.TYPE).compare("eq", id(int))):
            call_python(code, "PyLong_AsLongLongAndOverflow", array, overflow)
            require(overflow.field(0, "i32"), 0)
        with code.when(array.field(at.TYPE).compare("ne", row[0])):
            require(array.field(at.TYPE), id(np.ndarray))
            require(array.field(at.DTYPE).field(at.DTYPE_LETTERS, "i16"), row[1])
            require(array.field(at.FLAGS, "i32") & at.C_ORDER_AND_ALIGNED, at.C_ORDER_AND_ALIGNED)
            require(array.field(at.RANK, "i32"), row[2])
            with _each(row[2]) as axis:
                require(array.field(at.SHAPE)[axis], row[axis + 3])
    code.give(1)
    code.place("no")
    return code.definition("inputs_match")


def _write_content() -> str:
    """A new reference to `item`, or to a free array if it is a pool. 0 if memory has run out."""
    code = Builder(2)
    item, allocate = code.parameters
    with code.when(item.field(at.TYPE).compare("ne", id(Pool))):
        code.give(_owned(item))
    with _each(item.field(at.LENGTH)) as index:
        array = item.field(at.LIST_ITEMS)[index]
        with code.when(array.field(at.REFERENCES).compare("eq", 1)):
            code.give(_owned(array))
    code.give(call_python(code, "PyObject_CallOneArg", allocate, item))
    return code.definition("content")


def _write_fill_frame() -> str:
    """A new list of the inputs, and then the rest of the template."""
    code = Builder(3)
    items, inputs, count = code.parameters
    length, template = (
        _setup(items, "template").field(at.LENGTH),
        _setup(items, "template").field(at.LIST_ITEMS),
    )
    frame = call_python(code, "PyList_New", length)
    code.jump_if(frame.compare("eq", 0), "failed")
    slots = frame.field(at.LIST_ITEMS)
    with _each(count) as index:
        slots[index] = _owned(inputs[index])
    with _each(length, count) as index:
        slots[index] = content = code.call("content", template[index], _setup(items, "allocate"))
        code.jump_if(content.compare("eq", 0), "failed")
    code.give(frame)
    code.place("failed")
    call_python(code, "Py_DecRef", frame)
    return code.definition("fill_frame")


def _give_unless_list(thing: Word) -> None:
    """Return `thing` if it is a `Mismatch`, or 0, by which CPython means an exception."""
    code = thing.code
    with code.when(thing.compare("eq", 0)):
        code.give(0)
    with code.when(thing.field(at.TYPE).compare("ne", id(list))):
        code.give(thing)


def _write_new_frame() -> str:
    """Bound to a `Setup`. Returns a frame for these inputs, or a `Mismatch`."""
    code, items, arguments, count = _builtin()
    is_match = code.call("inputs_match", _setup(items, "inputs").field(at.DATA), arguments, count)
    with code.when(is_match.compare("ne", 0)):
        code.give(code.call("fill_frame", items, arguments, count))
    conformed = call_python(
        code, "PyObject_Vectorcall", _setup(items, "conform"), arguments, count, 0
    )
    _give_unless_list(conformed)
    frame = code.call("fill_frame", items, conformed.field(at.LIST_ITEMS), count)
    call_python(code, "Py_DecRef", conformed)
    code.give(frame)
    return code.definition("new_frame")


# A run


def _write_run() -> str:
    """Bound to a `Setup`. Returns a tuple of the outputs for these inputs, or a `Mismatch`."""
    code, items, _, _ = _builtin()
    frame = code.call("new_frame", *code.parameters)
    _give_unless_list(frame)
    outcome = code.call("run_frame", items, frame)
    call_python(code, "Py_DecRef", frame)
    code.give(outcome)
    return code.definition("run")


def _write_run_frame() -> str:
    code = Builder(2)
    items, frame = code.parameters
    contents = frame.field(at.LIST_ITEMS)
    plan, length = _setup(items, "plan").field(at.DATA), frame.field(at.LENGTH)
    slots, integers = _stack_words(code, length), _stack_words(code, length)
    with code.loop(length) as slot:
        slots[slot], kind = _data_of(contents[slot]), contents[slot].field(at.TYPE)
        for integer_type in (int, bool):  # these keep their digits in a form of their own
            with code.when(kind.compare("eq", id(integer_type))):
                integers[slot] = call_python(code, "PyLong_AsLongLong", contents[slot])
                slots[slot] = integers + 8 * slot
    frees_gil = _setup(items, "frees_gil").compare("eq", id(True))
    runners = "i64 ptrtoint (ptr @run_without_gil to i64), i64 ptrtoint (ptr @run_plan to i64)"
    run_plan = code.word(f"select i1 {frees_gil}, {runners}")
    start = _stack_words(code, 1)
    start[0] = 0
    code.place("resume")
    start[0] = stopped = code.call(run_plan, plan, slots, start[0])
    with code.when(stopped.compare("eq", 0)):
        code.give(code.call("collect", _setup(items, "outputs").field(at.DATA), contents))
    step = _setup(items, "in_python").field(at.LIST_ITEMS)[stopped + -1]
    outcome = call_python(code, "PyObject_CallOneArg", step, frame)
    with code.when(outcome.compare("ne", id(None))):
        code.give(outcome)
    call_python(code, "Py_DecRef", outcome)
    row = _row(plan, stopped + -1)
    with _each(row[3]) as position:  # the step may have put new arrays into the frame
        slot = (row + 16 * position)[4]
        slots[slot] = _data_of(contents[slot])
    code.jump("resume")
    return code.definition("run_frame")


def _write_collect() -> str:
    """A tuple of what the frame holds in the slots of the outputs."""
    code = Builder(2)
    outputs, contents = code.parameters
    collected = call_python(code, "PyTuple_New", outputs[0])
    with code.when(collected.compare("ne", 0)), _each(outputs[0]) as index:
        (collected + at.TUPLE_ITEMS)[index] = _owned(contents[_row(outputs, index)[0]])
    code.give(collected)
    return code.definition("collect")


# Guards on Python's state


def word_check(rows: Sequence[Sequence[int]], keep: object) -> Callable[[], int]:
    """A function that gives 0 if all `rows` still hold, and otherwise the number of one, from 1.

    A row is an address and the word that should be there. Then come the address and the number of
    some dict entries, each as three words: the dict, the key and the value. If there are any, the
    word is the dict's version, and may change as long as those entries do not.
    """
    return bind("check_words", table(rows), keep)


def _write_check_words() -> str:
    code, bound, _, _ = _builtin()
    rows = bound[0].field(at.DATA)
    with _each(rows[0]) as index:
        row = _row(rows, index)
        found = row[0][0]
        with code.when(found.compare("ne", row[1])):
            code.jump_if(row[3].compare("eq", 0), "changed")
            with code.loop(row[3]) as number:
                entry = row[2] + 3 * 8 * number
                item = call_python(code, "PyDict_GetItem", entry[0], entry[1])
                code.jump_if(item.compare("ne", entry[2]), "changed")
            with code.when(found.compare("ne", 0)):
                row[1] = found  # so that the next call can skip the entries
    code.give(call_python(code, "PyLong_FromSsize_t", 0))
    code.place("changed")
    code.give(call_python(code, "PyLong_FromSsize_t", index + 1))
    return code.definition("check_words")


# LLVM works on these while the first function is traced.
_WRITERS = [write for name, write in list(globals().items()) if name.startswith("_write_")]
_CODE = native.Code("".join(write() for write in _WRITERS), native.host())
