"""What every kernel is made of: its pointers and the addresses of its elements."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ttbin.kernels.codegen import elements
from ttbin.kernels.codegen.builder import POINTER, U64, Function, Value
from ttbin.kernels.codegen.expression import evaluate, is_long_chain
from ttbin.kernels.layout import Factors, lane_stride
from ttbin.kernels.specs import LANES, Kernel
from ttbin.kernels.target import Target
from ttbin.model.tensor import DType

CACHE_LINE = 64


def advance(pointer: Value, factors: Factors, index: Value) -> Value:
    """`pointer` moved to element `index` of a layout."""
    for position, (size, stride) in reversed(list(enumerate(factors))):
        digit, index = (index % size, index // size) if position else (index, index)
        if stride:
            pointer = pointer.at(digit * stride)
    return pointer


def load_strided(pointer: Value, dtype: DType, stride: int, lanes: int) -> Value:
    """Elements as they are stored. No byte outside the first and last of them is touched."""
    type, itemsize = elements.stored_type(dtype), dtype.bits // 8
    if stride == itemsize or lanes == 1:
        return pointer.load(type(lanes), unchanging=True)
    if stride == 0:
        return pointer.load(type, unchanging=True).splat(lanes)
    step, misaligned = divmod(stride, itemsize)
    if abs(step) <= 4 and not misaligned:
        first = max(-step, 0) * (lanes - 1)
        span = pointer.at(-first * itemsize).load(type(abs(step) * (lanes - 1) + 1), unchanging=True)
        return span.shuffle([first + lane * step for lane in range(lanes)])
    return pointer.code.vector([pointer.at(lane * stride).load(type, unchanging=True) for lane in range(lanes)])


class Spot(NamedTuple):
    row: list[Value]  # every pointer at the start of the row
    column: Value


class Frame:
    """A kernel's function while it is being written."""

    def __init__(self, name: str, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.code = Function(name, POINTER, U64, U64)
        table, self._first_unit, self._end_unit = self.code.parameters
        self.pointers = [table.at(8 * index).load(POINTER) for index in range(len(kernel.accesses))]

    @property
    def lanes_at_once(self) -> int:
        """How many elements of the kernel's value keep the processor busy."""
        return max(LANES, 4 * self.target.register_lanes) if is_long_chain(self.kernel.value) else LANES

    def units(self) -> Iterator[tuple[Value, Value]]:
        """Each unit of this call, as its position among the rows and its block of columns."""
        blocks = self.kernel.column_blocks
        for unit in self.code.range(self._first_unit, self._end_unit):
            yield unit // blocks, unit % blocks

    def columns(self, block: Value, lanes: int) -> Iterator[Value]:
        """The first column of each vector in a block. The last vector steps back, to end with the row."""
        count, width = self.kernel.columns, self.kernel.block_columns
        start = block * width
        stop, only_block = (start + width).at_most(count), count <= width
        for column in self.code.range(0, count, lanes) if only_block else self.code.range(start, stop, lanes):
            yield column.at_most(count - lanes) if count % lanes else column

    def row(self, index: Value) -> list[Value]:
        pairs = zip(self.pointers, self.kernel.accesses, strict=True)
        return [advance(pointer, access.rows, index) for pointer, access in pairs]

    def address(self, spot: Spot, index: int) -> Value:
        return advance(spot.row[index], self.kernel.accesses[index].columns, spot.column)

    def load(self, spot: Spot, index: int, lanes: int) -> Value:
        access = self.kernel.accesses[index]
        return load_strided(self.address(spot, index), access.dtype, lane_stride(access.columns), lanes)

    def finish(
        self,
        spots: Sequence[Spot],
        lanes: int,
        folded: Value | None = None,
        load: Callable[[int], Value] | None = None,
    ) -> None:
        """Compute the kernel's value for `lanes` columns at each spot, all as one long vector, and store it."""
        load = load or (lambda index: self.code.joined([self.load(spot, index, lanes) for spot in spots]))
        output = self.kernel.accesses[0]
        value = evaluate(self.pointers, self.kernel.value, lanes * len(spots), load, folded)
        raw, stride = elements.to_memory(value, output.dtype), lane_stride(output.columns)
        run = lanes if stride == output.itemsize else 1
        for number, spot in enumerate(spots):
            pointer = self.address(spot, 0)
            for lane in range(0, lanes, run):
                first = number * lanes + lane
                pointer.at(lane * stride).store(raw.shuffle(range(first, first + run)))
