"""The matrix product, which convolutions use too.

A tile of sums stays in registers for the whole depth. The left operand is read where it lies, through any layout of
rows and runs. The right one comes in panels of a few columns, which `packing` makes.
"""

from ttbin.kernels.codegen.builder import BF16, F32, U16, U32, Value, Variable
from ttbin.kernels.codegen.frame import CACHE_LINE, Frame, Spot, advance
from ttbin.kernels.layout import count, lane_stride
from ttbin.kernels.specs import LANES, Product
from ttbin.model.tensor import DType
from ttbin.tensors.pages import ceil_div

_STREAMING_LEAD = 2048  # how far ahead to fetch panels that only one tile reads
Tile = list[list[Variable]]


class ProductWriter:
    def __init__(self, frame: Frame, product: Product) -> None:
        self.frame, self.code, self.product = frame, frame.code, product
        self.left, self.right = frame.kernel.accesses[-2:]
        self.lanes = min(frame.target.register_lanes, product.panel_columns)
        self.vectors = product.panel_columns // self.lanes
        self.runs = count(self.left.depth)
        # A pair of depth positions takes one word per column as bfloat16, and two as float32.
        self.pair_bytes = product.panel_columns * (8 if self.right.dtype is DType.FLOAT32 else 4)
        self.pairs = self.runs * product.padded_run // 2
        self.panel_bytes = self.pairs * self.pair_bytes
        self.sums = self.code.stack(F32, product.tile_rows * product.panel_columns)

    def write(self) -> None:
        code, product = self.code, self.product
        rows, tiles, blocks = product.matrix_rows, product.row_tiles, product.row_blocks
        for position, panel_index in self.frame.units():
            matrix, block = position // blocks, position % blocks
            panel = advance(self.frame.pointers[-1], self.right.rows, matrix).at(panel_index * self.panel_bytes)
            upcoming = Variable(panel.at(self.panel_bytes if tiles > blocks else _STREAMING_LEAD))
            for tile in code.range(block * tiles // blocks, (block + 1) * tiles // blocks):
                # Rows are dealt evenly to tiles, so that none is left with too few to keep the multipliers busy.
                top = tile * rows // tiles
                height = (tile + 1) * rows // tiles - top
                first_row = matrix * rows + top
                self._prefetch_ending(first_row, height, panel_index)
                self._multiply_tile(first_row, height, panel, upcoming)
                self._finish(first_row, height, panel_index)

    def _multiply_tile(self, first_row: Value, height: Value, panel: Value, upcoming: Variable) -> None:
        """Leaves the tile's sums in `self.sums`."""
        rows, tiles = self.product.matrix_rows, self.product.row_tiles
        for option in sorted({rows // tiles, ceil_div(rows, tiles)}):
            with self.code.when(height.equals(option)):
                self._multiply(first_row, option, panel, upcoming)

    def _multiply(self, first_row: Value, height: int, panel: Value, upcoming: Variable) -> None:
        code, left, run = self.code, self.left, self.product.run
        rows = [advance(self.frame.pointers[-2], left.rows, first_row + row) for row in range(height)]
        tile = [[Variable(code.constant(F32(self.lanes), 0)) for _ in range(self.vectors)] for _ in rows]
        for run_index in code.range(0, self.runs):
            starts = [advance(row, left.depth, run_index) for row in rows]
            weights = panel.at(run_index * (self.panel_bytes // self.runs))
            for pair in code.range(0, run // 2):
                self._prefetch(upcoming)
                terms = [start.at(pair * (2 * left.itemsize)) for start in starts]
                self._add_pair(tile, terms, weights.at(pair * self.pair_bytes), has_odd=True)
            if run % 2:
                terms = [start.at((run - 1) * left.itemsize) for start in starts]
                self._add_pair(tile, terms, weights.at(run // 2 * self.pair_bytes), has_odd=False)
        for row, sums in enumerate(tile):
            for vector, total in enumerate(sums):
                self.sums.at(4 * (row * self.product.panel_columns + vector * self.lanes)).store(total.value)

    def _clear(self, size: Value, *memories: Value) -> None:
        memories[0].store(self.code.constant(F32(LANES), 0))
        zeros = memories[0].reload(F32(LANES))  # were it a constant, LLVM would call the C library to store it
        for offset in self.code.range(0, size, 4 * LANES):
            for memory in memories:
                memory.at(offset).store(zeros)

    def _prefetch_ending(self, first_row: Value, height: Value, panel_index: Value) -> None:
        """Ask for the tile's part of the output, and of whatever else changes from row to row, before it is needed."""
        width = self.product.panel_columns
        for row in self.code.range(0, height):
            spot = Spot(self.frame.row(first_row + row), panel_index * width)
            for index, access in enumerate(self.frame.kernel.accesses[:-2]):
                if lane_stride(access.rows) and lane_stride(access.columns):
                    for offset in range(0, width * access.itemsize, CACHE_LINE):
                        self.frame.address(spot, index).at(offset).prefetch(level=1)

    def _prefetch(self, upcoming: Variable) -> None:
        """Bring the next panel towards the core while this one's tiles are computed, a little at each pair."""
        tiles = self.product.row_tiles // self.product.row_blocks
        step = ceil_div(self.pair_bytes, tiles)
        for offset in range(0, step, CACHE_LINE):
            upcoming.value.at(offset).prefetch(level=2)
        upcoming.value = upcoming.value.at(step)

    def _add_pair(self, tile: Tile, terms: list[Value], weights: Value, has_odd: bool) -> None:
        if self.left.dtype is DType.BFLOAT16:
            columns = [weights.at(4 * vector * self.lanes).load(U32(self.lanes)) for vector in range(self.vectors)]
            for sums, term in zip(tile, terms, strict=True):
                pair = (term.load(U32) if has_odd else term.load(U16).to(U32)).splat(self.lanes)
                for total, column in zip(sums, columns, strict=True):
                    total.value = self._dot(total.value, pair, column)
            return
        for parity in (1, 0):
            columns = [self._float_weights(weights, parity, vector) for vector in range(self.vectors)]
            for sums, term in zip(tile, terms, strict=True):
                absent = parity and not has_odd
                factor = (self.code.constant(F32, 0) if absent else term.at(4 * parity).load(F32)).splat(self.lanes)
                for total, column in zip(sums, columns, strict=True):
                    total.value = factor.fma(column, total.value)

    def _dot(self, total: Value, left_pairs: Value, right_pairs: Value) -> Value:
        halves = [pairs.bitcast(BF16(2 * self.lanes)) for pairs in (left_pairs, right_pairs)]
        return self.code.call(total.type, f"llvm.x86.avx512bf16.dpbf16ps.{32 * self.lanes}", total, *halves)

    def _float_weights(self, weights: Value, parity: int, vector: int) -> Value:
        if self.right.dtype is DType.FLOAT32:
            return weights.at(4 * (parity * self.product.panel_columns + vector * self.lanes)).load(F32(self.lanes))
        pairs = weights.at(4 * vector * self.lanes).reload(U32(self.lanes))
        return (pairs & 0xFFFF0000 if parity else pairs << 16).bitcast(F32)

    def _finish(self, first_row: Value, height: Value, panel_index: Value) -> None:
        """Take the tile's sums through the kernel's expression to the output."""
        width = self.product.panel_columns
        whole, rest = divmod(self.frame.kernel.columns, width)
        if whole:
            with self.code.when(panel_index < whole):
                self._finish_columns(first_row, height, panel_index * width, width)
        if rest:
            with self.code.when(panel_index.equals(whole)):
                self._finish_columns(first_row, height, self.code.index(whole * width), rest)

    def _finish_columns(self, first_row: Value, height: Value, first_column: Value, columns: int) -> None:
        lanes, together = min(LANES, columns), self.frame.lanes_at_once // LANES
        per_row = ceil_div(columns, lanes)
        for first in self.code.range(0, height * per_row, together):
            spots, sums = [], []
            for number in range(together):
                vector = (first + number).at_most(height * per_row - 1) if number else first
                row, column = vector // per_row, (vector % per_row * lanes).at_most(columns - lanes)
                spots.append(Spot(self.frame.row(first_row + row), first_column + column))
                sums.append(self.sums.at((row * self.product.panel_columns + column) * 4).load(F32(lanes)))
            # A sum that underflows to -0 stays so only if no zero term follows, and those may have been skipped.
            total = self.code.joined(sums) if self.product.unit else self.code.joined(sums) + 0.0
            self.frame.finish(spots, lanes, total)
