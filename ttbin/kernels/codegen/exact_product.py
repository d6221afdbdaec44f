"""The matrix product as the chip's matrix unit computes it, on the operands, tiles and endings of the plain one.

Depth goes by in slices of 32. A slice of each operand is split into its pieces on the stack; then each patch of a few
rows and 16 columns takes its accumulate steps, in `exact_steps`.
"""

import math
from collections.abc import Iterator

from ttbin.kernels.codegen import elements, fpu
from ttbin.kernels.codegen.builder import F32, I32, U32, Value, Variable
from ttbin.kernels.codegen.exact_steps import Slice
from ttbin.kernels.codegen.frame import Frame, advance
from ttbin.kernels.codegen.product import ProductWriter
from ttbin.kernels.specs import LANES, SLICE, MatrixUnit, Product
from ttbin.model.tensor import DType
from ttbin.tensors.pages import ceil_div, round_up


class ExactProductWriter(ProductWriter):
    def __init__(self, frame: Frame, product: Product, unit: MatrixUnit, steps: str) -> None:
        super().__init__(frame, product)
        self.unit, self.steps, self.patch_rows, code = unit, steps, product.patch_rows, self.code
        self.slices_per_run = ceil_div(product.run, SLICE)
        self.slices = self.runs * self.slices_per_run
        rows = round_up(product.tile_rows, self.patch_rows)
        self.sums, self.partials = (code.stack(F32, rows * product.panel_columns) for _ in range(2))
        self.left_slices = code.stack(F32, rows * Slice.WORDS)
        self.right_slice = Slice(code.stack(F32, LANES * Slice.WORDS), LANES)

    def _multiply_tile(self, first_row: Value, height: Value, panel: Value, upcoming: Variable) -> None:
        code, rows = self.code, (height + (self.patch_rows - 1)) // self.patch_rows * self.patch_rows
        self._clear(rows * (4 * self.product.panel_columns), self.sums, self.partials)
        for number in code.range(0, self.slices):
            for row in code.range(0, rows):
                self._split_left(first_row + row.at_most(height - 1), number, Slice.of_row(self.left_slices, row))
            for column in code.range(0, self.product.panel_columns, LANES):
                self._split_right(panel.at(number * (SLICE // 2 * self.pair_bytes) + column * 4))
                sums, row_bytes = self.sums.at(column * 4), code.index(4 * self.product.panel_columns)
                code.invoke(self.steps, self.left_slices, self.right_slice.memory, sums, row_bytes, rows)
            self._end_block(number + 1, rows)

    def _vectors(self, rows: Value) -> Iterator[Value]:
        return self.code.range(0, rows * (4 * self.product.panel_columns), 4 * LANES)

    def _split_left(self, row: Value, number: Value, into: Slice) -> None:
        code, left, (whole, rest) = self.code, self.left, divmod(self.product.run, SLICE)
        place = number % self.slices_per_run
        run = advance(advance(self.frame.pointers[-2], left.rows, row), left.depth, number // self.slices_per_run)
        start, type = run.at(place * (SLICE * left.itemsize)), elements.stored_type(left.dtype)
        stored = Variable(code.constant(type(SLICE), 0))
        if whole:
            with code.when(place < whole):
                stored.value = start.load(type(SLICE))
        if rest:
            with code.when(place.equals(whole)):
                lanes = [min(lane, rest) for lane in range(SLICE)]
                stored.value = start.load(type(rest)).shuffle(lanes, code.constant(type(rest), 0))
        values = elements.from_memory(stored.value, left.dtype)
        for first in range(0, SLICE, 16):
            groups = [values.shuffle(range(start, start + 8)) for start in (first, first + 8)]
            into.write(self.unit, code.index(first), *groups)

    def _split_right(self, weights: Value) -> None:
        for step in self.code.range(0, SLICE // 4):
            depth = step // 4 * 16 + step % 4 * 2
            pairs = [weights.at((depth // 2 + group) * self.pair_bytes) for group in (0, 4)]
            for parity in (0, 1):
                self.right_slice.write(self.unit, depth + parity, *(self._column(pair, parity) for pair in pairs))

    def _column(self, pair: Value, parity: int) -> Value:
        if self.right.dtype is DType.FLOAT32:
            return pair.at(4 * parity * self.product.panel_columns).load(F32(LANES))
        words = pair.load(U32(LANES))
        return (words & 0xFFFF0000 if parity else words << 16).bitcast(F32)

    def _end_block(self, done: Value, rows: Value) -> None:
        """Between blocks of depth, the sums go through L1."""
        code, unit = self.code, self.unit
        if not unit.block:
            return
        last_spill = self.slices if unit.spills_last else (self.slices - 1) // unit.block * unit.block
        is_last = done.equals(last_spill)
        with code.when(is_last | ((done % unit.block).equals(0) & (done < last_spill))):
            for offset in self._vectors(rows):
                held, partial = self.sums.at(offset), self.partials.at(offset)
                sums = held.load(F32(LANES))
                if unit.partials.is_block:
                    held.store(fpu.to_blocks(sums, unit.partials.bits - 1))
                elif not unit.adds_in_l1:
                    held.store(fpu.to_bfloat16(sums))
                else:
                    total = self._added_in_l1(partial.load(F32(LANES)), sums)
                    partial.store(total)
                    held.store(is_last.select(total, 0))

    def _added_in_l1(self, partial: Value, sums: Value) -> Value:
        total = partial + sums
        total = (total < math.inf).select(total, math.inf)  # processors disagree on the NaN of opposite infinities
        total = elements.convert(total, DType.FLOAT32, self.unit.partials, any_nan=False)
        return total.differs(0).select(total.bitcast(I32), 0).bitcast(F32)
