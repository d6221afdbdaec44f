"""Programs that move data. Most of their time goes in waiting for one small transfer after another."""

import math

from ttbin.model.tensor import TILE, TensorSpec
from ttbin.ops.costs.task import in_dram, is_local, rows, tiles
from ttbin.ops.costs.work import Mover, Work
from ttbin.ops.footprints.parts import matrices
from ttbin.tensors.pages import ceil_div, paging

_FACE_LINES = 2 * TILE[0]  # a tile's row lies in two faces, so it takes two transfers


def page_by_page(work: Work) -> None:
    """Every tensor passes once. It is also the guess for an op that no rule knows."""
    for spec in work.task.inputs:
        work.read(spec)
    for spec in work.task.outputs:
        work.write(spec)
    work.steps = max((work.share(paging(spec).num_pages) for spec in work.task.outputs), default=1)


def copy(work: Work, at_once: float = 1) -> None:
    """As many pages are read as the output has."""
    source, output = work.task.inputs[0], work.task.outputs[0]
    pages = sum(paging(spec).num_pages for spec in work.task.outputs if spec.size) if not source.tile else 0
    written = sum(tiles(spec).total for spec in work.task.outputs)
    pages = min(pages, paging(source).num_pages) or min(tiles(source).total, written)
    work.read(source, at_once, pages)
    work.write(output, at_once, pages if bool(source.tile) == bool(output.tile) else None)
    if is_local(source) and is_local(output):
        work.copy_within_l1(work.reader, output)
    work.steps = work.share(pages) / at_once


def slice_(work: Work) -> None:
    copy(work, 1 if work.task.inputs[0].tile else 8)


def expand(work: Work) -> None:
    """Repeat, pad and upsample: the output is larger than the input."""
    source, output = work.task.inputs[0], work.task.outputs[0]
    work.read(source)
    work.write(output, max(paging(output).num_pages // max(paging(source).num_pages, 1), 1))
    if is_local(output):
        work.copy_within_l1(work.writer, output)
    work.steps = work.share(paging(source).num_pages)


def concat(work: Work) -> None:
    page_by_page(work)
    if is_local(output := work.task.outputs[0]):
        work.copy_within_l1(work.reader, output)
        work.engine.tile += 3 * work.tiles_per_core(output) * bool(output.tile)


def lookup(work: Work) -> None:
    """Embeddings and gathers read only the rows that they write, in blocks of a tile's height."""
    table, output = max(work.task.inputs, key=lambda spec: (spec.dtype.is_float, spec.size)), work.task.outputs[0]
    count = max(work.share(rows(output)), min(rows(output), TILE[0]))
    work.move(work.reader, table, count, rows(output))
    work.write(output)
    work.steps = count


def update(work: Work) -> None:
    """A cache or another large tensor gets the values of a smaller one."""
    large, *others = sorted(work.task.inputs, key=lambda spec: spec.size, reverse=True)
    values = others[0] if others else large
    pages = paging(values).num_pages
    work.read(values, tiles(values).across)
    work.write(large, tiles(values).across, pages)


def fill_padding(work: Work) -> None:
    spec = work.task.outputs[0]
    shape, (_, height, width) = tiles(spec), matrices(spec)
    edge = min(shape.rows * bool(width % TILE[1]) + shape.batch * shape.across * bool(height % TILE[0]), shape.total)
    work.read(spec, pages=edge)
    work.write(spec, pages=edge)
    work.engine.simple += work.share(edge)
    work.steps = work.share(edge)


def _shard_transfer(work: Work, mover: Mover, shards: TensorSpec, other: TensorSpec, at_once: float) -> None:
    """A core that holds a part of each row moves that part alone."""
    pages = paging(other).num_pages
    if other.tile or shards.memory.layout == "height_sharded":
        work.move(mover, other, work.share(pages), pages, at_once)
    else:
        pieces = work.task.cores if shards.memory.layout == "width_sharded" else math.isqrt(work.task.cores)
        before = mover.bytes
        work.move(mover, other, work.share(pages * pieces), pages, at_once)
        mover.bytes = before + (mover.bytes - before) / pieces
    if shards.dtype is not other.dtype:
        work.engine.tile += work.tiles_per_core(shards)
        work.engine.reconfigure += 1


def to_shards(work: Work) -> None:
    source, output = work.task.inputs[0], work.task.outputs[0]
    if source.size != output.size:
        return padded_slice(work)
    # Rows from DRAM pass through a scratch buffer, one by one or now four at a time, to get L1's alignment.
    unaligned = work.task.settings.old_kernels or paging(source).page_size % 64
    by_row = not source.tile and in_dram(source) and unaligned
    at_once = (1 if work.task.settings.old_kernels else 4) if by_row else TILE[0]
    return _shard_transfer(work, work.reader, output, source, at_once)


def from_shards(work: Work) -> None:
    source, output = work.task.inputs[0], work.task.outputs[-1]
    _shard_transfer(work, work.writer, source, _part_of(output, source), paging(output).num_pages)


def _part_of(whole: TensorSpec, part: TensorSpec) -> TensorSpec:
    """As much of `whole` as `part` holds."""
    return TensorSpec(part.shape, whole.dtype, whole.tile, whole.memory)


def padded_slice(work: Work) -> None:
    source, output = work.task.inputs[0], work.task.outputs[0]
    part = _part_of(source, output)
    _shard_transfer(work, work.reader, output, part, 8)
    if source.tile and not output.tile:
        work.engine.tile += work.tiles_per_core(part)
        work.writer.commands += work.share(rows(output)) / 2
        work.steps = work.share(tiles(part).rows)


def slice_write(work: Work) -> None:
    source = work.task.inputs[0]
    _shard_transfer(work, work.writer, source, _part_of(work.task.outputs[0], source), 8)


def halo(work: Work) -> None:
    """A core's own rows and its neighbours' are copied in many short runs, after untilizing if need be."""
    source = work.task.inputs[0]
    work.copy_within_l1(work.reader, work.task.outputs[0])
    work.copy_within_l1(work.reader, source)
    work.reader.l1_trips += 2
    if source.tile:
        work.engine.tile += work.tiles_per_core(source)
        work.engine.reconfigure += work.share(tiles(source).rows)


def _strips(work: Work, tiled: TensorSpec, plain: TensorSpec) -> tuple[int, int, float]:
    """Tilizing goes by rows of tiles, which are cut up if cores are left. Gives a core's strips, tiles and rows."""
    shape = tiles(tiled)
    pieces = max(min(work.task.cores // max(shape.rows, 1), shape.across), 1)
    strips = work.share(shape.rows * pieces)
    count = work.share(shape.total) if is_local(tiled) else strips * ceil_div(shape.across, pieces)
    work.engine.tile += count
    work.steps = strips
    return strips, count, strips * rows(plain) / max(shape.rows, 1)


def _rows_of_strips(work: Work, mover: Mover, plain: TensorSpec, count: float, at_once: int) -> None:
    if not is_local(plain):
        work.move(mover, plain, count, rows(plain), at_once)
        mover.bytes = min(mover.bytes, 2 * paging(plain).size / work.task.cores)


def tilize(work: Work) -> None:
    source, output = work.task.inputs[0], work.task.outputs[0]
    _, count, lines = _strips(work, output, source)
    pads = "pad" in work.task.name.lower()
    _rows_of_strips(work, work.reader, source, lines, 1 if pads and work.task.settings.old_kernels else TILE[0])
    if pads:
        # The ends of rows are filled while their reads are under way; whole rows are not.
        blank = 1 - rows(source) / max(tiles(output).rows * TILE[0], 1)
        work.reader.stores += count * max(blank, 0) * math.prod(TILE) * source.dtype.bits / 32
    if not is_local(output):
        work.move(work.writer, output, count, tiles(output).total)


def untilize(work: Work) -> None:
    source, output = work.task.inputs[0], work.task.outputs[0]
    strips, count, lines = _strips(work, source, output)
    work.engine.reconfigure += strips
    if not is_local(source):
        work.move(work.reader, source, count, tiles(source).total)
    _rows_of_strips(work, work.writer, output, lines, 1 if "unpad" in work.task.name.lower() else TILE[0])


def permute(work: Work) -> None:
    """Whole pages move if the last two axes stay last. Otherwise every row of the output is a transfer of its own."""
    source, output = work.task.inputs[0], work.task.outputs[0]
    order = work.task.settings.permutation or (1, 0)
    last = len(order) - 1
    if source.tile and {*order[-2:]} == {last - 1, last}:
        copy(work)
        work.engine.tile += work.tiles_per_core(output) * (order[-1] != last)
    elif source.tile:
        page_by_page(work)
        work.writer.commands += work.tiles_per_core(output) * _FACE_LINES
    elif order[-1] == last:
        copy(work, 8)
    else:
        blocks = ceil_div(matrices(source)[2], TILE[1]), ceil_div(matrices(output)[2], TILE[1])
        for mover, spec, pieces in zip((work.reader, work.writer), (source, output), blocks, strict=True):
            work.stream(mover, spec, TILE[0])
            mover.commands *= pieces
        work.steps = work.tiles_per_core(output)


def reshape(work: Work) -> None:
    source, output = work.task.inputs[0], work.task.outputs[0]
    if not (source.tile and output.tile):
        # The cores share the input's rows. A piece that is not aligned must be moved and written before the next.
        work.steps = count = work.share(rows(source))
        aligned = not (paging(source).page_size % 16 or paging(output).page_size % 16)
        work.move(work.reader, source, count, rows(source))
        work.move(work.writer, output, count * rows(output) / rows(source), rows(output), 8 if aligned else 1)
        return
    # For each output tile: its page of a map, every input tile that it draws on, and a copy for each line of a face.
    count, total = work.tiles_per_core(output), tiles(output).total
    lines = min(matrices(output)[1], TILE[0])
    same_rows = matrices(source)[2] == matrices(output)[2]
    touched = min(ceil_div(lines, min(matrices(source)[1], TILE[0]) or 1) + 1, lines) if same_rows else lines
    touched = min(touched, tiles(source).total)
    work.move(work.reader, source, count * (1 + touched), total * touched)
    work.write(output)
    work.writer.commands += count * 2 * lines
    work.steps = 1


def collective(work: Work) -> None:
    """The link at the end of a line carries all but one chip's part. A ring halves that, and all-reduce doubles it."""
    settings, name = work.task.settings, work.task.name.lower().replace("_", "")
    whole = max(work.task.inputs[0], work.task.outputs[-1], key=lambda spec: spec.size)
    devices, pages = max(settings.devices, 2), paging(whole)
    part = 1.0 if "point" in name else (devices - 1) / devices * (2 if "allreduce" in name else 1)
    work.link_packets = pages.num_pages * part / (settings.links or 1) / (2 if settings.ring else 1)
    work.link_bytes = work.link_packets * pages.page_size
    work.read(work.task.inputs[0], 8)
    work.write(work.task.outputs[-1], 8)
    work.steps = pages.num_pages
