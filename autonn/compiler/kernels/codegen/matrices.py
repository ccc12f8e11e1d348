"""The kernels that solve and factor small matrices, for which calling LAPACK takes the longest.

They are the textbook's algorithms in float64, which NumPy too uses for float32. Each element is a
vector, with a lane for each matrix of a batch. Where a matrix is close to singular, rounding
decides whether NumPy raises. So the kernel then stops, and NumPy computes that step instead.
"""

from collections.abc import Callable, Iterator

from autonn.compiler.kernels.codegen.kernel import Kernel, Tile
from autonn.compiler.kernels.graph import Value
from autonn.compiler.kernels.machine import scalar_math
from autonn.compiler.kernels.machine.builder import Builder, Variable, Vector, Word
from autonn.core.types import Shape

LONGEST_UNROLLED = 4  # rows and columns; a matrix of no more stays in registers
NEARLY_CANCELLED = 1e-11  # a pivot that has shrunk by this factor may be only rounding error

Index = Word | int


class Matrix:
    """A matrix on the stack. Reading and assigning `matrix[i, j]` write the instructions."""

    def __init__(self, code: Builder, rows: int, columns: int, lanes: int) -> None:
        self.code, self.rows, self.columns, self.lanes = code, rows, columns, lanes
        self._start = code.allocate(f"[{rows * columns * lanes} x double]")

    def _address(self, i: Index, j: Index) -> str:
        return self.code.address(self._start, "double", (i * self.columns + j) * self.lanes)

    def __getitem__(self, index: tuple[Index, ...]) -> Vector:
        return self.code.load(self._address(*index), "double", self.lanes)

    def __setitem__(self, index: tuple[Index, ...], vector: Vector) -> None:
        self.code.store(vector, self._address(*index))

    def each(self, start: Index, stop: Index) -> Iterator[Index]:
        """Like `range`. The caller's code is written out for each index, or else once in a loop."""
        if max(self.rows, self.columns) <= LONGEST_UNROLLED and type(start) is type(stop) is int:
            yield from range(start, stop)
            return
        is_any = self.code.assign(f"icmp slt i64 {start}, {stop}")
        with self.code.when(is_any), self.code.loop(stop, start) as index:
            yield index

    def number(self, number: float) -> Vector:
        return self.code.constant(number, "double", self.lanes)


def _magnitude(x: Vector) -> Vector:
    return x.intrinsic("fabs")


def _stop_unless_above(x: Vector, bound: Vector | float) -> None:
    """NaN stops the kernel too."""
    x.code.give_if(x.compare("ule", bound).any(), 1)


def _eliminate(a: Matrix, b: Matrix | None = None) -> Vector:
    """Gaussian elimination, which leaves `a` upper triangular and does the same to the rows of `b`.

    Returns -1 if it has swapped rows an odd number of times, and otherwise 1.
    """
    n, sign = a.rows, Variable(a.number(1.0))
    largest = Matrix(a.code, 1, n, a.lanes)
    for j in a.each(0, n):
        largest[0, j] = a.number(0.0)
        for i in a.each(0, n):
            largest[0, j] = scalar_math.at_least(_magnitude(a[i, j]), largest[0, j])
    for k in a.each(0, n):
        for i in a.each(k + 1, n):  # the row with the largest element in column k comes up
            is_larger = _magnitude(a[i, k]).compare("ogt", _magnitude(a[k, k]))
            with a.code.when(is_larger.any()):
                sign.set((-1.0 * sign.get()).where(is_larger, sign.get()))
                for m, j in _columns_from(k, a, b):
                    upper, lower = m[k, j], m[i, j]
                    m[k, j], m[i, j] = lower.where(is_larger, upper), upper.where(is_larger, lower)
        _stop_unless_above(_magnitude(a[k, k]), largest[0, k] * NEARLY_CANCELLED)
        for i in a.each(k + 1, n):
            factor = -1.0 * (a[i, k] / a[k, k])
            for m, j in _columns_from(k + 1, a, b):
                m[i, j] = factor.intrinsic("fmuladd", m[k, j], m[i, j])
    return sign.get()


def _columns_from(start: Index, a: Matrix, b: Matrix | None) -> Iterator[tuple[Matrix, Index]]:
    yield from ((a, j) for j in a.each(start, a.columns))
    if b:
        yield from ((b, j) for j in b.each(0, b.columns))


def _substitute(a: Matrix, b: Matrix) -> None:
    """Replace `b` by the solution of a x = b, for an upper triangular `a`."""
    for count in a.each(0, a.rows):
        k = count * -1 + (a.rows - 1)
        for j in b.each(0, b.columns):
            b[k, j] = b[k, j] / a[k, k]
        for i in a.each(0, k):
            factor = -1.0 * a[i, k]
            for j in b.each(0, b.columns):
                b[i, j] = factor.intrinsic("fmuladd", b[k, j], b[i, j])


def solve(a: Matrix, b: Matrix) -> list[Matrix]:
    _eliminate(a, b)
    _substitute(a, b)
    return [b]


def _determinant(a: Matrix, b: Matrix | None = None) -> Vector:
    product = Variable(_eliminate(a, b))
    for k in a.each(0, a.rows):
        product.set(product.get() * a[k, k])
        # NumPy adds logarithms, which cannot overflow or underflow on the way.
        _stop_unless_above(_magnitude(product.get()), 1e-300)
    _stop_unless_above(a.number(1e300), _magnitude(product.get()))
    return product.get()


def _single(x: Vector) -> Matrix:
    matrix = Matrix(x.code, 1, 1, x.lanes)
    matrix[0, 0] = x
    return matrix


def det(a: Matrix) -> list[Matrix]:
    return [_single(_determinant(a))]


def slogdet(a: Matrix) -> list[Matrix]:
    product = _determinant(a)
    sign = a.number(1.0).intrinsic("copysign", product)
    return [_single(sign), _single(scalar_math.log(_magnitude(product)))]


def adjugate(a: Matrix, identity: Matrix) -> list[Matrix]:
    """det(a) a⁻¹, whose transpose is the gradient of the determinant."""
    product, inverse = _determinant(a, identity), identity
    _substitute(a, inverse)
    for i in a.each(0, a.rows):
        for j in a.each(0, a.rows):
            inverse[i, j] = inverse[i, j] * product
    return [inverse]


def cholesky(a: Matrix) -> list[Matrix]:
    """In place, from the lower triangle."""

    def remainder(i: Index, j: Index) -> Vector:
        total = Variable(a[i, j])
        for k in a.each(0, j):
            total.set((-1.0 * a[i, k]).intrinsic("fmuladd", a[j, k], total.get()))
        return total.get()

    for j in a.each(0, a.rows):
        square = remainder(j, j)
        _stop_unless_above(square, _magnitude(a[j, j]) * NEARLY_CANCELLED)
        a[j, j] = square.intrinsic("sqrt")
        for i in a.each(j + 1, a.rows):
            a[i, j], a[j, i] = remainder(i, j) / a[j, j], a.number(0.0)
    return [a]


ALGORITHMS: dict[str, Callable[..., list[Matrix]]] = {
    algorithm.__name__: algorithm for algorithm in (solve, det, slogdet, adjugate, cholesky)
}


class MatrixKernel(Kernel):
    """Copies a few matrices of the batch to the stack, runs an algorithm, and copies back."""

    def _strides(self) -> tuple[Shape, dict[Value, Shape]]:
        rank = len(self.step.shape)
        return self.step.shape, {array: array.strides[:rank] for array in self.step.arrays}

    def write(self) -> None:
        (value,) = self.step.values
        if self.axes:
            last = self.axes[-1]
            last.tile = 1 << min(self.target.vector_bytes // 8, last.size).bit_length() - 1
            last.overlaps = True
        for tile in self.visit(self.axes, self.whole):
            results = ALGORITHMS[value.detail.name](*(self._load(x, tile) for x in value.operands))
            for array in self.step.stores:
                self._store(results[array.detail], array, tile)

    def _load(self, array: Value, tile: Tile) -> Matrix:
        matrix = Matrix(self.code, array.shape[-2], array.shape[-1], len(self.indices(tile)))
        for i in matrix.each(0, matrix.rows):
            for j in matrix.each(0, matrix.columns):
                pointers = dict(tile.pointers)
                if array in pointers:  # otherwise it is a literal
                    offset = i * array.strides[-2] + j * array.strides[-1]
                    pointers[array] = self.code.address(pointers[array], "double", offset)
                matrix[i, j] = self.load(array, Tile(pointers, tile.lengths))
        return matrix

    def _store(self, matrix: Matrix, array: Value, tile: Tile) -> None:
        for i in matrix.each(0, matrix.rows):
            for j in matrix.each(0, matrix.columns):
                pointer = self.code.address(tile.pointers[array], "double", i * matrix.columns + j)
                vector = matrix[i, j]
                for lane, offset in enumerate(self.offsets(array, tile)):
                    self.code.store(vector.shuffle([lane]), pointer, offset)
