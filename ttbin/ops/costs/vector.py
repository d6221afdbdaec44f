"""Programs that work on tiles one by one or row by row: elementwise ops, reductions, norms and pools."""

import math

from ttbin.model.tensor import TILE, DType, MemoryLayout, TensorSpec
from ttbin.ops.costs.task import is_local, rows, tiles
from ttbin.ops.costs.work import Work
from ttbin.ops.footprints.parts import matrices
from ttbin.tensors.pages import ceil_div, paging
from ttbin.tensors.tiles import tile_bytes

_ON_FPU = {"add", "sub", "subtract", "rsub", "mul", "multiply"}
_SIMPLE_WORDS = """
    abs add and bitcast bitwise ceil clamp eq eqz fill floor ge gez gt gtz hardsigmoid hardtanh identity isfinite isinf
    isnan le lez logical lt ltz max maximum min minimum mul multiply ne neg nez relu relu6 round rsub shift sign square
    sub subtract typecast where
"""
_SIMPLE = frozenset(_SIMPLE_WORDS.split())
_BLOCK = 4  # tiles that the kernels of row-wise ops move at once


def apply_functions(work: Work, count: float, functions: tuple[str, ...]) -> None:
    for function in functions:
        if _SIMPLE.isdisjoint(function.split("_")):
            work.engine.transcendental += count
        else:
            work.engine.simple += count


def _width(work: Work) -> int:
    """How many times as long a pass takes for the width of its numbers."""
    return 2 if work.task.settings.fp32_dest or work.task.outputs[0].dtype.bits == 32 else 1


def _tile_by_tile(work: Work, operands: tuple[TensorSpec, ...]) -> int:
    output = work.task.outputs[0]
    count, pages = work.tiles_per_core(output), paging(output).num_pages
    rows_at_once = 1 if output.tile else TILE[0]
    for spec in operands:
        # A row of tiles that is broadcast downwards is read again for each row; a column or a scalar is kept.
        kept = matrices(spec)[2] < matrices(output)[2]
        trips_before = work.reader.dram_trips, work.reader.l1_trips
        work.read(spec, rows_at_once, min(pages, max(tiles(output).rows, work.task.cores)) if kept else pages)
        if any(trips_before):  # one wait serves all operands
            work.reader.dram_trips, work.reader.l1_trips = trips_before
    work.write(output, rows_at_once)
    work.engine.tile += count * _width(work)
    work.steps = count
    return count


def unary(work: Work) -> None:
    count = _tile_by_tile(work, work.task.inputs[:1])
    apply_functions(work, count, work.task.settings.functions or ("identity",))


def ternary(work: Work) -> None:
    work.engine.simple += _tile_by_tile(work, work.task.inputs[:3])


def binary(work: Work) -> None:
    settings, operands, output = work.task.settings, work.task.inputs[:2], work.task.outputs[0]
    count = _tile_by_tile(work, operands)
    first, *others = settings.functions or ("add",)
    on_fpu = first in _ON_FPU and output.dtype.bits < 32 and (settings.old_kernels or not first.startswith("mul"))
    apply_functions(work, count, tuple(others) if on_fpu else (first, *others))
    words = tile_bytes(output.dtype) // 4
    if len(operands) == 1:
        work.reader.stores += words
    for spec in operands:
        _, height, width = matrices(spec)
        if height < matrices(output)[1] or width < matrices(output)[2]:
            spread = (
                count if width == matrices(output)[2] else 1 if height == 1 else ceil_div(count, tiles(output).across)
            )
            by_risc = settings.old_kernels or (spec.dtype.bits == 32 and work.hardware.arch == "blackhole")
            work.reader.stores += spread * words * by_risc
            work.engine.tile += spread


def _row_by_row(work: Work, passes: int) -> tuple[int, int]:
    """Each row of tiles stays on one core for all its passes. Gives that core's rows and tiles."""
    source, output = work.task.inputs[0], work.task.outputs[0]
    shape = tiles(source)
    lines = work.share(shape.rows)
    count = work.share(shape.total) if is_local(source) else lines * shape.across
    if not is_local(source):
        work.move(work.reader, source, count, shape.total, min(_BLOCK, shape.across))
    if not is_local(output):
        written = tiles(output)
        work.move(work.writer, output, lines * written.across, written.total, min(_BLOCK, written.across))
    work.engine.tile += passes * count * _width(work)
    work.engine.reconfigure += passes * lines
    work.engine.transcendental += lines  # a reciprocal or its root
    work.steps = lines * passes
    return lines, count


def layer_norm(work: Work) -> None:
    """The mean and the difference from it; the square, its mean and root, the product; and each parameter."""
    source, *parameters = work.task.inputs
    _row_by_row(work, (4 if work.task.settings.rms else 6) + len(parameters))
    for spec in parameters:
        work.move(work.reader, spec, tiles(source).across, tiles(source).across, _BLOCK)


def softmax(work: Work) -> None:
    """The maximum, the difference, its exponential, the sum and the product."""
    _, count = _row_by_row(work, 5)
    if work.task.settings.old_kernels and matrices(work.task.inputs[0])[2] % TILE[1]:
        work.reader.stores += math.prod(TILE)  # a mask for the padding
    if work.task.settings.fp32_dest:
        work.engine.transcendental += count
    else:
        work.engine.simple += count


def reduce(work: Work) -> None:
    """A core makes whole output tiles, however many inputs each has."""
    source, output = work.task.inputs[0], work.task.outputs[0]
    pages, made = paging(source).num_pages, max(tiles(output).total, 1)
    count = work.share(made) * ceil_div(tiles(source).total, made)
    if not is_local(source):
        work.move(work.reader, source, work.share(made) * ceil_div(pages, made), pages, min(_BLOCK, pages // made))
    work.write(output)
    work.engine.tile += count * _width(work)
    work.engine.reconfigure += 1
    work.steps = count


def search(work: Work) -> None:
    """Argmax and the like: a RISC-V core looks at every element."""
    work.read(work.task.inputs[0])
    work.write(work.task.outputs[0])
    work.reader.stores += work.share(work.task.inputs[0].size)


def sort(work: Work) -> None:
    """A bitonic network over each row of tiles, on values and indices."""
    _, count = _row_by_row(work, 2)
    work.engine.transcendental += count * max(math.log2(tiles(work.task.inputs[0]).across), 1)


def group_norm(work: Work) -> None:
    """Each group is masked out of the tiles that it touches, and its two moments are summed over the cores."""
    source, cores = work.task.inputs[0], work.task.cores
    groups, shape = work.task.settings.groups or 32, tiles(source)
    columns = 1 if source.memory.layout is MemoryLayout.HEIGHT_SHARDED else min(math.isqrt(cores), shape.across)
    count = work.share(shape.rows * groups * ceil_div(shape.across, groups))
    work.engine.tile += 10 * count
    work.engine.reconfigure += 10 * groups / columns
    work.reader.l1_trips += 2 * groups / columns * cores / columns
    if not is_local(source):
        work.move(work.reader, source, 3 * count, 3 * count * cores)
        work.move(work.writer, work.task.outputs[0], count, count * cores)


def pool(work: Work) -> None:
    """Each output position's window is gathered into tiles and reduced on its own."""
    output, window = work.task.outputs[0], work.task.settings.window or (3, 3)
    count = work.share(rows(output) * tiles(output).across)
    work.reader.commands += work.share(rows(output)) * window[0] / 2  # both RISC-V cores read
    work.reader.bytes += count * math.prod(window) * TILE[1] * DType.BFLOAT16.bits / 8 / 2
    work.engine.tile += 2 * count * ceil_div(math.prod(window), TILE[0])
    work.engine.simple += 2 * count * (len(work.task.outputs) - 1)  # indices are sorted by the vector unit
    work.steps = count


def interpolate(work: Work) -> None:
    """For each output position, its coordinates are read and then its four neighbours."""
    source, grid, output = work.task.inputs[0], work.task.inputs[-1], work.task.outputs[0]
    points = output.size // matrices(source)[2]
    work.read(source, 4, 4 * points)
    work.read(grid)
    work.write(output)
    work.engine.tile += work.share(points) * tiles(source).across / 2
    work.steps = work.share(points)
