"""The kernel of a matrix product, which keeps a tile of the result in registers."""

from contextlib import ExitStack

from autonn.compiler.builder import Builder, Target, Variable, element_type
from autonn.compiler.program import Value

LONGEST_UNROLLED = 8  # a shorter sum costs less written out than as a loop
ADDITIONS_IN_FLIGHT = 8  # two units, each four cycles deep


def write_product(code: Builder, result: Value, pointers: dict[Value, str], target: Target) -> None:
    """result = a @ b, where a has any strides and the rows of b are contiguous."""
    arrays = (*result.operands, result)
    element, (rows, columns) = element_type(result.dtype), result.shape[-2:]
    lanes = target.vector_bytes // result.dtype.itemsize
    width = min(columns, lanes * target.registers // 8)
    # A quarter of the registers is left for the operands.
    height = min(8, 3 * target.registers // 4 // -(-width // lanes))
    with ExitStack() as loops:
        batch = [loops.enter_context(code.loop(size)) for size in result.shape[:-2]]
        a, b, out = (
            code.address(pointers[array], element, zip(batch, array.strides, strict=False))
            for array in arrays
        )
        for column, tile_width in code.tiles(columns, width):
            for row, tile_height in code.tiles(rows, height):
                corners = (
                    code.address(a, element, [(row, arrays[0].strides[-2])]),
                    code.address(b, element, [(column, 1)]),
                    code.address(out, element, [(row, columns), (column, 1)]),
                )
                _write_tile(code, result, corners, tile_height, tile_width, lanes)


def _write_tile(
    code: Builder, result: Value, corners: tuple[str, str, str], height: int, width: int, lanes: int
) -> None:
    """Each row of the tile gains a[row, k] times a piece of row k of b, for every k."""
    (a, b), element = result.operands, element_type(result.dtype)
    depth, vectors = a.shape[-1], -(-width // lanes)
    is_short = depth <= LONGEST_UNROLLED
    # An addition must wait for the one before it, so a small tile keeps several totals for a row.
    turns = 1 if is_short else -(-ADDITIONS_IN_FLIGHT // (height * vectors))
    totals = [[Variable(code, element, width) for _ in range(turns)] for _ in range(height)]
    for start, length in code.tiles(depth, depth if is_short else max(turns, 2)):
        a_start = code.address(corners[0], element, [(start, a.strides[-1])])
        b_start = code.address(corners[1], element, [(start, b.strides[-2])])
        for k in range(length):
            piece = code.load(b_start, element, width, k * b.strides[-2])
            for row in range(height):
                offset = row * a.strides[-2] + k * a.strides[-1]
                factor = code.gather(a_start, element, [offset] * width)
                total = totals[row][k % turns]
                total.set(factor.intrinsic("fmuladd", piece, total.get()))
    for row in range(height):
        first, *others = (total.get() for total in totals[row])
        address = code.address(corners[2], element, [(row, result.shape[-1])])
        code.store(sum(others, first), address)
