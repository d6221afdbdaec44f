"""Kernels that compute each element from the elements at its own position."""

from ttbin.kernels.codegen import elements
from ttbin.kernels.codegen.builder import Value
from ttbin.kernels.codegen.frame import CACHE_LINE, Frame, Spot
from ttbin.kernels.layout import lane_stride
from ttbin.kernels.specs import LANES, Transposition
from ttbin.tensors.pages import ceil_div

_SHORT_ROW_BYTES = 512
_ROWS_AHEAD = 8
_LEAD_BYTES = 256


def _prefetch_short_rows(frame: Frame, row: list[Value]) -> None:
    """The processor does not look ahead from one page to another."""
    for start, access in zip(row[1:], frame.kernel.accesses[1:], strict=True):
        length, stride = frame.kernel.columns * lane_stride(access.columns), lane_stride(access.rows)
        if 0 < length <= _SHORT_ROW_BYTES and stride >= 4 * _SHORT_ROW_BYTES:
            for offset in range(0, length, CACHE_LINE):
                start.at(_ROWS_AHEAD * stride + offset).prefetch(level=2)


def write_elementwise(frame: Frame) -> None:
    lanes = frame.lanes_at_once if frame.kernel.columns >= frame.lanes_at_once else min(LANES, frame.kernel.columns)
    for index, block in frame.units():
        row = frame.row(index)
        _prefetch_short_rows(frame, row)
        for column in frame.columns(block, lanes):
            frame.finish([Spot(row, column)], lanes)


def _transposed(vectors: list[Value]) -> list[Value]:
    """A square's columns from its rows: each round swaps one bit of the row number with one of the lane number."""
    vectors, bit = list(vectors), 1
    while bit < LANES:
        low = [lane + LANES - bit if lane & bit else lane for lane in range(LANES)]
        high = [lane + LANES if lane & bit else lane + bit for lane in range(LANES)]
        for row in (row for row in range(LANES) if not row & bit):
            first, second = vectors[row], vectors[row + bit]
            vectors[row], vectors[row + bit] = first.shuffle(low, second), first.shuffle(high, second)
        bit *= 2
    return vectors


def write_transposing(frame: Frame, method: Transposition) -> None:
    """Work in squares, so that loads that run along rows are whole vectors too."""
    code, accesses, height = frame.code, frame.kernel.accesses, method.height
    squares = {
        index: code.stack(elements.stored_type(access.dtype)(LANES), LANES)
        for index, access in enumerate(accesses)
        if index and access.runs_along_rows
    }
    bands = ceil_div(height, LANES)
    for band, block in frame.units():
        top = frame.row(band // bands * height + (band % bands * LANES).at_most(height - LANES))
        for column in frame.columns(block, LANES):
            for index, square in squares.items():
                access = accesses[index]
                type = elements.stored_type(access.dtype)(LANES)
                corner, stride = frame.address(Spot(top, column), index), lane_stride(access.columns)
                loaded = [corner.at(lane * stride).load(type, unchanging=True) for lane in range(LANES)]
                for lane in range(LANES):  # the processor does not follow this many streams by itself
                    corner.at(lane * stride + _LEAD_BYTES).prefetch(level=2)
                for lane, vector in enumerate(_transposed(loaded)):
                    square.at(lane * LANES * access.itemsize).store(vector)
            for offset in code.range(0, LANES):
                row = [start.at(offset * lane_stride(access.rows)) for start, access in zip(top, accesses, strict=True)]
                _finish_row(frame, Spot(row, column), offset, squares)


def _finish_row(frame: Frame, spot: Spot, offset: Value, squares: dict[int, Value]) -> None:
    def load(index: int) -> Value:
        access = frame.kernel.accesses[index]
        if index not in squares:
            return frame.load(spot, index, LANES)
        return squares[index].at(offset * (LANES * access.itemsize)).load(elements.stored_type(access.dtype)(LANES))

    frame.finish([spot], LANES, load=load)
