"""The matrix product for a left operand that is mostly zeros, as a ReLU leaves it. It gives the plain one's bits.

Depth goes by in blocks. A block of the panel is widened onto the stack, where it stays in the first-level cache. Each
row then adds only the terms whose factor is not zero, in their usual order.
"""

from ttbin.kernels.codegen import elements
from ttbin.kernels.codegen.builder import BOOL, F32, POINTER, U32, U64, Type, Value, Variable
from ttbin.kernels.codegen.frame import CACHE_LINE, Frame, advance
from ttbin.kernels.codegen.product import ProductWriter
from ttbin.kernels.specs import Product
from ttbin.tensors.pages import ceil_div

_EVEN_BITS = 0x5555_5555_5555_5555
_ROWS_AHEAD = 3


class SparseProductWriter(ProductWriter):
    def __init__(self, frame: Frame, product: Product) -> None:
        super().__init__(frame, product)
        self.block, self.row_bytes = product.sparse_block, 4 * product.panel_columns
        self.widened = self.code.stack(F32, self.block * product.panel_columns)
        self.starts = self.code.stack(POINTER, product.tile_rows + _ROWS_AHEAD)

    def _multiply_tile(self, first_row: Value, height: Value, panel: Value, upcoming: Variable) -> None:
        code, block_bytes = self.code, self.block // 2 * self.pair_bytes
        for row in code.range(0, height + _ROWS_AHEAD):
            start = advance(self.frame.pointers[-2], self.left.rows, first_row + row.at_most(height - 1))
            self.starts.at(row * 8).store(start)
        self._clear(height * self.row_bytes, self.sums)
        per_run = self.product.run // self.block
        for number in code.range(0, self.runs * per_run):
            weights = panel.at(number * block_bytes)
            skippable = self._widen(weights)
            within_run = number % per_run * (self.block * self.left.itemsize)
            self._add_block(height, number // per_run, within_run, skippable, weights.at(block_bytes))

    def _widen(self, weights: Value) -> Value:
        """Tells whether the whole block is finite, so that zero times it is zero."""
        code = self.code
        largest = Variable(code.constant(U32(self.lanes), 0))
        for pair in code.range(0, self.block // 2):
            for parity in (0, 1):
                for vector in range(self.vectors):
                    column = self._float_weights(weights.at(pair * self.pair_bytes), parity, vector)
                    place = (pair * 2 + parity) * self.row_bytes + 4 * vector * self.lanes
                    self.widened.at(place).store(column)
                    largest.value = largest.value.intrinsic("umax", column.bitcast(U32) << 1)
        return (largest.value < 0xFF000000).all()

    def _add_block(self, height: Value, run: Value, within_run: Value, skippable: Value, following: Value) -> None:
        code, block_bytes = self.code, self.block // 2 * self.pair_bytes
        kept = skippable.select(code.index(0), (1 << self.block) - 1)
        step = ceil_div(block_bytes, self.product.matrix_rows // self.product.row_tiles)

        def factors(row: Value) -> Value:
            return advance(self.starts.at(row * 8).load(POINTER), self.left.depth, run).at(within_run)

        # A row's terms are found while the row before is summed, or the loop over them would wait for that.
        coming = Variable(self._nonzero(factors(code.index(0))))
        for row in code.range(0, height):
            terms, coming.value = coming.value | kept, self._nonzero(factors(row + 1))
            for offset in range(0, self.block * self.left.itemsize, CACHE_LINE):
                factors(row + _ROWS_AHEAD).at(offset).prefetch(level=1)
            for offset in range(0, step, CACHE_LINE):
                following.at(row * step + offset).prefetch(level=2)
            self._add_terms(self.sums.at(row * self.row_bytes), factors(row), terms)

    def _nonzero(self, factors: Value) -> Value:
        """A bit for each term of the block, in their order: the odd one of each pair first."""
        flags = factors.load(elements.stored_type(self.left.dtype)(self.block)).differs(0)
        bits = flags.bitcast(Type("uint", self.block)(1)).lane(0).to(U64)
        return (bits >> 1) & _EVEN_BITS | (bits & _EVEN_BITS) << 1

    def _add_terms(self, sums: Value, factors: Value, terms: Value) -> None:
        code, vector = self.code, F32(self.lanes)
        offsets = range(0, self.row_bytes, 4 * self.lanes)
        totals, remaining = [Variable(sums.at(offset).load(vector)) for offset in offsets], Variable(terms)
        with code.loop() as go_on_if:
            go_on_if(remaining.value.differs(0))
            term = remaining.value.intrinsic("cttz", code.constant(BOOL, 1)) ^ 1
            remaining.value &= remaining.value - 1
            stored = factors.at(term * self.left.itemsize).load(elements.stored_type(self.left.dtype))
            factor, weights = elements.from_memory(stored, self.left.dtype), self.widened.at(term * self.row_bytes)
            for offset, total in zip(offsets, totals, strict=True):
                total.value = factor.splat(self.lanes).fma(weights.at(offset).load(vector), total.value)
        for offset, total in zip(offsets, totals, strict=True):
            sums.at(offset).store(total.value)
