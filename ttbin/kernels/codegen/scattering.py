"""The kernel that folds rows into a table, at places that are data."""

from ttbin.kernels.codegen import elements
from ttbin.kernels.codegen.builder import I32, I64, U64, Value
from ttbin.kernels.codegen.frame import Frame, Spot, advance
from ttbin.kernels.codegen.functions import FUNCTIONS
from ttbin.kernels.layout import count
from ttbin.kernels.specs import LANES, Scattering


def write_scattering(frame: Frame, method: Scattering) -> None:
    code, kernel = frame.code, frame.kernel
    table, _, indices, updates = kernel.accesses

    def fold(spot: Spot, lanes: int) -> None:
        target = frame.address(spot, 0)
        value = elements.from_memory(frame.load(spot, 3, lanes), updates.dtype)
        if method.function:
            held = elements.from_memory(target.load(elements.stored_type(table.dtype)(lanes)), table.dtype)
            value = FUNCTIONS[method.function](held, value)
        target.store(elements.to_memory(value, table.dtype))

    def fold_row(row: list[Value], block: Value) -> None:
        # The last vector cannot step back to end with the row, as other kernels' do: some updates would count twice.
        start, rest = block * kernel.block_columns, kernel.columns % LANES
        for column in code.range(start, (start + kernel.block_columns).at_most(kernel.columns - rest), LANES):
            fold(Spot(row, column), LANES)
        if rest:
            with code.when(block.equals(kernel.column_blocks - 1)):
                fold(Spot(row, code.index(kernel.columns - rest)), rest)

    for group, block in frame.units():
        starts = frame.row(group)
        for number in code.range(0, count(updates.depth)):
            index = advance(starts[2], indices.depth, number).load(I32).to(I64).to(U64)
            with code.when(index < count(table.depth)):
                target, update = advance(starts[0], table.depth, index), advance(starts[3], updates.depth, number)
                fold_row([target, *starts[1:3], update], block)
